import pytest
from python_sources import kernel_of, line_of

import treadle
from treadle.support.errors import SourceError

SHARED = 'x: I.In[I.f32, ("N",)], y: I.InOut[I.f32, ("N",)], z: I.InOut[I.f32, ("N", "N")]'
OUT = 'x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("N",)]'


def in_parallel(body):
    lines = "".join(f"\n    {line}" for line in body.splitlines())
    kernel = kernel_of(SHARED, f"n = x.shape[0]\nfor i in I.parallel(I.domain(0, n)):{lines}")
    return treadle.compile(kernel, target="reference")


@pytest.mark.parametrize(
    "body",
    [
        "y[0] = y[0] + x[i]",
        "y[0] = y[0] + 1.0",
        "y[:] = z[i, :]",
        "for j in range(n):\n    y[j] = y[j] + z[i, j]",
        "for j in I.parallel(I.domain(0, n)):\n    y[i] = z[i, j]",
        "y[i] = y[i + 1]",
        "z[i + 1, :] = z[i, :] * 2.0",
    ],
)
def test_a_certain_race_is_refused(body):
    with pytest.raises(SourceError, match="parallel loop") as caught:
        in_parallel(body)
    assert (caught.value.code, line_of(caught.value)) == ("RUN/010", body.split("\n")[-1].strip())


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = y[i] + x[i]",
        "y[0] = 1.0",
        "if i == 0:\n    y[0] = x[i]",
        "if x[i] > 0.0:\n    y[0] = x[i]",
        "y[2 * i] = y[2 * i + 1]",
        "y[i + n] = y[i]",
        "z[i, 0] = z[i + 1, 1]",
        "for j in range(i, i + 1):\n    y[j] = x[i]",
        "I.atomic.add(y, 0, x[i])",
        "t = I.buffer((1,), I.f32)\nt[0] = x[i]\ny[i] = t[0]",
    ],
)
def test_what_may_be_right_is_accepted(body):
    assert "kir.parallel" in in_parallel(body).ir


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[:] = y[:] + x[:]", "read before it is written"),
        ("for i in range(x.shape[0]):\n    y[i] += x[i]", "read before it is written"),
        ("I.atomic.add(y, 0, x[0])", "read before it is written"),
        ("total = x[0]", "never writes it"),
    ],
)
def test_a_misused_output_is_refused(body, message):
    with pytest.raises(SourceError, match=f"`y` is an `Out`.*{message}"):
        treadle.compile(kernel_of(OUT, body), target="reference")


@pytest.mark.parametrize(
    "body",
    [
        "y[:] = x[:]\ny[:] = y[:] * 2.0",
        "for i in range(x.shape[0]):\n    y[i] = x[i] - I.reduce.sum(y[0:i], axis=0)",
        "for i in range(x.shape[0]):\n    y[i] = y[i - 1] if i > 0 else x[0]",
        "for i in range(x.shape[0]):\n    y[i] = I.gather(y, i - 1, i > 0)",
    ],
)
def test_an_output_may_be_read_once_written(body):
    assert "kir.load %y" in treadle.compile(kernel_of(OUT, body), target="reference").ir
