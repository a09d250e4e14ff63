"""Points out each block's matrix loads from shared memory that the threads themselves fill.

From sm_90 a tensor copy could fill it. That needs a descriptor from the host, so it is a change
to the source and not a rewrite.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from treadle.sass.containers.chips import number_of
from treadle.sass.dialect import Function
from treadle.sass.passes.sites import Site, mnemonic_of, runs_of

NAME = "ldsm-to-tma"
REPORTS_ONLY = True


def run(function: Function) -> Iterator[Site]:
    counts = Counter(map(mnemonic_of, function.instructions()))
    fills = " and ".join(f"{counts[name]} {name}" for name in ("LDGSTS", "STS") if counts[name])
    note = "; TMA needs sm_90 or later" * (number_of(function.arch) < 90)
    for ops, text in runs_of(function, "LDSM") if fills else ():
        yield Site(ops[0], f"{text}; the kernel fills shared memory with {fills}{note}")
