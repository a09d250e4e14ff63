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
        ("h = len(x) // 2; y[:] = 0; y[:h] = x[0:2 * h:2] + x[1:2 * h:2] + x[1::2]", np.r_[X[:6:2] + 2 * X[1::2], 0 * X[3:]]),
        ("y[:] = x * I.select(x > 9, 0.5, I.select(x > 3, -1, 0))", X * np.select([X > 9, X > 3], [0.5, -1])),
        ("y[:] = I.select(x > 9, 1, 0) if at[0] + (1 if at[1] > 0 else 5) == 2 else x", X > 9),
        ("for r in rows:\n  if x[r, 0] > 20: s = 1\n  elif x[r, 1] > 9: s = 0.1\n  else: s = 3\n  y[r] = s", np.float32([3, 3, 0.1, 0.1, 1, 1, 1])[:, None]),
        ("for r in rows: x = x * 2\ny[:] = x", X * 128),
        ("y[-1] = x[-1]\nfor r in reversed(range(len(x) - 1)): y[r] = y[r + 1] + x[r]", X[::-1].cumsum(0)[::-1]),
        ("s: I.index = 0\nfor r in reversed(range(at[0], 9, 3)): s = s * 10 + r\ny[:] = I.cast(s, I.f32)", 741),
        ("y[:] = sum((w * x[r] for r, w in zip(reversed(range(2)), (2, 3))), x[4])", 2 * X[1] + 3 * X[0] + X[4]),
        ("y[:] = pow(x[divmod(at[2], 3)], 2) if any(at[r] == 3 for r in range(3)) else 0", 49),
        ("y[:] = I.select(all(x > r for r in (3, 9)), x, 0)", X * (X > 9)),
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


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_strided_ranges_have_pythons_lengths(target):
    cases = [
        (a, b, step) for a in (0, 1, 5) for b in ("n", "2 * n - 3", "6 * n") for step in (2, 3)
    ]
    body = "".join(
        f"y[{at}] = len(range{case})\n".replace("'", "") for at, case in enumerate(cases)
    )
    kernel = kernel_of('x: I.In[I.f32, ("N",)], y: I.Out[I.index, (18,)]', f"n = len(x)\n{body}")
    for n in range(8):
        wanted = [len(range(a, eval(b, {"n": n}), step)) for a, b, step in cases]
        assert treadle.compile(kernel, target=target).run(np.ones(n, "f")).tolist() == wanted


def test_a_helper_cannot_update_a_view_by_renaming_it():
    helper = "@treadle.fn\ndef step(p, g):\n    p -= g"
    with pytest.raises(
        treadle.Error, match=r"only rename the view; to write to it, set p\[\.\.\.]"
    ):
        treadle.compile(kernel_of(PARAMETERS, "y[:] = 0; step(y, x)", helper))
