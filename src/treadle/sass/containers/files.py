"""Opens whatever holds NVIDIA machine code, and selects kernels by chip and by name.

A file is mapped, and opening it reads only headers. One cubin is unpacked at a time.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from treadle.sass.containers import fatbin, hosts
from treadle.sass.containers.chips import chip_named, chips_meant, number_of
from treadle.sass.containers.cubin import EM_CUDA, Cubin
from treadle.sass.containers.fatbin import Entry
from treadle.sass.containers.kernel import Kernel
from treadle.support import elf
from treadle.support.errors import Error
from treadle.support.files import display_name, map_bytes

MAGICS = (elf.MAGIC, fatbin.MAGIC, hosts.ARCHIVE, hosts.THIN_ARCHIVE)


class Module(NamedTuple):
    """A cubin, still unread. `number` counts the file's cubins from 0.

    `fatbin` is the offset of the fatbin that has it as `entry`, or None for a bare cubin.
    """

    number: int
    entry: Entry
    fatbin: int | None

    @property
    def chip(self) -> str:
        return self.entry.chip


class CodeFile:
    """A cubin, a fatbin, or host code with fatbins inside. `path` is what messages print."""

    def __init__(self, data: bytes | mmap.mmap, path: str) -> None:
        self.path = path
        self.data = memoryview(data)
        self.modules: list[Module] = []
        self.ptx_chips: list[str] = []
        if not data[:8].startswith(MAGICS):
            raise Error(f"{path}: error: not a cubin, a fatbin, a program or a library")
        for within in hosts.objects(self.data, path):
            self._add(within)

    @property
    def chips(self) -> list[str]:
        """Those that the file has machine code for, oldest first."""
        chips = {module.chip for module in self.modules}
        return sorted(chips, key=lambda chip: (number_of(chip), chip))

    @property
    def is_cubin(self) -> bool:
        return len(self.modules) == 1 and self.modules[0].entry.start == 0

    def cubin(self, module: Module) -> Cubin:
        data = fatbin.unpack(self.data, module.entry, self.path)
        self._release()
        return Cubin(data, self.path, module.chip)

    def select(self, arch: str | None = None, globs: Sequence[str] = ()) -> Selection:
        """The kernels for this chip that match any of the globs. By default, all."""
        if not self.modules:
            only = f", only PTX for {', '.join(self.ptx_chips)}" if self.ptx_chips else ""
            raise Error(f"{self.path}: error: the file holds no NVIDIA machine code{only}")
        chips = self.chips if arch is None else chips_meant(chip_named(arch), self.chips)
        if not chips:
            found = ", ".join(self.chips)
            raise Error(f"{self.path}: error: there is no code for {arch}, only for {found}")
        return Selection(self, chips, globs)

    def _add(self, within: range) -> None:
        head = bytes(self.data[within.start : within.stop][:20])
        if head.startswith(fatbin.MAGIC):
            starts = hosts.fatbins_in_row(self.data, within, self.path)
        elif not head.startswith(elf.MAGIC):
            return
        elif head[18:] == EM_CUDA.to_bytes(2, "little"):
            chip = Cubin(bytes(self.data[within.start : within.stop]), self.path).chip
            start, end = within.start, within.stop
            entry = Entry(fatbin.CUBIN, chip, 0, start, start, end, 0, len(within))
            self.modules.append(Module(len(self.modules), entry, None))
            return
        else:
            starts = hosts.fatbins_in_host(self.data, within, self.path)
        for start in starts:
            for entry in fatbin.read_entries(self.data, start, self.path):
                if entry.kind == fatbin.CUBIN:
                    self.modules.append(Module(len(self.modules), entry, start))
                elif entry.kind == fatbin.PTX and entry.chip not in self.ptx_chips:
                    self.ptx_chips.append(entry.chip)
            self._release()

    def _release(self) -> None:
        """Pages that were read would otherwise count as this process's memory."""
        if isinstance(self.data.obj, mmap.mmap):
            self.data.obj.madvise(mmap.MADV_DONTNEED)


class Selection:
    """Some of a file's kernels, in the file's order."""

    def __init__(self, file: CodeFile, chips: Sequence[str], globs: Sequence[str]) -> None:
        self.file = file
        self.chips = chips
        self.globs = globs
        self.modules = [module for module in file.modules if module.chip in chips]

    def kernels(self) -> Iterator[Kernel]:
        """A glob that has matched nothing is an error at the end."""
        matched: set[str] = set()
        for module in self.modules:
            for kernel in self.kernels_of(self.file.cubin(module)):
                matched.update(self.matches(kernel.name))
                yield kernel
        self.require_matches(matched)

    def kernels_of(self, cubin: Cubin) -> list[Kernel]:
        return [kernel for kernel in cubin.kernels if self.matches(kernel.name)]

    def matches(self, name: str) -> list[str]:
        """The globs that a name matches. With none given, that is `*`."""
        found = [glob for glob in self.globs if fnmatchcase(name, glob)]
        return found if self.globs else ["*"]

    def require_matches(self, matched: set[str]) -> None:
        chips = f" for {', '.join(self.chips)}" * (len(self.chips) < len(self.file.chips))
        for glob in self.globs:
            if glob not in matched:
                hint = f"; for a part of a name, write '*{glob}*'" * ("*" not in glob)
                raise Error(f"{self.file.path}: error: no kernel{chips} matches {glob!r}{hint}")
        if not matched:
            raise Error(f"{self.file.path}: error: the file holds no kernel{chips}")


def open_code(path: str | os.PathLike[str]) -> CodeFile:
    """Opens a file, or standard input for `-`."""
    return CodeFile(map_bytes(path), display_name(path))
