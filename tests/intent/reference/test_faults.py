"""One faulty kernel for each check of the interpreter, and a right one that looks like it."""

import numpy as np
import pytest
from python_sources import kernel_of, line_of

import treadle
from treadle.intent.reference import control
from treadle.support.errors import KernelError

PARAMETERS = 'x: I.In[I.i32, ("N",)], y: I.InOut[I.i32, ("N",)]'
X = [3, 0, 2, 3, 40]


def call(body, *arrays, parameters=PARAMETERS):
    """Runs a body in which `@name` stands for a parallel loop over all of x, and gives y."""
    for name in "ij":
        body = body.replace(f"@{name}", f"for {name} in I.parallel(I.domain(0, n))")
    arrays = arrays or (np.int32(X), np.zeros(5, np.int32))
    kernel = kernel_of(parameters, f"n = x.shape[0]\n{body}")
    treadle.compile(kernel, target="reference")(*arrays)
    return arrays[1].tolist()


def fault(*arguments, **named):
    with pytest.raises(KernelError) as caught:
        call(*arguments, **named)
    return caught.value


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("@i:\n  y[i] = x[x[i]]", 1, "index 40 is out of bounds for axis 0 of `x`, whose size is 5 (where i = 4)"),
        ("for i in range(n):\n  y[i] = x[:][i - 1]", 1, "index -1 is out of bounds for axis 0 of the tensor"),
        ("y[0] = I.reduce.sum(x[0 : 2**60], axis=0)", 1, "index 5 is out"),
        ("y[:] = I.histogram(x[:], n)", 1, "the value 40 is outside the histogram, which has 5 bins"),
        ("@i:\n  y[i] = 7 // x[i]", 2, "7 is divided by zero (where i = 1)"),
        ("y[:] = I.select(x[:] != 0, 7 % x[:], 0)", 2, "7 is divided by zero"),
        ("for i in range(0, n, x[1]):\n  y[i] = 1", 6, "a step must be positive, got 0"),
        ("y[x[:] % 5] = 1", 10, "this writes element [3] of `y` more than once"),
        ("t = I.buffer((n,), I.i32)\nt[0:3] = 1\ny[:] = t[:]", 11, "element [3] of the buffer is read before"),
        ("@i:\n  y[i] = 1 << x[i]", 14, "a shift by 40 is outside 0 to 31 (where i = 4)"),
        ("y[:] = I.cast(1.0 / I.cast(x[:], I.f32), I.i32)", 14, "inf cannot be cast to i32"),
        ("y[0] = (x[1] - 2147483647 - 1) // (x[1] - 1)", 14, "-2147483648 // -1 does not fit"),
        ("y[0] = I.reduce.max(I.cumsum(x[:] >> x[:], 0), axis=0)", 14, "a shift by 40"),
        ("y[0] = I.dot(x[:] >> x[:], x[:], acc_dtype=I.i32)", 14, "a shift by 40"),
        ("y[:] = I.select(x[:] != 3, x[:] >> x[:] - 5, 0)", 14, "a shift by -5"),
    ],
)  # fmt: skip
def test_faults(body, code, message):
    error = fault(body)
    assert error.code == f"RUN/{code:03}"
    assert message in error.message
    assert line_of(error) in [line.strip() for line in body.splitlines()]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("y[:] = I.gather(x, x[:], x[:] < 5, 9)", [3, 3, 2, 3, 9]),
        ("y[0:0] = x[99:99]", [0] * 5),
        ("@i:\n  if x[i] != 0:\n    y[i] = 7 // x[i]", [2, 0, 3, 2, 0]),
        ("y[:] = I.select(x[:] < 32, 1 << x[:], -1)", [8, 1, 4, 8, -1]),
        ("y[:] = I.cast((x[:] < 32) & (1 << x[:] > 4), I.i32)", [1, 0, 0, 1, 0]),
        ("y[0] = I.reduce.sum((1 << x[:])[0:4], axis=0)", [21, 0, 0, 0, 0]),
    ],
)
def test_what_has_no_effect_is_no_fault(body, wanted):
    assert call(body) == wanted


