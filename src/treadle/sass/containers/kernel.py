"""What a cubin says of one kernel. Every offset counts bytes from the start of its code."""

from __future__ import annotations

from struct import pack
from typing import TYPE_CHECKING, NamedTuple

from treadle.sass.containers import info
from treadle.sass.containers.info import Attribute
from treadle.support import elf
from treadle.support.elf import Damaged, Symbol
from treadle.support.lazy import lazy

if TYPE_CHECKING:
    from treadle.sass.containers.cubin import Cubin

WORD = 16
MOST_REGISTERS = 255
_CONSTANT = ".nv.constant"


class Parameter(NamedTuple):
    """`offset` is in constant bank 0, as in `c[0x0][offset]`."""

    offset: int
    size: int


class Subroutine(NamedTuple):
    name: str
    offset: int
    size: int


class JumpTable(NamedTuple):
    """The 32-bit targets of the indirect branch at `branch`, `offset` bytes into a section."""

    branch: int
    section: int
    offset: int
    targets: tuple[int, ...]


class Relocation(NamedTuple):
    """With no `addend`, the relocated bytes hold it. `table` is the section of this record."""

    offset: int
    type: int
    symbol: Symbol
    addend: int | None
    symbol_index: int
    table: int


class Kernel:
    """The section `index` of a cubin, with what belongs to it. Sizes are in bytes."""

    def __init__(self, cubin: Cubin, index: int, name: str) -> None:
        self.cubin = cubin
        self.index = index
        self.name = name
        self.chip = cubin.chip
        self.section = cubin.elf.sections[index]

    def __repr__(self) -> str:
        return f"<Kernel {self.name} for {self.chip}>"

    @property
    def code(self) -> bytes:
        """Whole instructions of 16 bytes: the kernel, its subroutines and their padding."""
        code = self.cubin.elf.contents(self.section)
        if len(code) % WORD:
            raise Damaged(self.cubin.path, f"the code of {self.name} ends inside an instruction")
        return code

    @lazy
    def symbol(self) -> int:
        """The index of the kernel's own symbol."""
        index = self.section.info & 0xFFFFFF
        if index >= len(self.cubin.symbols):
            raise Damaged(self.cubin.path, f"{self.name} has no symbol")
        return index

    @property
    def is_entry(self) -> bool:
        """Whether the host can launch it. If not, it is a device function that others call."""
        return self.cubin.is_entry(self.symbol)

    @property
    def registers(self) -> int:
        """Per thread. ptxas counts two more than the code names."""
        return self._fact(info.REGCOUNT) or self.section.info >> 24

    @property
    def shared_size(self) -> int:
        """Static shared memory, with the 1 KiB that sm_90 and later reserve in front of it."""
        return self._size_of(".nv.shared.")

    @property
    def local_size(self) -> int:
        return self._size_of(".nv.local.")

    @property
    def frame_size(self) -> int:
        """Its own stack frame, which holds spills and arrays."""
        return self._fact(info.FRAME_SIZE) or 0

    @property
    def stack_size(self) -> int | None:
        """The stack that it needs with its callees. None if that has no bound, or is not linked."""
        size = self._fact(info.MIN_STACK_SIZE)
        return None if size == 0xFFFFFFFF else size

    @lazy
    def constant_sections(self) -> dict[int, int]:
        """The index of the section of each constant bank that is the kernel's own."""
        found = {}
        for at in self.cubin.attached(self.index, _CONSTANT):
            bank = self.cubin.elf.sections[at].name.removeprefix(_CONSTANT).partition(".")[0]
            if bank.isascii() and bank.isdigit():
                found[int(bank)] = at
        return dict(sorted(found.items()))

    @property
    def constant_sizes(self) -> dict[int, int]:
        sections = self.cubin.elf.sections
        return {bank: sections[at].size for bank, at in self.constant_sections.items()}

    @property
    def barriers(self) -> int:
        return self._number(info.NUM_BARRIERS) or self.section.flags >> 20 & 0x1F

    @property
    def max_threads(self) -> int | None:
        """The block size that it requires, or else the largest that it allows, if it says."""
        x, y, z = self._words(info.REQNTID, 3) or self._words(info.MAX_THREADS, 3) or (0, 0, 0)
        return x * y * z or None

    @lazy
    def parameter_range(self) -> range:
        """Where bank 0 holds the parameters. Below its start are the driver's own values."""
        if words := self._words(info.PARAM_CBANK, 2):
            start = words[1] & 0xFFFF
            return range(start, start + (words[1] >> 16))
        end = self.constant_sizes.get(0, 0)
        return range(end, end)

    @lazy
    def parameters(self) -> list[Parameter]:
        found = []
        for attribute in self.attributes:
            if attribute.code in (info.KPARAM_INFO, info.KPARAM_INFO_V2):
                _, place, shape = self._exactly(attribute, 3)
                size = shape >> 18 if attribute.code == info.KPARAM_INFO else shape & 0xFFFF
                found.append(Parameter(self.parameter_range.start + (place >> 16), size))
        return sorted(found)

    @lazy
    def subroutines(self) -> list[Subroutine]:
        """The functions that follow the kernel in its section."""
        inside = self.cubin.symbols_in.get(self.index, ())
        symbols = (self.cubin.symbols[at] for at in inside if at != self.symbol)
        found = [Subroutine(s.name, s.value, s.size) for s in symbols if s.type == elf.STT_FUNC]
        return sorted(found, key=lambda subroutine: subroutine.offset)

    @lazy
    def branch_targets(self) -> dict[int, tuple[int, ...]]:
        """Where each indirect branch can go, by the branch's offset, in its table's order."""
        file, at = self.cubin.elf, self.info_section
        # Every listing asks, and few kernels have any, so most are spared the parsing.
        record = bytes([info.SIZED, info.INDIRECT_BRANCH_TARGETS])
        if at is None or record not in file.contents(file.sections[at]):
            return {}
        return {
            branch: targets
            for attribute in self.attributes
            if attribute.code == info.INDIRECT_BRANCH_TARGETS
            for branch, _, targets in info.branch_rows(attribute, self.cubin.path)
        }

    @lazy
    def jump_tables(self) -> list[JumpTable]:
        """Each place in the kernel's own constant banks that repeats a branch's targets."""
        found = []
        for section in (at for bank, at in self.constant_sections.items() if bank):
            data = self.cubin.elf.contents(self.cubin.elf.sections[section])
            for branch, targets in self.branch_targets.items():
                table, at = pack(f"<{len(targets)}I", *targets), -1
                while targets and (at := data.find(table, at + 1)) >= 0:
                    found += [JumpTable(branch, section, at, targets)] * (at % 4 == 0)
        return found

    @lazy
    def relocations(self) -> list[Relocation]:
        """Instructions with a field that the linker or the driver fills in."""
        return sorted(self.cubin.relocations(self.index), key=lambda found: found.offset)

    @lazy
    def offset_lists(self) -> dict[str, tuple[int, ...]]:
        """The instructions that each attribute names, as in `EXIT_INSTR_OFFSETS`."""
        found: dict[str, tuple[int, ...]] = {}
        for attribute in self.attributes:
            if layout := info.OFFSET_LISTS.get(attribute.code):
                offsets = attribute.words[layout.header + layout.column :: layout.width]
                found[layout.name] = found.get(layout.name, ()) + offsets
        return found

    @lazy
    def info_section(self) -> int | None:
        return next(iter(self.cubin.attached(self.index, ".nv.info.")), None)

    @lazy
    def attributes(self) -> list[Attribute]:
        at = self.info_section
        return [] if at is None else self.cubin.attributes(self.cubin.elf.sections[at])

    def _fact(self, code: int) -> int | None:
        attribute = self.cubin.function_facts.get((code, self.symbol))
        return attribute.words[1] if attribute else None

    def _number(self, code: int) -> int:
        return (self._words(code, 1) or (0,))[0]

    def _words(self, code: int, count: int) -> tuple[int, ...]:
        found = (self._exactly(each, count) for each in self.attributes if each.code == code)
        return next(found, ())

    def _exactly(self, attribute: Attribute, count: int) -> tuple[int, ...]:
        if len(attribute.words) != count:
            problem = f"attribute {attribute.code:#x} of {self.name} has the wrong size"
            raise Damaged(self.cubin.path, problem)
        return attribute.words

    def _size_of(self, prefix: str) -> int:
        sections = self.cubin.elf.sections
        return sum(sections[at].size for at in self.cubin.attached(self.index, prefix))
