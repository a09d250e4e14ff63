"""Float formats and roundings. Formats narrower than f32 live in LLVM as integers.

LLVM's own conversions of them flush denormals, round twice or call compiler-rt on some targets.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from treadle.codegen.builder import Lanes
from treadle.codegen.shuffles import piecewise
from treadle.loom.types import BF16, F8E4M3, F8E5M2, F16, Scalar


class Format(NamedTuple):
    """`limit` and `nan` are codes without a sign: what an overflow gives, and the quiet NaN."""

    fraction: int
    bias: int
    limit: int
    nan: int


NARROW = {
    F16: Format(10, 15, 0x7C00, 0x7E00),
    BF16: Format(7, 127, 0x7F80, 0x7FC0),
    F8E5M2: Format(2, 15, 0x7C, 0x7E),
    F8E4M3: Format(3, 7, 0x7E, 0x7F),
}
FRACTION = {32: 23, 64: 52}


def encode(value: float, type: Scalar) -> int:
    """The code of a number in a narrow format, rounded to nearest even."""
    fraction, bias, limit, nan = NARROW[type]
    sign = (math.copysign(1.0, value) < 0) << type.bits - 1
    if not math.isfinite(value):
        return sign | (nan if math.isnan(value) else limit)
    exponent = math.frexp(max(abs(value), 2.0 ** (1 - bias)))[1] - 1
    units = round(math.ldexp(abs(value), fraction - exponent))
    return sign | min((exponent + bias - 1 << fraction) + units, limit)


def widen(code: Lanes, type: Scalar) -> Lanes:
    """A float of any type as an LLVM `float` or `double`."""
    if type not in NARROW:
        return code
    if type is BF16:
        return (code.resize(32, False) << 16).as_float()
    if type is F8E5M2:
        return widen(code.resize(16, False) << 8, F16)
    if code.function.traits.half_conversions and code.known is None:
        if type is F16:
            return _fence(_converted(code.cast("bitcast", "half"), "fpext", "float"))
        # Moved to f16's fields, an f8E4M3 is its own value over 256, denormals included.
        moved = (code.resize(16) << 7) & 0xBF80
        return widen((moved & 0x3F80).eq(0x3F80).select(moved | 0x7E00, moved), F16) * 256.0
    fraction, bias, limit, _ = NARROW[type]
    wide = code.resize(32)
    magnitude = wide & (1 << type.bits - 1) - 1
    moved = magnitude << 23 - fraction
    normal = moved + (127 - bias << 23)
    denormal = ((normal + (1 << 23)).as_float() - 2.0 ** (1 - bias)).bits()
    special = magnitude >= limit if type is F16 else magnitude > limit
    finite = (magnitude < 1 << fraction).select(denormal, normal)
    return (special.select(moved | 0x7F800000, finite) | wide & 1 << 31).as_float()


def narrow(value: Lanes, type: Scalar) -> Lanes:
    """An LLVM `float` or `double` as a float of any type, rounded once."""
    if type not in NARROW:
        return value.resize(type.bits)
    if value.width == 64:
        value = _round_to_odd(value)
    if type is F16 and value.function.traits.half_conversions:
        return _converted(_fence(value), "fptrunc", "half").bits()
    if type is BF16 and value.function.traits.bfloat_conversion:
        return value.cast("fptrunc", "bfloat").cast("bitcast", "i16")
    fraction, bias, limit, nan = NARROW[type]
    dropped = 23 - fraction

    def rounded(bits: Lanes, offset: int) -> Lanes:
        return (bits + (offset + (1 << dropped - 1) - 1) + (bits.lshr(dropped) & 1)).lshr(dropped)

    if type is BF16:
        return value.is_nan().select(nan, rounded(value.bits(), 0)).resize(16)
    size = abs(value)
    # Adding a float whose last place is the least denormal leaves the code in the low bits.
    anchor = size.like(2.0 ** (1 - bias + dropped))
    denormal = (size + anchor).bits() - anchor.bits()
    normal = rounded(size.bits(), bias - 127 << 23).at_most(limit)
    code = value.is_nan().select(nan, (size < 2.0 ** (1 - bias)).select(denormal, normal))
    return (code | value.bits().lshr(32 - type.bits) & 1 << type.bits - 1).resize(type.bits)


def _converted(value: Lanes, how: str, element: str) -> Lanes:
    """LLVM's AMD back end aborts where it joins a load or store to a cast of 5 to 7 halves."""
    piece = 1 if value.function.traits.gpu and 4 < value.length < 8 else value.length
    return piecewise(lambda part: part.cast(how, element), [value], piece)


def _fence(value: Lanes) -> Lanes:
    """Keeps LLVM from moving the arithmetic beside a conversion into f16, which a GPU has."""
    return value if value.function.traits.gpu else value.intrinsic("arithmetic.fence")


def _round_to_odd(value: Lanes) -> Lanes:
    """An f32 that any narrower format rounds as it would round the f64 `value`."""
    nearest = value.resize(32)
    back = nearest.resize(64)
    toward_zero = nearest.bits() + (abs(back) > abs(value)).resize(32)
    return (toward_zero | back.compare("one", value).resize(32, False)).as_float()


def integral(value: Lanes, mode: str) -> Lanes:
    """`floor`, `ceil`, `trunc`, `roundeven` or `round`, with no call to libm."""
    whole = 2.0 ** FRACTION[value.width]
    if mode == "round":  # The float just below a half, so that the sum never rounds up wrongly.
        return integral(value + value.like(0.5 - 0.25 / whole).copysign(value), "trunc")
    if value.function.traits.rounding:
        return value.intrinsic(mode)
    size = abs(value)
    result = (size < whole).select(size + whole - whole, size)
    if mode == "trunc":
        result = (result > size).select(result - 1.0, result)
    result = result.copysign(value)
    if mode == "floor":
        return (result > value).select(result - 1.0, result)
    if mode == "ceil":
        return (result < value).select(result + 1.0, result).copysign(value)
    return result


def extremum(a: Lanes, b: Lanes, greater: bool, nan_wins: bool, no_nans: bool = False) -> Lanes:
    """The lesser or greater of two floats. Where NaN wins, -0 is also below +0."""
    pick = Lanes.at_least if greater else Lanes.at_most
    if a.known is not None:
        a, b = b, a
    constant = b.known is not None and not math.isnan(b.known)
    if not nan_wins and a.function.traits.gpu:
        return a.intrinsic("maximumnum" if greater else "minimumnum", b)
    if not nan_wins:
        return pick(b, a) if no_nans or constant else b.is_nan().select(a, pick(b, a))
    if a.function.traits.ieee_minimum:
        return a.intrinsic("maximum" if greater else "minimum", b)
    if constant and abs(b.known or 0.0) > 1e-30:  # Not a zero, even once it is rounded to f32.
        return pick(a, b)
    # The two orders differ only on zeros and NaN, and a NaN stays one when bits are set in it.
    one, other = pick(a, b).bits(), pick(b, a).bits()
    if not greater:
        return (one | other).as_float()
    both = one & other
    return (both if no_nans else both | a.compare("uno", b).resize(a.width)).as_float()
