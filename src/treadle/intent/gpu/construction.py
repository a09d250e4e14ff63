"""The state of a program under construction, and the element of any KIR value at any position.

A position has a coordinate for each axis: a scalar or a fragment, with guards. Where all guards
hold, the position lies within its tensor. Elsewhere the element is arbitrary, and costs no access.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.fragments import (
    Builder,
    Fragment,
    Lane,
    Lanes,
    Loop,
    Scope,
    lanes_of,
    volume,
)
from treadle.intent.gpu.monotone import anywhere
from treadle.intent.gpu.sizes import Sizes
from treadle.intent.gpu.structure import Extent, Label, Structure, shape_of
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op, Value
from treadle.loom.failures import DIVISION
from treadle.loom.integers import DIVISIONS, Facts, cast_function
from treadle.loom.types import I64, INDEX, Scalar, element_of

DIVIDED = DIVISION, "an integer is divided by zero"


class Coordinate(NamedTuple):
    index: Fragment  # type: ignore[assignment]
    guards: tuple[Fragment, ...] = ()


Position = tuple[Coordinate, ...]
Recipe = Callable[[Position], Fragment]
Length = Extent | Fragment


class Place(NamedTuple):
    """Where an op stands: in `scope`, under `guards`, for some iterations of parallel loops."""

    scope: Scope
    guards: tuple[Fragment, ...] = ()
    counters: tuple[tuple[Op, Coordinate], ...] = ()


class Slice(NamedTuple):
    """At most `size` positions from `start`, which end by `stop`."""

    size: Fragment
    start: Fragment
    stop: Fragment


class Share(NamedTuple):
    """One of the `parts` into which instances divide a loop's trips."""

    part: Fragment
    parts: Fragment


class Retry(Exception):
    """Construction must start again, and do without the faster way for `spilled`.

    A step's results then go to memory, and a parallel loop's iterations are not shared. None asks
    for a grid so small that each instance can have memory of its own.
    """

    def __init__(self, spilled: Op | None) -> None:
        self.spilled = spilled


class Rules(NamedTuple):
    """How to get a recipe's results at a position, how to take a step, and how to run some ops."""

    recipes: Mapping[Any, Callable[[Construction, Op, Position], Sequence[Fragment]]]
    steps: Mapping[str, Callable[[Construction, Op], None]]
    run: Callable[[Construction, Sequence[Op]], None]


def element(value: Value) -> Scalar:
    type = element_of(value.type)
    return I64 if type is INDEX else type


def guards_of(position: Iterable[Coordinate]) -> tuple[Fragment, ...]:
    return tuple(dict.fromkeys(guard for each in position for guard in each.guards))


def lanes_at(position: Sequence[Coordinate]) -> Lanes:
    return lanes_of([*(each.index for each in position), *guards_of(position)])


def lanewise(b: Builder, op: Op, xs: Sequence[Fragment]) -> Fragment:
    """A scalar op of KIR, on fragments."""
    type, function = element(op.result), op.kind.lanewise
    if not xs:
        return b.constant(op["value"], type)
    if function is None:
        return b.select(*xs)
    if function == "index_cast":
        if xs[0].type is type:
            return xs[0]
        function = cast_function(xs[0].type, type)
    return b.apply(function, *xs, to=type, **op.attrs)


