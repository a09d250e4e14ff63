"""Source text and positions in it. Lines and columns are worked out only when asked for."""

from __future__ import annotations

from typing import NamedTuple


class Source:
    """A named text. `path` is what messages print; it need not exist on disk."""

    __slots__ = ("path", "text")

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of a character, both counted from 1."""
        return self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset)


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
        line = text[begin:].partition("\n")[0]
        column = self.start - begin
        indent = "".join(c if c == "\t" else " " for c in line[:column])
        width = min(self.end - self.start, len(line) - column)
        return f"{line}\n{indent}^{'~' * (width - 1)}"
