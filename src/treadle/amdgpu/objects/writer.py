"""Links one object into a loadable code object, with no outside linker.

The file has what ROCm's loader needs: segments that ascend from address 0, both symbol tables, and
the section headers last. Sections that are not loaded, such as debug information, are dropped.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from treadle.amdgpu.objects import abi
from treadle.support import elf
from treadle.support.elf import Damaged, Elf, Relocation, Symbol, aligned
from treadle.support.errors import Error

_PAGE = 0x1000
_DATA = elf.SHF_ALLOC | elf.SHF_WRITE
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_RELAENT = 4, 5, 6, 7, 8, 9
_DT_STRSZ, _DT_SYMENT = 10, 11


@dataclass(eq=False)
class Part:
    """A section. `write` sets the fields from `origin` on."""

    name: str
    flags: int = elf.SHF_ALLOC
    type: int = elf.SHT_PROGBITS
    alignment: int = 1
    data: bytearray = field(default_factory=bytearray)
    relocations: list[Relocation] = field(default_factory=list)
    origin: int = 0
    link: Part | None = None
    info: int = 0
    entry_size: int = 0
    address: int = 0
    offset: int = 0


def link(relocatable: bytes, path: str = "<object>") -> bytes:
    """The HSACO for an `ET_REL` object, as LLVM emits for amdgcn. It must define all it uses."""
    file = Elf(relocatable, path)
    if sum(s.size + s.alignment for s in file.sections) > abi.MAX_IMAGE:
        raise Damaged(path, "its sections take more than the limit of 1 GiB")
    parts = [
        Part(s.name, s.flags, s.type, s.alignment, bytearray(file.contents(s).ljust(s.size, b"\0")))
        for s in file.sections[1:]
    ]
    symbols: list[Symbol] = []
    for section in file.sections:
        if section.type == elf.SHT_SYMTAB:
            symbols = file.symbols(section)
        elif section.type == elf.SHT_RELA and file.section(section.info).flags & elf.SHF_ALLOC:
            parts[section.info - 1].relocations += file.relocations(section)
    return write(parts, symbols, file.flags, file.abi_version + 2, path, {})


def metadata_note(payload: bytes) -> Part:
    owner = abi.NOTE_OWNER.encode() + b"\0"
    data = bytearray(elf.NOTE.pack(len(owner), len(payload), abi.NOTE_METADATA))
    for piece in (owner, payload):
        data += piece + bytes(-len(piece) % 4)
    return Part(".note", type=elf.SHT_NOTE, alignment=4, data=data)


def write(
    parts: Sequence[Part],
    symbols: Sequence[Symbol],
    flags: int,
    version: int,
    path: str,
    origins: Mapping[str, int],
) -> bytes:
    """The file with these sections. A symbol's `section` counts them from 1.

    A section that `origins` names is at that address, if those before it leave room.
    """
    return _Linker(parts, symbols, path).file(flags, version, origins)


class _Linker:
    def __init__(self, parts: Sequence[Part], symbols: Sequence[Symbol], path: str) -> None:
        self.path = path
        self.homes = {at: part for at, part in enumerate(parts, 1) if part.flags & elf.SHF_ALLOC}
        named = [
            symbol._replace(binding=elf.STB_LOCAL)
            if symbol.visibility == elf.STV_HIDDEN
            else symbol
            for symbol in symbols
            if symbol.name and symbol.section in self.homes and symbol.type != elf.STT_SECTION
        ]
        self.locals = [symbol for symbol in named if symbol.binding == elf.STB_LOCAL]
        self.exports = [symbol for symbol in named if symbol.binding != elf.STB_LOCAL]
        self.got = Part(".got", _DATA, alignment=8)
        self.slots: dict[Symbol, int] = {}
        for part in self.homes.values():
            for relocation in part.relocations:
                if relocation.type in abi.THROUGH_GOT and relocation.symbol not in self.slots:
                    self.slots[relocation.symbol] = at = len(self.got.data)
                    self.got.relocations.append(Relocation(at, abi.ABS64, relocation.symbol, 0))
                    self.got.data += bytes(8)
        self.given = [*self.homes.values(), *[self.got] * bool(self.slots)]

    def file(self, flags: int, version: int, origins: Mapping[str, int]) -> bytes:
        dynsym, dynstr = _symbol_table(".dyn", elf.SHF_ALLOC, [], self.exports)
        symtab, strtab = _symbol_table(".", 0, self.locals, self.exports)
        hashes = Part(".hash", type=elf.SHT_HASH, alignment=4, link=dynsym, entry_size=4)
        hashes.data += _hash_table(self.exports)
        pointers = sum(self._is_pointer(r) for part in self.given for r in part.relocations)
        rela = _table(".rela.dyn", elf.SHF_ALLOC, elf.SHT_RELA, elf.RELOCATION.size, pointers)
        dynamic = _table(".dynamic", _DATA, elf.SHT_DYNAMIC, 16, 9 if pointers else 6)
        rela.link, dynamic.link = dynsym, dynstr
        tables = [dynsym, hashes, dynstr, *[rela] * bool(pointers), dynamic]
        for part in (dynamic, *self.given):
            part.origin = origins.get(part.name, 0)
        loaded = sorted([*tables, *self.given], key=_rank)
        names = Part(".shstrtab", 0, elf.SHT_STRTAB)
        sections = [*loaded, symtab, strtab, names]
        index = {part: at for at, part in enumerate(sections, 1)}
        name_offsets = _add_strings(names, [part.name for part in sections])
        segments = _lay_out(loaded, dynamic)

        rela.data[:] = b"".join([entry for part in self.given for entry in self._relocate(part)])
        self._fill(dynsym, self.exports, index)
        self._fill(symtab, [*self.locals, *self.exports], index)
        tags = [_DT_SYMTAB, dynsym.address, _DT_SYMENT, elf.SYMBOL.size, _DT_HASH, hashes.address]
        tags += [_DT_STRTAB, dynstr.address, _DT_STRSZ, len(dynstr.data)]
        if pointers:
            tags += [_DT_RELA, rela.address, _DT_RELASZ, len(rela.data), _DT_RELAENT, 24]
        struct.pack_into(f"<{len(tags)}Q", dynamic.data, 0, *tags)

        out = bytearray(elf.HEADER.size) + b"".join(elf.SEGMENT.pack(*s) for s in segments)
        headers = bytearray(elf.SECTION.size)
        for part, name in zip(sections, name_offsets, strict=True):
            part.offset = part.offset or aligned(len(out), part.alignment)
            out += bytes(part.offset - len(out))
            out += part.data if part.type != elf.SHT_NOBITS else b""
            place = part.address, part.offset, len(part.data), index[part.link] if part.link else 0
            shape = part.info, part.alignment, part.entry_size
            headers += elf.SECTION.pack(name, part.type, part.flags & 7, *place, *shape)
        out += bytes(-len(out) % 8)
        identity = elf.MAGIC, 2, 1, 1, abi.OS_ABI_HSA, version - 2, elf.ET_DYN, abi.EM_AMDGPU, 1
        places = 0, elf.HEADER.size, len(out), flags, elf.HEADER.size
        counts = elf.SEGMENT.size, len(segments), elf.SECTION.size, len(sections) + 1, index[names]
        elf.HEADER.pack_into(out, 0, *identity, *places, *counts)
        return bytes(out + headers)

    def _is_pointer(self, relocation: Relocation) -> bool:
        """Whether it needs the load address, and so is left to the loader."""
        return relocation.type == abi.ABS64 and relocation.symbol.section != elf.SHN_ABS

    def _address(self, symbol: Symbol) -> int:
        if symbol.section == elf.SHN_ABS:
            return symbol.value
        if symbol.section not in self.homes:
            raise Error(f"{self.path}: error: the symbol {symbol.name!r} is not defined")
        return (self.homes[symbol.section].address + symbol.value) % 2**64

    def _relocate(self, part: Part) -> list[bytes]:
        """Applies the part's relocations, and gives the entries for those left to the loader."""
        entries = []
        for relocation in part.relocations:
            offset, type, symbol, addend = relocation
            place, target = part.address + offset, self._address(symbol)
            if offset + len(abi.relocated(type, 0)) > len(part.data):
                raise Damaged(self.path, f"a relocation lies outside {part.name}")
            if self._is_pointer(relocation):
                entry = struct.pack("<QQQ", place, abi.RELATIVE64, (target + addend) % 2**64)
                entries.append(entry)
                continue
            if type in abi.THROUGH_GOT:
                target = self.got.address + self.slots[symbol]
            if type in abi.RELATIVE_TO_PC:
                target -= place
            elif type not in abi.ABSOLUTE or symbol.section != elf.SHN_ABS:
                raise Error(
                    f"{self.path}: error: a relocation of type {type} against {symbol.name!r} is "
                    "not supported; code must reach an address with @rel32@lo and @rel32@hi"
                )
            value = abi.relocated(type, target + addend)
            part.data[offset : offset + len(value)] = value
        return entries

    def _fill(self, table: Part, symbols: list[Symbol], index: dict[Part, int]) -> None:
        """Completes the entries, which hold only their names so far."""
        for at, symbol in enumerate(symbols, 1):
            kind = symbol.binding << 4 | symbol.type, symbol.visibility
            place = index[self.homes[symbol.section]], self._address(symbol), symbol.size
            struct.pack_into("<BBHQQ", table.data, at * elf.SYMBOL.size + 4, *kind, *place)


