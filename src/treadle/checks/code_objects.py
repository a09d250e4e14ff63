"""Kernels compiled ahead of time for an AMD chip."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.amdgpu.compiler import Compilation
from treadle.amdgpu.objects import CodeObject
from treadle.checks.gpu_builds import GpuBuild
from treadle.checks.reports import Report
from treadle.loom.kernel import Kernel
from treadle.support.lazy import lazy


class AmdBuild(GpuBuild):
    suffix = ".hsaco"
    compilation: Compilation

    def __init__(self, kernels: Sequence[Kernel], target: str) -> None:
        self.compilation = Compilation(kernels, target)

    def binary(self) -> bytes:
        return self.compilation.hsaco

    def resources(self, name: str, detail: str) -> Report:
        """`details` adds all that `treadle inspect` says."""
        code = self._code_object.kernels[name]
        fields = {"code_size": len(code.code), **{x: code.metadata[f".{x}"] for x in _RESOURCES}}
        if detail == "details":
            from treadle.amdgpu.inspection import describe

            fields |= describe(self._code_object, code)
        return fields

    def interface(self, name: str) -> tuple[Report, list[tuple[int, int]]]:
        code = self._code_object.kernels[name]
        return {"kernarg_size": code.kernarg_size}, [(x.offset, x.size) for x in code.arguments]

    @lazy
    def _code_object(self) -> CodeObject:
        return CodeObject(self.compilation.hsaco)


_RESOURCES = (
    *("vgpr_count", "sgpr_count", "vgpr_spill_count", "sgpr_spill_count"),
    *("group_segment_fixed_size", "private_segment_fixed_size"),
)
