"""Lets several instances share the long sums of one tile, when tiles are too few to fill a GPU.

Each leaves its part of every sum in the workspace and takes a ticket. The one with the last ticket
combines the parts, always in the same order, and does the rest of the tile's work. Nobody waits.
Instances can also share the slices of a region scan, or the tiles of an axis whose length the
host does not know, and then need not meet at all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import dropwhile
from math import prod
from typing import NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.across import Fragments, monoid_of, named, when
from treadle.intent.gpu.aggregates import combined
from treadle.intent.gpu.construction import (
    Construction,
    Position,
    Retry,
    Share,
    element,
    guards_of,
    lanes_at,
)
from treadle.intent.gpu.fragments import Fragment, lanes_of
from treadle.intent.gpu.histograms import count_into, word_of
from treadle.intent.gpu.memory import Stored, access, context_lanes
from treadle.intent.gpu.ownership import Workset, is_prologue, leads
from treadle.intent.gpu.structure import Label, Structure, is_view, shape_of
from treadle.intent.gpu.survey import Access, summed_extents, survey_of
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op
from treadle.loom.types import I32, I64

RESIDENT = 4  # The instances that keep one processor busy.
_LEAST = 1 << 15  # The elements of a sum that are worth an instance.
_DEEP = 512  # The same for the depth of a product of matrices.
_THIN = 2048  # A product with a tile this small waits for memory, not for arithmetic.
_GATHERED = 1 << 19  # The most elements of parts that the last instance should have to read.
_TURNS = 32  # The most instances for one iteration of a parallel loop.
_RUN = 64  # And for the positions of a region scan.


class Shared(NamedTuple):
    """Each tile has `parts` instances. `run` takes a tile, a share, and the way to run the ops."""

    parts: Fragment
    run: Callable[[Fragment, Share, Callable[[], None]], None]


def shared(c: Construction, work: Workset, tiles: Fragment) -> Shared | None:
    ways = (way(c, work, tiles) for way in (_sums, _scan, _ragged) if tiles.early)
    return next(filter(None, ways), None)


def _parts(c: Construction, wanted: int, tiles: Fragment, *limits: Fragment) -> Fragment:
    """How many parts each tile needs for the grid to have `wanted` instances."""
    b = c.b
    parts = reduce(
        partial(b.apply, "minsi"), limits, b.apply("divsi", wanted, b.apply("maxsi", tiles, 1))
    )
    return b.name(b.apply("maxsi", parts, 1), "parts")


def _ragged(c: Construction, work: Workset, tiles: Fragment) -> Shared | None:
    """The instances take turns at a loop over an axis whose length depends on the iteration."""
    steps = list(dropwhile(partial(is_prologue, c), work.survey.steps))
    if not steps or not work.nest or work.nest[-1] in c.retries:
        return None
    rest = survey_of(c.structure, steps)
    loose = set(rest.separable) - {*rest.ordered, *rest.repeating}
    if not loose.difference(label for cut in work.cuts for label in cut.labels):
        return None
    parts = _parts(c, c.capabilities.processors * RESIDENT, tiles, c.b.constant(_TURNS))
    if not c.sizes.ask(c.b.compare("sgt", parts, 1)):
        return None

    def run(_: Fragment, share: Share, ops: Callable[[], None]) -> None:
        c.spare = tuple(steps), share
        ops()
        if c.spare:  # No loop came of the axis after all.
            raise Retry(work.nest[-1])

    return Shared(parts, run)


def _scan(c: Construction, work: Workset, tiles: Fragment) -> Shared | None:
    """The instances take runs of the slices of a region scan that the workset begins with."""
    b, survey = c.b, work.survey
    if len(survey.ordered) != 1:
        return None
    [label] = survey.ordered
    if label not in survey.separable or not leads(c, survey, label):
        return None
    if not c.structure.is_early(label.extent):
        return None
    parts = _parts(
        c, c.capabilities.processors, tiles, b.apply("divsi", c.extent(label.extent), _RUN)
    )

    def run(_: Fragment, share: Share, ops: Callable[[], None]) -> None:
        c.shares[survey.steps[0]] = share
        ops()

    return Shared(parts, run) if c.sizes.ask(b.compare("sgt", parts, 1)) else None


class _Sums(NamedTuple):
    """`wholes` are the axes of the results that the grid does not cut."""

    c: Construction
    sums: Sequence[Access]
    wholes: Sequence[Label]
    tiles: Fragment
    parts: Fragment

    def run(self, tile: Fragment, share: Share, rest: Callable[[], None]) -> None:
        """Does this instance's part; and if it is the last to, the `rest`, which has the sums."""
        c, b, totals = self.c, self.c.b, []
        c.place = c.place._replace(scope=b.scope)
        for label in self.wholes:
            at = c.whole(label.extent, context_lanes(c))
            assert at is not None
            c.bound = {**c.bound, label: at}
        for op, labels in self.sums:
            if op.kind is kir.HISTOGRAM:
                memory = Stored(c, shape_of(op.result), word_of(op), (), {}, False, zeroed=True)
                count_into(c, op, memory, share)
                c.counted[op] = memory
            else:
                position = tuple(c.bound[label] for label in labels if label)
                totals.append((op, position, self._leave(op, position, tile, share)))
        tickets = Stored(c, [self.tiles], I32, (), {}, False, zeroed=True)
        fields = {"value": b.constant(1, I32), "kind": "addi", "ordering": "acq_rel"}
        ticket = b.name(access(c, gpu.ATOMIC, tickets, [tile], [], **fields), "ticket")

        def finish() -> None:
            c.place = c.place._replace(scope=b.scope)
            for op, position, total in totals:
                for result, x in zip(op.results, total(), strict=True):
                    c.force(result, position, x)
            rest()

        when(c, b.compare("eq", b.convert(ticket, I64), b.sub(self.parts, 1)), finish)

    def _leave(
        self, op: Op, position: Position, tile: Fragment, share: Share
    ) -> Callable[[], Fragments]:
        """Stores a part of a sum, and gives the way to combine all the parts."""
        c, b = self.c, self.c.b
        c.shares[op] = share
        own = c.follow(op, position)
        del c.shares[op]
        lanes = tuple(dict.fromkeys([*lanes_of(own), *lanes_at(position)]))
        memories = [
            Stored(c, [self.tiles, self.parts], x.type, lanes, {}, False, packed=True) for x in own
        ]
        for memory, x in zip(memories, own, strict=True):
            access(c, gpu.STORE, memory, [tile, share.part], [], value=x)
        if op.kind is kir.REDUCE:
            monoid, identities = monoid_of(c, op), list(map(c.at, op["identities"]))
        else:
            monoid = named("addf" if own[0].type.family == "float" else "addi")
            identities = [b.constant(0, own[0].type)]

        def parts(at: Position) -> Fragments:
            return [access(c, gpu.LOAD, x, [tile, at[0].index], guards_of(at)) for x in memories]

        return partial(combined, c, monoid, identities, [self.parts], lanes, parts)


