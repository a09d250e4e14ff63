"""Numbers as operands: which are inline constants, and what bits the others put in the literal."""

from __future__ import annotations

import math
import struct
from functools import cache
from typing import NamedTuple

WORD = 0xFFFFFFFF
INTEGERS = {128 + n: n for n in range(65)} | {192 + n: -n for n in range(1, 17)}
FLOATS = dict(enumerate((0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0), 240))
INVERSE_TWO_PI = 248
# Bits of exponent and of fraction, and the hardware's 1/(2 pi).
_FORMATS = {
    "f16": (5, 10, 0x3118),
    "bf16": (8, 7, 0x3E22),
    "f32": (8, 23, 0x3E22F983),
    "f64": (11, 52, 0x3FC45F306DC9C882),
}


class Kind(NamedTuple):
    """How an operand reads constants."""

    format: str
    """Of a float that is written there."""
    width: int
    """How many bits an integer may have."""
    compared: int
    """How many bits are compared with the inline constants."""


KINDS = {
    "32": Kind("f32", 32, 32),
    "i16": Kind("f32", 16, 32),
    "f16": Kind("f16", 16, 16),
    "bf16": Kind("bf16", 16, 16),
    "v2f16": Kind("f16", 32, 32),
    "v2bf16": Kind("bf16", 32, 32),
    "splat": Kind("f16", 32, 32),
    "i64": Kind("f64", 64, 64),
    "f64": Kind("f64", 64, 64),
}


def float_bits(value: float, format: str) -> int | None:
    """Round to nearest even. None if the value overflows, or underflows inexactly."""
    if format == "f64":
        return int.from_bytes(struct.pack("<d", value), "little")
    if format == "bf16" and value == 0.15915494:
        return _FORMATS[format][2]  # The inline constant is truncated, not rounded.
    if math.isinf(value):
        return None
    exponent_bits, fraction_bits, _ = _FORMATS[format]
    sign = (math.copysign(1, value) < 0) << exponent_bits + fraction_bits
    lowest = 2 - (1 << exponent_bits - 1)
    exponent = max(math.frexp(value)[1] - 1, lowest) if value else lowest
    scaled = math.ldexp(abs(value), fraction_bits - exponent)
    bits = (exponent - lowest << fraction_bits) + round(scaled)
    biased = bits >> fraction_bits
    lost = biased >= (1 << exponent_bits) - 1 or (biased == 0 and bits != scaled)
    return None if lost else sign | bits


@cache
def inline_bits(kind: str) -> dict[int, int]:
    """The bits of each inline constant, by its code."""
    format, _, compared = KINDS[kind]
    floats = {code: float_bits(value, format) or 0 for code, value in FLOATS.items()}
    floats[INVERSE_TWO_PI] = _FORMATS[format][2]
    if kind == "splat":
        floats = {code: bits * 0x10001 for code, bits in floats.items()}
    return {code: value & (1 << compared) - 1 for code, value in INTEGERS.items()} | floats


@cache
def inline_codes(kind: str) -> dict[int, int]:
    """The code of each inline constant, by its bits."""
    return {bits: code for code, bits in inline_bits(kind).items()}


def inline_text(code: int, kind: str) -> str:
    if code == INVERSE_TWO_PI:
        return "0.15915494309189532" if KINDS[kind].width == 64 else "0.15915494"
    return str(INTEGERS[code] if code in INTEGERS else FLOATS[code])


def fits(value: int, width: int) -> bool:
    """As a signed or as an unsigned number."""
    return -(1 << width - 1) <= value < 1 << width


def signed(value: int, width: int) -> int:
    return value - (value >> width - 1 << width)


def encode(value: int | float, kind: str) -> tuple[int | None, int | None]:
    """A number's inline code and its literal word, each None where there is none."""
    format, width, compared = KINDS[kind]
    if isinstance(value, float):
        bits = float_bits(value, format)
        if bits is None or (kind == "i16" and float_bits(value, "f16") is None):
            return None, None
        literal = {"f64": bits >> 32, "i64": None}.get(kind, bits)
    elif fits(value, width):
        bits = value & (1 << compared) - 1
        literal = bits & WORD if fits(value, 32) else None
    else:
        return None, None
    codes = inline_codes(kind)
    if kind == "f64" and literal is not None and bits not in codes:
        bits = literal << 32  # The literal is the top half.
    return codes.get(bits), literal
