"""The front end's errors. One is raised with no place, and gets that of the nearest syntax."""

from __future__ import annotations

from treadle.support.errors import SourceError
from treadle.support.source import Span

SIGNATURE, SYNTAX, NAME, TYPE, SHAPE, ARGUMENT, CONTROL, EFFECT = (
    f"KERNEL/{number:03}" for number in range(1, 9)
)


def mistake(code: str, message: str) -> SourceError:
    return SourceError(code, message, None)


def place(error: SourceError, span: Span) -> None:
    """Gives an error a place, unless it has one."""
    if error.span is None:
        error.span = span
        error.args = (error.code, error.message, span, error.notes)


def note(error: SourceError, text: str, span: Span | None) -> None:
    error.notes = [*error.notes, (text, span)]
    error.args = (error.code, error.message, error.span, error.notes)
