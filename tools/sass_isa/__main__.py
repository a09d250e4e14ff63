"""Write the SASS tables, or measure them against nvdisasm. Run as `python -m tools.sass_isa`."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path

from tools.sass_isa.compare_roles import report_roles
from tools.sass_isa.corpus import sample
from tools.sass_isa.exercises import compile_exercises
from tools.sass_isa.generate import generate
from tools.sass_isa.measure import fuzzed, report
from tools.sass_isa.oracle import widest
from treadle.sass.containers import CodeFile, open_code
from treadle.sass.isa import CHIPS
from treadle.sass.isa.chips import SHARED


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.sass_isa", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    make = commands.add_parser("generate", help="derive tables from the seeds and the exercises")
    make.add_argument("files", nargs="*", help="open-source libraries to take more seeds from")
    make.add_argument(
        "--cache",
        type=Path,
        default=Path("build/sass_isa"),
        help="a folder in which to keep nvdisasm's answers",
    )
    measure = commands.add_parser("measure", help="compare with nvdisasm on libraries")
    measure.add_argument("files", nargs="+")
    measure.add_argument("--each", type=int, default=8, help="words of each kind (default: 8)")
    measure.add_argument("--roles", action="store_true", help="compare life ranges, not text")
    fuzz = commands.add_parser("fuzz", help="compare with nvdisasm on random words of every form")
    fuzz.add_argument("--each", type=int, default=20, help="words of each form (default: 20)")
    fuzz.add_argument("--seed", type=int, default=0)
    for command in make, measure, fuzz:
        command.add_argument("--chip", action="append", choices=CHIPS, help="default: all")
    options = parser.parse_args()
    chips = options.chip or CHIPS
    if options.command == "fuzz":
        words = {chip: Counter(fuzzed(chip, options.each, options.seed)) for chip in chips}
        return not all([report(widest(chip), own) for chip, own in words.items()])  # noqa: C419
    found = sample(map(open_code, options.files), chips, getattr(options, "each", 1))
    if options.command == "measure":
        compare = report_roles if options.roles else report
        results = [compare(name, own) for name, own in found.items()]
        return not all(results)
    for chip in dict.fromkeys(SHARED.get(chip, chip) for chip in chips):
        own = sum((own for name, own in found.items() if name.rstrip("af") == chip), Counter())
        exercises = (CodeFile(cubin, "an exercise") for cubin in compile_exercises(widest(chip)))
        generate(chip, sum(sample(exercises, [chip]).values(), own), options.cache)
    return 0


sys.exit(main())
