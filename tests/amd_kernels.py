"""Kernels that clang and Triton compile for AMD, with inputs and NumPy's answers.

`names(wave_size)` lists them, `build(name, chip)` gives a kernel's files and launch shape, and
`check(build, launch)` calls `launch(*arguments, grid=, block=, shared=)` and compares the results.
"""

import json
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from amd_builds import compiled
from ml_dtypes import bfloat16

HIP, OPENCL, TRITON = "kernels.hip", "kernels.cl", "triton_kernels.py"
N = 256
CASES = {}


class Build(NamedTuple):
    """`assembly` and `code_object` may hold other kernels too. `block` always has three extents."""

    name: str
    assembly: Path
    code_object: Path
    wave_size: int
    grid: tuple
    block: tuple
    shared: int


class Out(NamedTuple):
    """An array that must hold `wanted` after the launch. It starts as `start`, or as garbage."""

    wanted: np.ndarray
    start: np.ndarray | None = None
    tolerance: float = 0


def names(wave_size=32):
    return [
        name
        for name, (_, source, *_) in CASES.items()
        if wave_size == 32 or (source != TRITON and name != "wmma_tile")
    ]


def build(name, chip="gfx1201", wave_size=32):
    _, source, grid, block, shared = CASES[name]
    stem = compiled(source, chip, wave_size) / (name if source == TRITON else "kernels")
    if source == TRITON:
        launch = json.loads(stem.with_suffix(".json").read_text())
        block, shared = (launch["block"],), launch["shared"]
    grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
    files = stem.with_suffix(".s"), stem.with_suffix(".hsaco")
    return Build(name, *files, wave_size, grid, block, shared)


def check(build, launch):
    make, source, *_ = CASES[build.name]
    given = make(Random(build.wave_size))
    arguments = [_start(value) if isinstance(value, Out) else value for value in given]
    scratch = [None, None] * (source == TRITON)  # Triton appends two pointers that go unused.
    launch(*arguments, *scratch, grid=build.grid, block=build.block, shared=build.shared)
    for out, found in zip(given, arguments, strict=True):
        if isinstance(out, Out) and out.tolerance:
            wide = found.astype("f8"), out.wanted.astype("f8")
            np.testing.assert_allclose(*wide, rtol=out.tolerance, atol=out.tolerance)
        elif isinstance(out, Out):
            np.testing.assert_array_equal(found, out.wanted)


def _start(out):
    if out.start is not None:
        return out.start.copy()
    return np.full(out.wanted.nbytes, 0x5A, "u1").view(out.wanted.dtype).reshape(out.wanted.shape)


class Random:
    def __init__(self, wave_size):
        self.wave_size = wave_size
        self.generator = np.random.default_rng(7)

    def floats(self, shape=N, dtype="f4"):
        return self.generator.standard_normal(shape).astype(dtype)

    def integers(self, low, high, shape=N, dtype="i4"):
        return self.generator.integers(low, high, shape, dtype)


def case(source, grid=(4,), block=(64,), shared=0):
    def register(make):
        CASES[make.__name__] = make, source, grid, block, shared
        return make

    return register


@case(HIP)
def saxpy(r):
    x, y = r.floats(201), r.floats(201)
    return 2.5, x, Out(2.5 * x + y, y, 1e-6), 201


@case(HIP, (2,))
def strided_scale(r):
    x = r.floats((777, 4))
    return x, Out(x[:, ::-1] / 2), 777


@case(HIP, (2, 3, 2), (4, 3, 5))
def coordinates(r):
    z, y, x = np.indices((10, 9, 8), "u4")
    return (Out(x + 100 * y + 10000 * z),)


@case(HIP)
def divide32(r):
    a, b = r.integers(-(2**31) + 1, 2**31), r.integers(-70000, 70000) | 1
    return a, b, Out(np.trunc(a / b).astype("i4")), Out(a.view("u4") % b.view("u4"))