def _table(name: str, flags: int, type: int, entry_size: int, count: int) -> Part:
    return Part(name, flags, type, 8, bytearray(entry_size * count), entry_size=entry_size)


def _symbol_table(
    prefix: str, flags: int, locals: list[Symbol], exports: list[Symbol]
) -> tuple[Part, Part]:
    type, suffix = (elf.SHT_DYNSYM, "") if flags else (elf.SHT_SYMTAB, "tab")
    strings = Part(f"{prefix}str{suffix}", flags, elf.SHT_STRTAB)
    table = _table(f"{prefix}sym{suffix}", flags, type, elf.SYMBOL.size, 1)
    for offset in _add_strings(strings, [symbol.name for symbol in (*locals, *exports)]):
        table.data += elf.SYMBOL.pack(offset, 0, 0, 0, 0, 0)
    table.link, table.info = strings, len(locals) + 1
    return table, strings


def _add_strings(table: Part, names: list[str]) -> list[int]:
    table.data += b"\0"
    offsets = []
    for name in names:
        offsets.append(len(table.data))
        table.data += name.encode() + b"\0"
    return offsets


def _hash_table(symbols: list[Symbol]) -> bytes:
    """The System V hash table, through which comgr finds a symbol by name."""
    count = len(symbols) + 1
    buckets, chains = [0] * count, [0] * count
    for at, symbol in enumerate(symbols, 1):
        code = 0
        for byte in symbol.name.encode():
            code = (code << 4) + byte
            code = (code ^ code >> 24 & 0xF0) & 0x0FFFFFFF
        chains[at], buckets[code % count] = buckets[code % count], at
    return struct.pack(f"<{2 + 2 * count}I", count, count, *buckets, *chains)