@pytest.fixture(params=[1 << 16, 1], ids=["in lock-step", "one at a time"])
def lanes(request, monkeypatch):
    monkeypatch.setattr(control, "_LANES", request.param)


@pytest.mark.parametrize(
    "body",
    [
        "@i:\n  y[x[i] % 5] = I.cast(i, I.i32)",
        "@i:\n  y[i] = y[(i + 2) % n] + 1",
        "@i:\n  v = y[0]\n  if i == 4:\n    y[0] = v + 1\n  I.atomic.add(y, 1, v)",
        "@i:\n  I.atomic.add(y, 0, 1)\n  if i == 2:\n    y[1] = y[0]",
        "@i:\n  @j:\n    y[(i + j) % n] = I.cast(i, I.i32)",
        "@i:\n  t = I.buffer((2,), I.i32, 0)\n  @j:\n    t[j % 2] = x[j]\n  y[i] = t[0]",
        "@i:\n  if i > 0:\n    y[i] = 1\n  if I.atomic.add(y, 0, 1) == 4:\n    I.atomic.add(y, 0, y[1])",
    ],
)  # fmt: skip
def test_races(body, lanes):
    error = fault(body)
    assert error.code == "RUN/010"
    assert "which another parallel iteration" in error.message
    assert error.notes[0][1]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("@i:\n  y[i] = x[i]\n@i:\n  y[n - 1 - i] += 1", [4, 1, 3, 4, 41]),
        ("for k in range(3):\n  @i:\n    y[(i + k) % n] += 1", [3] * 5),
        ("@i:\n  if x[i] == 3:\n    y[0] = 1", [1, 0, 0, 0, 0]),
        ("@i:\n  @j:\n    I.atomic.add(y, j, x[i])", [48] * 5),
        ("@i:\n  t = I.buffer((n,), I.i32)\n  @j:\n    t[j] = x[j]\n  y[i] = t[n - 1 - i]", X[::-1]),
        (
            "@i:\n  if i > 0:\n    y[i] = 1\n  if I.atomic.add(y, 0, 1, 'acq_rel') == 4:\n"
            "    I.atomic.add(y, 0, I.reduce.sum(y[1:n], axis=0))",
            [9, 1, 1, 1, 1],
        ),
    ],
)  # fmt: skip
def test_no_races(body, wanted, lanes):
    assert call(body) == wanted


def test_a_race_through_overlapping_arguments():
    memory, body = np.arange(6, dtype=np.int32), "@i:\n  y[i] = x[i] + 1"
    assert call(body, memory, memory) == [1, 2, 3, 4, 5, 6]
    assert call(body, memory[::2], memory[1::2]) == [2, 4, 6]
    error = fault(body, memory[1:], memory[:-1])
    assert "this writes element [1] of `y` (where i = 1)" in error.message
    assert error.notes[0][0] == "the iteration where i = 0 reads it here"
    halves = memory.view(np.int16)[:6]
    parameters = PARAMETERS.replace("i32", "i16", 1)
    assert (
        fault("@i:\n  y[i] = I.cast(x[i], I.i32)", halves, memory, parameters=parameters).code
        == "RUN/010"
    )


def test_an_output_must_be_written_whole_and_before_it_is_read():
    parameters = PARAMETERS.replace("InOut", "Out")
    error = fault("@i:\n  if x[i] != 2:\n    y[i] = 1", parameters=parameters)
    assert (error.code, error.message[-23:]) == ("RUN/011", "leaves `y[2]` unwritten")
    error = fault("y[0] = 1\nfor i in range(n):\n  y[i] = y[i] + 1", parameters=parameters)
    assert error.message == "element [1] of `y` is read before it is written (where i = 1)"