@case(HIP)
def divide64(r):
    a, b = (r.integers(0, 2**64, N, "u8") >> r.integers(0, 60, N, "u8") | 1 for _ in "ab")
    return a, b, Out(a // b)


@case(HIP)
def mix64(r):
    at = np.arange(N, dtype="u8")
    z = 2**63 + 12345 + at * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    return 2**63 + 12345, Out(z ^ z >> (at & 63))


@case(HIP)
def count_bits(r):
    x = (r.integers(1, 2**16, N, "u4") << r.integers(0, 17, N, "u4")).astype("u4")
    texts = [f"{value:032b}" for value in x]
    rows = [(t.count("1"), t.index("1"), t[::-1].index("1"), int(t[7::-1], 2)) for t in texts]
    return x, Out(np.array(rows, "u1").view("u4").ravel())


@case(HIP)
def brighten(r):
    x, shift = r.integers(0, 256, N, "u1"), r.integers(-128, 128, N, "i1")
    return x, shift, Out(np.clip(x + shift, 0, 255).astype("u1"))


@case(HIP)
def packed_shorts(r):
    a, b = (r.integers(-150, 150, (N, 2), "i2") for _ in "ab")
    return a, b, Out(np.maximum(a * b, a >> 3) - b[:, ::-1])


@case(HIP)
def packed_halves(r):
    a, b, c = (r.floats((N, 2), "f2") for _ in "abc")
    return a, b, Out((a.astype("f8") * b[:, ::-1] - c).astype("f2"), c, 1e-3)


@case(HIP)
def scalar_halves(r):
    a = r.floats(N, "f2")
    return a, 1.5, Out(np.where(a > 0, a * 1.5, a + 1.5)), Out(a.astype("f4"))


@case(HIP)
def divide_floats(r):
    a, b = r.floats() * 1e-20, r.floats() * 1e15
    return a, b, Out(a / b), Out(np.sqrt(abs(a)))


@case(HIP)
def doubles(r):
    a, b = r.floats(N, "f8"), r.floats(N, "f8") * 5
    return a, b, Out(a / b + np.sqrt(abs(a)) * np.floor(b), None, 1e-14)


@case(HIP)
def transcendentals(r):
    x = r.floats()
    return x, Out(np.exp(x) + np.log(x * x + 1) + np.sin(x * (np.pi / 4)), None, 1e-5)


@case(HIP)
def conversions(r):
    x = r.floats() * 100
    wide = x.astype("f8")
    whole = (wide * 2**40).astype("i8")
    return x, Out(np.rint(x).astype("i4")), Out(whole), Out(wide + np.arange(N))


@case(HIP)
def collatz(r):
    values = start = r.integers(1, 5000, N, "u4")
    steps = np.zeros(N, "u4")
    while (going := values != 1).any():
        steps += going
        values = np.where(going, np.where(values & 1, 3 * values + 1, values // 2), values)
    return start, Out(steps)


@case(HIP)
def search(r):
    ordered, keys = np.sort(r.integers(0, 9999, 1000)), r.integers(-9, 11000)
    return ordered, 1000, keys, Out(np.searchsorted(ordered, keys).astype("i4"))


@case(HIP, (3,), (256,))
def tree_sum(r):
    x = r.integers(-999, 999, (3, 256))
    return x, Out(x.sum(1, "i4"))


@case(HIP, (3,), (100,), shared=800)
def dynamic_reverse(r):
    x = r.floats((3, 100), "f8")
    return x, Out(x[:, ::-1].copy())


@case(HIP, (3, 3), (16, 16))
def tiled_matmul(r):
    a, b = r.floats((48, 48)), r.floats((48, 48))
    return a, b, Out(a @ b, None, 1e-4), 48


@case(HIP, (2,), (128,))
def bitonic_sort(r):
    x = r.floats((2, 128))
    return (Out(np.sort(x), x),)


@case(HIP, (8,), (128,))
def histogram(r):
    x = r.integers(0, 256, 1024, "u1")
    return x, Out(np.bincount(x // 4, minlength=64).astype("u4"), np.zeros(64, "u4"))


@case(HIP)
def atomics(r):
    x = r.integers(-100, 100)
    parities = [np.bitwise_xor.reduce(x[x & 1 == odd]) for odd in (0, 1)]
    sums, total = np.bincount(x & 3, x), np.bincount(x & 3, x + 100).astype("u8") << 30
    wanted = np.array([x.max(), x.min(), *parities], "i4"), total, sums.astype("f4"), sums
    return x, *(Out(array, np.zeros_like(array)) for array in wanted)


@case(HIP)
def butterfly_sum(r):
    x = r.integers(-999, 999, (8, 32))
    return x, Out(x.sum(1, "i4").repeat(32))


@case(HIP)
def row_scan(r):
    x = r.integers(-999, 999, (16, 16))
    return x, Out(x.cumsum(1, "i4"))


@case(HIP)
def rank_positives(r):
    x = r.integers(-9, 9).reshape(-1, r.wave_size)
    return x, Out((x > 0).cumsum(1, "i4") - (x > 0) + x[:, 5:6])


@case(HIP)
def byte_dots(r):
    a, b = (r.integers(0, 256, (N, 4), "u1") for _ in "ab")
    swapped = a.view(">u4").ravel().astype("u4")
    return a, b, Out((a.astype("u4") * b).sum(1, "u4") + (swapped >> 8))


@case(HIP)
def private_table(r):
    picks = r.integers(0, 300)
    return picks, Out(picks * picks + np.arange(N, dtype="i4")), 300


@case(HIP)
def constant_tables(r):
    picks = r.integers(0, 12)
    primes = np.array([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37])[picks]
    return picks, Out((primes * 10 ** (picks % 4) + np.where(picks & 1, 10, 1000)).astype("i4"))


@case(HIP)
def calls(r):
    x, c = r.floats(), r.floats(5)
    return x, c, Out(np.polyval(c[3::-1], x) - np.polyval(c[:0:-1], 1 - x), None, 1e-4)


@case(HIP)
def flat_pointers(r):
    x = r.integers(-999, 999, (4, 64))
    return x, Out(np.where(np.arange(64) % 3, -x[:, ::-1], x))


@case(HIP)
def by_struct(r):
    x = r.integers(-999, 999)
    return struct.pack("<ihbx", 1001, -77, 3), Out(x * 1001 - 77 >> 3, x)


@case(HIP, (1,), (32,))
def wmma_tile(r):
    a, b = (r.integers(-8, 8, (16, 16)).astype("f2") for _ in "ab")
    return a, b, Out(a.astype("f4") @ b.T)


@case(OPENCL)
def stencil(r):
    x, y = r.floats(250), np.zeros(250, "f4")
    return x, Out(np.pad(x[1:-1] + 3 * (x[:-2] + x[2:]), 1), y, 1e-5), 3, 250


@case(OPENCL)
def convolve(r):
    x, taps = r.integers(-99, 99, N + 10), r.integers(-99, 99, 11)
    return x, taps, Out(np.correlate(x, taps)), 11


@case(OPENCL)
def sparse_rows(r):
    counts = r.integers(0, 9)
    starts = np.pad(counts.cumsum(dtype="i4"), (1, 0))
    columns, x = r.integers(0, 40000, starts[-1], "u2"), r.floats(40000)
    sums = np.bincount(np.arange(N).repeat(counts), x[columns], N)
    return starts, columns, x, Out(sums.astype("f4"), None, 1e-5)


@case(OPENCL, (2,), (128,))
def local_rotate(r):
    x = r.integers(0, 999, (2, 128))
    return Out(np.roll(x, -200, 1), x), 512, 200


@case(TRITON, (3,))
def masked_add(r):
    a, b = r.floats(1234), r.floats(1234)
    return a, b, Out(a + b), 1234


@case(TRITON)
def softmax(r):
    x = r.floats((4, 200))
    return x, Out(np.exp(x) / np.exp(x).sum(1, keepdims=True), None, 1e-6), 200


@case(TRITON)
def layer_norm(r):
    x = r.floats((4, 512), "f2")
    centred = x - x.mean(1, "f8", keepdims=True)
    normal = centred / np.sqrt(centred.var(1, keepdims=True) + 0.01)
    return x, Out(normal.astype("f2"), None, 2e-3), 0.01


@case(TRITON, (2,))
def matmul_f16(r):
    a, b = r.floats((64, 96), "f2"), r.floats((96, 32), "f2")
    return a, b, Out(a.astype("f4") @ b, None, 1e-4), 96


@case(TRITON, (1,))
def matmul_i8(r):
    a, b = (r.integers(-128, 128, (32, 32), "i1") for _ in "ab")
    return a, b, Out(a.astype("i4") @ b)


@case(TRITON)
def swiglu(r):
    gate, x = (r.floats(1024, bfloat16) for _ in "gx")
    wide = gate.astype("f4")
    return gate, x, Out((wide / (1 + np.exp(-wide)) * x).astype(bfloat16), None, 1e-2)


@case(TRITON)
def cumsum(r):
    x = r.integers(-999, 999, (4, 512))
    return x, Out(x.cumsum(1, "i4"))


@case(TRITON)
def argmax(r):
    x = r.floats((4, 256))
    return x, Out(x.argmax(1).astype("i4"))


@case(TRITON, (1,))
def transpose(r):
    x = r.integers(-9999, 9999, (32, 32), "i2")
    return x, Out(x.T.copy())


@case(TRITON)
def scatter_add(r):
    places, x = r.integers(0, 20, 512, "i8"), r.integers(-99, 99, 512).astype("f4")
    return places, x, Out(np.bincount(places, x, 20).astype("f4"), np.zeros(20, "f4"))


@case(TRITON)
def dequantize(r):
    packed, scales = r.integers(0, 256, 512, "u1"), r.floats(32, "f2")
    nibbles = np.stack([packed & 15, packed >> 4], 1).ravel()
    return packed, scales, Out((nibbles.astype("f2") - 8) * scales.repeat(32))
