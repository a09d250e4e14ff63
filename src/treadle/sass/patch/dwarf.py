"""Moves the addresses in call frame tables and line tables. Both are DWARF's, versions 2 to 5.

Both give one relocated address and then steps from it, so it is the steps that are rewritten.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from treadle.sass.patch.rewrite import Change
from treadle.support.elf import Damaged

# The operands of call frame instructions: `n` is a LEB128 number, and `b` a block with its size.
_FRAME_OPERANDS = {
    **dict.fromkeys((0x00, 0x0A, 0x0B), ""),
    **dict.fromkeys((0x06, 0x07, 0x08, 0x0D, 0x0E, 0x13), "n"),
    **dict.fromkeys((0x05, 0x09, 0x0C, 0x11, 0x12, 0x14, 0x15), "nn"),
    0x0F: "b",
    0x10: "nb",
    0x16: "nb",
}
_ADVANCE_LOC_SIZES = {0x02: 1, 0x03: 2, 0x04: 4}
_ADVANCE_LOC, _OFFSET = 1, 2  # In the top two bits.
_EXTENDED, _ADVANCE_PC, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 0, 2, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2


class Anchor(NamedTuple):
    """A relocated address in a table: the old offset that it names, in a kernel that changes."""

    change: Change
    offset: int


class Splice(NamedTuple):
    start: int
    end: int
    data: bytes


class _Reader:
    def __init__(self, data: bytes, path: str) -> None:
        self.data, self.path, self.at = data, path, 0

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise Damaged(self.path, "a table of debugging information is cut short")
        return self.data[self.at - size : self.at]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def number(self) -> int:
        value = shift = 0
        while (byte := self.integer(1)) & 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift

    def units(self) -> Iterator[tuple[int, int]]:
        """Each unit's end and the size of its offsets, with the reader just past its length."""
        while self.at < len(self.data):
            length, size = self.integer(4), 4
            if length == 0xFFFFFFFF:
                length, size = self.integer(8), 8
            end = self.at + length
            if length:
                yield end, size
            self.at = end


def frame_splices(data: bytes, anchors: Mapping[int, Anchor], path: str) -> Iterator[Splice]:
    """The edits to `.debug_frame`, none of which changes its size."""
    reader, factor = _Reader(data, path), 1
    for end, size in reader.units():
        if reader.integer(size) == (1 << 8 * size) - 1:  # A common entry, for those that follow.
            version = reader.integer(1)
            while reader.integer(1):
                pass
            reader.take(2 * (version >= 4))
            factor = max(reader.number(), 1)
        elif reader.at in anchors:
            yield from _frame(reader, end, anchors[reader.at], factor)


def _frame(reader: _Reader, end: int, anchor: Anchor, factor: int) -> Iterator[Splice]:
    change, old = anchor
    new = change.place(old)
    reader.take(8)
    length = max(change.place(old + reader.integer(8)) - new, 0)
    yield Splice(reader.at - 8, reader.at, (length % (1 << 64)).to_bytes(8, "little"))
    while reader.at < end:
        start, op = reader.at, reader.integer(1)
        if op >> 6 == _ADVANCE_LOC or op in _ADVANCE_LOC_SIZES:
            size = _ADVANCE_LOC_SIZES.get(op, 0)
            # ptxas sometimes steps back, by a step that wraps around.
            old = (old + factor * (reader.integer(size) if size else op & 0x3F)) % (1 << 32)
            step = (change.place(old) - new) % (1 << 32) // factor
            new = change.place(old)
            if step >> (8 * size or 6):
                raise change.refusal("a step in its .debug_frame would outgrow its field")
            data = bytes([op]) + step.to_bytes(size, "little") if size else bytes([0x40 | step])
            yield Splice(start, reader.at, data)
        elif op < 0x40 and op not in _FRAME_OPERANDS:
            raise change.refusal(f"its .debug_frame has the unknown instruction {op:#x}")
        else:
            for operand in _FRAME_OPERANDS.get(op, "n" * (op >> 6 == _OFFSET)):
                reader.take(reader.number() * (operand == "b"))


def line_splices(data: bytes, anchors: Mapping[int, Anchor], path: str) -> Iterator[Splice]:
    """The edits to `.debug_line` or `.nv_debug_line_sass`, in order."""
    reader = _Reader(data, path)
    for end, size in reader.units():
        start, version = reader.at, reader.integer(2)
        reader.take(2 * (version >= 5))
        program = reader.integer(size) + reader.at
        unit = reader.integer(1)
        reader.take(2 + (version >= 4))
        line_range, first_special = reader.take(2)
        if not (unit and line_range and first_special):
            raise Damaged(path, "a line table's header is out of range")
        operand_counts, reader.at = reader.take(first_special - 1), program
        splices = list(_lines(reader, end, anchors, unit, line_range, operand_counts))
        growth = sum(len(splice.data) - (splice.end - splice.start) for splice in splices)
        yield Splice(start - size, start, (end - start + growth).to_bytes(size, "little"))
        yield from splices


def _lines(
    reader: _Reader,
    end: int,
    anchors: Mapping[int, Anchor],
    unit: int,
    line_range: int,
    operand_counts: bytes,
) -> Iterator[Splice]:
    first_special = len(operand_counts) + 1
    change, old, new = None, 0, 0
    while reader.at < end:
        start, op, step, rest = reader.at, reader.integer(1), 0, b""
        if op >= first_special:  # A step of both the address and the line, and then a row.
            steps, line = divmod(op - first_special, line_range)
            step, rest = steps * unit, bytes([first_special + line])
        elif op == _ADVANCE_PC:
            step = reader.number() * unit
        elif op == _CONST_ADD_PC:
            step = (255 - first_special) // line_range * unit
        elif op == _FIXED_ADVANCE_PC:
            step = reader.integer(2)
        elif op == _EXTENDED:
            size = reader.number()
            anchor, kind = anchors.get(reader.at + 1), reader.take(size)[:1]
            if kind and kind[0] in (_END_SEQUENCE, _SET_ADDRESS):
                change, old = anchor if anchor and kind[0] == _SET_ADDRESS else (None, 0)
                new = change.place(old) if change else 0
        else:
            for _ in range(operand_counts[op - 1]):
                reader.number()
        if change and step:
            old += step
            moved = max(change.place(old) - new, 0)  # A line table cannot step back.
            new += moved
            if moved != step:
                yield Splice(start, reader.at, bytes([_ADVANCE_PC, *_leb(moved // unit)]) + rest)


def _leb(value: int) -> Iterator[int]:
    while value >> 7:
        yield value & 0x7F | 0x80
        value >>= 7
    yield value
