"""Triton as an expert writes it for Hopper, with Triton's own fast numerics.

Each function of an example's name takes its contiguous arguments, and yields launches to try.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources
from triton.tools.tensor_descriptor import TensorDescriptor

_LOG2_E = 1.4426950408889634
_H100_PROCESSORS = 132


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple
    warps: int
    stages: int = 1

    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": self.stages}


def versions(name: str, values: list, chip: str) -> list[Launch]:
    found = list(globals()[name](*values))
    if name == "matmul_f16" and chip.startswith("sm_") and int(chip[3:]) >= 90:
        found += _persistent_matmuls(*values)
    return found


def fitting(launches: list[Launch]) -> list[partial]:
    """Those that the card has the shared memory for. Each runs once."""
    works = []
    for each in launches:
        work = partial(each.kernel[each.grid], *each.arguments, **each.options())
        with suppress(OutOfResources):
            work()
            works.append(work)
    if not works:
        raise RuntimeError("no version fits the card")
    return works


@triton.jit
def _axpy(a, x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, a * tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def _swiglu(gate, up, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + at, at < n)
    tl.store(y + at, g * tl.sigmoid(g) * tl.load(up + at, at < n), at < n)


@triton.jit
def _gelu(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n)
    tl.store(y + at, 0.5 * v * (1 + tl.erf(v * 0.7071067811865476)), at < n)


def _pointwise(kernel: Any, *values: Any) -> Iterator[Launch]:
    n = values[-1].numel()
    for block, warps in (1024, 4), (1024, 8), (4096, 8):
        yield Launch(kernel, (triton.cdiv(n, block),), (*values, n, block), warps)


@triton.jit
def _softmax(x, p, width, BLOCK: tl.constexpr):
    at, start = tl.arange(0, BLOCK), tl.program_id(0) * width
    row = tl.load(x + start + at, at < width, -float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(p + start + at, weights * (1 / tl.sum(weights, 0)), at < width)


@triton.jit
def _layer_norm(x, weight, bias, eps, y, width, BLOCK: tl.constexpr):
    at, start = tl.arange(0, BLOCK), tl.program_id(0) * width
    row = tl.load(x + start + at, at < width, 0.0)
    centred = tl.where(at < width, row - tl.sum(row, 0) / width, 0.0)
    scaled = centred * tl.rsqrt(tl.sum(centred * centred, 0) / width + eps)
    result = scaled * tl.load(weight + at, at < width) + tl.load(bias + at, at < width)
    tl.store(y + start + at, result, at < width)


@triton.jit
def _rms_norm(x, weight, eps, y, width, BLOCK: tl.constexpr):
    at, start = tl.arange(0, BLOCK), tl.program_id(0) * width
    row = tl.load(x + start + at, at < width, 0.0)
    scaled = row * tl.rsqrt(tl.sum(row * row, 0) / width + eps)
    tl.store(y + start + at, scaled * tl.load(weight + at, at < width), at < width)


def _by_rows(kernel: Any, *values: Any) -> Iterator[Launch]:
    rows, width = values[0].shape
    for warps in 4, 8, 16:
        yield Launch(kernel, (rows,), (*values, width, triton.next_power_of_2(width)), warps)


axpy, swiglu, gelu = (partial(_pointwise, each) for each in (_axpy, _swiglu, _gelu))
softmax, layer_norm, rms_norm = (partial(_by_rows, x) for x in (_softmax, _layer_norm, _rms_norm))


@triton.jit
def _corner(tile, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Tiles go down bands of 8, so that those in flight share their operands in L2."""
    band = 8 * tl.cdiv(n, COLUMNS)
    top = tile // band * 8
    height = tl.minimum(tl.cdiv(m, ROWS) - top, 8)
    return (top + tile % band % height) * ROWS, tile % band // height * COLUMNS


