"""Floating-point functions of arrays. Operands and results are in the element type's own dtype."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from treadle.loom.numbers import narrow
from treadle.loom.reference.values import Array, wrap
from treadle.loom.types import F32, F64, Scalar

Function = Callable[..., Any]


def widen(values: Array) -> Array:
    """As f32, or as f64 if they are that already."""
    return values if values.itemsize >= 4 else values.astype(np.float32)


def exact(function: Function, scalar: Scalar) -> Function:
    """A function that IEEE 754 rounds correctly. f32 is wide enough to do so for smaller types."""
    if scalar is F32 or scalar is F64:
        return function
    return lambda *operands: narrow(function(*map(widen, operands)), scalar)


def approximate(function: Function, scalar: Scalar) -> Function:
    return lambda *operands: narrow(function(*(x.astype(np.float64) for x in operands)), scalar)


def fma(a: Array, b: Array, c: Array, scalar: Scalar) -> Array:
    """a * b + c, rounded once."""
    if scalar is F64:
        return _each(_c_fma(), a, b, c)
    # The product is exact in f64. Knuth's two-sum finds the error of the sum, and rounding that
    # sum to odd makes the second rounding harmless.
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend
    bits = total.view(np.int64)
    # Only a sum that is a tie in `scalar` can go wrong, and a tie's low bits are clear.
    if not (bits & (2**28 - 1)).all():
        part = total - product
        error = (product - (total - part)) + (addend - part)
        inexact = np.abs(error) > 0
        if inexact.any():
            bits -= inexact & (np.signbit(error) != np.signbit(total))
            bits |= inexact
    return narrow(total, scalar)


def from_integer(integers: Array, scalar: Scalar) -> Array:
    """Signed or unsigned integers as floats, rounded once."""
    if integers.itemsize == 8 and scalar is not F64:  # Round to odd what f64 cannot hold.
        low = integers & 2047
        odd = integers - low | (low != 0).astype(integers.dtype) << 11
        integers = np.where(np.abs(integers.astype(np.float64)) < 2.0**53, integers, odd)
    return narrow(integers.astype(np.float64), scalar)


def to_integer(values: Array, scalar: Scalar, signed: bool) -> Array:
    """Toward zero and saturating, with 0 for NaN."""
    low, end = (
        (-(2 ** (scalar.bits - 1)), 2 ** (scalar.bits - 1)) if signed else (0, 2**scalar.bits)
    )
    values = values.astype(np.float64)
    over = values >= float(end)
    inside = np.where(over | np.isnan(values), 0, np.maximum(values, float(low)))
    integers = inside.astype(np.int64 if signed else np.uint64)
    integers[over] = end - 1
    return wrap(integers, scalar)


def compare(predicate: str, a: Array, b: Array) -> Array:
    a, b = widen(a), widen(b)
    if predicate in _ORDERED:
        outcome = _ORDERED[predicate](a, b)
    else:
        outcome = ~_ORDERED[_OPPOSITES[predicate]](a, b)
    return np.asarray(outcome)


_ORDERED: dict[str, Function] = {
    "oeq": np.equal,
    "ogt": np.greater,
    "oge": np.greater_equal,
    "olt": np.less,
    "ole": np.less_equal,
    "one": lambda a, b: (a < b) | (a > b),
    "ord": lambda a, b: (a == a) & (b == b),
}
_OPPOSITES = {
    "une": "oeq",
    "ule": "ogt",
    "ult": "oge",
    "uge": "olt",
    "ugt": "ole",
    "ueq": "one",
    "uno": "ord",
}


@cache
def _c_fma() -> Function:
    """The C library's `fma`, which Python exposes only from 3.13."""
    return ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL("libm.so.6")))


def _each(function: Function, *operands: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), np.float64)


def _minimum(a: Array, b: Array) -> Array:
    return np.where((a < b) | (a != a) | ((a == b) & np.signbit(a)), a, b)


