"""The parts that formats are compiled to. Each reads and prints one piece of an op's text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.lexer import is_word, suggestion
from treadle.support.wording import counted, listed

if TYPE_CHECKING:
    from treadle.ir.parser import Parser
    from treadle.ir.printer import Printer
    from treadle.ir.table import OpKind


class Kind:
    """How an attribute is read and printed, and the tokens that may start it."""

    def __init__(
        self,
        parse: Callable[[Any], Any],
        print: Callable[[Any, Any], str] = lambda printer, value: printer.attribute(value),
        starts: Callable[[str], bool] = bool,
    ) -> None:
        self.parse = parse
        self.print = print
        self.starts = starts


def choice(words: tuple[str, ...]) -> Kind:
    return Kind(lambda parser: parser.choice(words), lambda _, word: word, words.__contains__)


KINDS = {
    "int": Kind(lambda parser: parser.integer()),
    "float": Kind(lambda parser: parser.number("a float such as 1.0", float)),
    "literal": Kind(lambda parser: parser.literal()),
    "bool": Kind(lambda parser: parser.choice(("true", "false")) == "true" or None),
    "string": Kind(lambda parser: parser.string(), starts=lambda token: token[:1] == '"'),
    "bytes": Kind(lambda parser: parser.blob()),
    "word": Kind(lambda parser: parser.word(), lambda _, word: word, is_word),
    "symbol": Kind(lambda parser: parser.symbol(), lambda _, name: f"@{name}"),
    "symbols": Kind(
        lambda parser: tuple(parser.sequence("[", parser.symbol, "]")),
        lambda _, names: f"[{', '.join(f'@{name}' for name in names)}]",
    ),
    "label": Kind(lambda parser: parser.label()),
    "ints": Kind(lambda parser: tuple(parser.sequence("[", parser.integer, "]"))),
    "indices": Kind(lambda parser: tuple(parser.sequence("[", parser.index, "]"))),
    "dict": Kind(lambda parser: parser.dictionary(), starts="{".__eq__),
}


class Element:
    """`fields` are the attributes that it shows, and `required` those that it cannot do without.

    `defaults` are attributes that every parsed op has, written or not.
    """

    fields: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()
    defaults: Mapping[str, Any] = {}

    def starts(self, token: str) -> bool:
        """Whether an optional part that begins with this element is written."""
        raise NotImplementedError

    def present(self, op: Op) -> bool:
        """Whether an optional part that holds this element must be printed."""
        return not self.fields.isdisjoint(op.attrs)

    def parse(self, parser: Any, op: Op) -> None:
        raise NotImplementedError

    def print(self, printer: Any, op: Op) -> str:
        return ""


class Text(Element):
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = re.findall(r"->|\w+|\S", text)

    def starts(self, token: str) -> bool:
        return token == self.tokens[0]

    def parse(self, parser: Parser, op: Op) -> None:
        for token in self.tokens:
            if parser.tokens[parser.at] != token:
                raise parser.unexpected(f"'{token}'")
            parser.at += 1


class Group(Element):
    """Elements in a row. `steps` parse them; `pieces`, each after its text, and `ending` print."""

    defaults: dict[str, Any]

    def __init__(self, elements: Sequence[Element]) -> None:
        self.elements = [part for part in elements if not isinstance(part, Text) or part.tokens]
        self.steps = [part.parse for part in self.elements]
        self.pieces: list[tuple[str, Callable[[Any, Op], str]]] = []
        self.ending = ""
        for part in elements:
            if isinstance(part, Text):
                self.ending += part.text
            else:
                self.pieces.append((self.ending, part.print))
                self.ending = ""
        self.fields = frozenset().union(*(part.fields for part in elements))
        self.required = frozenset().union(*(part.required for part in elements))
        self.defaults = {key: value for part in elements for key, value in part.defaults.items()}


class Optional(Group):
    def __init__(self, elements: Sequence[Element]) -> None:
        super().__init__(elements)
        self.required = frozenset()
        self._starts = self.elements[0].starts
        self._tests = [part.present for part in elements if not isinstance(part, Text)]

    def present(self, op: Op) -> bool:
        for test in self._tests:  # noqa: SIM110 - a generator costs more than the tests
            if test(op):
                return True
        return False

    def parse(self, parser: Parser, op: Op) -> None:
        if self._starts(parser.tokens[parser.at]):
            for step in self.steps:
                step(parser, op)

    def print(self, printer: Printer, op: Op) -> str:
        if not self.present(op):
            return ""
        return "".join([text + piece(printer, op) for text, piece in self.pieces]) + self.ending


class Operand(Element):
    """A value, held at `position` of the operands, or else as an attribute."""

    def __init__(self, name: str, position: Any) -> None:
        self.name = name
        self.position = position
        if position is None:
            self.fields = frozenset([name])

    def starts(self, token: str) -> bool:
        return token[:1] == "%"

    def parse(self, parser: Parser, op: Op) -> None:
        if self.position is None:
            op.attrs[self.name] = parser.value()
        else:
            op.operands.append(parser.value())

    def print(self, printer: Printer, op: Op) -> str:
        at = self.position
        return printer.names[op.attrs[self.name] if at is None else op.operands[at]]


class OperandList(Operand):
    def __init__(self, name: str, position: Any) -> None:
        super().__init__(name, position)
        if position is None:
            self.defaults = {name: ()}

    def present(self, op: Op) -> bool:
        return bool(op.get(self.name))

    def parse(self, parser: Parser, op: Op) -> None:
        values = _list(parser, parser.value)
        if self.position is None:
            op.attrs[self.name] = tuple(values)
        else:
            op.operands += values

    def print(self, printer: Printer, op: Op) -> str:
        return printer.values(op.get(self.name, ()))


class OperandType(Element):
    def __init__(self, name: str) -> None:
        self.name = name

    def parse(self, parser: Parser, op: Op) -> None:
        parser.annotation(op[self.name])

    def print(self, printer: Printer, op: Op) -> str:
        return printer.type(op[self.name].type)


class ListTypes(OperandType):
    def present(self, op: Op) -> bool:
        return bool(op.get(self.name))

    def parse(self, parser: Parser, op: Op) -> None:
        values, start = op[self.name], parser.at
        written = _list(parser, lambda: (parser.at, parser.type()))
        if len(written) != len(values):
            message = (
                f"found {counted(len(written), 'type')}, wanted {len(values)}: one for each value"
            )
            raise parser.error("PARSE/010", message, start)
        for value, (at, type) in zip(values, written, strict=True):
            if type != value.type:
                raise parser.mismatch(value, type, at)

    def print(self, printer: Printer, op: Op) -> str:
        return printer.types(op.get(self.name, ()))


class ResultType(Element):
    def parse(self, parser: Parser, op: Op) -> None:
        if len(op.results) == 1:
            op.results[0].type = parser.type()
        else:
            parser.set_types(op, (parser.type(),))

    def print(self, printer: Printer, op: Op) -> str:
        return printer.type(op.results[0].type)


class ResultTypes(Element):
    """A type may name another of the results. `%operand as type` reuses an operand's storage."""

    fields = frozenset(["ties"])

    def present(self, op: Op) -> bool:
        return bool(op.results)

    def parse(self, parser: Parser, op: Op) -> None:
        if len(op.results) > 1:
            parser.siblings = {f"%{result.name}": result for result in op.results}
        entries = _list(parser, lambda: (read_tie(parser, op.operands), parser.type()))
        parser.siblings = {}
        parser.set_types(op, [type for _, type in entries])
        record_ties(op, [tie for tie, _ in entries])

    def print(self, printer: Printer, op: Op) -> str:
        return tied_types(printer, op, op.operands, [printer.type(r.type) for r in op.results])


