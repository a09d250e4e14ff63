"""A product with few rows, whose operands both lie along k, runs as dot products instead.

Packing its right operand would mean transposing it, and would cost more than all the arithmetic.
"""

from __future__ import annotations

from functools import reduce

from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import Views, touches_in
from treadle.intent.cpu.vectorize import adjacency, crossing
from treadle.ir.core import Block, Op
from treadle.ir.rewrite import clone, clone_region
from treadle.loom.build import Builder

_FEW_ROWS = 12


def add_dot_forms(block: Block, views: Views) -> None:
    ops = []
    for op in block.ops:
        if op.kind is cpu.PRODUCT and _lies_along_k(op, views):
            ops += _either_form(op)
            continue
        for region in op.regions:
            add_dot_forms(region.entry, views)
        ops.append(op)
    block.ops = ops


def _lies_along_k(op: Op, views: Views) -> bool:
    k, (lhs, rhs, _) = len(op["roles"]) - 1, (region.entry for region in op.regions)
    apart = any(adjacency(touch, lhs, lhs.args[k], views) < 0 for touch in touches_in(lhs))
    return not apart and crossing(rhs, op["lanes"], [k], views) == k


def _either_form(op: Op) -> list[Op]:
    b, roles = Builder(), op["roles"]
    b.span, type = op.span, cpu.finish_of(op).args[-1].type
    add, multiply = ("addf", "mulf") if type.family == "float" else ("addi", "muli")
    flags = ("contract",) * (type.family == "float")

    def dots() -> None:
        with b.inside(b.nested(*(arg.type for arg in op.regions[0].entry.args))) as point:
            factors = []
            for side in (region.entry for region in op.regions[:2]):
                mapping = dict(zip(side.args, point, strict=True))
                *ops, ending = (clone(inner, mapping) for inner in side.ops)
                b.scope.block.ops += ops
                factors += ending.operands
            element = b.close(b.scope, [b.apply(multiply, *factors, flags=flags)])
        with b.inside(b.nested(type, type)) as pair:
            combine = b.close(b.scope, [b.apply(add, *pair, flags=flags)])
        b.emit(
            cpu.REDUCE,
            (),
            [element, combine, clone_region(op.regions[2], {})],
            extents=op["extents"],
            starts=op["starts"],
            roles=tuple(role if role == "reduce" else "parallel" for role in roles),
            identities=(b.constant(0, type),),
            lanes=len(roles) - 1,
            together=4,
            reusing=tuple(at for at, role in enumerate(roles) if role == "m"),
        )

    rows = reduce(b.mul, [n for n, role in zip(op["extents"], roles, strict=True) if role == "m"])
    few = _FEW_ROWS // cpu.MICROPROGRAMS[op["microprogram"]].per_word  # Words pack sooner.
    b.branch(b.compare("sle", rows, few), dots, lambda: b.scope.block.ops.append(op))
    return b.root.block.ops
