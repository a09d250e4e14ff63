"""Kernels that reduce or scan each row of a matrix."""

import treadle
import treadle.language as I


@treadle.kernel
def softmax(x: I.In[I.f32, ("R", "C")], p: I.Out[I.f32, ("R", "C")]):
    for r in I.parallel(I.domain(0, x.shape[0])):
        row = x[r, :]
        weights = I.exp(row - I.reduce.max(row, axis=0))
        p[r, :] = weights / I.reduce.sum(weights, axis=0)


@treadle.kernel
def layer_norm(
    x: I.In[I.f32, ("R", "C")],
    weight: I.In[I.f32, ("C",)],
    bias: I.In[I.f32, ("C",)],
    eps: I.f32,
    y: I.Out[I.f32, ("R", "C")],
):
    # Whole-tensor style: a reduction drops its axis, and `[:, None]` puts a unit one back.
    count = I.cast(x.shape[1], I.f32)
    v = x[:, :]
    mean = I.reduce.sum(v, axis=1) / count
    centred = v - mean[:, None]
    scale = I.rsqrt(I.reduce.sum(centred * centred, axis=1) / count + eps)
    y[:, :] = centred * scale[:, None] * weight[:] + bias[:]


@treadle.kernel
def rms_norm(
    x: I.In[I.f32, ("R", "C")],
    weight: I.In[I.f32, ("C",)],
    eps: I.f32,
    y: I.Out[I.f32, ("R", "C")],
):
    count = I.cast(x.shape[1], I.f32)
    for r in I.parallel(I.domain(0, x.shape[0])):
        row = x[r, :]
        y[r, :] = row * I.rsqrt(I.reduce.sum(row * row, axis=0) / count + eps) * weight[:]


@treadle.kernel
def cross_entropy(
    logits: I.In[I.f32, ("R", "C")], labels: I.In[I.i64, ("R",)], loss: I.Out[I.f32, ("R",)]
):
    for r in I.parallel(I.domain(0, logits.shape[0])):
        row = logits[r, :]
        peak = I.reduce.max(row, axis=0)
        total = I.reduce.sum(I.exp(row - peak), axis=0)
        loss[r] = I.log(total) + (peak - logits[r, I.cast(labels[r], I.index)])


@treadle.kernel
def cumsum(x: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("R", "C")]):
    y[:, :] = I.cumsum(x[:, :], axis=1)