class Construction:
    """`bound` has the coordinate of each label whose tile is being run."""

    def __init__(
        self,
        structure: Structure,
        rules: Rules,
        capabilities: gpu.Capabilities,
        config: Mapping[str, int],
        retries: set[Op | None],
    ) -> None:
        self.structure = structure
        self.rules = rules
        self.capabilities = capabilities
        self.config = config
        self.retries = retries
        self.b = b = Builder()
        self.sizes = Sizes(b)
        self.place = Place(b.root)
        self.group = b.root  # The scope of the execution group, which no load leaves.
        self.bound: dict[Label, Coordinate] = {}
        self.sweeps: dict[Label, Loop] = {}  # The loops that take a scan's axis in order.
        self.slices: dict[Fragment, Slice] = {}  # By their count.
        self.flats: dict[tuple[Fragment, ...], tuple[Fragment, Sequence[Fragment]]] = {}
        self.forced: dict[Value, dict[Position, Fragment]] = {}
        self.wholes: dict[Fragment, Lane] = {}  # The indices that run over all of an axis.
        self.inhabited: set[Fragment] = set()  # The guards that hold at a tile's first position.
        self.unmerged: dict[tuple[Op, Position], Position] = {}  # In a reshape's source.
        self.spare: tuple[tuple[Op, ...], Share] | None = None  # For a loop around these steps.
        self.views: dict[Value, Any] = {}
        self.stored: dict[Value, Any] = {}  # The memory that awaits a step's result.
        self.tiled: dict[Op, int] = {}  # The last op that shares a step's innermost tile.
        self.shares: dict[Op, Share] = {}  # The sums of which this instance does a part.
        self.counted: dict[Op, Any] = {}  # The memory of histograms that instances have shared.
        self.buffers: list[tuple[Value, Fragment, bool, bool]] = []
        self.skipping = False  # Whether a product with zeros counts as zero, whatever else it has.
        self.private = True  # Whether other instances run the same ops.
        self.sites: dict[gpu.Site, int] = {}
        self.settled: set[Op] = set()  # Divisions that the launch has checked.
        self._recipes: dict[Value, Recipe] = {}
        self._found: dict[Value, dict[Position, Fragment]] = {}
        self._places: dict[Op, Place] = {}
        self._axes: dict[Fragment, list[Coordinate]] = {}
        self._blocks: dict[str, int] = {}
        self._reported: set[tuple[Any, ...]] = set()

    # Running ops

    def run(self, block: Block) -> list[Value]:
        """Runs a block's ops, and gives what it yields."""
        self.rules.run(self, block.ops[:-1])
        return block.ops[-1].operands

    def visit(self, op: Op) -> None:
        """Takes a step, or notes where a recipe stands."""
        self.place = self._places[op] = self.place._replace(scope=self.b.scope)
        self.b.span = op.span
        for result in op.results:
            self._recipes.pop(result, None)
            self._found[result] = dict(self.forced.get(result, ()))
        if op in self.structure.steps or op.kind is kir.BUFFER:
            self.rules.steps[op.name](self, op)

    @contextmanager
    def within(
        self, *guards: Fragment, bound: Mapping[Label, Coordinate] | None = None
    ) -> Iterator[None]:
        outer = self.place, self.bound
        self.guard(*guards)
        self.bound = {**self.bound, **(bound or {})}
        yield
        self.place, self.bound = outer

    def guard(self, *guards: Fragment) -> None:
        kept = dict.fromkeys(x for x in (*self.place.guards, *guards) if not x.number)
        self.place = self.place._replace(guards=tuple(kept))

    def bind(self, value: Value, recipe: Recipe | Fragment) -> None:
        self._found[value] = {}
        self._recipes[value] = (lambda _: recipe) if isinstance(recipe, Fragment) else recipe

    def force(self, value: Value, position: Position, x: Fragment) -> None:
        """Settles a recipe's element at one position, whether its op has been visited or not."""
        for table in (self.forced, self._found):
            table[value] = {**table.get(value, {}), position: x}

    # Elements

    def at(self, value: Value, position: Position = ()) -> Fragment:
        pending = [(value, position)]
        while pending:  # A chain of pointwise ops may be longer than Python's stack.
            wanted, where = pending[-1]
            op, before = wanted.op, len(pending)
            if self._known(wanted, where):
                pending.pop()
                continue
            if op and wanted not in self._recipes and (op.kind is kir.MAP or op.kind.lanewise):
                pending += [(x, where) for x in op.operands[::-1] if not self._known(x, where)]
            if len(pending) == before:
                self._evaluate(*pending.pop())
        return self._found[value][position]

    def _known(self, value: Value, position: Position) -> bool:
        found = self._found.setdefault(value, {}).get(position)
        return found is not None and found.scope.open

    def _evaluate(self, value: Value, position: Position) -> None:
        op = value.op
        if op is None or value in self._recipes:
            found = [(value, self._recipes[value](position))]
        else:
            outer = self.place, self.b.span
            self.place, self.b.span = self._places.get(op, self.place), op.span
            found = list(zip(op.results, self.follow(op, position), strict=True))
            self.place, self.b.span = outer
        for result, x in found:
            self._found.setdefault(result, {})[position] = x
            self.b.name(x, result.name)

    def follow(self, op: Op, position: Position) -> Sequence[Fragment]:
        if rule := self.rules.recipes.get(op.kind):
            return rule(self, op, position)
        return [self.scalar(op, [self.either(x, position) for x in op.operands], position)]

    def either(self, value: Value, position: Position) -> Fragment:
        """A tensor's element, or a scalar."""
        return self.at(value, position if shape_of(value) else ())

    def extent(self, extent: Length) -> Fragment:
        if not isinstance(extent, Value):
            return self.b.constant(extent) if isinstance(extent, int) else extent
        return self.b.apply("maxsi", self.at(extent), 0)

    def scalar(self, op: Op, xs: Sequence[Fragment], position: Position) -> Fragment:
        b = self.b
        if op.kind.lanewise in DIVISIONS:
            zero = b.compare("eq", xs[1], 0)
            if op not in self.settled and not self.sizes.ask(b.negate(zero)):
                self.report([zero, *guards_of(position)], *DIVIDED)
            natural = xs[1].facts.low >= 0
            xs = [xs[0], b.apply("maxsi", xs[1], 1) if natural else b.select(zero, 1, xs[1])]
        return lanewise(b, op, xs)

    # Guards and failures

    def guarded(self, guards: Iterable[Fragment], lanes: Iterable[Lane] = ()) -> list[Fragment]:
        """With the place's own guards, and those of the counters that any of this runs along."""
        found = [*guards, *self.place.guards]
        lanes = {*lanes, *lanes_of(found)}
        for _, counter in self.place.counters:
            found += counter.guards if lanes.intersection(counter.index.lanes) else ()
        return [guard for guard in dict.fromkeys(found) if not guard.number]

    def lanes_for(self, value: Value) -> Lanes:
        """The lanes along which a value may differ, beside those of its position."""
        counters = self.place.counters
        moving = [at.index for op, at in counters if value in self.structure.varying(op)]
        return tuple(sorted(lanes_of([*moving, *self.place.guards])))

    def site(self, code: str, message: str) -> int:
        span = self.b.span
        where = (span.source.path, *span.source.position(span.start)) if span else ("", 0, 0)
        return self.sites.setdefault(gpu.Site(code, message, *where), len(self.sites))

    def report(self, conditions: Sequence[Fragment], code: str, message: str) -> None:
        """Fails if, at this place, all the conditions hold at some position."""
        tests, floor = self.guarded(conditions), self.place.scope.surviving()
        needs = frozenset([floor, *(each.scope for each in (*conditions, *tests))])
        for lane in lanes_of(tests):  # One that only a tile's edge runs along is left out.
            along = [each for each in tests if lane in each.lanes]
            if len(along) == 1 and (found := anywhere(self.b, along[0], lane)):
                tests[tests.index(along[0])] = found
        failed = self.b.all(tests)
        if failed.number != 0 and (failed, needs, self.b.span, message) not in self._reported:
            self._reported.add((failed, needs, self.b.span, message))
            site = self.site(code, message)
            self.b.emit(gpu.REPORT, [failed.value], needs=needs, hoisted=True, site=site)

    # Axes

    def block(self, name: str | None, size: int) -> Fragment:
        """The parameter for a block of an axis with this name."""
        if size == 1:
            return self.b.constant(1)
        stem = f"BLOCK_{name.upper()}" if name else "BLOCK"
        name = stem if self._blocks.setdefault(stem, size) == size else f"{stem}_{size}"
        return self.b.parameter(name, size)

    def narrow(self, count: Fragment) -> None:
        """Lets a product of extents be held in 32 bits, if the call's can."""
        if self.sizes.ask(self.b.compare("ult", count, gpu.NARROW)):
            self.b.refine(count, Facts(0, gpu.NARROW - 1))

    def whole(self, extent: Length, taken: Lanes, room: int | None = None) -> Coordinate | None:
        """All of an axis at once, on a lane that is not `taken`, if a fragment has room."""
        b, count = self.b, self.extent(extent)
        if extent == 1:
            return Coordinate(b.constant(0))
        room, part = room or self.config["whole"] // volume(taken), self.slices.get(count)
        size = part.size.facts.low if part else self.sizes.fit(count, room, self.config["least"])
        if size is None or size > room:
            return None
        known = self._axes.setdefault(count, [])
        for each in known:
            if each.index.lanes[0] not in taken:
                return each
        if part or isinstance(extent, int):
            lane = b.lane(part.size if part else b.constant(size))
        else:
            lane = b.lane(self.block(name_of([extent]), size))
        index = b.iota(lane)
        self.wholes[index] = lane
        b.name(index, _index_name(extent))
        guards = []
        is_asked = self.config["even"] or size >= self.config["unmasked"]
        if count.facts.low < size and not (is_asked and self.sizes.divides(size, count)):
            ends = (b.add(part.start, index), part.stop) if part else (index, count)
            guards = [b.name(b.compare("slt", *ends), f"{_index_name(extent)}_mask")]
        self.inhabited.update(guards if part or count.facts.low else ())
        known.append(Coordinate(index, tuple(guards)))
        return known[-1]

    def tile(
        self, extents: Sequence[Length], total: Fragment, start: Fragment, size: Fragment
    ) -> Position:
        """The tile from `start` of some axes taken as one, which has `total` positions."""
        b, index, count = self.b, start, size.facts.low
        inside = count == 1 and not total.lanes
        if count > 1:
            index = b.add(start, b.iota(b.lane(size)))
            b.name(index, _index_name(extents[-1]))
            inside = bool(self.config["even"]) and self.sizes.divides(count, total)
        name = f"{_index_name(extents[-1])}_mask"
        guards = (
            b.presence(b.scope),
            *([] if inside else [b.name(b.compare("slt", index, total), name)]),
        )
        self.inhabited.update(guards)
        radices = list(map(self.extent, extents))
        digits = b.digits(index, radices)
        self.flats[*digits,] = index, radices
        return tuple(Coordinate(digit, guards) for digit in digits)


def name_of(extents: Sequence[Length]) -> str:
    return "_".join(n.name for n in extents if isinstance(n, Value) and n.name)


def _index_name(extent: Length) -> str:
    name = name_of([extent])
    return name.lower() if name.isupper() else "i"
