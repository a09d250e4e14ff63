"""The instruction tables, which drive the encoder, the decoder and the printer alike.

A file in `data/` has six sections, parted by blank lines: a header; operand slots; lists of
modifiers; shapes; mnemonics, each with its `layout:opcode:shape` rows in the order in which the
assembler tries them; and names. Numbers refer to lines of the earlier sections. A line is parsed
only when it is first needed.

An instruction is handled as one integer, its `word`: its bytes in little-endian order, with the
literal, if any, on top.
"""

from __future__ import annotations

import os
import re
from functools import cache
from typing import NamedTuple, cast

from treadle.amdgpu.isa.constants import signed
from treadle.amdgpu.isa.instruction import Operand, Role
from treadle.amdgpu.isa.layouts import DUAL_X, DUAL_Y, LAYOUTS
from treadle.support.lazy import lazy


class Slot:
    """An operand's place in a word, and what may stand there.

    `style` is `register` (or a constant in its place), `literal`, `vcc` (spelled but not encoded),
    `implicit`, `off`, or the notation of an immediate. `accepts` has a letter for each choice:
    v VGPR, h half of one, s SGPR or TTMP, w VCC, n null, m M0, e EXEC, E its top half,
    a aperture, x SCC, c inline constant, l literal, f a number with `neg` or `abs` folded in,
    - negative immediate. `constants` names a row of `constants.KINDS`.
    `neg`, `abs`, `sext` and `high` are masks, zero where the operand has no such bit.
    """

    def __init__(self, line: str, wave_size: int) -> None:
        self.name, self.style, role, self.type, self.accepts, self.constants, *rest = line.split()
        self.role = cast(Role, role)
        self.count, self.shift, self.width, self.scale = map(int, rest[:4])
        if self.type == "mask":
            self.count = wave_size // 32
        marks = {name: 1 << int(bit) for name, bit in (mark.split("=") for mark in rest[4:])}
        self.neg, self.abs, self.sext, self.high = (
            marks.get(name, 0) for name in ("neg", "abs", "sext", "high")
        )
        self.field = (1 << self.width) - 1 << self.shift
        self.mask = self.field | self.neg | self.abs | self.sext | self.high
        self.vector = "v" in self.accepts or "h" in self.accepts
        # What the decoder and the printer made of each value of the bits under `mask`.
        self.operands: dict[int, Operand] = {}
        self.texts: dict[int, str] = {}


class Modifier(NamedTuple):
    name: str
    style: str
    shift: int
    width: int
    elements: tuple[int, ...] = ()
    """The mask of each bit, where they are scattered: zero for one that must stay 0."""

    @property
    def mask(self) -> int:
        return sum(self.elements) or (1 << self.width) - 1 << self.shift

    def value(self, word: int) -> int:
        if self.elements:
            return sum(1 << i for i, element in enumerate(self.elements) if word & element)
        value = word >> self.shift & (1 << self.width) - 1
        if self.style.startswith("signed"):
            return signed(value, self.width)
        return value - 1 if self.style == "fi8" else value


def _modifier(text: str) -> Modifier:
    name, style, *numbers = text.split(",")
    if style in ("list", "scattered"):
        elements = tuple(0 if number == "-" else 1 << int(number) for number in numbers)
        return Modifier(name, style, 0, len(elements), elements)
    return Modifier(name, style, int(numbers[0]), int(numbers[1]))


