"""e^x as 2^n e^r with |r| <= ln(2) / 2, and the functions that are made of it."""

from __future__ import annotations

import math
from typing import NamedTuple

from treadle.codegen.builder import Lanes
from treadle.codegen.math.basics import (
    anchor,
    bias,
    fraction,
    pieces,
    polynomial,
    times_sign,
    unless_tiny,
)
from treadle.codegen.x86 import scale_by_power

LN2 = math.log(2)
HEADROOM = 64  # A power of two that is out of range is taken in two steps, one of them this.


class Split(NamedTuple):
    """e^(rate x) = 2^exponent e^(rate rest). `power` is 2^(exponent + offset), if normal."""

    exponent: Lanes
    rest: Lanes
    power: Lanes
    rate: float

    def near_one(self) -> Lanes:
        """e^(rate rest)."""
        return polynomial(self.rest, "exp", self.rate, self.rate).fma(self.rest, 1.0)

    def near_zero(self) -> Lanes:
        """(e^(rate rest) - 1) / rate."""
        series = polynomial(self.rest, "expm1", self.rate, self.rate)
        return (self.rest * self.rest).fma(series, self.rest)


def _round(x: Lanes, factor: float, offset: int) -> tuple[Lanes, Lanes]:
    """The integer n nearest to `factor` x, and 2^(n + offset)."""
    shift = anchor(x) + bias(x) + offset
    shifted = x.fma(factor, shift)
    return shifted - shift, (shifted.bits() << fraction(x)).as_float()


def split(x: Lanes, offset: int, rate: float = 1.0, rough: bool = False) -> Split:
    """`rate` is plus or minus a power of two. `rough` lets the error grow with the exponent."""
    count, power = _round(x, rate / LN2, offset)
    for piece in pieces(x, "ln2")[: 1 if rough else 2]:
        x = count.fma(-piece / rate, x)
    return Split(count, x, power, rate)


def scale(value: Lanes, count: Lanes, power: Lanes) -> Lanes:
    """`value` 2^count, rounded once. `power` comes from a split whose offset is the bias."""
    if value.function.traits.avx512 and value.length * value.width >= 128:
        return scale_by_power(value, count)
    if value.function.traits.gpu and not value.function.traits.nvptx:
        whole = count.cast("fptosi", "i32")  # Poison for a NaN, when `value` is one too.
        return value.intrinsic("ldexp", whole.derive(f"freeze {whole}"))
    last = (count.bits() < 0).select(value.like(2.0**-HEADROOM), 2.0**HEADROOM)
    return value * (power.bits() - last.bits()).as_float() * last


def within_range(x: Lanes, unit: float) -> Lanes:
    """Holds `x` to where 2^(x / unit) has just reached infinity, or is well below any denormal."""
    return x.at_least(-(bias(x) + fraction(x) + 9) * unit).at_most((bias(x) + 2) * unit)


def exp(x: Lanes) -> Lanes:
    parts = split(within_range(x, LN2), bias(x))
    return scale(parts.near_one(), parts.exponent, parts.power)


def exp2(x: Lanes) -> Lanes:
    held = within_range(x, 1.0)
    count, power = _round(held, 1.0, bias(x))
    rest = held - count
    return scale(polynomial(rest, "exp2").fma(rest, 1.0), count, power)


def saturation(x: Lanes) -> float:
    """Past this, e^-x is nothing beside 1."""
    return (fraction(x) + 4) * LN2


def _overflow(x: Lanes) -> float:
    """Here e^x / 2 has overflowed and e^x / 4 has not."""
    return (bias(x) + 2.1) * LN2


def _quarter_expm1(x: Lanes) -> Lanes:
    parts = split(x.at_most(_overflow(x)), -2)
    return parts.power.fma(parts.near_zero(), parts.power - 0.25)


def expm1(x: Lanes) -> Lanes:
    return unless_tiny(x, _quarter_expm1(x.at_least(-saturation(x))) * 4.0)


def sinh(x: Lanes) -> Lanes:
    # With m = e^|x| - 1, it is (m + m / (m + 1)) / 2.
    quarter = _quarter_expm1(abs(x))
    half = quarter + quarter
    return unless_tiny(x, times_sign(half + quarter / (half + 0.5), x))


def cosh(x: Lanes) -> Lanes:
    parts = split(abs(x).at_most(_overflow(x)), -2)
    half = parts.power.fma(parts.near_zero(), parts.power) * 2.0
    return half + 0.25 / half


def tanh(x: Lanes) -> Lanes:
    # With h = (e^2|x| - 1) / 2, it is h / (h + 1), which hardly depends on h where h is large.
    parts = split(abs(x).at_most(saturation(x) / 2), -1, rate=2.0, rough=True)
    half = (parts.power + parts.power).fma(parts.near_zero(), parts.power - 0.5)
    return times_sign(half / (half + 1.0), x)
