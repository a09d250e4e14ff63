"""A cursor over one statement: names, punctuation, numbers, and the extent of an expression."""

from __future__ import annotations

import re
from collections.abc import Iterable

from treadle.amdgpu.isa.constants import signed
from treadle.amdgpu.isa.instruction import Evaluate
from treadle.support.errors import SourceError
from treadle.support.source import Span

SYNTAX = "ISA/001"
MNEMONIC = "ISA/002"
OPERAND = "ISA/003"
MODIFIER = "ISA/004"
RANGE = "ISA/005"
CONFLICT = "ISA/006"

_NAME = re.compile(r"[A-Za-z_][\w.$]*")
_INTEGER = re.compile(r"-?(?:0[xX][\da-fA-F]{1,16}|0|[1-9]\d{0,18})", re.ASCII)
_FLOAT = re.compile(
    r"(?:-\s*)?(?:0[xX](?:[\da-fA-F]{1,6}(?:\.[\da-fA-F]*)?|\.[\da-fA-F]+)[pP][-+]?\d{1,3}"
    r"|(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?![\w.$])",
    re.ASCII,
)
_TERM = re.compile(r"""[-+~!\s]*(?:[\w.$@]+|"[^"]*"|'\\?.'|(?=\())""")
_OPERATOR = re.compile(r"\s*(?:<<|>>|[<>=!]=|<>|&&|\|\||[-+*/%&|^<>!])")
_PARENTHESIS = re.compile(r"[()]")


class Reader:
    """`at` is an offset in the source's text, and never rests on white space."""

    def __init__(self, statement: Span, evaluate: Evaluate) -> None:
        self.source, self.at, self.end = statement
        self.text = self.source.text
        self.last = self.at
        """The end of what was last read."""
        self.evaluate = evaluate
        self.evaluated = False
        self.move(self.at)

    def move(self, to: int) -> None:
        self.last = to
        while to < self.end and self.text[to].isspace():
            to += 1
        self.at = to

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at, self.end):
            self.move(found.end())
        return found

    def sees(self, text: str) -> bool:
        return self.text.startswith(text, self.at, self.end)

    def take(self, text: str) -> bool:
        if found := self.text.startswith(text, self.at, self.end):
            self.move(self.at + len(text))
        return found

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise self.unexpected(f"`{text}`")

    def name(self) -> str | None:
        found = self.match(_NAME)
        return found[0] if found else None

    def choice(self, names: Iterable[str], what: str) -> str:
        start = self.at
        name = self.name()
        if name is None:
            raise self.unexpected(what)
        if name not in names:
            raise self.error(MODIFIER, f"`{name}` is not {what}{suggestion(name, names)}", start)
        return name

    def number(self, *, alone: bool = False) -> int | float | None:
        """A float, or an expression's value: None if it has none yet. `alone` ends the expression
        after its first term, as between the bars of an absolute value."""
        if found := self.match(_FLOAT):
            text = "".join(found[0].split())
            return float.fromhex(text) if "x" in text.lower() else float(text)
        start = self.at
        end = self._term(start)
        while not alone and (operator := _OPERATOR.match(self.text, end, self.end)):
            end = self._term(operator.end())
        self.move(end)
        if _INTEGER.fullmatch(self.text, start, end):
            value: int | None = int(self.text[start:end], 0)
        else:
            self.evaluated = True
            value = self.evaluate(Span(self.source, start, end))
        return None if value is None else signed(value & (1 << 64) - 1, 64)

    def _term(self, start: int) -> int:
        term = _TERM.match(self.text, start, self.end)
        if term is None:
            self.move(start)
            raise self.unexpected("an operand")
        if not self.text.startswith("(", term.end(), self.end):
            return term.end()
        depth = 0
        for parenthesis in _PARENTHESIS.finditer(self.text, term.end(), self.end):
            depth += 1 if parenthesis[0] == "(" else -1
            if depth == 0:
                return parenthesis.end()
        self.move(self.end)
        raise self.unexpected("`)`")

    def integer(self, what: str, least: int = -(1 << 63), most: int = 1 << 63) -> int:
        start = self.at
        value = self.number()
        if not isinstance(value, int):
            raise self.error(OPERAND, f"{what} must be an integer that is known here", start)
        if not least <= value <= most:
            raise self.error(RANGE, f"{what} must be from {least} to {most}, not {value}", start)
        return value

    def integers(self, what: str, most: int) -> list[int]:
        """A list in brackets."""
        self.expect("[")
        values = [self.integer(f"an element of {what}", 0, most)]
        while self.take(","):
            values.append(self.integer(f"an element of {what}", 0, most))
        self.expect("]")
        return values

    def span(self, start: int, end: int | None = None) -> Span:
        return Span(self.source, start, self.last if end is None else end)

    def error(self, code: str, message: str, start: int, end: int | None = None) -> SourceError:
        return SourceError(code, message, self.span(start, end))

    def unexpected(self, wanted: str) -> SourceError:
        rest = self.text[self.at : self.end].split()
        found = f"`{rest[0]}`" if rest else "the end of the line"
        return self.error(SYNTAX, f"expected {wanted}, found {found}", self.at, self.at + 1)


def suggestion(name: str, names: Iterable[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name, list(names), 1)
    return f"; did you mean `{close[0]}`?" if close else ""
