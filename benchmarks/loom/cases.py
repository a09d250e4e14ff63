"""The problems that are timed, with NumPy's answers. Needs only NumPy, as the peers import it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """One launch of a kernel in `examples/<example>.loom` and in `kernels.cl`.

    The last argument is the output. `expected` is what it holds after the first launch.
    """

    example: str
    kernel: str
    workload: tuple[int, ...]
    arguments: tuple
    workgroups: tuple[int, ...]
    workgroup_size: tuple[int, ...]
    expected: np.ndarray


def _random(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).random(shape, np.float32)


def saxpy(n: int) -> Case:
    x, y = _random(n), _random(n, seed=1)
    return Case("saxpy", "saxpy_f32", (n,), (n, 2.0, x, y), (n // 256,), (256,), 2 * x + y)


def reduce(n: int) -> Case:
    x, sums = _random(n), np.zeros(n // 256, np.float32)
    expected = x.reshape(-1, 256).sum(1, np.float64)
    return Case("reduce", "reduce_f32", (n,), (n, x, sums), (n // 256,), (256,), expected)


def matmul(n: int) -> Case:
    a, b, c = _random(n, n), _random(n, n, seed=1), np.zeros((n, n), np.float32)
    expected = np.einsum("ik,kj", a, b, dtype=np.float64)  # BLAS would leave threads spinning.
    arguments = n, n, n, a, b, c
    return Case("matmul", "matmul_f32", (n, n), arguments, (n // 16,) * 2, (16, 16), expected)


def softmax(rows: int, columns: int) -> Case:
    x = 8 * _random(rows, columns)
    weights = np.exp(x, dtype=np.float64)
    expected = weights / weights.sum(1, keepdims=True)
    arguments = columns, x, np.zeros_like(x)
    return Case("softmax", "softmax_f32", (rows,), arguments, (rows,), (256,), expected)


def histogram(n: int) -> Case:
    data, bins = (256 * _random(n)).astype(np.uint8), np.zeros(256, np.int32)
    expected = np.bincount(data, minlength=256)
    return Case("histogram", "histogram_u8", (n,), (n, data, bins), (n // 4096,), (256,), expected)


def scan(n: int) -> Case:
    x = (1000 * _random(n)).astype(np.int32)
    expected = x.reshape(-1, 256).cumsum(1).ravel()
    return Case("scan", "scan_i32", (n,), (n, x, np.zeros_like(x)), (n // 256,), (256,), expected)


def transpose(n: int) -> Case:
    x = _random(n, n)
    arguments = n, n, x, np.zeros_like(x)
    return Case("transpose", "transpose_f32", (n, n), arguments, (-(-n // 32),) * 2, (32, 8), x.T)


def mandelbrot(n: int, limit: int) -> Case:
    left, top, pitch = -2.0, -1.25, 2.5 / n
    along = np.arange(n, dtype=np.float32) * pitch
    cr, ci = left + along, top + along[:, None]
    zr, zi = np.zeros((2, n, n), np.float32)
    near, expected = np.ones((n, n), bool), np.zeros((n, n), np.int32)
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(limit):
            near &= zr * zr + zi * zi <= 4
            expected += near
            zr, zi = zr * zr - zi * zi + cr, 2 * (zr * zi) + ci
    arguments = n, n, left, top, pitch, np.int32(limit), np.zeros_like(expected)
    return Case("mandelbrot", "mandelbrot", (n, n), arguments, (n // 16,) * 2, (16, 16), expected)


BESIDE_C = {"saxpy 64K": 1 << 16, "saxpy 32M": 1 << 25}
BESIDE_POCL: dict[str, Callable[[], Case]] = {
    "saxpy 64K": partial(saxpy, 1 << 16),
    "reduce 4M": partial(reduce, 1 << 22),
    "matmul 512": partial(matmul, 512),
    "softmax 1024x1000": partial(softmax, 1024, 1000),
    "histogram 4M": partial(histogram, 1 << 22),
    "scan 1M": partial(scan, 1 << 20),
    "transpose 2000x2000": partial(transpose, 2000),
    "mandelbrot 512x512": partial(mandelbrot, 512, 256),
}
CASES = BESIDE_POCL | {name: partial(saxpy, n) for name, n in BESIDE_C.items()}
