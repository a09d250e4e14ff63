"""Points out each block's warp-wide matrix products, which a warpgroup could do with HGMMA.

That takes another tiling across four warps, and the second factor in shared memory, so it is a
change to the source and not a rewrite.
"""

from __future__ import annotations

from collections.abc import Iterator

from treadle.ir.core import Op
from treadle.sass.dialect import Function, shape_of
from treadle.sass.passes.sites import Site, mnemonic_of, runs_of

NAME = "hmma-to-hgmma"
REPORTS_ONLY = True


def run(function: Function) -> Iterator[Site]:
    note = "" if function.arch == "sm_90a" else "; HGMMA needs sm_90a"
    for ops, text in runs_of(function, "HMMA"):
        tiles = {op["instruction"].operands[0] for op in ops}
        staged = sum(map(_takes_b_from_shared_memory, ops))
        detail = f"accumulator tiles: {len(tiles)}, with B from LDSM: {staged}"
        yield Site(ops[0], f"{text}; {detail}{note}")


def _takes_b_from_shared_memory(op: Op) -> bool:
    at = 0
    for access in shape_of(op).accesses:
        if access.operand == 2:
            source = op.operands[at].op
            return source is not None and mnemonic_of(source) == "LDSM"
        at += 0 if access.written else access.width
    return False
