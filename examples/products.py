"""Matrix products, alone and with the work around them."""

import treadle
import treadle.language as I


@treadle.kernel
def matmul(a: I.In[I.f32, ("M", "K")], b: I.In[I.f32, ("K", "N")], c: I.Out[I.f32, ("M", "N")]):
    c[:, :] = I.matmul(a[:, :], b[:, :], acc_dtype=I.f32)


@treadle.kernel
def matmul_batched(
    a: I.In[I.f32, ("B", "M", "K")],
    b: I.In[I.f32, ("B", "K", "N")],
    c: I.Out[I.f32, ("B", "M", "N")],
):
    c[:, :, :] = I.matmul(a[:, :, :], b[:, :, :], acc_dtype=I.f32)


@treadle.kernel
def matmul_bf16(
    a: I.In[I.bf16, ("M", "K")], b: I.In[I.bf16, ("K", "N")], c: I.Out[I.bf16, ("M", "N")]
):
    # Sums in f32, and rounds once.
    c[:, :] = I.cast(I.matmul(a[:, :], b[:, :], acc_dtype=I.f32), I.bf16)


@treadle.kernel
def matmul_f16(a: I.In[I.f16, ("M", "K")], b: I.In[I.f16, ("K", "N")], c: I.Out[I.f16, ("M", "N")]):
    c[:, :] = I.cast(I.matmul(a[:, :], b[:, :], acc_dtype=I.f32), I.f16)


@treadle.kernel
def matmul_int8(a: I.In[I.i8, ("M", "K")], b: I.In[I.i8, ("K", "N")], c: I.Out[I.i32, ("M", "N")]):
    c[:, :] = I.matmul(a[:, :], b[:, :], acc_dtype=I.i32)


@treadle.kernel
def matmul_bias_relu(
    x: I.In[I.f32, ("M", "K")],
    weight: I.In[I.f32, ("N", "K")],
    bias: I.In[I.f32, ("N",)],
    y: I.Out[I.f32, ("M", "N")],
):
    # A linear layer, with one row of weights for each output feature.
    product = I.matmul(x[:, :], weight[:, :], acc_dtype=I.f32, transpose_rhs=True)
    y[:, :] = I.maximum(product + bias[:], 0.0)


@treadle.kernel
def matmul_rms_norm(
    x: I.In[I.f32, ("M", "K")],
    gain: I.In[I.f32, ("K",)],
    weight: I.In[I.f32, ("K", "N")],
    eps: I.f32,
    y: I.Out[I.f32, ("M", "N")],
):
    # Normalises each row of x, then projects it.
    v = x[:, :]
    scale = I.rsqrt(I.reduce.sum(v * v, axis=1) / I.cast(x.shape[1], I.f32) + eps)
    y[:, :] = I.matmul(v * scale[:, None] * gain[:], weight[:, :], acc_dtype=I.f32)


@treadle.kernel
def matvec(a: I.In[I.f32, ("M", "K")], x: I.In[I.f32, ("K",)], y: I.Out[I.f32, ("M",)]):
    y[:] = I.matvec(a[:, :], x[:], acc_dtype=I.f32)
