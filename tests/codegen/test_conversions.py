"""Conversions, against rounding done in exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from waveform import DTYPES, HOST, PLAIN, assert_same, evaluate

from treadle.codegen.floats import encode
from treadle.loom.types import BF16, F8E4M3, F8E5M2, F16, F32, F64, I1, I8, I16, I32, I64

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NARROW = [F16, BF16, F8E4M3, F8E5M2]


def every(type):
    return np.arange(1 << type.bits).astype(f"u{type.bytes}").view(DTYPES[type])


def rounded(number, type):
    info = ml_dtypes.finfo(DTYPES[type])
    if number != number or number == 0:
        return number
    size = math.inf
    if abs(number) != math.inf:
        exponent = math.frexp(number)[1] if isinstance(number, float) else number.bit_length()
        unit = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
        size = round(abs(Fraction(number)) / unit) * unit
    if size > float(info.max):
        size = 448 if type is F8E4M3 else math.inf
    return math.copysign(size, number)


@pytest.mark.parametrize("type", NARROW, ids=str)
def test_every_code_widens(type):
    for target, length in (HOST, 16), (HOST, 1), (PLAIN, 7):
        assert_same(evaluate("extf", [type], F32, [every(type)], length, target), every(type))


@pytest.mark.parametrize("source", [F32, F64], ids=str)
@pytest.mark.parametrize("type", NARROW, ids=str)
def test_narrowing_rounds_once_around_ties(source, type):
    values = np.unique(abs(every(type).astype(np.float64)))
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    ties = (values[1:] + values[:-1]) / 2
    ties = np.concatenate([ties[:130], ties[:: len(ties) // 100], ties[-3:]])
    ties = np.append(ties, [0, 1e-300, 1e38, 1e300, math.inf, math.nan]).astype(DTYPES[source])
    inputs = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, math.inf)])
    inputs = np.concatenate([inputs, -inputs])
    expected = [rounded(x, type) for x in inputs.tolist()]
    for target, length in (HOST, 16), (HOST, 1), (PLAIN, 3):
        assert_same(evaluate("fptrunc", [source], type, [inputs], length, target), expected)
    codes = np.array([encode(x, type) for x in inputs.tolist()], f"u{type.bytes}")
    assert_same(codes.view(DTYPES[type]), expected)


def test_a_nan_with_a_low_payload_stays_nan():
    nans = np.array([0x7F800001, 0xFFFFFFFF], np.uint32).view(np.float32)
    for type in NARROW:
        assert np.isnan(evaluate("fptrunc", [F32], type, [nans]).astype(np.float32)).all()


@pytest.mark.parametrize("type", [F8E4M3, F16, BF16, F32, F64], ids=str)
@pytest.mark.parametrize("signed", [True, False])
def test_integers_round_once(type, signed):
    digits = ml_dtypes.finfo(DTYPES[type]).nmant + 1
    ties = [(1 << top) + (odd << top >> digits) for top in range(64) for odd in (0, 1, 3)]
    for source, length in (I1, 8), (I16, 8), (I32, 8), (I64, 1), (I64, 4):
        half, size = signed << source.bits - 1, 1 << source.bits
        numbers = [s * tie + near for tie in ties for near in (-1, 0, 1) for s in (1, -1)]
        numbers = [(number + half) % size - half for number in numbers]
        codes = np.array([number % 2**64 for number in numbers], np.uint64)
        actual = evaluate("sitofp" if signed else "uitofp", [source], type, [codes], length)
        assert_same(actual, [rounded(number, type) for number in numbers])


@pytest.mark.parametrize("source", [F16, F32, F64], ids=str)
@pytest.mark.parametrize("signed", [True, False])
def test_floats_saturate_to_integers(source, signed):
    sizes = [*(2.0 ** np.arange(66)), *(1.2345678912345 * 2.0 ** np.arange(64)), 0, 0.5, math.inf]
    sizes = np.array([*sizes, math.nan]).astype(DTYPES[source])
    inputs = np.concatenate([sizes, np.nextafter(sizes, sizes.dtype.type(0))])
    inputs = np.concatenate([inputs, -inputs])
    for type, length in (I1, 4), (I8, 8), (I16, 1), (I32, 1), (I32, 8), (I64, 1), (I64, 5):
        least = -(signed << type.bits - 1)
        most = least + (1 << type.bits) - 1
        expected = [0 if x != x else int(max(least, min(x, most))) for x in inputs.tolist()]
        actual = evaluate("fptosi" if signed else "fptoui", [source], type, [inputs], length)
        size = 1 << type.bits
        assert [x % size for x in actual.tolist()] == [x % size for x in expected]