def _maximum(a: Array, b: Array) -> Array:
    return np.where((a > b) | (a != a) | ((a == b) & np.signbit(b)), a, b)


def _minnum(a: Array, b: Array) -> Array:
    return np.where((a < b) | (b != b), a, b)


def _maxnum(a: Array, b: Array) -> Array:
    return np.where((a > b) | (b != b), a, b)


def _clamp_ordered(x: Array, low: Array, high: Array) -> Array:
    raised = np.where(x < low, low, x)
    return np.where(raised > high, high, raised)


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _sin_turns(x: Array) -> Array:
    turn = x - np.rint(x)
    folded = np.where(np.abs(turn) > 0.25, np.copysign(0.5, turn) - turn, turn)
    return np.where(folded == 0, np.copysign(0.0, x), np.sin(2 * np.pi * folded))


def _cos_turns(x: Array) -> Any:
    turn = np.abs(x - np.rint(x))
    return np.where(turn < 0.125, np.cos(2 * np.pi * turn), np.sin(2 * np.pi * (0.25 - turn)))


def _logistic(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _gated(x: Array, gate: Array) -> Array:
    """x times a gate that falls to zero faster than x grows, so that -inf gives -0."""
    return np.where(gate == 0, np.copysign(0.0, x), x * gate)


def gelu(variant: str, scale: float, x: Array) -> Array:
    if variant == "erf":
        return _gated(x, _each(math.erfc, -x * math.sqrt(0.5)) / 2)
    if variant == "tanh":  # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel.
        return _gated(x, _logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))
    return _gated(x, _logistic(scale * x))


CLAMPS: dict[str, Function] = {
    "ordered": _clamp_ordered,
    "number": lambda x, low, high: _minnum(_maxnum(x, low), high),
    "ieee": lambda x, low, high: _minimum(_maximum(x, low), high),
}

TESTS: dict[str, Function] = {"isnanf": np.isnan, "isinff": np.isinf, "isfinitef": np.isfinite}

EXACT: dict[str, Function] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "remf": np.fmod,
    "negf": np.negative,
    "absf": np.abs,
    "sqrtf": np.sqrt,
    "copysignf": np.copysign,
    "signf": lambda x: np.where(x == 0, x, np.sign(x)),
    "minimumf": _minimum,
    "maximumf": _maximum,
    "minnumf": _minnum,
    "maxnumf": _maxnum,
    "ceilf": np.ceil,
    "floorf": np.floor,
    "truncf": np.trunc,
    "roundf": _round_away,
    "roundevenf": np.rint,
}

APPROXIMATE: dict[str, Function] = {
    "expf": np.exp,
    "exp2f": np.exp2,
    "expm1f": np.expm1,
    "logf": np.log,
    "log2f": np.log2,
    "log10f": np.log10,
    "log1pf": np.log1p,
    # Given one exponent of 0.5, NumPy takes a square root, which is wrong at -0 and -inf.
    "powf": lambda x, y: np.where(y == 0.5, np.sqrt(np.where(np.isinf(x), np.inf, x + 0)), x**y),
    "rsqrtf": lambda x: 1 / np.sqrt(x),
    "cbrtf": np.cbrt,
    "sinf": np.sin,
    "cosf": np.cos,
    "tanf": np.tan,
    "sinturnsf": _sin_turns,
    "costurnsf": _cos_turns,
    "asinf": np.arcsin,
    "acosf": np.arccos,
    "atanf": np.arctan,
    "atan2f": np.arctan2,
    "sinhf": np.sinh,
    "coshf": np.cosh,
    "tanhf": np.tanh,
    "asinhf": np.arcsinh,
    "acoshf": np.arccosh,
    "atanhf": np.arctanh,
    "erff": lambda x: _each(math.erf, x),
    "erfcf": lambda x: _each(math.erfc, x),
    "logisticf": _logistic,
    "siluf": lambda x: _gated(x, _logistic(x)),
    "softplusf": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
}
