"""Whole sections as text that assembles to the same bytes.

Compiled code repeats itself, so each distinct instruction is worked out once and kept in a trie
over its words. Registers, inline constants and offsets always print exactly. The other bits of an
instruction, its `outline`, can hold what LLVM's text drops, so the first instruction with each
outline is assembled again. Later ones only put together texts that the printer already has.
"""

from __future__ import annotations

import struct
from functools import cache
from typing import Any

from treadle.amdgpu.isa import encoder, printer, rules
from treadle.amdgpu.isa.decoder import Decoder, Part
from treadle.amdgpu.isa.layouts import LAYOUTS
from treadle.amdgpu.isa.reader import Reader
from treadle.amdgpu.isa.tables import Row, Table
from treadle.support.errors import SourceError
from treadle.support.source import Source, Span

# Text, size in words, and a branch's distance in bytes.
_Entry = tuple[str, int, int | None]
_LONGEST = 4
_REMEMBERED = 1 << 19


@cache
def _opcode_masks(generation: int) -> list[int]:
    """By a first word's top nine bits, the bits that hold its family and opcode."""
    masks = [0] * 512
    for layout in reversed(LAYOUTS[generation]):
        for top in range(512):
            if not (top << 23 ^ layout.bits) & layout.mask & 0xFF800000:
                masks[top] = layout.mask | (1 << layout.opcode_width) - 1 << layout.opcode_shift
    return masks


class _Outlines:
    """The outlines of one row that are known to print exactly."""

    __slots__ = ("columns", "mask", "row", "safe")

    def __init__(self, row: Row) -> None:
        self.row = row
        self.columns = [(slot.texts, slot.mask) for slot in row.slots]
        self.mask = (1 << 8 * row.size) - 1
        """It keeps the top bit of each 9-bit source, which tells a VGPR from the rest."""
        for slot in row.slots:
            if slot.style in ("register", "branch", "offset") and slot.constants != "splat":
                self.mask &= ~(slot.field & ~(256 << slot.shift) if slot.width == 9 else slot.field)
        for name, modifier in row.modifiers.items():
            if name.startswith("offset") and modifier.style != "swizzle":
                self.mask &= ~modifier.mask
        self.safe: set[int] = set()
        """Those that no choice of registers can make break a rule."""


class Lister:
    def __init__(self, table: Table, decoder: Decoder) -> None:
        self._table = table
        self._decoder = decoder
        self._trie: dict[int, Any] = {}
        self._entries = 0
        self._exact: set[tuple[object, ...]] = set()
        self._outlines: dict[Row, _Outlines] = {}
        self._opcode_masks: list[int] = []
        self._by_opcode: dict[int, list[_Outlines]] = {}

    def listing(self, code: bytes) -> list[tuple[int, str, int | None]]:
        self._opcode_masks = _opcode_masks(self._table.generation)
        if self._entries > _REMEMBERED:
            self._trie, self._exact, self._entries = {}, set(), 0
        count = len(code) // 4
        code, tail = bytes(code[: 4 * count]), code[4 * count :]
        words = [*struct.unpack(f"<{count}I", code), *[-1] * _LONGEST]
        lines = []
        trie = self._trie
        at = 0
        while at < count:
            entry: Any = trie.get(words[at])
            depth = at
            while type(entry) is dict:
                depth += 1
                entry = entry.get(words[depth])
            offset = 4 * at
            if entry is None:
                own = code[offset : offset + 4 * _LONGEST]
                entry = self._from_known_texts(own) or self._decoded(own)
                if entry is None:
                    entry = self._unknown(own)
                else:
                    node, last = trie, at + entry[1] - 1
                    for word in words[at:last]:
                        node = node.setdefault(word, {})
                    node[words[last]] = entry
                    self._entries += 1
            text, size, distance = entry
            lines.append((offset, text, None if distance is None else offset + distance))
            at += size
        if tail:
            lines.append((4 * count, printer.show_data(tail), None))
        return lines

    def _from_known_texts(self, code: bytes) -> _Entry | None:
        word = int.from_bytes(code, "little")
        for outlines in self._by_opcode.get(word & self._opcode_masks[word >> 23 & 511], ()):
            if word & outlines.mask in outlines.safe:
                row = outlines.row
                try:
                    operands = ", ".join([texts[word & mask] for texts, mask in outlines.columns])
                    text = f"{row.mnemonic} {operands}{row.texts[word & row.modifier_mask]}"
                except KeyError:
                    continue
                return (text, row.size >> 2, None) if row.size <= len(code) else None
        return None

    def _unknown(self, code: bytes) -> _Entry:
        _, size = self._decoder.parts(code, 0)
        return printer.show_data(code[:size]), size // 4, None

    def _decoded(self, code: bytes) -> _Entry | None:
        parts, size = self._decoder.parts(code, 0)
        if not parts:
            return None
        text = self._text(parts, code[:size])
        last = parts[0].operands[-1] if parts[0].operands and text[0] == "s" else None
        return text, size // 4, last.value if last and last.kind == "branch" else None

    def _text(self, parts: list[Part], code: bytes) -> str:
        text = printer.show(parts, self._table)
        if not rules.violation(parts, self._table.generation):
            literal = code[parts[0].row.size * len(parts) :]
            seen = [(row, word & self._outlines_of(row).mask) for row, word, _ in parts]
            kinds = [o.kind for part in parts for o in part.operands] if literal else ()
            key = (literal, *seen, *kinds)
            if key in self._exact:
                return text
            if self._gives(text, code):
                self._exact.add(key)
                row, word, operands = parts[0]
                ordinary = row.encoding != "SOPP" and operands and operands[-1].kind != "branch"
                if ordinary and not literal and rules.cannot_be_broken(parts):
                    outlines = self._outlines_of(row)
                    outlines.safe.add(word & outlines.mask)
                return text
            if self._gives(plain := printer.show(parts, self._table, plain=True), code):
                return plain
        return f"{printer.show_data(code)} ; {text}"

    def _outlines_of(self, row: Row) -> _Outlines:
        if (outlines := self._outlines.get(row)) is None:
            outlines = self._outlines[row] = _Outlines(row)
            # A scalar load's rows overlap, so that only the decoder can choose among them.
            if row.encoding not in ("SMEM", "VOPDX", "VOPDY"):
                opcode = row.bits & self._opcode_masks[row.bits >> 23 & 511]
                self._by_opcode.setdefault(opcode, []).append(outlines)
        return outlines

    def _gives(self, text: str, code: bytes) -> bool:
        reader = Reader(Span(Source("", text), 0, len(text)), lambda _: None)
        try:
            return encoder.assemble(reader, self._table).code == code
        except SourceError:
            return False
