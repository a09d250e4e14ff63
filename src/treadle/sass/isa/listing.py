"""Lists code as nvdisasm does. Each distinct word is put into text once.

Control codes are written `[B0-2---:R-:W1:Y:S04]`: the scoreboards waited for, the read and the
write barrier, Y where the warp yields (the bit is clear), and the stall count.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import compress, count, repeat
from operator import not_

from treadle.sass.isa.forms import OPCODE
from treadle.sass.isa.instruction import CONTROL_MASK, NO_BARRIER, REUSE_SHIFT, WORD, Control
from treadle.sass.isa.printer import END, GUARD_WIDTH, TARGET, Printer, printer
from treadle.sass.isa.storage import Table
from treadle.sass.isa.syntax import EncodingError

UNKNOWN = ".inst"
_CONTROL = re.compile(r"\[B([0-5-]{6}):R([0-6-]):W([0-6-]):([Y-]):S(0\d|1[0-5])\]")
_CHUNK = 4096  # Words at a time.
_KEPT = 1 << 19  # Lines in the memo.
_INDENT = 12  # What the control codes take of the guard's column.
_STALL, _YIELD = Control(1, 0, 0, 0).bits, Control(0, 1, 0, 0).bits
_REUSE = 15 << REUSE_SHIFT
_number: Callable[[bytes, str], int] = int.from_bytes  # type: ignore[assignment]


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
    return list(map(_number, _split(code), repeat("little")))


class Lister(dict[bytes, str]):
    """A memo from words, with their control codes made alike, to their lines after the offset.

    It has an empty line for an unknown word, and for one whose text depends on its address.
    """

    def __init__(self, table: Table, chip: str) -> None:
        self._table = table
        # From sm_80 two more bits count as a code. Only the place of the semicolon shows them.
        self._unnamed = 0 if chip == "sm_75" else 3 << 102
        self._printers: dict[int, list[tuple[int, int, Printer]]] = {}
        self._branches: dict[bytes, tuple[str, int, str]] = {}  # Text, distance and text.

    def __missing__(self, key: bytes) -> str:
        word = _number(key, "little")
        try:
            printers = self._printers[word & OPCODE]
        except KeyError:
            printers = self._printers[word & OPCODE] = [
                (mask, value, partial(self._print_first, index))
                for mask, value, index in self._table.patterns(word & OPCODE)
            ]
        for mask, value, show in printers:
            if word & mask == value and (line := show(key, word)):
                if not key[13] & 2:
                    line = self._ended(word, line)
                if TARGET in line:
                    before, distance, after = line.split(TARGET)
                    self._branches[key], line = (before, int(distance), after), ""
                self[key] = line
                return line
        return self.setdefault(key, "")

    def _print_first(self, index: int, key: bytes, word: int) -> str:
        """Stands in for a form's printer until that is needed."""
        printers = self._printers[word & OPCODE]
        show = printer(self._table.form(word & OPCODE, index))
        printers[index] = (*printers[index][:2], show)
        return show(key, word)

    def _ended(self, word: int, line: str) -> str:
        """With neither stall nor yield, the semicolon stands apart only if another code is set."""
        form, control = self._table.form_of(word), Control.of(word)
        assert form
        writes = form.scheduling.write_barrier and control.write_barrier != NO_BARRIER
        reads = form.scheduling.read_barrier and control.read_barrier != NO_BARRIER
        is_apart = control.wait or writes or reads or word & self._unnamed
        return line if is_apart else line.removesuffix(END) + END.lstrip(" ")

    def line(self, word: int, address: int) -> str:
        """One word's line after the offset, with a space before the semicolon. Empty if unknown."""
        self._make_room()
        shown = word & ~CONTROL_MASK | _STALL | (word & _REUSE if word & _YIELD else 0)
        line = self[key := shown.to_bytes(WORD, "little")]
        if branch := self._branches.get(key):
            return f"{branch[0]}{address + branch[1]:#x}{branch[2]}"
        return line

    def _texts(self, code: bytes, address: int) -> list[str]:
        """Each word's line after the offset."""
        self._make_room()
        keys = _split(_alike(code))
        texts = list(map(self.__getitem__, keys))
        for index in compress(count(), map(not_, texts)):
            if branch := self._branches.get(keys[index]):
                texts[index] = f"{branch[0]}{address + WORD * index + branch[1]:#x}{branch[2]}"
            else:
                word = _number(code[WORD * index : WORD * (index + 1)], "little")
                texts[index] = f"{'':{GUARD_WIDTH}}{UNKNOWN} {word:#034x}{END}"
        return texts

    def _make_room(self) -> None:
        if len(self) > _KEPT:
            self.clear()
            self._branches.clear()

    def pieces(self, code: bytes, control: bool, address: int) -> Iterator[str]:
        """The listing, many lines at a time."""
        for start in range(0, _length(code) * WORD, _CHUNK * WORD):
            chunk = code[start : start + _CHUNK * WORD]
            texts = self._texts(chunk, address + start)
            columns = [_offsets(address + start, len(texts)), texts]
            if control:
                tops = memoryview(chunk).cast("I")[3::4]
                columns[1:] = list(map(_controls, tops)), [text[_INDENT:] for text in texts]
            parts = [""] * (len(columns) * len(texts))
            for place, column in enumerate(columns):
                parts[place :: len(columns)] = column
            yield "".join(parts)


def _split(code: bytes | bytearray) -> list[bytes]:
    """The words as bytes. A format takes longer to read than to use, so few are made."""
    found: list[bytes] = []
    count, at = _length(code), 0
    while count:
        run = min(1 << count.bit_length() - 1, _CHUNK)
        found += _format(run).unpack_from(code, at)
        count, at = count - run, at + run * WORD
    return found


@cache
def _format(count: int) -> struct.Struct:
    return struct.Struct("16s" * count)


def _length(code: bytes | bytearray) -> int:
    if len(code) % WORD:
        raise EncodingError(f"{len(code)} bytes are not a whole number of instructions")
    return len(code) // WORD


@lru_cache(1 << 16)
def _controls(top: int) -> str:
    """The control codes in a word's last four bytes."""
    return " " + format_control(Control.of(top << 96))


def _offsets(address: int, count: int) -> list[str]:
    known = _known_offsets(address)
    known += [f"        /*{address + WORD * at:04x}*/" for at in range(len(known), count)]
    return known[:count]


@lru_cache(64)
def _known_offsets(address: int) -> list[str]:
    """A list that grows as offsets from this address are needed."""
    return []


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
