"""A cubin: the ELF file that holds one module's machine code for one chip."""

from __future__ import annotations

from collections import defaultdict
from struct import unpack_from

from treadle.sass.containers import info
from treadle.sass.containers.info import Attribute, read_attributes
from treadle.sass.containers.kernel import Kernel, Relocation
from treadle.support import elf
from treadle.support.elf import Damaged, Elf, Section, Symbol
from treadle.support.errors import Error
from treadle.support.lazy import lazy

EM_CUDA = 190
SHT_REL, SHT_SYMTAB_SHNDX = 9, 18
TEXT = ".text."
_ABI_7_ACCELERATED, _EARLY_ABI_8_ACCELERATED = 0x800, 0x8
_STO_ENTRY = 0x10


class Cubin:
    """`path` is what messages print. `chip` overrides the file's own word, which lacks any `f`."""

    def __init__(self, data: bytes, path: str = "<cubin>", chip: str | None = None) -> None:
        self.data = data
        self.path = path
        self.elf = Elf(data, path)
        self.abi = self.elf.abi_version
        if self.elf.machine != EM_CUDA:
            raise Error(f"{path}: error: not a cubin")
        if self.abi not in (7, 8):
            raise Error(f"{path}: error: cubin ABI {self.abi} is not supported, only 7 and 8")
        self.chip = chip or self._own_chip()

    @lazy
    def kernels(self) -> list[Kernel]:
        """One for each `.text.*` section: kernels, and in relocatable code device functions."""
        return [
            Kernel(self, index, section.name.removeprefix(TEXT))
            for index, section in enumerate(self.elf.sections)
            if section.name.startswith(TEXT)
        ]

    def kernel(self, name: str) -> Kernel:
        if not (index := self.index_of(TEXT + name)):
            raise Error(f"{self.path}: error: no kernel is named {name!r}")
        return Kernel(self, index, name)

    def index_of(self, name: str) -> int:
        """The index of the section with this name, or 0."""
        return self._indices.get(name, 0)

    def section_named(self, name: str) -> Section | None:
        return self.elf.sections[self._indices[name]] if name in self._indices else None

    def attributes(self, section: Section | None) -> list[Attribute]:
        return list(read_attributes(self.elf.contents(section), self.path)) if section else []

    def attached(self, index: int, prefix: str) -> list[int]:
        """The sections that belong to section `index`, of those whose names start so."""
        sections = self.elf.sections
        return [at for at in self._attached.get(index, ()) if sections[at].name.startswith(prefix)]

    @lazy
    def symbol_table(self) -> Section:
        for section in self.elf.sections:
            if section.type == elf.SHT_SYMTAB:
                return section
        raise Damaged(self.path, "there is no symbol table")

    @lazy
    def symbols(self) -> list[Symbol]:
        symbols = self.elf.symbols(self.symbol_table)
        for section in self.elf.sections:
            if section.type == SHT_SYMTAB_SHNDX:
                wide = self.elf.read(section.offset, 4 * len(symbols), section.name)
                for at, symbol in enumerate(symbols):
                    if symbol.section == elf.SHN_XINDEX:
                        symbols[at] = symbol._replace(section=unpack_from("<I", wide, 4 * at)[0])
        return symbols

    @lazy
    def symbols_in(self) -> dict[int, list[int]]:
        """The indices of the symbols that each section defines."""
        found = defaultdict(list)
        for at, symbol in enumerate(self.symbols):
            found[symbol.section].append(at)
        return found

    def is_entry(self, symbol: int) -> bool:
        other = self.symbol_table.offset + symbol * elf.SYMBOL.size + 5
        return bool(self.data[other] & _STO_ENTRY)

    @lazy
    def function_facts(self) -> dict[tuple[int, int], Attribute]:
        """The records of the module's `.nv.info` that pair a symbol with a number, by both keys."""
        return {
            (attribute.code, attribute.words[0]): attribute
            for attribute in self.attributes(self.section_named(".nv.info"))
            if len(attribute.data) == 8
        }

    def relocations(self, index: int) -> list[Relocation]:
        """Those that apply to a section."""
        found = []
        for where in self.attached(index, ".rel"):
            table = self.elf.sections[where]
            has_addends = table.type != SHT_REL
            size, data = 24 if has_addends else 16, self.elf.contents(table)
            for at in range(0, len(data) - size + 1, size):
                offset, type, symbol = unpack_from("<QII", data, at)
                if symbol >= len(self.symbols):
                    raise Damaged(self.path, "a relocation names a symbol that does not exist")
                addend = unpack_from("<q", data, at + 16)[0] if has_addends else None
                found.append(Relocation(offset, type, self.symbols[symbol], addend, symbol, where))
        return found

    @lazy
    def _indices(self) -> dict[str, int]:
        return {section.name: at for at, section in enumerate(self.elf.sections)}

    @lazy
    def _attached(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for at, section in enumerate(self.elf.sections):
            found[section.info].append(at)
        return found

    def _own_chip(self) -> str:
        flags = self.elf.flags
        if self.abi == 7:
            return f"sm_{flags & 0xFF}{'a' * bool(flags & _ABI_7_ACCELERATED)}"
        is_accelerated = bool(flags & _EARLY_ABI_8_ACCELERATED) or any(
            attribute.code == info.COMPAT_ACCELERATOR_TARGET and any(attribute.data)
            for attribute in self.attributes(self.section_named(".nv.compat"))
        )
        return f"sm_{flags >> 8 & 0xFF}{'a' * is_accelerated}"
