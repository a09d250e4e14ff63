"""Transposes, once, an array that statements read many times against its grain.

That makes a strided read adjacent, as for points stored by rows. It also lets a short reduction,
as of pairwise distances, put its lanes along a kept axis, where they never have to be combined.
Whether the copy pays depends on sizes, so both forms are kept and the call chooses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from treadle.intent.analysis.affine import affine
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import Touch, Views, defined_in, inputs_of, touches, touches_in
from treadle.intent.cpu.vectorize import adjacency, is_short, vectorize
from treadle.ir.core import Block, Op, Value
from treadle.ir.rewrite import clone
from treadle.loom.build import Builder
from treadle.loom.types import I64, Shaped

_READS = 8  # Of each element, for a copy to pay.
_LARGEST = 1 << 24  # Elements in a copy.
_SHORT_REDUCTION = 256
_FEW_LANES = 16


class _Plan(NamedTuple):
    """`loads` has, for each load to redirect, the axis of its view that goes last."""

    statement: Op
    counts: list[Value]
    lanes: int
    loads: dict[Op, int]


def add_turned_forms(block: Block, views: Views) -> None:
    block.ops = [new for op in block.ops for new in _either_form(op, views)]


def _either_form(top: Op, views: Views) -> list[Op]:
    if top.results or not any(_plans(top, views)):
        return [top]
    b, turned = Builder(), clone(top, {})
    b.span, plans, copies = top.span, list(_plans(turned, views)), dict[tuple[Value, int], Value]()

    def with_copies() -> None:
        for plan in plans:
            plan.statement.attrs["lanes"] = plan.lanes
            for load, axis in plan.loads.items():
                key = load["view"], axis
                if key not in copies:
                    copies[key] = _copy(b, *key, views)
                load.operands, load.attrs["indices"] = [copies[key]], _last(load["indices"], axis)
        b.scope.block.ops.append(turned)

    pays = reduce(b.both, [test for plan in plans for test in _conditions(b, plan)])
    b.branch(pays, with_copies, lambda: b.scope.block.ops.append(top))
    return b.root.block.ops


def _plans(top: Op, views: Views) -> Iterator[_Plan]:
    inside, written = defined_in(top), [touch for touch in touches(top) if touch.writes]
    whole = Block((), list(top.walk()))

    def axis_to_turn(touch: Touch, axis: Value, counters: Sequence[Value]) -> int | None:
        indices = touch.op["indices"]
        moving = [at for at, index in enumerate(indices) if axis in inputs_of(whole, [index])]
        if touch.view in inside or views.clashes([touch], written) or len(moving) != 1:
            return None
        reused = not inputs_of(whole, indices).issuperset(counters)
        return moving[0] if reused and affine(indices[moving[0]]).terms.get(axis) == 1 else None

    def plan(op: Op, tasks: list[Op], lanes: int) -> _Plan | None:
        loads: dict[Op, int] = {}
        for block in cpu.indexed(op):
            counters = [
                x for x, n in zip(block.args, op["extents"], strict=False) if not is_short(n)
            ]
            counters += [each.regions[0].entry.args[0] for each in tasks]
            for touch in touches_in(block, op):
                if adjacency(touch, block, block.args[lanes], views) < 0:
                    if (axis := axis_to_turn(touch, block.args[lanes], counters)) is not None:
                        loads[touch.op] = axis
                    elif op.kind is cpu.MAP or block is not cpu.finish_of(op):
                        return None
        counts = [*op["extents"], *(each["count"] for each in tasks)]
        return _Plan(op, counts, lanes, loads) if loads and inside.isdisjoint(counts) else None

    def search(op: Op, tasks: list[Op]) -> Iterator[_Plan]:
        if op.kind not in cpu.STATEMENTS:
            for inner in (inner for region in op.regions for inner in region.entry.ops):
                yield from search(inner, tasks + [op] * (op.kind is cpu.TASKS))
        elif op.kind in (cpu.MAP, cpu.REDUCE) and "lanes" in op.attrs and "across" not in op.attrs:
            kept = [at for at in reversed(cpu.kept_axes(op)) if not is_short(op["extents"][at])]
            axes = [op["lanes"], *(kept if op["roles"][op["lanes"]] == "reduce" else ())]
            if found := next(filter(None, (plan(op, tasks, axis) for axis in axes)), None):
                yield found

    return search(top, [])


def _conditions(b: Builder, plan: _Plan) -> Iterator[Value]:
    extents, points = plan.statement["extents"], reduce(b.mul, plan.counts)
    if plan.lanes != plan.statement["lanes"]:
        yield b.compare("sle", extents[plan.statement["lanes"]], _SHORT_REDUCTION)
        yield b.compare("sge", extents[plan.lanes], _FEW_LANES)
    for view in dict.fromkeys(load["view"] for load in plan.loads):
        shape = _shape(b, view)
        size = reduce(b.mul, [b.apply("minsi", n, _LARGEST + 1) for n in shape])
        yield b.compare("ule", size, _LARGEST)
        # The short axes may each be read by a load of their own.
        long = reduce(b.mul, [n for n in shape if not is_short(n)], b.constant(_READS))
        yield b.compare("uge", points, long)


def _shape(b: Builder, view: Value) -> list[Value]:
    return [n if isinstance(n, Value) else b.constant(n) for n in view.type.shape]


def _last(items: Sequence[Value], axis: int) -> tuple[Value, ...]:
    return (*items[:axis], *items[axis + 1 :], items[axis])


def _copy(b: Builder, view: Value, axis: int, views: Views) -> Value:
    shape, element = _shape(b, view), view.type.element
    starts = (b.constant(0),) * len(shape)
    copy = b.emit(cpu.BUFFER, [Shaped("view", _last(shape, axis), element)], starts=starts).result
    with b.inside(b.nested(*[I64] * len(shape))) as point:
        value = b.emit(cpu.LOAD, [element], view=view, indices=tuple(point)).result
        b.emit(cpu.STORE, value=value, view=copy, indices=_last(point, axis))
        region = b.close(b.scope)
    roles = ("parallel",) * len(shape)
    op = b.emit(cpu.MAP, (), [region], extents=tuple(shape), starts=starts, roles=roles)
    vectorize(Block((), [op]), views)
    return copy
