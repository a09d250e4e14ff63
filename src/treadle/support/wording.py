"""Counts and lists as messages spell them."""

from __future__ import annotations

from collections.abc import Iterable


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or f'{noun}s'}"


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """`a`, `a and b`, or `a, b and c`, each word once."""
    *others, last = list(dict.fromkeys(words)) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def no_such_kernel(path: str, name: object, names: Iterable[str]) -> str:
    """The message for a name that is not among a file's kernels."""
    from difflib import get_close_matches

    names = list(names)
    close = [each for each in names if str(name) in each] or get_close_matches(str(name), names, 1)
    first = ", ".join(names[:8]) + ", and more" * (len(names) > 8)
    hint = f"did you mean '{close[0]}'?" if close else f"it has {first or 'none'}"
    return f"{path}: error: no kernel is named {name!r}; {hint}"
