"""Every error that a user can cause. Any other exception is a bug in Treadle."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.support.source import Span


class Error(Exception):
    """Wrong input or a failed run. The message is complete and fit to print."""


class SourceError(Error):
    """A fault at a place in a source file, with a stable `DOMAIN/NNN` code."""

    def __init__(
        self,
        code: str,
        message: str,
        span: Span | None,
        notes: Sequence[tuple[str, Span | None]] = (),
    ) -> None:
        super().__init__(code, message, span, notes)
        self.code = code
        self.message = message
        self.span = span
        self.notes = notes

    def __str__(self) -> str:
        parts = [_located(f"error: {_shortened(self.message)} [{self.code}]", self.span)]
        parts += [_located(f"note: {text}", span) for text, span in self.notes]
        return "\n".join(parts)


class Unsupported(SourceError):
    """Valid source that this device or target cannot run. The message names the construct."""

    def __init__(self, message: str, span: Span | None) -> None:
        super().__init__("UNSUPPORTED/001", message, span)


class KernelError(SourceError):
    """A fault while a kernel runs, such as an access out of bounds."""


def _shortened(message: str) -> str:
    """A message may quote a word of the source, which may be of any length."""
    return message if len(message) < 5000 else f"{message[:1000]} ... {message[-1000:]}"


def _located(text: str, span: Span | None) -> str:
    return text if span is None else f"{span}: {text}\n{span.excerpt()}"
