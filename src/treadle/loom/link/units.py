"""The files of a link. One that a folder brings is parsed only if it may offer a wanted name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from treadle.ir.core import Module, Op
from treadle.ir.verifier import locate
from treadle.loom.bytecode.container import SUFFIX, is_bytecode
from treadle.loom.references import PROVIDERS
from treadle.loom.text import decode
from treadle.support.errors import Error
from treadle.support.files import decode_source, display_name, read_bytes
from treadle.support.lazy import lazy
from treadle.support.source import Span

# Every symbol in a text, but for those that stand where a definition's name cannot.
_MENTION = re.compile(
    rb"@(?<!\.decl @)(?<!\.call @)(?<!\.launch @)(?<!\.get @)(?<!\.apply<@)"
    rb"([\w$.]*+(?:-(?!>)[\w$.]*+)*+)"
)


class Unit:
    """One file. `form` is `text` or `bytecode`, or else the file's first bytes decide."""

    def __init__(self, path: str, form: str | None = None) -> None:
        self.path = display_name(path)
        self._data = read_bytes(path)
        self._form = form

    @lazy
    def module(self) -> Module:
        return decode(self._data, self.path, self._form)

    @lazy
    def symbols(self) -> dict[str, Entry]:
        return {op["symbol"]: Entry(self, op) for op in self.module.ops}

    @lazy
    def providers(self) -> dict[str, list[Entry]]:
        """By family."""
        found: dict[str, list[Entry]] = {}
        for entry in self.symbols.values():
            if entry.op.name in PROVIDERS:
                found.setdefault(entry.op["family"], []).append(entry)
        return found

    def mentions(self) -> set[str]:
        """At least the names that it defines or provides for, found without parsing."""
        if self._form != "text" and is_bytecode(self._data, self.path):
            from treadle.loom.bytecode.reader import offered_names

            return offered_names(self._data, self.path)
        decode_source(self._data, self.path)  # In another encoding, its names would go unseen.
        return {name.decode() for name in _MENTION.findall(self._data)}


class Entry(NamedTuple):
    """A top-level op, and the file in which the names that it uses have their meaning."""

    unit: Unit
    op: Op

    @property
    def name(self) -> str:
        name: str = self.op["symbol"]
        return name

    @property
    def span(self) -> Span | None:
        return locate(self.op, f"@{self.name}")

    def __str__(self) -> str:
        return f"@{self.name} in {self.unit.path}"


def open_libraries(
    paths: Iterable[str], others: Iterable[str] = (), form: str | None = None
) -> list[Unit]:
    """The libraries of these files and folders, each once, and none that is among `others`.

    A file that is named is verified now. In a folder, `a.loom` and `a.loombc` count as one library.
    """
    seen = {os.path.realpath(path) for path in others}
    paths = list(paths)
    units = []
    for path in paths:
        if not os.path.isdir(path) and (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            units.append(Unit(path, form))
            units[-1].symbols  # noqa: B018 - reading it verifies the file
    stems = set(map(_stem, seen))
    for folder in filter(os.path.isdir, paths):
        for path in _files_in(folder):
            if (stem := _stem(os.path.realpath(path))) not in stems:
                stems.add(stem)
                units.append(Unit(path))
    return units


def distinct(paths: Iterable[str]) -> list[str]:
    """Each file once, however it is spelled."""
    return list({os.path.realpath(path): path for path in paths}.values())


def _stem(path: str) -> str:
    return path.removesuffix("bc") if path.endswith(SUFFIX) else path


def _files_in(folder: str) -> Iterator[str]:
    """In order of name, so text comes before its bytecode. Hidden names are passed over."""

    def refuse(error: OSError) -> None:
        raise Error(f"{error.filename}: error: cannot read the folder: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.endswith((".loom", SUFFIX)) and not name.startswith("."):
                yield os.path.join(parent, name)
