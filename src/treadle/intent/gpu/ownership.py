"""Who does what: a kernel's steps become execution groups, and their separable axes tiles.

A group takes a range of the grid, and what cannot be shown to be independent is one group. Within
an instance, steps that have an axis in common share one loop over its tiles.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

from treadle.intent.analysis.effects import source_of
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.across import tiles
from treadle.intent.gpu.blocking import Cut, cuts_of
from treadle.intent.gpu.construction import Construction, Position, lanes_at, name_of
from treadle.intent.gpu.control import region_scan, scanned_label
from treadle.intent.gpu.fragments import Fragment, Lanes, counted, volume
from treadle.intent.gpu.memory import context_lanes, stored
from treadle.intent.gpu.structure import WRITES, Label, labels_of, shape_of
from treadle.intent.gpu.survey import Survey
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op
from treadle.loom.integers import Facts

MOST_INSTANCES = (1 << 31) - 1
_RESIDENT = 4  # Instances for each processor, when each takes one tile after another.

Ops = Sequence[Op]


class Workset(NamedTuple):
    """The `ops` inside a `nest` of parallel loops, to be run for each tile of the `cuts`."""

    ops: Ops
    nest: Ops
    cuts: Sequence[Cut]


# Within an instance


def run(c: Construction, ops: Ops) -> None:
    structure = c.structure
    ops = _from_first_step(c, ops)
    while ops:
        segments, steps = structure.segments(ops), structure.steps_of(ops)
        if _run_together(c, ops, steps):
            return
        if len(segments) > 1:
            for segment in segments:
                run(c, segment)
            return
        if len(steps) > 1:
            run(c, ops[:1])
        else:
            c.visit(ops[0])
        ops = _from_first_step(c, ops[1:])


def _from_first_step(c: Construction, ops: Ops) -> Ops:
    for at, op in enumerate(ops):
        if op in c.structure.steps:
            return ops[at:]
        c.visit(op)
    return []


def _run_together(c: Construction, ops: Ops, steps: Ops) -> bool:
    """Runs the ops tile by tile, if they have an axis left that allows it."""
    if len(steps) == 1 and steps[0].kind is kir.PARALLEL:
        _sweep(c, _workset(c, ops[:1], False))
        run(c, ops[1:])
        return True
    if not any(shape_of(value) for step in steps for op in step.walk() for value in op.uses()):
        return False
    survey = Survey(c.structure, ops)
    free = [label for label in survey.separable if label not in c.bound]
    scans = [scan for label in c.sweeps for scan in survey.ordered.get(label, ())]
    loose = [label for label in free if label not in survey.ordered]
    if loose and not scans:  # A scan that is under way takes each tile just once.
        first = [label for label in loose if label not in survey.repeating] or loose[:1]
        _sweep(c, Workset(ops, (), cuts_of(c, first, survey, False)))
        return True
    return not scans and any(_run_in_order(c, ops, survey, label) for label in free)


def _run_in_order(c: Construction, ops: Ops, survey: Survey, label: Label) -> bool:
    """Runs the ops for one tile after another of the axis that they scan."""
    b, scans = c.b, survey.ordered[label]
    if any(scan.kind is kir.REGION_SCAN for scan in scans):
        scan, count = scans[0], len(scans[0].get("axes", ()))
        alone = scans == [ops[0]] and set(c.structure.escaping(ops)) <= set(scan.results[count:])
        alike = all(
            labels_of(x)[at] == label
            for x, at in zip(scan.results, scan.get("axes", ()), strict=False)
        )
        if alone and alike and label == scanned_label(scan):
            c.place = c.place._replace(scope=b.scope)
            region_scan(c, scan, lambda: _inside(c, ops, ops[1:]))
            return True
        return False
    others = {each for scan in scans for each in labels_of(scan.result)} - {label, *c.bound}
    if others or len(directions := {scan["reverse"] for scan in scans}) > 1:
        return False
    taken, backwards = context_lanes(c), directions.pop()
    if not backwards and c.whole(label.extent, taken):
        _sweep(c, Workset(ops, (), [Cut((label,), c.config["whole"])]))
        return True
    _reserve(c, ops, True)
    with tiles(c, [label.extent], max(c.config["chunk"] // volume(taken), 1)) as (loop, [at]):
        if backwards:
            at = at._replace(index=b.sub(b.sub(c.extent(label.extent), 1), at.index))
        c.sweeps[label] = loop
        with c.within(bound={label: at}):
            _inside(c, ops, ops)
        del c.sweeps[label]
    return True


def _reserve(c: Construction, ops: Ops, looped: bool) -> None:
    """Finds memory for the results that will outlive their tile."""
    for value in c.structure.escaping(ops):
        if value not in c.stored and (looped or value.op in c.retries):
            c.stored[value] = stored(c, value)


def _inside(c: Construction, group: Ops, ops: Ops) -> None:
    c.tiled.update(dict.fromkeys(ops, c.structure.order[group[-1]]))
    run(c, ops)


def _sweep(c: Construction, work: Workset) -> None:
    wholes, taken = {}, context_lanes(c)
    for cut in work.cuts:
        if position := _whole(c, cut, taken):
            wholes[cut], taken = position, (*taken, *lanes_at(position))
    _reserve(c, work.ops, len(wholes) < len(work.cuts))
    with ExitStack() as loops:
        positions = []
        for cut in work.cuts:
            extents = [label.extent for label in cut.labels]
            loop = tiles(c, extents, cut.size, independent=True)
            positions.append(wholes.get(cut) or loops.enter_context(loop)[1])
        _enter(c, work, positions)


def _whole(c: Construction, cut: Cut, taken: Lanes) -> Position | None:
    [label, *others] = cut.labels
    if others or label.loop or (cut.size == 1 and label.extent != 1):
        return None
    found = c.whole(label.extent, taken, cut.size)
    return found and (found,)


def _enter(c: Construction, work: Workset, positions: Sequence[Position]) -> None:
    """Runs a workset's ops for one tile."""
    labels = [label for cut in work.cuts for label in cut.labels]
    bound = dict(zip(labels, (at for position in positions for at in position), strict=True))
    with c.within(bound={label: at for label, at in bound.items() if not label.loop}):
        for label in sorted((x for x in bound if x.loop), key=lambda x: work.nest.index(x.loop)):
            loop, at = label.loop, bound[label]
            assert loop is not None
            block = loop.regions[0].entry
            c.bind(block.args[0], at.index)
            c.place = c.place._replace(counters=(*c.place.counters, (loop, at)))
            if len(lanes_at([at])) > len(at.index.lanes):  # The count itself differs by lane.
                c.guard(*at.guards)
            if loop is not work.nest[-1]:
                for op in block.ops[:-1]:
                    if op not in c.structure.steps:
                        c.visit(op)
        if work.ops:
            _inside(c, work.ops, work.ops)


