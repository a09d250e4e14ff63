"""The math library, against mpmath where the result is finite and NumPy where it is not."""

import itertools
import math
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from waveform import DTYPES, HOST, PLAIN, assert_same, evaluate, mapping

from treadle.codegen.emit import emit
from treadle.codegen.math import LIBRARY, ULP_BOUNDS
from treadle.ir.core import Module
from treadle.loom.types import BF16, F16, F32, F64

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SCALE = 1.702
INF, NAN = math.inf, math.nan


def logistic(x):
    return 1 / (1 + mp.exp(-max(min(x, 1e4), -1e4)))


def erfc(x):
    return mp.erfc(max(min(x, 100), -100))


def cubic(x):
    return mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)


EXACT = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "pow": mp.power,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "rem": lambda x, y: mp.mpf(math.fmod(x, y)),
    "sinturns": lambda x: mp.sinpi(2 * x),
    "costurns": lambda x: mp.cospi(2 * x),
    "erfc": erfc,
    "logistic": logistic,
    "silu": lambda x: x * logistic(x),
    "softplus": lambda x: x if x > 1e4 else mp.log1p(mp.exp(max(x, -1e4))),
    "gelu_erf": lambda x: x * erfc(-x / mp.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * logistic(cubic(x)),
    "gelu_logistic": lambda x: x * logistic(SCALE * x),
}
NUMPY = {"pow": np.power, "rem": np.fmod, "rsqrt": lambda x: 1 / np.sqrt(x)}
# The values at -inf, -0, +0 and +inf of the functions that NumPy lacks.
LIMITS = {
    "sinturns": [NAN, -0.0, 0.0, NAN],
    "costurns": [NAN, 1, 1, NAN],
    "erf": [-1, -0.0, 0.0, 1],
    "erfc": [2, 1, 1, 0],
    "logistic": [0, 0.5, 0.5, 1],
    "softplus": [0, math.log(2), math.log(2), INF],
} | {name: [-0.0, -0.0, 0.0, INF] for name in ("silu", "gelu_erf", "gelu_tanh", "gelu_logistic")}
BINARY = ("pow", "atan2", "rem")


def numpy_function(name):
    return NUMPY.get(name) or getattr(np, "arc" + name[1:] if name[0] == "a" else name)


def run(name, type, *arrays, length=8, target=HOST, scale=SCALE):
    name, _, variant = name.partition("_")
    attrs = {"variant": variant, "scale": scale} if variant else {}
    return evaluate(f"{name}f", [type] * len(arrays), type, arrays, length, target, **attrs)


def arguments(name, type, count, seed=0):
    """Every exponent, the ranges where functions bend, and the ends of their domains."""
    random, dtype = np.random.default_rng(seed), DTYPES[type]

    def draw():
        edge = -math.log(np.finfo(dtype).smallest_subnormal) * 1.05
        codes = np.frombuffer(random.bytes(count * type.bytes), dtype)
        ranges = [random.uniform(-end, end, count) for end in (1, 4, 12, 40, edge, 3e6)]
        near = [
            centre + random.normal(size=count) * 2.0 ** random.uniform(-30, 0, count)
            for centre in (0, 1, -1)
        ]
        turns = random.integers(0, 2 ** random.integers(1, 34, count)) * (math.pi / 2)
        values = np.concatenate([codes, *ranges, *near, turns]).astype(dtype)
        return np.where(np.isfinite(values) & (values != 0), values, 1)

    x = draw()
    if name == "pow":  # Exponents that spread the results over the whole range.
        y = random.uniform(-1, 1, len(x)) * np.finfo(dtype).maxexp * 1.2 / np.log2(abs(x))
        return x, np.nan_to_num(np.where(x < 0, np.rint(y), y), posinf=2, neginf=2).astype(dtype)
    return (x, random.permutation(draw())) if name in BINARY else (x,)


def errors(name, type, arrays, actual):
    """Each result's distance from the exact one, in units of the exact one's last place."""
    info, exact = np.finfo(DTYPES[type]), EXACT.get(name) or getattr(mp, name)
    rough = actual if name in LIMITS else numpy_function(name)(*arrays)
    found = np.zeros(len(actual))
    with mp.workprec(100):
        for at, row in enumerate(zip(actual.tolist(), *(x.tolist() for x in arrays), strict=True)):
            if name not in LIMITS and (
                not np.isfinite(rough[at]) or abs(row[1]) > 1e4 > 0 == rough[at]
            ):
                found[at] = 0 if np.array_equal(row[0], rough[at], equal_nan=True) else INF
                continue
            wanted = exact(*map(mp.mpf, row[1:]))
            exponent = max(mp.frexp(wanted)[1] - 1, info.minexp) if wanted else info.minexp
            found[at] = mp.ldexp(abs(row[0] - wanted), info.nmant - exponent)
    return found


