"""How symbols are named: what an op offers to other files, and what it refers to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from treadle.ir.core import Op
from treadle.ir.literals import Symbol
from treadle.ir.table import OpKind

PROVIDERS = ("template.def", "template.ukernel")
TARGETS = ("amdgpu.target", "target.generic")
# These have no word for `public`, and other files may declare them.
_ALWAYS_EXPORTED = ("kernel.def", "config.def", "global.rodata.def", *TARGETS)


def is_declaration(op: Op) -> bool:
    return op.name.endswith(".decl")


def is_check(op: Op) -> bool:
    return op.name.startswith("check.")


def is_exported(op: Op) -> bool:
    return op.name in _ALWAYS_EXPORTED or op.get("visibility") == "public"


def offered_by(op: Op) -> tuple[str, ...]:
    """The names for which a linker should look at a top-level op."""
    if is_declaration(op):
        return ()
    return (op["symbol"], op["family"]) if op.name in PROVIDERS else (op["symbol"],)


def references(top: Op) -> Iterator[tuple[str, Op]]:
    """Each symbol that a top-level op names, with the op inside it that does so."""
    for op in top.walk():
        if op.attrs:
            for field, is_symbolic in _fields(op.kind):
                if field in op.attrs:
                    for name in _names(op.attrs[field], is_symbolic):
                        yield name, op


def rename(top: Op, names: Mapping[str, str]) -> None:
    """Redirect, in place, each reference to a symbol that `names` holds."""
    for op in top.walk():
        for field, is_symbolic in _fields(op.kind):
            if field in op.attrs:
                op.attrs[field] = _renamed(op.attrs[field], is_symbolic, names)


@cache
def _fields(kind: OpKind) -> list[tuple[str, bool]]:
    """The fields that always hold symbols (True), and the dictionaries that may hold some."""
    format = kind.format or ""
    symbolic = re.findall(r"@(\w+)", format) + re.findall(r"(\w+):symbols?\b", format)
    free = re.findall(r"(\w+):dict\b", format)
    return [(field, field in symbolic) for field in symbolic + free if field != "symbol"]


def _names(item: Any, is_symbolic: bool) -> Iterator[str]:
    if isinstance(item, str if is_symbolic else Symbol):
        yield item
    elif isinstance(item, tuple | dict):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from _names(inner, is_symbolic)


def _renamed(item: Any, is_symbolic: bool, names: Mapping[str, str]) -> Any:
    if isinstance(item, str if is_symbolic else Symbol):
        return type(item)(names.get(item, item))
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [_renamed(inner, is_symbolic, names) for inner in item])
    if isinstance(item, dict):
        return {key: _renamed(inner, is_symbolic, names) for key, inner in item.items()}
    return item