@triton.jit
def _matmul(a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    top, left = _corner(tl.program_id(0), m, n, ROWS, COLUMNS)
    rows, columns = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
    inner = tl.arange(0, DEPTH)
    a += rows * k + inner[None, :]
    b += inner[:, None] * n + columns
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for rest in range(0, k, DEPTH):
        x = tl.load(a, (rows < m) & (inner[None, :] < k - rest), 0.0)
        y = tl.load(b, (columns < n) & (inner[:, None] < k - rest), 0.0)
        total = tl.dot(x, y, total)
        a += DEPTH
        b += DEPTH * n
    tl.store(c + rows * n + columns, total.to(tl.float16), (rows < m) & (columns < n))


def matmul_f16(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> Iterator[Launch]:
    (m, k), n = a.shape, b.shape[1]
    for *tile, warps, stages in (128, 256, 64, 8, 3), (128, 128, 64, 4, 3), (128, 128, 32, 4, 4):
        tiles = triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1])
        yield Launch(_matmul, (tiles,), (a, b, c, m, n, k, *tile), warps, stages)


@triton.jit
def _persistent_matmul(a, b, c, m, n, k, COLUMNS: tl.constexpr, PROGRAMS: tl.constexpr):
    """The operands are descriptors. One pipeline runs on from each tile into the next."""
    tiles = tl.cdiv(m, 128) * tl.cdiv(n, COLUMNS)
    for tile in tl.range(tl.program_id(0), tiles, PROGRAMS, flatten=True):
        top, left = _corner(tile, m, n, 128, COLUMNS)
        total = tl.zeros((128, COLUMNS), tl.float32)
        for at in range(0, k, 64):
            total = tl.dot(a.load([top, at]), b.load([at, left]), total)
        c.store([top, left], total.to(tl.float16))


def _persistent_matmuls(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> Iterator[Launch]:
    (m, k), n, programs = a.shape, b.shape[1], _H100_PROCESSORS
    if a.is_cuda:
        programs = torch.cuda.get_device_properties(a.device).multi_processor_count
    for columns, warps, stages in (256, 8, 3), (128, 8, 5):
        blocks = (a, [128, 64]), (b, [64, columns]), (c, [128, columns])
        descriptors = (TensorDescriptor.from_tensor(*each) for each in blocks)
        arguments = *descriptors, m, n, k, columns, programs
        yield Launch(_persistent_matmul, (programs,), arguments, warps, stages)


@triton.jit
def _attend(state, query, k, v, scale, rows, first, last, KEYS: tl.constexpr, EDGE: tl.constexpr):
    peak, total, values = state
    WIDTH: tl.constexpr = query.shape[1]
    for start in range(first, last, KEYS):
        keys = start + tl.arange(0, KEYS)
        at = keys[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
        key = tl.load(k + at, keys[:, None] < last, 0.0) if EDGE else tl.load(k + at)
        scores = tl.dot(query, key.T)
        if EDGE:
            scores = tl.where(keys[None, :] <= rows[:, None], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, kept = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        value = tl.load(v + at, keys[:, None] < last, 0.0) if EDGE else tl.load(v + at)
        values = tl.dot(weights.to(tl.float16), value, values * kept[:, None])
        peak, total = higher, total * kept + tl.sum(weights, 1)
    return peak, total, values


@triton.jit
def _attention(
    q, k, v, scale, out, tokens, WIDTH: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr
):
    """The longest rows start first, and only the blocks on the diagonal have masks."""
    head = tl.program_id(0) * tokens * WIDTH
    top = (tl.num_programs(1) - 1 - tl.program_id(1)) * ROWS
    rows, bottom = top + tl.arange(0, ROWS), tl.minimum(top + ROWS, tokens)
    at = head + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    query = tl.load(q + at, rows[:, None] < tokens, 0.0)
    zeros = tl.zeros((ROWS,), tl.float32)
    state = zeros - float("inf"), zeros, tl.zeros((ROWS, WIDTH), tl.float32)
    state = _attend(state, query, k + head, v + head, scale, rows, 0, top, KEYS, False)
    state = _attend(state, query, k + head, v + head, scale, rows, top, bottom, KEYS, True)
    tl.store(out + at, (state[2] / state[1][:, None]).to(tl.float16), rows[:, None] < tokens)


def causal_attention_f16(q: Any, k: Any, v: Any, scale: float, out: Any) -> Iterator[Launch]:
    heads, tokens, width = q.shape
    for rows, keys, warps, stages in (128, 128, 8, 2), (128, 64, 8, 3), (64, 64, 4, 2):
        arguments = q, k, v, scale * _LOG2_E, out, tokens, width, rows, keys
        yield Launch(_attention, (heads, triton.cdiv(tokens, rows)), arguments, warps, stages)
