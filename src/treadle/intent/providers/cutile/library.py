"""cuTile functions for what the language defines, and cuTile lacks or does otherwise."""

from __future__ import annotations

from functools import cache
from textwrap import fill

from treadle.codegen.math.coefficients import POLYNOMIALS
from treadle.intent.providers.printing.code import WIDTH

_TEXT = """
def _f64(text):
    # cuTile rounds a number in the source to f32, even in ct.float64(...).
    bits = ct.static_eval(struct.unpack("q", struct.pack("d", float(text)))[0])
    return ct.bitcast(ct.int64(bits), ct.float64)


def _fma(a, b, c):
    # cuTile always fuses a product that only a sum uses.
    return a * b + c


def _c_div(a, b):
    return a // b + ((a % b != 0) & ((a ^ b) < 0)).astype(a.dtype)


def _c_rem(a, b):
    # With the sign of a. cuTile's has that of b.
    rest = a % b
    return ct.where((rest != 0) & ((a ^ b) < 0), rest - b, rest)


def _copysign(x, sign):
    bits = ct.bitcast(sign, ct.int64 if sign.dtype == ct.float64 else ct.int32)
    return ct.where(bits < 0, -ct.abs(x), ct.abs(x))


def _round_even(x):
    whole = 4503599627370496.0 if x.dtype == ct.float64 else 8388608.0
    return ct.where(ct.abs(x) < whole, _copysign(ct.abs(x) + whole - whole, x), x)


def _sigmoid(x):
    small = ct.exp(-ct.abs(x))
    return ct.where(x < 0.0, small, 1.0) / (1.0 + small)


def _sin_turns(x):
    halves = _round_even(2.0 * x)
    sine = ct.sin((x - 0.5 * halves) * _f64("6.283185307179586").astype(x.dtype))
    return ct.where(0.5 * halves == ct.floor(0.5 * halves), sine, -sine)


def _asin(x):
    return ct.atan2(x, ct.sqrt((1.0 - x) * (1.0 + x)))


def _log1p(x):
    total = 1.0 + x
    lost = (x - (total - 1.0)) / total  # What rounding the sum takes from its logarithm.
    return ct.where(total == 1.0, x, ct.log(total) + ct.where(ct.isnan(lost), 0.0, lost))


def _polynomial(x, coefficients):
    total = x * coefficients[0] + coefficients[1]
    for coefficient in ct.static_iter(coefficients[2:]):
        total = total * x + coefficient
    return total


def _gaussian_tail(x, size, ratio):
    square = size * size
    tail = ct.exp(-square) * ((1.0 - _fma(size, size, -square)) * ratio)
    return ct.where(x < 0.0, 2.0 - tail, tail)


def _erfc32(x):
    size = ct.minimum(ct.abs(x), 10.5, propagate_nan=True)
    above = {erfc 32}
    below = {erfc divisor 32}
    return _gaussian_tail(x, size, _polynomial(size, above) / _polynomial(size, below))


def _erfc64(x):
    size = ct.minimum(ct.abs(x), 27.5, propagate_nan=True)
    above = {erfc 64}
    below = {erfc divisor 64}
    return _gaussian_tail(x, size, _polynomial(size, above) / _polynomial(size, below))


def _erf32(x):
    size = ct.minimum(ct.abs(x), 4.5, propagate_nan=True)
    above = {erf 32}
    below = {erf divisor 32}
    square = size * size
    ratio = size * _polynomial(square, above) / _polynomial(square, below)
    return _copysign(ct.minimum(ratio, 1.0, propagate_nan=True), x)


def _erf64(x):
    series = {erf 64}
    far = _copysign(1.0 - _erfc64(ct.abs(x)), x)
    return ct.where(ct.abs(x) < 1.0, x * _polynomial(x * x, series), far)


def _from_e4m3(bits):
    return ct.bitcast(bits, ct.float8_e4m3fn).astype(ct.float16)


def _from_e5m2(bits):
    return ct.bitcast(bits, ct.float8_e5m2).astype(ct.float16)


def _to_e4m3(x):
    return ct.bitcast(x.astype(ct.float8_e4m3fn), ct.int8)


def _to_e5m2(x):
    # The hardware stops at the largest number, whose code is one less than infinity's.
    bits = ct.bitcast(x.astype(ct.float8_e5m2), ct.int8)
    return bits + (ct.abs(x) >= 61440.0).astype(ct.int8)


def _pick(has_a, has_b, a, b, both):
    return ct.where(has_a, ct.where(has_b, both, a), b)


def _atomic_extreme(memory, offsets, x, mask, choose, order):
    # cuTile's atomic_max and atomic_min take no floats.
    bits = ct.int64 if x.dtype == ct.float64 else ct.int32
    waiting = ct.ones(x.shape, ct.bool_) & mask
    old = ct.zeros(x.shape, x.dtype)
    while ct.max(waiting.astype(ct.int32)) != 0:
        new = choose(old, x, propagate_nan=True)
        found = memory.atomic_cas_offset(offsets, old, new, mask=waiting, memory_order=order)
        waiting = waiting & (ct.bitcast(found, bits) != ct.bitcast(old, bits))
        old = ct.where(waiting, found, old)
    return old
"""


@cache
def library_text() -> str:
    """With the polynomials of Treadle's own math library, highest power first."""
    tuples = {}
    for (name, bits), numbers in POLYNOMIALS.items():
        items = ", ".join(f'_f64("{x}")' if bits == 64 else f"{x:.9g}" for x in reversed(numbers))
        lines = fill(items, WIDTH, initial_indent=" " * 8, subsequent_indent=" " * 8)
        tuples[f"{name} {bits}"] = f"(\n{lines}\n    )"
    return _TEXT.format_map(tuples)
