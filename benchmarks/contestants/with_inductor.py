"""torch.compile, specialised to each shape and scalar.

It takes the eager version of an example, unless there is a plainer one here for it to fuse.
"""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.contestants import with_torch


def prepare(example, arguments):
    torch.compiler.reset()
    tensors = [with_torch.tensor(argument) for argument in arguments]
    if example.name == "csr_spmv":  # It refuses sparse tensors, so it gets each entry's row.
        tensors[0] = torch.repeat_interleave(tensors[0].diff().long())
    work = globals().get(example.name) or getattr(with_torch, example.name)
    return partial(
        torch.compile(work, dynamic=False, fullgraph=example.name != "histogram"), *tensors
    )


def swiglu(gate, up, y):
    return F.silu(gate) * up


def gelu(x, y):
    return F.gelu(x)


def rope(x, cos, sin, y):
    (a, b), cos, sin = x.chunk(2, 2), cos[:, None], sin[:, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], 2)


def adamw(weight, grad, mean, variance, rate, beta1, beta2, eps, decay, step):
    mean.lerp_(grad, 1 - beta1)
    variance.lerp_(grad * grad, 1 - beta2)
    root = variance.sqrt() * (1 - beta2**step) ** -0.5 + eps
    weight.mul_(1 - rate * decay).sub_(rate / (1 - beta1**step) * mean / root)


def softmax(x, p):
    return x.softmax(1)


def cumsum(x, y):
    return x.cumsum(1)


def transpose(x, y):
    return x.T.contiguous()


def embedding_bag(table, bags, y):
    return table[bags].sum(1)


def csr_spmv(rows, columns, values, x, y):
    return torch.zeros_like(y).index_add_(0, rows, values * x[columns])


def stencil(x, y):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


def matmul(a, b, c):
    return a @ b


matmul_batched = matmul_bf16 = matmul_f16 = matvec = matmul


def matmul_int8(a, b, c):
    return torch._int_mm(a, b)


def matmul_bias_relu(x, weight, bias, y):
    return F.linear(x, weight, bias).relu()


def matmul_rms_norm(x, gain, weight, eps, y):
    return F.rms_norm(x, gain.shape, gain, eps) @ weight
