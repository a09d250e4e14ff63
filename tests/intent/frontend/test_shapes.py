"""The ways to spell a shape, an index or a dtype, and which extents count as equal."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from python_sources import kernel_of, line_of

import treadle

PARAMETERS = 'x: I.In[I.f32, ("R", "C")], at: I.In[I.i32, (3,)], y: I.Out[I.f32, ("R", "C")]'
X, AT = np.arange(42, dtype=np.float32).reshape(7, 6), np.int32([1, 3, 4])


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("y[:] = I.gather(x, index=(slice(None), 2))[:, None]", X[:, 2:3]),
        ("y[:] = x + I.full((rows, 'C'), 2.0, I.f32)", X + 2),
        ("y[:] = I.reshape(I.reshape(x, (...,)), (rows[::1], ...))", X),
        ("n: I.u8 = 200; y[:] = I.cast(n + 100, I.f32)", 44),
        ("s: I.f32 = 0\nfor r in rows: s += x[r, 0]\ny[:] = s", X[:, 0].sum()),
        ("for r in I.parallel(source=rows): y[r] = x[r]", X),
        ("y[:] = I.reduce((x, x * 2.0), (0, 1), (0.0, 0.0), I.add)[1]", X.sum() * 2),
        ("y[:] = I.reduce.sum(x[:, :, None][at, I.domain(0, x.shape[1]), at * 0], axis=0)", X[AT].sum(0)),
        ("a = at[0]; y[:] = I.reduce.sum(x[rows[a:a + 4]] + x[a + 1:a + 5] + x[:4], axis=0)", (X[1:5] + X[2:6] + X[:4]).sum(0)),
        ("y[:] = I.reduce.sum(x[at[0]:at[2], 0] + I.zeros((at[2] - at[0],), I.f32), axis=0)", X[1:4, 0].sum()),
        ("g = I.ragged(range(2), rows, at); v = x[g[0]]; y[:] = 0.0; y[g[0]] = v", X * (abs(np.arange(7) - 1.5) < 1)[:, None]),
    ],
)  # fmt: skip
def test_spellings(body, wanted, target):
    kernel = kernel_of(PARAMETERS, f"rows = I.domain(0, len(x))\n{body}")
    found = treadle.compile(kernel, target=target).run(X, AT)
    assert_array_equal(found, np.broadcast_to(wanted, X.shape))


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_bound_that_is_not_what_it_seemed_is_an_error(target):
    body = "y[0:at[0]] = 3\ny[0:at[0]] = 2\ny[0:at[1] * 65536] = 1"
    kernel = kernel_of("at: I.In[I.i32, (2,)], y: I.InOut[I.i32, (4,)]", body)
    compiled, y = treadle.compile(kernel, target=target), np.ones(4, np.int32)
    with pytest.raises(treadle.Error, match="went from 1 to 3") as caught:
        compiled(y[:2], y)
    assert line_of(caught.value) == "y[0:at[0]] = 2"
    with pytest.raises(treadle.Error, match="the bound 4294967296 of a domain overflows i32"):
        compiled(np.int32([0, 65536]), y)


def test_a_message_spells_loaded_extents():
    with pytest.raises(treadle.Error, match=r"\[at\[0\], C\] to \[at\[1\], C\]"):
        treadle.compile(kernel_of(PARAMETERS, "y[:at[1]] = x[:at[0]]"))


def test_a_name_from_numpy_gets_its_spelling():
    with pytest.raises(treadle.Error, match=r"no 'where'; write I\.select"):
        treadle.compile(kernel_of(PARAMETERS, "y[:] = I.where(x > 0, x, 0)"))
