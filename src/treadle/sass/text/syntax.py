"""MLIR's syntax, as far as this dialect has it: generic ops, `module`, `cf.br` and `cf.cond_br`.

A construct is a row of patterns. They are matched as one, which is fast, and only after a failure
one by one, to say where the text went wrong and what was wanted there. An op that is laid out
as the printer does it is only cut into pieces, as a `Line`, since most need no more reading.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from treadle.support.errors import SourceError
from treadle.support.source import Source, Span

_T = TypeVar("_T")
_ID = r"[\w$.-]++"
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_USE = rf"%{_ID}(?:#\d{{1,6}})?"
_USES = rf"(?:{_USE}(?:\s*+,\s*+{_USE})*+)?"
_TYPE = rf"!?{_ID}"
_TYPES = rf"(?:{_TYPE}(?:\s*+,\s*+{_TYPE})*+)?"
_LOCATION = rf'(?:\s*+loc\((?:[^()"]++|{_STRING}|\((?:[^()"]++|{_STRING})*+\))*+\))?'
_VALUE = rf"{_STRING}|#?{_ID}<[^<>]*+>|\[[^\]]*+\]|{_ID}(?:\s*+:\s*+{_ID})?"
_ENTRIES = rf"(?:\s*+{_ID}\s*+=\s*+(?:{_VALUE})\s*+(?:,|(?=\}})))*+\s*+"
_RESULT = rf"%{_ID}(?::\d{{1,4}})?"
_ARG = rf"%{_ID}\s*+:\s*+{_TYPE}{_LOCATION}"
_EDGE = rf"\^({_ID})(?:\s*+\(\s*+({_USES})\s*+:\s*+{_TYPES}\s*+\))?"

_ENTRY = re.compile(rf"({_ID})\s*+=\s*+({_VALUE})")
ARGS = re.compile(rf"%({_ID})\s*+:\s*+({_TYPE})")
NAMES = re.compile(r"[^\s,%^()]+")
_SPACE = re.compile(r"(?:\s++|#loc\w*\s*=[^\n]*)*+")


class _Rule:
    """`parts` are patterns, each with what to ask for if it fails. Space may come between them."""

    def __init__(self, *parts: tuple[str, str]) -> None:
        self.parts = parts
        self.match = re.compile(r"\s*+".join(pattern for pattern, _ in parts)).match


_END_OF_ENTRIES = "an attribute as `name = value`, a comma or '}'"
_SIGNATURE = (
    (
        rf"(?::\s*+(?P<types>\(\s*+{_TYPES}\s*+\)\s*+->\s*+(?:\(\s*+{_TYPES}\s*+\)|{_TYPE}))|(?!:))",
        "types, as in `: (!sass.reg) -> !sass.pred`",
    ),
    (_LOCATION, ""),
)
_ATTRIBUTES = (
    (rf"(?:\{{(?P<attrs>{_ENTRIES}))?", ""),
    (r"(?(attrs)\})", _END_OF_ENTRIES),
)
_PROPERTIES = (
    (rf"(?:<\{{(?P<properties>{_ENTRIES})|(?!<))", "'<{'"),
    (r"(?(properties)\}>)", _END_OF_ENTRIES),
)
_OP = _Rule(
    (rf"(?P<results>{_RESULT}(?:\s*+,\s*+{_RESULT})*+)?", ""),
    (r"(?(results)=)", "'='"),
    (r'"(?P<name>[^"\n]*+)"', "an op's name in double quotes"),
    (r"\(", "'('"),
    (rf"(?P<operands>{_USES})", ""),
    (r"\)", "a value such as %R4_10, a comma or ')'"),
    (r"(?:\[(?P<successors>[^\]]*+)\])?", ""),
    *_PROPERTIES,
    *_ATTRIBUTES,
    *_SIGNATURE,
)
_PRINTED_NAMES = r"%\w++(?:, %\w++)*+"
_LINE = re.compile(
    rf'\s*+((?:({_PRINTED_NAMES}) = )?("[^"\n]*+"\()({_PRINTED_NAMES})?'
    r'\) \{at = (0x[0-9a-f]{1,15})((?:, guard = "[!\w]++")?, operands = "[^"\\\n]*+")'
    r", sched = (#sass\.sched<[^<>]*+>), raw = #sass\.raw<0x([0-9a-f]{16}), 0x([0-9a-f]{16})>\}"
    r" : (\([^()\n]*+\) -> (?:![\w.]++|\([^()\n]*+\))))(?=\n\s*+[%\"c])",
    re.ASCII,
)
# Its groups: the op, results, name, operands, at, guard and operands, sched, raw's halves, types.
Line = re.Match[str]
_BR = _Rule((r"cf\.br", ""), (_EDGE, "a block such as ^bb1"), (_LOCATION, ""))
_COND_BR = _Rule(
    (r"cf\.cond_br", ""),
    (rf"({_USE})", "a condition"),
    (",", "','"),
    (_EDGE, "a block such as ^bb1"),
    (",", "','"),
    (_EDGE, "a block such as ^bb1"),
    (_LOCATION, ""),
)
_BLOCK = _Rule(
    (rf"\^({_ID})", "a block's name"),
    (rf"(?:\(\s*+(?P<args>(?:{_ARG}\s*+,?\s*+)*+))?", ""),
    (r"(?(args)\))", "an argument such as `%R4: !sass.reg`, or ')'"),
    (":", "':'"),
)
_MODULE = _Rule(
    (r"(?:builtin\.)?module(?:\s++@\w+)?(?:\s++attributes)?", ""), *_ATTRIBUTES, (r"\{", "'{'")
)
_OPENING = _Rule(
    (r'"(?P<name>sass\.func|builtin\.module)"', '"sass.func"'),
    (r"\(\s*+\)", "'()'"),
    *_PROPERTIES,
    (r"\(\s*+\{", "'({'"),
)
_CLOSING = _Rule((r"\}\s*+\)", "'})'"), *_ATTRIBUTES, *_SIGNATURE)
_BRACE = _Rule((r"\}", "'}'"), (_LOCATION, ""))


class Statement(NamedTuple):
    """An op as written. Each of `attrs` is still text."""

    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    attrs: dict[str, str]
    types: str | None
    span: Span

    def fault(self, problem: str, near: str = "") -> SourceError:
        """An error at the first place in this op that has the text `near`."""
        source, start, end = self.span
        found = re.compile(rf"(?<![\w.]){re.escape(near)}(?!\w)").search(source.text, start, end)
        span = Span(source, *found.span()) if near and found else self.span
        return SourceError("SASS/001", problem, span)

    def read(self, key: str, reader: Callable[[str], _T]) -> _T | None:
        text = self.attrs.get(key)
        try:
            return None if text is None else reader(text)
        except ValueError as wanted:
            raise self.fault(f"found {text} for {key}, wanted {wanted}", key) from None

    def allow(self, keys: Collection[str]) -> None:
        for key in self.attrs:
            if key not in keys:
                has = ", ".join(keys) or "none"
                raise self.fault(f"{self.name} has no attribute {key!r}; it has {has}", key)


class WrittenBlock(NamedTuple):
    """`head` has the block's name as its own, and the arguments as its results."""

    head: Statement
    types: list[str]
    statements: list[Statement | Line]


