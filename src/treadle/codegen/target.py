"""The machines that we generate code for. Only `host_target` loads LLVM."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from treadle.support.errors import Error


class Target(NamedTuple):
    """`cpu` and `features` are LLVM's names, such as `znver4` and `avx512f`.

    `vector_bits` is the width of a vector register, and `registers` is how many there are.
    """

    name: str
    triple: str
    cpu: str
    features: frozenset[str]
    vector_bits: int
    registers: int

    @property
    def architecture(self) -> str:
        """`x86_64`, `aarch64`, `riscv64` or `amdgcn`."""
        return self.triple.partition("-")[0]


def _target(name: str, architecture: str, cpu: str, features: frozenset[str]) -> Target:
    bits = 512 if "avx512f" in features else 256 if "avx" in features else 128
    registers = 32 if bits == 512 or architecture == "aarch64" else 16
    return Target(name, f"{architecture}-unknown-linux-gnu", cpu, features, bits, registers)


def _riscv(bits: int) -> Target:
    """RV64GCV with vector registers of at least so many bits."""
    name = "cpu:riscv64" + f"-zvl{bits}b" * (bits > 128)
    # Linux completes any misaligned scalar access, but not a vector one.
    features = frozenset({*"mafdcv", f"zvl{bits}b", "unaligned-scalar-mem"})
    return Target(name, "riscv64-unknown-linux-gnu", "generic-rv64", features, bits, 32)


# The levels of the x86-64 psABI.
_V2 = frozenset({"sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16", "sahf"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_NAMED = {
    target.name: target
    for target in (
        _target("cpu:x86-64-v2", "x86_64", "x86-64-v2", _V2),
        _target("cpu:x86-64-v3", "x86_64", "x86-64-v3", _V3),
        _target("cpu:x86-64-v4", "x86_64", "x86-64-v4", _V4),
        _target("cpu:aarch64", "aarch64", "generic", frozenset({"neon", "fp-armv8"})),
        *map(_riscv, (128, 256, 512)),
    )
}


@cache
def host_target() -> Target:
    """This machine, with every feature that its processor and its system allow."""
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    architecture = triple.partition("-")[0]
    if architecture not in ("x86_64", "aarch64") or "linux" not in triple:
        raise Error(f"error: the cpu device needs Linux on x86-64 or AArch64, and this is {triple}")
    features = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    return _target("cpu", architecture, llvm.get_host_cpu_name(), features)


def target_named(name: str) -> Target:
    if name == "cpu":
        return host_target()
    if name not in _NAMED:
        raise Error(f"error: unknown target '{name}'; the targets are cpu, {', '.join(_NAMED)}")
    return _NAMED[name]


def runs_here(target: Target) -> bool:
    host = host_target()
    return target.triple == host.triple and target.features <= host.features
