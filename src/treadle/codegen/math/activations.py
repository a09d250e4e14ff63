"""The error function, the logistic function, and the activations that are made of them."""

from __future__ import annotations

import math

from treadle.codegen.builder import Lanes
from treadle.codegen.math.basics import (
    bias,
    exact_product,
    fraction,
    greatest,
    polynomial,
    times_sign,
)
from treadle.codegen.math.exponential import HEADROOM, LN2, exp, saturation, split
from treadle.codegen.math.logarithm import log1p


def _gaussian_tail(
    size: Lanes, rate: float, name: str, factor: Lanes | float, rough: bool = False
) -> Lanes:
    """2^HEADROOM `factor` e^(rate size^2) P(size) / Q(size). `rough` lets the square round."""
    square, square_low = exact_product(size, size)
    parts = split(square, HEADROOM, rate, rough)
    if not rough:
        parts = parts._replace(rest=parts.rest + square_low)
    ratio = polynomial(size, name) / polynomial(size, f"{name} divisor")
    return parts.near_one() * (parts.power * factor) * ratio


def _underflow(x: Lanes, rate: float) -> float:
    """Past this, e^(rate x^2) is well below any denormal."""
    return math.sqrt((bias(x) + fraction(x) + 4) * LN2 / -rate)


def erfc(x: Lanes) -> Lanes:
    tail = _gaussian_tail(abs(x).at_most(_underflow(x, -1.0)), -1.0, "erfc", 1.0) * 2.0**-HEADROOM
    return (x < 0.0).select(2.0 - tail, tail)


def erf(x: Lanes) -> Lanes:
    size = abs(x)
    if x.width == 64:
        near = size * polynomial(size * size, "erf")
        return times_sign((size < 1.0).select(near, 1.0 - erfc(size)), x)
    size = size.at_most(4.5)  # The quotient has passed 1 by here.
    square = size * size
    quotient = size * polynomial(square, "erf") / polynomial(square, "erf divisor")
    return times_sign(quotient.at_most(1.0), x)


def gelu_erf(x: Lanes) -> Lanes:
    # x Phi(x) is max(x, 0) - |x| Phi(-|x|).
    size = abs(x).at_most(_underflow(x, -0.5))
    tail = _gaussian_tail(size, -0.5, "normal", size, rough=x.width == 32)
    return tail.fma(-(2.0**-HEADROOM), x.at_least(-0.0))


def _floor(x: Lanes) -> float:
    """Here the power of two in `_denominator` has just become infinite."""
    return -(bias(x) + 1 + HEADROOM) * LN2


def _denominator(z: Lanes) -> Lanes:
    """(1 + e^-z) / 2^HEADROOM for `z` >= `_floor`. It is finite while its inverse matters."""
    parts = split(z.at_most(saturation(z)), -HEADROOM, rate=-1.0)
    return parts.near_one().fma(parts.power, 2.0**-HEADROOM)


def logistic(x: Lanes) -> Lanes:
    return 2.0**-HEADROOM / _denominator(x.at_least(_floor(x)))


def _gated(x: Lanes, z: Lanes) -> Lanes:
    """x logistic(z), for `x` above minus infinity and `z` >= `_floor`."""
    result = x / _denominator(z) * 2.0**-HEADROOM
    # Where the quotient overflows the answer is x, and nowhere is it larger in size than x.
    return result.bits().intrinsic("umin", x.bits()).as_float()


def silu(x: Lanes) -> Lanes:
    x = x.at_least(_floor(x))
    return _gated(x, x)


def gelu_tanh(x: Lanes) -> Lanes:
    # (1 + tanh(u)) / 2 is logistic(2 u), which does not cancel.
    x, slope = x.at_least(-greatest(x)), math.sqrt(8 / math.pi)
    return _gated(x, (x * (x * x).fma(0.044715 * slope, slope)).at_least(_floor(x)))


def gelu_logistic(x: Lanes, scale: float) -> Lanes:
    if scale < 0:
        return -gelu_logistic(-x, -scale)
    if not scale > 2.0**-20:  # The gate is still open where `_gated` would overflow or give up.
        gate = logistic(x * scale)
        return gate.eq(0.0).select(-0.0, x) * gate
    return _gated(x.at_least(-greatest(x)), (x * scale).at_least(_floor(x)))


def softplus(x: Lanes) -> Lanes:
    return x.at_least(0.0) + log1p(exp(-abs(x)))
