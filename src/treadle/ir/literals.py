"""Attribute values that remember how they were written, and the spelling of plain ones."""

from __future__ import annotations

import re

_ESCAPES = {
    '"': '\\"',
    "\\": "\\\\",
    "\b": "\\b",
    "\f": "\\f",
    "\n": "\\n",
    "\r": "\\r",
    "\t": "\\t",
}
_QUOTED = {code: f"\\u{code:04X}" for code in range(32)} | str.maketrans(_ESCAPES)
_FLOAT = r"-?(?:inf|nan|[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)"
_HEX_FLOAT = r"-?0[xX][0-9a-fA-F]+(?:\.[0-9a-fA-F]*)?[pP][+-]?[0-9]+"


class Float(float):
    """A float literal with its author's spelling."""

    __slots__ = ("text",)
    text: str


class Word(str):
    """A bare word, where a quoted string could stand as well."""

    __slots__ = ()


class Symbol(str):
    """A symbol's name without the `@`, where a quoted string could stand as well."""

    __slots__ = ()


def read_number(text: str) -> int | float | None:
    """The number that a token spells, or None if it spells none that fits 64 bits."""
    digits = text.removeprefix("-")
    try:
        if digits.isdecimal() and digits.isascii():
            integer = int(text)
        elif re.fullmatch(_FLOAT, text):
            return _spelled(float(text), text)
        elif re.fullmatch(r"0[xX][0-9a-fA-F]+", digits):
            integer = int(text, 16)
        else:
            return _spelled(float.fromhex(text), text) if re.fullmatch(_HEX_FLOAT, text) else None
    except (ValueError, OverflowError):
        return None
    return integer if -(2**63) <= integer < 2**63 else None


def read_string(text: str) -> str | None:
    """The text of a quoted token, or None if an escape is not one of JSON's."""
    if "\\" not in text:
        return text[1:-1]
    import json

    try:
        string: str = json.loads(text, strict=False)
        string.encode()  # Refuses half of a surrogate pair.
    except ValueError:
        return None
    return string


def float_text(number: float) -> str:
    """A spelling that tells any two floats apart, NaNs included."""
    if isinstance(number, Float):
        return number.text
    if number == number:
        return float.__repr__(number)
    import struct

    sign, bits = divmod(int.from_bytes(struct.pack(">d", number)), 2**63)
    return "-" * sign + ("nan" if bits == 0x7FF8 << 48 else f"nan({bits:#x})")


def string_text(string: str) -> str:
    return f'"{string.translate(_QUOTED)}"'


def _spelled(value: float, text: str) -> Float:
    number = Float(value)
    number.text = text
    return number
