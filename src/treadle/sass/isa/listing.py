"""Lists code as nvdisasm does. Each distinct word is put into text once.

Control codes are written `[B0-2---:R-:W1:Y:S04]`: the scoreboards waited for, the read and the
write barrier, Y where the warp yields (the bit is clear), and the stall count.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import cache

from treadle.sass.isa.decoder import REUSE, Decoder, Reading
from treadle.sass.isa.instruction import CONTROL_SHIFT, NO_BARRIER, WORD, Control
from treadle.sass.isa.syntax import EncodingError

UNKNOWN = ".inst"
_CONTROL = re.compile(r"\[B([0-5-]{6}):R([0-6-]):W([0-6-]):([Y-]):S(0\d|1[0-5])\]")
_CHUNK = 4096  # Words at a time.
_KEPT = 1 << 19  # Lines in the memo.
_YIELD = Control(0, 1, 0, 0).bits
_RELATIVE = ""  # In the memo, for a word whose text depends on its address.


def format_control(control: Control) -> str:
    stall, yield_bit, write, read, wait, _ = control
    waits = "".join(str(board) if wait >> board & 1 else "-" for board in range(6))
    read_text, write_text = ("-" if board == NO_BARRIER else board for board in (read, write))
    return f"[B{waits}:R{read_text}:W{write_text}:{'Y-'[yield_bit]}:S{stall:02}]"


def parse_control(text: str) -> Control:
    match = _CONTROL.fullmatch(text)
    if not match:
        raise EncodingError(f"'{text}' is not a control code such as [B0-2---:R-:W1:Y:S04]")
    waits, read, write, yields, stall = match.groups()
    barriers = (NO_BARRIER if board == "-" else int(board) for board in (write, read))
    wait = sum({1 << int(board) for board in waits if board != "-"})
    return Control(int(stall), int(yields == "-"), *barriers)._replace(wait=wait)


def words(code: bytes) -> list[int]:
    """The 128-bit words of some code."""
    return [int.from_bytes(word, "little") for word in _split(code)]


def shown(word: int) -> int:
    """The word without reuse flags that do not count."""
    return word if word & _YIELD else word & ~REUSE


class Lister(dict[bytes, str]):
    """A memo from words, with their control codes made alike, to the ends of their lines."""

    def __init__(self, decoder: Decoder) -> None:
        self._reading = decoder.reading

    def __missing__(self, key: bytes) -> str:
        word = int.from_bytes(key, "little")
        reading = self._reading(word)
        if reading is None or reading.is_relative:
            line = _RELATIVE
        else:
            line = reading.text(word, 0) + (" ;\n" if key[13] & 2 else _end(reading, word))
        self[key] = line
        return line

    def lines(self, code: bytes, control: bool, address: int) -> Iterator[str]:
        """The listing, in pieces of many lines."""
        for start in range(0, len(code), _CHUNK * WORD):
            if len(self) > _KEPT:
                self.clear()
            chunk, base = code[start : start + _CHUNK * WORD], address + start
            keys = _split(_alike(chunk))
            texts = list(map(self.__getitem__, keys))
            for index in _places(texts):
                at = index * WORD
                texts[index] = self._at(int.from_bytes(chunk[at : at + WORD], "little"), base + at)
            columns = [_offsets(base, len(texts)), texts]
            if control:
                columns[1:] = map(_controls, _tops(chunk)), [text[_INDENT:] for text in texts]  # type: ignore[list-item]
            parts = [""] * (len(columns) * len(texts))
            for place, column in enumerate(columns):
                parts[place :: len(columns)] = column
            yield "".join(parts)

    def _at(self, word: int, address: int) -> str:
        if reading := self._reading(shown(word)):
            return reading.text(word, address) + _end(reading, word)
        return f"{UNKNOWN:>24} {word:#034x} ;\n"


_INDENT = 11  # What the control codes may take of the guard's column.


def _end(reading: Reading, word: int) -> str:
    """The semicolon stands apart if any control code is in force."""
    if word >> CONTROL_SHIFT & 31:
        return " ;\n"
    control, scheduling = Control.of(word), reading.form.scheduling
    writes = scheduling.write_barrier and control.write_barrier != NO_BARRIER
    reads = scheduling.read_barrier and control.read_barrier != NO_BARRIER
    return " ;\n" if control.wait or writes or reads else ";\n"


def _places(texts: list[str]) -> Iterator[int]:
    index = -1
    for _ in range(texts.count(_RELATIVE)):
        yield (index := texts.index(_RELATIVE, index + 1))


def _split(code: bytes | bytearray) -> tuple[bytes, ...]:
    if len(code) % WORD:
        raise EncodingError(f"{len(code)} bytes are not a whole number of instructions")
    return struct.Struct("16s" * (len(code) // WORD)).unpack(code)


def _tops(code: bytes) -> Iterator[int]:
    return (top >> 9 & 0x1FFFF for top in memoryview(code).cast("I")[3::4])


@cache
def _controls(bits: int) -> str:
    return " " + format_control(Control.of(bits << CONTROL_SHIFT))


@cache
def _all_offsets(base: int) -> list[str]:
    return []


def _offsets(base: int, count: int) -> list[str]:
    known = _all_offsets(base) if base < 1 << 20 else []
    known += [f"        /*{base + WORD * at:04x}*/" for at in range(len(known), count)]
    return known[:count]


# Byte 13 of a word holds its bit 104, the stall count, the yield bit and part of a barrier.
_THIRTEENTH = bytes(byte & 1 | 2 if byte & 0x3E else byte for byte in range(256))
_KEEP_14 = bytes(0 if byte & 0x3E else 0xFF for byte in range(256))
_KEEP_15 = bytes(0xFC if byte & 0x20 else 0xC0 if byte & 0x1E else 0xC3 for byte in range(256))


def _alike(code: bytes) -> bytearray:
    """The words without what their text does not show. Most control codes become a stall of 1."""
    alike, codes = bytearray(code), code[13::WORD]
    alike[13::WORD] = codes.translate(_THIRTEENTH)
    for place, keep in (14, _KEEP_14), (15, _KEEP_15):
        kept = int.from_bytes(code[place::WORD]) & int.from_bytes(codes.translate(keep))
        alike[place::WORD] = kept.to_bytes(len(codes))
    return alike
