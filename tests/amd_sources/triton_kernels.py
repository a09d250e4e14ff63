"""Triton kernels. `triton_kernels.py CHIP FOLDER` writes each one's .s, .hsaco and .json."""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SIGNATURES = {}


def kernel(types):
    def register(function):
        jitted = triton.jit(function)
        SIGNATURES[jitted] = dict(zip(jitted.arg_names, types.split(), strict=True))
        return jitted

    return register


@kernel("*fp32 *fp32 *fp32 i32")
def masked_add(a, b, c, n):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(c + at, tl.load(a + at, at < n) + tl.load(b + at, at < n), at < n)


@kernel("*fp32 *fp32 i32")
def softmax(x, y, n):
    at = tl.arange(0, 256)
    row = tl.load(x + tl.program_id(0) * n + at, at < n, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + tl.program_id(0) * n + at, powers / tl.sum(powers), at < n)


@kernel("*fp16 *fp16 fp32")
def layer_norm(x, y, epsilon):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    row = tl.load(x + at).to(tl.float32)
    row -= tl.sum(row) / 512
    tl.store(y + at, (row * tl.rsqrt(tl.sum(row * row) / 512 + epsilon)).to(tl.float16))


@kernel("*fp16 *fp16 *fp32 i32")
def matmul_f16(a, b, c, depth):
    rows, across = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for k in range(0, depth, 32):
        left = tl.load(a + rows[:, None] * depth + k + across[None, :])
        total = tl.dot(left, tl.load(b + (k + across[:, None]) * 32 + across[None, :]), total)
    tl.store(c + rows[:, None] * 32 + across[None, :], total)


@kernel("*i8 *i8 *i32")
def matmul_i8(a, b, c):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@kernel("*bf16 *bf16 *bf16")
def swiglu(gate, x, y):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    wide = tl.load(gate + at).to(tl.float32)
    tl.store(y + at, (wide * tl.sigmoid(wide) * tl.load(x + at)).to(tl.bfloat16))


@kernel("*i32 *i32")
def cumsum(x, y):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(y + at, tl.cumsum(tl.load(x + at), 0))


@kernel("*fp32 *i32")
def argmax(x, y):
    row = tl.load(x + tl.program_id(0) * 256 + tl.arange(0, 256))
    tl.store(y + tl.program_id(0), tl.argmax(row, 0))


@kernel("*i16 *i16")
def transpose(x, y):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(y + at, tl.trans(tl.load(x + at)))


@kernel("*i64 *fp32 *fp32")
def scatter_add(places, x, sums):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.atomic_add(sums + tl.load(places + at), tl.load(x + at))


@kernel("*u8 *fp16 *fp16")
def dequantize(packed, scales, y):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    nibble = (tl.load(packed + at // 2) >> (at % 2 * 4)) & 15
    tl.store(y + at, (nibble.to(tl.float16) - 8) * tl.load(scales + at // 32))


def main(chip, folder):
    target = GPUTarget("hip", chip, 64 if chip.startswith("gfx9") else 32)
    # Small, aligned tensors are what make Triton use buffer instructions.
    facts = [["tt.divisibility", 16], ["tt.pointer_range", 32]]
    for function, signature in SIGNATURES.items():
        attrs = {(at,): facts for at, type in enumerate(signature.values()) if "*" in type}
        built = triton.compile(ASTSource(function, signature, attrs=attrs), target)
        path = Path(folder, function.__name__)
        path.with_suffix(".s").write_text(built.asm["amdgcn"])
        path.with_suffix(".hsaco").write_bytes(built.asm["hsaco"])
        block = built.metadata.num_warps * target.warp_size
        launch = {"block": block, "shared": built.metadata.shared}
        path.with_suffix(".json").write_text(json.dumps(launch))


if __name__ == "__main__":
    main(*sys.argv[1:])
