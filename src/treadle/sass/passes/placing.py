"""Tells the patcher where a lowered function has put each part of its kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from treadle.sass.containers import Kernel
from treadle.sass.dialect import Function, Shape, shape_of
from treadle.sass.dialect.shapes import WITHOUT_CONTROL, WORD
from treadle.sass.isa import words
from treadle.sass.lowering import Lowered
from treadle.sass.patch import Rewrite
from treadle.sass.patch.rewrite import opcode


def rewrite_of(kernel: Kernel, lowered: Lowered, moves: Mapping[int, int] | None = None) -> Rewrite:
    """`moves` stands in for the function's own word on which old instructions it still has."""
    function = lowered.function
    moves = lowered.moved if moves is None else moves
    labels = {old: lowered.place(old) for old in function.origins.values()} if moves else {}
    renames = dict(_renames(kernel, lowered, moves))
    return Rewrite(lowered.code, function.registers, moves, labels, renames)


def why_unplaceable(kernel: Kernel, lowered: Lowered) -> str | None:
    """The driver may itself patch a listed read of the block's index, and so expects its form."""
    for at in kernel.offset_lists.get("S2RCTAID_INSTR_OFFSETS", ()):
        if at in lowered.moved and opcode(lowered.code, lowered.moved[at]) != opcode(
            kernel.code, at
        ):
            return f"the instruction at {at:#06x} is listed for the driver, and must keep its form"
    return None


def shapes_of(kernel: Kernel, function: Function) -> list[Shape]:
    """The kernel's own instructions, read with the function's tables."""
    return [function.shapes[word & WITHOUT_CONTROL] for word in words(kernel.code)]


def _renames(
    kernel: Kernel, lowered: Lowered, moves: Mapping[int, int]
) -> Iterator[tuple[tuple[int, str, int], int]]:
    listed = {at for offsets in kernel.offset_lists.values() for at in offsets if at in moves}
    olds, ops = shapes_of(kernel, lowered.function), list(lowered.addresses)
    for at in listed:
        old, new = olds[at // WORD], shape_of(ops[moves[at] // WORD])
        for before, now in zip(old.reads, new.reads, strict=False):
            if before.file == now.file:
                yield (at, before.file, before.number), now.number
