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

# What a file that is not Loom probably is, by its suffix.
_OTHER_KINDS = {
    ".py": "Python; import its kernels, or name one to treadle test, bench or compile",
    ".s": "assembly, which is for treadle asm and run",
    ".mlir": "MLIR, which is for sass2mlir",
    **dict.fromkeys((".hsaco", ".cubin"), "machine code, which is for treadle inspect and run"),
    **dict.fromkeys((".cu", ".hip"), "C++, which Treadle does not compile"),
}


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
        try:
            return _verified(decode_source(data, path))
        except Error:
            if other := _OTHER_KINDS.get(os.path.splitext(path)[1]):
                raise Error(f"{path}: error: wanted Loom text or bytecode, found {other}") from None
            raise


def to_text(module: Module) -> str:
    return LoomPrinter().module(module)


def op_to_text(op: Op) -> str:
    """One op and all that is nested in it, without a final newline."""
    return LoomPrinter().outermost(op)


def _verified(source: Source) -> Module:
    module = parse(source)
    verify(module)
    return module
