"""What the subcommands read: a file of cubins, bare `.code` or lifted MLIR, by the shared flags."""

from __future__ import annotations

import argparse
import gc
import re
import sys
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, TypeVar

from treadle.cli.progress import Progress
from treadle.sass.containers import (
    CodeFile,
    Label,
    Selection,
    bare,
    chip_named,
    map_kernels,
    open_code,
)
from treadle.sass.containers.chips import chips_meant
from treadle.sass.containers.files import MAGICS
from treadle.sass.containers.listing import keep_supported
from treadle.sass.lifting import lift, lift_code
from treadle.support.errors import Error
from treadle.support.files import (
    MAX_BINARY,
    decode_source,
    display_name,
    first_bytes,
    read_bytes,
)
from treadle.support.garbage import collector_paused

if TYPE_CHECKING:
    from treadle.ir.core import Op
    from treadle.sass.containers import Kernel
    from treadle.sass.dialect import Function

_T = TypeVar("_T")
_MLIR = re.compile(rb'(\xef\xbb\xbf)?\s*(//|#loc|module\b|builtin\.|"builtin\.|"sass\.)')


def add_input(parser: argparse.ArgumentParser, output: str = "default stdout") -> None:
    """`output` is the help for -o."""
    parser.add_argument("input", metavar="FILE")
    parser.add_argument(
        "--fn", action="append", default=[], metavar="GLOB", help="only these kernels; repeatable"
    )
    parser.add_argument("--arch", metavar="SM", help="the chip that the code must be for")
    parser.add_argument("--output", "-o", metavar="PATH", help=output)
    parser.add_argument("--quiet", "-q", action="store_true", help="no line for each function")


class Input:
    """Either a `selection` of kernels, or `functions`: of a module, or the one of bare `code`."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.path = display_name(args.input)
        self.selection: Selection | None = None
        self.functions: list[Function] = []
        self.module: list[Function] = []  # Also those that were not chosen.
        self.code: bytes | None = None
        self.raws: dict[Op, int] | None = None
        is_container = first_bytes(args.input, 8).startswith(MAGICS)
        data = None if is_container else read_bytes(args.input, MAX_BINARY)
        if data is None or data.startswith(MAGICS):
            file = open_code(args.input) if data is None else CodeFile(data, self.path)
            self.selection = file.select(args.arch, args.fn)
            skip_unsupported(self.selection)
            return
        is_bare = self.path.endswith(bare.SUFFIX)
        if not is_bare and (self.path.endswith(".mlir") or _MLIR.match(data)):
            from treadle.sass.text.reader import read_module

            self.functions, self.raws = read_module(decode_source(data, self.path))
        else:
            self.code, self.functions = data, [self._bare(data, args.arch)]
        self.module = self.functions
        self._choose(args.arch, args.fn)

    def _bare(self, code: bytes, arch: str | None) -> Function:
        if not self.path.endswith(bare.SUFFIX) and (not arch or not code or code.isascii()):
            raise Error(f"{self.path}: error: not a cubin, fatbin, library, .code or .mlir file")
        name, chip = bare.name_and_chip(self.path, len(code), arch)
        with collector_paused():
            return lift_code(code, chip, name)

    def _choose(self, arch: str | None, globs: list[str]) -> None:
        present = sorted({function.arch for function in self.functions})
        chips = chips_meant(chip_named(arch), present) if arch else present
        if not chips:
            found = ", ".join(present)
            raise Error(f"{self.path}: error: there is no code for {arch}, only for {found}")
        functions = [function for function in self.functions if function.arch in chips]
        for glob in globs:
            if not any(fnmatchcase(function.name, glob) for function in functions):
                raise Error(f"{self.path}: error: no function matches {glob!r}")
        self.functions = [
            each for each in functions if any(fnmatchcase(each.name, g) for g in globs or ["*"])
        ]

    @property
    def chips(self) -> set[str]:
        if self.selection:
            return {module.chip for module in self.selection.modules}
        return {function.arch for function in self.functions}

    def require_code(self, command: str) -> None:
        if self.raws is not None:
            raise Error(f"{self.path}: error: {command} takes machine code, and this is MLIR")

    def map(
        self, work: Callable[[Function, bytes], _T], progress: Progress
    ) -> Iterator[tuple[Label, _T]]:
        """`work` on each function and the code that it was lifted from, if any, on every core."""

        def lifted(kernel: Kernel) -> _T:
            # Run once after each kernel, the collector meets each object once.
            try:
                return work(lift(kernel), kernel.code)
            finally:
                gc.collect(0)

        with collector_paused():
            if self.selection:
                yield from map_kernels(lifted, self.selection, progress)
            for each in self.functions:
                yield Label(each.name, each.arch, 0), work(each, self.code or b"")


def skip_unsupported(selection: Selection) -> None:
    if skipped := keep_supported(selection):
        print(f"note: skipping {', '.join(skipped)}: not supported", file=sys.stderr)