def read_tie(parser: Parser, operands: Sequence[Value]) -> int | None:
    """The position among `operands` of the value in `%value as`, if that comes next."""
    if parser.peek()[:1] != "%" or parser.peek(1) != "as":
        return None
    value = parser.value()
    if value not in operands:
        raise parser.error("PARSE/001", f"{value} is not an operand of this op", parser.at - 1)
    parser.at += 1
    return operands.index(value)


def record_ties(op: Op, ties: Sequence[int | None]) -> None:
    if pairs := tuple((at, tie) for at, tie in enumerate(ties) if tie is not None):
        op.attrs["ties"] = pairs


def tied_types(printer: Printer, op: Op, operands: Sequence[Value], texts: list[str]) -> str:
    for at, tie in op.attrs.get("ties", ()):
        texts[at] = f"{printer.names[operands[tie]]} as {texts[at]}"
    return ", ".join(texts)


class Attribute(Element):
    def __init__(self, name: str, kind: Kind) -> None:
        self.name = name
        self.kind = kind
        self.fields = self.required = frozenset([name])

    def starts(self, token: str) -> bool:
        return self.kind.starts(token)

    def parse(self, parser: Parser, op: Op) -> None:
        op.attrs[self.name] = self.kind.parse(parser)

    def print(self, printer: Printer, op: Op) -> str:
        return self.kind.print(printer, op.attrs[self.name])


