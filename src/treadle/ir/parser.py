"""Text to ops. Each op's own grammar comes from its row's format; a subclass adds the types.

A value is defined before it is used in the text. A region is one scope, which may shadow outer
names. Every comment ends up in the trivia of an op, a block or the module.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple

from treadle.ir.core import Block, Module, Op, Region, Type, Value
from treadle.ir.formats import Notation
from treadle.ir.lexer import Cursor, Trivia, comment_lines, is_word, suggestion
from treadle.ir.literals import Symbol, read_number, read_string
from treadle.ir.table import OpKind, Table
from treadle.support.errors import SourceError
from treadle.support.source import Source, Span
from treadle.support.wording import counted

NESTING_LIMIT = 64


class Margins(NamedTuple):
    """The trivia of a block or a module: what stands before its start, and after its last op."""

    before: Trivia | None
    after: Trivia | None
    aliases: tuple[tuple[Trivia | None, str, Any], ...] = ()


class Parser(Cursor):
    table: ClassVar[Table]
    notation: ClassVar[Notation]
    pattern: ClassVar[re.Pattern[str]]
    families: ClassVar[Collection[str]] = ()  # What may follow a `#` without being an alias.

    def __init__(self, source: Source) -> None:
        super().__init__(source, self.pattern)
        self.values: dict[str, Value] = {}  # By token, so with the `%`.
        self.scopes: list[dict[str, tuple[Value | None, int]]] = [{}]  # What each name hid; where.
        self.labels: dict[str, tuple[Block, int]] = {}
        self.aliases: dict[str, tuple[Trivia | None, str, Any]] = {}
        self.first = 0  # The first token of the op being read.
        self.depth = 0
        self.signature: Region | None = None  # A region whose scope is open before its `{`.
        self.signature_only: list[str] = []  # Names in its scope that the region must not see.
        self.deferred: list[tuple[Value, int]] = []  # Arguments that the next region defines.
        self.siblings: dict[str, Value] = {}  # Values that types may name ahead of their scope.

    def type(self) -> Type:
        raise NotImplementedError

    def tagged(self) -> Any:
        """An attribute that starts with `#`."""
        raise self.unexpected("an attribute")

    def module(self) -> Module:
        header = self._header()
        module = Module((), self.source)
        while token := self.peek():
            if token[0] == "#":
                self._alias()
            else:
                module.ops.append(self.op())
        module.trivia = Margins(header, self.trivia(), tuple(self.aliases.values()))
        return module

    def op(self) -> Op:
        tokens = self.tokens
        trivia = self.trivia()
        self.first = first = self.at
        named = []
        token = tokens[first]
        if token[:1] == "%":
            if tokens[first + 1] == "=" and len(token) > 1:  # Most ops.
                named.append(Value(UNTYPED, token[1:]))
                self.at += 2
            else:
                while not named or self.accept(","):
                    named.append(Value(UNTYPED, self.value_name()))
                self.expect("=")
        kind = self.table.get(tokens[self.at])
        if kind is None or kind.format is None:
            kind = self.kind()
        self.at += 1
        format = self.notation[kind]
        op = Op(kind, (), (), format.defaults.copy())
        op.trivia = trivia
        op.results = named
        for value in named:
            value.op = op
        for step in format.steps:
            step(self, op)
        if self.signature is not None:
            self.close_signature()
        if named and named[-1].type is UNTYPED:
            self.first = first
            self.set_types(op, ())
        self.finish(op, first)
        for value in named:
            self.define(value, first)
            first += 2
        return op

    def finish(self, op: Op, first: int) -> None:
        """Give an op its span, and the comments that stood inside its text."""
        if self.tokens[self.at] == "loc" and self.tokens[self.at + 1] == "(":
            self._skip_location()
        if self.next_comment < self.at:
            self._hoist_comments(op)
        start = self.ends[first] - len(self.tokens[first])
        op.span = tuple.__new__(Span, (self.source, start, self.ends[self.at - 1]))

    def kind(self) -> OpKind:
        """The row that the next token names, which may be in a dialect not yet loaded."""
        name = self.peek()
        if not is_word(name):
            raise self.unexpected("an op name" if self.at > self.first else "an op")
        kind = self.table.find(name)
        if kind is None or kind.format is None:
            raise self.unknown_op(name)
        return kind

    def unknown_op(self, name: str) -> SourceError:
        known = [kind.name for kind in self.table.rows() if kind.format is not None]
        return self.error("PARSE/006", f"unknown op '{name}'{suggestion(name, known)}")

    def set_types(self, op: Op, types: Sequence[Type]) -> None:
        if len(types) != len(op.results):
            gives = counted(len(types), "result")
            message = f"{op.name} gives {gives} here, but the text names {len(op.results)}"
            raise self.error("PARSE/009", message, self.first)
        for result, type in zip(op.results, types):  # noqa: B905 - the lengths were just compared
            result.type = type

    # Values and scopes

    def value_name(self) -> str:
        return self.named("%", "a value such as %name")

    def value(self) -> Value:
        value = self.values.get(self.tokens[self.at])
        if value is None:
            raise self.undefined(f"%{self.value_name()}", self.span(self.at - 1))
        self.at += 1
        return value

    def undefined(self, name: str, span: Span) -> SourceError:
        message = f"{name} is not defined here{suggestion(name, self.values)}"
        return SourceError("PARSE/001", message, span)

    def define(self, value: Value, at: int, name: str | None = None) -> None:
        """Bring a value into scope, by default under the name that token number `at` spells."""
        name, scope = name or self.tokens[at], self.scopes[-1]
        if name in scope:
            note = ("the first definition is here", self.span(scope[name][1]))
            raise SourceError("PARSE/002", f"{name} is already defined", self.span(at), [note])
        scope[name] = self.values.get(name), at
        self.values[name] = value

    def close_scope(self) -> None:
        for name, (hidden, _) in self.scopes.pop().items():
            if hidden is None:
                del self.values[name]
            else:
                self.values[name] = hidden

    def open_signature(self, region: Region) -> None:
        """Start the scope of `region` early, so that the rest of the op sees its arguments."""
        self.close_signature()
        self.signature, self.signature_only = region, []
        self.scopes.append({})

    def close_signature(self) -> None:
        if self.signature is not None:
            self.signature = None
            self.close_scope()

    def arguments(self) -> list[Value]:
        """`(%name: type, ...)`. A type may name an argument that comes later in the list."""
        self.foresee()
        args = self.sequence("(", self.argument, ")")
        self.siblings = {}
        return args

    def foresee(self) -> None:
        """Let types name each `%name:` of the parenthesized list that starts here."""
        tokens, depth = self.tokens, 0
        for at in range(self.at, len(tokens) - 1):
            depth += (tokens[at] == "(") - (tokens[at] == ")")
            if depth <= 0:
                break
            if tokens[at + 1] == ":" and tokens[at][:1] == "%":
                self.siblings[tokens[at]] = Value(UNTYPED, tokens[at][1:])

    def argument(self) -> Value:
        at = self.at
        if self.peek()[:1] != "%":
            return Value(self.type())
        name = self.value_name()
        self.expect(":")
        value = self.siblings.get(self.tokens[at]) or Value(UNTYPED, name)
        value.type = self.type()
        self.define(value, at)
        return value

    def annotation(self, value: Value) -> None:
        """The type of `value`, written again."""
        at = self.at
        type = self.type()
        if type is not value.type and type != value.type:
            raise self.mismatch(value, type, at)

    def mismatch(self, value: Value, written: Type, at: int) -> SourceError:
        message = f"the text says {written}, but {value} has type {value.type}"
        if str(written) == str(value.type):
            message += ", which names another value of the same name"
        span = value.op.span if value.op else None
        notes = [(f"{value} is defined here", span)] if span else []
        return SourceError("TYPE/001", message, self.span(at), notes)

    # Regions

    def region(self, op: Op, terminator: OpKind | None = None) -> None:
        """`{ ... }`. A block that lacks a terminator gets the given one."""
        region = self.open_region(op)
        outer, self.labels = self.labels, {}
        block, before = region.entry, None
        if self.peek()[:1] == "^":
            before = self.trivia()
            block.label = self.named("^", "a label")
            self.labels[block.label] = block, self.at - 1
            if self.accept("("):
                self.expect(")")
            self.expect(":")
        tokens = self.tokens
        while True:
            while (token := tokens[self.at]) != "}" and token[:1] != "^":
                if not token:
                    raise self.unexpected(f"'}}' to close the region of {op.name}")
                block.ops.append(self.op())
            self.end_block(block, before, terminator)
            if token == "}":
                break
            before = self.trivia()
            block = self._next_block()
            region.blocks.append(block)
        for label, (block, at) in self.labels.items():
            if block.label is None:
                known = [f"^{block.label}" for block in region.blocks if block.label]
                message = f"this region has no block ^{label}{suggestion(f'^{label}', known)}"
                raise self.error("PARSE/032", message, at)
        self.labels = outer
        self.close_region()

    def open_region(self, op: Op) -> Region:
        """Read the `{` and define the entry block's arguments."""
        self.expect("{")
        self.descend()
        region, self.signature = self.signature, None
        if region is None:
            region = Region(Block([value for value, _ in self.deferred]))
            op.regions = [*op.regions, region]
            self.scopes.append({})
        else:
            for name in self.signature_only:
                del self.values[name], self.scopes[-1][name]
        for value, at in self.deferred:
            self.define(value, at)
        self.deferred = []
        if len(op.regions) == 1 and self.next_comment < self.at:
            self._hoist_comments(op)
        return region

    def end_block(self, block: Block, before: Trivia | None, terminator: OpKind | None) -> None:
        if terminator and not (block.ops and block.ops[-1].kind.effect == "terminator"):
            block.ops.append(Op(terminator, span=self.span(self.at)))
        after = self.trivia() if self.peek() == "}" else None
        if before or after:
            block.trivia = Margins(before, after)

    def close_region(self) -> None:
        self.expect("}")
        self.close_scope()
        self.depth -= 1

    def descend(self) -> None:
        self.depth += 1
        if self.depth > NESTING_LIMIT:
            message = f"the nesting here is deeper than the limit of {NESTING_LIMIT} levels"
            raise self.error("LIMIT/001", message, self.at - 1)

    def label(self) -> Block:
        at = self.at
        return self.labels.setdefault(self.named("^", "a label such as ^name"), (Block(), at))[0]

    def _next_block(self) -> Block:
        block = self.label()
        if block.label is not None:
            raise self.error("PARSE/033", f"^{block.label} is already defined", self.at - 1)
        block.label = self.peek(-1)[1:]
        if self.peek() == "(":
            block.args = self.arguments()
        self.expect(":")
        return block

    # Attributes

    def symbol(self) -> str:
        return self.named("@", "a symbol such as @name")

    def number(self, wanted: str = "a number", kind: Any = object) -> Any:
        token = self.peek()
        number = read_number(token)
        if number is None and token.removeprefix("-")[:1].isdigit():
            code = "PARSE/016" if "." in token else "PARSE/015"
            raise self.unexpected(f"{wanted} that is well formed and fits 64 signed bits", code)
        if number is None or not isinstance(number, kind):
            raise self.unexpected(wanted)
        self.at += 1
        return number

    def integer(self) -> Any:
        return self.number("an integer", int)

    def index(self) -> Any:
        if self.tokens[self.at][:1] == "%":
            return self.value()
        return self.number("an integer or a value", int)

    def literal(self) -> Any:
        if self.peek() in ("true", "false"):
            return self.word() == "true"
        return self.tagged() if self.peek()[:1] == "#" else self.number("a number, true or false")

    def string(self) -> str:
        token = self.peek()
        if token[:1] != '"' or len(token) == 1:
            raise self.unexpected("a quoted string")
        string = read_string(token)
        if string is None:
            raise self.unexpected("a string with only JSON's escapes", "PARSE/023")
        self.at += 1
        return string

    def blob(self) -> bytes:
        self.expect("bytes", "(")
        digits = self.string()
        if len(digits) % 2 or digits.strip("0123456789abcdefABCDEF"):
            self.at -= 1
            raise self.unexpected("two hexadecimal digits for each byte")
        self.expect(")")
        return bytes.fromhex(digits)

    def attribute(self, bare: Callable[[str], str] = str) -> Any:
        """A value whose kind only its spelling tells. A bare word becomes a `bare`."""
        token = self.peek()
        if token in ("[", "{"):
            self.descend()
            nested = self.dictionary() if token == "{" else self.sequence("[", self.attribute, "]")
            self.depth -= 1
            return nested if token == "{" else tuple(nested)
        if token[:1] == '"':
            return self.string()
        if token[:1] == "@":
            return Symbol(self.symbol())
        if token == "bytes" and self.peek(1) == "(":
            return self.blob()
        if is_word(token) and token not in ("true", "false", "inf", "nan"):
            return bare(self.word())
        return self.literal()

    def dictionary(self, item: Any = None, brackets: str = "{}") -> dict[str, Any]:
        """`{key = value, ...}`, sorted by key. `item` takes the key and reads the value."""
        entries: dict[str, Any] = {}

        def entry() -> None:
            key = self.word("a key")
            if key in entries:
                raise self.error("PARSE/020", f"the key '{key}' is given twice", self.at - 1)
            self.expect("=")
            entries[key] = item(key) if item else self.attribute()

        self.sequence(brackets[0], entry, brackets[1])
        return dict(sorted(entries.items()))

    # What only the text has

    def _header(self) -> Trivia | None:
        """Take the comments that start on line 1, if a blank line follows them."""
        match = re.match(r"(?:[ \t]*//.*\n)+[ \t\r]*\n", self.gaps[0])
        if match is None:
            return None
        self.gaps[0] = self.gaps[0][match.end() :]
        return Trivia(False, tuple(comment_lines(match[0])))

    def _alias(self) -> None:
        at = self.at
        name = self.named("#", "an alias")
        if name in self.aliases or name in self.families:
            raise self.error("PARSE/014", f"#{name} is already defined", at)
        self.expect("=")
        value = self.tagged()
        self.aliases[name] = Trivia(False, self.comments(self.at - 1)), name, value

    def _hoist_comments(self, op: Op) -> None:
        blank, comments = op.trivia or (False, ())
        op.trivia = Trivia(blank, comments + self.comments(self.at - 1))

    def _skip_location(self) -> None:
        self.at += 2
        depth = 1
        while depth:
            if self.peek() in ("", "{", "}", "="):
                raise self.unexpected("')' to close the location")
            depth += (self.peek() == "(") - (self.peek() == ")")
            self.at += 1


UNTYPED = Type()  # Stands in until the text gives a value's type.