class Row:
    """One encoding of one mnemonic."""

    def __init__(self, table: Table, name: str, entry: str) -> None:
        family, opcode, shape = entry.split(":")
        self.name = name
        self.encoding, _, self.dpp = family.partition(".")
        layout = table.layouts[self.encoding]
        suffix, wave, bits, free, ignored, listed, *slots = table.shapes[int(shape)].split()
        self.mnemonic = name + suffix.rstrip("_")
        self.wave_size = int(wave)
        self.size = layout.size + 4 * bool(self.dpp)
        self.bits = layout.bits | int(opcode) << layout.opcode_shift | int(bits, 16)
        """The word with zero operands and default modifiers."""
        self.fixed = (1 << 8 * self.size) - 1 & ~int(free, 16)
        self.deciding = self.fixed & ~int(ignored, 16)
        """The bits that a word must share with `bits` to be this row."""
        every = [table.slot(int(number)) for number in slots]
        self.slots = [slot for slot in every if slot.style != "implicit"]
        self.implicit = [slot for slot in every if slot.style == "implicit"]
        self.modifiers, self.modifier_mask = table.modifiers(int(listed))
        # The printer's text for each value of the bits under `modifier_mask`.
        self.texts: dict[int, str] = {}


class Table:
    def __init__(self, file: str, generation: int, wave_size: int) -> None:
        self.generation = generation
        self.wave_size = wave_size
        self.layouts = {layout.name: layout for layout in (*LAYOUTS[generation], DUAL_X, DUAL_Y)}
        _, slots, modifiers, shapes, rows, names = _sections(file)
        self._slot_lines = slots.split("\n")
        self._modifier_lines = modifiers.split("\n")
        self.shapes = shapes.split("\n")
        self._rows_text = f"\n{rows}\n"
        self._names_text = f"\n{names}"
        self._slots: dict[int, Slot] = {}
        self._modifiers: dict[int, tuple[dict[str, Modifier], int]] = {}
        self._named: dict[str, list[Row]] = {}
        self._symbols: dict[str, dict[str, int]] = {}

    def slot(self, number: int) -> Slot:
        if number not in self._slots:
            self._slots[number] = Slot(self._slot_lines[number], self.wave_size)
        return self._slots[number]

    def modifiers(self, number: int) -> tuple[dict[str, Modifier], int]:
        if number not in self._modifiers:
            listed = [_modifier(m) for m in self._modifier_lines[number].split() if m != "_"]
            self._modifiers[number] = {m.name: m for m in listed}, sum(m.mask for m in listed)
        return self._modifiers[number]

    def named(self, name: str) -> list[Row]:
        """The rows of a mnemonic or an alias, given without its suffix."""
        if name not in self._named:
            if entries := _line(self._rows_text, name):
                rows = [Row(self, name, entry) for entry in entries]
                self._named[name] = [r for r in rows if r.wave_size in (0, self.wave_size)]
            elif alias := _line(self._names_text, f"{name} ="):
                self._named[name] = self.named(alias[0])
        return self._named.get(name, [])

    def numbered(self, encoding: str, dpp: str, opcode: int) -> list[Row]:
        text = self._rows_text
        at = text.find(f" {encoding}{dpp and '.'}{dpp}:{opcode}:")
        if at < 0:
            return []
        name = text[text.rfind("\n", 0, at) + 1 : at].partition(" ")[0]
        return [row for row in self.named(name) if (row.encoding, row.dpp) == (encoding, dpp)]

    def symbols(self, group: str) -> dict[str, int]:
        """The names that start with `HW_REG`, `MSG` or `BUF_FMT`. A value's first one prints."""
        if group not in self._symbols:
            pairs = (pair.split("=") for pair in _line(self._names_text, group))
            self._symbols[group] = {name: int(value) for name, value in pairs}
        return self._symbols[group]

    @lazy
    def mnemonics(self) -> list[str]:
        """Aliases too."""
        return re.findall(r"\n([a-z]\w+) ", self._rows_text + self._names_text)


@cache
def _sections(file: str) -> list[str]:
    path = os.path.join(os.path.dirname(__file__), "data", f"{file}.txt")
    with open(path, encoding="ascii") as data:
        return data.read().split("\n\n")


def _line(text: str, start: str) -> list[str]:
    """The remaining words of the line that starts so."""
    at = text.find(f"\n{start} ")
    return [] if at < 0 else text[at + len(start) + 2 : text.index("\n", at + 1)].split()
