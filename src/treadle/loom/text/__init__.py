"""Loom's text: reading files into verified modules, and printing modules in canonical form."""

from __future__ import annotations

import os

from treadle.ir.core import Module, Op
from treadle.loom.text.syntax import LoomParser, LoomPrinter
from treadle.loom.verifier import verify
from treadle.support.files import read_source
from treadle.support.source import Source

__all__ = ["op_to_text", "parse", "parse_text", "read", "to_text", "verify"]


def parse(source: Source) -> Module:
    """The module that a source spells, not yet verified."""
    return LoomParser(source).module()


def parse_text(text: str, path: str = "<string>") -> Module:
    """The verified module of a text. `path` is the name that messages give it."""
    return _verified(Source(path, text))


def read(path: str | os.PathLike[str]) -> Module:
    """The verified module of a file, or of standard input for `-`."""
    return _verified(read_source(path))


def to_text(module: Module) -> str:
    return LoomPrinter().module(module)


def op_to_text(op: Op) -> str:
    """One op and all that is nested in it, without a final newline."""
    return LoomPrinter().outermost(op)


def _verified(source: Source) -> Module:
    module = parse(source)
    verify(module)
    return module
