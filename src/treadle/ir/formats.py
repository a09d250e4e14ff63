"""Format strings: one per row says how an op is read, printed and shown in the reference.

Text prints as it stands, spaces included, and is read token by token. The rest is:

    %name, %name...     an operand, or a list of them parted by commas
    @name, ^name        a symbol; a block
    $name:kind          an attribute of one of the notation's kinds, or one of the words a|b|c
    {name:kind, ...}    attributes written as a dictionary; `name?:kind` may be left out
    T(name)             the type of an operand or list; T(result) and T(results) give the op's own
    (? ... ?)           an optional part, recognised by its first token
    $name(arguments)    one of the notation's directives, such as $region(0)
    => T(name), i1      at the end: result types that the text does not spell

A format is compiled when its op is first met.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from treadle.ir import elements
from treadle.ir.elements import Element, Kind
from treadle.ir.table import OpKind, Table

if TYPE_CHECKING:
    from treadle.ir.core import Op, Type
    from treadle.ir.parser import Parser

_PIECE = re.compile(
    r"(\(\?|\?\)|[%@^]\w+(?:\.\.\.)?|T\(\w+\)| ?\{.*?\}| => .*"
    r"|\$\w+(?::[\w|-]+|\((?!\?)[^()]*\))?)"
)


class Format(elements.Group):
    """A compiled format. An op fits it if its attributes lie between `required` and `fields`."""


class Notation(dict[OpKind, Format]):
    """A language's compiled formats, by row, and what those formats may name."""

    def __init__(
        self,
        table: Table,
        types: Mapping[str, Type],
        kinds: Mapping[str, Kind],
        directives: Mapping[str, Callable[..., Element]],
    ) -> None:
        super().__init__()
        self.types = types
        self.kinds = elements.KINDS | dict(kinds)
        self.directives: dict[str, Callable[..., Element]] = {
            "flags": elements.Flags,
            "arguments": elements.Arguments,
            "region": lambda at, last=None: elements.Body(at, last and table[last]),
            **directives,
        }

    def __missing__(self, kind: OpKind) -> Format:
        pieces = enumerate(_PIECE.split(kind.format or ""))
        format = self[kind] = Format(self._elements(kind, pieces))
        return format

    def _elements(self, kind: OpKind, pieces: Iterator[tuple[int, str]]) -> list[Element]:
        found: list[Element] = []
        for at, piece in pieces:
            if piece == "?)":
                break
            if piece == "(?":
                found.append(elements.Optional(self._elements(kind, pieces)))
            elif piece:
                found.append(self._element(kind, piece) if at % 2 else elements.Text(piece))
        return found

    def _element(self, kind: OpKind, piece: str) -> Element:
        sigil, name = piece[0], piece[1:].removesuffix("...")
        if sigil == "%":
            operand = elements.OperandList if piece[-1] == "." else elements.Operand
            return operand(name, kind.positions.get(name))
        if sigil in "@^":
            return elements.Attribute(name, self.kinds["symbol" if sigil == "@" else "label"])
        if sigil == "T":
            name = piece[2:-1]
            if name in ("result", "results"):
                return elements.ResultType() if name == "result" else elements.ResultTypes()
            return (
                elements.ListTypes if f"%{name}..." in str(kind.format) else elements.OperandType
            )(name)
        if piece.startswith(" => "):
            return Implied([self.types.get(text) or text[2:-1] for text in piece[4:].split(", ")])
        if sigil != "$":
            entries = [entry.partition(":") for entry in piece.strip(" {}").split(", ")]
            return elements.Dictionary({key: self._kind(text) for key, _, text in entries})
        if ":" in name:
            name, _, text = name.partition(":")
            return elements.Attribute(name, self._kind(text))
        name, _, arguments = name.partition("(")
        return self.directives[name](*(arguments[:-1].split(", ") if arguments else ()))

    def _kind(self, text: str) -> Kind:
        return self.kinds.get(text) or elements.choice(tuple(text.split("|")))


class Implied(Element):
    """Result types that are fixed, or that an operand gives."""

    def __init__(self, types: list[Any]) -> None:
        self.types = types

    def parse(self, parser: Parser, op: Op) -> None:
        parser.set_types(op, [op[t].type if isinstance(t, str) else t for t in self.types])
