"""Gives compiled code the entries that the runtime calls, which take an array of words."""

from __future__ import annotations

from treadle.codegen.emit import emit, lowered
from treadle.codegen.jit import compile_object
from treadle.codegen.target import Target
from treadle.cpu.program import Program
from treadle.cpu.runtime.layout import ENTRIES, MAIN
from treadle.ir.core import Module


def compile_program(program: Program, target: Target) -> bytes:
    return compile_object(program_text(program, target), target, ENTRIES, optimize=program.optimize)


def program_text(program: Program, target: Target) -> str:
    for op in program.module.ops:
        if op["symbol"] in ("plan", "run"):
            op.attrs["visibility"] = "public"  # The emitter renames the others.
    return emit(program.module, target, program.stoppable) + _entries(program)


def main_text(module: Module, target: Target) -> str:
    """The LLVM text of a module whose `main` does a whole call."""
    main = module.symbols()["main"]
    main.attrs["visibility"] = "public"
    types = [lowered(value.type)[0] for value in main.regions[0].entry.args]
    places, loads, arguments = _unpacking(types)
    call = f"call void @main({', '.join(arguments)}) noinline"
    header = f"define i64 @{MAIN}(ptr %status, ptr %words) nounwind {{"
    entry = "\n".join([header, *places, *loads, call, "ret i64 0\n}"])
    return emit(module, target, stoppable=True) + entry


def _unpacking(types: list[str]) -> tuple[list[str], list[str], list[str]]:
    places = [f"%p{at} = getelementptr i64, ptr %words, i64 {at}" for at in range(len(types))]
    loads = [f"%a{at} = load {type}, ptr %p{at}" for at, type in enumerate(types)]
    return places, loads, ["ptr %status", *(f"{type} %a{at}" for at, type in enumerate(types))]


def _entries(program: Program) -> str:
    types: list[str] = []
    for parameter in program.parameters:
        if parameter.type is None:
            types += ["ptr", "i64"]
        else:
            types.append("double" if parameter.type.family == "float" else "i64")
    given = len(types)
    types += ["i64"] * program.extras
    places, loads, arguments = _unpacking(types)

    planned = f"{{{', '.join(['i64'] * (1 + program.extras))}}}" if program.extras else "i64"
    plan = [*places, *loads[:given]]
    plan.append(f"%plan = call {planned} @plan({', '.join(arguments[: 1 + given])})")
    for extra in range(program.extras):
        plan.append(f"%e{extra} = extractvalue {planned} %plan, {1 + extra}")
        plan.append(f"store i64 %e{extra}, ptr %p{given + extra}")
    if program.extras:
        plan.append(f"%tasks = extractvalue {planned} %plan, 0")
    # Inlined here, `run` would go through the optimiser a second time.
    run = [
        *places,
        *loads,
        f"call void @run({', '.join(arguments)}, i64 %first, i64 %last) noinline",
    ]
    return "\n".join(
        [
            f"\ndefine i64 @{ENTRIES[0]}(ptr %status, ptr %words) nounwind {{",
            *plan,
            f"ret i64 {'%tasks' if program.extras else '%plan'}\n}}",
            f"define i64 @{ENTRIES[1]}(ptr %status, ptr %words, i64 %first, i64 %last) nounwind {{",
            *run,
            "ret i64 0\n}",
        ]
    )
