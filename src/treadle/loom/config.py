"""Config values as users give them, and their conversion to the type that a file declares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from numbers import Integral, Real

from treadle.loom.integers import Facts
from treadle.loom.types import I1, OFFSET, Scalar
from treadle.support.errors import Error, SourceError
from treadle.support.files import read_source
from treadle.support.source import Span

# A string or comment that is never closed matches too, and is kept, so that it is scanned once.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"//[^\n]*|/\*(?s:.*?)\*/|({_STRING}|/\*(?s:.*))")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")


def parse_config(assignments: Sequence[str], files: Sequence[str]) -> dict[str, object]:
    """The values of `--config-file` and then `--config=key=value`; the last for a key wins.

    An assignment's value stays text until `convert` meets the type that it must have.
    """
    config: dict[str, object] = {}
    for path in files:
        config.update(_read_file(path))
    for assignment in assignments:
        key, _, value = (part.strip() for part in assignment.partition("="))
        key = key.removeprefix("@")
        if not key or not value:
            raise Error(f"error: --config takes key=value, but was given '{assignment}'")
        config[key] = value
    return config


def _read_file(path: str) -> dict[str, object]:
    import json

    source = read_source(path)
    text = source.text
    for pattern in (_COMMENT, _LAST_COMMA):  # Blanked, so that positions stay true.
        text = pattern.sub(lambda match: match[1] or " " * len(match[0]), text)
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        span = Span(source, error.pos, error.pos + 1)
        raise SourceError("CONFIG/001", f"this is not JSON: {error.msg}", span) from None
    except (RecursionError, ValueError):
        raise Error(f"{source.path}: error: a number is too long, or nesting too deep") from None
    if not isinstance(document, dict):
        raise Error(f"{source.path}: error: a config file must hold one JSON object")
    config: dict[str, object] = {}
    pending = list(reversed(document.items()))
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{key}.{inner}", item) for inner, item in reversed(value.items())]
        else:
            config[key.removeprefix("@")] = value
    return config


def convert(value: object, type: Scalar) -> int | float:
    """A Python number or its text as a literal of `type`. A ValueError says what was wanted."""
    if isinstance(value, str):
        value = _number(value.strip())
    if type is I1:
        if value not in (0, 1):
            raise ValueError("true or false")
        return bool(value)
    if type.family == "float":
        if isinstance(value, bool) or not isinstance(value, Real):
            raise ValueError("a number")
        try:
            return float(value)
        except OverflowError:
            raise ValueError("a number that f64 can hold") from None
    low, high, _ = Facts.unknown(type.bits)
    low = 0 if type is OFFSET else low
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError("an integer")
    if not low <= int(value) <= high:
        raise ValueError(f"an integer from {low} to {high}")
    return int(value)


def _number(text: str) -> int | float | None:
    """The value of one of Loom's literals."""
    if text in ("true", "false"):
        return text == "true"
    hexadecimal = "0x" in text.lower()
    try:
        return int(text, 16 if hexadecimal else 10)
    except ValueError:
        try:
            return float.fromhex(text) if hexadecimal else float(text)
        except (ValueError, OverflowError):
            return None
