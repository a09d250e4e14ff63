"""Kernels compiled ahead of time for an NVIDIA chip."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.checks.gpu_builds import GpuBuild
from treadle.checks.reports import Report
from treadle.cuda.compiler import Compilation
from treadle.cuda.compiler.emit import symbol_of
from treadle.loom.kernel import Kernel
from treadle.sass.containers import Cubin
from treadle.support.lazy import lazy


class CudaBuild(GpuBuild):
    suffix = ".cubin"
    compilation: Compilation

    def __init__(self, kernels: Sequence[Kernel], target: str) -> None:
        self.compilation = Compilation(kernels, target)

    def binary(self) -> bytes:
        return self.compilation.cubin

    def resources(self, name: str, detail: str) -> Report:
        code = self._cubin.kernel(symbol_of(name))
        return {
            "code_size": len(code.code),
            "register_count": code.registers,
            "static_shared_size": code.shared_size,
            "dynamic_shared_size": self.compilation.dynamic_shared(name)[1],
            "stack_frame_size": code.frame_size,
        }

    def interface(self, name: str) -> tuple[Report, list[tuple[int, int]]]:
        code = self._cubin.kernel(symbol_of(name))
        fields = {
            "symbol": code.name,
            "kernarg_size": len(code.parameter_range),
            "dynamic_shared_size": self.compilation.dynamic_shared(name)[1],
            "buffer_alignment": self.compilation.alignment,
        }
        return fields, [(x.offset - code.parameter_range.start, x.size) for x in code.parameters]

    @lazy
    def _cubin(self) -> Cubin:
        return Cubin(self.binary())
