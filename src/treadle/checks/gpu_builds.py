"""Kernels compiled ahead of time for a GPU: each stage, a report and a manifest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from treadle.checks.reports import Report
from treadle.ir.core import Module
from treadle.loom.text import to_text


class GpuBuild(ABC):
    """What `artifacts.Build` is for a CPU. `compilation` is that of one make of GPU."""

    suffix: str
    compilation: Any

    @abstractmethod
    def binary(self) -> bytes: ...

    @abstractmethod
    def resources(self, name: str, detail: str) -> Report:
        """A kernel's size, and what it takes of the chip."""

    @abstractmethod
    def interface(self, name: str) -> tuple[Report, list[tuple[int, int]]]:
        """What a launch must know, and the offset and size of each parameter."""

    def stage(self, stage: str) -> bytes:
        """`loom`, `wave`, `llvm` or `asm` as text, or the binary as `object`."""
        compilation = self.compilation
        if stage == "loom":
            return to_text(Module([each.op for each in compilation.kernels.values()])).encode()
        if stage == "wave":
            return to_text(Module([x.function for x in compilation.entries.values()])).encode()
        return self.binary() if stage == "object" else bytes(compilation.stage(stage))

    def report(self, detail: str) -> Report:
        entries = [
            {
                "name": name,
                "subgroup_size": kernel.subgroup_size,
                "source_op_count": sum(1 for _ in kernel.op.walk()),
                **self.resources(name, detail),
            }
            for name, kernel in self.compilation.kernels.items()
        ]
        heading = self._heading("treadle.compile_report.v0", detail)
        return {**heading, "artifact_size": len(self.binary()), "entries": entries}

    def manifest(self, detail: str) -> Report:
        """How to launch each kernel."""
        functions = [self._function(name) for name in self.compilation.kernels]
        return {**self._heading("treadle.artifact_manifest.v0", detail), "functions": functions}

    def _function(self, name: str) -> Report:
        from treadle.loom.arguments import parameters_of  # It brings NumPy.

        kernel, entry = self.compilation.kernels[name], self.compilation.entries[name]
        fields, places = self.interface(name)
        given = parameters_of(kernel)[len(kernel.host.args) :]
        kinds = [(str(each.type or "buffer"), each.written) for each in given]
        kinds += [("offset", False)] * (len(places) - len(given))
        rows = zip(entry.function.regions[0].entry.args, kinds, places, strict=True)
        return {
            "name": name,
            "source": kernel.name,
            "target": self.compilation.target.name,
            "workgroup_size": entry.size,
            "subgroup_size": kernel.subgroup_size,
            **fields,
            "parameters": [
                {"name": x.name, "type": type, "written": written, "offset": offset, "size": size}
                for x, (type, written), (offset, size) in rows
            ],
        }

    def _heading(self, format: str, detail: str) -> Report:
        target = self.compilation.target
        return {"format": format, "mode": detail, "target": target.name, "triple": target.triple}
