"""Control flow means what it does in Python: each kernel here also runs as a plain function."""

import numpy as np
import pytest

import treadle
import treadle.language as I

Ints = I.In[I.i64, ("N",)]
Results = I.InOut[I.i64, ("N",)]


def nested_exits(x: Ints, y: Results):
    total = 0
    for i in range(len(x)):
        if x[i] % 2 == 0:
            if x[i] % 3 == 0:
                continue
            term = x[i]
        else:
            if x[i] > 14:
                break
            term = -x[i]
        total += term
        y[i] = total
    y[0] = total


def early_return(x: Ints, y: Results):
    for i in range(len(x)):
        for j in range(i):
            if x[i] == x[j] + 20:
                y[j] = 7
                return
            if x[j] > 12:
                break
        y[i] += 1
    y[0] = 99


def collatz(x: Ints, y: Results):
    for i in range(len(x)):
        n, steps = abs(x[i]) + 1, 0
        while n != 1:
            steps += 1
            if steps > 15:
                break
            if n % 2 == 0:
                n //= 2
                continue
            n = 3 * n + 1
        y[i] = steps


def guarded(x: Ints, y: Results):
    for i in range(len(x)):
        if i + 1 < len(x) and x[i + 1] > x[i]:
            y[i] = 1
        elif i == 0 or -5 < x[i - 1] <= 5:
            y[i] = 100 // x[i] if x[i] != 0 else -1
        elif not x[i] > 0:
            y[i] = min(x[i], x[0], 3)


def unrolled(x: Ints, y: Results):
    for i, at in enumerate(range(1, len(x), 3)):
        found = -1
        for bound, weight in zip((-10, 0, 10), [2**k for k in range(3)], strict=True):
            if x[at] == bound + 1:
                continue
            if x[at] < bound:
                break
            found += weight
        y[i] = found


def swapped(x: Ints, y: Results):
    a, b, *rest = 0, 1, 2, 3
    pair = (a, b)
    for i in range(len(x)):
        a, b = b, (a + b + x[i]) % 1000
        pair = (pair[1], a)
        y[i] = pair[0] + sum(rest)


def division(x: Ints, y: Results):
    for i in range(len(x)):
        divisor = x[0] | 1
        fixed = x[i] // 2 + 3 * (x[i] % 2) + 9 * (x[i] // -2) + 27 * (x[i] % -2) + 81 * (x[i] % 7)
        y[i] = fixed + 243 * (x[i] // divisor) + 729 * (x[i] % divisor)


@pytest.mark.parametrize(
    "function", [nested_exits, early_return, collatz, guarded, unrolled, swapped, division]
)
def test_a_kernel_does_what_python_does(function):
    kernel, rng = treadle.kernel(function), np.random.default_rng(0)
    for size in [1, 2, *range(5, 40)]:
        x = rng.integers(-16, 17, size)
        got, wanted = np.zeros_like(x), np.zeros_like(x)
        kernel(x, got)
        function(x, wanted)
        np.testing.assert_array_equal(got, wanted)


@treadle.fn
def first_above(x, *, limit=0):
    for i in range(len(x)):
        if x[i] > limit:
            return i, x[i]
    return -1, 0


@treadle.fn
def bit_length(n):
    count = 0
    while True:
        if n == 0:
            return count
        n, count = n >> 1, count + 1


def test_helpers_return_from_loops():
    @treadle.kernel
    def search(x: Ints, y: I.Out[I.i64, (3,)], limit: I.i64):
        at, value = first_above(x, limit=limit)
        y[0], y[1], y[2] = I.cast(at, I.i64), value, bit_length(value)

    x = np.array([1, 3, 9, 2, 20])
    assert search.run(x, 3).tolist() == [2, 9, 4]
    assert search.run(x, 20).tolist() == [-1, 0, 0]


def test_parallel_loops_skip_step_and_reuse_names():
    @treadle.kernel
    def fill(y: I.InOut[I.index, (9, 2)], EXTRA: I.Constexpr[bool] = False):
        t, base = 5, 10
        for i, j in I.parallel((I.domain(1, 9, 3), I.domain(0, 2))):
            if EXTRA:
                base = 0
            if i == 4:
                continue
            t = i + j
            y[i, j] = t + base

    y = np.zeros((9, 2), np.int64)
    fill(y)
    assert y.ravel().tolist() == [0, 0, 11, 12, *[0] * 10, 17, 18, 0, 0]


def test_tensors_pass_through_branches_and_loops():
    @treadle.kernel
    def rows(x: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("C",)]):
        state = I.record(total=I.zeros(y.shape, I.f32), count=I.cast(0, I.f32))
        for r in range(len(x)):
            row = x[r] if x[r, 0] > 0 else 1.0
            state = I.record(count=state.count + 1, total=state.total + row)
        y[...] = state.total / state.count

    x = np.float32([[1, 2], [-1, 9], [4, 6]])
    assert rows.run(x).tolist() == [2, 3]