class Parser:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = _without_comments(source.text)
        self.at = 0

    def _peek(self, *starts: str) -> bool:
        self.at = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
        return self.text.startswith(starts, self.at)

    def _take(self, rule: _Rule) -> re.Match[str]:
        found = rule.match(self.text, self.at)
        if not found:
            pattern = ""
            for part, wanted in rule.parts:
                before = re.compile(pattern).match(self.text, self.at)
                pattern += part + r"\s*+"
                if before and not re.compile(pattern).match(self.text, self.at):
                    raise self._unexpected(before.end(), wanted)
        assert found
        self.at = found.end()
        return found

    def _unexpected(self, at: int, wanted: str) -> SourceError:
        token = re.compile(r"[\w.%^!#]{1,40}|\S").match(self.text, at)
        found = repr(token[0]) if token else "the end of the file"
        span = Span(self.source, at, token.end() if token else at)
        return SourceError("SASS/001", f"found {found}, wanted {wanted}", span)

    def _head(self, name: str, start: int, attrs: str | None) -> Statement:
        head = Statement(name, [], [], [], {}, None, Span(self.source, start, self.at))
        _add_entries(head, attrs or "")
        return head

    def module(self) -> tuple[Statement, list[tuple[Statement, list[WrittenBlock]]]]:
        """The module's head, and each function's with its blocks."""
        head, closing = self._head("module", 0, None), None
        if self._peek("module", "builtin.module"):
            head, closing = self._head("module", self.at, self._take(_MODULE)["attrs"]), _BRACE
        elif self._peek('"builtin.module"'):
            head, closing = self._head("module", self._take(_OPENING).start(), None), _CLOSING
        functions = []
        while not self._peek("}") and self.at < len(self.text):
            functions.append(self._function())
        if closing:
            _add_entries(head, self._take(closing).groupdict().get("attrs") or "")
        if self._peek("") and self.at < len(self.text):
            raise self._unexpected(self.at, "the end of the file")
        return head, functions

    def _function(self) -> tuple[Statement, list[WrittenBlock]]:
        head = self._head("sass.func", self.at, self._take(_OPENING)["properties"])
        blocks = []
        if not self._peek("^"):
            blocks.append(WrittenBlock(self._head("", self.at, None), [], self._statements()))
        while self._peek("^"):
            found = self._take(_BLOCK)
            block = self._head(found[1], found.start(), None)
            args = ARGS.findall(found["args"] or "")
            block.results.extend(name for name, _ in args)
            blocks.append(WrittenBlock(block, [type for _, type in args], self._statements()))
        _add_entries(head, self._take(_CLOSING)["attrs"] or "")
        return head, blocks

    def _statements(self) -> list[Statement | Line]:
        statements: list[Statement | Line] = []
        while True:
            while line := _LINE.match(self.text, self.at):
                statements.append(line)
                self.at = line.end()
            if self._peek("^", "}"):
                return statements
            statements.append(
                self._branch() if self.text.startswith("cf.", self.at) else self._op()
            )

    def in_full(self, written: Statement | Line) -> Statement:
        """For use once the module is read."""
        if isinstance(written, Statement):
            return written
        self.at = written.start(1)
        return self._op()

    def _op(self) -> Statement:
        found, names = self._take(_OP), NAMES.findall
        results, name, operands, successors, properties, attrs, types = found.groups("")
        span = Span(self.source, *found.span())
        statement = Statement(
            name, names(results), names(operands), names(successors), {}, types or None, span
        )
        _add_entries(statement, f"{properties} {attrs}" if properties else attrs)
        if ":" in results:
            statement.results[:] = [one for each in statement.results for one in _pack(each)]
        return statement

    def _branch(self) -> Statement:
        """The groups of its rule are the condition, then each block with its values."""
        is_conditional = self.text.startswith("cf.c", self.at)
        if not self.text.startswith(("cf.br", "cf.cond_br"), self.at):
            raise self._unexpected(self.at, "cf.br or cf.cond_br")
        found = self._take(_COND_BR if is_conditional else _BR)
        groups = found.groups("")
        edges = groups[is_conditional:]
        operands = NAMES.findall(" ".join(groups[:is_conditional] + edges[1::2]))
        name, span = "cf.cond_br" if is_conditional else "cf.br", Span(self.source, *found.span())
        return Statement(name, [], operands, list(edges[::2]), {}, None, span)


def _add_entries(statement: Statement, text: str) -> None:
    entries, attrs = _ENTRY.findall(text), statement.attrs
    before = len(attrs)
    attrs.update(entries)
    if len(attrs) < before + len(entries):
        raise statement.fault("an attribute is given twice")


def _pack(result: str) -> list[str]:
    """`%7:2` stands for `%7#0` and `%7#1`."""
    name, _, count = result.partition(":")
    return [f"{name}#{at}" for at in range(int(count))] if count else [name]


def _without_comments(text: str) -> str:
    """Spaces stand in their place, so that offsets stay."""
    pieces, done = [], 0
    code = re.compile(rf'(?:[^"/\n]++|{_STRING}|/(?!/))*+(//.*)?')
    at = text.find("//")
    while at >= 0:
        line = code.match(text, text.rfind("\n", 0, at) + 1)
        if line and line[1]:
            pieces += [text[done : line.start(1)], " " * len(line[1])]
            done = line.end()
        at = text.find("\n", at)
        at = text.find("//", at) if at >= 0 else at
    return "".join([*pieces, text[done:]])
