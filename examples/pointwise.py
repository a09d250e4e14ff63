"""Kernels that work element by element."""

import treadle
import treadle.language as I


@treadle.kernel
def axpy(a: I.f32, x: I.In[I.f32, ("N",)], y: I.InOut[I.f32, ("N",)]):
    y[:] = a * x[:] + y[:]


@treadle.kernel
def swiglu(gate: I.In[I.f32, ("R", "C")], up: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("R", "C")]):
    g = gate[:, :]
    y[:, :] = g * I.sigmoid(g) * up[:, :]


@treadle.kernel
def gelu(x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("N",)]):
    v = x[:]
    y[:] = 0.5 * v * (1.0 + I.erf(v * 0.7071067811865476))


@treadle.kernel
def rope(
    x: I.In[I.f32, ("T", "H", "D")],
    cos: I.In[I.f32, ("T", "P")],
    sin: I.In[I.f32, ("T", "P")],
    y: I.Out[I.f32, ("T", "H", "D")],
):
    # Rotary position embedding: feature i turns with feature i + P, where D = 2 P.
    tokens, heads, _ = x.shape
    pairs = cos.shape[1]
    for t in I.parallel(I.domain(0, tokens)):
        for h in I.parallel(I.domain(0, heads)):
            for i in I.parallel(I.domain(0, pairs)):
                a, b = x[t, h, i], x[t, h, i + pairs]
                y[t, h, i] = a * cos[t, i] - b * sin[t, i]
                y[t, h, i + pairs] = b * cos[t, i] + a * sin[t, i]


@treadle.kernel
def dropout(x: I.In[I.f32, ("N",)], seed: I.u64, p: I.f32, y: I.Out[I.f32, ("N",)]):
    # Each draw depends on the seed and the position alone, so every device drops the same ones.
    draws = I.random.uniform(seed, I.indices(I.domain(0, x.shape[0])), dtype=I.f32)
    y[:] = I.select(draws >= p, x[:] * (1.0 / (1.0 - p)), 0.0)


@treadle.kernel
def adamw(
    weight: I.InOut[I.f32, ("N",)],
    grad: I.In[I.f32, ("N",)],
    mean: I.InOut[I.f32, ("N",)],
    variance: I.InOut[I.f32, ("N",)],
    rate: I.f32,
    beta1: I.f32,
    beta2: I.f32,
    eps: I.f32,
    decay: I.f32,
    step: I.f32,
):
    # One step of the optimiser; `step` counts from 1.
    step_size = rate / (1.0 - beta1**step)
    correction = I.rsqrt(1.0 - beta2**step)
    for i in I.parallel(I.domain(0, weight.shape[0])):
        g = grad[i]
        m = beta1 * mean[i] + (1.0 - beta1) * g
        v = beta2 * variance[i] + (1.0 - beta2) * g * g
        weight[i] = weight[i] * (1.0 - rate * decay) - step_size * m / (
            I.sqrt(v) * correction + eps
        )
        mean[i] = m
        variance[i] = v
