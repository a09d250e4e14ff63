"""The op table: one row per op kind, loaded a dialect at a time on first use."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from treadle.ir.core import Op, Region, Type
from treadle.support.source import Span

_OPERAND = re.compile(r"\(\?|\?\)|%\w+(?:\.\.\.)?")


class OpKind:
    """A row of the table.

    `operands` names the entries of `Op.operands`; a last name that ends in `...` takes the rest.
    Every other field of the op is an attribute. `effect` is `pure` (may be removed or repeated),
    `read` (may be removed), `write` (stays) or `terminator`; an op with regions also has the
    effects of the ops in them. `lanewise` names the function that the op applies to each element,
    which ops of several dialects may share. A row with no `format` uses the generic text form.
    """

    __slots__ = ("doc", "effect", "example", "format", "lanewise", "name", "positions", "verify")

    def __init__(
        self,
        name: str,
        operands: Sequence[str] = (),
        *,
        effect: str = "pure",
        lanewise: str | None = None,
        format: str | None = None,
        verify: Callable[..., None] | None = None,
        doc: str = "",
        example: str = "",
    ) -> None:
        self.name = name
        self.positions: dict[str, Any] = {
            field.removesuffix("..."): slice(at, None) if field.endswith("...") else at
            for at, field in enumerate(operands)
        }
        self.effect = effect
        self.lanewise = lanewise
        self.format = format
        self.verify = verify
        self.doc = doc
        self.example = example

    def create(
        self,
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        span: Span | None = None,
        /,
        **fields: Any,
    ) -> Op:
        """An op from named fields. An attribute given as None is left out."""
        operands = []
        for field, position in self.positions.items():
            if isinstance(position, slice):
                operands += fields.pop(field, ())
            else:
                operands.append(fields.pop(field))
        attrs = {field: value for field, value in fields.items() if value is not None}
        return Op(self, operands, types, attrs, regions, span)

    def __repr__(self) -> str:
        return self.name


def row(name: str, format: str, doc: str, example: str = "", **more: Any) -> OpKind:
    """A row whose operands are those of its format: the required single ones, then the last list.

    `formats` has the notation.
    """
    depth = 0
    singles: list[str] = []
    lists: list[str] = []
    optional_lists: list[str] = []
    for piece in _OPERAND.findall(format):
        if piece[0] != "%":
            depth += 1 if piece == "(?" else -1
        elif piece[-1] == ".":
            (optional_lists if depth else lists).append(piece[1:])
        elif not depth:
            singles.append(piece[1:])
    operands = singles + (lists or optional_lists)[-1:]
    return OpKind(name, operands, format=format, doc=doc, example=example, **more)


class Table(dict[str, OpKind]):
    """Rows by op name. `dialects` maps a name's first word to the module whose `ROWS` hold it."""

    def __init__(self, dialects: Mapping[str, str]) -> None:
        super().__init__()
        self.dialects = dialects
        self._loaded: set[str] = set()

    def __missing__(self, name: str) -> OpKind:
        kind = self.find(name)
        if kind is None:
            raise KeyError(name)
        return kind

    def find(self, name: str) -> OpKind | None:
        """The row of that name, if there is one."""
        self._load(name.partition(".")[0])
        return self.get(name)

    def rows(self) -> list[OpKind]:
        """Every row of every dialect."""
        for dialect in self.dialects:
            self._load(dialect)
        return sorted(self.values(), key=lambda kind: kind.name)

    def _load(self, dialect: str) -> None:
        module = self.dialects.get(dialect)
        if module is not None and module not in self._loaded:
            self.update((kind.name, kind) for kind in import_module(module).ROWS)
            self._loaded.add(module)
