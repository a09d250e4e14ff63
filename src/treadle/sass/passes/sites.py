"""What a pass gives back, and the edits that several passes make."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from treadle.ir.core import Op, Value
from treadle.sass.check import Declaration
from treadle.sass.dialect import Function
from treadle.sass.isa import Control, EncodingError, Instruction, format_instruction
from treadle.sass.lowering import why_fixed


class Site(NamedTuple):
    """A place that a pass changed or points out. `op` is None for the whole kernel."""

    op: Op | None
    text: str
    declared: Sequence[Declaration] = ()


def text_of(op: Op) -> str:
    return format_instruction(op["instruction"], op.get("at", 0))


def can_encode(function: Function, instruction: Instruction) -> bool:
    try:
        return function.shapes.of(instruction).instruction is not None
    except EncodingError:
        return False


def users_of(function: Function) -> dict[Value, list[Op]]:
    """The ops that read each value, terminators included, once for each time that they name it."""
    users: dict[Value, list[Op]] = {}
    for block in function.blocks:
        for op in block.ops:
            for value in op.operands:
                users.setdefault(value, []).append(op)
    return users


def remove(function: Function, ops: Collection[Op]) -> None:
    """Takes ops out. Where the code cannot move, NOPs keep their places."""
    is_fixed = bool(ops) and why_fixed(function) is not None
    for block in function.blocks if ops else ():
        block.ops[:] = [
            function.op("NOP", Control(stall=1, yield_bit=1)) if op in ops else op
            for op in block.ops
            if is_fixed or op not in ops
        ]