def _access(part: Part) -> int:
    writes, runs = part.flags & elf.SHF_WRITE, part.flags & elf.SHF_EXECINSTR
    return elf.PF_R | (elf.PF_W if writes else 0) | (elf.PF_X if runs else 0)


def _rank(part: Part) -> tuple[int, bool, bool, int]:
    """Read-only data, code, then writable data; notes first and zero-filled sections last."""
    return _access(part), part.type != elf.SHT_NOTE, part.type == elf.SHT_NOBITS, part.origin


def _lay_out(parts: list[Part], dynamic: Part) -> list[elf.Segment]:
    """Gives each part its address and file offset. Segments share no page of memory."""
    groups = [(access, list(group)) for access, group in groupby(parts, _access)]
    notes = [part for part in parts if part.type == elf.SHT_NOTE]
    table = elf.SEGMENT.size * (len(groups) + len(notes) + 2)
    first = elf.HEADER.size
    segments = [elf.Segment(elf.PT_PHDR, elf.PF_R, first, first, first, table, table, 8)]
    address = end = first + table
    for at, (access, group) in enumerate(groups):
        start = offset = 0
        if at:
            has_room = group[0].origin >= aligned(address, _PAGE)
            least = group[0].origin if has_room else address + _PAGE
            start = address = aligned(least, group[0].alignment)
            offset = end = end + (start - end) % _PAGE
        for part in group:
            part.address = aligned(max(address, part.origin), part.alignment)
            address = part.address + len(part.data)
            if part.type == elf.SHT_NOBITS:
                part.offset = end
            else:
                part.offset = offset + part.address - start
                end = part.offset + len(part.data)
        sizes = end - offset, address - start
        segments.append(elf.Segment(elf.PT_LOAD, access, offset, start, start, *sizes, _PAGE))
    for type, part in [(elf.PT_DYNAMIC, dynamic), *((elf.PT_NOTE, note) for note in notes)]:
        place = part.offset, part.address, part.address, len(part.data), len(part.data)
        segments.append(elf.Segment(type, _access(part), *place, part.alignment))
    return segments
