"""The account of a Python kernel."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from treadle.checks.python.shapes import Shapes
from treadle.checks.python.subject import Choices, Subject
from treadle.codegen.jit import Library
from treadle.codegen.target import Target
from treadle.cpu.runtime.layout import MAIN
from treadle.cpu.runtime.loader import raise_failure
from treadle.explain import binaries, fragments, statements
from treadle.explain.account import Account, Note, Roofline, Rows, Stage
from treadle.explain.counting import Counter
from treadle.explain.listings import assembly_lines, by_line, by_number, llvm_lines, marked_lines
from treadle.explain.roofline import excuse, place, processor
from treadle.intent.cpu.entry import Variant
from treadle.intent.gpu.text import program_text
from treadle.intent.interface import Kernel, compile
from treadle.intent.interface.binding import Bound, Signature
from treadle.intent.interface.compiled import Compiled
from treadle.intent.interface.launcher import Launcher
from treadle.intent.interface.stages import Generated, Stages
from treadle.intent.kir.text import kir_text
from treadle.intent.providers import provider_of
from treadle.intent.providers.launching.stages import GpuStages
from treadle.intent.providers.mojo import compiler as mojo
from treadle.loom.text import to_text
from treadle.support.errors import Error
from treadle.support.origins import tracing

_PASSES = {"in": 1, "out": 1, "inout": 2}  # How often a view's bytes must move.


def explain(
    kernel: Kernel,
    target: str,
    constexprs: Mapping[str, Any],
    shape: Mapping[str, str],
    arguments: Mapping[str, Any],
    run: bool = True,
) -> Account:
    """`shape` and `arguments` settle the call that is timed, as for `treadle bench`."""
    translation, provider = kernel.translation(constexprs), provider_of(target)
    made = provider.stages(translation, target)
    if shape:
        sample = Shapes(Signature(translation.name, translation.op, {}), shape).typical()
        made.specialize(sample.sizes, {**translation.defaults, **arguments})
    with tracing() as origins:
        first = Stage("KIR", marked_lines(kir_text(translation.op), origins))
    machine = made.machine if isinstance(made, Stages) else None
    stages, notes, resources = _on_gpu(made) if isinstance(made, GpuStages) else _on_cpu(made)
    roofline: Roofline | str | None = excuse(made.target, machine, run)
    if machine and not roofline:
        compiled = compile(kernel, target=target, constexprs=constexprs)
        roofline = _roofline(Subject(compiled, Choices(arguments)), shape, machine)
    return Account(
        translation.name, made.target, [first, *stages], notes, resources, roofline or ""
    )


def _on_cpu(made: Generated) -> tuple[list[Stage], list[Note], Rows]:
    provider, notes = (
        made.target.partition(":")[0],
        list(statements.program_notes(made.construct())),
    )
    with tracing() as origins:
        stages = [Stage("CPU program", marked_lines(made.program, origins))]
        if isinstance(made, Stages):
            stages.append(Stage("Wave form", marked_lines(to_text(made.entry.module), origins)))
        if provider == "cpu":
            stages.append(Stage("LLVM", llvm_lines(made.optimized, origins)))
            machine_code = assembly_lines(made.assembly, by_number(origins))
        else:
            stages.append(Stage(provider.title(), source := marked_lines(made.source, origins)))
    if not isinstance(made, Stages):
        return stages, notes, []
    if provider == "mojo":
        text = mojo.build("\n".join(line.text for line in source), made.machine, "asm", lines=True)
        machine_code = assembly_lines(text.decode(), by_line(source, mojo.SOURCE))
    return [*stages, Stage("Machine code", machine_code)], notes, processor(made.machine)


def _on_gpu(made: GpuStages) -> tuple[list[Stage], list[Note], Rows]:
    program, _, alignment, binary = made.executable
    with tracing() as origins:
        text = marked_lines(program_text(program), origins)
        source = marked_lines(made.backend.source(program, alignment, {}), origins)
    lines, resources = binaries.readers(made.suffix)
    stages = [
        Stage("GPU program", text),
        Stage({"triton": "Triton", "cutile": "cuTile"}[made.backend.name], source),
        Stage(
            "Machine code",
            lines(binary.image, by_line(source, rf"{binary.entry}(_[0-9a-f]+)?\.py")),
        ),
    ]
    threads = binary.threads if binary.threads > 1 else None  # cuTile's cubins know their own.
    notes = list(fragments.program_notes(program))
    return stages, notes, resources(binary.image, threads, binary.shared)


def _roofline(subject: Subject, shape: Mapping[str, str], target: Target) -> Roofline | str:
    compiled, sample = subject.compiled, subject.shapes(shape).typical()
    try:
        arguments = subject.accepted(sample, compiled)
    except Error as error:
        return str(subject.hinted(error))
    views = zip(subject.signature.parameters, arguments, strict=True)
    size = sum(_PASSES[each.access] * value.nbytes for each, value in views if each.access)
    sizes = ", ".join(f"{name} = {extent}" for name, extent in sample.sizes.items())
    operations = _operations(compiled, arguments, target)
    return place(sizes, (compiled, *arguments), operations, size, target)


def _operations(compiled: Compiled, arguments: list[Any], target: Target) -> int:
    kernel, counter = compiled.kernel, Counter()

    def counting(variant: Variant, _: Bound) -> tuple[Any, None]:
        stages = Stages(kernel, target, variant)
        counter.instrument(stages.entry.module)
        library = Library(stages.object, [MAIN])
        fail = partial(raise_failure, kernel.name, stages.entry.sites, kernel.spans)
        return SimpleNamespace(library=library, main=library[MAIN], fail=fail), None

    launcher, bound = Launcher(compiled.signature, counting), compiled.signature.bind(arguments)
    launcher.ready(bound)
    launcher.launch(bound)()
    return counter.take()
