"""gfx11 and gfx12 instructions, one at a time: bytes to operands, to text, and text to bytes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from treadle.amdgpu.isa import decoder, encoder, printer
from treadle.amdgpu.isa.instruction import (
    Assembled,
    Evaluate,
    Fixup,
    Instruction,
    Operand,
    Unknown,
)
from treadle.amdgpu.isa.listing import Lister
from treadle.amdgpu.isa.reader import Reader
from treadle.amdgpu.isa.tables import Table
from treadle.support.errors import Error
from treadle.support.source import Span

__all__ = ["Assembled", "Evaluate", "Fixup", "Instruction", "Isa", "Operand", "Unknown", "isa_for"]

# The chips of each table.
_CHIPS = {
    "gfx11": "gfx110[0-3]|gfx11-generic",
    "gfx115": "gfx115[0-3]",
    "gfx12": "gfx120[01]|gfx12-generic",
}
_REMEMBERED = 1 << 17
_THREE_SOURCES = b"\xcc\xd4\xd5\xd6\xd7"  # The top bytes of VOP3P and VOP3.


class Isa:
    """The instructions of one chip at one wave size."""

    def __init__(self, chip: str, wave_size: int) -> None:
        file = next((file for file, chips in _CHIPS.items() if re.fullmatch(chips, chip)), None)
        if file is None:
            known = "gfx1100 to gfx1103, gfx1150 to gfx1153, gfx1200, gfx1201 and their generics"
            raise Error(f"error: there are no instruction tables for {chip}, only for {known}")
        if wave_size not in (32, 64):
            raise Error(f"error: a wave has 32 or 64 lanes, not {wave_size}")
        self.chip = chip
        self.wave_size = wave_size
        self.generation = int(file[3:5])
        self.table = Table(file, self.generation, wave_size)
        self._decoder = decoder.Decoder(self.table)
        self._lister = Lister(self.table, self._decoder)
        self._assembled: dict[str, Assembled] = {}
        self._unused: dict[bytes, int] = {}

    def decode(self, code: bytes, offset: int = 0) -> Instruction | Unknown:
        """The instruction at `offset`. Never raises, whatever the bytes are."""
        parts, size = self._decoder.parts(code, offset)
        own = bytes(code[offset : offset + size])
        return decoder.instruction(parts, own) if parts else Unknown(own)

    def decode_all(self, code: bytes) -> Iterator[tuple[int, Instruction | Unknown]]:
        """Each instruction with its offset."""
        offset = 0
        while offset < len(code):
            instruction = self.decode(code, offset)
            yield offset, instruction
            offset += instruction.size

    def text(self, instruction: Instruction | Unknown, label: str | None = None) -> str:
        """llvm-mc's text, with `label` for a branch's target. An unknown word is a `.long`."""
        parts, _ = self._decoder.parts(instruction.code, 0)
        if not parts:
            return printer.show_data(instruction.code)
        text = printer.show(parts, self.table)
        if label is not None and any(operand.kind == "branch" for operand in parts[0].operands):
            return f"{text.rpartition(' ')[0]} {label}"
        return text

    def listing(self, code: bytes) -> list[tuple[int, str, int | None]]:
        """The offset, text and branch target (an offset too) of each instruction, fast.

        The text always assembles to the same bytes: what no text would give is a `.long` line.
        A branch's text ends in its distance as a number, after a space, for a label to replace.
        """
        return self._lister.listing(code)

    def with_unused_sources(self, code: bytes, filler: int) -> bytes:
        """One instruction, with `filler` in each of the three source fields that it ignores."""
        if len(code) < 8 or code[3] not in _THREE_SOURCES:
            return code
        if (ones := self._unused.get(opcode := code[2:4])) is None:
            parts, _ = self._decoder.parts(code, 0)
            if not parts:
                return code
            ignored = parts[0].row.fixed & ~parts[0].row.deciding
            ones = sum(1 << shift for shift in (32, 41, 50) if ignored >> shift & 511 == 511)
            self._unused[opcode] = ones
        word = int.from_bytes(code, "little") & ~(511 * ones) | (filler & 511) * ones
        return word.to_bytes(len(code), "little")

    def assemble(self, statement: Span, evaluate: Evaluate) -> Assembled:
        """Encode one instruction, given without label or comment. Raises `SourceError`."""
        text = statement.source.text[statement.start : statement.end]
        if (assembled := self._assembled.get(text)) is None:
            reader = Reader(statement, evaluate)
            assembled = encoder.assemble(reader, self.table)
            if not reader.evaluated and len(self._assembled) < _REMEMBERED:
                self._assembled[text] = assembled
        return assembled


@cache
def isa_for(chip: str, wave_size: int = 32) -> Isa:
    """The instructions of a chip such as `gfx1201` or `gfx11-generic`; an `Error` for others."""
    return Isa(chip, wave_size)
