"""Points out each stack slot that is stored and loaded at a fixed offset, as a spill is.

Keeping it in a register would cost occupancy or break a launch bound, which is why it was spilt.
"""

from __future__ import annotations

from collections.abc import Iterator

from treadle.ir.core import Op
from treadle.sass.dialect import Function
from treadle.sass.isa import Address, Register
from treadle.sass.passes.sites import Site, looping, mnemonic_of
from treadle.support.wording import counted

NAME = "spill-removal"
REPORTS_ONLY = True


def run(function: Function) -> Iterator[Site]:
    slots: dict[int, list[Op]] = {}
    for op in function.instructions():
        for at in op["instruction"].operands if mnemonic_of(op) in ("STL", "LDL") else ():
            if isinstance(at, Address) and at.base == Register("R", 1) and not at.uniform:
                slots.setdefault(at.offset, []).append(op)
    repeated = {op for block in looping(function) for op in block.ops} if slots else set()
    for offset, ops in slots.items():
        stores = sum(mnemonic_of(op) == "STL" for op in ops)
        if 0 < stores < len(ops):
            uses = f"{counted(stores, 'store')} and {counted(len(ops) - stores, 'load')}"
            in_loops = len(repeated.intersection(ops))
            yield Site(ops[0], f"[R1+{offset:#x}] has {uses}, {in_loops} in loops")
