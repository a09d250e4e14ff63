"""Statements to text. What nothing uses is dropped, and what is used once is written in its place.

Templates are `str.format` strings over operands. `{:6}` brackets an operand that binds less
tightly than 6. A variable is assigned only at the end of a block, so a pure expression means the
same anywhere in the block that defines it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from treadle.intent.providers.mojo.values import Expression

ATOM = 9  # How tightly a name, a call or a method binds.
_LONGEST = 56  # Characters in an expression that is written in place.
_NAME = re.compile(r"\w+")


class Line(NamedTuple):
    """A statement, with the `body` of one that ends in a colon."""

    template: str
    operands: Sequence[Expression] = ()
    body: list[Statement] | None = None


class Define(NamedTuple):
    """A value that is not `movable` reads memory or a variable, and keeps its place."""

    value: Expression
    movable: bool = True


class Declare(NamedTuple):
    """A variable that has no value yet."""

    variable: Expression


class Origin(NamedTuple):
    """What starts each of the next lines, while `treadle explain` follows the source."""

    mark: str


class Assign(NamedTuple):
    """Sets all the variables at once. Without `again`, only later statements read them."""

    variables: Sequence[Expression]
    values: Sequence[Expression]
    again: bool


Statement = Line | Define | Declare | Assign | Origin


class _Text(NamedTuple):
    text: str
    level: int = ATOM

    def __format__(self, least: str) -> str:
        return f"({self.text})" if least and self.level < int(least) else self.text


def lay_out(body: list[Statement]) -> list[str]:
    layout = _Layout()
    layout.count(body)
    layout.write(body, "    ")
    return layout.lines


class _Layout:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._only_user: dict[Expression, list[Statement] | None] = {}  # The block that it is in.
        self._texts: dict[Expression, _Text] = {}
        self._mark = ""
        self._numbers: Counter[str] = Counter()

    def count(self, block: list[Statement]) -> None:
        users = self._only_user
        for statement in reversed(block):
            operands: Sequence[Expression] = ()
            if isinstance(statement, Define) and statement.value in users:
                operands = statement.value.operands
            elif isinstance(statement, Assign):
                operands = [value for _, value in self._needed(statement)]
            elif isinstance(statement, Line):
                operands = statement.operands
                self.count(statement.body or [])
            for operand in operands:
                users[operand] = None if operand in users else block

    def write(self, block: list[Statement], indent: str) -> None:
        first = len(self.lines)
        for statement in block:
            if isinstance(statement, Define):
                self._define(statement, block, indent)
            elif isinstance(statement, Line):
                self._add(indent, statement.template.format(*map(self._text, statement.operands)))
                if statement.body is not None:
                    self.write(statement.body, indent + "    ")
            elif isinstance(statement, Assign):
                self._assign(statement, indent)
            elif isinstance(statement, Origin):
                self._mark = statement.mark
            elif statement.variable in self._only_user:
                self._add(
                    indent, f"var {self._text(statement.variable)}: {statement.variable.type}"
                )
        if len(self.lines) == first:
            if self.lines and self.lines[-1].endswith("else:"):
                self.lines.pop()
            else:
                self._add(indent, "pass")

    def _add(self, indent: str, text: str) -> None:
        self.lines.append(self._mark + indent + text)

    def _needed(self, statement: Assign) -> list[tuple[Expression, Expression]]:
        pairs = zip(statement.variables, statement.values, strict=True)
        return [
            (x, y) for x, y in pairs if x is not y and (statement.again or x in self._only_user)
        ]

    def _define(self, statement: Define, block: list[Statement], indent: str) -> None:
        value = statement.value
        if value not in self._only_user:
            return
        text = value.template.format(*map(self._text, value.operands))
        if statement.movable and self._only_user[value] is block and len(text) <= _LONGEST:
            self._texts[value] = _Text(text, value.level)
        else:
            self._add(indent, f"var {self._text(value)} = {text}")

    def _assign(self, statement: Assign, indent: str) -> None:
        pairs = self._needed(statement)
        names, texts = ([self._text(pair[side]).text for pair in pairs] for side in (0, 1))
        for at, text in enumerate(texts):
            if at and not set(names[:at]).isdisjoint(_NAME.findall(text)):
                texts[at] = self._name("v")
                self._add(indent, f"var {texts[at]} = {text}")
        for name, text in zip(names, texts, strict=True):
            self._add(indent, f"{name} = {text}")

    def _text(self, value: Expression) -> _Text:
        if value not in self._texts:
            self._texts[value] = _Text(value.text or self._name(value.prefix))
        return self._texts[value]

    def _name(self, prefix: str) -> str:
        self._numbers[prefix] += 1
        return f"{prefix}{self._numbers[prefix]}"
