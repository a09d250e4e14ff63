"""Integer and exact float ops, against Python's integers and NumPy."""

import itertools
import math
import operator

import numpy as np
import pytest
from waveform import DTYPES, HOST, PLAIN, assert_same, evaluate

from treadle.loom.types import BF16, F8E5M2, F16, F32, F64, I1, I8, I16, I32, I64, INDEX, OFFSET

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Operands are signed, or unsigned where the name has `ui` or the op counts or rotates bits.
INTEGER_OPS = {
    "addi": lambda a, b, n: a + b,
    "subi": lambda a, b, n: a - b,
    "muli": lambda a, b, n: a * b,
    "divsi": lambda a, b, n: truncated(a, b),
    "remsi": lambda a, b, n: a - truncated(a, b) * b,
    "divui": lambda a, b, n: a // b,
    "remui": lambda a, b, n: a % b,
    "floordivsi": lambda a, b, n: a // b,
    "ceildivsi": lambda a, b, n: -(-a // b),
    "ceildivui": lambda a, b, n: -(-a // b),
    "minsi": lambda a, b, n: min(a, b),
    "maxui": lambda a, b, n: max(a, b),
    "shli": lambda a, b, n: a << b % n,
    "shrsi": lambda a, b, n: a >> b % n,
    "shrui": lambda a, b, n: a >> b % n,
    "rotli": lambda a, b, n: a << b % n | a >> n - b % n,
    "rotri": lambda a, b, n: a >> b % n | a << n - b % n,
    "negi": lambda a, n: -a,
    "absi": lambda a, n: abs(a),
    "signi": lambda a, n: (a > 0) - (a < 0),
    "ctlzi": lambda a, n: n - a.bit_length(),
    "cttzi": lambda a, n: (a & -a).bit_length() - 1 if a else n,
    "ctpopi": lambda a, n: a.bit_count(),
}


def wrap(value, bits, signed=True):
    half = signed << bits - 1
    return (value + half) % (1 << bits) - half


def check_integers(name, type, rows, length, **attrs):
    bits, signed = type.bits, not (name.endswith("ui") or name.startswith(("rot", "ct")))
    meaning = INTEGER_OPS[name]
    arity = meaning.__code__.co_argcount - 1
    rows = [[wrap(x, bits) for x in row[:arity]] for row in rows]
    rows = [row for row in rows if row[-1] or not ("div" in name or "rem" in name)]
    expected = [wrap(meaning(*[wrap(x, bits, signed) for x in row], bits), bits) for row in rows]
    actual = evaluate(name, [type] * arity, type, np.array(rows).T, length, **attrs)
    np.testing.assert_array_equal(actual, np.array(expected).astype(DTYPES[type]))


def edges(bits):
    powers = {1 << bits - 1, 1 << bits // 2, 1 << max(bits - 14, 0), 1 << max(bits - 13, 0)}
    return sorted({0, 3, -7, 100, -1, 1, *(s * p + d for p in powers for s, d in SIDES)})


SIDES = list(itertools.product((1, -1), (-1, 0, 1)))


@pytest.mark.parametrize("name", INTEGER_OPS)
def test_integer_ops(name):
    for type, length in (I1, 5), (I8, 19), (I16, 8), (I32, 1), (I32, 8), (I64, 1), (I64, 3):
        check_integers(name, type, itertools.product(edges(type.bits), repeat=2), length)


@pytest.mark.parametrize("name", ["divsi", "remsi", "divui", "remui"])
def test_division_through_floats_is_exact_beside_multiples(name):
    random = np.random.default_rng(1)
    for type, bits in (I16, 16), (I32, 32), (I64, 50), (I64, 51):
        rows = []
        for size in random.integers(1, bits, 500).tolist():
            divisor = int(random.integers(1, 1 << size))
            multiple = int(random.integers(0, 1 << bits)) // divisor * divisor
            rows += [(multiple + near, divisor) for near in (-1, 0, 1)]
        check_integers(name, type, rows + [(-a, b) for a, b in rows], 4)


@pytest.mark.parametrize("divisor", [1, -1, 7, 16, -(1 << 63)])
def test_division_by_a_constant(divisor):
    for name, type in ("divsi", I64), ("remui", I64), ("remsi", I32), ("floordivsi", I8):
        if wrap(divisor, type.bits):
            rows = [(a, divisor) for a in edges(type.bits)]
            check_integers(name, type, rows, 4, constant=divisor)


def test_index_casts_and_bitfields():
    assert evaluate("index_cast", [I1], INDEX, [[True, False]]).tolist() == [1, 0]
    assert evaluate("index_cast", [I8], INDEX, [[-2]]).tolist() == [-2]
    assert evaluate("index_cast", [I8], OFFSET, [[-2]]).tolist() == [254]
    assert evaluate("index_cast", [INDEX], I8, [[258]]).tolist() == [2]
    assert evaluate("extsi", [I1], I32, [[True]]).tolist() == [-1]
    field = {"offset": 4, "width": 4}
    assert evaluate("bitfield.extractu", [I16], I32, [[0x1F2]], **field).tolist() == [15]
    assert evaluate("bitfield.extracts", [I16], I8, [[0x1F2]], **field).tolist() == [-1]
    assert evaluate("bitfield.insert", [I8, I32], I32, [[-3], [0x1234]], **field) == [0x12D4]


HALVES = [0.5, 0.49999997, 0.49999999999999994, 1.5, 2.5, 8388607.5, 8388609.0, 2.0**52 + 1]
SIZES = [0.0, 1e-310, 1e-40, 6e-8, 1.0, 3.25, 1e30, math.inf, math.nan, *HALVES]
FLOATS = [sign * size for size in SIZES for sign in (1, -1)]


def ordered(pick):
    def meaning(a, b):
        zeros = np.copysign(0.0, pick(np.copysign(1.0, a), np.copysign(1.0, b)))
        return np.where((a == 0) & (b == 0), zeros, pick(a, b))

    return meaning


FLOAT_OPS = {
    "addf": (2, operator.add),
    "mulf": (2, operator.mul),
    "divf": (2, operator.truediv),
    "copysignf": (2, np.copysign),
    "minimumf": (2, ordered(np.minimum)),
    "maximumf": (2, ordered(np.maximum)),
    "negf": (1, operator.neg),
    "absf": (1, abs),
    "sqrtf": (1, np.sqrt),
    "floorf": (1, np.floor),
    "ceilf": (1, np.ceil),
    "truncf": (1, np.trunc),
    "roundevenf": (1, np.rint),
    "roundf": (1, lambda a: np.copysign(np.trunc(abs(a)) + (abs(np.modf(a)[0]) >= 0.5), a)),
    "signf": (1, lambda a: np.copysign(np.sign(a), a)),
}


@pytest.mark.parametrize("name", FLOAT_OPS)
def test_exact_float_ops(name):
    arity, meaning = FLOAT_OPS[name]
    bare = PLAIN._replace(features=PLAIN.features - {"sse4.1"})
    cases = (F32, 1, HOST), (F32, 11, bare), (F64, 4, HOST), (F64, 2, bare), (F16, 8, HOST)
    for type, length, target in (*cases, (BF16, 8, HOST), (F8E5M2, 3, PLAIN)):
        arrays = np.array(list(itertools.product(FLOATS, repeat=arity))).T.astype(DTYPES[type])
        expected = meaning(*arrays.astype(np.float64 if type is F64 else np.float32))
        actual = evaluate(name, [type] * arity, type, arrays, length, target)
        assert_same(actual, expected.astype(DTYPES[type]))


def test_nan_loses_or_wins_by_the_op():
    a, b = np.array(list(itertools.product(FLOATS, repeat=2))).T
    np.testing.assert_array_equal(evaluate("minnumf", [F64] * 2, F64, [a, b]), np.fmin(a, b))
    np.testing.assert_array_equal(evaluate("maxnumf", [F64] * 2, F64, [a, b]), np.fmax(a, b))
    for constant in 0.0, -0.0, 2.0, math.nan:
        actual = evaluate("maximumf", [F64] * 2, F64, [a, b], constant=constant)
        assert_same(actual, ordered(np.maximum)(a, constant))
        actual = evaluate("minnumf", [F64] * 2, F64, [a, b], constant=constant)
        np.testing.assert_array_equal(actual, np.fmin(a, constant))
    nan = math.nan
    rows = [[nan, 5, -5, 5], [0, 0, 0, 0], [1, 1, 1, nan]]
    for mode, expected in (
        ("ordered", [nan, 1, 0, 5]),
        ("number", [0, 1, 0, 5]),
        ("ieee", [nan, 1, 0, nan]),
    ):
        assert_same(evaluate("clampf", [F32] * 3, F32, rows, mode=mode), expected)


def test_float_tests_and_fma():
    for name, meaning in ("isnanf", np.isnan), ("isinff", np.isinf), ("isfinitef", np.isfinite):
        assert (evaluate(name, [F16], I1, [FLOATS]) == meaning(np.float16(FLOATS))).all()
    less = evaluate("cmpf", [BF16] * 2, I1, [[1, 2, math.nan], [2, 1, 0]], predicate="ult")
    assert less.tolist() == [True, False, True]
    near = 1 + 2.0**-12
    for target in HOST, PLAIN:
        fused = evaluate("fmaf", [F32] * 3, F32, [[near], [near], [-1 - 2.0**-11]], 4, target)
        assert fused == [2.0**-24]
