"""Kernels on which another back end of the CPU program must do exactly what `cpu` does."""

import numpy as np
import pytest
from python_sources import kernel_of, line_of
from targets import compiled_for

import treadle

FUNCTIONS = "exp exp2 log log1p sin cos asin erf erfc tanh sigmoid rsqrt sqrt floor abs lgamma i0"
EDGES = [np.nan, np.inf, 0.0, 1.0, 0.5, 1e-45, 1e-38, 5e-324, 88.6, 88.8, 103.9, 709.7, 3e38, 1e300]
NARROW = "f16", "bf16", "f8e4m3fn", "f8e5m2"
INTEGERS = "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"


def _floats(dtype):
    rng = np.random.default_rng(0)
    wide = rng.standard_normal(400) * 10.0 ** rng.integers(-12, 22, 400)
    with np.errstate(over="ignore"):
        return np.r_[EDGES, np.negative(EDGES), wide, rng.uniform(-6, 6, 401)].astype(dtype)


def _agree(target, parameters, body, *inputs):
    kernel = kernel_of(parameters, body)
    found, wanted = (compiled_for(kernel, each).run(*inputs) for each in (target, "cpu"))
    np.testing.assert_array_equal(found, wanted, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[wanted == 0]))


def _rows(target, source, result, forms, x):
    parameters = f'x: I.In[I.{source}, ("N",)], w: I.In[I.{source}, ("N",)], '
    parameters += f'y: I.Out[I.{result}, ({len(forms)}, "N")]'
    lines = [f"y[{at}, :] = I.cast({form}, I.{result})" for at, form in enumerate(forms)]
    body = "\n".join(["a = x[:]", "b = w[:]", *lines])
    _agree(target, parameters, body, x, np.random.default_rng(1).permutation(x))


def math(target, dtype):
    forms = [f"I.{name}(a)" for name in FUNCTIONS.split()] + ["a / b", "-a"]
    forms += [f"I.{name}imum{end}(a, b)" for name in ("max", "min") for end in ("", "_num")]
    forms += [f"a {relation} b" for relation in ("==", "!=", "<", ">=")]
    _rows(target, dtype, dtype, forms, _floats(f"float{dtype[1:]}"))


def powers(target):
    _rows(target, "f64", "f64", ["a ** b", "I.cast(a, I.f32) ** I.cast(b, I.f32)"], _floats(float))


def conversions(target):
    forms = [f"I.cast(a, I.{dtype})" for dtype in (*NARROW, "f32", "bool")]
    forms += [f"I.cast(I.cast(a, I.f32), I.{dtype})" for dtype in NARROW]
    _rows(target, "f64", "f64", forms, _floats(float))


def saturation(target):
    forms = [f"I.cast({x}, I.{dtype})" for dtype in INTEGERS for x in ("a", "I.cast(a, I.f32)")]
    _rows(target, "f64", "f64", forms, _floats(float))


def integers(target):
    forms = []
    for dtype in INTEGERS[::3]:
        a, b = f"I.cast(a, I.{dtype})", f"I.cast(b, I.{dtype})"
        forms += [f"{a} {sign} ({b} | 1)" for sign in ("//", "%", "*", "<")]
        forms += [f"{a} >> ({b} & 7)", f"I.maximum({a}, {b})"]
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 301) >> np.arange(301) % 64
    _rows(target, "i64", "i64", forms, np.r_[x, -(2**63), -1])


def atomics(target):
    parameters = 'x: I.In[I.i32, ("N",)], y: I.InOut[I.i32, (6, 5)], z: I.InOut[I.f32, (2, 5)]'
    updates = enumerate(["add", "max", "min", "and_", "or_", "xor"])
    lines = [f"I.atomic.{kind}(y, ({at}, i % 5), x[i])" for at, kind in updates]
    for at, kind in enumerate(["add", "max"]):
        lines.append(f"I.atomic.{kind}(z, ({at}, i % 5), I.cast(x[i], I.f32))")
    lines += [
        'I.atomic.store(w, (0, i), I.atomic.load(w, (1, i), order="acquire") + x[i], order="release")',
        'w[2, i] = I.atomic.exchange(w, (1, i), x[i], order="acq_rel")',
        "I.atomic.compare_exchange(w, (3, i), x[i], 500)",
    ]
    parameters += ', w: I.InOut[I.i32, (4, "N")]'
    body = "\n    ".join(["for i in I.parallel(I.domain(0, x.shape[0])):", *lines])
    kernel, x = (
        kernel_of(parameters, body),
        np.random.default_rng(0).integers(-99, 99, 50_001, "i4"),
    )
    results = [
        (np.ones((6, 5), "i4"), np.ones((2, 5), "f4"), np.ones((4, len(x)), "i4")) for _ in range(2)
    ]
    for each, arrays in zip((target, "cpu"), results, strict=True):
        compiled_for(kernel, each)(x, *arrays)
    np.testing.assert_equal(*results)


def fault_in_a_task(target):
    parameters = 'x: I.In[I.f32, ("N",)], at: I.In[I.i32, ("M",)], y: I.Out[I.f32, ("M",)]'
    kernel, at = kernel_of(parameters, "y[:] = x[at[:]]"), np.zeros(50_001, "i4")
    at[40_000], said = 77, []
    for each in target, "cpu":
        with pytest.raises(treadle.Error, match="77") as caught:
            compiled_for(kernel, each).run(np.ones(5, "f4"), at)
        assert line_of(caught.value) == "y[:] = x[at[:]]"
        said.append(str(caught.value))
    assert said[0] == said[1]


TRIALS = {
    "f32": lambda target: math(target, "f32"),
    "f64": lambda target: math(target, "f64"),
    **{
        x.__name__: x for x in (powers, conversions, saturation, integers, atomics, fault_in_a_task)
    },
}