def _sums(c: Construction, work: Workset, tiles: Fragment) -> Shared | None:
    """The instances take parts of the outermost sums, if all of those allow it."""
    b, survey = c.b, work.survey
    histograms = [Access(op, ()) for op in survey.steps if op.kind is kir.HISTOGRAM]
    sums = [*survey.sums, *histograms]
    if not sums or (histograms and work.cuts):
        return None
    if any(step.regions or step.kind is kir.CHECK for step in survey.steps):
        return None
    recipes = [_recipes(c.structure, op) for op, _ in sums]
    inner = {op for each in recipes for op in each or ()}
    # A sum within another is divided with it only if it runs along an axis of that one.
    if None in recipes or any((op in inner) != (None in labels) for op, labels in sums):
        return None
    sums = [each for each in sums if each.op not in inner]
    extents = [summed_extents(op) for op, _ in sums]
    if not all(c.structure.is_early(extent) for each in extents for extent in each):
        return None
    size, tiled = prod(cut.size for cut in work.cuts), {x for cut in work.cuts for x in cut.labels}
    wholes = list(dict.fromkeys(x for _, own in sums for x in own if x and x not in tiled))
    for label in wholes:
        room = c.config["whole"] // size
        free = set(survey.separable) - {*survey.ordered, *survey.counters.values()}
        whole = label in free and c.structure.is_early(label.extent)
        if not (found := whole and c.sizes.fit(c.extent(label.extent), room, c.config["least"])):
            return None
        size *= found
    products = any(cut.paired for cut in work.cuts)
    grain = _DEEP if products else max(_LEAST // size, 1)
    lengths = [b.apply("maxsi", b.product(map(c.extent, each)), 0) for each in extents]
    wanted = c.capabilities.processors * (RESIDENT if not products else 2 if size <= _THIN else 1)
    limits = [b.apply("divsi", length, grain) for length in lengths]
    parts = _parts(c, wanted, tiles, *limits, b.constant(max(_GATHERED // size, 1)))
    worth = b.compare("sgt", parts, 1)
    # With no call at hand, only a lone instance is sure to be too few.
    if c.sizes.ask(worth) or (worth.hint is None and not work.cuts):
        return Shared(parts, _Sums(c, sums, wholes, tiles, parts).run)
    return None


def _recipes(structure: Structure, op: Op) -> set[Op] | None:
    """The ops behind a sum, unless it needs a step or written memory, or would round its parts."""
    result = element(op.result)
    if op.kind is kir.CONTRACT and result.family == "float" and result.bits < 32:
        return None
    pending, found = list(structure.uses[op]), set()
    while pending:
        value = pending.pop()
        written = is_view(value) and (value.op or structure.among(value, structure.written))
        if written or value.op in structure.steps:
            return None
        if value.op and value.op not in found:
            found.add(value.op)
            pending += structure.uses[value.op]
    return found