class Dictionary(Element):
    """Declared attributes in braces, sorted by key. It prints its own leading space, or nothing."""

    def __init__(self, entries: Mapping[str, Kind]) -> None:
        self.kinds = dict(sorted((key.rstrip("?"), kind) for key, kind in entries.items()))
        self.fields = frozenset(self.kinds)
        self.required = self.fields.intersection(entries)

    def parse(self, parser: Parser, op: Op) -> None:
        def item(key: str) -> Any:
            if key not in self.kinds:
                wanted = listed(self.kinds, "or") + suggestion(key, self.kinds)
                message = f"{op.name} has no attribute '{key}'; wanted {wanted}"
                raise parser.error("PARSE/018", message, parser.at - 2)
            return self.kinds[key].parse(parser)

        start = parser.at
        if parser.tokens[start] == "{":
            op.attrs.update(
                entry for entry in parser.dictionary(item).items() if entry[1] is not None
            )
        if self.required and (missing := self.required.difference(op.attrs)):
            wanted = ", ".join(f"{key} = ..." for key in sorted(missing))
            raise parser.error("TYPE/005", f"{op.name} needs {{{wanted}}} here", start)

    def print(self, printer: Printer, op: Op) -> str:
        if self.fields.isdisjoint(op.attrs):
            return ""
        entries = [
            f"{key} = {kind.print(printer, op.attrs[key])}"
            for key, kind in self.kinds.items()
            if key in op.attrs
        ]
        return f" {{{', '.join(entries)}}}"


class Flags(Element):
    """`a|b`, held in the order of the format. `every` is a word that stands for all of them."""

    fields = frozenset(["flags"])

    def __init__(self, words: str, every: str | None = None) -> None:
        self.words = tuple(words.split("|"))
        self.every = every
        self.choices = (*self.words, every) if every else self.words

    def present(self, op: Op) -> bool:
        return bool(op.attrs.get("flags"))

    def parse(self, parser: Parser, op: Op) -> None:
        if parser.peek() != ">":
            found = {parser.choice(self.choices, "PARSE/018")}
            while parser.accept("|"):
                found.add(parser.choice(self.choices, "PARSE/018"))
            op.attrs["flags"] = tuple(w for w in self.words if w in found or self.every in found)

    def print(self, printer: Printer, op: Op) -> str:
        return "|".join(op.attrs["flags"])


class Arguments(Element):
    """The arguments of region number `at`, which the rest of the op's text may name."""

    def __init__(self, at: str) -> None:
        self.at = int(at)

    def starts(self, token: str) -> bool:
        return token == "("

    def present(self, op: Op) -> bool:
        return bool(op.regions[self.at].entry.args)

    def parse(self, parser: Parser, op: Op) -> None:
        region = Region(Block())
        op.regions = [*op.regions, region]
        parser.open_signature(region)
        region.entry.args = parser.arguments()

    def print(self, printer: Printer, op: Op) -> str:
        printer.open_signature(op.regions[self.at])
        return printer.arguments(op.regions[self.at].entry.args)


class Body(Element):
    """Region number `at`. The text leaves out a `terminator` that has no operands."""

    def __init__(self, at: str, terminator: OpKind | None) -> None:
        self.at = int(at)
        self.terminator = terminator

    def starts(self, token: str) -> bool:
        return token == "{"

    def present(self, op: Op) -> bool:
        return len(op.regions) > self.at

    def parse(self, parser: Parser, op: Op) -> None:
        parser.region(op, self.terminator)

    def print(self, printer: Printer, op: Op) -> str:
        return printer.region(op.regions[self.at], self.terminator)


def _list(parser: Parser, item: Callable[[], Any]) -> list[Any]:
    """Items parted by commas. Only a list in brackets may be empty."""
    if parser.peek() in (")", "]"):
        return []
    items = [item()]
    while parser.accept(","):
        items.append(item())
    return items
