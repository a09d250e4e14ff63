"""Branches, loops, folds and region scans, and the values that they carry.

Where the iterations of a parallel loop that share an instance may disagree, all of them go through
the code, and guards keep those that should not from having any effect.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from treadle.intent.analysis.effects import ACCESSES
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.across import Fragments, across, reach
from treadle.intent.gpu.construction import (
    Construction,
    Coordinate,
    Position,
    Recipe,
    Slice,
    element,
    lanes_at,
)
from treadle.intent.gpu.fragments import Fragment, Lanes, Loop, Scope, counted, volume
from treadle.intent.gpu.memory import Stored, context_lanes, define, held, in_fragments, stored
from treadle.intent.gpu.narrowing import Part, parts_of
from treadle.intent.gpu.structure import labels_of, scanned_labels
from treadle.ir.core import Block, Op, Value
from treadle.loom.failures import STEP
from treadle.loom.types import I1, I64

_PATIENCE = 1024  # A `while` looks at the status word once in this many trips.


class Carried:
    """Values like `models`, as a state of fragments.

    For a tensor in the workspace the state says which half of its memory is current.
    """

    def __init__(self, c: Construction, op: Op, models: Sequence[Value], halves: int = 2) -> None:
        self.c = c
        self.op = op
        self.models = models
        self.halves = halves
        self.homes: list[Position | Stored] = []
        self.lanes: list[Lanes] = []
        for model in models:
            position = in_fragments(c, op, model)
            self.homes.append(stored(c, op, model, halves) if position is None else position)
            self.lanes.append(tuple(dict.fromkeys(c.lanes_for(model) + lanes_at(position or ()))))

    def blank(self) -> list[Fragment]:
        types = [I64 if isinstance(home, Stored) else element(x) for x, home in self._pairs()]
        return self.shaped([self.c.b.constant(0, type) for type in types])

    def shaped(self, state: Fragments) -> list[Fragment]:
        return [self.c.b.spread(x, lanes) for x, lanes in zip(state, self.lanes, strict=True)]

    def state(self, values: Sequence[Value], before: Fragments = ()) -> list[Fragment]:
        """The state that holds `values`, and that leaves the state `before` as it is."""
        b, found = self.c.b, []
        for at, (value, home) in enumerate(zip(values, self.homes, strict=True)):
            if isinstance(home, Stored):
                found.append(b.sub(1, before[at]) if before and self.halves > 1 else b.constant(0))
                home.write(self.c, partial(self.c.at, value), found[-1])
            else:
                found.append(self.c.at(value, home))
        return found

    def following(self, values: Sequence[Value], before: Fragments, live: Fragment) -> Fragments:
        pairs = zip(self.state(values, before), before, strict=True)
        return self.shaped([self.c.b.select(live, new, old) for new, old in pairs])

    def recipes(self, state: Fragments) -> list[Recipe]:
        return [
            home.reader(self.c, x) if isinstance(home, Stored) else held(self.c, self.op, home, x)
            for home, x in zip(self.homes, state, strict=True)
        ]

    def bind(self, args: Sequence[Value], state: Fragments) -> None:
        for arg, recipe in zip(args, self.recipes(state), strict=True):
            self.c.bind(arg, recipe)

    def carry(self, loop: Loop, state: Fragments, *namesakes: Sequence[Value]) -> list[Fragment]:
        alike = zip(self.models, *namesakes, strict=True)
        names = [
            next((x.name for x in each if x.name not in (None, "_")), "state") for each in alike
        ]
        return list(map(loop.carry, state, self.lanes, names))

    def finish(self, state: Fragments) -> None:
        for model, recipe in zip(self.models, self.recipes(state), strict=True):
            define(self.c, model, recipe)

    def _pairs(self) -> list[tuple[Value, Position | Stored]]:
        return list(zip(self.models, self.homes, strict=True))


def _if(c: Construction, op: Op) -> None:
    b, condition, carried = c.b, c.at(op["condition"]), Carried(c, op, op.results, 1)

    def arm(at: int, *guards: Fragment) -> list[Fragment]:
        with c.within(*guards):
            return carried.state(c.run(op.regions[at].entry)) if at < len(op.regions) else []

    if condition.lanes:
        arms = arm(0, condition), arm(1, b.negate(condition))
        return carried.finish([b.select(condition, *pair) for pair in zip(*arms, strict=True)])
    scopes = []
    for at in range(2):
        with b.nested() as scope:
            b.end(state := carried.shaped(arm(at)))
        scopes.append(scope)
    return carried.finish(b.enclose("scf.if", [condition.value], scopes, state, [condition]))


def _for(c: Construction, op: Op) -> None:
    b, block, carried = c.b, op.regions[0].entry, Carried(c, op, op.results)
    start, stop, step = map(c.at, op.operands[:3])
    name, state = block.args[0].name or "i", carried.state(op["inits"])
    if not c.sizes.ask(forward := b.compare("sgt", step, 0)):
        c.report([b.negate(forward)], STEP, "a step must be positive")
        stop = b.select(forward, stop, start)
    step = b.apply("maxsi", step, 1)
    safe = stop.facts.plus(step.facts).fits(64) or step.number == 1
    # Bounds that guards may have spoiled, or that differ between lanes, become a count of trips.
    plain = safe and not (start.lanes or stop.lanes or step.lanes)
    plain &= not c.place.guards or (start.early and stop.early)
    bounds, live = (start, stop, step), b.constant(1, I1)
    if not plain:
        last = b.apply("divui", b.sub(b.sub(stop, start), 1), step)
        trips = b.select(b.compare("slt", start, stop), b.add(last, 1), 0)
        bounds = b.constant(0), reach(c, trips), b.constant(1)
    with counted(b, *bounds, name if plain else "trip") as loop:
        counter, state = loop.counter, carried.carry(loop, state, block.args[1:])
        if not plain:
            live = b.compare("slt", counter, trips) if trips.lanes else live
            counter = b.add(start, b.mul(counter, step))
        with c.within(live):
            c.bind(block.args[0], counter)
            carried.bind(block.args[1:], state)
            loop.following.update(
                zip(state, carried.following(c.run(block), state, live), strict=True)
            )
    carried.finish(loop.results)


def _while(c: Construction, op: Op) -> None:
    b, (before, after) = c.b, (region.entry for region in op.regions)
    taken, given = Carried(c, op, before.args), Carried(c, op, op.results, 1)
    lanes = c.lanes_for(before.ops[-1].operands[0])
    risky = _may_fail(c, op)
    # Lanes that have stopped keep their results while the others go on.
    alive = b.spread(b.all(c.guarded([], lanes), lanes), lanes)
    extra = [*([alive, *given.blank()] if lanes else []), *[b.constant(0)] * risky]
    inits, count = [*taken.shaped(taken.state(op["inits"])), *extra], len(before.args)

    def arguments(scope: Scope, models: Fragments) -> list[Fragment]:
        return [b.argument(scope, x.type, x.lanes) for x in models]

    with b.nested() as test:
        args = arguments(test, inits)
        state, trips = args[:count], args[len(args) - risky :]
        alive, *outputs = args[count : len(args) - risky] if lanes else [alive]
        with c.within(alive):
            taken.bind(before.args, state)
            condition, *forwarded = c.run(before)
            going = b.spread(b.all([alive, c.at(condition)]), lanes)
            fresh = given.following(forwarded, outputs, alive) if lanes else given.state(forwarded)
        again = b.all([across(b, "ori", going), *(_unfailed(c, each) for each in trips)])
        passed = [*given.shaped(fresh), *state, *[going] * bool(lanes), *trips]
        b.end(passed, again)
    with b.nested() as trip:
        args, split = arguments(trip, passed), len(forwarded)
        outputs, state, rest = args[:split], args[split : split + count], args[split + count :]
        going = rest[0] if lanes else b.constant(1, I1)
        with c.within(going):
            given.bind(after.args, outputs)
            state = list(taken.following(c.run(after), state, going))
        state += [going, *outputs] * bool(lanes)
        b.end([*state, *([b.add(rest[-1], 1)] if risky else [])])
    results = b.enclose("scf.while", list(map(b.held, inits)), [test, trip], passed, inits)
    given.finish(results[:split])


def _may_fail(c: Construction, loop: Op) -> bool:
    """Whether a loop has an access that may be masked off, after which it might never end."""
    return any(any(c.structure.bounds.checked(op)) for op in loop.walk() if op.kind in ACCESSES)


def _unfailed(c: Construction, trips: Fragment) -> Fragment:
    b, scopes = c.b, []
    due = b.compare("eq", b.apply("andi", trips, _PATIENCE - 1), _PATIENCE - 1)
    for asking in (True, False):
        with b.nested() as scope:
            failed = b.constant(0, I1)
            if asking:
                failed = b.fragment(b.emit(gpu.FAILED, (), [I1])[0].result, (), I1, scope)
            b.end([failed])
        scopes.append(scope)
    return b.negate(b.enclose("scf.if", [due.value], scopes, [failed], [due])[0])


class _Slices:
    """The slices of a fold's or a region scan's axis."""

    def __init__(self, c: Construction, op: Op) -> None:
        self.c = c
        self.extent = c.extent(op["extent"])
        room = max(c.config["chunk"] // volume(context_lanes(c)), c.config["least"])
        self.size = c.block("slice", c.config.get("slice", room))
        self.stop = reach(c, self.extent)

    def count(self, start: Fragment, full: bool) -> tuple[Fragment, Fragment]:
        """The length of a slice, and whether it is one."""
        b, count, live = self.c.b, self.size, self.c.b.constant(1, I1)
        if not full:
            count = b.apply("minsi", b.sub(self.extent, start), self.size)
            live = b.compare("sgt", count, 0) if count.lanes else live
            count = b.apply("maxsi", count, 0)
        self.c.slices[count] = Slice(self.size, start, self.extent)
        return count, live

    def run(self, block: Block, start: Fragment, full: bool) -> list[Value]:
        self.c.bind(block.args[0], start)
        self.c.bind(block.args[1], self.count(start, full)[0])
        return self.c.run(block)


def _alias(c: Construction, args: Sequence[Value], values: Sequence[Value]) -> None:
    for arg, value in zip(args, values, strict=True):
        c.bind(arg, partial(c.at, value))


def _fold(c: Construction, op: Op) -> None:
    b, (summarize, combine) = c.b, (region.entry for region in op.regions)
    carried, slices, count = Carried(c, op, op.results), _Slices(c, op), len(op.results)
    state: Fragments = carried.state(op["identities"])

    def summary(start: Fragment, part: Part) -> list[Value]:
        outer, c.forced = c.forced, dict(c.forced)
        c.bind(summarize.args[1], slices.count(start, part.full)[0])
        for mask, truth in part.forced.items():
            if position := in_fragments(c, mask.op or op, mask):
                c.forced[mask] = {position: b.constant(truth, I1)}
        found = slices.run(summarize, start, part.full)
        c.forced = outer
        return found

    homes = [home for home in carried.homes if not isinstance(home, Stored)]
    for part in parts_of(c, op, slices.stop, slices.size, homes, summary):
        with counted(b, part.start, part.stop, slices.size, "start") as loop:
            state = carried.carry(loop, state, combine.ops[-1].operands, summarize.ops[-1].operands)
            live = slices.count(loop.counter, part.full)[1]
            with c.within(live):
                _alias(c, combine.args[count:], summary(loop.counter, part))
                carried.bind(combine.args[:count], state)
                following = carried.following(c.run(combine), state, live)
            loop.following.update(zip(state, following, strict=True))
        state = loop.results
    carried.finish(state)


def region_scan(c: Construction, op: Op, then: Callable[[], None] | None = None) -> None:
    """`then` runs for each slice, with the outputs' label bound to it. Else they go to memory.

    An instance with a share emits one run of slices, after it has summed up all those before.
    """
    b, count, split = c.b, len(op["axes"]), len(op["identities"])
    summarize, _, apply, emit = (region.entry for region in op.regions)
    carried, slices = Carried(c, op, op.results[count:]), _Slices(c, op)
    memories = {
        x: c.stored.pop(x, None) or stored(c, op, x) for x in op.results[:count] if not then
    }
    state: Fragments = carried.state(op["states"])
    even = bool(c.config["even"]) and c.sizes.divides(slices.size.facts.low, slices.extent)

    def give(start: Fragment) -> None:
        carried.bind(emit.args[2:], state)
        pieces = slices.run(emit, start, even)
        local = c.whole(emit.args[1], context_lanes(c), slices.size.facts.low)
        assert local is not None
        at = Coordinate(b.add(start, local.index), (*local.guards, b.presence(b.scope)))
        for output, piece, axis in zip(op.results, pieces, op["axes"], strict=False):
            c.bind(output, recipe := partial(_piece, c, piece, axis, local))
            with c.within(bound={labels_of(output)[axis]: at}):
                if not then:
                    memories[output].write(c, recipe)
        if then:
            with c.within(bound={scanned_labels(op)[0]: at}):
                then()

    runs = [(b.constant(0), slices.stop, True)]
    if share := c.shares.get(op):
        length = b.mul(b.tiles(b.tiles(slices.stop, slices.size), share.parts), slices.size)
        first, last = (b.mul(b.add(share.part, n), length) for n in range(2))
        first, last = (b.apply("minsi", end, slices.stop) for end in (first, last))
        runs = [(b.constant(0), b.name(first, "first"), False), (first, b.name(last, "last"), True)]
    for first, last, giving in runs:
        with counted(b, first, last, slices.size, "start", independent=bool(then) or None) as loop:
            state = carried.carry(loop, state)
            with c.within(live := slices.count(loop.counter, even)[1]):
                if giving:
                    give(loop.counter)
                _alias(c, apply.args[:split], slices.run(summarize, loop.counter, even))
                carried.bind(apply.args[split:], state)
                following = carried.following(c.run(apply), state, live)
            loop.following.update(zip(state, following, strict=True))
        state = loop.results
    for output, memory in memories.items():
        c.bind(output, memory.reader(c))
    carried.finish(state)


def _piece(c: Construction, piece: Value, axis: int, local: Coordinate, at: Position) -> Fragment:
    return c.at(piece, (*at[:axis], local, *at[axis + 1 :]))


STEPS: Mapping[str, Callable[[Construction, Op], None]] = {
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    "kir.region_fold": _fold,
    "kir.region_scan": region_scan,
}
