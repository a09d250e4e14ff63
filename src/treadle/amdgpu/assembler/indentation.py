"""Puts back the indentation of a metadata block that lost it, as one pasted from a page has.

The names of the keys settle the nesting. Only `.name` and unknown keys can belong to either an
argument or a kernel, and those go by the keys that follow them.
"""

from __future__ import annotations

import re

from treadle.amdgpu.assembler.lines import as_written, text_of
from treadle.amdgpu.objects.metadata import ARGUMENT_KEYS, KERNEL_KEYS
from treadle.support.source import Span

# The column of a key at each level.
_ROOT, _KERNEL, _ARGUMENT = 0, 4, 8
_LEVELS = dict.fromkeys(KERNEL_KEYS, _KERNEL) | dict.fromkeys(ARGUMENT_KEYS, _ARGUMENT)
del _LEVELS[".name"]
_ENTRY = re.compile(r"(-\s+)?(?:([\w.]+):(?:\s+|$))?(.*)")


def indented(lines: list[Span]) -> str:
    """The block as YAML, line for line."""
    texts = [text_of(line) for line in lines]
    margins = [_margin(line) for line in lines]
    least = min(margins, key=len, default="")
    if any("\t" in margin[len(least) :] for margin in margins) or _is_flat(margins, texts):
        return "\n".join(_nested(texts))
    return "\n".join(
        " " * (len(margin) - len(least)) + text for margin, text in zip(margins, texts, strict=True)
    )


def _is_flat(margins: list[str], texts: list[str]) -> bool:
    """Whether a key inside a kernel stands no deeper than the dash that opens the first one."""
    dash = None
    for margin, text in zip(margins, texts, strict=True):
        if not text.startswith(("-", ".")):
            dash = -1 if text.startswith("amdhsa.kernels") else None
        elif dash == -1:
            dash = len(margin)
        elif dash is not None and len(margin) <= dash and text.partition(":")[0] in _LEVELS:
            return True
    return False


def _margin(line: Span) -> str:
    line = line if line.start else as_written(line)
    return line.source.text[line.source.text.rfind("\n", 0, line.start) + 1 : line.start]


def _nested(texts: list[str]) -> list[str]:
    entries = [match.groups("") for text in texts if (match := _ENTRY.match(text))]
    symbols = {value.strip("'\"") for _, key, value in entries if key == ".symbol"}
    coming, ahead = [], _ROOT
    for _, key, _ in reversed(entries):
        ahead = _LEVELS.get(key, ahead) if key.startswith(".") else _ROOT
        coming.append(ahead)
    lines, level, list_level = [], _ROOT, _ROOT
    for (dash, key, value), ahead in zip(entries, reversed(coming), strict=True):
        if not key:
            lines.append(" " * (list_level + 2) + ("- " if dash else "  ") + value)
            continue
        is_kernel_name = value.strip("'\"").removeprefix("!str ") + ".kd" in symbols
        if not key.startswith("."):
            level = _ROOT
        elif key in _LEVELS:
            level = _LEVELS[key]
        elif level != _ARGUMENT or dash:
            level = _ARGUMENT if dash and ahead == _ARGUMENT else _KERNEL
        elif ahead != _ARGUMENT and (key != ".name" or is_kernel_name):
            level = _KERNEL
        if not value:
            list_level = level
        lines.append(("- " if dash else "").rjust(level) + f"{key}: {value}")
    return lines
