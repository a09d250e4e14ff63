"""Powers, roots and the remainder."""

from __future__ import annotations

import math

from treadle.codegen.builder import Lanes
from treadle.codegen.floats import integral
from treadle.codegen.math.basics import (
    bias,
    exact_product,
    exact_sum,
    fraction,
    least_normal,
    pieces,
    polynomial,
)
from treadle.codegen.math.exponential import LN2, exp, scale, split, within_range
from treadle.codegen.math.logarithm import fine_log, log


def pow(x: Lanes, y: Lanes) -> Lanes:
    size = abs(x)
    if x.width == 32:
        result = exp(y.resize(64) * log(size.resize(64))).resize(32)
    else:
        result = _fine_power(size, y)
    # The special cases of C's pow.
    whole = integral(y, "trunc").eq(y)
    odd = whole & integral(y * 0.5, "trunc").ne(y * 0.5)
    result = (size.eq(1.0) & abs(y).eq(math.inf) | x.eq(1.0) | y.eq(0.0)).select(1.0, result)
    result = ((x < 0.0) & (x > -math.inf) & ~whole).select(math.nan, result)
    return odd.select(result.copysign(x), result)


def _fine_power(x: Lanes, y: Lanes) -> Lanes:
    """All but the last addition is well within an ULP, so a power that f64 holds is exact."""
    logarithm, logarithm_low = fine_log(x)
    high, low = exact_product(y, logarithm)
    held = within_range(high, LN2)
    low = held.eq(high).select(y.fma(logarithm_low, low), 0.0)
    count, rest, power, _ = split(held, bias(x), rough=True)
    low = count.fma(-pieces(x, "ln2")[1], low)
    curve = rest * rest * polynomial(rest, "expm1")
    line, line_low = exact_sum(x.like(1.0), rest)
    return scale(line + (low.fma(line + curve, line_low) + curve), count, power)


def rsqrt(x: Lanes) -> Lanes:
    return 1.0 / x.sqrt()


def cbrt(x: Lanes) -> Lanes:
    small = abs(x) < least_normal(x)
    size = small.select(abs(x) * 2.0**54, abs(x))
    # A float's bits are nearly its logarithm, so a third of them is within 4% of the root.
    dropped = x.width - 32
    third = size.bits().lshr(dropped).resize(32).binary("udiv", 3)
    offset = round((2 * bias(x) / 3 - 0.034) * 2 ** (fraction(x) - dropped))
    root = ((third + offset).resize(x.width, False) << dropped).as_float()
    for _ in range(3 if x.width == 32 else 4):  # Newton's steps each double the digits.
        root = (size / (root * root) - root).fma(1 / 3, root)
    root = small.select(root * 2.0**-18, root).copysign(x)
    return ((size > 0.0) & (size < math.inf)).select(root, x)


def rem(x: Lanes, y: Lanes) -> Lanes:
    """C's fmod, by long division whose digits are as wide as the significand. Nothing rounds."""
    places, defined = fraction(x), (abs(x) < math.inf) & (abs(y) > 0.0)
    divisor = defined.select(abs(y), 1.0)
    normal = (divisor < least_normal(x)).select(divisor * 2.0**places, divisor)
    loop = x.function.loop([defined.select(abs(x), 0.0)])
    [left] = loop.values
    aligned = (left.bits() & -1 << places | normal.bits() & (1 << places) - 1) - (places << places)
    left = _reduce(left, aligned.at_least(normal.bits()).as_float())
    loop.repeat_if((left >= normal).any(), [left])
    return defined.select(_reduce(left, divisor).copysign(x), math.nan)


def _reduce(left: Lanes, divisor: Lanes) -> Lanes:
    """The remainder, for a quotient that fits the significand and so is at most one too large."""
    rest = (-integral(left / divisor, "trunc")).fma(divisor, left)
    return (left < divisor).select(left, (rest < 0.0).select(rest + divisor, rest))
