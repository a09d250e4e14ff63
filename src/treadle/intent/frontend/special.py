"""Functions that Loom's scalar dialect lacks, as scalar ops.

`lgamma` and `i0` work in f64 whatever their type, with fewer terms for the narrower ones. Their
series are those of NIST's Digital Library of Mathematical Functions (DLMF).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from treadle.intent.frontend.builder import Builder
from treadle.ir.core import Value
from treadle.loom.types import F64, I32, I64

# Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10

_EULER = 0.5772156649015329
_BERNOULLI = (
    1 / 6,
    -1 / 30,
    1 / 42,
    -1 / 30,
    5 / 66,
    -691 / 2730,
    7 / 6,
    -3617 / 510,
)  # B2, B4 ...
_STIRLING_FROM = 9  # The least nearest whole number for which Stirling's series is used.


def philox(b: Builder, seed: Value, counter: Value) -> Value:
    """Word `counter % 4` of block `counter // 4` of Philox4x32-10, from two `i64` values."""

    def halves(wide: Value) -> list[Value]:
        return [b.apply("trunci", x, to=I32) for x in (wide, b.apply("shrui", wide, 32))]

    key = halves(seed)
    words = [*halves(b.apply("shrui", counter, 2)), *[b.constant(0, I32)] * 2]
    for _ in range(_ROUNDS):
        (low0, high0), (low1, high1) = (
            halves(b.mul(b.apply("extui", word, to=I64), multiplier))
            for word, multiplier in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        first = b.apply("xori", b.apply("xori", high1, words[1]), key[0])
        words = [first, low1, b.apply("xori", b.apply("xori", high0, words[3]), key[1]), low0]
        key = [b.add(half, step) for half, step in zip(key, _KEY_STEPS, strict=True)]
    low = b.apply("trunci", counter, to=I32)
    odd, upper = (b.compare("ne", b.apply("andi", low, bit), 0) for bit in (1, 2))
    return b.select(upper, b.select(odd, words[3], words[2]), b.select(odd, words[1], words[0]))


def _horner(b: Builder, coefficients: Sequence[float], x: Value) -> Value:
    """A polynomial, given lowest power first."""
    total = b.constant(coefficients[-1], F64)
    for coefficient in reversed(coefficients[:-1]):
        total = b.apply("fmaf", total, x, coefficient)
    return total


def _widened(b: Builder, x: Value) -> Value:
    return x if x.type is F64 else b.apply("extf", x, to=F64)


def _narrowed(b: Builder, result: Value, x: Value) -> Value:
    return result if x.type is F64 else b.apply("fptrunc", result, to=x.type)


@cache
def _around_two(count: int) -> list[float]:
    """The Taylor series of `lgamma(2 + t) / t` (DLMF 5.7.3)."""

    def zeta_less_one(k: int, n: int = 200) -> float:
        # Euler and Maclaurin's formula gives the terms from n on (DLMF 25.2.9).
        rest = n / (k - 1) + 1 / 2 + k / (12 * n) - k * (k + 1) * (k + 2) / (720 * n**3)
        return math.fsum([*(1 / m**k for m in range(2, n)), rest / n**k])

    return [1 - _EULER, *((-1) ** k * zeta_less_one(k) / k for k in range(2, count + 1))]


def lgamma(b: Builder, x: Value) -> Value:
    f, exact = b.apply, x.type is F64
    a = f("absf", _widened(b, x))
    whole = f("roundevenf", a)
    t = f("subf", a, whole)
    # Gamma(a) is Gamma(2 + t) times these factors, or over them if a is the lesser.
    factors = b.constant(1, F64)
    for k in range(2, _STIRLING_FROM - 1):
        factors = b.select(b.compare("ogt", whole, k), f("mulf", factors, f("addf", t, k)), factors)
    lesser, far = b.compare("olt", whole, 2), b.compare("oge", whole, _STIRLING_FROM)
    below = b.select(b.compare("oeq", whole, 0), f("fmaf", a, a, a), a)
    log = f("logf", b.select(far, a, b.select(lesser, below, factors)))
    series = _horner(b, _around_two(27 if exact else 14), t)
    near = f("fmaf", series, t, b.select(lesser, f("negf", log), log))
    # DLMF 5.11.1
    inverse = f("divf", 1, a)
    terms = [n / (2 * k * (2 * k - 1)) for k, n in enumerate(_BERNOULLI[: 8 if exact else 3], 1)]
    tail = _horner(b, terms, f("mulf", inverse, inverse))
    tail = f("fmaf", tail, inverse, (math.log(2 * math.pi) - 1) / 2)
    positive = b.select(far, f("fmaf", f("subf", a, 0.5), f("subf", log, 1), tail), near)
    # Gamma(-a) Gamma(a) = -pi / (a sin(pi a)). For a tiny a, the two have one magnitude.
    sine = f("absf", f("sinturnsf", f("mulf", t, 0.5)))
    mirror = f("logf", f("divf", math.pi, f("mulf", a, sine)))
    negative = b.compare("olt", _widened(b, x), -(2.0**-70))
    result = b.select(negative, f("subf", mirror, positive), positive)
    pole = b.either(b.both(negative, b.compare("oeq", t, 0)), b.compare("oeq", a, math.inf))
    return _narrowed(b, b.select(pole, math.inf, result), x)


def i0(b: Builder, x: Value) -> Value:
    f = b.apply
    switch, near_terms, far_terms = (20, 36, 24) if x.type is F64 else (10, 19, 12)
    a = f("minimumf", f("absf", _widened(b, x)), 720)  # Past this, the result is infinite.
    # DLMF 10.25.2
    half = f("mulf", a, 0.5)
    q = f("fmaf", half, half, 0)  # Unlike a product, this is never merged into a sum.
    near = _horner(b, [1 / math.factorial(k) ** 2 for k in range(near_terms)], q)
    if x.type is F64:
        # The series magnifies q's rounding error. Its slope is about its value over sqrt(q + 1).
        lost = f("fmaf", half, half, f("negf", q))
        near = f("fmaf", near, f("divf", lost, f("sqrtf", f("addf", q, 1))), near)
    # DLMF 10.40.1
    terms = [
        math.prod(range(1, 2 * k, 2)) ** 2 / (math.factorial(k) * 8**k) for k in range(far_terms)
    ]
    series = _horner(b, [term / math.sqrt(2 * math.pi) for term in terms], f("divf", 1, a))
    # e^a overflows before the result does.
    huge = b.compare("ogt", a, 700)
    growth = f("expf", b.select(huge, f("subf", a, 16), a))
    far = f("mulf", growth, f("divf", series, f("sqrtf", a)))
    far = b.select(huge, f("mulf", far, math.exp(16)), far)
    return _narrowed(b, b.select(b.compare("olt", a, switch), near, far), x)
