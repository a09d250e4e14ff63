"""Source text and positions in it. Lines and columns are worked out only when asked for."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

_PAGE = 1024  # Characters between the places whose line numbers are kept.
_AROUND = 200  # Characters that are shown on each side of a place in a very long line.


class Source:
    """A named text. `path` is what messages print; it need not exist on disk."""

    __slots__ = ("_lines", "path", "text")

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        self._lines: list[int] | None = None

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of a character, both counted from 1."""
        text, (page, within) = self.text, divmod(offset, _PAGE)
        if self._lines is None:
            counts = (text.count("\n", at, at + _PAGE) for at in range(0, len(text), _PAGE))
            self._lines = list(accumulate(counts, initial=1))
        before = self._lines[min(page, len(self._lines) - 1)]
        line = before + text.count("\n", offset - within, offset)
        return line, offset - text.rfind("\n", 0, offset)


class Span(NamedTuple):
    """The characters `start` up to `end` of a source."""

    source: Source
    start: int
    end: int

    def __str__(self) -> str:
        line, column = self.source.position(self.start)
        return f"{self.source.path}:{line}:{column}"

    def excerpt(self) -> str:
        """The span's first line, with a caret under the span."""
        text = self.source.text
        begin = text.rfind("\n", 0, self.start) + 1
        end = text.find("\n", begin)
        line = text[begin : None if end < 0 else end]
        column = self.start - begin
        if len(line) > 2 * _AROUND:
            before, after = line[:column], line[column:]
            before = "..." * (column > _AROUND) + before[-_AROUND:]
            line, column = before + after[:_AROUND] + "..." * (len(after) > _AROUND), len(before)
        indent = "".join(c if c == "\t" else " " for c in line[:column])
        width = min(self.end - self.start, len(line) - column)
        return f"{line}\n{indent}^{'~' * (width - 1)}"
