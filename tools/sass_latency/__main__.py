"""python -m tools.sass_latency libtorch_cuda.so libbitsandbytes_cuda130.so [--hold-out]

Writes src/treadle/sass/schedule/tables. With --hold-out it leaves out the kernels that the check's
acceptance is measured on. docs/sass-check.md has the libraries' versions.
"""

from __future__ import annotations

import argparse
import json
from itertools import chain

from tools.sass_latency.corpus import accepted_on, learnt_from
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
    parser.add_argument("torch")
    parser.add_argument("bitsandbytes")
    parser.add_argument("--hold-out", action="store_true")
    arguments = parser.parse_args()
    top_up = () if arguments.hold_out else accepted_on(arguments.torch, arguments.bitsandbytes)
    found: dict[str, Evidence] = {}
    for kernel in chain(learnt_from(arguments.torch), top_up):
        # A sibling chip may be quicker than the one whose table it borrows.
        if (chip := kernel.chip.rstrip("af")) == model_of(chip):
            (found.get(chip) or found.setdefault(chip, Evidence(chip))).add(kernel)
    for chip, evidence in sorted(found.items()):
        write(chip, evidence)


if __name__ == "__main__":
    main()
