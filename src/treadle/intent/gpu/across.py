"""Ops that go along a lane of fragments, and loops over the tiles of an axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from treadle.intent.analysis.monoids import only_function
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.construction import Construction, Length, Position, Share, lanewise, name_of
from treadle.intent.gpu.fragments import Builder, Fragment, Lane, Loop, counted, lanes_of, type_of
from treadle.intent.gpu.monotone import anywhere
from treadle.intent.gpu.structure import literal
from treadle.ir.core import Op, Region
from treadle.ir.rewrite import captures
from treadle.ir.table import OpKind
from treadle.loom.integers import DIVISIONS
from treadle.loom.types import F32, I1
from treadle.support.errors import Unsupported

Fragments = Sequence[Fragment]
_IDEMPOTENT = ("max", "min", "andi", "ori")


class Monoid(NamedTuple):
    """`combine` takes a builder, the left values, the right ones, and then those from `outer`."""

    combine: Callable[[Builder, Fragments], Fragments]
    function: str | None = None
    outer: Fragments = ()

    def __call__(self, b: Builder, left: Fragments, right: Fragments) -> Fragments:
        return self.combine(b, [*left, *right, *self.outer])


def named(function: str) -> Monoid:
    return Monoid(lambda b, xs: [b.apply(function, *xs)], function)


def monoid_of(c: Construction, op: Op) -> Monoid:
    """How the region of a reduction, a scan or a scatter combines."""
    block = op.regions[0].entry
    used = captures(Op(op.kind, regions=op.regions))
    constants = [value.op for value in used if value.op and literal(value) is not None]
    outer = [value for value in used if value.op not in constants]
    for inner in block.ops:
        if inner.kind.lanewise in DIVISIONS and not literal(inner.operands[1]):
            message = "on a GPU, a combining function can divide integers only by a constant"
            raise Unsupported(message, inner.span)

    def combine(b: Builder, xs: Fragments) -> Fragments:
        values = dict(zip([*block.args, *outer], xs, strict=True))
        for inner in (*constants, *block.ops[:-1]):
            values[inner.result] = lanewise(b, inner, [values[x] for x in inner.operands])
        return [values[x] for x in block.ops[-1].operands]

    return Monoid(combine, only_function(op.regions[0]), [c.at(value) for value in outer])


def reduced(b: Builder, monoid: Monoid, xs: Fragments, lane: Lane) -> Fragments:
    function, x = monoid.function or "", xs[0]
    if function == "ori" and x.type is I1 and (found := anywhere(b, x, lane)):
        return [found]
    unchanged = function.startswith(_IDEMPOTENT) or (function[:3] == "add" and x.number == 0)
    return xs if unchanged and lane not in x.lanes else along(b, gpu.REDUCE, monoid, xs, lane)


def along(b: Builder, kind: OpKind, monoid: Monoid, xs: Fragments, lane: Lane) -> Fragments:
    """A reduction or a scan. Outer values travel as more inputs, since its region sees none."""
    inputs, count = [*xs, *monoid.outer], len(xs)
    lanes = tuple(dict.fromkeys([*lanes_of(sorted(inputs, key=lambda x: -len(x.lanes))), lane]))
    inner = Builder()
    inner.span = b.span
    left, right = ([inner.argument(inner.root, x.type) for x in inputs] for _ in range(2))
    combined = monoid.combine(inner, [*left[:count], *right[:count], *left[count:]])
    inner.end([*combined, *left[count:]])
    kept = lanes if kind is gpu.SCAN else tuple(each for each in lanes if each != lane)
    op, scope = b.emit(
        kind,
        [b.spread(x, lanes).value if x.lanes != lanes else b.held(x) for x in inputs],
        [type_of(kept, x.type) for x in inputs],
        [Region(inner.root.block)],
        needs=[x.scope for x in inputs],
        hoisted=True,
        axis=lanes.index(lane),
        function=monoid.function,
    )
    return [b.fragment(op.results[at], kept, x.type, scope) for at, x in enumerate(xs)]


def across(b: Builder, function: str, x: Fragment) -> Fragment:
    """The scalar that all elements combine to."""
    for lane in reversed(x.lanes):
        [x] = reduced(b, named(function), [x], lane)
    return x


def picked(b: Builder, x: Fragment, lane: Lane, index: Fragment) -> Fragment:
    """The elements at `index` along a lane, which it does not itself run along."""
    if lane not in x.lanes:
        return x
    if x.type.family == "float" and x.type.bits < 32:
        return b.convert(picked(b, b.convert(x, F32), lane, index), x.type)
    function = "addf" if x.type.family == "float" else "ori" if x.type is I1 else "addi"
    alone = b.select(b.compare("eq", b.iota(lane), index), x, -0.0)  # Adding -0 changes nothing.
    return reduced(b, named(function), [alone], lane)[0]


def reach(c: Construction, count: Fragment) -> Fragment:
    """The greatest of a count, wherever the guards hold."""
    if count.early:
        return count
    b = c.b
    found = across(b, "maxsi", b.masked(count, c.guarded([], count.lanes), b.constant(0)))
    return b.convert(b.refine(found, count.facts.join(b.constant(0).facts)), count.type)


@contextmanager
def tiles(
    c: Construction, extents: Sequence[Length], size: int, share: Share | None = None, **attrs: Any
) -> Iterator[tuple[Loop, Position]]:
    """A loop over the tiles of some axes taken as one, or over a share of them."""
    b, name = c.b, name_of(extents)
    total, block = b.product(map(c.extent, extents)), c.block(name, size)
    if len(extents) > 1:
        c.narrow(total)
    start, step = (b.mul(x, block) for x in share or (b.constant(0), b.constant(1)))
    counter = f"{name.lower() or 'i'}{'0' * (size > 1)}"
    with counted(b, start, reach(c, total), step, counter, **attrs) as loop:
        yield loop, c.tile(extents, total, loop.counter, block)


def when(c: Construction, condition: Fragment, action: Callable[[], None]) -> None:
    b, scopes = c.b, []
    for arm in (action, tuple):
        with b.nested() as scope, c.within():
            arm()
            b.end()
        scopes.append(scope)
    b.enclose("scf.if", [condition.value], scopes, [], [condition])
