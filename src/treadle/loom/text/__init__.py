"""Loom's text: reading files into verified modules, and printing modules in canonical form."""

from __future__ import annotations

import os

from treadle.ir.core import Module, Op
from treadle.loom.bytecode.container import is_bytecode
from treadle.loom.text.syntax import LoomParser, LoomPrinter
from treadle.loom.verifier import verify
from treadle.support.errors import Error
from treadle.support.files import decode_source, display_name, read_bytes
from treadle.support.garbage import collector_paused
from treadle.support.source import Source

__all__ = ["decode", "op_to_text", "parse", "parse_text", "read", "to_text", "verify"]


def parse(source: Source) -> Module:
    """The module that a source spells, not yet verified."""
    return LoomParser(source).module()


def parse_text(text: str, path: str = "<string>") -> Module:
    """The verified module of a text. `path` is the name that messages give it."""
    return _verified(Source(path, text))


def read(path: str | os.PathLike[str]) -> Module:
    """The verified module of a file of text or bytecode, or of standard input for `-`."""
    return decode(read_bytes(path), display_name(path))


def decode(data: bytes, path: str, form: str | None = None) -> Module:
    """The verified module of a file's contents. `form` may insist on `text` or `bytecode`."""
    with collector_paused():
        if form == "bytecode" or (form is None and is_bytecode(data, path)):
            from treadle.loom.bytecode.reader import from_bytecode

            return from_bytecode(data, path)
        if is_bytecode(data, ""):
            raise Error(f"{path}: error: found bytecode, wanted text")
        return _verified(decode_source(data, path))


def to_text(module: Module) -> str:
    return LoomPrinter().module(module)


def op_to_text(op: Op) -> str:
    """One op and all that is nested in it, without a final newline."""
    return LoomPrinter().outermost(op)


def _verified(source: Source) -> Module:
    module = parse(source)
    verify(module)
    return module
