"""The folder of captured kernels. It never overwrites a module, which its user may have edited."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase

from treadle.sass.containers import Cubin, FileNames, Kernel
from treadle.sass.isa import has_table
from treadle.sass.lifting import lift
from treadle.sass.text.printer import print_module
from treadle.support.elf import printable
from treadle.support.errors import Error
from treadle.support.files import read_bytes, write_atomically


class Captures:
    """Lifting goes on beside the program, and `finish` waits for it."""

    def __init__(
        self, folder: str, globs: Sequence[str], lifts: bool, warn: Callable[[str], None]
    ) -> None:
        self.folder = folder
        self.count = 0
        self._globs = globs or ["*"]
        self._lifts = lifts
        self._warn = warn
        self._names = FileNames()
        self._lifter = ThreadPoolExecutor(1)
        self._jobs: list[Future[None]] = []

    def wants(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self._globs)

    def add(self, cubin: Cubin) -> dict[str, str]:
        """The stem of the files of each kernel that is wanted."""
        stems = {each.name: self._stem(each) for each in cubin.kernels if self.wants(each.name)}
        first = None
        for name, stem in stems.items():
            write_atomically(self._path(stem, "code"), cubin.kernel(name).code)
            first = self._write_cubin(cubin, self._path(stem, "cubin"), first)
        self.count += len(stems)
        if first and self._lifts:
            self._jobs.append(self._lifter.submit(self._lift, first, cubin.chip, stems))
        return stems

    def finish(self) -> None:
        try:
            for job in self._jobs:
                job.result()
        finally:
            self._lifter.shutdown(wait=False, cancel_futures=True)

    def _path(self, stem: str, suffix: str) -> str:
        return os.path.join(self.folder, f"{stem}.{suffix}")

    def _stem(self, kernel: Kernel) -> str:
        """The first that is free, or that an earlier run gave to this very code."""
        while True:
            stem = self._names.stem(kernel.name)
            code, module = self._path(stem, "code"), self._path(stem, "mlir")
            if (
                read_bytes(code) == kernel.code
                if os.path.exists(code)
                else not os.path.exists(module)
            ):
                return stem

    def _write_cubin(self, cubin: Cubin, path: str, copy: str | None) -> str:
        """A cubin may have thousands of kernels, so their files are links to one."""
        with suppress(OSError):
            if copy:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                os.link(copy, path)
                return copy
        write_atomically(path, cubin.data)
        return path

    def _lift(self, path: str, chip: str, stems: dict[str, str]) -> None:
        if not has_table(chip):
            return self._warn(f"{path} is not lifted, since {chip} is not supported")
        cubin = Cubin(read_bytes(path), path, chip)
        for name, stem in stems.items():
            try:
                if not os.path.exists(module := self._path(stem, "mlir")):
                    text = print_module([lift(cubin.kernel(name))], just_lifted=True)
                    write_atomically(module, text.encode())
            except Error as error:
                self._warn(f"{printable(name)} is not lifted: {error}")
        return None
