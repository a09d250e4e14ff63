"""Decides which lines are assembled: macros, repetition, conditions and included files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from treadle.amdgpu.assembler.lines import (
    NAME,
    STRING,
    Expanded,
    Uncommented,
    limit_error,
    name_of,
    operands,
    shown,
    string_of,
    suggestion,
    symbol_error,
    syntax_error,
    text_of,
    trimmed,
)
from treadle.amdgpu.assembler.program import Program
from treadle.support.files import read_source
from treadle.support.source import Span

MAX_DEPTH = 100
MAX_LINES = 500_000
MAX_LINE_LENGTH = 65_536
_LINE_LENGTH = 100  # A longer line counts as several.

_WORD = re.compile(rf"(?:(?:{NAME}|\d+)\s*:\s*)*([^\s,(]*)\s*")
_PARAMETER = re.compile(rf"([\w.$]+)(?::(req|vararg))?(?:\s*=\s*({STRING}|[^\s,]*))?\s*,?\s*")
_REFERENCE = re.compile(r"\\(\(\)|[@+]|[\w$]+)")
_KEYWORD = re.compile(r"([\w.$]+)\s*=(?!=)\s*(.*)")
# A blank parts two arguments, unless an operator stands next to it.
_OPERATOR = r"[-+~*/%=|^&!<>]"
_ARGUMENT_PIECE = re.compile(rf"{STRING}|\s*,\s*|\s*{_OPERATOR}+\s*|\s+|\w+|.")
_SIGNS: dict[str, Callable[[int], bool]] = {
    ".if": lambda n: n != 0,
    ".ifne": lambda n: n != 0,
    ".ifeq": lambda n: n == 0,
    ".ifgt": lambda n: n > 0,
    ".ifge": lambda n: n >= 0,
    ".iflt": lambda n: n < 0,
    ".ifle": lambda n: n <= 0,
}
_DENIALS = {".ifndef": ".ifdef", ".ifnotdef": ".ifdef", ".ifnb": ".ifb", ".ifnc": ".ifc"}
_DENIALS[".ifnes"] = ".ifeqs"
_CONDITIONS = {*_SIGNS, *_DENIALS, *_DENIALS.values()}
_LOOPS = {".rept", ".rep", ".irp", ".irpc"}


class Macro(NamedTuple):
    """`parameters` maps each name to its qualifier and its default. `uses` is for `\\+`."""

    parameters: dict[str, tuple[str, str]]
    body: list[Span]
    uses: Iterator[int]


class Frame(NamedTuple):
    """Lines still to come, the line that asked for them, and the `.if`s that are open there."""

    lines: Iterator[Span]
    call: Span | None
    conditions: list[Span]


class Reader:
    """Gives the lines to assemble. Each of `directives` takes its line and its operands."""

    def __init__(self, source: Uncommented, program: Program, folders: Sequence[str]) -> None:
        self.program = program
        self.folders = folders
        self.frames = [Frame(iter(source.lines()), None, [])]
        self.macros: dict[str, Macro] = {}
        self.files: list[str] = []
        self.expansions = 0
        self.allowance = MAX_LINES
        self.directives: dict[str, Callable[[Span, Span], None]] = {
            ".macro": self._define,
            ".purgem": self._purge,
            ".exitm": self._exit,
            ".rept": self._repeat,
            ".rep": self._repeat,
            ".irp": partial(self._repeat_with, _arguments),
            ".irpc": partial(self._repeat_with, lambda span: list(text_of(span).strip('"'))),
            ".else": self._end_branch,
            ".elseif": self._end_branch,
            ".endif": self._end_condition,
            ".include": self._include,
            ".end": lambda line, rest: self.frames.clear(),
            **{word: partial(self._condition, word) for word in _CONDITIONS},
        }

    def __iter__(self) -> Iterator[Span]:
        while self.frames:
            frame = self.frames[-1]
            line = next(frame.lines, None)
            if line is not None:
                yield line
            elif frame.conditions:
                raise syntax_error("this has no .endif", frame.conditions[-1])
            else:
                self.frames.pop()

    def calls(self) -> list[Span]:
        """The lines that led to the current one, innermost first. A long chain keeps its ends."""
        calls = list(dict.fromkeys(frame.call for frame in self.frames[::-1] if frame.call))
        return calls[:3] + calls[3:][-1:]

    def block(self, opening: Span, openers: set[str], *closers: str) -> list[Span]:
        """Takes the lines up to the closer that matches `opening`."""
        body: list[Span] = []
        depth = 0
        for line in self.frames[-1].lines:
            word, rest = _split(line)
            depth += (word in openers) - (word in closers)
            if depth < 0:
                labels = trimmed(
                    line.source, line.start, line.source.text.rfind(".", 0, rest.start)
                )
                return [*body, labels] if labels.start < labels.end else body
            body.append(line)
        raise syntax_error(f"this has no {closers[0]}", opening)

    def expand(self, name: str, line: Span, rest: Span) -> None:
        macro = self.macros[name]
        values = _bind(name, macro, rest)
        values |= {"@": str(self.expansions), "+": str(next(macro.uses))}
        self.expansions += 1
        self._push(self._substituted(macro.body, values, line), line, len(macro.body))

    def find(self, operand: Span) -> str:
        """A file that the source names: beside it, in the working folder, or in an -I folder."""
        name = os.fsdecode(string_of(operand))
        for folder in (os.path.dirname(operand.source.path), "", *self.folders):
            if os.path.isfile(path := os.path.join(folder, name)):
                self.files.append(path)
                return path
        raise syntax_error(f"cannot find the file {name!r}; name its folder with -I", operand)

    def _push(self, lines: Iterator[Span], call: Span, count: int) -> None:
        if len(self.frames) > MAX_DEPTH:
            message = f"macros, loops and includes nest deeper than the limit of {MAX_DEPTH}"
            raise limit_error(f"{message}; end the recursion with .if", call)
        self._spend(count + 1, call)
        self.frames.append(Frame(lines, call, []))

    def _spend(self, lines: int, call: Span) -> None:
        self.allowance -= lines
        if self.allowance < 0:
            raise limit_error(f"this expands past the limit of {MAX_LINES:,} lines", call)

    def _substituted(
        self, body: list[Span], values: Mapping[str, str], call: Span
    ) -> Iterator[Span]:
        length = 0

        def value(match: re.Match[str]) -> str:
            nonlocal length
            text = "" if match[1] == "()" else values.get(match[1], match[0])
            length += len(text)
            if length > MAX_LINE_LENGTH:
                message = f"this expands past the limit of {MAX_LINE_LENGTH:,} characters a line"
                raise limit_error(message, call)
            return text

        for line in body:
            text, length = text_of(line), line.end - line.start
            if "\\" in text:
                text = _REFERENCE.sub(value, text).strip()
                line = Span(Expanded(text, line), 0, len(text))
            self._spend(length // _LINE_LENGTH, call)
            if text:
                yield line

    def _define(self, line: Span, rest: Span) -> None:
        text, at = rest.source.text, rest.start
        words: list[tuple[str, ...]] = []
        while at < rest.end or not words:
            match = _PARAMETER.match(text, at, rest.end)
            if not match:
                place = Span(rest.source, at, rest.end)
                raise syntax_error(f"found {shown(place)}, wanted a name", place)
            words.append(match.groups(""))
            at = match.end()
        name = words[0][0]
        if name in self.macros:
            raise symbol_error(f"the macro {name} exists; remove it first with .purgem", rest)
        parameters = {word: (kind, default.strip('"')) for word, kind, default in words[1:]}
        body = self.block(line, {".macro"}, ".endm", ".endmacro")
        self.macros[name] = Macro(parameters, body, iter(range(MAX_LINES + 1)))

    def _purge(self, line: Span, rest: Span) -> None:
        name = name_of(rest)
        if self.macros.pop(name, None) is None:
            raise symbol_error(f"there is no macro {name}{suggestion(name, self.macros)}", rest)

    def _exit(self, line: Span, rest: Span) -> None:
        if len(self.frames) == 1:
            raise syntax_error(".exitm is outside any macro", line)
        self.frames.pop()

    def _repeat(self, line: Span, rest: Span) -> None:
        count = self.program.number(rest, 0)
        body = self.block(line, _LOOPS, ".endr")
        turns = (self._substituted(body, {"+": str(turn)}, line) for turn in range(count))
        self._push((each for turn in turns for each in turn), line, count * max(len(body), 1))

    def _repeat_with(self, split: Callable[[Span], list[str]], line: Span, rest: Span) -> None:
        match = re.compile(r"([\w.$]+)\s*(?:,|$)\s*").match(rest.source.text, rest.start, rest.end)
        if not match:
            raise syntax_error(f"found {shown(rest)}, wanted NAME, VALUES", rest)
        items = split(Span(rest.source, match.end(), rest.end)) or [""]
        body = self.block(line, _LOOPS, ".endr")
        turns = (
            self._substituted(body, {match[1]: item, "@": str(self.expansions)}, line)
            for item in items
        )
        self._push((each for turn in turns for each in turn), line, len(items) * len(body))

    def _include(self, line: Span, rest: Span) -> None:
        lines = Uncommented(read_source(self.find(rest))).lines()
        self._push(iter(lines), line, len(lines))

    def _condition(self, word: str, line: Span, rest: Span) -> None:
        while word != ".else" and not self._holds(word, rest):
            word, rest = self._skip_branch(line)
            if word == ".endif":
                return
        self.frames[-1].conditions.append(line)

    def _holds(self, word: str, rest: Span) -> bool:
        if word in _DENIALS:
            return not self._holds(_DENIALS[word], rest)
        if word == ".ifdef":
            return name_of(rest) in self.program.values
        if word == ".ifb":
            return rest.start == rest.end
        if word in (".ifc", ".ifeqs"):
            first, second = operands(rest, 2, 2, "two texts to compare")
            return text_of(first) == text_of(second)
        return _SIGNS.get(word, bool)(self.program.number(rest))

    def _skip_branch(self, opening: Span) -> tuple[str, Span]:
        depth = 0
        for line in self.frames[-1].lines:
            word, rest = _split(line)
            if not depth and word in (".else", ".elseif", ".endif"):
                return word, rest
            depth += (word in _CONDITIONS) - (word == ".endif")
        raise syntax_error("this has no .endif", opening)

    def _end_branch(self, line: Span, rest: Span) -> None:
        self._end_condition(line, rest)
        while self._skip_branch(line)[0] != ".endif":
            pass

    def _end_condition(self, line: Span, rest: Span) -> None:
        if not self.frames[-1].conditions:
            raise syntax_error("this has no .if before it", line)
        self.frames[-1].conditions.pop()


def _split(line: Span) -> tuple[str, Span]:
    """A line's first word after its labels, and what follows that."""
    match = _WORD.match(line.source.text, line.start, line.end)
    assert match
    return match[1].lower(), Span(line.source, match.end(), line.end)


