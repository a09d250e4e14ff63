"""The circular functions and their inverses."""

from __future__ import annotations

import math

from treadle.codegen.builder import Lanes
from treadle.codegen.floats import integral
from treadle.codegen.math.basics import (
    anchor,
    odd_series,
    pieces,
    polynomial,
    sign_bit,
    times_sign,
)
from treadle.codegen.math.quadrants import quadrants


def _both(rest: Lanes) -> tuple[Lanes, Lanes]:
    square = rest * rest
    return odd_series(rest, square, "sin"), square.fma(polynomial(square, "cos"), 1.0)


def _odd(count: Lanes) -> Lanes:
    return count << count.width - 1 < 0


def _sine(count: Lanes, rest: Lanes) -> Lanes:
    """sin(count pi / 2 + rest)."""
    sine, cosine = _both(rest)
    return times_sign(_odd(count).select(cosine, sine), count << count.width - 2)


def sin(x: Lanes) -> Lanes:
    return times_sign(_sine(*quadrants(abs(x))), x)


def cos(x: Lanes) -> Lanes:
    count, rest = quadrants(abs(x))
    return _sine(count + 1, rest)


def tan(x: Lanes) -> Lanes:
    count, rest = quadrants(abs(x))
    (sine, cosine), odd = _both(rest), _odd(count)
    return times_sign(odd.select(-cosine, sine) / odd.select(sine, cosine), x)


def _turns(size: Lanes, ahead: int) -> Lanes:
    """sin(2 pi size + ahead pi / 2). Nothing rounds before the product with pi. Zeros are +0."""
    part = size - integral(size, "roundeven")
    shifted = part.fma(4.0, anchor(size) + ahead)
    rest = (shifted - (anchor(size) + ahead)).fma(-0.25, part)
    high, low, _ = pieces(size, "pi/2")
    return _sine(shifted.bits(), rest.fma(4 * high, rest * (4 * low))) + 0.0


def sinturns(x: Lanes) -> Lanes:
    return times_sign(_turns(abs(x), 0), x)


def costurns(x: Lanes) -> Lanes:
    return _turns(x, 1)


def _from_right_angles(count: int, angle: Lanes) -> Lanes:
    """count pi / 2 - angle."""
    high, low, _ = pieces(angle, "pi/2")
    return count * high - (angle - count * low)


def _arcsine(size: Lanes) -> tuple[Lanes, Lanes]:
    """Whether `size` is over 1/2. If so acos(size) / 2, and if not asin(size)."""
    large = size > 0.5
    square = large.select(size.fma(-0.5, 0.5), size * size)
    return large, odd_series(large.select(square.sqrt(), size), square, "asin")


def asin(x: Lanes) -> Lanes:
    large, angle = _arcsine(abs(x))
    return times_sign(large.select(_from_right_angles(1, angle + angle), angle), x)


def acos(x: Lanes) -> Lanes:
    large, angle = _arcsine(abs(x))
    outer = (x < 0.0).select(_from_right_angles(2, angle + angle), angle + angle)
    return large.select(outer, _from_right_angles(1, times_sign(angle, x)))


def _arctangent(rise: Lanes, run: Lanes) -> Lanes:
    """The angle of a point in the first quadrant."""
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    angle = odd_series(slope, slope * slope, "atan")
    return steep.select(_from_right_angles(1, angle), angle)


def atan(x: Lanes) -> Lanes:
    return times_sign(_arctangent(abs(x), x.like(1.0)), x)


def atan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)
    diagonal = rise.eq(0.0).select(rise, math.pi / 4)  # Also for two zeros or two infinities.
    angle = rise.eq(run).select(diagonal, _arctangent(rise, run))
    return times_sign(sign_bit(x).ne(0).select(_from_right_angles(2, angle), angle), y)
