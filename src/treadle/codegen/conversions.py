"""Between integers and floats: one rounding, saturation, and no lane at a time."""

from __future__ import annotations

from treadle.codegen.builder import FLOATS, Lanes
from treadle.codegen.floats import FRACTION, NARROW, integral, narrow
from treadle.loom.types import BF16, Scalar

# An integer below 2^51 in size, added to this f64, lands in the low bits of the sum.
ANCHOR = 1.5 * 2.0**52


def small_to_double(value: Lanes) -> Lanes:
    """An i64 below 2^51 in size as an f64."""
    anchor = value.function.constant("double", value.length, ANCHOR)
    return (value + anchor.bits()).as_float() - anchor


def small_to_integer(value: Lanes) -> Lanes:
    """A whole f64 below 2^51 in size as an i64."""
    return (value + ANCHOR).bits() - value.like(ANCHOR).bits()


def to_float(value: Lanes, type: Scalar, signed: bool) -> Lanes:
    opcode = "sitofp" if signed else "uitofp"
    if value.width < 32:
        return narrow(value.resize(32, signed).cast("sitofp", FLOATS[max(type.bits, 32)]), type)
    # An integer that f32 cannot hold overflows f16 and f8 whichever way it rounds.
    direct = type is not BF16
    if value.width == 32 or value.length == 1 or value.function.traits.wide_conversions:
        if direct:
            return narrow(
                value.cast(opcode, "float" if type in NARROW else FLOATS[type.bits]), type
            )
        if value.width == 32:
            return narrow(value.cast(opcode, "double"), type)
    if type.bits < 64:  # Fold what f64 would round away into one bit that it keeps.
        large = (value + (1 << 53 if signed else 0)).lshr(54 if signed else 53).ne(0)
        value = large.select((value | (value & 0x7FF) + 0x7FF) & ~0x7FF, value)
    # Each half goes into the fraction of an f64. Only the last addition rounds.
    low = (value & 0xFFFFFFFF | 0x4330 << 48).as_float()
    high = (value.lshr(32) ^ (0x4530 << 48 | signed << 31)).as_float()
    return narrow(high - (2.0**84 + 2.0**52 + signed * 2.0**63) + low, type)


def to_integer(value: Lanes, width: int, signed: bool) -> Lanes:
    """Rounds an LLVM float toward zero. It saturates, and NaN gives 0."""
    function, element = value.function, f"i{width}"
    opcode = "fptosi" if signed else "fptoui"
    if function.traits.saturating_conversions and width >= 32:
        return function.call(element, value.length, f"llvm.{opcode}.sat", value)
    least, most = (-(1 << width - 1), (1 << width - 1) - 1) if signed else (0, (1 << width) - 1)
    raised = value.like(least).at_least(value)  # NaN becomes `least`.
    if width <= FRACTION[value.width]:
        result = raised.at_most(most).cast("fptosi" if width < 32 else opcode, "i32").resize(width)
    else:
        if width == 64 and value.length > 1 and not function.traits.wide_conversions:
            result = _by_halves(raised.resize(64))
        else:
            result = raised.cast(opcode, element)  # Poison only where the select passes it over.
        result = (value >= float(most + 1)).select(most, result)
    return value.is_nan().select(0, result) if signed else result


def _by_halves(value: Lanes) -> Lanes:
    whole = integral(value, "trunc")
    high = whole * 2.0**-32 + ANCHOR
    low = whole - (high - ANCHOR) * 2.0**32
    return (high.bits() << 32) + small_to_integer(low)
