"""All that a page says of one kernel, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from treadle.ir.core import Op
from treadle.support.source import Span

Rows = Sequence[tuple[str, str]]


class Line(NamedTuple):
    text: str
    span: Span | None


class Stage(NamedTuple):
    title: str
    lines: list[Line]


class Note(NamedTuple):
    """A decision and its reason. `topic` is a word or two, such as `fused` or `checked`."""

    topic: str
    text: str
    spans: tuple[Span, ...]


class Roofline(NamedTuple):
    """One run beside this machine's limits. Rates are per second.

    `bandwidth` is that of a copy which moves as many bytes, so it is a cache's for a small run.
    """

    sample: str
    seconds: float
    operations: int
    size: int
    peak: float
    bandwidth: float

    @property
    def shortest(self) -> float:
        """The time at the nearer limit."""
        return max(self.operations / self.peak, self.size / self.bandwidth)


class Account(NamedTuple):
    """`roofline` may instead say why there is none."""

    name: str
    target: str
    stages: Sequence[Stage]
    notes: Sequence[Note]
    resources: Rows
    roofline: Roofline | str


def note(topic: str, text: str, *ops: Op) -> Note:
    return Note(topic, text, tuple(dict.fromkeys(op.span for op in ops if op.span)))
