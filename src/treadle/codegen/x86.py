"""x86 instructions that LLVM does not choose by itself."""

from __future__ import annotations

from treadle.codegen.builder import PURE, Lanes
from treadle.codegen.shuffles import piecewise


def scale_by_power(value: Lanes, count: Lanes) -> Lanes:
    """`value` 2^count with one rounding, by AVX-512's `vscalef`. `count` is a whole float."""
    bits = _register_bits(value)
    lanes = bits // value.width
    name = f"x86.avx512.mask.scalef.p{'s' if value.width == 32 else 'd'}.{bits}"
    current_rounding = ["i32 4"] if bits == 512 else []

    def scale(value: Lanes, count: Lanes) -> Lanes:
        return value.intrinsic(name, count, value, f"i{max(lanes, 8)} -1", *current_rounding)

    return piecewise(scale, [value, count], lanes)


def in_registers(value: Lanes) -> Lanes:
    """`value`, out of reach of the instructions that use it.

    LLVM 22 folds a masked load into an AVX-512 instruction with the same mask, and may later take
    it out again without the mask, so that it reads past the end of an array.
    """

    def keep(piece: Lanes) -> Lanes:
        return piece.derive(f'call {piece.type} asm "", "=v,0"({piece}) {PURE}')

    return piecewise(keep, [value], _register_bits(value) // value.width)


def byte_dot(total: Lanes, unsigned: Lanes, signed: Lanes) -> Lanes:
    bits = min(_register_bits(total), total.function.traits.vector_bits)

    def dot(total: Lanes, *words: Lanes) -> Lanes:
        parts = (_parts(x, "i8", 4) for x in words)
        return total.function.call(
            "i32", bits // 32, f"llvm.x86.avx512.vpdpbusd.{bits}", total, *parts
        )

    return piecewise(dot, [total, unsigned, signed], bits // 32)


def small_byte_dot(small: Lanes, signed: Lanes) -> Lanes:
    """By AVX2's `vpmaddubsw`, which bytes below 128 cannot saturate."""
    function = small.function

    def dot(*words: Lanes) -> Lanes:
        parts = (_parts(x, "i8", 4) for x in words)
        pairs = function.call("i16", 16, "llvm.x86.avx2.pmadd.ub.sw", *parts)
        return function.call("i32", 8, "llvm.x86.avx2.pmadd.wd", pairs, pairs.like(1))

    return piecewise(dot, [small, signed], 8)


def bfloat_dot(total: Lanes, lhs: Lanes, rhs: Lanes) -> Lanes:
    def dot(total: Lanes, *words: Lanes) -> Lanes:
        parts = (_parts(x, "bfloat", 2) for x in words)
        return total.function.call("float", 16, "llvm.x86.avx512bf16.dpbf16ps.512", total, *parts)

    return piecewise(dot, [total, lhs, rhs], 16)


def _register_bits(value: Lanes) -> int:
    return next((bits for bits in (128, 256) if value.length * value.width <= bits), 512)


def _parts(words: Lanes, element: str, each: int) -> Lanes:
    length = each * words.length
    return words.function.value(element, length, f"bitcast {words} to <{length} x {element}>")
