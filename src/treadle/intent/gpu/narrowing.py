"""Splits the range of a fold by the comparisons of positions in it, as causal attention needs.

A comparison that is linear in the slice's start has one outcome throughout all early slices, and
the other throughout all late ones. If the summary folds to the identity under one of them, those
slices are skipped. Slices that are known to have the other outcome get a loop without it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from treadle.intent.gpu.construction import Construction, Position
from treadle.intent.gpu.fragments import Fragment
from treadle.intent.gpu.memory import in_fragments
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value
from treadle.loom.integers import Facts
from treadle.loom.types import I64, INDEX


class Part(NamedTuple):
    """Slices from `start` to `stop`, which may all be `full`, and the masks `forced` in them."""

    start: Fragment
    stop: Fragment
    full: bool = False
    forced: Mapping[Value, bool] = {}


class _Test(NamedTuple):
    """A mask is all `first` in slices that start before `early`, and nowhere so from `late` on."""

    first: bool
    early: Fragment
    late: Fragment


Summary = Callable[[Fragment, Part], Sequence[Value]]


def parts_of(
    c: Construction,
    op: Op,
    extent: Fragment,
    size: Fragment,
    positions: Sequence[Position],
    summary: Summary,
) -> list[Part]:
    """`positions` are where the summary is held, if all of it is in fragments."""
    b, zero = c.b, c.b.constant(0)
    if not c.config["even"] or c.extent(op["extent"]).lanes:
        return [Part(zero, extent)]

    def floor(x: Fragment) -> Fragment:
        return b.mul(b.apply("divsi", x, size), size)

    def clamp(x: Fragment, low: Fragment, high: Fragment) -> Fragment:
        return b.apply("minsi", b.apply("maxsi", x, low), high)

    def ceiling(x: Fragment) -> Fragment:
        return b.mul(b.tiles(clamp(x, zero, extent), size), size)

    even = c.sizes.divides(size.facts.low, extent)
    start, stop, forced = zero, extent, {}
    low, high = zero, extent if even else floor(extent)
    tests = _tests(c, op, extent, summary) if len(positions) == len(op.results) else {}
    for mask, test in tests.items():
        if _is_idle(c, op, extent, positions, summary, {mask: not test.first}):
            stop, high = clamp(test.late, zero, stop), b.apply("minsi", high, ceiling(test.early))
            forced[mask] = test.first
        elif _is_idle(c, op, extent, positions, summary, {mask: test.first}):
            start = b.apply("maxsi", start, ceiling(test.early))
            low = b.apply("maxsi", low, ceiling(test.late))
            forced[mask] = not test.first
    high = b.name(b.apply("maxsi", high, low), "unmasked_stop")
    b.name(low, "unmasked_start")
    parts = [Part(start, b.apply("minsi", low, stop), even)] * (low is not zero)
    parts.append(Part(low, high, True, forced))
    return parts + [Part(high, stop, even)] * (high is not stop)


def _tests(c: Construction, op: Op, extent: Fragment, summary: Summary) -> dict[Value, _Test]:
    b, found = c.b, {}
    masks = [inner for inner in op.regions[0].entry.ops if is_comparison(inner)]
    if not masks:
        return {}
    with b.nested() as scope, c.within():
        start = _any_start(c, extent)
        summary(start, Part(start, extent))
        for mask in masks:
            if (position := in_fragments(c, mask, mask.result)) is None:
                continue
            block = mask.regions[0].entry
            inputs = dict(zip(block.args, mask.operands, strict=True))
            x, y = (c.either(inputs.get(each, each), position) for each in block.ops[0].operands)
            predicate = block.ops[0]["predicate"]
            difference = b.sub(x, y) if predicate[1] == "l" else b.sub(y, x)
            if not difference.facts.fits(62):
                continue
            # The mask is `start + rest <= 0`, or if not `first`, its opposite.
            terms = b.linear(b.add(difference, int(predicate[2] == "t")), scope)
            slope = terms.pop(start, 0)
            least = most = 0 if slope > 0 else 1
            for term in [term for term in terms if term.lanes]:
                if term is b.iota(term.lanes[0]):
                    span = terms.pop(term) * slope * (term.lanes[0].size - 1)
                    least, most = least + min(span, 0), most + max(span, 0)
            if abs(slope) == 1 and not any(each.lanes or each.scope is scope for each in terms):
                rest = b.total({term: -factor * slope for term, factor in terms.items()})
                found[mask.result] = _Test(slope > 0, b.add(rest, 1 - most), b.add(rest, 1 - least))
    return found


def is_comparison(op: Op) -> bool:
    inner = op.regions[0].entry.ops if op.kind is kir.MAP else []
    if len(inner) != 2 or inner[0].kind.lanewise != "cmpi" or inner[0].results != inner[1].operands:
        return False
    return inner[0]["predicate"][0] == "s" and inner[0].operands[0].type in (INDEX, I64)


def _any_start(c: Construction, extent: Fragment) -> Fragment:
    start = c.b.argument(c.b.scope, I64)
    return c.b.refine(start, Facts(0, max(extent.facts.high, 1)))


def _is_idle(
    c: Construction,
    op: Op,
    extent: Fragment,
    positions: Sequence[Position],
    summary: Summary,
    forced: Mapping[Value, bool],
) -> bool:
    """Whether a slice in which the masks have these values is summed up as the identity."""
    outer, c.skipping = c.skipping, True
    with c.b.nested(), c.within():
        start = _any_start(c, extent)
        values = summary(start, Part(start, extent, False, forced))
        triples = zip(values, op["identities"], positions, strict=True)
        idle = all(c.at(value, at) is c.at(identity, at) for value, identity, at in triples)
    c.skipping = outer
    return idle
