"""Shares a kernel's steps among instances. Each execution group takes a range of the grid.

Steps that cannot be shown to be independent are one group, and a group with no separable axis is
one instance.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import accumulate, combinations, pairwise

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.across import Fragments, when
from treadle.intent.gpu.blocking import Cut
from treadle.intent.gpu.construction import Construction, Position, Share, lanes_at, name_of
from treadle.intent.gpu.fragments import Fragment, counted
from treadle.intent.gpu.ownership import (
    Ops,
    entered,
    from_first_step,
    is_prologue,
    run,
    run_tile,
    whole_cut,
    workset,
)
from treadle.intent.gpu.sharing import RESIDENT, shared
from treadle.intent.gpu.survey import Survey, survey_of
from treadle.intent.kir import ops as kir
from treadle.loom.integers import Facts

_WORKSPACE = 1 << 28  # Fewer instances run if their own memory would have more elements in all.


def launch(c: Construction, ops: Ops) -> Fragment:
    """Runs a kernel's ops, and gives the number of instances."""
    b = c.b
    while (ops := from_first_step(c, ops)) and is_prologue(c, ops[0]):
        run(c, ops[:1])
        ops = ops[1:]
    if not ops:
        return b.constant(1)
    whole = survey_of(c.structure, ops)
    groups = [_Group(c, each, whole) for each in _independent(c, ops, whole)]
    ends = list(accumulate((group.count for group in groups), b.add, initial=b.constant(0)))
    total, number = ends[-1], b.instance()
    if total.early and (None not in c.retries or total.number == 1):
        _dispatch(c, groups, ends, number)
        return total
    # Either the host cannot count the tiles, or each instance needs memory of its own.
    most = c.capabilities.processors * RESIDENT
    stop, step = b.masked(total, c.place.guards, ends[0]), b.source(gpu.INSTANCES, Facts(1, most))
    with counted(b, number, stop, step, "tile", independent=True) as loop:
        _dispatch(c, groups, ends, loop.counter)
    own = reduce(b.add, (length for _, length, private, _ in c.buffers if private), b.constant(1))
    count = b.apply(
        "maxsi", b.apply("minsi", b.apply("divsi", _WORKSPACE, b.apply("maxsi", own, 1)), most), 1
    )
    return b.apply("minsi", total, count) if total.early else count


def _independent(c: Construction, ops: Ops, whole: Survey) -> list[Ops]:
    """The ops in groups. Those that could be apart stay together if that saves them work."""
    segments = c.structure.segments(ops)
    if len(segments) == 1:
        return segments
    surveys, common = [survey_of(c.structure, each) for each in segments], set(whole.separable)
    if common and all(set(survey.separable) == common for survey in surveys):
        return [ops]
    joined: set[int] = set()  # The segments that go with the one before.
    for (i, first), (j, second) in combinations(enumerate(surveys), 2):
        sharing = common - whole.repeating and {x.op for x in first.sums} & {
            x.op for x in second.sums
        }
        if sharing or first.steps[-1].kind is kir.CHECK or first.meets(second):
            joined.update(range(i + 1, j + 1))
    groups: list[Ops] = []
    for at, segment in enumerate(segments):
        groups.append([*groups.pop(), *segment] if at in joined else segment)
    return groups


class _Group:
    """The `count` instances of one execution group."""

    def __init__(self, c: Construction, ops: Ops, whole: Survey) -> None:
        b, work = c.b, workset(c, ops, True, whole)
        self.c, self.work, self.ops = c, work, ops
        self.wholes: dict[Cut, Position] = {}
        self.tiled: list[tuple[Cut, Fragment, Fragment]] = []
        for cut in work.cuts:
            taken = lanes_at([at for each in self.wholes.values() for at in each])
            # The outermost axis keeps its tiles, so that its length makes no class of its own.
            if cut is not work.cuts[0] and (found := whole_cut(c, work, cut, taken)):
                self.wholes[cut] = found
                continue
            extents = [label.extent for label in cut.labels]
            total = b.product(map(c.extent, extents))
            if len(extents) > 1:
                c.narrow(total)
            self.tiled.append((cut, total, c.block(name_of(extents), cut.size)))
        self.counts = [b.tiles(total, size) for _, total, size in self.tiled]
        self.count = b.product(self.counts)
        self.shared = shared(c, work, self.count)
        if self.shared:
            self.count = b.mul(self.count, self.shared.parts)

    def run(self, number: Fragment) -> None:
        c, work, sharing = self.c, self.work, self.shared
        c.group = c.b.scope
        c.private = bool(self.tiled or sharing)
        tile, *part = c.b.digits(number, [self.count, sharing.parts]) if sharing else [number]
        with entered(c, work, self._positions(tile)):
            rest = partial(run_tile, c, work.ops, work.ops)
            if sharing:
                sharing.run(tile, Share(part[0], sharing.parts), rest)
            else:
                rest()
        for op in self.ops[1:] if work.nest else ():
            c.visit(op)

    def _positions(self, number: Fragment) -> list[Position]:
        c, b, counts = self.c, self.c.b, self.counts
        if sum(cut.paired for cut, _, _ in self.tiled) == 2:
            *numbers, tile = b.digits(number, [*counts[:-2], b.mul(*counts[-2:])])
            numbers += self._grouped(tile, *counts[-2:])
        else:
            numbers = b.digits(number, counts) if counts else []
        positions = dict(self.wholes)
        for (cut, total, size), tile, count in zip(self.tiled, numbers, counts, strict=True):
            extents = [label.extent for label in cut.labels]
            if cut.backwards:
                tile = b.sub(b.sub(count, 1), tile)
            start = b.mul(b.refine(tile, Facts(0, max(count.facts.high - 1, 1))), size)
            stem = name_of([cut.labels[-1].counter or extents[-1]]).lower() or "i"
            b.name(count, f"{stem}_tiles")
            b.name(start, stem + "0" * (cut.size > 1))
            positions[cut] = c.tile(extents, total, start, size)
        return [positions[cut] for cut in self.work.cuts]

    def _grouped(self, tile: Fragment, rows: Fragment, columns: Fragment) -> list[Fragment]:
        """Instances that run at once take a few rows of tiles, and so share operands in cache."""
        b = self.c.b
        height = b.parameter("GROUP", self.c.config["group"])
        group, within = b.digits(tile, [rows, b.mul(height, columns)])
        first = b.mul(b.refine(group, Facts(0, rows.facts.high)), height)
        column, row = b.digits(within, [columns, b.apply("minsi", b.sub(rows, first), height)])
        b.name(first, "first_row")
        b.name(within, "in_group")
        return [b.add(first, row), column]


def _dispatch(c: Construction, groups: list[_Group], ends: Fragments, number: Fragment) -> None:
    b = c.b
    if len(groups) == 1:
        return groups[0].run(number)
    # A group learns the range of its number, so all that uses the instance's own comes first.
    ranges = pairwise(ends)
    tests = [b.all([b.compare("sge", number, a), b.compare("slt", number, z)]) for a, z in ranges]
    numbers = [b.apply("maxsi", b.sub(number, start), 0) for start in ends[:-1]]
    for group, test, own in zip(groups, tests, numbers, strict=True):
        when(c, test, partial(group.run, own))
    return None
