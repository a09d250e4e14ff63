"""Where instructions read the constant banks, and how those reads move with the parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from treadle.ir.core import Op
from treadle.sass.dialect import Function, shape_of
from treadle.sass.isa import Constant, EncodingError, Register


class BankRead(NamedTuple):
    """`op` reads `size` bytes by its operand number `place`; if indexed, from `offset` onwards."""

    op: Op
    place: int
    bank: int
    offset: int
    size: int
    is_indexed: bool


_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2}


def bank_reads(function: Function) -> Iterator[BankRead]:
    """Those of a settled function with no unknown word."""
    for op in function.instructions():
        for place, operand in enumerate(op["instruction"].operands):
            if isinstance(operand, Constant) and isinstance(operand.bank, int):
                is_indexed = operand.base is not None and not operand.base.is_constant
                size = _size(function, op, place)
                yield BankRead(op, place, operand.bank, operand.offset, size, is_indexed)


def _size(function: Function, op: Op, place: int) -> int:
    """A load reads as much as it writes, and arithmetic as much as it would of a register."""
    instruction = op["instruction"]
    if instruction.mnemonic in ("LDC", "ULDC", "LDCU"):
        narrow = (_SIZES[each] for each in instruction.modifiers if each in _SIZES)
        return next(narrow, 4 * len(shape_of(op).writes) or 4)
    operands = list(instruction.operands)
    operands[place] = Register("R", 0, operands[place].sign, operands[place].suffix)
    try:
        twin = function.shapes.of(instruction._replace(operands=tuple(operands)))
    except EncodingError:
        return 4
    return 4 * max((each.width for each in twin.accesses if each.operand == place), default=1)
