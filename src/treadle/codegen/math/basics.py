"""What all the math functions share: formats, polynomials, and sums that keep their error."""

from __future__ import annotations

from treadle.codegen.builder import Lanes
from treadle.codegen.floats import FRACTION
from treadle.codegen.math.coefficients import CONSTANTS, POLYNOMIALS


def fraction(x: Lanes) -> int:
    """The number of bits after the point."""
    return FRACTION[x.width]


def bias(x: Lanes) -> int:
    return (1 << x.width - fraction(x) - 2) - 1


def least_normal(x: Lanes) -> float:
    return 2.0 ** (1 - bias(x))


def greatest(x: Lanes) -> float:
    return (2 - 2.0 ** -fraction(x)) * 2.0 ** bias(x)


def anchor(x: Lanes) -> float:
    """Adding this rounds a small number to an integer, and leaves that in the sum's low bits."""
    return 1.5 * 2.0 ** fraction(x)


def pieces(x: Lanes, name: str) -> tuple[float, float, float]:
    """A constant as a sum of floats of the width of `x`."""
    return CONSTANTS[name, x.width]


def polynomial(x: Lanes, name: str, rate: float = 1.0, factor: float = 1.0) -> Lanes:
    """`factor` P(`rate` x). Both are powers of two or their negatives, and cost nothing."""
    coefficients = POLYNOMIALS[name, x.width]
    *lower, top = (factor * c * rate**power for power, c in enumerate(coefficients))
    result = x.like(top)
    for coefficient in reversed(lower):
        result = result.fma(x, coefficient)
    return result


def odd_series(x: Lanes, square: Lanes, name: str) -> Lanes:
    """x + x^3 P(x^2)."""
    return (x * square).fma(polynomial(square, name), x)


def sign_bit(x: Lanes) -> Lanes:
    return x.bits() & 1 << x.width - 1


def times_sign(value: Lanes, x: Lanes) -> Lanes:
    """`value`, negated where the sign of `x` is set."""
    return (value.bits() ^ sign_bit(x)).as_float()


def unless_tiny(x: Lanes, result: Lanes) -> Lanes:
    """For a function that is x near zero: keeps signed zeros and denormals as they are."""
    return (abs(x) < 2.0 ** -(fraction(x) + 2)).select(x, result)


def exact_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    """A rounded sum and its error. `larger` is zero or has at least the exponent of `smaller`."""
    total = larger + smaller
    return total, larger - total + smaller


def exact_product(a: Lanes, b: Lanes | float) -> tuple[Lanes, Lanes]:
    """A rounded product and its error."""
    product = a * b
    return product, a.fma(b, -product)
