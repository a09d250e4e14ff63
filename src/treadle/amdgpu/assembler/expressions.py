"""Parses an expression, and works out as much of it as the symbols so far allow."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Protocol

from treadle.amdgpu.assembler.lines import (
    NAME,
    limit_error,
    range_error,
    shown,
    suggestion,
    syntax_error,
    unescaped,
    unquoted,
)
from treadle.amdgpu.assembler.values import (
    BINARY,
    UNARY,
    Address,
    Known,
    Value,
    apply,
    binary,
    on_numbers,
    wrapped,
)
from treadle.amdgpu.objects import abi
from treadle.support.source import Span

MAX_NESTING = 100
SUFFIXES = {
    "@abs32@lo": abi.ABS32_LO,
    "@abs32@hi": abi.ABS32_HI,
    "@abs64": abi.ABS64,
    "@rel32@lo": abi.REL32_LO,
    "@rel32@hi": abi.REL32_HI,
    "@rel64": abi.REL64,
    "@gotpcrel": abi.GOTPCREL,
    "@gotpcrel32@lo": abi.GOTPCREL32_LO,
    "@gotpcrel32@hi": abi.GOTPCREL32_HI,
}
_TOKEN = re.compile(
    rf"(?P<label>\d+[bf](?![\w.]))|(?P<number>\d[\w.]*)|(?P<name>{NAME})|(?P<suffix>@[\w@]*)"
    r"|(?P<character>'(?:[^'\\]|\\.)')|<<|>>|<=|>=|==|!=|<>|&&|\|\||\S"
)
_NUMBER = re.compile(r"(?:(0x[0-9a-f]+|0b[01]+|[1-9][0-9]{0,30})|(0[0-7]*))u?l{0,2}", re.IGNORECASE)


class Scope(Protocol):
    functions: Mapping[str, tuple[int, Callable[..., int]]]

    def look_up(self, name: str, span: Span) -> Value: ...


def evaluate(span: Span, scope: Scope) -> Value:
    text = span.source.text[span.start : span.end]
    if len(text) < 10 and text.isascii() and text.isdigit() and (text == "0" or text[0] != "0"):
        return int(text)
    parser = _Parser(span, scope)
    value = parser.expression(0, 0)
    parser.expect("", "an operator")
    return value


class _Parser:
    def __init__(self, span: Span, scope: Scope) -> None:
        self.whole = span
        self.scope = scope
        self.tokens = _TOKEN.finditer(span.source.text, span.start, span.end)
        self.advance()

    def advance(self) -> None:
        match = next(self.tokens, None)
        self.text, self.kind = (match[0], match.lastgroup) if match else ("", None)
        self.span = Span(self.whole.source, *(match.span() if match else [self.whole.end] * 2))

    def expect(self, text: str, wanted: str) -> None:
        if self.text != text:
            raise syntax_error(f"found {shown(self.span)}, wanted {wanted}", self.span)
        self.advance()

    def expression(self, above: int, depth: int) -> Value:
        value = self.term(depth)
        while self.text in BINARY and BINARY[self.text][0] > above:
            symbol, span = self.text, self.span
            self.advance()
            right = self.expression(BINARY[symbol][0], depth + 1)
            value = apply(binary(symbol, span), (value, right), span)
        return value

    def term(self, depth: int) -> Value:
        text, kind, span = self.text, self.kind, self.span
        if depth > MAX_NESTING:
            raise limit_error(f"the expression nests deeper than the limit of {MAX_NESTING}", span)
        self.advance()
        if kind == "number":
            return _number(text, span)
        if kind == "character":
            return unescaped(text[1:-1])[0]
        if kind == "name" and self.text == "(":
            return self.call(text, span, depth)
        if kind in ("name", "label"):
            return self.suffixed(self.scope.look_up(unquoted(text), span))
        if text in UNARY:
            return apply(on_numbers(UNARY[text], span), (self.term(depth + 1),), span)
        if text != "(":
            raise syntax_error(f"found {shown(span)}, wanted a number or a symbol", span)
        value = self.expression(0, depth + 1)
        self.expect(")", "')'")
        return self.suffixed(value)

    def call(self, name: str, span: Span, depth: int) -> Value:
        if name not in self.scope.functions:
            hint = suggestion(name, self.scope.functions)
            raise syntax_error(f"there is no function {name}{hint}", span)
        count, function = self.scope.functions[name]
        inputs: list[Value] = []
        while not inputs or self.text == ",":
            self.advance()
            inputs.append(self.expression(0, depth + 1))
        self.expect(")", "',' or ')'")
        if count and count != len(inputs):
            raise syntax_error(f"found {len(inputs)} arguments of {name}, wanted {count}", span)
        return apply(on_numbers(function, span), inputs, span)

    def suffixed(self, value: Value) -> Value:
        suffix, span = self.text.lower(), self.span
        if self.kind != "suffix":
            return value
        if suffix not in SUFFIXES:
            raise syntax_error(f"unknown relocation {suffix}{suggestion(suffix, SUFFIXES)}", span)
        self.advance()
        type = SUFFIXES[suffix]

        def compute(known: Known) -> Known:
            if isinstance(known, Address):
                return known._replace(relocation=type)
            if type not in abi.ABSOLUTE:
                raise range_error(f"{suffix} needs a label, but this is the number {known}", span)
            return wrapped(int.from_bytes(abi.relocated(type, known), "little"))

        return apply(compute, (value,), span)


def _number(text: str, span: Span) -> int:
    match = _NUMBER.fullmatch(text)
    if not match:
        message = f"found {shown(span)}, wanted a whole number such as 10 or 0xa"
        if "." in text:
            message += "; a float stands alone as an operand or a macro's argument, with no suffix"
        raise syntax_error(message, span)
    number = int(match[1], 0) if match[1] else int(match[2], 8)
    if number >= 2**64:
        raise range_error("the number does not fit in 64 bits", span)
    return wrapped(number)
