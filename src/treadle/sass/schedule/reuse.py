"""Reuse flags. One keeps a register's value in a cache of its operand's slot.

A later read of that register in that slot takes the cached value, whatever was written since. So
a flag is right only if such a read comes first, which empties the entry unless it has a flag too.
"""

from __future__ import annotations

from treadle.sass.dialect import Shape
from treadle.sass.schedule.code import Code

_UNPRINTED = 3


def stale_flags(code: Code) -> dict[int, int]:
    """The flags that no read follows in time, by instruction. Without the yield bit none count."""
    found: dict[int, int] = {}
    for start, end in code.ends.items():
        for at in range(start, end + 1):
            control = code.controls[at]
            if control.reuse and control.yield_bit:
                slots = (slot for slot in range(4) if control.reuse >> slot & 1)
                if stale := sum(1 << slot for slot in slots if not _is_taken(code, at, end, slot)):
                    found[at] = stale
    return found


def _is_taken(code: Code, at: int, end: int, slot: int) -> bool:
    shapes, left = code.shapes, _read_in(code.shapes[at], slot)
    while left and at < end and not shapes[at].defined & left:
        at += 1
        if shapes[at].used & left and not (left := left & ~_read_in(shapes[at], slot)):
            return True
    return False


def _read_in(shape: Shape, slot: int) -> int:
    """The registers of a slot. The last is for a sparse product's metadata, and is not printed."""
    mask = 0
    for file, number, width, written, _, _, reuse in shape.accesses:
        if file == "R" and not written and (_UNPRINTED if reuse is None else reuse) == slot:
            mask |= (1 << width) - 1 << number
    return mask