@pytest.mark.parametrize("type", [F32, F64], ids=str)
@pytest.mark.parametrize("name", LIBRARY)
def test_error_is_within_the_stated_bound(name, type):
    arrays = arguments(name, type, 100)
    found = errors(name, type, arrays, run(name, type, *arrays))
    bound = getattr(LIBRARY[name], type.name)
    assert found.max() <= bound, [x[found.argmax()] for x in arrays]
    assert bound <= ULP_BOUNDS[name.partition("_")[0] + "f"][type.bits]
    if name.startswith("gelu"):
        assert found[arrays[0] >= -1].max() <= 6
        assert found[arrays[0] >= -3].max() <= 20


@pytest.mark.parametrize("type", [F32, F64], ids=str)
@pytest.mark.parametrize("name", LIBRARY)
def test_special_values(name, type):
    dtype = DTYPES[type]
    if name in LIMITS:
        assert_same(run(name, type, [-INF, -0.0, 0.0, INF, NAN]), dtype([*LIMITS[name], NAN]))
        return
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, info.max, INF, NAN]
    values = [sign * dtype(size) for size in sizes for sign in (1, -1)]
    arrays = np.array(list(itertools.product(values, repeat=1 + (name in BINARY))), dtype).T
    actual, expected = run(name, type, *arrays), numpy_function(name)(*arrays.astype(np.float64))
    expected = expected.astype(dtype)
    special = ~np.isfinite(expected) | (expected == 0) | (abs(expected) == 1)
    assert_same(actual[special], expected[special])
    np.testing.assert_allclose(actual, expected, rtol=4 * info.eps, atol=info.smallest_subnormal)


@pytest.mark.parametrize("name", LIBRARY)
def test_results_depend_on_neither_length_nor_target(name):
    for type, cases in (F32, [(5, HOST), (150, HOST), (4, PLAIN)]), (F64, [(8, HOST)]):
        arrays = arguments(name, type, 100, seed=1)
        order = np.random.default_rng(2).permutation(len(arrays[0]))
        alone = run(name, type, *arrays, length=1)[order]
        for length, target in cases:
            mixed = [x[order] for x in arrays]
            assert_same(run(name, type, *mixed, length=length, target=target), alone)


@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_results_that_users_expect_to_be_exact(type):
    info = np.finfo(DTYPES[type])
    powers = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_same(run("exp2", type, powers), 2.0**powers)
    assert_same(run("log2", type, 2.0**powers), powers)
    assert_same(run("log10", type, 10.0 ** np.arange(11)), np.arange(11))
    whole = np.arange(-250.0, 250.0)
    assert_same(run("cbrt", type, whole**3), whole)
    for power in 1, 2, 3:
        assert_same(run("pow", type, whole, np.full_like(whole, power)), whole**power)
    assert_same(run("sinturns", type, [0.25, 0.5, 0.75, -1, 1e30]), [1, 0, -1, -0.0, 0])
    assert_same(run("costurns", type, [0.25, 0.5, 0.75, -1, 1e30]), [0, -1, 0, 1, 1])


def test_the_float_nearest_to_a_right_angle():
    x = np.array([6381956970095103 * 2.0**797])
    assert errors("cos", F64, [x], run("cos", F64, x)) <= 1


def test_exp_just_below_overflow():
    assert run("exp", F32, [88.6]) == pytest.approx(3.0095e38, rel=1e-4)


@pytest.mark.parametrize("scale", [-1.5, 0.0, 1e-30, 40.0])
def test_gelu_takes_any_scale(scale):
    x = np.array([-1e30, -3, -0.5, 0.25, 2, 1e30])
    expected = x / (1 + np.exp(-scale * x))
    actual = run("gelu_logistic", F32, x, scale=scale)
    np.testing.assert_allclose(actual, expected.astype(np.float32), rtol=1e-5)


@pytest.mark.parametrize("type", [F16, BF16], ids=str)
def test_narrow_types_round_the_f32_result(type):
    x = np.linspace(-20, 20, 999).astype(DTYPES[type])
    assert_same(run("silu", type, x), run("silu", F32, x).astype(DTYPES[type]))


def test_a_much_used_function_is_written_once_and_called():
    functions = [mapping("expf", [F32], F32, 32, symbol=f"f{n}") for n in range(40)]
    text = emit(Module(functions), HOST)
    [definition] = [line for line in text.splitlines() if line.startswith("define internal")]
    assert "noinline" in definition


def test_the_manual_states_the_bounds():
    manual = (Path(__file__).parents[2] / "docs" / "math.md").read_text()
    for name, entry in LIBRARY.items():
        base, _, variant = name.partition("_")
        spelling = f"{base}f<{variant}>" if variant else f"{base}f"
        assert f"| `{spelling}` | {entry.f32} | {entry.f64} |" in manual
