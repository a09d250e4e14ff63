"""Reads 64-bit little-endian ELF files.

Every offset and count is checked against the file, so damage raises `Damaged` and nothing else.
Tables are unpacked with `struct`, because pyelftools takes longer to import than this to finish.
"""

from __future__ import annotations

from collections.abc import Iterator
from struct import Struct
from typing import Any, NamedTuple

from treadle.support.errors import Error

MAGIC = b"\x7fELF"
ET_REL, ET_DYN = 1, 3
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC = 1, 2, 3, 4, 5, 6
SHT_NOTE, SHT_NOBITS, SHT_DYNSYM, SHT_INIT_ARRAY, SHT_FINI_ARRAY = 7, 8, 11, 14, 15
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
SHN_UNDEF, SHN_ABS, SHN_XINDEX = 0, 0xFFF1, 0xFFFF
PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_PHDR = 1, 2, 4, 6
PF_X, PF_W, PF_R = 1, 2, 4
STB_LOCAL, STB_GLOBAL, STB_WEAK = 0, 1, 2
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE = 0, 1, 2, 3, 4
STV_DEFAULT, STV_INTERNAL, STV_HIDDEN, STV_PROTECTED = 0, 1, 2, 3

HEADER = Struct("<4sBBBBB7xHHIQQQIHHHHHH")
SECTION = Struct("<IIQQQQIIQQ")
SEGMENT = Struct("<IIQQQQQQ")
SYMBOL = Struct("<IBBHQQ")
RELOCATION = Struct("<QIIq")
NOTE = Struct("<III")


class Damaged(Error):
    """A binary file that contradicts its format. The message is one line."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)

    def __str__(self) -> str:
        path, problem = self.args
        return f"{path}: error: the file is truncated or damaged: {printable(problem)}"


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    size: int
    alignment: int


class Symbol(NamedTuple):
    """`section` counts from 1, or is `SHN_UNDEF` or `SHN_ABS`."""

    name: str
    section: int
    value: int
    size: int = 0
    type: int = STT_NOTYPE
    binding: int = STB_LOCAL
    visibility: int = STV_DEFAULT


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol: Symbol
    addend: int


class Note(NamedTuple):
    owner: str
    type: int
    data: bytes


class Elf:
    """A file's header and tables. `path` is what messages print."""

    def __init__(self, data: bytes, path: str) -> None:
        self.data = data
        self.path = path
        if data[:4] != MAGIC:
            raise Error(f"{path}: error: not an ELF file")
        header = HEADER.unpack(self.read(0, HEADER.size, "the ELF header"))
        if header[1:3] != (2, 1):
            raise Error(f"{path}: error: not a 64-bit little-endian ELF file")
        self.os_abi: int = header[4]
        self.abi_version: int = header[5]
        self.type: int = header[6]
        self.machine: int = header[7]
        self.flags: int = header[12]
        rows = self._table(SEGMENT, header[10], header[15], "the program headers")
        self.segments = [Segment(*row) for row in rows]
        self.sections = self._sections(header[11], header[17], header[18])

    def read(self, offset: int, size: int, what: str) -> bytes:
        if offset + size > len(self.data):
            end = f"byte {offset + size} of {len(self.data)}"
            raise Damaged(self.path, f"{what} would end at {end}")
        return self.data[offset : offset + size]

    def contents(self, section: Section) -> bytes:
        """Empty for a section, such as `.bss`, that takes no room in the file."""
        if section.type == SHT_NOBITS:
            return b""
        return self.read(section.offset, section.size, f"section {section.name}")

    def section(self, index: int) -> Section:
        if index >= len(self.sections):
            raise Damaged(self.path, f"there is no section {index}")
        return self.sections[index]

    def symbols(self, table: Section) -> list[Symbol]:
        names = self.contents(self.section(table.link))
        rows = self._table(SYMBOL, table.offset, table.size // SYMBOL.size, "the symbols")
        return [
            Symbol(self._name(names, name), section, value, size, info & 15, info >> 4, other & 3)
            for name, info, other, section, value, size in rows
        ]

    def relocations(self, table: Section) -> list[Relocation]:
        symbols = self.symbols(self.section(table.link)) or [Symbol("", SHN_UNDEF, 0)]
        count = table.size // RELOCATION.size
        rows = self._table(RELOCATION, table.offset, count, "the relocations")
        if any(row[2] >= len(symbols) for row in rows):
            raise Damaged(self.path, "a relocation names a symbol that does not exist")
        return [Relocation(at, type, symbols[symbol], addend) for at, type, symbol, addend in rows]

    def notes(self) -> Iterator[Note]:
        for section in self.sections:
            data, at = self.contents(section) if section.type == SHT_NOTE else b"", 0
            while at + NOTE.size <= len(data):
                owner_size, size, type = NOTE.unpack_from(data, at)
                owner = data[at + NOTE.size : at + NOTE.size + owner_size].rstrip(b"\0")
                start = aligned(at + NOTE.size + owner_size, 4)
                if start + size > len(data):
                    raise Damaged(self.path, f"a note runs past the end of {section.name}")
                yield Note(owner.decode(errors="replace"), type, data[start : start + size])
                at = aligned(start + size, 4)

    def _sections(self, offset: int, count: int, names_at: int) -> list[Section]:
        if not offset:
            return []
        # A count or an index too large for the header stands in the first section's entry.
        (first,) = self._table(SECTION, offset, 1, "the section headers")
        rows = self._table(SECTION, offset, count or first[5], "the section headers")
        names_at = first[6] if names_at == SHN_XINDEX else names_at
        if names_at >= len(rows):
            raise Damaged(self.path, "the table of section names does not exist")
        names = self.read(rows[names_at][4], rows[names_at][5], "the section names")
        return [Section(self._name(names, row[0]), *row[1:]) for row in rows]

    def _table(self, layout: Struct, offset: int, count: int, what: str) -> list[tuple[Any, ...]]:
        return list(layout.iter_unpack(self.read(offset, count * layout.size, what)))

    def _name(self, names: bytes, start: int) -> str:
        end = names.find(b"\0", min(start, len(names)))
        if end < 0:
            raise Damaged(self.path, "a name lies outside its string table")
        return names[start:end].decode(errors="replace")


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % max(alignment, 1)


def printable(text: str) -> str:
    """Text from a binary file, with whatever would break a line or steer a terminal escaped."""
    return text if text.isprintable() else ascii(text)[1:-1]
