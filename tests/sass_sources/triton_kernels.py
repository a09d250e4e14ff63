"""Triton kernels that need no GPU to build: `python triton_kernels.py KERNEL CHIP OUT`.

`matmul` uses mma, wgmma or tcgen05, as the chip has them; `tma_matmul` also TMA, from sm_90.
"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def softmax(x, y, z, n):
    at = tl.arange(0, 1024)
    row = tl.load(x + tl.program_id(0) * n + at, at < n, -float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(z + tl.program_id(0) * n + at, weights / tl.sum(weights), at < n)


@triton.jit
def matmul(x, y, z, n):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((128, 64), tl.float32)
    for k in range(0, n, 32):
        inner = k + tl.arange(0, 32)
        left = tl.load(x + rows * n + inner[None, :])
        total = tl.dot(left, tl.load(y + inner[:, None] * n + columns), total)
    tl.store(z + rows * n + columns, total)


@triton.jit
def tma_matmul(x, y, z, n):
    left = tl.make_tensor_descriptor(x, [n, n], [n, 1], [128, 64])
    right = tl.make_tensor_descriptor(y, [n, n], [n, 1], [64, 64])
    out = tl.make_tensor_descriptor(z, [n, n], [n, 1], [128, 64])
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 64
    total = tl.zeros((128, 64), tl.float32)
    for k in range(0, n, 64):
        total = tl.dot(left.load([row, k]), right.load([k, column]), total)
    out.store([row, column], total.to(tl.float16))


if __name__ == "__main__":
    name, chip, out = sys.argv[1:]
    signature = {"x": "*fp16", "y": "*fp16", "z": "*fp16", "n": "i32"}
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(4)}
    source = triton.compiler.ASTSource(globals()[name], signature, attrs=aligned)
    target = GPUTarget("cuda", int(chip[3:].rstrip("af")), 32)
    Path(out).write_bytes(triton.compile(source, target).asm["cubin"])
