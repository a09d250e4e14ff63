"""The table of Python examples that the tests and the benchmark share. It needs only NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from benchmarks import answers

Size = tuple[int, ...]
EPS = 1e-5


class Data:
    """Seeded arrays."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def __call__(self, *shape: int, low: float = -2, high: float = 2) -> np.ndarray:
        values = self.rng.random(shape, np.float32)
        values *= high - low
        values += low
        return values

    def integers(self, stop: int, *shape: int, dtype: type = np.int64) -> np.ndarray:
        return self.rng.integers(0, stop, shape, dtype)


def out(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """An output, filled so that an element left unwritten shows."""
    return np.full(shape, 12345 if np.issubdtype(dtype, np.integer) else np.nan, dtype)


class Example(NamedTuple):
    """The kernel `name` of `examples/<module>.py`, whose answer is `answers.<name>`."""

    module: str
    name: str
    make: Callable[..., tuple]  # From a `Data` and the extents to the kernel's arguments.
    sizes: tuple[Size, Size, Size]  # Small, cache-sized and memory-sized; or up to large.
    written: tuple[int, ...] = (-1,)  # The positions of the arguments that the kernel writes.
    updates: bool = False  # It reads those too. Otherwise its one output is its last argument.
    tolerance: float = 2e-5
    typical: float = 1  # An error is small if it is so beside a result of this size.
    random: bool = False  # A peer draws other numbers, and so zeroes other elements.

    def arguments(self, size: Size) -> list:
        return list(self.make(Data(), *size))

    def answer(self, arguments: list) -> list[np.ndarray]:
        found = getattr(answers, self.name)(*map(_widened, arguments))
        return list(found) if isinstance(found, tuple) else [found]

    def check(self, found: np.ndarray, wanted: np.ndarray) -> None:
        """Sums cancel, so the bound grows with the results' root mean square."""
        spread = max(np.linalg.norm(wanted) / max(wanted.size, 1) ** 0.5, self.typical)
        bounds = {"rtol": self.tolerance, "atol": self.tolerance * spread}
        found, wanted = found.astype(float), wanted.astype(float)
        np.testing.assert_allclose(found, wanted, **bounds, equal_nan=False, strict=True)


def _widened(argument: object) -> object:
    """The value that the kernel receives, in f64 unless it is an integer."""
    if isinstance(argument, float):
        return float(np.float32(argument))
    if isinstance(argument, np.ndarray) and argument.dtype.kind not in "iu":
        return argument.astype(float)
    return argument


def _rope(d, tokens, heads, pairs):
    angles, shape = d(tokens, pairs), (tokens, heads, 2 * pairs)
    return d(*shape), np.cos(angles), np.sin(angles), out(*shape)


def _adamw(d, n):
    return d(n), d(n), d(n), d(n, low=0.1), 0.05, 0.9, 0.99, 1e-8, 0.1, 7.0


def _cross_entropy(d, rows, classes):
    rows = rows if classes else 0  # A row needs a class for its label.
    return d(rows, classes, low=-8, high=8), d.integers(classes, rows), out(rows)


def _embedding_bag(d, words, depth, bags, length):
    return d(words, depth), d.integers(words, bags, length if words else 0), out(bags, depth)


def _csr_spmv(d, rows, mean):
    """A square matrix whose rows hold from none to twice `mean` entries, in random columns."""
    counts = d.integers(min(2 * mean, rows) + 1, rows)
    owners = np.repeat(np.arange(rows), counts)
    places = np.sort(owners * rows + d.integers(rows, len(owners)))
    owners, columns = np.divmod(places[np.diff(places, prepend=-1) > 0], max(rows, 1))
    starts = np.searchsorted(owners, np.arange(rows + 1))
    return starts.astype(np.int32), columns.astype(np.int32), d(len(columns)), d(rows), out(rows)


def _histogram(d, n):
    return d.integers(256, n, dtype=np.uint8), out(256, dtype=np.int32)


def _convolution(d, batch, channels, filters, height, width, taps):
    x = d(batch, channels, height + max(taps - 1, 0), width + max(taps - 1, 0))
    return x, d(filters, channels, taps, taps), out(batch, filters, height, width)


def _matmul_bf16(d, m, k, n):
    return d(m, k).astype(bfloat16), d(k, n).astype(bfloat16), out(m, n, dtype=bfloat16)


def _matmul_int8(d, m, k, n):
    a, b = (d.integers(256, *shape, dtype=np.uint8).view(np.int8) for shape in [(m, k), (k, n)])
    return a, b, out(m, n, dtype=np.int32)


def _linear_attention(d, *shape):
    return d(*shape), d(*shape), d(*shape), out(*shape)


def _attention(d, *shape):
    *inputs, result = _linear_attention(d, *shape)
    return *inputs, max(shape[2], 1) ** -0.5, result


def _halved(make):
    """The same arguments, with the arrays in f16."""
    return lambda *size: [x.astype("f2") if isinstance(x, np.ndarray) else x for x in make(*size)]


K, M = 1 << 10, 1 << 20
_FLAT = (4 * K,), (M,), (16 * M,)
_WIDE = (16, 256), (512, 2048), (4096, 4096)
_SQUARE = (64, 64), (1024, 1024), (4096, 4096)
_CUBES = (64, 64, 64), (512, 512, 512), (1024, 1024, 1024)
_LAYERS = (32, 128, 64), (256, 768, 768), (1024, 1024, 2048)
_HEADS = (2, 64, 32), (8, 256, 64), (8, 1024, 64)

# fmt: off
_TABLE = [
    Example("pointwise", "axpy", lambda d, n: (0.75, d(n), d(n)),
            ((4 * K,), (64 * K,), (16 * M,)), updates=True),
    Example("pointwise", "swiglu", lambda d, *s: (d(*s, low=-6, high=6), d(*s), out(*s)), _WIDE),
    Example("pointwise", "gelu", lambda d, n: (d(n, low=-5, high=5), out(n)), _FLAT),
    Example("pointwise", "rope", _rope, ((16, 4, 32), (512, 16, 64), (4096, 32, 64))),
    Example("pointwise", "dropout", lambda d, n: (d(n), 0x123456789AB, 0.25, out(n)), _FLAT,
            random=True),
    Example("pointwise", "adamw", _adamw, ((4 * K,), (256 * K,), (8 * M,)), written=(0, 2, 3),
            updates=True),
    Example("rows", "softmax", lambda d, *s: (d(*s, low=-8, high=8), out(*s)),
            ((16, 256), (1024, 1000), (4096, 4096)), typical=0),
    Example("rows", "layer_norm", lambda d, r, c: (d(r, c, high=3), d(c), d(c), EPS, out(r, c)),
            _WIDE),
    Example("rows", "rms_norm", lambda d, r, c: (d(r, c), d(c), EPS, out(r, c)), _WIDE),
    Example("rows", "cross_entropy", _cross_entropy, ((16, 256), (1024, 1000), (1024, 32000))),
    Example("rows", "cumsum", lambda d, *s: (d(*s), out(*s)), _SQUARE),
    Example("indexing", "transpose", lambda d, r, c: (d(r, c), out(c, r)), _SQUARE),
    Example("indexing", "embedding_bag", _embedding_bag,
            ((256, 32, 16, 8), (8192, 128, 512, 32), (262144, 128, 4096, 32))),
    Example("indexing", "csr_spmv", _csr_spmv, ((256, 8), (16 * K, 32), (256 * K, 48))),
    Example("indexing", "histogram", _histogram, ((4 * K,), (M,), (64 * M,)), tolerance=0),
    Example("windows", "stencil", lambda d, h, w: (d(h + 2, w + 2), out(h, w)), _SQUARE),
    Example("windows", "convolution", _convolution,
            ((1, 8, 16, 16, 16, 3), (4, 32, 64, 28, 28, 3), (8, 64, 128, 56, 56, 3))),
    Example("products", "matmul", lambda d, m, k, n: (d(m, k), d(k, n), out(m, n)), _CUBES),
    Example("products", "matmul_batched",
            lambda d, b, m, k, n: (d(b, m, k), d(b, k, n), out(b, m, n)),
            ((8, 16, 16, 16), (32, 128, 64, 128), (16, 512, 256, 512))),
    Example("products", "matmul_bf16", _matmul_bf16, _CUBES, tolerance=2**-8),
    Example("products", "matmul_int8", _matmul_int8, _CUBES, tolerance=0),
    Example("products", "matmul_bias_relu",
            lambda d, m, k, n: (d(m, k), d(n, k), d(n), out(m, n)), _LAYERS),
    Example("products", "matmul_rms_norm",
            lambda d, m, k, n: (d(m, k), d(k), d(k, n), EPS, out(m, n)), _LAYERS),
    Example("products", "matvec", lambda d, m, k: (d(m, k), d(k), out(m)),
            ((64, 64), (1024, 1024), (8192, 4096))),
    Example("attention", "flash_attention", _attention, _HEADS),
    Example("attention", "causal_attention", _attention, _HEADS),
    Example("recurrences", "linear_attention", _linear_attention, _HEADS),
]
# For a GPU's matrix units. They are no rows of the CPU's benchmark.
_HALF = [
    Example("products", "matmul_f16", _halved(lambda d, m, k, n: (d(m, k), d(k, n), out(m, n))),
            _CUBES, tolerance=2**-10),
    Example("attention", "causal_attention_f16", _halved(_attention), _HEADS, tolerance=2**-9),
]
# fmt: on
EXAMPLES = {example.name: example for example in _TABLE + _HALF}


class Problem(NamedTuple):
    """An example at one of its sizes: a row of the benchmark."""

    example: Example
    scale: str
    size: Size

    @property
    def name(self) -> str:
        return f"{self.example.name} {self.scale} {'x'.join(map(str, self.size))}"


SCALES = "small", "medium", "large"
_ROWS = [Problem(e, *pair) for e in _TABLE for pair in zip(SCALES, e.sizes, strict=True)]
PROBLEMS = {problem.name: problem for problem in _ROWS}
