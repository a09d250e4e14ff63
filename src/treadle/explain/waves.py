"""What the wave form or thread form of a Loom kernel shows of the compiler's decisions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from treadle.cpu.program import Site
from treadle.explain.account import Note, note
from treadle.explain.reasons import check_note
from treadle.ir.core import Module, Op
from treadle.loom.build import size_of
from treadle.loom.kernel import Kernel
from treadle.loom.types import length_of
from treadle.support.source import Span

_ACCESSES = ("view.load", "view.store", "vector.load", "vector.store")
_INDEXED = ("vector.gather", "vector.scatter")
_CUTS = ("kernel.barrier", "kernel.subgroup.", "kernel.workgroup.reduce", "kernel.workgroup.scan")


def cpu_notes(kernel: Kernel, module: Module, sites: Sequence[Site]) -> Iterator[Note]:
    made = _by_span(module)
    for op in kernel.op.walk():
        became = made.get(op.span, [])
        if op.name.startswith((*_ACCESSES, *_INDEXED)) and became:
            yield _access(op, became)
        elif op.name.startswith(_CUTS) and not op.name.endswith((".id", ".size", ".count")):
            text = "All the work-items finish the code before this, and only then go on."
            yield note("cut", text, op)
    for branch in (op for function in module.ops for op in function.walk() if op.name == "scf.if"):
        for op in (op for region in branch.regions for op in region.entry.ops):
            if op.name == "wave.fail" and op.span != kernel.op.span:
                yield check_note(op, sites[op["site"]].message, branch["condition"])


def gpu_notes(kernel: Kernel, module: Module) -> Iterator[Note]:
    made = _by_span(module)
    for op in kernel.op.walk():
        moved = [x for x in made.get(op.span, []) if x.name.endswith((".load", ".store"))]
        if op.name.startswith(_ACCESSES) and moved:
            size = max(size_of((x.results or x.operands)[0].type) for x in moved)
            topic = "vectorised" if size > 4 else "scalar"
            text = f"Each work-item moves {size} adjacent bytes. A GPU checks no bounds."
            yield note(topic, text, op)


def _by_span(module: Module) -> dict[Span | None, list[Op]]:
    made: dict[Span | None, list[Op]] = {}
    for function in module.ops:
        for op in function.walk():
            made.setdefault(op.span, []).append(op)
    return made


def _access(op: Op, became: Sequence[Op]) -> Note:
    plain = [x for x in became if x.name in ("wave.load", "wave.store")]
    widest = max((length_of((x.results or x.operands)[0].type) for x in plain), default=0)
    if any(x.name in ("wave.gather", "wave.scatter") for x in became) or not plain:
        text = (
            "One element at a time, since the work-items' addresses are not known to be adjacent."
        )
        return note("gathered", text, op)
    if widest > 1:
        return note("vectorised", f"Up to {widest} adjacent elements move at once.", op)
    text = "One element, since neighbouring work-items share its address or do not run together."
    return note("scalar", text, op)
