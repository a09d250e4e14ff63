"""The ops by which work-items learn where they are, wait for each other, and trade values."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.ir.core import Op
from treadle.loom.failures import DIVERGENT
from treadle.loom.kernel import Kernel
from treadle.loom.reference.floats import Function
from treadle.loom.reference.frames import Frame, Step, plans, runs
from treadle.loom.reference.grid import coordinate
from treadle.loom.reference.lanewise import function_of, identity_of, neutral_of
from treadle.loom.reference.ordering import MEETING
from treadle.loom.reference.values import Array, across, bits_of, uniform, wrap
from treadle.loom.types import element_of
from treadle.support.errors import KernelError, Unsupported


class Teams:
    """The subgroups or workgroups in which a frame has work-items, as rows of `span` seats."""

    def __init__(self, frame: Frame, scope: str) -> None:
        self.batch = frame.batch
        self.items = frame.ids
        self.scope = scope
        self.span = frame.batch.grid.span(scope)
        units = frame.ids // self.span
        begins = np.diff(units, prepend=-1) != 0
        self.units = units[begins]
        self.rows = np.cumsum(begins) - 1
        self.lanes = frame.ids - units * self.span
        self.seats = self.rows * self.span + self.lanes
        self.full = frame.count == len(self.units) * self.span
        self.complete = False  # Whether all that have not exited are known to be here.

    @staticmethod
    def of(frame: Frame, scope: str) -> Teams:
        if scope not in frame.teams:
            frame.teams[scope] = Teams(frame, scope)
        return frame.teams[scope]

    def spread(self, values: Array, vacant: Any = 0) -> Array:
        """By element, team and seat. `vacant` fills the seats of inactive work-items."""
        shape = len(values), len(self.units), self.span
        if self.full:
            return across(values, len(self.items)).reshape(shape)
        seated = np.full((shape[0], shape[1] * shape[2]), vacant, values.dtype)
        seated[:, self.seats] = values
        return seated.reshape(shape)

    def collect(self, seated: Array) -> Array:
        """The inverse of `spread`."""
        flat = seated.reshape(len(seated), len(self.units) * self.span)
        return flat if self.full else flat.take(self.seats, axis=1)

    def share(self, values: Array) -> Array:
        """Gives each work-item its team's column."""
        return values if len(self.units) == 1 else values.take(self.rows, axis=1)

    def active(self) -> Array:
        return self.spread(np.ones((1, 1), bool))

    def meet(self, space: str = MEETING) -> None:
        batch = self.batch
        batch.ordering.meet(self.scope, self.units, space, batch.ordering.now)
        if self.span == batch.grid.stride and len(self.items) == np.count_nonzero(batch.alive):
            for allocation in batch.allocations:
                if allocation.span and allocation.shadow is not None:
                    allocation.shadow.forget(space)

    def require_all(self, op: Op) -> None:
        """Every member that has not exited must be here."""
        if self.full or self.complete:
            return
        batch = self.batch
        alive = batch.alive.reshape(-1, self.span)[self.units - batch.first // self.span]
        absent = alive & ~self.active()[0]
        if absent.any():
            row, lane = np.argwhere(absent)[0]
            here = batch.grid.describe(self.items[np.searchsorted(self.rows, row)])
            away = batch.grid.describe(self.units[row] * self.span + lane)
            message = f"divergent barrier: {here} reaches {op.name}, but {away} does not"
            raise KernelError(DIVERGENT, message, op.span)
        self.complete = True


def _gather(op: Op, frame: Frame) -> Teams:
    """The teams of a collective op. On a GPU, one across a workgroup is built on barriers."""
    teams = Teams.of(frame, op.name.split(".")[1])
    if teams.scope == "workgroup":
        teams.require_all(op)
    teams.meet()
    return teams


@runs("kernel.workitem.id", "kernel.workgroup.id", "kernel.workitem.dispatch.id")
def _position(op: Op, frame: Frame) -> Array:
    grid, axis, items = frame.batch.grid, "xyz".index(op["dimension"]), frame.ids[None]
    groups = items // grid.stride
    position = uniform(0)
    if op.name != "kernel.workitem.id" and grid.counts[axis] > 1:
        shared = groups[0, 0] == groups[0, -1]
        position = coordinate(groups[:, :1] if shared else groups, grid.counts, axis)
    if op.name != "kernel.workgroup.id" and grid.size[axis] > 1:
        local = coordinate(items - groups * grid.stride, grid.size, axis)
        position = position * grid.size[axis] + local
    return position


@runs("kernel.workgroup.size", "kernel.workgroup.count")
def _extent(op: Op, frame: Frame) -> Array:
    grid = frame.batch.grid
    extents = grid.size if op.name.endswith("size") else grid.counts
    return uniform(extents["xyz".index(op["dimension"])])


@runs("kernel.subgroup.id")
def _subgroup_id(op: Op, frame: Frame) -> Array:
    return np.asarray(frame.ids[None] % frame.batch.grid.stride // frame.batch.grid.width)


@runs("kernel.subgroup.lane.id")
def _lane_id(op: Op, frame: Frame) -> Array:
    return frame.ids[None] % frame.batch.grid.width


@runs("kernel.subgroup.size", "kernel.subgroup.count")
def _subgroup_extent(op: Op, frame: Frame) -> Array:
    grid = frame.batch.grid
    return uniform(grid.width if op.name.endswith("size") else grid.stride // grid.width)


@runs("kernel.barrier")
def _barrier(op: Op, frame: Frame) -> None:
    teams = Teams.of(frame, op["scope"])
    teams.require_all(op)
    teams.meet(op["memory_space"])


@runs("kernel.barrier.arrive")
def _arrive(op: Op, frame: Frame) -> Array:
    """Gives the time of arrival: only what came before it is ordered by the wait."""
    Teams.of(frame, op["scope"]).require_all(op)
    return uniform(frame.batch.ordering.now)


@plans("kernel.barrier.wait")
def _wait(op: Op, _: Kernel) -> Step:
    arrival = op["phase"].op
    if arrival is None or arrival.name != "kernel.barrier.arrive":
        raise Unsupported(f"{op.name} on a phase passed through a region is not supported", op.span)

    def step(frame: Frame) -> None:
        teams = Teams.of(frame, arrival["scope"])
        teams.require_all(op)
        time = frame[op["phase"]].item()
        frame.batch.ordering.meet(teams.scope, teams.units, arrival["memory_space"], time)

    return step


def _read_lanes(teams: Teams, values: Array, sources: Array, valid: Array) -> list[Array]:
    """Each work-item's copy of the value in lane `sources`, and whether that lane took part."""
    valid = valid & (sources >= 0) & (sources < teams.span)
    seats = teams.seats - teams.lanes + np.where(valid, sources, teams.lanes)
    valid = valid & teams.active().ravel()[seats]
    seated = teams.spread(values).reshape(len(values), len(teams.units) * teams.span)
    return [seated.take(np.where(valid, seats, teams.seats)[0], axis=1), valid]


@runs("kernel.subgroup.shuffle")
def _shuffle(op: Op, frame: Frame) -> list[Array]:
    teams = _gather(op, frame)
    offset, width = (frame[op[field]].astype(np.int64) for field in ("offset", "width"))
    lanes = teams.lanes[None]
    first = lanes - lanes % np.maximum(width, 1)
    match op["mode"]:
        case "xor":
            sources = lanes ^ offset
        case "up":
            sources = lanes - offset
        case "down":
            sources = lanes + offset
        case _:
            sources = first + offset
    inside = (sources >= first) & (sources < first + width)
    return _read_lanes(teams, frame[op["value"]], sources, inside)


@runs("kernel.subgroup.broadcast", "kernel.subgroup.broadcast.first")
def _broadcast(op: Op, frame: Frame) -> Array:
    teams = _gather(op, frame)
    first = op.name.endswith("first")
    sources = teams.share(teams.active().argmax(axis=2)) if first else frame[op["lane"]]
    return _read_lanes(teams, frame[op["value"]], sources, np.ones((1, 1), bool))[0]


def _clusters(op: Op, seated: Array) -> Array:
    """By element, team, block of clusters, member of the cluster, and cluster in the block."""
    span, stride = seated.shape[2], op.get("cluster_stride", 1)
    stride = min(stride, span)
    size = min(op.get("cluster_size", span), span // stride)
    return seated.reshape(*seated.shape[:2], span // (size * stride), size, stride)


def _prefixes(combine: Function, members: Array) -> Array:
    """The inclusive scan along axis 3."""
    members, reach = members.copy(), 1
    while reach < members.shape[3]:
        members[:, :, :, reach:] = combine(members[:, :, :, :-reach], members[:, :, :, reach:])
        reach *= 2
    return members


@runs("kernel.subgroup.reduce", "kernel.workgroup.reduce")
def _reduce(op: Op, frame: Frame) -> Array:
    teams, scalar = _gather(op, frame), element_of(op.result.type)
    combine = function_of(op["kind"], scalar)
    members = _clusters(op, teams.spread(frame[op["value"]], neutral_of(op["kind"], scalar)))
    totals = members
    while (count := totals.shape[3]) > 1:
        half = count // 2
        folded = combine(totals[:, :, :, :half], totals[:, :, :, half : 2 * half])
        totals = np.concatenate([folded, totals[:, :, :, -1:]], axis=3) if count % 2 else folded
    if members.shape[3] == teams.span:
        return teams.share(totals[:, :, 0, 0, 0])
    return teams.collect(np.broadcast_to(totals, members.shape))


@runs("kernel.subgroup.scan", "kernel.workgroup.scan")
def _scan(op: Op, frame: Frame) -> Array:
    teams, scalar = _gather(op, frame), element_of(op.result.type)
    order = slice(None, None, -1 if op.get("direction") == "reverse" else 1)
    seated = teams.spread(frame[op["value"]], neutral_of(op["kind"], scalar))
    members = _clusters(op, seated)[:, :, :, order]
    if op.get("mode") == "exclusive":
        members = np.roll(members, 1, axis=3)
        members[:, :, :, 0] = identity_of(op["kind"], scalar)
    totals = _prefixes(function_of(op["kind"], scalar), members)
    return teams.collect(totals[:, :, :, order])


def _lane_mask(op: Op, lanes: Array) -> Array:
    """The last axis as the bits of an op's first result."""
    bits = np.uint64(1) << np.arange(lanes.shape[-1], dtype=np.uint64)
    return wrap((lanes * bits).sum(axis=-1), op.results[0].type)


@runs("kernel.subgroup.vote.any", "kernel.subgroup.vote.all", "kernel.subgroup.vote.ballot")
@runs("kernel.workgroup.vote.any", "kernel.workgroup.vote.all", "kernel.workgroup.vote.count")
def _vote(op: Op, frame: Frame) -> Array:
    teams, question = _gather(op, frame), op.name.rpartition(".")[2]
    votes = teams.spread(frame[op["predicate"]], question == "all")
    if question == "ballot":
        return teams.share(_lane_mask(op, votes))
    tally = votes.sum(axis=2)
    if question == "count":
        return teams.share(wrap(tally, op.result.type))
    return teams.share(tally == teams.span if question == "all" else tally > 0)


@runs("kernel.subgroup.active.mask")
def _active_mask(op: Op, frame: Frame) -> Array:
    teams = Teams.of(frame, "subgroup")
    return teams.share(_lane_mask(op, teams.active()))


@runs("kernel.subgroup.match.any", "kernel.subgroup.match.all")
def _match(op: Op, frame: Frame) -> list[Array]:
    teams = _gather(op, frame)
    bits = across(bits_of(frame[op["value"]]), frame.count)
    active = teams.active()[:, teams.rows]
    same = (teams.spread(bits)[:, teams.rows] == bits[..., None]) & active
    if op.name.endswith("any"):
        return [_lane_mask(op, same)]
    agree = (same == active).all(axis=2)
    return [_lane_mask(op, same & agree[..., None]), agree]
