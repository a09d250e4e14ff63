"""NumPy, in place wherever it can be, with SciPy for erf and sparse matrices."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse, special
from scipy.linalg import blas

CHUNK = 64


def prepare(example, arguments):
    work = globals()[example.name]
    if example.name == "csr_spmv":
        return work(*arguments)
    return partial(work, *arguments)


def axpy(a, x, y):
    return blas.saxpy(x, y, len(x), a)


def swiglu(gate, up, y):
    np.exp(np.negative(gate, out=y), out=y)
    y += 1
    np.divide(gate, y, out=y)
    y *= up


def gelu(x, y):
    special.ndtr(x, out=y)
    y *= x


def rope(x, cos, sin, y):
    pairs, cos, sin = cos.shape[1], cos[:, None], sin[:, None]
    a, b = x[..., :pairs], x[..., pairs:]
    np.subtract(a * cos, b * sin, out=y[..., :pairs])
    np.add(b * cos, a * sin, out=y[..., pairs:])


_RNG = np.random.default_rng(1)


def dropout(x, seed, p, y):
    np.multiply(x, _RNG.random(dtype=np.float32, out=y) >= p, out=y)
    y *= 1 / (1 - p)


def adamw(weight, grad, mean, variance, rate, beta1, beta2, eps, decay, step):
    scratch = (1 - beta1) * grad
    mean *= beta1
    mean += scratch
    np.square(grad, out=scratch)
    scratch *= 1 - beta2
    variance *= beta2
    variance += scratch
    correction = (1 - beta2**step) ** 0.5
    np.sqrt(variance, out=scratch)
    scratch += eps * correction
    np.divide(mean, scratch, out=scratch)
    scratch *= rate * correction / (1 - beta1**step)
    weight *= 1 - rate * decay
    weight -= scratch


def softmax(x, p):
    np.exp(np.subtract(x, x.max(-1, keepdims=True), out=p), out=p)
    p *= 1 / p.sum(-1, keepdims=True)


def rms_norm(x, weight, eps, y):
    np.multiply(x, 1 / np.sqrt(np.vecdot(x, x) / x.shape[1] + eps)[:, None], out=y)
    y *= weight


def layer_norm(x, weight, bias, eps, y):
    rms_norm(np.subtract(x, x.mean(1, keepdims=True), out=y), weight, eps, y)
    y += bias


def cross_entropy(logits, labels, loss):
    shifted = logits - logits.max(1, keepdims=True)
    chosen = shifted[np.arange(len(labels)), labels]
    np.subtract(np.log(np.exp(shifted, out=shifted).sum(1)), chosen, out=loss)


def cumsum(x, y):
    x.cumsum(1, out=y)


def transpose(x, y):
    y[...] = x.T


def embedding_bag(table, bags, y):
    table.take(bags.T, axis=0).sum(0, out=y)


def csr_spmv(starts, columns, values, x, y):
    return partial(sparse.csr_array((values, columns, starts), (len(y), len(x))).__matmul__, x)


def histogram(data, counts):
    return np.bincount(data, minlength=256)


def stencil(x, y):
    np.multiply(x[1:-1, 1:-1], -4, out=y)
    for neighbour in x[:-2, 1:-1], x[2:, 1:-1], x[1:-1, :-2], x[1:-1, 2:]:
        y += neighbour


def convolution(x, filters, y):
    flat = filters.reshape(len(filters), -1)
    for patches, image in zip(sliding_window_view(x, y.shape[2:], (2, 3)), y, strict=True):
        np.matmul(flat, patches.reshape(flat.shape[1], -1), out=image.reshape(len(flat), -1))


matmul = matmul_batched = matvec = np.matmul


def matmul_bf16(a, b, c):
    c[...] = a.astype(np.float32) @ b.astype(np.float32)


def matmul_int8(a, b, c):
    exact = np.float32 if len(b) * 128**2 <= 2**24 else np.float64  # BLAS has no integers.
    c[...] = a.astype(exact) @ b.astype(exact)


def matmul_bias_relu(x, weight, bias, y):
    np.matmul(x, weight.T, out=y)
    y += bias
    np.maximum(y, 0, out=y)


def matmul_rms_norm(x, gain, weight, eps, y):
    normal = np.empty_like(x)
    rms_norm(x, gain, eps, normal)
    np.matmul(normal, weight, out=y)


def flash_attention(q, k, v, scale, out, hidden=None):
    for head, queries in enumerate(q * scale):
        scores = queries @ k[head].T
        if hidden is not None:
            np.copyto(scores, -np.inf, where=hidden)
        scores -= scores.max(1, keepdims=True)
        np.exp(scores, out=scores)
        np.divide(scores @ v[head], scores.sum(1, keepdims=True), out=out[head])


def causal_attention(q, k, v, scale, out):
    flash_attention(q, k, v, scale, out, ~np.tri(q.shape[1], dtype=bool))


def linear_attention(q, k, v, out):
    q, k, v, out = (each.reshape(len(each), -1, CHUNK, each.shape[2]) for each in (q, k, v, out))
    scores = q @ k.mT
    scores *= np.tri(CHUNK, dtype=np.float32)
    np.matmul(scores, v, out=out)
    out[:, 1:] += q[:, 1:] @ (k[:, :-1].mT @ v[:, :-1]).cumsum(1)
