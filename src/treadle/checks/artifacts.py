"""Kernels compiled ahead of time for a CPU: each stage of the compiler, a report and a manifest.

All the kernels go into one object, in which kernel `k` has the entries `k_plan` and `k_run`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import starmap

from treadle.checks.reports import Report
from treadle.codegen import jit
from treadle.codegen.emit import emit
from treadle.codegen.target import target_named
from treadle.cpu import headers
from treadle.cpu.lower import constant_size, lower
from treadle.cpu.program import Program
from treadle.ir.core import Module, Op, Value
from treadle.loom.build import Builder
from treadle.loom.kernel import Kernel, by_export_name
from treadle.loom.text import to_text
from treadle.loom.types import I64
from treadle.support.lazy import lazy

_ENTRIES = ("plan", "run")


class Build:
    """Each stage is made once, when it is first needed."""

    suffix = ".o"

    def __init__(self, kernels: Sequence[Kernel], target: str) -> None:
        self.target = target_named(target)
        self.kernels = by_export_name(kernels)

    def stage(self, stage: str) -> bytes:
        """`loom`, `wave`, `llvm`, `asm` or a C `header` as text, or the ELF `object`."""
        if stage == "object":
            return self._object
        if stage == "loom":
            text = to_text(Module([kernel.op for kernel in self.kernels.values()]))
        elif stage == "header":
            text = headers.header(self.target, starmap(_declarations, self._programs.items()))
        elif stage == "wave":
            text = to_text(self._wave)
        else:
            finish = jit.optimized_text if stage == "llvm" else jit.assembly
            text = finish(self._llvm, self.target, self._exports)
        return text.encode()

    def report(self, detail: str) -> Report:
        """What the compiler made of each kernel. `details` counts the ops by kind."""
        entries = []
        for name, kernel in self.kernels.items():
            ops = {
                "source": Counter(op.name for op in kernel.op.walk()),
                "wave": Counter(
                    op.name for each in self._programs[name].module.ops for op in each.walk()
                ),
            }
            entry = {
                "name": name,
                "subgroup_size": kernel.subgroup_size,
                "run_time_check_count": ops["wave"]["wave.fail"],
                **{f"{form}_op_count": counts.total() for form, counts in ops.items()},
            }
            if detail == "details":
                entry |= {f"{form}_ops": dict(sorted(ops[form].items())) for form in ops}
            entries.append(entry)
        return {
            **self._heading("treadle.compile_report.v0", detail),
            "artifact_size": len(self._object),
            "entries": entries,
        }

    def manifest(self, detail: str) -> Report:
        """How to call the object. Beyond `summary`, it also says what each failure means."""
        functions = []
        for name, kernel in self.kernels.items():
            program = self._programs[name]
            function: Report = {
                "name": name,
                "source": kernel.name,
                "target": self.target.name,
                "workgroup_size": constant_size(kernel),
                "subgroup_size": kernel.subgroup_size,
                "entries": {entry: f"{name}_{entry}" for entry in _ENTRIES},
                "parameters": [
                    {"name": each.name, "type": str(each.type or "buffer"), "written": each.written}
                    for each in program.parameters
                ],
            }
            if detail != "summary":
                function["failures"] = [
                    {"status": at + 1, "code": site.code, "message": site.message}
                    for at, site in enumerate(program.sites)
                ]
            functions.append(function)
        return {**self._heading("treadle.artifact_manifest.v0", detail), "functions": functions}

    def _heading(self, format: str, detail: str) -> Report:
        target = self.target
        return {
            "format": format,
            "mode": detail,
            "target": target.name,
            "triple": target.triple,
            "cpu": target.cpu,
            "features": sorted(target.features),
        }

    @lazy
    def _programs(self) -> dict[str, Program]:
        return {name: lower(kernel, self.target) for name, kernel in self.kernels.items()}

    @lazy
    def _wave(self) -> Module:
        """The programs as one module, with each function named after its kernel."""
        functions = []
        for name, program in self._programs.items():
            prefix = self.kernels[name].name
            for function in program.module.ops:
                function.attrs.pop("visibility", None)
                for op in function.walk():
                    for field in op.attrs.keys() & {"symbol", "callee"}:
                        op.attrs[field] = f"{prefix}.{op[field]}"
            plan = program.module.symbols()[f"{prefix}.plan"]
            functions += program.module.ops
            functions += [_entry(f"{name}_{entry}", plan, entry == "run") for entry in _ENTRIES]
        return Module(functions)

    @lazy
    def _llvm(self) -> str:
        return emit(self._wave, self.target)

    @lazy
    def _object(self) -> bytes:
        return jit.compile_object(self._llvm, self.target, self._exports)

    @property
    def _exports(self) -> list[str]:
        return [f"{name}_{entry}" for name in self.kernels for entry in _ENTRIES]


def _declarations(name: str, program: Program) -> str:
    arguments = [headers.STATUS]
    for each in program.parameters:
        if each.type is None:
            pointer = "void *" if each.written else "const void *"
            arguments += [(pointer, each.name), ("int64_t", f"{each.name}: length in bytes")]
        else:
            type = "double" if each.type.family == "float" else "int64_t"
            arguments.append((type, f"{each.name}: {each.type}"))
    notes = [
        f"{name}_plan gives the number of tasks, and {name}_run does those from first up to last.",
        "Zero the status first, and give each thread its own.",
        *headers.failures(program.sites),
    ]
    ends = [("int64_t", "first"), ("int64_t", "last")]
    plan = headers.declaration("int64_t", f"{name}_plan", arguments)
    run = headers.declaration("void", f"{name}_run", arguments + ends)
    return f"{headers.comment(notes)}\n{plan}\n{run}"


def _entry(symbol: str, plan: Op, runs: bool) -> Op:
    """A function that C can call: it hides the plan's extras, and runs only tasks that exist."""
    arguments = [Value(each.type, each.name) for each in plan.regions[0].entry.args]
    first, last = Value(I64, "first"), Value(I64, "last")
    build = Builder([*arguments, first, last] if runs else arguments)
    call = build.emit("func.call", plan["result_types"], callee=plan["symbol"], operands=arguments)
    tasks, *extras = call.results
    if runs:
        first, last = build.apply("maxsi", first, 0), build.apply("minsi", last, tasks)
        callee = plan["symbol"].removesuffix("plan") + "run"

        def work() -> None:
            build.emit("func.call", callee=callee, operands=[*arguments, *extras, first, last])

        build.branch(build.compare("slt", first, last), work)
    return build.function(symbol, [] if runs else [tasks], visibility="public")
