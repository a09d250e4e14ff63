"""What the emitter needs to know of a target. Only this module reads feature names."""

from __future__ import annotations

from typing import NamedTuple

from treadle.codegen.target import Target


class Traits(NamedTuple):
    """The defaults ask for the least, and give correct code on any target."""

    vector_bits: int
    half_conversions: bool = False  # Between f16 and f32.
    rounding: bool = True  # floor, ceil, trunc and roundeven are instructions.
    wide_conversions: bool = True  # Between vectors of i64 and of floats.
    saturating_conversions: bool = False  # Float to integer saturates, and NaN gives 0.
    ieee_minimum: bool = False  # `llvm.minimum` is one instruction.
    masked_widths: tuple[int, ...] = ()  # Element widths that loads and stores can mask.
    slow_masked_stores: bool = False
    gathered_widths: tuple[int, ...] = ()  # Element widths with fast gathers and scatters.
    riscv: bool = False  # A vector access must be aligned to its elements.
    avx2: bool = False
    avx512: bool = False
    pair_dot: bool = False  # `pmaddwd`
    quad_dot: bool = False  # `vpdpbusd`
    bfloat_dot: bool = False  # `vdpbf16ps`, where it is faster than two multiply-adds.
    gpu: bool = False  # A lane is a thread: vectors are rows of registers, and calls are dear.
    nvptx: bool = False
    bfloat_conversion: bool = False  # NVIDIA's from f32, which keeps denormals.
    constant_space: int = 0  # The address space of read-only data.


def traits_of(target: Target) -> Traits:
    if target.triple.startswith("x86_64"):
        return _x86(target)
    if target.triple.startswith("aarch64"):
        return Traits(
            target.vector_bits,
            half_conversions=True,
            saturating_conversions=True,
            ieee_minimum=True,
        )
    if target.architecture == "nvptx64":
        ampere = target.cpu != "sm_75"
        return Traits(
            target.vector_bits,
            half_conversions=True,
            ieee_minimum=ampere,
            gpu=True,
            nvptx=True,
            bfloat_conversion=ampere,
            constant_space=1,
        )
    if target.architecture == "riscv64":
        return Traits(
            target.vector_bits,
            saturating_conversions=True,
            masked_widths=(8, 16, 32, 64),
            gathered_widths=(8, 16, 32, 64),
            riscv=True,
        )
    if target.architecture == "amdgcn":
        return Traits(
            target.vector_bits, half_conversions=True, ieee_minimum=True, gpu=True, constant_space=4
        )
    return Traits(target.vector_bits)


def without_dots(target: Target) -> Target:
    """The target for a compiler that is given no instruction by name."""
    return target._replace(features=target.features - {"avx512vnni", "avxvnni", "avx512bf16"})


def _x86(target: Target) -> Traits:
    features = target.features
    avx512 = {"avx512f", "avx512vl", "avx512bw", "avx512dq"} <= features
    amd = "sse4a" in features
    return Traits(
        target.vector_bits,
        half_conversions="f16c" in features,
        rounding="sse4.1" in features,
        wide_conversions=avx512,
        masked_widths=(8, 16, 32, 64) if avx512 else (32, 64) if "avx" in features else (),
        # Before Zen 4, AMD runs `vmaskmov` stores from microcode.
        slow_masked_stores=amd and not avx512,
        gathered_widths=(32, 64) if avx512 else (),
        avx2="avx2" in features,
        avx512=avx512,
        pair_dot=True,
        quad_dot=("avx512vnni" if avx512 else "avxvnni") in features,
        bfloat_dot=avx512 and amd and "avx512bf16" in features,
    )
