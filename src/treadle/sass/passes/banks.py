"""Where instructions read the constant banks, and how those reads move with the parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from treadle.ir.core import Op
from treadle.sass.check import Rejected, snapshot
from treadle.sass.containers.chips import number_of
from treadle.sass.dialect import Function, rebuild, shape_of
from treadle.sass.isa import Constant, EncodingError, Immediate, Register
from treadle.sass.passes.sites import can_encode, text_of

_BANK_SIZE = 0x8000  # Beyond this, an offset field reads as negative.
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2}
_TEXTURES = ("SU", "TEX", "TLD", "TMML", "TXD", "TXQ")
# From each chip on, where bank 0 holds the generic address by which `&parameter` is formed.
_OWN_ADDRESS = {70: 0x40, 90: 0x198, 100: 0x348}


class BankRead(NamedTuple):
    """`op` reads `size` bytes by its operand number `place`; if indexed, from `offset` onwards."""

    op: Op
    place: int
    bank: int
    offset: int
    size: int
    is_indexed: bool = False

    def __str__(self) -> str:
        where = f" at {self.op['at']:#06x}" if "at" in self.op.attrs else ""
        return f"'{text_of(self.op)}'{where}"


def bank_reads(function: Function) -> Iterator[BankRead]:
    """Those of a settled function with no unknown word."""
    for op in function.instructions():
        mnemonic, _, operands = op["instruction"][:3]
        for place, operand in enumerate(operands):
            if isinstance(operand, Constant) and isinstance(operand.bank, int):
                is_indexed = operand.base is not None and not operand.base.is_constant
                size = _size(function, op, place)
                yield BankRead(op, place, operand.bank, operand.offset, size, is_indexed)
            elif mnemonic.startswith(_TEXTURES) and isinstance(operand, Immediate):
                # Before sm_90 a handle is named by two numbers: its bank, and its word there.
                bank = operands[place - 1]
                if isinstance(bank, Immediate) and number_of(function.arch) < 90:
                    yield BankRead(op, place, bank.value, 4 * operand.value, 4)


def takes_address(function: Function, read: BankRead) -> bool:
    """Whether a read gives a pointer into the parameters, as `__grid_constant__` needs."""
    own = _OWN_ADDRESS[max(chip for chip in _OWN_ADDRESS if chip <= number_of(function.arch))]
    return read.bank == 0 and read.offset < own + 8 and own < read.offset + read.size


def shift_bank(function: Function, start: int, delta: int) -> int:
    """Adds `delta` to each offset into bank 0 from `start` on, and counts them. Or `Rejected`."""
    snapshot(function).require_known()
    reads = [read for read in bank_reads(function) if read.bank == 0]
    span, edits = function.parameters, {}
    moves_any = bool(delta) and (span is None or start < span.stop)
    for read in reads if delta else ():
        if problem := _obstacle(function, read, start, delta, moves_any):
            raise Rejected(function.name, f"{read} {problem}")
        if read.offset >= start:
            operands, offset = list(read.op["instruction"].operands), read.offset + delta
            old = operands[read.place]
            is_word = isinstance(old, Immediate)
            operands[read.place] = (
                Immediate(offset // 4) if is_word else old._replace(offset=offset)
            )
            edits[read.op] = read.op["instruction"]._replace(operands=tuple(operands))
            if not 0 <= offset <= _BANK_SIZE - read.size or not can_encode(
                function, edits[read.op]
            ):
                raise Rejected(function.name, f"{read} cannot hold the offset {offset:#x}")
    for op, instruction in edits.items():
        op.attrs["instruction"] = instruction
    if span is not None and moves_any:
        first = span.start + delta * (span.start >= start)
        function.parameters = range(max(first, 0), max(span.stop + delta, first, 0))
    rebuild(function)
    return len(edits)


def _obstacle(function: Function, read: BankRead, start: int, delta: int, moves_any: bool) -> str:
    if moves_any and takes_address(function, read):
        return "takes the address of the parameters, and what is read through that cannot be told"
    if read.offset >= start:
        return f"needs an offset that is a multiple of {read.size}" if delta % read.size else ""
    if read.offset + read.size > start:
        return f"reads both sides of {start:#x}"
    return f"has an index, and so may read either side of {start:#x}" * (
        read.is_indexed and moves_any
    )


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
