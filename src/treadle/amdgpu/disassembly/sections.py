"""Lays a code object's sections out as text."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby, pairwise

from treadle.amdgpu.chips import TRIPLE
from treadle.amdgpu.disassembly.blocks import descriptor_lines, label_of, metadata_lines, quoted
from treadle.amdgpu.disassembly.code import Line, lines_of
from treadle.amdgpu.isa import Isa, isa_for
from treadle.amdgpu.objects import CodeObject, abi, descriptor
from treadle.support import elf
from treadle.support.elf import Damaged, Section, Symbol

_LINKER_MADE = (".eh_frame", ".eh_frame_hdr", ".relro_padding")
_KEPT_TYPES = (elf.SHT_PROGBITS, elf.SHT_NOBITS, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY)
_FILLERS = frozenset((0, abi.S_NOP, abi.S_CODE_END))
_ROW = 16


def disassemble(code_object: CodeObject) -> str:
    return "\n".join(_Printer(code_object).lines()) + "\n"


class _Printer:
    def __init__(self, code_object: CodeObject) -> None:
        self.object = code_object
        self.image = bytes(code_object.loaded_at(0))
        loaded = [s for s in code_object.elf.sections if s.flags & elf.SHF_ALLOC]
        loaded.sort(key=lambda section: section.address)
        self.kept = [s for s in loaded if s.type in _KEPT_TYPES and s.name not in _LINKER_MADE]
        self.placed = [s for s in loaded if s in self.kept or s.type == elf.SHT_DYNAMIC]
        ends = [(s.address + s.size, following.address) for s, following in pairwise(self.kept)]
        ends += [(s.address + s.size, len(self.image)) for s in self.kept]
        if any(end > limit for end, limit in ends):
            raise Damaged(code_object.path, "its sections overlap, or lie outside its segments")
        kernels = code_object.kernels.values()
        self.entries = {kernel.entry: kernel for kernel in kernels}
        self.descriptors = {kernel.descriptor_address: kernel for kernel in kernels}
        self.pointers = {
            r.offset: int.from_bytes(self.image[r.offset : r.offset + 8], "little")
            for r in code_object.relocations
            if r.type in (abi.RELATIVE64, abi.ABS64) and r.symbol.section != elf.SHN_ABS
        }
        self.symbols = self._symbols()
        # The assembler starts with the first descriptor's wave size, and changes at each kernel.
        self.wave_size = self.descriptors[min(self.descriptors)].wave_size if kernels else 32
        self.code: dict[int, list[Line]] = {}
        # Padding can be most of a file, and is decoded only where it is to print as instructions.
        self.fillers: dict[int, tuple[int, Isa]] = {}
        for section in self.kept:
            if section.flags & elf.SHF_EXECINSTR:
                self._decode(section)
        self.labels = self._labels()

    def lines(self) -> Iterator[str]:
        yield f'\t.amdgcn_target "{TRIPLE}--{self.object.chip.name}"'
        yield f"\t.amdhsa_code_object_version {self.object.version}"
        for section in self.placed:
            yield f"\t.set {quoted(abi.ORIGIN + section.name)}, {section.address:#x}"
        for section in sorted(self.kept, key=lambda s: not s.flags & elf.SHF_EXECINSTR):
            yield from self._section(section)
        yield ""
        yield from metadata_lines(self.object.metadata, self.object.path)

    def _symbols(self) -> dict[int, list[Symbol]]:
        """By address. A descriptor's own is left out, as its directive makes it."""
        symbols = dict(self.object.symbols)
        for kernel in self.object.kernels.values():
            own = symbols.pop(kernel.metadata[".symbol"], Symbol("", 0, 0))
            code = own._replace(name=label_of(kernel), value=kernel.entry, type=elf.STT_FUNC)
            code = symbols.get(code.name, code._replace(size=len(kernel.code)))
            symbols[code.name] = code._replace(binding=own.binding, visibility=own.visibility)
        found: dict[int, list[Symbol]] = {}
        for symbol in symbols.values():
            if symbol.section != elf.SHN_ABS and self._section_at(symbol.value):
                found.setdefault(symbol.value, []).append(symbol)
        return found

    def _section_at(self, address: int) -> Section | None:
        return next((s for s in self.kept if 0 <= address - s.address < s.size), None)

    def _pieces(self, section: Section, cuts: set[int]) -> Iterator[tuple[int, int]]:
        """The section, cut at these addresses and at both ends of each symbol."""
        start, end = section.address, section.address + section.size
        ends = (symbol.value + symbol.size for group in self.symbols.values() for symbol in group)
        return pairwise(
            sorted(at for at in {start, end, *cuts, *self.symbols, *ends} if start <= at <= end)
        )

    def _decode(self, section: Section) -> None:
        data = self.descriptors.keys() | self.pointers.keys()
        for start, end in self._pieces(section, self._data_edges()):
            if start in self.entries:
                self.wave_size = self.entries[start].wave_size
            isa = isa_for(self.object.chip.name, self.wave_size)
            if start % 4 or end % 4 or start in data:
                continue
            if _FILLERS.issuperset(memoryview(self.image)[start:end].cast("I")):
                self.fillers[start] = end, isa
            else:
                self.code[start] = lines_of(isa, self.image[start:end], start)

    def _decode_filler(self, start: int) -> None:
        end, isa = self.fillers.pop(start)
        self.code[start] = lines_of(isa, self.image[start:end], start)

    def _data_edges(self) -> set[int]:
        edges = {at + edge for at in self.descriptors for edge in (0, descriptor.SIZE)}
        return edges | {at + edge for at in self.pointers for edge in (0, 8)}

    def _labels(self) -> set[int]:
        """The addresses that something refers to, and where a label can stand."""
        lines = [line for piece in self.code.values() for line in piece]
        targets = {line.target for line in lines if line.target is not None}
        targets |= set(self.pointers.values())
        labels = targets.intersection(line.address for line in lines)
        ordered = sorted(target for target in targets if target % 4 == 0)
        for start, (end, _) in list(self.fillers.items()):
            within = ordered[bisect_left(ordered, start) : bisect_left(ordered, end)]
            labels.update(within)
            if within and within[-1] > start:
                self._decode_filler(start)
        covered = {at + byte for at in self.pointers for byte in range(1, 8)}
        for target in targets - labels - covered:
            section = self._section_at(target)
            is_inside = any(0 < target - at < descriptor.SIZE for at in self.descriptors)
            if section and not section.flags & elf.SHF_EXECINSTR and not is_inside:
                labels.add(target)
        anchors = {self._anchor(target) for target in targets - labels}
        return labels | anchors

    def _anchor(self, address: int) -> int:
        """The start of the section nearest to an address."""
        distances = (
            (max(s.address - address, address - s.address - s.size), s.address)
            for s in self.kept
            if s.size
        )
        return min(distances, default=(0, 0))[1]

    def _reference(self, address: int, suffix: str = "") -> str:
        if address in self.labels:
            return f".L_{address:x}{suffix}"
        anchor = self._anchor(address)
        return f".L_{anchor:x}{suffix}{address - anchor:+}"

    def _section(self, section: Section) -> Iterator[str]:
        flags = "".join(
            letter for letter, flag in abi.SECTION_FLAGS.items() if section.flags & flag
        )
        type = "nobits" if section.type == elf.SHT_NOBITS else "progbits"
        yield f'\n\t.section {quoted(section.name)},"{flags}",@{type}'
        yield f"\t.p2align {max(section.alignment, 1).bit_length() - 1}"
        is_code = section.flags & elf.SHF_EXECINSTR
        ending: dict[int, list[Symbol]] = {}
        for start, end in self._pieces(
            section, self._data_edges() | (set() if is_code else self.labels)
        ):
            for symbol in self.symbols.get(start, ()):
                yield from self._symbol(symbol)
                ending.setdefault(start + symbol.size, []).append(symbol)
            yield from self._piece(start, end, is_padding=not any(at > start for at in ending))
            for symbol in ending.pop(end, ()):
                yield f"\t.size {quoted(symbol.name)}, .-{quoted(symbol.name)}"

    def _symbol(self, symbol: Symbol) -> Iterator[str]:
        name = quoted(symbol.name)
        yield ""
        if symbol.value in self.entries:
            yield "\t.p2align 8"
        for words, value in (abi.BINDINGS, symbol.binding), (abi.VISIBILITIES, symbol.visibility):
            yield from (f"\t{word} {name}" for word in words if value and words[word] == value)
        for word, type in abi.SYMBOL_TYPES.items():
            if type and type == symbol.type:
                yield f"\t.type {name},@{word}"
        yield f"{name}:"

    def _piece(self, start: int, end: int, is_padding: bool) -> Iterator[str]:
        data = self.image[start:end]
        if start in self.fillers and not is_padding:
            self._decode_filler(start)
        if start in self.code:
            yield from self._instructions(self.code[start])
            return
        if start in self.labels:
            yield f".L_{start:x}:"
        if start in self.descriptors and len(data) == descriptor.SIZE:
            yield "\t.p2align 6"
            yield from descriptor_lines(self.descriptors[start], self.object.chip)
        elif start in self.pointers and len(data) == 8:
            yield f"\t.quad {self._reference(self.pointers[start])}"
        elif start not in self.fillers or end not in self.entries or not _is_alignment(data):
            yield from _data(data)

    def _instructions(self, lines: list[Line]) -> Iterator[str]:
        labels = self.labels
        current = next((line.filler for line in lines if line.filler is not None), 0)
        if current:
            yield f"\t.set {abi.UNUSED_SOURCES}, {current:#x}"
        for address, text, target, prefix, suffix, filler in lines:
            if filler is not None and filler != current:
                current = filler
                yield f"\t.set {abi.UNUSED_SOURCES}, {current:#x}"
            if address in labels:
                yield f".L_{address:x}:"
            remark = ""
            if target is not None and (suffix or target in labels):
                text = prefix + self._reference(target, suffix)
                if suffix and target in self.symbols:
                    remark = f", {quoted(self.symbols[target][0].name)}"
            yield f"\t{text:63} ; {address:#x}{remark}"
        if current:
            yield f"\t.set {abi.UNUSED_SOURCES}, 0"


def _is_alignment(data: bytes) -> bool:
    """Whether `.p2align 8` would make these bytes."""
    words = abi.S_NOP.to_bytes(4, "little") * (len(data) // 4)
    return len(data) < descriptor.CODE_ALIGNMENT and data == words


def _data(data: bytes) -> Iterator[str]:
    if data.count(0) == len(data):
        yield f"\t.zero {len(data)}"
        return
    size, word = (1, ".byte") if len(data) % 4 else (4, ".long")
    numbers = memoryview(data).cast("B" if size == 1 else "I")
    row: list[str] = []
    for number, run in groupby(numbers):
        count = sum(1 for _ in run)
        is_long = count * size >= _ROW
        row += [f"{number:#0{2 + 2 * size}x}"] * (0 if is_long else count)
        while row and (is_long or len(row) * size >= _ROW):
            yield f"\t{word} {', '.join(row[: _ROW // size])}"
            del row[: _ROW // size]
        if is_long:
            yield f"\t.fill {count}, {size}, {number:#x}"
    if row:
        yield f"\t{word} {', '.join(row)}"