def _workset(c: Construction, ops: Ops, grid: bool) -> Workset:
    structure, nest = c.structure, []
    survey = outermost = Survey(structure, ops)
    while len(steps := structure.steps_of(ops)) == 1 and steps[0].kind is kir.PARALLEL:
        if not outermost.is_outer(steps[0]["count"]):
            break
        nest.append(steps[0])
        ops = steps[0].regions[0].entry.ops[:-1]
    axes = [Label(loop["count"], 0, loop) for loop in nest]
    if nest:
        survey = Survey(structure, ops)
    for label in survey.separable:
        wanted = label not in (*survey.ordered, *survey.repeating, *c.bound)
        axes += [label] * (wanted and outermost.is_outer(label.extent))
    return Workset(ops, nest, cuts_of(c, axes, survey, grid) if axes else [])


# Across instances


def launch(c: Construction, ops: Ops) -> Fragment:
    """Runs a kernel's ops, and gives the number of instances."""
    b = c.b
    while (ops := _from_first_step(c, ops)) and _is_prologue(c, ops[0]):
        run(c, ops[:1])
        ops = ops[1:]
    groups = _groups(c, ops) if ops else []
    ready = Survey(c.structure, ops).is_outer if ops else bool
    works = [_workset(c, group, True) for group in groups]
    works = [
        work
        if all(ready(x.extent) for cut in work.cuts for x in cut.labels)
        else Workset(group, (), [])
        for work, group in zip(works, groups, strict=True)
    ]
    grids = [_Grid(c, work, group) for work, group in zip(works, groups, strict=True)]
    ends = list(accumulate((grid.count for grid in grids), b.add, initial=b.constant(0)))
    total = ends[-1]
    if (None in c.retries or not total.early) and any(work.cuts for work in works):
        most = c.capabilities.processors * _RESIDENT
        first = b.source(gpu.INSTANCE, Facts(0, MOST_INSTANCES - 1))
        step = b.source(gpu.INSTANCES, Facts(1, most))
        with counted(
            b, first, b.masked(total, c.place.guards, ends[0]), step, "tile", independent=True
        ) as loop:
            _dispatch(c, grids, ends, loop.counter)
        return b.apply("minsi", total, most) if total.early else b.constant(most)
    _dispatch(c, grids, ends, b.source(gpu.INSTANCE, Facts(0, MOST_INSTANCES - 1)))
    return total


