"""python -m tools.sass_latency libtorch_cuda.so libbitsandbytes_cuda*.so

Writes src/treadle/sass/schedule/tables, or --out. docs/sass-check.md has the libraries' versions.
"""

from __future__ import annotations

import argparse
import gc
import json
from itertools import chain
from pathlib import Path

from tools.sass_latency.corpus import accepted_on, learnt_from
from tools.sass_latency.evidence import Evidence
from tools.sass_latency.table import table_of
from treadle.sass.schedule.timing import TABLES, model_of


def write(folder: Path, chip: str, evidence: Evidence) -> None:
    table = table_of(evidence)
    text = json.dumps(table).replace("}, ", "},\n").replace('": {"*', '":\t{"*')
    (folder / f"{chip}.json").write_text(text + "\n")
    print(f"{chip}: {evidence.kernels} kernels, {evidence.instructions} instructions")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("torch")
    parser.add_argument("bitsandbytes", nargs="+")
    parser.add_argument("--chip", help="only this table")
    parser.add_argument("--out", type=Path, default=TABLES, metavar="FOLDER")
    arguments = parser.parse_args()
    torch, only = arguments.torch, arguments.chip
    top_up = accepted_on(torch, arguments.bitsandbytes, only)
    arguments.out.mkdir(parents=True, exist_ok=True)
    gc.set_threshold(200_000)  # It would search each kernel's objects again and again.
    found: dict[str, Evidence] = {}
    for kernel in chain(learnt_from(torch, only), top_up):
        # A sibling chip may be quicker than the one whose table it borrows.
        if (chip := kernel.chip.rstrip("af")) == model_of(chip):
            (found.get(chip) or found.setdefault(chip, Evidence(chip))).add(kernel)
    for chip, evidence in sorted(found.items()):
        write(arguments.out, chip, evidence)


if __name__ == "__main__":
    main()
