"""An allocation together with its proof: the same bytes if pinned, and else the rewrite check."""

from __future__ import annotations

from typing import NamedTuple

from treadle.sass.allocation.allocator import Allocation, allocate
from treadle.sass.check import Code, Rejected, finish
from treadle.sass.dialect import Function
from treadle.sass.isa import Control
from treadle.sass.lowering import Lowered, lower
from treadle.sass.schedule.registers import RESERVED


class Account(NamedTuple):
    """`before` and `after` are the registers that a thread is launched with. `stalls` are the
    cycles added, summed over the instructions, and `waits` the waits on scoreboards added."""

    allocation: Allocation
    before: int
    after: int
    stalls: int = 0
    waits: int = 0


def reallocate(function: Function, pinned: bool = False) -> tuple[Lowered, Account]:
    """Raises `Rejected`, and may then have changed the function, which must be settled."""
    old, before = lower(function, settled=True), function.registers
    original = None if pinned else Code(old)
    done = allocate(function, pinned)
    new = finish(original, function, settled=True) if original else lower(function, settled=True)
    if pinned and new.code != old.code:
        raise Rejected(function.name, "its registers were written back as other bytes")
    counts = before or done.before + RESERVED, function.registers or done.after + RESERVED
    if not original:
        return new, Account(done, *counts)
    olds, news = original.controls, [op["control"] for op in new.addresses]
    stalls = sum(control.stall for control in news) - sum(control.stall for control in olds)
    return new, Account(done, *counts, stalls, _waits(news) - _waits(olds))


def _waits(controls: list[Control]) -> int:
    return sum(control.wait.bit_count() for control in controls)
