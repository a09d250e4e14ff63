"""log(x) as n ln(2) + log(1 + f) with 1 + f near 1, and the functions that are made of it."""

from __future__ import annotations

import math

from treadle.codegen.builder import Lanes
from treadle.codegen.math.basics import (
    bias,
    exact_product,
    exact_sum,
    fraction,
    least_normal,
    pieces,
    polynomial,
    times_sign,
    unless_tiny,
)


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """n and f with x = 2^n (1 + f) and 1 + f between sqrt(1/2) and sqrt(2).

    Where the logarithm is infinite or NaN so is n, and f is finite.
    """
    places = fraction(x)
    origin = x.like(2.0**places + bias(x))

    def unusual() -> list[Lanes]:
        small = x < least_normal(x)
        special = x.eq(0.0).select(math.inf, (x > 0.0).select(-x, math.nan))
        ordinary = small.select(origin + places, origin)
        finite = (x > 0.0) & (x < math.inf)
        return [small.select(x * 2.0**places, x), finite.select(ordinary, special)]

    # Adding one to the exponent makes infinities and NaN negative, and negative numbers stay so.
    outside = x.bits() + (1 << places) < 2 << places
    x, origin = x.function.choose(outside.any(), unusual, lambda: [x, origin], likely=False)
    start = x.like(math.sqrt(0.5)).bits()
    moved = x.bits() + (x.like(1.0).bits() - start)
    count = (moved.lshr(places) | x.like(2.0**places).bits()).as_float() - origin
    return count, ((moved & (1 << places) - 1) + start).as_float() - 1.0


def _excess(f: Lanes) -> tuple[Lanes, Lanes]:
    """Two factors of log(1 + f) - f."""
    if f.width == 32:
        return f * f, polynomial(f, "log1p")
    # log(1 + f) is 2 atanh(s) with s = f / (2 + f), and 2 s is f - s f.
    s = f / (f + 2.0)
    square = s * s
    return s, square.fma(polynomial(square, "atanh", factor=2.0), -f)


def log(x: Lanes) -> Lanes:
    count, f = _split(x)
    a, b = _excess(f)
    return count.fma(pieces(x, "ln2")[0], a.fma(b, f))


def _in_base(f: Lanes, factor: str) -> Lanes:
    high, low, _ = pieces(f, factor)
    a, b = _excess(f)
    return f.fma(high, (a * b).fma(high, f * low))


def log2(x: Lanes) -> Lanes:
    count, f = _split(x)
    return count + _in_base(f, "log2(e)")


def log10(x: Lanes) -> Lanes:
    count, f = _split(x)
    high, low, _ = pieces(x, "log10(2)")
    finite = count.at_least(-2048.0).at_most(2048.0)
    return count.fma(high, finite.fma(low, _in_base(f, "log10(e)")))


def log1p(x: Lanes) -> Lanes:
    total = x + 1.0
    lost = (x - (total - 1.0)) / total  # What rounding the sum takes from its logarithm.
    count, f = _split(total)
    a, b = _excess(f)
    near = f + a.fma(b, lost.is_nan().select(0.0, lost))
    return unless_tiny(x, count.fma(pieces(x, "ln2")[0], near))


def fine_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithm of an f64 as a sum that is good to about 64 bits.

    Where it is not finite, the first part is right and the second is NaN.
    """
    count, f = _split(x)
    divisor, divisor_low = exact_sum(f.like(2.0), f)
    s = f / divisor
    s_low = (-s).fma(divisor_low, (-s).fma(divisor, f)) / divisor
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third, third_low, _ = pieces(x, "1/3")
    term, term_low = exact_product(cube, third)
    term_low = square_low.fma(s, cube_low).fma(third, cube.fma(third_low, term_low))
    # The slope of atanh, 1 + s^2 + s^4 and so on, carries the low part of s.
    low = s_low.fma(square.fma(square, square), s_low) + term_low
    half, half_low = exact_sum(s, term)
    half_low = (cube * square).fma(polynomial(square, "atanh_fine"), half_low + low)
    ln2, ln2_low, _ = pieces(x, "ln2")
    whole, whole_low = exact_product(count, ln2)
    total, total_low = exact_sum(whole, half + half)
    high, low = exact_sum(total, half_low.fma(2.0, count.fma(ln2_low, whole_low) + total_low))
    return high.is_nan().select(count, high), low


def _log_of_double(x: Lanes, excess: Lanes) -> Lanes:
    """log(1 + excess) for an excess that tends to 2 x, and may have overflowed on the way."""
    huge = x > 2.0 ** fraction(x) * 16
    return log1p(huge.select(x, excess)) + huge.select(x.like(math.log(2)), 0.0)


def asinh(x: Lanes) -> Lanes:
    size = abs(x)
    excess = size.fma(size / (size.fma(size, 1.0).sqrt() + 1.0), size)
    return times_sign(_log_of_double(size, excess), x)


def acosh(x: Lanes) -> Lanes:
    above = (x < 1.0).select(math.nan, x - 1.0)
    return _log_of_double(x, above + above.fma(above, above + above).sqrt())


def atanh(x: Lanes) -> Lanes:
    size = abs(x)
    return times_sign(log1p((size + size) / (1.0 - size)) * 0.5, x)
