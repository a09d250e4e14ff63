"""`wave.parallel` and `wave.scratch`, which call the runtime, and `wave.reserve`.

The runtime leaves the addresses of its two services just past the status words, so that compiled
code names no symbol of it:

    ptr  scratch(i64 level, i64 bytes)      null if memory ran out; the level is 1 in a task
    void parallel(ptr status, ptr costs, ptr task, ptr captures, i64 count)
    i64  task(ptr status, ptr captures, i64 first, i64 last)

`costs` is where the runtime remembers how long the tasks of one site take.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.codegen.builder import Function, Lanes
from treadle.codegen.frames import allocate, granted
from treadle.codegen.services import PARALLEL, SCRATCH, SIZE_CLASSES
from treadle.ir.core import Op

if TYPE_CHECKING:
    from treadle.codegen.emit import Emitter


def scratch(emitter: Emitter, op: Op, size: Lanes) -> Lanes:
    ops = [inner for frame in emitter.frames.values() for inner in frame.definition.walk()]
    tasks = {inner["callee"] for inner in ops if inner.name == "wave.parallel"}
    level = int(any(op in emitter.frames[task].definition.walk() for task in tasks))
    service = emitter.status.at(8 * SCRATCH).load("ptr")
    call = f"call noalias align 64 ptr {service.text}(i64 {level}, {size}) nounwind"
    return granted(emitter.value("ptr", 1, call), emitter.status, "%failed")


def reserve(emitter: Emitter, op: Op, size: Lanes) -> Lanes:
    """The op's cell holds its block and that block's size, and every exit frees the block."""
    cell = emitter.reserves[op]

    def grow() -> list[Lanes]:
        emitter.call_void("free", cell.load("ptr"))
        room = (size + (size >> 1) + 64) & -64
        cell.store(allocate(emitter, 64, room))
        cell.at(8).store(room)
        return []

    emitter.choose(size < cell.at(8).load("i64"), list, grow, likely=True)
    return granted(cell.load("ptr"), emitter.status, "%failed")


def parallel(emitter: Emitter, callee: str, count: Lanes, *captures: Lanes) -> None:
    """`callee` is the task's LLVM name."""
    unit = emitter.unit
    site = f"@treadle.site.{len(unit.parts)}"
    unit.parts.append(f"{site}.costs = internal global [{SIZE_CLASSES} x i64] zeroinitializer")

    task = Function(unit)
    words = task.fresh("ptr")
    loaded = [words.at(8 * at).load(value.element) for at, value in enumerate(captures)]
    arguments = ", ".join(map(str, ["ptr %status", *loaded, "i64 %first", "i64 %last"]))
    # Inlined here, the callee would go through the optimiser a second time.
    task.lines += [f"call void {callee}({arguments}) noinline", "ret i64 0"]
    task.finish(f"internal i64 {site}(ptr %status, {words}, i64 %first, i64 %last) nounwind")

    # Workers read these, so they share no pair of cache lines with the rest of the stack.
    stored = emitter.alloca(-(-8 * len(captures) // 128) * 128, 128)
    for at, value in enumerate(captures):
        stored.at(8 * at).store(value)
    service = emitter.status.at(8 * PARALLEL).load("ptr")
    arguments = f"{emitter.status}, ptr {site}.costs, ptr {site}, {stored}, {count}"
    emitter.lines.append(f"call void {service.text}({arguments}) nounwind")
    onward = emitter.name()
    emitter.branch(emitter.status.load("i64").eq(0), onward, "%failed", likely=True)
    emitter.start(onward)
