"""gfx11 and gfx12 instructions, one at a time: bytes to operands, to text, and text to bytes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from treadle.amdgpu.isa.instruction import (
    Assembled,
    Evaluate,
    Fixup,
    Instruction,
    Operand,
    Unknown,
)
from treadle.support.source import Span

__all__ = ["Assembled", "Evaluate", "Fixup", "Instruction", "Isa", "Operand", "Unknown", "isa_for"]


class Isa:
    """The instructions of one chip at one wave size."""

    def __init__(self, chip: str, wave_size: int) -> None:
        self.chip = chip
        self.wave_size = wave_size
        self.generation = 12 if chip.startswith("gfx12") else 11

    def decode(self, code: bytes, offset: int = 0) -> Instruction | Unknown:
        """The instruction at `offset`. Never raises, whatever the bytes are."""
        raise NotImplementedError

    def decode_all(self, code: bytes) -> Iterator[tuple[int, Instruction | Unknown]]:
        """Each instruction with its offset."""
        raise NotImplementedError

    def text(self, instruction: Instruction | Unknown, label: str | None = None) -> str:
        """llvm-mc's text, with `label` for a branch's target. An unknown word is a `.long`."""
        raise NotImplementedError

    def listing(self, code: bytes) -> list[tuple[int, str, int | None]]:
        """The offset, text and branch target (an offset too) of each instruction, fast.

        The text always assembles to the same bytes: what no text would give is a `.long` line.
        A branch's text ends in its distance as a number, after a space, for a label to replace.
        """
        raise NotImplementedError

    def assemble(self, statement: Span, evaluate: Evaluate) -> Assembled:
        """Encode one instruction, given without label or comment. Raises `SourceError`."""
        raise NotImplementedError


@cache
def isa_for(chip: str, wave_size: int = 32) -> Isa:
    """The instructions of a chip such as `gfx1201` or `gfx11-generic`. Raises `Error` for others."""
    return Isa(chip, wave_size)
