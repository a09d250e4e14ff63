"""Where the subcommands write: a folder of files, or a patched copy of the input."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Collection, Iterable

from treadle.cli.options import protect_inputs
from treadle.cli.tool import UsageError
from treadle.sass.containers import FileNames, Module
from treadle.support.files import make_folder


class Folder:
    """Has a file for each kernel. With several `chips`, a file's name says which it is for."""

    def __init__(self, path: str, chips: Collection[str]) -> None:
        make_folder(path)
        self._path, self._names = path, FileNames(with_chips=len(chips) > 1)

    def stem(self, name: str, chip: str) -> str:
        """A new path each time, without its suffix."""
        return os.path.join(self._path, self._names.stem(name, chip))


def output_folder(args: argparse.Namespace, chips: Collection[str]) -> Folder:
    """That of -o, or else the input's."""
    return Folder(args.output or os.path.dirname(args.input) or ".", chips)


def is_folder(output: str | None) -> bool:
    return bool(output and (output.endswith("/") or os.path.isdir(output)))


def refuse_terminal(output: str | None) -> None:
    if output in (None, "-") and sys.stdout.isatty():
        raise UsageError("machine code is not for a terminal: give -o FILE")


def binary_output(output: str | None, source: str) -> str:
    """Where a patched copy of `source` goes. In a folder it keeps its name."""
    if output and is_folder(output):
        make_folder(output)
        output = os.path.join(output, os.path.basename(source))
    protect_inputs([source], [output])
    refuse_terminal(output)
    return output or "-"


def warn_of(rivals: Iterable[Module]) -> None:
    for chip in dict.fromkeys(rival.chip for rival in rivals):
        problem = f"an {chip} GPU loads the file's own {chip} code, which was not patched"
        print(f"warning: {problem}", file=sys.stderr)
