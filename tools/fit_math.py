"""Writes src/treadle/codegen/math/coefficients.py. Run it from the root of the checkout.

Each fit minimises the greatest weighted error by Lawson's reweighted least squares. Coefficients
are rounded to their float type one at a time, lowest first, and the rest are fitted again to make
up for it.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

mp.mp.dps = 90
OUTPUT = Path("src/treadle/codegen/math/coefficients.py")
DIGITS = {32: 24, 64: 53}
TWO_OVER_PI_BITS = 1216


class Fit(NamedTuple):
    """`function` on [low, high]. An error there counts `weight` times in the result.

    `terms` gives for each width the number of coefficients, or a pair of numbers for a quotient
    whose denominator also has a constant term of 1.
    """

    doc: str
    function: Callable
    weight: Callable
    low: float
    high: float
    terms: dict


def even(function):
    """A function of z = x * x."""
    return lambda z: function(mp.sqrt(z))


def odd_tail(doc, function, high, terms):
    """P with function(x) = x + x^3 P(x^2)."""
    tail, weight = even(lambda x: (function(x) - x) / x**3), even(lambda x: x**3 / function(x))
    return Fit(f"{doc} = x + x^3 P(x^2)", tail, weight, 0, high**2, terms)


def relative(doc, function, high, terms):
    return Fit(doc, function, lambda x: 1 / function(x), 0, high, terms)


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def normal_tail(x):
    return erfcx(x / mp.sqrt(2)) / 2


HALF_LN2 = 0.3467
QUARTER_PI = 0.83  # A large argument's quadrant is found with some error.
ATANH_LIMIT = 0.1716  # (sqrt(2) - 1) / (sqrt(2) + 1)
FITS = {
    "exp": [
        Fit(
            "e^x = 1 + x P(x)",
            lambda x: mp.expm1(x) / x,
            lambda x: x / mp.exp(x),
            -HALF_LN2,
            HALF_LN2,
            {32: 5, 64: 11},
        )
    ],
    "exp2": [
        Fit(
            "2^x = 1 + x P(x)",
            lambda x: (2**x - 1) / x,
            lambda x: x / 2**x,
            -0.5,
            0.5,
            {32: 5, 64: 11},
        )
    ],
    "expm1": [
        Fit(
            "e^x - 1 = x + x^2 P(x)",
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 / mp.expm1(x),
            -HALF_LN2,
            HALF_LN2,
            {32: 5, 64: 11},
        )
    ],
    "log1p": [
        Fit(
            "log(1 + x) = x + x^2 P(x)",
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x**2 / mp.log1p(x),
            -0.2929,
            0.4143,
            {32: 8},
        )
    ],
    "atanh": [odd_tail("atanh(x)", mp.atanh, ATANH_LIMIT, {64: 7})],
    "atanh_fine": [
        Fit(
            "atanh(x) = x + x^3 / 3 + x^5 P(x^2)",
            even(lambda x: (mp.atanh(x) - x - x**3 / 3) / x**5),
            lambda z: z * z,
            0,
            ATANH_LIMIT**2,
            {64: 8},
        )
    ],
    "sin": [odd_tail("sin(x)", mp.sin, QUARTER_PI, {32: 3, 64: 6})],
    "cos": [
        Fit(
            "cos(x) = 1 + x^2 P(x^2)",
            even(lambda x: (mp.cos(x) - 1) / x**2),
            even(lambda x: x**2 / mp.cos(x)),
            0,
            QUARTER_PI**2,
            {32: 4, 64: 7},
        )
    ],
    "asin": [odd_tail("asin(x)", mp.asin, 0.5, {32: 5, 64: 12})],
    "atan": [odd_tail("atan(x)", mp.atan, 1, {32: 8, 64: 20})],
    "erf": [
        relative("erf(x) = x P(x^2) / Q(x^2)", even(lambda x: mp.erf(x) / x), 16, {32: (6, 5)}),
        relative("erf(x) = x P(x^2)", even(lambda x: mp.erf(x) / x), 1, {64: 12}),
    ],
    "erfc": [
        relative("erfc(x) = e^(-x^2) P(x) / Q(x)", erfcx, 10.1, {32: (5, 5)}),
        relative("erfc(x) = e^(-x^2) P(x) / Q(x)", erfcx, 27.3, {64: (10, 10)}),
    ],
    "normal": [
        Fit(
            "Phi(-x) = e^(-x^2 / 2) P(x) / Q(x) to within (1 + x^2 / 2) times this",
            normal_tail,
            lambda x: 1 / (normal_tail(x) * (1 + x * x / 2)),
            0,
            14.5,
            {32: (4, 4)},
        ),
        relative("Phi(-x) = e^(-x^2 / 2) P(x) / Q(x)", normal_tail, 38.8, {64: (10, 10)}),
    ],
}
CONSTANTS = {
    "ln2": mp.log(2),
    "log2(e)": 1 / mp.log(2),
    "log10(e)": 1 / mp.log(10),
    "log10(2)": mp.log10(2),
    "pi/2": mp.pi / 2,
    "1/3": mp.mpf(1) / 3,
}


def rounded(value, bits):
    with mp.workprec(DIGITS[bits]):
        return +value


def polynomial(coefficients, x):
    return mp.fsum(c * x**power for power, c in enumerate(coefficients))


def least_squares(rows, goals, weights):
    columns = [
        [row[k] * w for row, w in zip(rows, weights, strict=True)] for k in range(len(rows[0]))
    ]
    plain = list(zip(*rows, strict=True))
    matrix = mp.matrix([[mp.fdot(a, b) for b in plain] for a in columns])
    return list(mp.lu_solve(matrix, mp.matrix([mp.fdot(a, goals) for a in columns])))


def solve(fit, bits):
    """The numerator, the denominator, and the greatest weighted error."""
    terms = fit.terms[bits]
    above, below = terms if isinstance(terms, tuple) else (terms, 0)
    count = 8 * (above + below)
    spread = [(1 - mp.cospi((k + mp.mpf(0.5)) / count)) / 2 for k in range(count)]
    # A quotient follows its function most closely near zero, where it bends most.
    points = [fit.low + (fit.high - fit.low) * (t * t if below else t) for t in spread]
    values = [fit.function(x) for x in points]
    scales = [abs(fit.weight(x)) for x in points]
    # P(x) - f(x) (Q(x) - 1) = f(x) is linear in the coefficients.
    powers = sorted([(k, False) for k in range(above)] + [(k + 1, True) for k in range(below)])
    rows = [
        [-f * x**k if under else x**k for k, under in powers]
        for x, f in zip(points, values, strict=True)
    ]
    emphasis, divisors, fixed = [mp.mpf(1)] * count, [mp.mpf(1)] * count, []

    def measure(found):
        top = [c for c, (_, under) in zip(found, powers, strict=True) if not under]
        bottom = [1] + [c for c, (_, under) in zip(found, powers, strict=True) if under]
        divisors[:] = [polynomial(bottom, x) for x in points]
        samples = zip(points, values, scales, divisors, strict=True)
        return (
            top,
            bottom,
            [abs(polynomial(top, x) / q - f) * s for x, f, s, q in samples],
        )

    while len(fixed) < len(powers):
        done = len(fixed)
        goals = [f - mp.fdot(row[:done], fixed) for row, f in zip(rows, values, strict=True)]
        for trip in range(4 if fixed else 20):
            weights = [e * (s / q) ** 2 for e, s, q in zip(emphasis, scales, divisors, strict=True)]
            free = least_squares([row[done:] for row in rows], goals, weights)
            errors = measure(fixed + free)[2]
            if fixed or trip > 3:  # The denominator settles first.
                total = mp.fdot(emphasis, errors)
                emphasis = [e * r / total + 1e-6 for e, r in zip(emphasis, errors, strict=True)]
        fixed.append(rounded(free[0], bits))
    top, bottom, errors = measure(fixed)
    return top, bottom, max(errors)


def listed(values):
    return f"({', '.join(repr(float(value)) for value in values)})"


def pieces(value, bits):
    for _ in range(3):
        piece = rounded(value, bits)
        value -= piece
        yield piece


def main():
    lines = ['"""Generated by tools/fit_math.py. Keys are a name and a width in bits."""', ""]
    lines += ["# Lowest power first.", "POLYNOMIALS: dict[tuple[str, int], tuple[float, ...]] = {"]
    for name, fits in FITS.items():
        for fit in fits:
            for bits in fit.terms:
                top, bottom, error = solve(fit, bits)
                lines.append(f"# {fit.doc}, relative error 2^{float(mp.log(error, 2)):.1f}")
                lines.append(f"({name!r}, {bits}): {listed(top)},")
                if len(bottom) > 1:
                    lines.append(f"({name + ' divisor'!r}, {bits}): {listed(bottom)},")
    lines += ["}", "", "# Each is the sum of three floats, largest first.", "CONSTANTS = {"]
    for name, value in CONSTANTS.items():
        lines += [f"({name!r}, {bits}): {listed(pieces(value, bits))}," for bits in DIGITS]
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_BITS)):x}"
    lines += ["}", "", "# The bits of 2 / pi after the point.", "TWO_OVER_PI = bytes.fromhex("]
    lines += [repr(digits[at : at + 76]) for at in range(0, len(digits), 76)]
    OUTPUT.write_text("\n".join([*lines, ")", ""]))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", OUTPUT], check=True)


if __name__ == "__main__":
    main()
