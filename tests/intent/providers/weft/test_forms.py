"""What the examples do not reach: math, control that points disagree on, atomics and failures."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
from python_sources import kernel_of, line_of
from targets import compiled_for
from weft_evaluator import Failure, Program
from weft_target import WEFT

import treadle
from treadle.codegen.math import LIBRARY
from treadle.support.errors import KernelError, Unsupported

EACH = "for i in I.parallel(I.domain(0, x.shape[0])):\n    "
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 1e-42, -3e38, 1e22, 0.5, -2.5]


def vectors(source, result=None):
    return f'x: I.In[I.{source}, ("N",)], y: I.Out[I.{result or source}, ("N",)]'


def both(kernel, *inputs):
    return [compiled_for(kernel, target).run(*inputs) for target in (WEFT, "reference")]


def agree(kernel, *inputs):
    np.testing.assert_array_equal(*both(kernel, *inputs), strict=True)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize(
    ("call", "name", "exact", "low", "high"),
    [
        ("I.tanh(v)", "tanh", mpmath.tanh, -12, 12),
        ("I.log1p(v)", "log1p", mpmath.log1p, -1, 9),
        ("I.sin(v)", "sin", mpmath.sin, -99, 99),
        ("I.sin(v)", "sin", mpmath.sin, 1e6, 1e10),
        ("I.cos(v)", "cos", mpmath.cos, -3e38, 3e38),
        ("I.asin(v)", "asin", mpmath.asin, -1, 1),
        ("I.erf(v)", "erf", mpmath.erf, -5, 5),
        ("I.erfc(v)", "erfc", mpmath.erfc, -3, 9),
        ("I.sigmoid(v)", "logistic", mpmath.sigmoid, -80, 20),
        ("v ** 2.5", "pow", lambda x: x**2.5, 0, 1e6),
    ],
)
def test_functions_that_weft_lacks_keep_the_librarys_bounds(call, name, exact, low, high, dtype):
    kernel = kernel_of(vectors(dtype), f"v = x[:]\ny[:] = {call}")
    x = np.r_[SPECIAL, np.random.default_rng(0).uniform(low, high, 52)].astype(f"float{dtype[1:]}")
    found, wanted = both(kernel, x)
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-44)
    np.testing.assert_array_equal(np.signbit(found[:2]), np.signbit(wanted[:2]))
    with mpmath.workprec(200):
        for at, value in zip(x[len(SPECIAL) :], found[len(SPECIAL) :], strict=True):
            error = abs(exact(mpmath.mpf(float(at))) - float(value)) / float(np.spacing(abs(value)))
            assert error <= getattr(LIBRARY[name], dtype)


def test_the_cosine_of_the_largest_angles():
    x = np.array([1e300, 1.7e308, 6381956970095103 * 2.0**797, 2.0**31, 0.25])
    found = compiled_for(kernel_of(vectors("f64"), "y[:] = I.cos(x[:])"), WEFT).run(x)
    np.testing.assert_allclose(found, [float(mpmath.cos(angle)) for angle in x], rtol=5e-16)


@pytest.mark.parametrize("name", ["floor", "lgamma", "i0"])
def test_functions_made_of_others(name):
    x = np.float32([*SPECIAL, *np.linspace(-9.3, 30, 40)])
    found, wanted = both(kernel_of(vectors("f32"), f"y[:] = I.{name}(x[:])"), x)
    np.testing.assert_allclose(found, wanted, rtol=2e-7)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8e4m3fn", "f8e5m2"])
def test_short_floats_round_and_saturate_as_the_language_says(dtype):
    parameters = f'x: I.In[I.f64, ("N",)], a: I.{dtype}, y: I.Out[I.f32, ("N",)]'
    kernel = kernel_of(parameters, f"y[:] = I.cast(I.cast(x[:], I.{dtype}) * a + 0.75, I.f32)")
    agree(kernel, np.array([*SPECIAL, 500, 1.0625 + 2**-40, 1 + 2**-8 + 2**-40]), 1.5)


def test_unsigned_integers():
    body = "v = x[:]\ny[:] = I.maximum(v // 3, v >> 30) + v % 7 + I.cast(v > 5, I.u32)"
    agree(kernel_of(vectors("u32"), body), np.uint32([0, 5, 2**31, 2**32 - 1]))


def test_loops_that_end_apart():
    body = """
    for i in I.parallel(I.domain(0, x.shape[0])):
        n = x[i]
        steps = I.cast(0, I.index)
        while n != 1:
            n = I.select(n % 2 == 0, n // 2, 3 * n + 1)
            steps = steps + 1
        for k in range(-3, x[i], 2):
            if k > 0:
                steps = steps + 100 // k
        y[i] = steps
    """
    agree(kernel_of(vectors("index"), body), np.arange(1, 70))


@pytest.mark.parametrize("flags", ["", ", reverse=True", ", inclusive=False"])
def test_scans_cross_blocks(flags):
    agree(kernel_of(vectors("i32"), f"y[:] = I.cumsum(x[:], axis=0{flags})"), np.int32(range(150)))


def test_a_buffer_whose_size_is_loaded_is_allocated_between_kernels():
    body = EACH + "e = I.cumsum(x[0 : x[i]], axis=0)\n    y[i] = I.reduce.sum(e * e, axis=0)"
    kernel = kernel_of(vectors("index"), body)
    assert treadle.generate(kernel, target="weft").source.count('"weft_kernel.kernel"') == 2
    agree(kernel, np.array([3, 0, 5, 1, 2]))


@pytest.mark.parametrize(
    ("dtype", "name"),
    [("f32", "add"), ("f32", "max"), ("bf16", "min"), ("u32", "max"), ("i16", "xor")],
)
def test_atomics(dtype, name):
    parameters = f'x: I.In[I.{dtype}, ("N",)], y: I.InOut[I.{dtype}, (3,)]'
    kernel = kernel_of(parameters, f"{EACH}I.atomic.{name}(y, (i % 3,), x[i])")
    held = {"f32": "f4", "bf16": ml_dtypes.bfloat16, "u32": "u4", "i16": "i2"}[dtype]
    x, ys = np.arange(-40, 60).astype(held), np.ones((2, 3), held)
    for target, y in zip((WEFT, "reference"), ys, strict=True):
        compiled_for(kernel, target)(x, y)
    np.testing.assert_array_equal(*ys)


def test_an_atomic_on_a_byte_is_refused_by_name():
    parameters = 'x: I.In[I.u8, ("N",)], y: I.InOut[I.u8, (1,)]'
    kernel = kernel_of(parameters, EACH + "I.atomic.add(y, (0,), x[i])")
    with pytest.raises(Unsupported, match="atomic operation on a single byte") as caught:
        _ = treadle.generate(kernel, target="weft").source
    assert line_of(caught.value) == "I.atomic.add(y, (0,), x[i])"


@pytest.mark.parametrize(
    ("line", "message"),
    [("y[i] = x[x[i]]", "index 700 is out of bounds"), ("y[i] = 9 // (x[i] - 700)", "by zero")],
)
def test_a_failure_in_a_kernel_has_its_line_and_stops_later_kernels(line, message):
    kernel = kernel_of(vectors("index"), f"{EACH}{line}\ny[0] = I.reduce.sum(x[:], axis=0) + 5")
    x, y = np.ones(90, np.int64), np.zeros(90, np.int64)
    x[70] = 700
    with pytest.raises(KernelError, match=message) as caught:
        compiled_for(kernel, WEFT)(x, y)
    assert line_of(caught.value) == line
    assert y[0] < 5


def test_the_host_fetches_nothing_from_a_kernel_that_failed():
    kernel = kernel_of(vectors("index"), "y[0 : x[x[0]]] = 1")
    with pytest.raises(KernelError, match="index 9 is out of bounds"):
        compiled_for(kernel, WEFT).run(np.array([9, 1]))


def test_the_host_refuses_arrays_that_overlap():
    kernel, memory = kernel_of(vectors("f32"), "y[:] = x[:] + 1.0"), np.zeros(8, np.float32)
    program = Program(treadle.generate(kernel, target="weft").source)
    with pytest.raises(Failure, match="'x' and 'y' overlap"):
        program([4], [memory[:4], memory[6:2:-1]])
    assert not memory.any()
    program([4], [memory[:4], memory[:3:-1]])
    assert memory.tolist() == [0] * 4 + [1] * 4


def test_the_host_reports_a_buffer_too_large_to_count():
    body = "b = I.buffer((n, n), I.f32, init=1.0)\ny[:] = b[0, 0 : y.shape[0]]"
    kernel = kernel_of("n: I.index, y: I.Out[I.f32, (2,)]", body)
    with pytest.raises(MemoryError):
        compiled_for(kernel, WEFT).run(1 << 32)
