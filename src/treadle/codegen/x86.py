"""x86 instructions that LLVM does not choose by itself."""

from __future__ import annotations

from treadle.codegen.builder import Lanes
from treadle.codegen.shuffles import piecewise


def scale_by_power(value: Lanes, count: Lanes) -> Lanes:
    """`value` 2^count with one rounding, by AVX-512's `vscalef`. `count` is a whole float."""
    bits = next((bits for bits in (128, 256) if value.length * value.width <= bits), 512)
    lanes = bits // value.width
    name = f"x86.avx512.mask.scalef.p{'s' if value.width == 32 else 'd'}.{bits}"
    current_rounding = ["i32 4"] if bits == 512 else []

    def scale(value: Lanes, count: Lanes) -> Lanes:
        return value.intrinsic(name, count, value, f"i{max(lanes, 8)} -1", *current_rounding)

    return piecewise(scale, [value, count], lanes)


def byte_dot(small: Lanes, signed: Lanes) -> Lanes:
    """`wave.byte_dot` by AVX2's `vpmaddubsw`, which bytes below 128 cannot saturate."""
    function = small.function

    def dot(*words: Lanes) -> Lanes:
        bytes = [function.value("i8", 32, f"bitcast {x} to <32 x i8>") for x in words]
        pairs = function.call("i16", 16, "llvm.x86.avx2.pmadd.ub.sw", *bytes)
        return function.call("i32", 8, "llvm.x86.avx2.pmadd.wd", pairs, pairs.like(1))

    return piecewise(dot, [small, signed], 8)
