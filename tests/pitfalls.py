"""Inputs on which other kernel compilers have gone wrong. Those about tuning are with its tests.

`try_pitfall(name, target)` tries one of `PITFALLS`. See `targets` for what a target is.
"""

import mmap
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from python_sources import kernel_of, line_of
from targets import compiled_for

from treadle.support.errors import SourceError

nan, inf = np.nan, np.inf
VECTORS = 'x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("N",)]'
MATRICES = 'x: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("R", "C")]'
PRODUCT = 'a: I.In[I.{0}, ("M", "K")], b: I.In[I.{0}, ("K", "N")], c: I.Out[I.f32, ("M", "N")]'
MULTIPLY = "c[:, :] = I.matmul(a[:, :], b[:, :], acc_dtype=I.f32)"
EACH = "for i in I.parallel(I.domain(0, x.shape[0])):\n    "
INDICES = "i = I.indices(I.domain(0, x.shape[0]))\n"


def offsets_past_32_bits(compiled):
    shape = (320, 2560, 3072)
    pages = mmap.mmap(-1, int(np.prod(shape)), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    x = np.frombuffer(pages, np.uint8).reshape(shape)
    x[:, 0, 1] = np.arange(320) % 251
    body = EACH + "x[i, 0, 2:4] = x[i, 0, 1] + 1\n    y[i] = x[i, 0, 1]"
    y = compiled('x: I.InOut[I.u8, ("B", "H", "W")], y: I.Out[I.u8, ("B",)]', body).run(x)
    np.testing.assert_array_equal(y, np.arange(320) % 251)
    np.testing.assert_array_equal(x[:, 0, 3], y + 1)
    assert list(pages[2_508_718_080:2_508_718_085]) == [0, 68, 69, 69, 0]


def arg_max_takes_nan_and_then_the_first(compiled):
    parameters = 'x: I.In[I.f32, ("R", "C")], y: I.Out[I.index, ("R",)]'
    kernel = compiled(parameters, "y[:] = I.arg_reduce.max(x[:, :], axis=1)[1]")
    x = np.float32([[nan, inf], [inf, nan], [3, 3], [nan, nan], [-inf, -inf]])
    assert kernel.run(x).tolist() == [0, 1, 0, 0, 0]
    assert kernel.run(x.repeat(37, axis=1)).tolist() == [0, 37, 0, 0, 0]


def division_is_pythons(compiled, dtype):
    parameters = f'x: I.In[I.{dtype}, ("N",)], d: I.{dtype}, y: I.Out[I.{dtype}, (6, "N")]'
    forms = ["// 2", "% 2", "// -2", "% -2", "// d", "% d"]
    kernel = compiled(parameters, "\n".join(f"y[{n}, :] = x[:] {f}" for n, f in enumerate(forms)))
    x = np.arange(-5, 16, dtype=np.int32 if dtype == "i32" else np.int64)
    for d in (2, -2):
        wanted = [[eval(f"n {form}", {"n": n, "d": d}) for n in range(-5, 16)] for form in forms]
        assert kernel.run(x, d).tolist() == wanted


def sums_of_empty_and_odd_widths(compiled):
    parameters = 'x: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("R",)]'
    kernel, y = compiled(parameters, "y[:] = I.reduce.sum(x[:, :], axis=1)"), np.full(5, nan, "f4")
    kernel(np.empty((5, 0), np.float32), y)
    assert y.tolist() == [0] * 5
    assert kernel.run(np.arange(1, 49, dtype=np.float32)[None]).tolist() == [1176]


def softmax_of_no_rows(compiled):
    body = EACH + "e = I.exp(x[i, :] - I.reduce.max(x[i, :], axis=0))\n"
    body += "    y[i, :] = e / I.reduce.sum(e, axis=0)"
    assert compiled(MATRICES, body).run(np.empty((0, 5), np.float32)).shape == (0, 5)


def strides(compiled):
    parameters = (
        'x: I.In[I.f32, ("A", "B", 3)], w: I.In[I.f32, (3, 3)], y: I.Out[I.f32, ("A", "B", 3)]'
    )
    kernel = compiled(parameters, "y[:, :, :] = I.matmul(x[:, :, :], w[:, :], acc_dtype=I.f32)")
    x = np.arange(5 * 7 * 3, dtype=np.float32).reshape(5, 7, 3).swapaxes(0, 1)
    w = np.arange(12, dtype=np.float32).reshape(3, 4)[:, :3]
    kernel(x, w, y := np.empty((3, 5, 7), np.float32).T)
    np.testing.assert_array_equal(y, x.copy() @ w.copy())


def a_race_is_refused_with_its_line(compiled, line):
    body = f"count = I.cast(0, I.f32)\n{EACH}{line}\ny[1] = count"
    with pytest.raises(SourceError, match="parallel") as caught:
        compiled(VECTORS.replace("Out", "InOut"), body)
    assert line_of(caught.value) == line


def a_certain_overrun_is_refused_with_its_line(compiled, head):
    y = np.zeros(100, np.float32)
    with pytest.raises(SourceError, match="index 100 is out of bounds") as caught:
        compiled(VECTORS, head + "y[i] = x[i + 1]")(np.ones(100, np.float32), y)
    assert line_of(caught.value) == "y[i] = x[i + 1]"
    assert not y.any()


def products_keep_f32_also_when_empty_or_smaller_than_a_tile(compiled):
    kernel, rng = compiled(PRODUCT.format("f32"), MULTIPLY), np.random.default_rng(0)
    for m, k in [(128, 128), (128, 0), (1, 1), (8, 8)]:
        a, b = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, m)))
        kernel(a, b, c := np.full((m, m), nan, np.float32))
        np.testing.assert_allclose(
            c, a.astype(float) @ b.astype(float), rtol=0, atol=1e-4 * bool(k)
        )


def a_bf16_product_of_small_integers_is_exact(compiled):
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 16, 16))
    operands = (x.astype(ml_dtypes.bfloat16) for x in (a, b))
    np.testing.assert_array_equal(compiled(PRODUCT.format("bf16"), MULTIPLY).run(*operands), a @ b)


def special_values(compiled):
    x = np.float32([nan, inf, -inf, 88.6])
    exp, tanh = (compiled(VECTORS, f"y[:] = I.{name}(x[:])").run(x) for name in ("exp", "tanh"))
    np.testing.assert_allclose(exp, [nan, inf, 0, 3.0095e38], rtol=1e-4)
    np.testing.assert_array_equal(tanh, [nan, 1, -1, 1])


PITFALLS = {
    "offsets": offsets_past_32_bits,
    "arg_max": arg_max_takes_nan_and_then_the_first,
    "division_i32": partial(division_is_pythons, dtype="i32"),
    "division_index": partial(division_is_pythons, dtype="index"),
    "sums": sums_of_empty_and_odd_widths,
    "no_rows": softmax_of_no_rows,
    "strides": strides,
    "race": partial(a_race_is_refused_with_its_line, line="y[0] = y[0] + x[i]"),
    "carried_counter": partial(a_race_is_refused_with_its_line, line="count = count + 1.0"),
    "overrun": partial(a_certain_overrun_is_refused_with_its_line, head=EACH),
    "tensor_overrun": partial(a_certain_overrun_is_refused_with_its_line, head=INDICES),
    "products": products_keep_f32_also_when_empty_or_smaller_than_a_tile,
    "bf16": a_bf16_product_of_small_integers_is_exact,
    "special_values": special_values,
}


def try_pitfall(name, target):
    PITFALLS[name](lambda *text: compiled_for(kernel_of(*text), target))
