"""python -m tools.sass_latency LIBRARY... [--hold-out GLOB]

Writes src/treadle/sass/schedule/tables. docs/sass-check.md names the
libraries that the shipped tables come from.
"""

from __future__ import annotations

import argparse
import json

from tools.sass_latency.corpus import chosen
from tools.sass_latency.evidence import Evidence
from tools.sass_latency.table import table_of
from treadle.sass.schedule.timing import TABLES, model_of


def write(chip: str, evidence: Evidence) -> None:
    table = table_of(evidence)
    text = json.dumps(table).replace("}, ", "},\n").replace('": {"*', '":\t{"*')
    (TABLES / f"{chip}.json").write_text(text + "\n")
    print(f"{chip}: {evidence.kernels} kernels, {evidence.instructions} instructions")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("libraries", nargs="+")
    parser.add_argument("--hold-out", action="append", default=[], metavar="GLOB")
    arguments = parser.parse_args()
    found: dict[str, Evidence] = {}
    for kernel in chosen(arguments.libraries, arguments.hold_out):
        chip = model_of(kernel.chip)
        (found.get(chip) or found.setdefault(chip, Evidence(chip))).add(kernel)
    for chip, evidence in sorted(found.items()):
        write(chip, evidence)


if __name__ == "__main__":
    main()
