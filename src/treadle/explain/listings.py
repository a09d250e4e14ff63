"""The text of a stage that was made while tracing, as lines that know where they came from."""

from __future__ import annotations

import re

from treadle.explain.account import Line
from treadle.support.origins import MARK, Origins

_LOCATION = re.compile(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.MULTILINE)
_ATTACHED = re.compile(r",? !dbg (!\d+)")
_LOC = re.compile(r"\s*\.loc\s+\d+\s+(\d+)")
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


def assembly_lines(text: str, origins: Origins) -> list[Line]:
    """For assembly or PTX whose `.loc` directives have the numbers of `origins` as their lines."""
    lines, span = [], None
    for line in text.rstrip("\n").split("\n"):
        if found := _LOC.match(line):
            span = origins.spans[int(found[1])]
        elif _FUNCTION_END.match(line):
            span = None
        elif not _DEBUG_ONLY.match(line):
            is_instruction = line[:1].isspace() and line.lstrip()[:1] not in ("", *".#;/")
            lines.append(Line(line.expandtabs(), span if is_instruction else None))
    return lines
