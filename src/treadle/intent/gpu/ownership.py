"""Runs steps within one instance. Those that have a separable axis share a loop over its tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from treadle.intent.analysis.effects import source_of
from treadle.intent.gpu.across import tiles
from treadle.intent.gpu.blocking import Cut, cuts_of
from treadle.intent.gpu.construction import Construction, Position, lanes_at
from treadle.intent.gpu.control import region_scan
from treadle.intent.gpu.fragments import Lanes, volume
from treadle.intent.gpu.memory import context_lanes, stored
from treadle.intent.gpu.structure import WRITES, Label, labels_of, scanned_labels, shape_of
from treadle.intent.gpu.survey import Survey, survey_of
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op

Ops = Sequence[Op]


class Workset(NamedTuple):
    """The `ops` inside a `nest` of parallel loops, to be run for each tile of the `cuts`."""

    ops: Ops
    nest: Ops
    cuts: Sequence[Cut]
    survey: Survey

    @property
    def covers(self) -> tuple[Op, ...]:
        """The outermost steps."""
        return tuple(self.nest[:1] or self.survey.steps)


def run(c: Construction, ops: Ops) -> None:
    structure = c.structure
    ops = from_first_step(c, ops)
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
        ops = from_first_step(c, ops[1:])


def from_first_step(c: Construction, ops: Ops) -> Ops:
    for at, op in enumerate(ops):
        if op in c.structure.steps:
            return ops[at:]
        c.visit(op)
    return []


def is_prologue(c: Construction, op: Op) -> bool:
    """Whether every instance can take a step for itself."""
    if any(map(shape_of, op.results)) or any(inner.kind in WRITES for inner in op.walk()):
        return False
    views = (source_of(access.op) for access in survey_of(c.structure, [op]).accesses)
    return not any(c.structure.among(view, c.structure.written) for view in views)


def _run_together(c: Construction, ops: Ops, steps: Ops) -> bool:
    """Runs the ops tile by tile, if they have an axis left that allows it."""
    if len(steps) == 1 and steps[0].kind is kir.PARALLEL:
        _sweep(c, workset(c, ops[:1], False, survey_of(c.structure, ops[:1])))
        run(c, ops[1:])
        return True
    if not any(step.regions or any(map(shape_of, c.structure.tensors_of(step))) for step in steps):
        return False
    survey = survey_of(c.structure, ops)
    free = [label for label in survey.separable if label not in c.bound]
    scans = [scan for label in c.sweeps for scan in survey.ordered.get(label, ())]
    loose = [label for label in free if label not in survey.ordered]
    if loose and not scans:  # A scan that is under way takes each tile just once.
        first = [label for label in loose if label not in survey.repeating] or loose[:1]
        _sweep(c, Workset(ops, (), cuts_of(c, first, survey, False), survey))
        return True
    return not scans and any(_run_in_order(c, ops, survey, label) for label in free)


def _run_in_order(c: Construction, ops: Ops, survey: Survey, label: Label) -> bool:
    """Runs the ops for one tile after another of the axis that they scan."""
    b, scans = c.b, survey.ordered[label]
    if any(scan.kind is kir.REGION_SCAN for scan in scans):
        if leads(c, survey, label):
            c.place = c.place._replace(scope=b.scope)
            region_scan(c, ops[0], lambda: run_tile(c, ops, ops[1:]))
        return leads(c, survey, label)
    others = {each for scan in scans for each in labels_of(scan.result)} - {label, *c.bound}
    if others or len(directions := {scan["reverse"] for scan in scans}) > 1:
        return False
    taken, backwards = context_lanes(c), directions.pop()
    if not backwards and label not in survey.counters.values() and c.whole(label.extent, taken):
        _sweep(c, Workset(ops, (), [Cut((label,), c.config["whole"])], survey))
        return True
    _reserve(c, ops, True)
    size = max(c.config["chunk"] // volume(taken), 1)
    with tiles(c, [label.extent], size, independent=True) as (loop, [at]):
        if backwards:
            at = at._replace(index=b.sub(b.sub(c.extent(label.extent), 1), at.index))
        c.sweeps[label] = loop
        with c.within(bound={label: at}):
            run_tile(c, ops, ops)
        del c.sweeps[label]
    return True


def leads(c: Construction, survey: Survey, label: Label) -> bool:
    """Whether the first step is a region scan whose slices the others can take as their tiles."""
    scan = survey.steps[0]
    if scan.kind is not kir.REGION_SCAN or survey.ordered.get(label) != [scan]:
        return False
    states = scan.results[len(scan["axes"]) :]
    alone = set(c.structure.escaping(survey.steps)) <= set(states)
    return alone and set(scanned_labels(scan)) == {label}


def _reserve(c: Construction, ops: Ops, looped: bool) -> None:
    """Finds memory for the results that will outlive their tile."""
    for value in c.structure.escaping(ops):
        if value.op and value not in c.stored and (looped or value.op in c.retries):
            c.stored[value] = stored(c, value.op, value)


def run_tile(c: Construction, group: Ops, ops: Ops) -> None:
    c.tiled.update(dict.fromkeys(ops, c.structure.order[group[-1]]))
    run(c, ops)


def _sweep(c: Construction, work: Workset) -> None:
    wholes, taken = {}, context_lanes(c)
    for cut in work.cuts:
        if position := whole_cut(c, work, cut, taken):
            wholes[cut], taken = position, (*taken, *lanes_at(position))
    _reserve(c, work.ops, len(wholes) < len(work.cuts))
    with ExitStack() as loops:
        positions = []
        for cut in work.cuts:
            share = None
            if cut not in wholes and c.spare and c.spare[0] == work.covers:
                share, c.spare = c.spare[1], None
            loop = tiles(c, [x.extent for x in cut.labels], cut.size, share, independent=True)
            positions.append(wholes.get(cut) or loops.enter_context(loop)[1])
        with entered(c, work, positions):
            run_tile(c, work.ops, work.ops)


def whole_cut(c: Construction, work: Workset, cut: Cut, taken: Lanes) -> Position | None:
    """All of a cut at once. A loop's axis is never that, since it may have no iteration to run."""
    [label, *others] = cut.labels
    if others or label.loop or label in work.survey.counters.values():
        return None
    found = c.whole(label.extent, taken, cut.size)
    return found and (found,)


