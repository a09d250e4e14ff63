"""Work-item coordinates and collectives, in terms of the few things that a device must supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import inf, nan
from typing import Any

from treadle.ir.core import Op, Value
from treadle.loom.lowering.state import Handler, KernelLowering, plain, registrar
from treadle.loom.types import I1, I32, I64, INTEGERS, Scalar, element_of

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)


class TeamLowering(KernelLowering, ABC):
    """A kernel body's lowering. A `scope` is `subgroup` or `workgroup`.

    `coordinates` has the x, y and z of `workitem.id`, `workgroup.id`, `.size` and `.count`.
    """

    coordinates: dict[str, Sequence[Value]]
    lane: Value
    subgroup: Value
    subgroups: Value

    @property
    def lanes(self) -> int:
        return self.kernel.subgroup_size

    @abstractmethod
    def exchange(self, value: Value, lane: Value) -> Value:
        """That lane's value, if it exists and is active."""

    @abstractmethod
    def reduce(self, value: Value, kind: str, scope: str = "subgroup") -> Value:
        """The active work-items' values, combined."""

    def is_active(self, lane: Value) -> Value:
        return self.exchange(self.b.constant(1, I1), lane)

    def vote(self, predicate: Value, kind: str, scope: str = "subgroup") -> Value:
        return self.reduce(predicate, kind, scope)

    def ballot(self, vote: Value | None = None) -> Value:
        """A bit for each active lane, or for each in which `vote` holds."""
        b, word = self.b, INTEGERS[max(self.lanes, 32)]
        bit = b.apply("shli", b.constant(1, word), b.resize(self.lane, word))
        return self.reduce(bit if vote is None else b.select(vote, bit, 0), "ori")

    def first(self, value: Value) -> Value:
        """The first active lane's value."""
        lane = self.reduce(self.b.resize(self.lane, I32), "minsi")
        return self.exchange(value, self.b.resize(lane, I64))


def identity(kind: str, element: Scalar, visible: bool = False) -> float:
    """What changes nothing under `kind`; if `visible`, what an exclusive scan starts from."""
    top = (1 << element.bits - 1) - 1
    exact = {"addf": -0.0, "minnumf": nan, "maxnumf": nan}
    if kind in exact and not visible:
        return exact[kind]
    return {
        **dict.fromkeys(("muli", "mulf"), 1),
        **dict.fromkeys(("andi", "minui"), -1),
        **dict.fromkeys(("minimumf", "minnumf"), inf),
        **dict.fromkeys(("maximumf", "maxnumf"), -inf),
        "minsi": top,
        "maxsi": -top - 1,
    }.get(kind, 0)


def scope_of(op: Op) -> str:
    return str(op.get("scope", op.name.split(".")[1]))


def cluster_of(op: Op, lanes: int) -> tuple[int, int]:
    """The size and stride of the sets of lanes that a reduction or scan combines."""
    stride = min(op.get("cluster_stride", 1), lanes)
    return min(op.get("cluster_size", lanes), lanes // stride), stride


@handles(*(f"kernel.workgroup.{name}" for name in ("id", "size", "count")), "kernel.workitem.id")
def _coordinate(lower: TeamLowering, op: Op) -> Value:
    return lower.coordinates[op.name.removeprefix("kernel.")]["xyz".index(op["dimension"])]


@handles("kernel.workitem.dispatch.id")
def _global_id(lower: TeamLowering, op: Op) -> Value:
    group, size, item = (
        lower.coordinates[name]["xyz".index(op["dimension"])]
        for name in ("workgroup.id", "workgroup.size", "workitem.id")
    )
    return lower.b.add(lower.b.mul(group, size), item)


@handles(*(f"kernel.subgroup.{name}" for name in ("id", "count", "size", "lane.id")))
def _wave_coordinate(lower: TeamLowering, op: Op) -> Value:
    return {
        "id": lower.subgroup,
        "count": lower.subgroups,
        "size": lower.b.constant(lower.lanes),
        "lane": lower.lane,
    }[op.name.split(".")[2]]


@handles("kernel.barrier.wait")
def _wait(lower: TeamLowering, op: Op) -> None:
    """Everything arrived at `kernel.barrier.arrive`."""


@handles(*(f"kernel.{s}.vote.{name}" for s in ("subgroup", "workgroup") for name in ("any", "all")))
def _vote(lower: TeamLowering, op: Op) -> Value:
    kind = "ori" if op.name.endswith("any") else "andi"
    return lower.vote(lower[op["predicate"]], kind, scope_of(op))


@handles("kernel.workgroup.vote.count")
def _count(lower: TeamLowering, op: Op) -> Value:
    votes = lower.b.resize(lower[op["predicate"]], I32, signed=False)
    return _as_result(lower, op, lower.reduce(votes, "addi", "workgroup"))


def _as_result(lower: TeamLowering, op: Op, value: Value) -> Value:
    return lower.b.resize(value, element_of(plain(op.result.type)), signed=False)


@handles("kernel.subgroup.vote.ballot", "kernel.subgroup.active.mask")
def _mask(lower: TeamLowering, op: Op) -> Value:
    return _as_result(lower, op, lower.ballot(*lower.all(op.operands)))


def _read_lane(lower: TeamLowering, value: Value, lane: Value, exists: Value) -> list[Value]:
    found = lower.exchange(value, lane)
    took_part = lower.b.both(exists, lower.is_active(lane))
    return [lower.b.select(took_part, found, value), took_part]


@handles("kernel.subgroup.shuffle")
def _shuffle(lower: TeamLowering, op: Op) -> list[Value]:
    b, lane = lower.b, lower.lane
    offset, width = (b.resize(lower[op[name]], I64) for name in ("offset", "width"))
    width = b.apply("maxsi", width, 1)
    segment = b.sub(lane, b.apply("remui", lane, width))
    function = {"xor": "xori", "up": "subi", "down": "addi", "index": "addi"}[op["mode"]]
    source = b.apply(function, segment if op["mode"] == "index" else lane, offset)
    exists = b.both(
        b.compare("ult", b.sub(source, segment), width),
        b.compare("ult", source, lower.lanes),
    )
    return _read_lane(lower, lower[op["value"]], source, exists)


@handles("kernel.subgroup.broadcast")
def _broadcast(lower: TeamLowering, op: Op) -> Value:
    lane = lower.b.resize(lower[op["lane"]], I64)
    exists = lower.b.compare("ult", lane, lower.lanes)
    return _read_lane(lower, lower[op["value"]], lane, exists)[0]


@handles("kernel.subgroup.broadcast.first")
def _broadcast_first(lower: TeamLowering, op: Op) -> Value:
    return lower.first(lower[op["value"]])


@handles("kernel.subgroup.match.any", "kernel.subgroup.match.all")
def _match(lower: TeamLowering, op: Op) -> Any:
    b, value = lower.b, lower[op["value"]]
    bits = b.bitcast(value, INTEGERS[element_of(value.type).bits])
    active = b.resize(lower.ballot(), I64, signed=False)
    if op.name.endswith("all"):
        agree = lower.vote(b.all(b.compare("eq", bits, lower.first(bits))), "andi")
        return [_as_result(lower, op, b.select(agree, active, 0)), agree]

    def meet(lane: Value, found: Value) -> list[Value]:
        same = b.all(b.compare("eq", bits, lower.exchange(bits, lane)))
        return [b.either(found, b.apply("shli", b.resize(same, I64, signed=False), lane))]

    (found,) = b.loop(0, lower.lanes, 1, meet, [b.constant(0)])
    return _as_result(lower, op, b.both(found, active))
