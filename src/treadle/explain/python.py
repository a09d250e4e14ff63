"""The account of a Python kernel."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from treadle.checks.python.subject import Choices, Subject
from treadle.codegen.jit import Library
from treadle.codegen.target import Target, runs_here, target_named
from treadle.cpu.runtime.layout import MAIN
from treadle.cpu.runtime.loader import raise_failure
from treadle.explain import listings, resources
from treadle.explain.account import Account, Roofline, Stage
from treadle.explain.counting import Counter
from treadle.explain.roofline import NOT_RUN, place
from treadle.explain.statements import program_notes
from treadle.intent.cpu.compiler import construct
from treadle.intent.cpu.entry import Variant
from treadle.intent.interface import Kernel, compile, generate
from treadle.intent.interface.binding import Bound
from treadle.intent.interface.compiled import Compiled
from treadle.intent.interface.launcher import Launcher
from treadle.intent.interface.stages import Stages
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
    machine, translation = target_named(target), kernel.translation(constexprs)
    with tracing() as origins:
        made = generate(kernel, target=target, constexprs=constexprs)
        stages = [
            Stage("KIR", listings.marked_lines(made.ir, origins)),
            Stage("CPU program", listings.marked_lines(made.program, origins)),
            Stage("Wave form", listings.marked_lines(to_text(made.entry.module), origins)),
            Stage("LLVM", listings.llvm_lines(made.optimized, origins)),
            Stage("Machine code", listings.assembly_lines(made.assembly, origins)),
        ]
    notes = list(program_notes(construct(translation.op, translation.usual_variant(), machine, {})))
    roofline: Roofline | str = f"None, since this processor cannot run code for {target}."
    if not run:
        roofline = NOT_RUN
    elif runs_here(machine):
        compiled = compile(kernel, target=target, constexprs=constexprs)
        roofline = _roofline(Subject(compiled, Choices(arguments)), shape, machine)
    return Account(
        translation.name, target, stages, notes, resources.of_processor(machine), roofline
    )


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