def _argument_spans(span: Span) -> list[Span]:
    source, start, end = span
    spans, depth = [], 0
    for piece in _ARGUMENT_PIECE.finditer(source.text, start, end):
        depth += (piece[0] in "([") - (piece[0] in ")]")
        if not depth and piece[0].strip() in ("", ","):
            spans.append(Span(source, start, piece.start()))
            start = piece.end()
    return [*spans, Span(source, start, end)] if spans or start < end else []


def _bare(argument: str) -> str:
    return argument[1:-1] if re.fullmatch(STRING, argument) else argument


def _arguments(span: Span) -> list[str]:
    return [_bare(text_of(argument)) for argument in _argument_spans(span)]


def _bind(name: str, macro: Macro, rest: Span) -> dict[str, str]:
    values: dict[str, str] = {}
    unnamed = iter(macro.parameters)
    form = f"{name} {', '.join(macro.parameters)}".strip()
    for span in _argument_spans(rest):
        keyword = _KEYWORD.fullmatch(text_of(span))
        parameter, text = keyword.groups() if keyword else (next(unnamed, ""), text_of(span))
        if parameter not in macro.parameters:
            raise syntax_error(f"the macro has no such parameter; it is {form}", span)
        if macro.parameters[parameter][0] == "vararg":
            values[parameter] = text + text_of(Span(rest.source, span.end, rest.end))
            break
        values[parameter] = _bare(text)
    for parameter, (kind, default) in macro.parameters.items():
        values[parameter] = values.get(parameter) or default
        if kind == "req" and not values[parameter]:
            raise syntax_error(f"{parameter} needs a value; the macro is {form}", rest)
    return values