def _is_prologue(c: Construction, op: Op) -> bool:
    """Whether every instance can take a step for itself."""
    if any(map(shape_of, op.results)) or any(inner.kind in WRITES for inner in op.walk()):
        return False
    views = (source_of(access.op) for access in Survey(c.structure, [op]).accesses)
    return not any(c.structure.among(view, c.structure.written) for view in views)


def _groups(c: Construction, ops: Ops) -> list[Ops]:
    structure = c.structure
    segments = structure.segments(ops)
    if len(segments) == 1:
        return segments
    surveys = [Survey(structure, segment) for segment in segments]
    together = set(Survey(structure, ops).separable)
    if together and all(set(survey.separable) == together for survey in surveys):
        return [ops]
    joined: set[int] = set()  # The segments that go with the one before.
    for (i, a), (j, z) in combinations(enumerate(surveys), 2):
        shared = together and {each.op for each in a.sums} & {each.op for each in z.sums}
        if shared or a.steps[-1].kind is kir.CHECK or a.meets(z):
            joined.update(range(i + 1, j + 1))
    groups: list[Ops] = []
    for at, segment in enumerate(segments):
        groups.append([*groups.pop(), *segment] if at in joined else segment)
    return groups


class _Grid:
    """The `count` instances of one execution group."""

    def __init__(self, c: Construction, work: Workset, ops: Ops) -> None:
        b = c.b
        self.c, self.work, self.ops = c, work, ops
        self.wholes: dict[Cut, Position] = {}
        self.tiled: list[tuple[Cut, Fragment, Fragment]] = []
        for cut in work.cuts:
            taken = lanes_at([at for each in self.wholes.values() for at in each])
            # The outermost axis keeps its tiles, so that its length makes no class of its own.
            if len(work.cuts) > 1 and cut is not work.cuts[0] and (found := _whole(c, cut, taken)):
                self.wholes[cut] = found
                continue
            extents = [label.extent for label in cut.labels]
            total = b.product(map(c.extent, extents))
            if len(extents) > 1 and c.sizes.ask(b.compare("ult", total, gpu.NARROW)):
                b.refine(total, Facts(0, gpu.NARROW - 1))
            self.tiled.append((cut, total, c.block(name_of(extents), cut.size)))
        self.counts = [b.tiles(total, size) for _, total, size in self.tiled]
        self.count = b.product(self.counts)

    def run(self, number: Fragment) -> None:
        c, b, counts = self.c, self.c.b, self.counts
        c.private = bool(self.tiled)
        if sum(cut.paired for cut, _, _ in self.tiled) == 2:
            *numbers, tile = b.digits(number, [*counts[:-2], b.mul(*counts[-2:])])
            numbers += self._grouped(tile, *counts[-2:])
        else:
            numbers = b.digits(number, counts) if counts else []
        positions = dict(self.wholes)
        for (cut, total, size), tile, count in zip(self.tiled, numbers, counts, strict=True):
            b.refine(tile, Facts(0, max(count.facts.high - 1, 1)))
            extents = [label.extent for label in cut.labels]
            positions[cut] = c.tile(extents, total, b.mul(tile, size), size)
        _enter(c, self.work, [positions[cut] for cut in self.work.cuts])
        for op in self.ops[1:] if self.work.nest else ():
            c.visit(op)

    def _grouped(self, tile: Fragment, rows: Fragment, columns: Fragment) -> list[Fragment]:
        """Instances that run at once take a few rows of tiles, and so share operands in cache."""
        b = self.c.b
        height = b.parameter("GROUP", self.c.config["group"])
        group, within = b.digits(tile, [rows, b.mul(height, columns)])
        first = b.mul(b.refine(group, Facts(0, rows.facts.high)), height)
        column, row = b.digits(within, [columns, b.apply("minsi", b.sub(rows, first), height)])
        return [b.add(first, row), column]


def _dispatch(
    c: Construction, grids: Sequence[_Grid], ends: Sequence[Fragment], number: Fragment
) -> None:
    b = c.b
    if len(grids) == 1:
        return grids[0].run(number)
    tests = [
        b.all([b.compare("sge", number, a), b.compare("slt", number, z)]) for a, z in pairwise(ends)
    ]
    numbers = [b.apply("maxsi", b.sub(number, start), 0) for start in ends[:-1]]
    for grid, test, own in zip(grids, tests, numbers, strict=True):
        when(c, test, partial(grid.run, own))
    return None


def when(c: Construction, condition: Fragment, action: Callable[[], None]) -> None:
    b, scopes = c.b, []
    for arm in (action, tuple):
        with b.nested() as scope, c.within():
            arm()
            b.end()
        scopes.append(scope)
    b.enclose("scf.if", [condition.value], scopes, [], [condition])
