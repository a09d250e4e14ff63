"""Each example against NumPy through `treadle.load`, and through its own check cases."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from commands import run

import treadle
from treadle.loom.text import read

EXAMPLES = Path(__file__).parent.parent / "examples"
FILES = sorted(EXAMPLES.glob("*.loom"))
load = cache(treadle.load)


@pytest.fixture(params=["cpu", "reference"])
def device(request):
    return request.param


@pytest.fixture
def example(device):
    return lambda file, name: load(EXAMPLES / f"{file}.loom", device)[name]


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def runs_of_256(values):
    return np.pad(values, (0, -len(values) % 256)).reshape(-1, 256)


@pytest.mark.parametrize("n", [0, 1, 777])
def test_saxpy(example, rng, n):
    x, y = rng.random((2, n + 3), np.float32)
    expected = np.concatenate([(3.0 * x.astype(float) + y)[:n].astype(np.float32), y[n:]])
    example("saxpy", "saxpy_f32")[n](n, 3.0, x, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("n", [1, 512, 1234])
def test_reduce(example, rng, n):
    x = rng.random(n, np.float32)
    expected = runs_of_256(x).sum(axis=1, dtype=float)
    sums = np.zeros(len(expected), np.float32)
    example("reduce", "reduce_f32")[n](n, x, sums)
    np.testing.assert_allclose(sums, expected, rtol=1e-6)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (32, 16, 48), (19, 50, 23), (3, 2, 0)])
@pytest.mark.parametrize(
    ("file", "name", "dtype"), [("matmul", "matmul_f32", "f4"), ("wmma", "wmma_f16", "f2")]
)
def test_matrix_product(example, rng, file, name, dtype, m, n, k):
    a, b = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
    c = np.full((m, n), np.nan, np.float32)
    example(file, name)[m, n](m, n, k, a, b, c)
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=2e-5)


@pytest.mark.parametrize("shape", [(1, 1), (4, 256), (3, 700)])
def test_softmax(example, rng, shape):
    x = rng.normal(200, 3, shape).astype(np.float32)
    p = np.empty_like(x)
    example("softmax", "softmax_f32")[shape[0]](shape[1], x, p)
    weights = np.exp(x.astype(float))
    np.testing.assert_allclose(p, weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("n", [1, 4096, 10_001])
def test_histogram(example, rng, n):
    data = rng.integers(0, 256, n, np.uint8)
    bins = np.ones(256, np.int32)
    example("histogram", "histogram_u8")[n](n, data, bins)
    np.testing.assert_array_equal(bins, 1 + np.bincount(data, minlength=256))


@pytest.mark.parametrize("n", [1, 512, 1234])
def test_scan(example, rng, n):
    x = rng.integers(-(2**31), 2**31, n, np.int32)
    y = np.zeros_like(x)
    example("scan", "scan_i32")[n](n, x, y)
    np.testing.assert_array_equal(y, runs_of_256(x).cumsum(axis=1, dtype=np.int32).ravel()[:n])


@pytest.mark.parametrize("shape", [(1, 1), (64, 32), (45, 99)])
def test_transpose(example, rng, shape):
    x = rng.random(shape, np.float32)
    y = np.zeros(shape[::-1], np.float32)
    example("transpose", "transpose_f32")[shape](*shape, x, y)
    np.testing.assert_array_equal(y, x.T)


def test_mandelbrot(example):
    width, height, limit, pitch = 53, 37, 60, np.float32(0.055)
    cr = np.float32(-2.1) + np.arange(width, dtype=np.float32) * pitch
    ci = np.float32(-1.0) + np.arange(height, dtype=np.float32)[:, None] * pitch
    zr, zi = np.zeros((2, height, width), np.float32)
    expected = np.zeros((height, width), np.int32)
    for _ in range(limit):
        near = zr * zr + zi * zi <= 4
        expected += near
        zr, zi = np.where(near, [zr * zr - zi * zi + cr, 2 * zr * zi + ci], [zr, zi])
    counts = np.zeros_like(expected)
    kernel = example("mandelbrot", "mandelbrot")
    kernel[width, height](width, height, -2.1, -1.0, pitch, limit, counts)
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(counts, expected)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_check_cases(path, device):
    cases = [op["symbol"] for op in read(path).ops if op.name == "check.case"]
    for case in cases if device == "cpu" else cases[:1]:  # The later ones are for benchmarks.
        outcome = run(f"iree-test-loom '{path}' --device={device} --case={case}")
        assert (outcome.status, outcome.json["failed_sample_count"]) == (0, 0), outcome.err
        assert outcome.json["sample_count"] > 0


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_examples_are_canonical_and_lint_clean(path):
    assert run(f"loom-format --check '{path}'").status == 0
    assert run(f"loom-lint '{path}'").status == 0
