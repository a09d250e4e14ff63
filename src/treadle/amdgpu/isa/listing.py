"""Whole sections as text that assembles to the same bytes.

Compiled code repeats itself, so each distinct instruction is worked out once and kept in a trie
over its words. Registers always print exactly. The other parts of an instruction can have bits
that LLVM's text drops, so the first instruction with given values of them is assembled again.
"""

from __future__ import annotations

import struct
from typing import Any

from treadle.amdgpu.isa import encoder, printer, rules
from treadle.amdgpu.isa.decoder import Decoder, Part
from treadle.amdgpu.isa.reader import Reader
from treadle.amdgpu.isa.tables import Row, Table
from treadle.support.errors import SourceError
from treadle.support.source import Source, Span

# Text, size in words, and a branch's distance in bytes.
_Entry = tuple[str, int, int | None]
_LONGEST = 4
_REMEMBERED = 1 << 19


class Lister:
    def __init__(self, table: Table, decoder: Decoder) -> None:
        self._table = table
        self._decoder = decoder
        self._trie: dict[int, Any] = {}
        self._entries = 0
        self._doubtful: dict[Row, int] = {}
        self._exact: set[tuple[object, ...]] = set()

    def listing(self, code: bytes) -> list[tuple[int, str, int | None]]:
        if self._entries > _REMEMBERED:
            self._trie, self._exact, self._entries = {}, set(), 0
        count = len(code) // 4
        words = [*struct.unpack_from(f"<{count}I", code), *[-1] * _LONGEST]
        lines = []
        find = self._trie.get
        at = 0
        while at < count:
            entry = find(words[at])
            depth = at
            while type(entry) is dict:
                depth += 1
                entry = entry.get(words[depth])
            offset = 4 * at
            text, size, distance = entry or self._learn(
                code[offset : 4 * min(at + _LONGEST, count)]
            )
            lines.append((offset, text, None if distance is None else offset + distance))
            at += size
        if tail := code[4 * count :]:
            lines.append((4 * count, printer.show_data(tail), None))
        return lines

    def _learn(self, code: bytes) -> _Entry:
        parts, size = self._decoder.parts(code, 0)
        code = code[:size]
        if not parts:
            return printer.show_data(code), size // 4, None
        text = self._text(parts, code)
        branch = parts[0].operands[-1:] if text[0] == "s" else None
        entry = text, size // 4, branch[0].value if branch and branch[0].kind == "branch" else None
        *path, last = struct.unpack(f"<{size // 4}I", code)
        node = self._trie
        for word in path:
            node = node.setdefault(word, {})
        node[last] = entry
        self._entries += 1
        return entry

    def _text(self, parts: list[Part], code: bytes) -> str:
        text = printer.show(parts, self._table)
        if not rules.violation(parts, self._table.generation):
            literal = code[parts[0].row.size * len(parts) :]
            key = (literal, *[(row, word & self._doubtful_bits(row)) for row, word, _ in parts])
            if literal:
                key += tuple([operand.kind for part in parts for operand in part.operands])
            if key in self._exact:
                return text
            if self._gives(text, code):
                self._exact.add(key)
                return text
            if self._gives(plain := printer.show(parts, self._table, plain=True), code):
                return plain
        return f"{printer.show_data(code)} ; {text}"

    def _doubtful_bits(self, row: Row) -> int:
        if (bits := self._doubtful.get(row)) is None:
            bits = (1 << 8 * row.size) - 1
            for slot in row.slots:
                if slot.style in ("register", "branch", "offset") and slot.constants != "splat":
                    bits &= ~slot.field
            for name, modifier in row.modifiers.items():
                if name.startswith("offset") and modifier.style != "swizzle":
                    bits &= ~modifier.mask
            self._doubtful[row] = bits
        return bits

    def _gives(self, text: str, code: bytes) -> bool:
        reader = Reader(Span(Source("", text), 0, len(text)), lambda _: None)
        try:
            return encoder.assemble(reader, self._table).code == code
        except SourceError:
            return False
