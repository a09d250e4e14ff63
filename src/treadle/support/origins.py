"""Following source positions through the compiler's stages, for `treadle explain`.

Inside `tracing()`, whatever prints an op marks the line with the number of the op's span, and LLVM
gets that number as the line of its debug locations. Outside it, nothing changes.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from treadle.support.source import Span

MARK = "\x01"


class Origins:
    """`spans[number]` is the span with that number. Number 0 stands for no span."""

    def __init__(self) -> None:
        self.spans: list[Span | None] = [None]
        self._numbers: dict[Span | None, int] = {None: 0}

    def number(self, span: Span | None) -> int:
        if span not in self._numbers:
            self._numbers[span] = len(self.spans)
            self.spans.append(span)
        return self._numbers[span]

    def mark(self, span: Span | None) -> str:
        return f"{MARK}{self.number(span)}{MARK}"


_current: ContextVar[Origins | None] = ContextVar("origins", default=None)
current_origins = _current.get


@contextmanager
def tracing() -> Iterator[Origins]:
    token = _current.set(origins := Origins())
    try:
        yield origins
    finally:
        _current.reset(token)
