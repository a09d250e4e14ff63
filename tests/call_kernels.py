"""Small Python kernels for the tests of calls, tuning and PyTorch."""

from contextlib import contextmanager
from unittest import mock

import treadle
import treadle.language as I
from treadle.intent.interface import code
from treadle.intent.interface.binding import Signature


@treadle.kernel
def scale(x: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("R", "C")], by: I.f32):
    columns = I.domain(0, x.shape[1])
    for r in I.parallel(I.domain(0, x.shape[0])):
        y[r, columns] = x[r, columns] * by


@treadle.kernel
def step(gradient: I.In[I.f32, ("N",)], weights: I.InOut[I.f32, ("N",)], rate: I.f32):
    every = I.domain(0, weights.shape[0])
    weights[every] = weights[every] + gradient[every] * rate


@treadle.kernel
def moments(x: I.In[I.f32, ("R", "C")], total: I.Out[I.f32, ("R",)], top: I.Out[I.f32, ("R",)]):
    columns = I.domain(0, x.shape[1])
    for r in I.parallel(I.domain(0, x.shape[0])):
        total[r] = I.reduce.sum(x[r, columns], axis=0)
        top[r] = I.reduce.max(x[r, columns], axis=0)


@treadle.kernel
def product(a: I.In[I.f32, ("M", "K")], b: I.In[I.f32, ("K", "N")], c: I.Out[I.f32, ("M", "N")]):
    m, k, n = I.domain(0, a.shape[0]), I.domain(0, a.shape[1]), I.domain(0, b.shape[1])
    c[m, n] = I.matmul(a[m, k], b[k, n], acc_dtype=I.f32)


@treadle.kernel
def pick(table: I.In[I.f32, ("T",)], at: I.In[I.i32, ("N",)], found: I.Out[I.f32, ("N",)]):
    for i in I.parallel(I.domain(0, at.shape[0])):
        found[i] = table[I.cast(at[i], I.index)]


@treadle.kernel
def seven(y: I.Out[I.i32, (1,)]):
    y[0] = 7


def copier(dtype, constraints=None):
    constraints = constraints or I.constraints()

    @treadle.kernel
    def copy(x: I.In[dtype, ("N",)], y: I.Out[dtype, ("N",), constraints]):
        every = I.domain(0, x.shape[0])
        y[every] = x[every]

    return copy


def no_python():
    """Fails a call that the native boundary hands back."""
    return mock.patch.object(Signature, "bind", side_effect=AssertionError("went through Python"))


@contextmanager
def variants():
    """A list of the variants whose code is asked for, filled when the block ends."""
    found = []
    with mock.patch.object(
        code.Code, "__init__", autospec=True, side_effect=code.Code.__init__
    ) as spy:
        yield found
    found += [call.args[2] for call in spy.call_args_list]
