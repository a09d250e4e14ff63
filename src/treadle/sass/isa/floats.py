"""Float immediates: between a double's bits, the narrower formats' bits and nvdisasm's spelling.

A format is named by its `struct` code: "e", "f" or "d". bf16 is the upper half of "f".
"""

from __future__ import annotations

import struct

_MANTISSA = {"e": 10, "f": 23, "d": 52}
_SIZE = {"e": 2, "f": 4, "d": 8}
_INFINITY = 0x7FF << 52
_QUIET = 1 << 51
_PAYLOAD = (1 << 52) - 1
_NAMED = {"INF": _INFINITY, "QNAN": _INFINITY | _QUIET, "SNAN": _INFINITY | _QUIET >> 1}

PATTERN = r"[+-]?(?:INF|[QS]NAN(?:\(0x[0-9a-f]{16}\))?|\d+(?:\.\d*)?(?:e[+-]?\d+)?)"


def widen(bits: int, format: str) -> int:
    """The double that equals `bits`. A NaN keeps its payload."""
    size, mantissa = _SIZE[format], _MANTISSA[format]
    (value,) = struct.unpack(">" + format, bits.to_bytes(size))
    if value == value:
        return int.from_bytes(struct.pack(">d", value))
    return bits >> 8 * size - 1 << 63 | _INFINITY | bits << 52 - mantissa & _PAYLOAD


def narrow(double: int, format: str) -> int | None:
    """The bits that equal `double` in this format, or None if none do."""
    size, mantissa = _SIZE[format], _MANTISSA[format]
    (value,) = struct.unpack(">d", double.to_bytes(8))
    if value == value:
        try:
            bits = int.from_bytes(struct.pack(">" + format, value))
        except OverflowError:
            return None
    else:
        exponent = (1 << 8 * size - 1) - (1 << mantissa)
        bits = double >> 63 << 8 * size - 1 | exponent | (double & _PAYLOAD) >> 52 - mantissa
    return bits if widen(bits, format) == double else None


def spell(double: int, complete: bool = False) -> str:
    """nvdisasm's spelling, trailing space included. `complete` adds a NaN's payload."""
    sign = "+-"[double >> 63]
    if double & _INFINITY != _INFINITY:
        (value,) = struct.unpack(">d", double.to_bytes(8))
        if double == 1 << 63:
            return "-0.0 "
        return f"{value:.20e}" if abs(value) >= 1e9 else f"{value:.20g}"
    name = "INF" if not double & _PAYLOAD else "QNAN" if double & _QUIET else "SNAN"
    if complete and double & _INFINITY | double & _PAYLOAD != _NAMED[name]:
        return f"{sign}{name}({double:#018x}) "
    return f"{sign}{name} "


def read(text: str) -> int:
    """The double that a match of `PATTERN` spells."""
    name, _, payload = text.lstrip("+-").partition("(")
    if payload:
        return int(payload[:-1], 16)
    if name in _NAMED:
        return (text[0] == "-") << 63 | _NAMED[name]
    return int.from_bytes(struct.pack(">d", float(text)))
