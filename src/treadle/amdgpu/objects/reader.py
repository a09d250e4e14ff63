"""Reads a code object. All that a launch relies on is checked here, once."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgpack

from treadle.amdgpu.chips import CHIPS, MAX_WORKGROUP_SIZE, Chip, chip_of_flags
from treadle.amdgpu.objects import abi, descriptor
from treadle.amdgpu.objects.descriptor import Descriptor
from treadle.amdgpu.objects.metadata import find_fault
from treadle.amdgpu.objects.writer import link
from treadle.support import elf
from treadle.support.elf import Damaged, Elf, Relocation, Symbol, printable
from treadle.support.errors import Error
from treadle.support.lazy import lazy

_MOST_PADDING = 1 << 16  # A linker may round a segment up to a page.


class Argument(NamedTuple):
    """A slot of the kernarg segment. `kind` is its `.value_kind`, and `fields` its metadata."""

    name: str
    kind: str
    offset: int
    size: int
    fields: dict[str, Any]

    @property
    def is_hidden(self) -> bool:
        return self.kind.startswith("hidden_")

    @property
    def is_buffer(self) -> bool:
        return self.kind == "global_buffer"


class KernelCode(NamedTuple):
    """One kernel. Addresses count from the start of the image.

    `code` runs from `entry` to the end of the kernel's own function; functions that it calls lie
    elsewhere in the image. `arguments` are those that a caller gives, and `hidden` the runtime's.
    """

    name: str
    entry: int
    code: bytes
    descriptor_address: int
    descriptor: Descriptor
    arguments: tuple[Argument, ...]
    hidden: tuple[Argument, ...]
    metadata: dict[str, Any]

    @property
    def wave_size(self) -> int:
        return self.descriptor.wave_size

    @property
    def kernarg_size(self) -> int:
        return int(self.metadata[".kernarg_segment_size"])

    @property
    def max_workgroup_size(self) -> int:
        return int(self.metadata.get(".max_flat_workgroup_size") or MAX_WORKGROUP_SIZE)


class CodeObject:
    """A loadable HSACO. A relocatable object is linked first. `path` is what messages print.

    `image` is the memory that a loader fills from `segments`, before `relocations`; `loaded_at`
    applies those. `symbols` holds the defined ones, by name.
    """

    def __init__(self, data: bytes | bytearray | memoryview, path: str = "<code object>") -> None:
        data = bytes(data)
        file = Elf(data, path)
        self.path = path
        self.chip = _chip_of(file)
        self.version = file.abi_version + 2
        self.elf = file = Elf(link(data, path), path) if file.type == elf.ET_REL else file
        self.data = file.data
        self.segments = [segment for segment in file.segments if segment.type == elf.PT_LOAD]
        self.image = self._image()
        tables = [s for s in file.sections if s.type in (elf.SHT_DYNSYM, elf.SHT_SYMTAB)]
        self.symbols = {
            symbol.name: symbol
            for table in tables
            for symbol in file.symbols(table)
            if symbol.name and symbol.section and symbol.type != elf.STT_FILE
        }
        self.relocations = [
            relocation
            for section in file.sections
            if section.type == elf.SHT_RELA and section.flags & elf.SHF_ALLOC
            for relocation in file.relocations(section)
        ]
        self.metadata = self._metadata()
        kernels = map(self._kernel, self.metadata["amdhsa.kernels"])
        self.kernels = {kernel.name: kernel for kernel in kernels}

    def loaded_at(self, base: int) -> bytearray:
        """The image as it must be at the device address `base`."""
        image = bytearray(self.image)
        for relocation in self.relocations:
            value = abi.relocated(relocation.type, self._target(relocation, base))
            if relocation.offset + len(value) > len(image):
                raise Damaged(self.path, "a relocation lies outside the image")
            image[relocation.offset : relocation.offset + len(value)] = value
        return image

    @lazy
    def functions(self) -> dict[int, Symbol]:
        """The function symbols by address."""
        return {s.value: s for s in self.symbols.values() if s.type == elf.STT_FUNC}

    def _target(self, relocation: Relocation, base: int) -> int:
        symbol = relocation.symbol
        if relocation.type == abi.RELATIVE64:
            return base + relocation.addend
        if relocation.type not in abi.ABSOLUTE:
            raise Damaged(self.path, f"no loader applies a relocation of type {relocation.type}")
        if symbol.section == elf.SHN_UNDEF:
            raise Error(f"{self.path}: error: the symbol {symbol.name!r} is not defined")
        return base * (symbol.section != elf.SHN_ABS) + symbol.value + relocation.addend

    def _image(self) -> bytes:
        size = max((segment.address + segment.size for segment in self.segments), default=0)
        if not 0 < size <= abi.MAX_IMAGE:
            raise Damaged(self.path, f"its segments take {size} bytes, and the limit is 1 GiB")
        loaded = (s.address + s.size for s in self.elf.sections if s.flags & elf.SHF_ALLOC)
        if size > (end := max(loaded, default=0)) + _MOST_PADDING:
            raise Damaged(self.path, f"its segments take {size} bytes, but its sections {end}")
        image = bytearray(size)
        for segment in self.segments:
            if segment.file_size > segment.size:
                raise Damaged(self.path, "a segment is larger in the file than in memory")
            data = self.elf.read(segment.offset, segment.file_size, "a segment")
            image[segment.address : segment.address + len(data)] = data
        return bytes(image)

    def _metadata(self) -> dict[str, Any]:
        wanted = abi.NOTE_OWNER, abi.NOTE_METADATA
        notes = [note.data for note in self.elf.notes() if note[:2] == wanted]
        if not notes:
            raise Error(f"{self.path}: error: the code object has no metadata note")
        try:
            documents = [msgpack.unpackb(note, strict_map_key=False) for note in notes]
        except (ValueError, TypeError, msgpack.UnpackException):
            raise Damaged(self.path, "the metadata note is not MessagePack") from None
        for fault in filter(None, map(find_fault, documents)):
            raise Damaged(self.path, f"in the metadata, {fault.message}")
        # Linking several objects leaves one note for each.
        kernels = [kernel for document in documents for kernel in document["amdhsa.kernels"]]
        return {**documents[0], "amdhsa.kernels": kernels}

    def _kernel(self, metadata: dict[str, Any]) -> KernelCode:
        name, symbol = printable(metadata[".name"]), self.symbols.get(metadata[".symbol"])
        if symbol is None or symbol.value + descriptor.SIZE > len(self.image):
            raise Damaged(self.path, f"the kernel {name} has no descriptor")
        fields = Descriptor(self.image[symbol.value : symbol.value + descriptor.SIZE], self.chip)
        entry = symbol.value + fields.entry_offset
        slots = [
            Argument(
                printable(slot.get(".name") or f"arg{at}"),
                slot[".value_kind"],
                slot[".offset"],
                slot[".size"],
                slot,
            )
            for at, slot in enumerate(metadata.get(".args", ()))
        ]
        return KernelCode(
            name,
            entry,
            self.image[entry : self._end_of_code(name, entry)],
            symbol.value,
            fields,
            tuple(slot for slot in slots if not slot.is_hidden),
            tuple(slot for slot in slots if slot.is_hidden),
            metadata,
        )

    def _end_of_code(self, name: str, entry: int) -> int:
        for segment in self.segments:
            end = segment.address + segment.size
            if segment.flags & elf.PF_X and segment.address <= entry < end and entry % 4 == 0:
                if entry in self.functions and self.functions[entry].size:
                    return min(end, entry + self.functions[entry].size)
                return min([end, *(start for start in self.functions if start > entry)])
        raise Damaged(self.path, f"the descriptor of {name} does not point at code")


def _chip_of(file: Elf) -> Chip:
    if (file.machine, file.os_abi) != (abi.EM_AMDGPU, abi.OS_ABI_HSA):
        raise Error(f"{file.path}: error: an ELF file, but not an AMD HSA code object")
    if file.abi_version + 2 not in abi.VERSIONS:
        version = file.abi_version + 2
        raise Error(f"{file.path}: error: code object version {version} is not one of 4, 5 and 6")
    chip = chip_of_flags(file.flags)
    if chip is None:
        raise Error(
            f"{file.path}: error: the chip with ELF number {file.flags & 0xFF:#x} is not "
            f"supported; the chips are {', '.join(CHIPS)}"
        )
    return chip
