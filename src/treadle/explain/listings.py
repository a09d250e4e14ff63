"""The text of a stage that was made while tracing, as lines that know where they came from."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence

from treadle.explain.account import Line
from treadle.support.origins import MARK, Origins
from treadle.support.source import Span

SpanOf = Callable[[str, int], Span | None]  # From the file and the line of a debug location.

_LOCATION = re.compile(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.MULTILINE)
_ATTACHED = re.compile(r",? !dbg (!\d+)")
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s.*"(.*)"', re.MULTILINE)
_LOC = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")
_DEBUG_SECTIONS = re.compile(r"^\s*\.section\s+\.debug_", re.MULTILINE)
_DEBUG_ONLY = re.compile(r"\s*(\.file\s|\.cfi_|(\.L|\$L__)(tmp|func_begin)\d+:)")
_FUNCTION_END = re.compile(r"(\.L|\$L__)func_end")


def marked_lines(text: str, origins: Origins) -> list[Line]:
    """A line that closes a region, such as `}`, has no mark."""
    lines = []
    for line in text.rstrip("\n").split("\n"):
        before, number, after = line.split(MARK, 2) if MARK in line else (line, "0", "")
        lines.append(Line(before + after, origins.spans[int(number)]))
    return lines


def llvm_lines(text: str, origins: Origins) -> list[Line]:
    spans = {node: origins.spans[int(number)] for node, number in _LOCATION.findall(text)}
    lines = []
    for line in text.rstrip("\n").split("\n"):
        if not line.startswith("!"):
            attached = _ATTACHED.search(line)
            lines.append(Line(_ATTACHED.sub("", line), attached and spans.get(attached[1])))
    return lines


def by_number(origins: Origins) -> SpanOf:
    """For code from LLVM text that was made while tracing."""
    return lambda _, line: origins.spans[line]


def by_line(source: Sequence[Line], pattern: str) -> SpanOf:
    """For code that another compiler made of `source`, in a file whose name fits a pattern."""
    spans = {number: line.span for number, line in enumerate(source, 1)}
    return lambda path, line: (
        spans.get(line) if re.fullmatch(pattern, os.path.basename(path)) else None
    )


def assembly_lines(text: str, span_of: SpanOf) -> list[Line]:
    """For assembly or PTX with `.loc` directives."""
    files = dict(_FILE.findall(text))
    lines, span = [], None
    for line in _DEBUG_SECTIONS.split(text, maxsplit=1)[0].rstrip("\n").split("\n"):
        if found := _LOC.match(line):
            span = span_of(files.get(found[1], ""), int(found[2]))
        elif _FUNCTION_END.match(line):
            span = None
        elif not _DEBUG_ONLY.match(line):
            is_instruction = line[:1].isspace() and line.lstrip()[:1] not in ("", *".#;/")
            lines.append(Line(line.expandtabs(), span if is_instruction else None))
    return lines
