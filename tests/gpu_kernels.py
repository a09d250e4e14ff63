"""Kernels unlike the examples, each of which takes its own way through the GPU program's passes."""

import numpy as np
from python_sources import kernel_of

HELPERS = """
@treadle.fn
def add(a, b):
    return a + b

@treadle.fn
def near(k, v, at, q, rows):
    seen = (at[None, :] <= rows[:, None]) & (at[None, :] > rows[:, None] - 70)
    scores = I.matmul(q, k, acc_dtype=I.f32, transpose_rhs=True)
    return I.matmul(I.select(seen, scores, 0.0), v, acc_dtype=I.f32)

@treadle.fn
def compose(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]

@treadle.fn
def times(a, b):
    return a * b
"""
ROWS = "for r in I.parallel(I.domain(0, len(y))):\n    "

# The parameters, as `name access dtype extents`; the body; and the sizes to try.
KERNELS = {
    "column_sums": ("x In f32 R C, y Out f32 C", "y[:] = I.reduce.sum(x[:, :], axis=0)", {"R": 3001, "C": 40}),
    "total": ("x In f32 R C, y Out f32 1", "y[0] = I.reduce.sum(x[:, :], axis=(0, 1))", {"R": 300, "C": 301}),
    "arg_max": ("x In f32 N, y Out index 1", "y[0] = I.arg_reduce.max(x[:], 0)[1]", {"N": 100_003}),
    "two_outputs": (
        "x In f32 R C, y Out f32 R C, m Out f32 R",
        "v = x[:, :]\npeak = I.reduce.max(v, axis=1)\nm[:] = peak\ny[:, :] = v - peak[:, None]",
        {"R": 70, "C": 33},
    ),
    "two_groups": (
        "x In f32 R C, y Out f32 R, z Out f32 C",
        "y[:] = I.reduce.sum(x[:, :], axis=1)\nz[:] = I.reduce.max(x[:, :], axis=0)",
        {"R": 70, "C": 133},
    ),
    "moments": (
        "x In f32 R C, y Out f32 C, z Out f32 C",
        "v = x[:, :]\ny[:] = I.reduce.sum(v, axis=0)\nz[:] = I.reduce.sum(v * v, axis=0)",
        {"R": 2100, "C": 40},
    ),
    "gated": (
        "x In f32 M K, a In f32 K N, b In f32 K N, y Out f32 M N",
        "gate = I.matmul(x[:, :], a[:, :], acc_dtype=I.f32)\n"
        "y[:, :] = I.maximum(gate, 0.0) * I.matmul(x[:, :], b[:, :], acc_dtype=I.f32)",
        {"M": 20, "K": 70, "N": 33},
    ),
    "in_place": (
        "w InOut f32 N, m InOut f32 N",
        "new = m[:] + w[:]\nm[:] = new\nw[:] = w[:] - new * 2.0",
        {"N": 2500},
    ),
    "shift": ("x InOut f32 N", "n = len(x)\nx[1:n] = x[0 : n - 1]", {"N": 9000}),
    "recurrence": (
        "a In f32 T C, y Out f32 T C",
        "h = I.zeros((a.shape[1],), I.f32)\nfor t in range(len(a)):\n"
        "    h = I.maximum(h + a[t, :], 0.0)\n    y[t, :] = h",
        {"T": 9, "C": 300},
    ),
    "power_iteration": (
        "a In i32 N N, y InOut i32 N",
        "v = y[:]\nfor _ in range(3):\n    v = I.matvec(a[:, :], v, acc_dtype=I.i32)\ny[:] = v",
        {"N": 70},
    ),
    "collatz": (
        "x In i32 N, y Out i32 N",
        ROWS + "n = I.abs(x[r]) + 1\n    steps = I.cast(0, I.i32)\n    while n != 1:\n"
        "        n = n // 2 if n % 2 == 0 else 3 * n + 1\n        steps = steps + 1\n    y[r] = steps",
        {"N": 200},
    ),
    "triangle": (
        "x In f32 N, y Out f32 N",
        ROWS + "s = I.cast(0, I.f32)\n    for j in range(r):\n        s = s + x[j]\n"
        "    y[r] = s + I.reduce.sum(I.cumsum(x[0:r], 0, reverse=True), axis=0)",
        {"N": 50},
    ),
    "guarded_element": (
        "x In f32 M, y Out f32 N",
        "v = x[:]\n" + ROWS + "y[r] = v[r] if r < len(x) else -1.0\n"
        "    for _ in range(len(x) - 90):\n        y[r] = v[90]",
        {"M": 20, "N": 50},
    ),
    "scalar_product": (
        "a In f32 M K, b In f32 K N, y Out f32 M N",
        ROWS + "for j in I.parallel(I.domain(0, y.shape[1])):\n"
        "        y[r, j] = I.dot(a[r, :], b[:, j], acc_dtype=I.f32)",
        {"M": 40, "K": 70, "N": 33},
    ),
    "chain": (
        "a In f32 M K, b In f32 K K, y InOut f32 M K",
        "v = a[:, :]\nfor _ in (0, 1, 2):\n    v = I.matmul(v, b[:, :], acc_dtype=I.f32)\n"
        "y[:, :] = y[:, :] + v",
        {"M": 40, "K": 20},
    ),
    "group_norm": (
        "x In f32 R 96, y Out f32 R 96",
        "v = I.reshape(x[:, :], (len(x), 3, 32))\n"
        "y[:, :] = I.reshape(v - I.reduce.max(v, axis=2)[:, :, None], y.shape)",
        {"R": 21},
    ),
    "window": (
        "q In f32 T D, k In f32 T D, y Out f32 T D",
        "at = I.indices(I.domain(0, len(q)))\nzeros = I.zeros(y.shape, I.f32)\n"
        "y[:, :] = I.region_fold((k[:, :], q[:, :], at), 0, near, add, zeros, operands=(q[:, :], at))",
        {"T": 403, "D": 16},
    ),
    "affine_scan": (
        "a In i32 R N, y Out i32 R N",
        "y[:, :] = I.scan((a[:, :] | 1, a[:, :]), 1, (1, 0), compose, inclusive=False, reverse=True)[1]",
        {"R": 2, "N": 4200},
    ),
    "colliding_products": (
        "x In i32 N, y InOut i32 7",
        "I.scatter_reduce(y, (I.indices(I.domain(0, len(x))) % 7,), x[:] | 1, times)",
        {"N": 90},
    ),
    "many_bins": (
        "x In i32 N, y Out i32 2000",
        "y[:] = I.histogram(x[:] * 100 + 1000, 2000, True, I.i32)",
        {"N": 3000},
    ),
    "private_buffer": (
        "x In f32 R C, y Out f32 R C",
        ROWS + "n = x.shape[1]\n    t = I.buffer((n,), I.f32, init=x[r, :])\n"
        "    y[r, :] = t[n - 1 - I.indices(I.domain(0, n))]",
        {"R": 600, "C": 130},
    ),
    "loaded_count": (
        "n In i32 1, y InOut f32 N",
        "for i in I.parallel(I.domain(0, I.cast(n[0], I.index) + 30)):\n    y[i] = y[i] + 1.0",
        {"N": 40},
    ),
    "two_loops": (
        "x In f32 N, t Out f32 N, y Out f32 N",
        "v = x[:]\n" + ROWS + "t[r] = v[r] * 2.0\n"
        "for _ in range(3):\n    for i in I.parallel(I.domain(0, len(y))):\n"
        "        t[i] = t[i] + 1.0\ny[:] = t[:]",
        {"N": 2100},
    ),
    "neighbours": (
        "x In f32 N, t Out f32 N, y Out f32 N",
        ROWS + "t[r] = x[r]\n" + ROWS + "y[r] = t[r] + t[len(y) - 1 - r]",
        {"N": 2100},
    ),
    "ragged": (
        "n In i32 B, x In f32 B T D, w In f32 D D, y InOut f32 B T D",
        ROWS + "rows = I.domain(0, x.shape[1])[0 : I.cast(n[r], I.index) * 40 + 130]\n"
        "    y[r, rows, :] = I.matmul(x[r, rows, :], w[:, :], acc_dtype=I.f32)",
        {"B": 3, "T": 250, "D": 20},
    ),
    "norm_gradients": (
        "x In f32 R C, y Out f32 R C, w Out f32 C",
        "v = x[:, :] * I.reduce.max(x[:, :], axis=1)[:, None]\n"
        "y[:, :] = v\nw[:] = I.reduce.sum(v, axis=0)",
        {"R": 300, "C": 200},
    ),
    "square_rows": (
        "x In f32 N N, y Out f32 N N",
        "y[:, :] = x[:, :] - I.reduce.max(x[:, :], axis=1)[:, None]",
        {"N": 70},
    ),
    "two_scans": (
        "x In f32 R C, y Out f32 R C",
        "y[:, :] = I.cummax(I.cumsum(x[:, :], 0, reverse=True), 1, reverse=True)",
        {"R": 4, "C": 9},
    ),
}  # fmt: skip
_DTYPES = {"f32": np.float32, "i32": np.int32, "index": np.int64}


def _parameters(name):
    for text in KERNELS[name][0].split(", "):
        parameter, access, dtype, *extents = text.split()
        yield parameter, access, dtype, tuple(int(n) if n.isdigit() else n for n in extents)


def kernel_named(name):
    head = ", ".join("{}: I.{}[I.{}, {}]".format(*each) for each in _parameters(name))
    return kernel_of(head, KERNELS[name][1], HELPERS)


def arguments_of(name):
    """Small whole numbers, so that floats add up exactly in any order."""
    rng, sizes = np.random.default_rng(0), KERNELS[name][2]
    return [
        rng.integers(-3, 4, [sizes.get(n, n) for n in shape]).astype(_DTYPES[dtype])
        for _, _, dtype, shape in _parameters(name)
    ]
