"""The language's numerics on any target, bit for bit against `reference`."""

import numpy as np
from python_sources import kernel_of
from targets import compiled_for

from treadle.intent.interface.binding import numpy_dtype
from treadle.intent.kir.ops import Parameter

FLOATS = ["f16", "bf16", "f32", "f64", "f8e4m3fn", "f8e5m2"]
INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
# Just past a tie of each narrower type, where rounding twice goes wrong.
TIES = [(1 + 2.0**-bits) * (1 + 2.0**-40) for bits in (3, 4, 8, 11, 24)]
EDGES = [0, 1, 0.5, 2.5, 448, 464, 57344, 61440, 65520, 2**31, 2**63, 2**64, 1e-40, 2**-10, 2**-17]


def numbers(name, count=512):
    dtype, random = numpy_dtype(Parameter("", name)), np.random.default_rng(0)
    values = np.frombuffer(random.bytes(count * dtype.itemsize), dtype).copy()
    if dtype.itemsize == 1:
        values[:256] = np.arange(256, dtype=np.uint8).view(dtype)
    elif name in FLOATS:
        edges = np.array([*EDGES, *TIES, np.inf, np.nan])
        usual = random.standard_normal(200) * 10.0 ** random.integers(-3, 3, 200)
        with np.errstate(all="ignore"):
            values[: 200 + 2 * len(edges)] = np.concatenate([edges, -edges, usual]).astype(dtype)
    else:
        ties = [2**top + 2 ** (top - 8) + 1 for top in range(8, 8 * dtype.itemsize - 1)]
        values[: 2 + len(ties)] = [0, np.iinfo(dtype).min, *ties]
    return values


def results(source, expressions, *targets):
    """Each is a dtype and an expression in `x`, in `y`, which is `x` shuffled, and in a scalar `s`."""
    outputs = [f'o{at}: I.Out[I.{dtype}, ("N",)]' for at, (dtype, _) in enumerate(expressions)]
    head = [f'xs: I.In[I.{source}, ("N",)], ys: I.In[I.{source}, ("N",)], s: I.{source}', *outputs]
    body = [f"o{at}[:] = {text}" for at, (_, text) in enumerate(expressions)]
    kernel = kernel_of(", ".join(head), "\n".join(["x, y = xs[:], ys[:]", *body]))
    x = numbers(source)
    scalar = -0.3 if source in FLOATS else int(np.iinfo(x.dtype).max) - 2
    y = np.random.default_rng(1).permutation(x)
    return [compiled_for(kernel, each).run(x, y, scalar) for each in targets]


def assert_same(source, expressions, target, witness="reference"):
    for (dtype, text), *pair in zip(
        expressions, *results(source, expressions, target, witness), strict=True
    ):
        if dtype in FLOATS:
            with np.errstate(all="ignore"):
                wide = [each.astype(float) for each in pair]
            pair = [[each, np.signbit(each) & (each == each)] for each in wide]
        np.testing.assert_array_equal(*pair, err_msg=f"{text} of {source}")


def try_casts(source, target):
    """`reference` refuses a float that no integer holds, so the CPU's saturation is the witness."""
    assert_same(
        source, [(to, f"I.cast(x, I.{to})") for to in [*FLOATS, *INTEGERS, "bool"]], target, "cpu"
    )


def try_exact_float_operations(dtype, target):
    texts = ["x + y", "x * s", "x / y", "-x", "I.abs(x)", "I.sqrt(x)", "I.floor(x)", "x * 0.1"]
    texts += [f"I.{name}(x, y)" for name in ("maximum", "minimum", "maximum_num", "minimum_num")]
    texts += ["I.select(x < y, x, -0.0)", "I.maximum(x, 0.3)", "I.cummax(y, axis=0)"]
    tests = ["x == y", "x != x", "x <= 0.1", "x > y"]
    assert_same(
        dtype, [(dtype, text) for text in texts] + [("bool", text) for text in tests], target
    )


def try_integer_operations(dtype, target):
    texts = ["x * y + s", "x // (y & -2 | 2)".replace("-2", "~I.cast(1, x.dtype)"), "x % (y | 1)"]
    texts += ["x // 7", "x % 7", "x >> (y & 7)", "x << 3", "~x", "-x", "I.abs(x)", "100 - x"]
    texts += [
        "I.maximum(x, y)",
        "I.minimum(x, 100)",
        "I.select(x < y, x, 5)",
        "I.cummax(y, axis=0)",
    ]
    assert_same(
        dtype, [(dtype, text) for text in texts] + [("bool", "x >= y"), ("bool", "x < 9")], target
    )


def try_math_functions(dtype, target):
    names = "exp exp2 log log1p sin cos asin tanh sigmoid erf erfc rsqrt lgamma".split()  # noqa: SIM905
    expressions = [(dtype, f"I.{name}(x)") for name in names] + [(dtype, "x ** y")]
    limits = np.finfo(numbers(dtype).dtype)
    for (_, text), *pair in zip(
        expressions, *results(dtype, expressions, target, "reference"), strict=True
    ):
        tiny = 16 * limits.eps if "lgamma" in text else 2 * limits.smallest_subnormal
        np.testing.assert_allclose(*pair, rtol=8 * limits.eps, atol=tiny, err_msg=text)


ATOMICS = """
for i in I.parallel(I.domain(0, x.shape[0])):
    I.atomic.add(y, (0, i % 3), value=I.cast(1, y.dtype), order="relaxed")
    I.atomic.max(y, (1, i % 3), value=x[i], order="relaxed")
    I.atomic.min(y, (2, i % 3), value=x[i], order="acq_rel")
    I.atomic.compare_exchange(y, (3, i % 3), expected=1, desired=7, order="relaxed")
    I.atomic.store(y, (4, i % 3), value=I.atomic.load(y, (5, 0), order="acquire"), order="release")
"""


def try_atomics(dtype, target):
    kernel = kernel_of(f'x: I.In[I.{dtype}, ("N",)], y: I.InOut[I.{dtype}, (6, 3)]', ATOMICS)
    x = numbers(dtype)[:70]
    found, wanted = ((np.arange(18) % 4).reshape(6, 3).astype(x.dtype) for _ in range(2))
    compiled_for(kernel, target)(x, found)
    compiled_for(kernel, "reference")(x, wanted)
    exact = float if dtype in FLOATS else x.dtype
    np.testing.assert_array_equal(found.astype(exact), wanted.astype(exact))


def try_subnormal_sums(target, used):
    """Each pair of tiny numbers, added atomically; with `used`, the old values too."""
    tiny = np.float32([0, 1e-45, 1e-39, 2**-126, 1.5 * 2**-126, 2**-101, 2**-100, 1])
    x, y = (each.flatten() for each in np.meshgrid(*[np.concatenate([tiny, -tiny])] * 2))
    head = 'x: I.In[I.f32, ("N",)], y: I.InOut[I.f32, ("N",)], old: I.InOut[I.f32, ("N",)]'
    update = "old[i] = " * used + "I.atomic.add(y, (i,), x[i])"
    kernel = kernel_of(head, f"for i in I.parallel(I.domain(0, len(x))):\n    {update}")
    total, old = y.copy(), x.copy()
    compiled_for(kernel, target)(x, total, old)
    np.testing.assert_array_equal(total.view("u4"), (x + y).view("u4"))
    np.testing.assert_array_equal(old.view("u4"), (y if used else x).view("u4"))
