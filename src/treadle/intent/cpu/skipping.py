"""Skips the products of a fold's slice that a mask of positions makes pointless, as causality does.

The slice takes a second version of the same code in which the mask is a constant. Ordinary folding
and dead-code removal then decide what is left of it, so its results are exactly the same.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from treadle.intent.analysis.affine import affine
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import defined_in, remove_unread
from treadle.intent.cpu.tensors import Construction, Tensor
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Value
from treadle.loom.types import I1, I64

Step = Callable[[], list[Value]]


def skipping(c: Construction, summary: Block, step: Step) -> list[Value]:
    """Builds `step`, which runs the ops of `summary` for one slice."""
    block, _ = c.trial((), step)
    local = {value for op in block.ops for value in defined_in(op)}
    masks = [op.result for op in summary.ops if op.kind is kir.MAP and op.result.type.element is I1]
    tests = {mask: test for mask in masks if (test := _inequality(c, c[mask], local))}
    usual = _products(block)
    for mask, truth in ((mask, truth) for mask in tests for truth in (0, 1)):
        forced = partial(_forced, c, step, mask, truth)
        if _products(c.trial((), forced)[0]) < usual:
            return c.b.branch(tests[mask](truth), forced, step)
    return step()


def _forced(c: Construction, step: Step, mask: Value, truth: int) -> list[Value]:
    c.forced[mask] = truth
    found = step()
    del c.forced[mask]
    return found


def _products(block: Block) -> int:
    remove_unread(block)
    return sum(inner.kind is cpu.PRODUCT for op in block.ops for inner in op.walk())


def _inequality(c: Construction, mask: Tensor, local: set[Value]) -> Callable[[int], Value] | None:
    """A way to ask if a mask is all one truth value, if it is linear in its axes and outer values."""
    b, (block, (value,)) = c.b, c.trial(mask.shape, lambda *point: [c.at(mask, point)])
    op = value.op
    if op is None or op.kind.lanewise != "cmpi" or op["predicate"][0] != "s":
        return None
    difference = affine(op.operands[0]) - affine(op.operands[1])
    hidden = local.union(*map(defined_in, block.ops))
    if op.operands[0].type is not I64 or not hidden.isdisjoint([*difference.terms, *mask.shape]):
        return None

    def test(truth: int, *point: Value) -> list[Value]:
        axes = dict(zip(block.args, point, strict=True))
        terms = [b.mul(axes.get(x, x), factor) for x, factor in difference.terms.items()]
        found = b.compare(op["predicate"], reduce(b.add, terms, b.constant(difference.constant)), 0)
        return [found if truth else b.negate(found)]

    def holds(truth: int) -> Value:
        roles, regions = (
            ["parallel"] * len(mask.shape),
            [c.region(mask.shape, partial(test, truth))],
        )
        return c.statement(cpu.HOLDS, mask.shape, roles, regions, types=[I1]).result

    return holds
