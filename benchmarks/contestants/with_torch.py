"""Eager PyTorch: its fused operators, and `out=` where they have it."""

import warnings
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

CHUNK = 64
torch.set_grad_enabled(False)
warnings.filterwarnings("ignore", "Sparse")


def tensor(argument):
    if not isinstance(argument, np.ndarray):
        return argument
    if argument.dtype == bfloat16:
        return torch.from_numpy(argument.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(argument)


def prepare(example, arguments):
    work, tensors = globals()[example.name], map(tensor, arguments)
    if example.name in ("adamw", "csr_spmv", "embedding_bag"):  # These have something to set up.
        return work(*tensors)
    return partial(work, *tensors)


def axpy(a, x, y):
    y.add_(x, alpha=a)


def swiglu(gate, up, y):
    torch._C._nn.silu(gate, out=y).mul_(up)


def gelu(x, y):
    F.gelu(x, out=y)


def rope(x, cos, sin, y):
    (a, b), (first, second), cos, sin = x.chunk(2, 2), y.chunk(2, 2), cos[:, None], sin[:, None]
    torch.mul(a, cos, out=first).addcmul_(b, sin, value=-1)
    torch.mul(b, cos, out=second).addcmul_(a, sin)


def dropout(x, seed, p, y):
    return F.dropout(x, p)


def adamw(weight, grad, mean, variance, rate, beta1, beta2, eps, decay, step):
    """What `AdamW(fused=True).step()` calls, without the optimiser's Python."""
    lists = [weight], [grad], [mean], [variance], [], [torch.tensor(step, device=weight.device)]
    settings = {"lr": rate, "beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": decay}
    return partial(torch._fused_adamw_, *lists, **settings, amsgrad=False, maximize=False)


def softmax(x, p):
    torch.softmax(x, 1, out=p)


def layer_norm(x, weight, bias, eps, y):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def rms_norm(x, weight, eps, y):
    return F.rms_norm(x, weight.shape, weight, eps)


def cross_entropy(logits, labels, loss):
    return F.cross_entropy(logits, labels, reduction="none")


def cumsum(x, y):
    torch.cumsum(x, 1, out=y)


def transpose(x, y):
    y.copy_(x.T)


def embedding_bag(table, bags, y):
    starts = torch.arange(len(bags), device=bags.device) * bags.shape[1]
    return partial(F.embedding_bag, bags.flatten(), table, starts, mode="sum")


def csr_spmv(starts, columns, values, x, y):
    matrix = torch.sparse_csr_tensor(starts, columns, values, (len(y), len(x)))
    return partial(torch.mv, matrix, x, out=y)


def histogram(data, counts):
    return torch.bincount(data, minlength=256)


def stencil(x, y):
    torch.add(x[:-2, 1:-1], x[2:, 1:-1], out=y)
    y.add_(x[1:-1, :-2]).add_(x[1:-1, 2:]).add_(x[1:-1, 1:-1], alpha=-4)


def convolution(x, filters, y):
    return F.conv2d(x, filters)


def matmul(a, b, c):
    torch.mm(a, b, out=c)


matmul_bf16 = matmul_f16 = matmul


def matmul_batched(a, b, c):
    torch.bmm(a, b, out=c)


def matmul_int8(a, b, c):
    torch._int_mm(a, b, out=c)


def matmul_bias_relu(x, weight, bias, y):
    torch.addmm(bias, x, weight.T, out=y).relu_()


def matmul_rms_norm(x, gain, weight, eps, y):
    torch.mm(F.rms_norm(x, gain.shape, gain, eps), weight, out=y)


def matvec(a, x, y):
    torch.mv(a, x, out=y)


def flash_attention(q, k, v, scale, out, causal=False):
    # Only four-dimensional operands reach the fused kernel.
    return F.scaled_dot_product_attention(q[None], k[None], v[None], scale=scale, is_causal=causal)


def causal_attention(q, k, v, scale, out):
    return flash_attention(q, k, v, scale, out, causal=True)


causal_attention_f16 = causal_attention


def linear_attention(q, k, v, out):
    q, k, v = (each.unflatten(1, (-1, CHUNK)) for each in (q, k, v))
    added = k.mT @ v
    return ((q @ k.mT).tril_() @ v).add_(q @ added.cumsum(1).sub_(added))
