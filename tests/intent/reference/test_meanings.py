"""Each op of KIR, interpreted, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from python_sources import kernel_of

import treadle
from treadle.intent.reference import frames, run

HELPERS = """
@treadle.fn
def add(a, b):
    return a + b

@treadle.fn
def compose(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]

@treadle.fn
def total(part):
    return I.reduce.sum(part, axis=0)

@treadle.fn
def first(part):
    return part[0]

@treadle.fn
def running(part, state):
    return I.cumsum(part, 0) + state
"""
INPUTS = 'x: I.In[I.i64, ("R", "C")], w: I.In[I.i64, ("C", "R")]'
X = np.random.default_rng(0).integers(-9, 10, (7, 10))[:, ::-2]
W = np.random.default_rng(1).integers(-9, 10, (7, 5)).T
ROWS = "for r in I.parallel(I.domain(0, x.shape[0])):\n    "


def interpreted(parameters, body):
    return treadle.compile(kernel_of(parameters, body, HELPERS), target="reference")


def recurrence(row, state=0):
    return [state := state * a + b for a, b in zip(row, row + 1, strict=True)]


def halvings(n):
    return 0 if n <= 0 else 1 + halvings(n // 2)


CASES = {
    "y[:, :] = x[:, :] * I.transpose(w[:, :]) + x[0, :][None, :]": X * W.T + X[0],
    "y[:, :] = I.reshape(w[:, :], x.shape)": W.reshape(7, 5),
    "y[:, :, :] = I.join(x[:, :], 1)": np.stack([X, np.ones_like(X)], -1),
    "y[:, :] = x[1:7:2, 2:5]": X[1::2, 2:],
    "y[:, :] = I.gather(w, (2, x[:, :]), x[:, :] % 16 < 5, -x[:, :])": np.where(
        X % 16 < 5, W[2, X % 16 % 5], -X
    ),
    "y[:] = I.reduce.max(x[:, :], axis=0)": X.max(0),
    "y[()] = I.reduce.sum(x[:, :], axis=(0, 1))": X.sum(),
    "y[:] = I.cast(I.arg_reduce.max(x[:, :] // 4, 1)[1], I.i64)": (X // 4).argmax(1),
    "y[:, :] = I.cumsum(x[:, :], 0, inclusive=False)": X.cumsum(0) - X,
    "y[:, :] = I.cummax(x[:, :], 1, reverse=True)": np.maximum.accumulate(X[:, ::-1], 1)[:, ::-1],
    "y[:, :] = I.scan((x[:, :], x[:, :] + 1), 1, (1, 0), compose)[1]": [*map(recurrence, X)],
    "y[:, :] = I.matmul(x[:, :], w[:, :], acc_dtype=I.i64)": X @ W,
    "y[:] = I.contract(w[:, :], x[:, :], ((1, 0),), I.i64, ((0, 1),))": (W * X.T).sum(1),
    "y[:] = I.histogram(x[:, :], 10, x[:, :] >= 0, I.i64)": np.bincount(X[X >= 0], minlength=10),
    "y[:] = I.region_fold(x[:, :], 0, total, add, 0)": X.sum(0),
    "y[:, :] = I.region_scan(x[:, :], 0, total, add, 0, w[:, 0], add, running)[0]": (
        X.cumsum(0) + W[:, 0]
    ),
    "y[:] = 0\nI.scatter_reduce(y, x[:, :] % 3, x[:, :], add)": [
        X[k == X % 3].sum() for k in range(3)
    ],
    ROWS + "y[r] = I.reduce.sum(x[r, 0 : r % 4], axis=0)": [X[r, : r % 4].sum() for r in range(7)],
    ROWS + "y[r, :] = x[r, :] if x[r, 0] > 0 else w[:, r]": np.where(X[:, :1] > 0, X, W.T),
    ROWS + "v = w[:, 0]\n    for j in range(r):\n        v = v + x[j, :]\n    y[r, :] = v": (
        X.cumsum(0) - X + W[:, 0]
    ),
    ROWS + "n, k = x[r, 0], 0\n    while n > 0:\n        n, k = n // 2, k + 1\n    y[r] = k": [
        *map(halvings, X[:, 0])
    ],
    ROWS + "t = I.buffer((5,), I.i64, x[r, 0:5])\n    t[r % 5] = 0\n    y[r, :] = t[:]": (
        X * (np.arange(7)[:, None] % 5 != np.arange(5))
    ),
    ROWS + "y[r, :] = I.histogram(x[r, :] % 2, 2, True, I.i64)": [
        np.bincount(r % 2, None, 2) for r in X
    ],
    "y[:, :] = x[:, :]\ny[1:7, :] = y[0:6, :]": X[[0, 0, 1, 2, 3, 4, 5]],
}


@pytest.mark.parametrize("budget", [1 << 20, 8], ids=["together", "in groups"])
@pytest.mark.parametrize("body", CASES)
def test_against_numpy(body, budget, monkeypatch):
    monkeypatch.setattr(frames, "_BUDGET", budget)
    wanted = np.asarray(CASES[body])
    names = {7: "R", 5: "C"} if "(5,)" not in body and "1:7, " not in body else {}
    inputs = INPUTS if names else INPUTS.replace('"R"', "7").replace('"C"', "5")
    shape = tuple(names.get(n, n) for n in wanted.shape)
    found = interpreted(f"{inputs}, y: I.Out[I.i64, {shape}]", body).run(X, W)
    np.testing.assert_array_equal(found, wanted)


def test_sums_and_products_are_taken_in_f64():
    body = "y[0] = I.reduce.sum(x[:], axis=0)\ny[1] = I.cumsum(x[:], 0)[2]\n"
    body += "y[2] = I.dot(x[:], I.full((3,), 1.0, I.f32), acc_dtype=I.f32)"
    kernel = interpreted("x: I.In[I.f32, (3,)], y: I.Out[I.f32, (3,)]", body)
    assert kernel.run(np.float32([2**30, 1, -(2**30)])).tolist() == [1, 1, 1]


def test_unsigned_and_narrow_types():
    parameters = 'x: I.In[I.u8, ("N",)], k: I.u64, y: I.Out[I.u64, (2,)], z: I.Out[I.bf16, ("N",)]'
    body = "y[0] = k // 2\ny[1] = I.cast(I.dot(x[:], x[:], acc_dtype=I.u32), I.u64)\n"
    y, z = interpreted(parameters, body + "z[:] = I.cast(x[:], I.bf16) + 2.0").run(
        np.uint8([255, 200]), 2**64 - 1
    )
    assert y.tolist() == [2**63 - 1, 255**2 + 200**2]
    assert (z.dtype, z.astype(float).tolist()) == (ml_dtypes.bfloat16, [256, 202])


def test_atomics_see_each_other():
    body = """
    for i in I.parallel(I.domain(0, y.shape[0])):
        y[i] = I.atomic.add(z, 0, 1)
        done = False
        while not done:
            old = I.atomic.load(z, 1)
            done = I.atomic.compare_exchange(z, 1, old, old + 2).success
    """
    y, z = np.empty(50, np.int32), np.zeros(2, np.int32)
    interpreted('y: I.Out[I.i32, ("N",)], z: I.InOut[I.i32, (2,)]', body)(y, z)
    assert (sorted(y), z.tolist()) == (list(range(50)), [50, 100])


def test_a_load_is_a_snapshot_of_overlapping_arguments():
    memory = np.arange(9)
    kernel = interpreted('x: I.In[I.i64, ("N",)], y: I.Out[I.i64, ("N",)]', "y[:] = x[:] * 2")
    kernel(memory[:-1], memory[:0:-1])
    assert memory.tolist() == [0, *range(14, -1, -2)]


def test_regions_are_cut_where_the_seed_says():
    body = "y[()] = I.region_fold(x[:], 0, first, add, 0)"  # It wrongly depends on the cuts.
    op = interpreted('x: I.In[I.i64, ("N",)], y: I.Out[I.i64, ()]', body).kernel.op

    def starts(seed):
        run(op, [40], [1 << np.arange(40), y := np.empty((), np.int64)], seed)
        return int(y)

    assert starts(3) == starts(3)
    assert len({starts(seed) for seed in range(8)}) == 8
    assert all(starts(seed).bit_count() > 1 for seed in range(8))