@contextmanager
def entered(c: Construction, work: Workset, positions: Sequence[Position]) -> Iterator[None]:
    """Binds a workset's labels and counters to one tile."""
    labels = [label for cut in work.cuts for label in cut.labels]
    bound = dict(zip(labels, (at for position in positions for at in position), strict=True))
    counters = {label.loop: at for label, at in bound.items()}
    with c.within(bound={label: at for label, at in bound.items() if not label.loop}):
        for loop in work.nest:
            block, at = (
                loop.regions[0].entry,
                counters.get(loop) or c.bound[c.structure.loops[loop]],
            )
            c.bind(block.args[0], at.index)
            c.place = c.place._replace(counters=(*c.place.counters, (loop, at)))
            if len(lanes_at([at])) > len(at.index.lanes):  # The count itself differs by lane.
                c.guard(*at.guards)
            for op in block.ops[:-1] if loop is not work.nest[-1] else ():
                if op not in c.structure.steps:
                    c.visit(op)
        yield


def workset(c: Construction, ops: Ops, grid: bool, outermost: Survey) -> Workset:
    """Its extents can all be had before the ops of the `outermost` survey."""
    structure, nest = c.structure, []
    while len(steps := structure.steps_of(ops)) == 1 and steps[0].kind is kir.PARALLEL:
        if not outermost.is_outer(steps[0]["count"]):
            break
        nest.append(steps[0])
        ops = steps[0].regions[0].entry.ops[:-1]
    axes = [Label(x["count"], 0, x) for x in nest if structure.loops.get(x) not in c.bound]
    survey = survey_of(structure, ops)
    for label in survey.separable:
        wanted = label not in (*survey.ordered, *survey.repeating, *c.bound)
        axes += [label] * (wanted and outermost.is_outer(label.extent))
    return Workset(ops, nest, cuts_of(c, axes, survey, grid) if axes else [], survey)
