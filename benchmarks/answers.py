"""What each Python example should give, in plain NumPy. Float arguments arrive as f64.

Each function takes its kernel's arguments, and changes none of them.
"""

import math

import numpy as np


def axpy(a, x, y):
    return a * x + y


def swiglu(gate, up, _):
    return gate / (1 + np.exp(-gate)) * up


def gelu(x, _):
    return x / 2 * (1 + np.fromiter(map(math.erf, x / math.sqrt(2)), float, len(x)))


def rope(x, cos, sin, _):
    a, b = np.split(x, 2, axis=2)
    turned = (a + 1j * b) * (cos + 1j * sin)[:, None]
    return np.concatenate([turned.real, turned.imag], axis=2)


def philox(seed, count):
    """The first words of Philox4x32-10, as published by Salmon et al. (2011)."""
    low = 0xFFFFFFFF
    blocks = np.arange(-(-count // 4), dtype=np.uint64)
    c0, c1, c2, c3 = blocks & low, blocks >> 32, 0 * blocks, 0 * blocks
    for turn in range(10):
        k0, k1 = (seed + turn * 0x9E3779B9) & low, ((seed >> 32) + turn * 0xBB67AE85) & low
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & low, (p0 >> 32) ^ c3 ^ k1, p0 & low
    return np.stack([c0, c1, c2, c3], axis=1).ravel()[:count]


def dropout(x, seed, p, _):
    return np.where((philox(seed, len(x)) >> 8) / 2**24 >= p, x / (1 - p), 0)


def adamw(weight, grad, mean, variance, rate, beta1, beta2, eps, decay, step):
    mean = beta1 * mean + (1 - beta1) * grad
    variance = beta2 * variance + (1 - beta2) * grad**2
    change = mean / (1 - beta1**step) / (np.sqrt(variance / (1 - beta2**step)) + eps)
    return weight - rate * (change + decay * weight), mean, variance


def softmax(x, _):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


def _row_means(x):
    return x.sum(1, keepdims=True) / max(x.shape[1], 1)


def rms_norm(x, weight, eps, _):
    return x / np.sqrt(_row_means(x * x) + eps) * weight


def layer_norm(x, weight, bias, eps, y):
    return rms_norm(x - _row_means(x), weight, eps, y) + bias


def cross_entropy(logits, labels, _):
    return -np.log(softmax(logits, None)[np.arange(len(labels)), labels])


def cumsum(x, _):
    return x.cumsum(1)


def transpose(x, _):
    return x.T


def embedding_bag(table, bags, _):
    return table[bags].sum(1)


def csr_spmv(starts, columns, values, x, y):
    rows = np.repeat(np.arange(len(y)), np.diff(starts))
    return np.bincount(rows, values * x[columns], len(y))


def histogram(data, _):
    return np.bincount(data, minlength=256)


def stencil(x, _):
    return np.diff(x[:, 1:-1], 2, axis=0) + np.diff(x[1:-1], 2, axis=1)


def convolution(x, filters, y):
    total, (height, width) = np.zeros(y.shape), y.shape[2:]
    for i, j in np.ndindex(filters.shape[2:]):
        window = x[:, :, i : i + height, j : j + width]
        total += np.einsum("bchw,fc->bfhw", window, filters[:, :, i, j], optimize=True)
    return total


def matmul(a, b, _):
    return a.astype(float) @ b.astype(float)


matmul_batched = matmul_bf16 = matmul_f16 = matmul_int8 = matvec = matmul


def matmul_bias_relu(x, weight, bias, _):
    return np.maximum(x @ weight.T + bias, 0)


def matmul_rms_norm(x, gain, weight, eps, y):
    return rms_norm(x, gain, eps, y) @ weight


def flash_attention(q, k, v, scale, _):
    return softmax(q @ k.mT * scale, None) @ v


def causal_attention(q, k, v, scale, _):
    visible = np.tri(q.shape[1], dtype=bool)
    return softmax(np.where(visible, q @ k.mT * scale, -np.inf), None) @ v


causal_attention_f16 = causal_attention


def linear_attention(q, k, v, _):
    return np.tril(q @ k.mT) @ v
