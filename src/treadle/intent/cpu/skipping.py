"""Skips the products of a fold's slice that a mask of positions makes pointless, as causality does.

The slice takes a second version of the same code in which the mask is a constant. Ordinary folding
and dead-code removal then decide what is left of it, so its results are exactly the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from treadle.intent.analysis.affine import Affine, affine
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import defined_in, is_total, remove_unread
from treadle.intent.cpu.tensors import Construction, Tensor
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op, Value
from treadle.loom.integers import Facts
from treadle.loom.types import I1, I64

Step = Callable[[], list[Value]]


def skipping(c: Construction, summary: Block, step: Step) -> list[Value]:
    """Builds `step`, which runs the ops of `summary` for one slice."""
    block, _ = c.trial((), step)
    local = {value for op in block.ops for value in defined_in(op)}
    masks = [op.result for op in summary.ops if op.kind is kir.MAP and op.result.type.element is I1]
    tests = {mask: test for mask in masks if (test := _holds(c, c[mask], local))}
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


class LinearTest(NamedTuple):
    """A mask is `difference`, over `point` and outer values, compared with zero by `predicate`."""

    point: Sequence[Value]
    difference: Affine
    predicate: str


def linear_test(c: Construction, mask: Tensor) -> LinearTest | None:
    """The form of a mask that is a signed inequality between positions."""
    block, (value,) = c.trial(mask.shape, lambda *point: [c.at(mask, point)])
    op = value.op
    if op is None or op.kind.lanewise != "cmpi" or op["predicate"][0] != "s":
        return None
    difference = affine(op.operands[0]) - affine(op.operands[1])
    hidden = set().union(*map(defined_in, block.ops))
    plain = all(map(is_total, block.ops)) and op.operands[0].type is I64
    if not plain or not hidden.isdisjoint(difference.terms) or not _is_tame(c, mask, op, block):
        return None
    return LinearTest(block.args, difference, op["predicate"])


def _is_tame(c: Construction, mask: Tensor, test: Op, block: Block) -> bool:
    """Whether neither side can wrap around, which would let the outcome change twice."""
    ranges = {
        axis: Facts(0, c.b.facts(n).high) for axis, n in zip(block.args, mask.shape, strict=True)
    }
    for form in map(affine, test.operands):
        total = Facts.exactly(form.constant)
        for value, factor in form.terms.items():
            facts = ranges.get(value) or c.b.facts(value)
            total = total.plus(facts.times(Facts.exactly(factor)))
        if not total.fits(62):
            return False
    return True


def _holds(c: Construction, mask: Tensor, local: set[Value]) -> Callable[[int], Value] | None:
    """A way to ask, outside the code that defines `local`, if a mask is all one truth value."""
    b, found = c.b, linear_test(c, mask)
    if found is None or not local.isdisjoint([*found.difference.terms, *mask.shape]):
        return None
    args, difference, predicate = found

    def test(truth: int, *point: Value) -> list[Value]:
        axes = dict(zip(args, point, strict=True))
        terms = [b.mul(axes.get(x, x), factor) for x, factor in difference.terms.items()]
        found = b.compare(predicate, reduce(b.add, terms, b.constant(difference.constant)), 0)
        return [found if truth else b.negate(found)]

    def holds(truth: int) -> Value:
        roles, regions = (
            ["parallel"] * len(mask.shape),
            [c.region(mask.shape, partial(test, truth))],
        )
        return c.statement(cpu.HOLDS, mask.shape, roles, regions, types=[I1]).result

    return holds
