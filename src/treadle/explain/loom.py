"""The account of a Loom kernel."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any

from treadle.checks import tensors
from treadle.checks.builds import build_for, chip_of, is_amd, is_cuda
from treadle.checks.plan import Case, Plan
from treadle.checks.runner import Launch, Runner
from treadle.codegen.target import Target, target_named
from treadle.cpu.lower import lower, spans_of
from treadle.cpu.runtime.loader import load_once
from treadle.cuda.ptxas import assemble
from treadle.devices import Library, device_named
from treadle.explain.account import Account, Roofline, Stage
from treadle.explain.binaries import readers
from treadle.explain.counting import Counter
from treadle.explain.listings import assembly_lines, by_number, llvm_lines, marked_lines
from treadle.explain.roofline import excuse, place, processor
from treadle.explain.waves import cpu_notes, gpu_notes
from treadle.ir.core import Module
from treadle.loom.kernel import Kernel
from treadle.loom.reference import launch_config
from treadle.loom.specialize import specialize
from treadle.support.errors import Error
from treadle.support.origins import tracing


def explain(
    path: str, module: Module, name: str, config: Mapping[str, Any], target: str, run: bool = True
) -> Account:
    """The call that is timed comes from the module's first benchmark, or case, that makes one."""
    on_gpu = is_amd(target) or is_cuda(target)
    kernel = specialize(module, name, config, chip_of(target))
    with tracing() as origins:
        traced = build_for([kernel], target)
        specialized, lowered, llvm, assembly = (
            traced.stage(stage).decode() for stage in ("loom", "wave", "llvm", "asm")
        )
    last = "PTX" if is_cuda(target) else "Machine code"
    stages = [
        Stage("Specialized", marked_lines(specialized, origins)),
        Stage("Thread form" if on_gpu else "Wave form", marked_lines(lowered, origins)),
        Stage("LLVM", llvm_lines(llvm, origins)),
        Stage(last, assembly_lines(assembly, by_number(origins))),
    ]
    if on_gpu:
        build: Any = build_for([kernel], target)
        ((export, entry),) = build.compilation.entries.items()
        (lines, resources), shared = readers(build.suffix), 0
        if is_cuda(target):
            cubin = assemble(assembly.encode(), build.compilation.chip.name, "-lineinfo")
            stages.append(Stage("Machine code", lines(cubin, by_number(origins))))
            shared = build.compilation.dynamic_shared(export)[1]
        notes = list(gpu_notes(kernel, Module([entry.function])))
        figures = resources(build.stage("object"), entry.size and prod(entry.size), shared)
        return Account(name, target, stages, notes, figures, excuse(target) or "")
    machine = target_named(target)
    program = lower(kernel, machine)
    notes = list(cpu_notes(kernel, program.module, program.sites))
    library = Library(module, device_named("cpu"), config)
    runner = Runner(library, "cpu", os.path.dirname(path), os.curdir, lambda *_: "")
    roofline = excuse(target, machine, run) or _roofline(runner, kernel, machine)
    return Account(name, target, stages, notes, processor(machine), roofline)


def _roofline(runner: Runner, kernel: Kernel, target: Target) -> Roofline | str:
    try:
        for case, ordinal in _samples(Plan(runner.library.module), kernel):
            launch = next(x for x in runner.launches(case, ordinal) if _starts(x.op, kernel))
            values = ", ".join(f"{name} = {value}" for name, value in case.values(ordinal).items())
            size = sum(each.nbytes for each in tensors.storage(launch.arguments).values())
            call = (launch.entry, *launch.arguments)
            sample = f"@{case.name} {values}"
            return place(sample, call, _operations(kernel, launch, target), size, target)
    except Error as error:
        return str(error)
    return f"None, since no check case launches @{kernel.name}."


def _samples(plan: Plan, kernel: Kernel) -> Iterator[tuple[Case, int]]:
    """A sweep's last sample is usually its largest."""
    samples = [(x.case, x.case_ordinal(x.size - 1)) for x in plan.benchmarks.values()]
    samples += [(case, case.size - 1) for case in plan.cases.values() if case.runnable]
    for case, ordinal in samples:
        if not case.skip and any(_starts(op, kernel) for op in case.steps):
            yield case, ordinal


def _starts(op: Any, kernel: Kernel) -> bool:
    return bool(op.name == "kernel.launch" and op["callee"] == kernel.name)


def _operations(kernel: Kernel, launch: Launch, target: Target) -> int:
    _, size = launch_config(kernel, launch.arguments[: len(kernel.host.args)])
    program, counter = lower(kernel, target, size), Counter()
    counter.instrument(program.module)
    counting: Callable[..., None] = load_once(program, spans_of(kernel))
    counting(*launch.arguments)
    return counter.take()
