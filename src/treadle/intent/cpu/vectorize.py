"""Chooses each statement's `lanes`: the axis along which most of its accesses are adjacent.

`across` is a second axis, along which some other access is adjacent, as in a transpose.
"""

from __future__ import annotations

from collections.abc import Sequence

from treadle.intent.analysis.affine import affine
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import Touch, Views, inputs_of, touches_in
from treadle.ir.core import Block, Op, Value
from treadle.loom import folds

_SHORT = 12  # An axis of fewer points than this leaves most lanes idle.


def most(extent: Value) -> int | None:
    """A constant that an extent does not exceed, if its form shows one."""
    if constant := folds.elements(extent):
        return int(constant[0])
    if extent.op is None or extent.op.kind.lanewise not in ("minsi", "minui"):
        return None
    return min((n for n in map(most, extent.op.operands) if n is not None), default=None)


def is_short(extent: Value) -> bool:
    return (most(extent) or _SHORT) < _SHORT


def adjacency(touch: Touch, block: Block, axis: Value, views: Views) -> int:
    """1 if a step along an axis moves an access by one element, 0 if not at all, else -1."""
    indices, unit = touch.op["indices"], views.unit(touch.view)
    forms = [affine(index) for index in indices]
    hidden = any(x is not axis and axis in _inputs(x, block) for form in forms for x in form.terms)
    steps = {at: form.terms[axis] for at, form in enumerate(forms) if axis in form.terms}
    if not steps and not hidden:
        return 0
    return 1 if not hidden and list(steps) == [unit] and abs(steps[unit or 0]) <= 2 else -1


def _inputs(value: Value, block: Block) -> set[Value]:
    return inputs_of(Block((), [inner for op in block.ops for inner in op.walk()]), [value])


def crossing(block: Block, lanes: int, axes: Sequence[int], views: Views) -> int | None:
    """One of `axes` along which an access is adjacent that is scattered along `lanes`."""
    for touch in touches_in(block):
        if adjacency(touch, block, block.args[lanes], views) < 0:
            for axis in axes:
                if axis != lanes and adjacency(touch, block, block.args[axis], views) > 0:
                    return axis
    return None


def vectorize(block: Block, views: Views) -> None:
    for op in (inner for top in block.ops for inner in top.walk()):
        if op.kind is cpu.PRODUCT:
            op.attrs["lanes"] = max(at for at, role in enumerate(op["roles"]) if role == "n")
        elif op.kind in cpu.STATEMENTS and not op.get("rare"):
            _choose(op, views)
        elif op.name == "scf.for":
            _mark_minor(list(op.walk()))


def _mark_minor(ops: Sequence[Op]) -> None:
    """Beside a product, a statement over one axis costs little however its loop is written."""
    if any(op.kind is cpu.PRODUCT for op in ops):
        for op in ops:
            if op.kind in (cpu.MAP, cpu.REDUCE) and sum(most(n) != 1 for n in op["extents"]) < 2:
                op.attrs["minor"] = True


def _choose(op: Op, views: Views) -> None:
    def score(axis: int) -> float:
        total = -100.0 if is_short(op["extents"][axis]) else 0.0
        for block in cpu.indexed(op):
            rare = op.kind is cpu.REDUCE and block is cpu.finish_of(op)
            for touch in touches_in(block, op):
                weight = 0.1 if rare else 1.5 if touch.writes else 1.0
                total += weight * adjacency(touch, block, block.args[axis], views)
        return total

    axes = [at for at, role in enumerate(op["roles"]) if role != "ordered"]
    scores = {axis: score(axis) for axis in axes if most(op["extents"][axis]) != 1}
    if scores:
        lanes = op.attrs["lanes"] = max(reversed(scores), key=scores.__getitem__)
        others = [axis for axis in scores if scores[axis] > -50]
        across = crossing(cpu.finish_of(op), lanes, others, views) if op.kind is cpu.MAP else None
        if across is not None:
            op.attrs["across"] = across
