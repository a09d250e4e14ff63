"""Kernels compiled ahead of time for an AMD chip: each stage, a report and a manifest."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.amdgpu.chips import TRIPLE
from treadle.amdgpu.compiler import Compilation
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.checks.reports import Report
from treadle.ir.core import Module
from treadle.loom.kernel import Kernel
from treadle.loom.text import to_text
from treadle.support.lazy import lazy


class AmdBuild:
    """What `artifacts.Build` is for a CPU."""

    suffix = ".hsaco"

    def __init__(self, kernels: Sequence[Kernel], target: str) -> None:
        self.compilation = Compilation(kernels, target)

    def stage(self, stage: str) -> bytes:
        """`loom`, `wave`, `llvm` or `asm` as text, or the HSACO as `object`."""
        compilation = self.compilation
        if stage == "loom":
            return to_text(Module([each.op for each in compilation.kernels.values()])).encode()
        if stage == "wave":
            return to_text(Module([x.function for x in compilation.entries.values()])).encode()
        return compilation.hsaco if stage == "object" else compilation.stage(stage)

    def report(self, detail: str) -> Report:
        """Each kernel's size and resources. `details` adds all that `treadle inspect` says."""
        entries = []
        for name, code in self._code_object.kernels.items():
            entry: Report = {
                "name": name,
                "subgroup_size": code.wave_size,
                "source_op_count": sum(1 for _ in self.compilation.kernels[name].op.walk()),
                "code_size": len(code.code),
                **{key: code.metadata[f".{key}"] for key in _RESOURCES},
            }
            if detail == "details":
                from treadle.amdgpu.inspection import describe

                entry |= describe(self._code_object, code)
            entries.append(entry)
        return {
            **self._heading("treadle.compile_report.v0", detail),
            "artifact_size": len(self.compilation.hsaco),
            "entries": entries,
        }

    def manifest(self, detail: str) -> Report:
        """How to launch each kernel."""
        functions = [self._function(code) for code in self._code_object.kernels.values()]
        return {**self._heading("treadle.artifact_manifest.v0", detail), "functions": functions}

    def _function(self, code: KernelCode) -> Report:
        from treadle.loom.arguments import parameters_of  # It brings NumPy.

        kernel = self.compilation.kernels[code.name]
        given = parameters_of(kernel)[len(kernel.host.args) :]
        kinds = [(str(each.type or "buffer"), each.written) for each in given]
        kinds += [("offset", False)] * (len(code.arguments) - len(given))
        return {
            "name": code.name,
            "source": kernel.name,
            "target": self.compilation.target.name,
            "workgroup_size": self.compilation.entries[code.name].size,
            "subgroup_size": code.wave_size,
            "kernarg_size": code.kernarg_size,
            "parameters": [
                {
                    "name": x.name,
                    "type": type,
                    "written": written,
                    "offset": x.offset,
                    "size": x.size,
                }
                for x, (type, written) in zip(code.arguments, kinds, strict=True)
            ],
        }

    def _heading(self, format: str, detail: str) -> Report:
        target = self.compilation.target
        return {"format": format, "mode": detail, "target": target.name, "triple": TRIPLE}

    @lazy
    def _code_object(self) -> CodeObject:
        return CodeObject(self.compilation.hsaco)


_RESOURCES = (
    *("vgpr_count", "sgpr_count", "vgpr_spill_count", "sgpr_spill_count"),
    *("group_segment_fixed_size", "private_segment_fixed_size"),
)
