"""Work-item coordinates, barriers and collectives, in terms of the few ops of `group`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle.cpu.group import (
    BARRIER,
    EXCHANGE,
    GROUP,
    ITEM_ID,
    REDUCE,
    SCAN,
    WAVE,
    Geometry,
)
from treadle.ir.core import Op, Value
from treadle.loom.build import Builder
from treadle.loom.integers import Facts
from treadle.loom.kernel import Kernel
from treadle.loom.lowering.control import without
from treadle.loom.lowering.state import Handler, KernelLowering, plain, registrar
from treadle.loom.types import I32, I64, INTEGERS, element_of

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)

_LONG_STRIDE = 2048  # Elements.


class GroupLowering(KernelLowering):
    """A kernel body's lowering. `present` is false for the items that only pad the workgroup."""

    def __init__(
        self,
        b: Builder,
        kernel: Kernel,
        handlers: Mapping[str, Handler],
        geometry: Geometry,
        ids: Sequence[Value],
        counts: Sequence[Value],
    ) -> None:
        item = b.pure(ITEM_ID, I64)
        b.bound(item, Facts(0, geometry.items - 1))
        super().__init__(b, kernel, handlers, item, geometry.items)
        (x, y, z), pitch = geometry.size, geometry.pitch
        column = b.apply("remui", item, pitch)
        self.present = b.both(b.compare("ult", item, pitch * y * z), b.compare("ult", column, x))
        b.learn(self.present)
        row = b.apply("divui", item, pitch)
        self.geometry = geometry
        self.lane = b.apply("remui", item, geometry.lanes)
        self.coordinates: dict[str, Sequence[Value]] = {
            "workitem.id": [column, b.apply("remui", row, y), b.apply("divui", row, y)],
            "workgroup.id": ids,
            "workgroup.count": counts,
            "workgroup.size": self.all(geometry.size),
        }
        self.tiles: dict[Value, Value] = {}  # Fragments that are still at hand as tiles.

    def loop(
        self, first: Value, last: Value, step: Value, body: Callable[..., Any], inits: list[Value]
    ) -> list[Value]:
        """A grid-stride loop goes round once for the whole workgroup, so it walks through memory.

        Left to run a chunk at a time, it would touch a cache line or two in each long stride.
        """
        b, start = self.b, without(self.b, first, self.item)
        long = (b.known(step) or _LONG_STRIDE) >= _LONG_STRIDE and self.items > 1
        if not (start and long and self._is_plain(start, last, step)):
            return b.loop(first, last, step, body, inits)
        if not b.facts(start).plus(Facts(0, self.items)).fits(64):
            return b.loop(first, last, step, body, inits)

        def trip(base: Value, *carried: Value) -> list[Value]:
            due = b.compare("ult", self.item, b.sub(last, base))
            results = b.branch(due, lambda: body(b.add(base, self.item), *carried), lambda: carried)
            b.emit(BARRIER, level=GROUP)
            return results

        return b.loop(start, last, step, trip, inits)

    def _is_plain(self, *values: Value) -> bool:
        """Whether this is the body's top level, and the values are arithmetic on its arguments."""
        pending, seen = list(values), set()
        while pending:
            op = pending.pop().op
            if op is not None and op not in seen and not op.name.endswith(".constant"):
                seen.add(op)
                pending += op.operands
        return self.depth == 1 and all(op.kind.lanewise for op in seen)

    def exchange(self, value: Value, lane: Value) -> Value:
        return self.b.emit(EXCHANGE, [value.type], value=value, lane=lane, level=WAVE).result

    def reduce(self, value: Value, kind: str, level: int = WAVE) -> Value:
        return self.b.emit(REDUCE, [value.type], value=value, kind=kind, level=level).result


def _level(op: Op) -> int:
    return GROUP if op.get("scope", op.name.split(".")[1]) == "workgroup" else WAVE


@handles(*(f"kernel.workgroup.{name}" for name in ("id", "size", "count")), "kernel.workitem.id")
def _coordinate(lower: GroupLowering, op: Op) -> Value:
    return lower.coordinates[op.name.removeprefix("kernel.")]["xyz".index(op["dimension"])]


@handles("kernel.workitem.dispatch.id")
def _global_id(lower: GroupLowering, op: Op) -> Value:
    group, size, item = (
        lower.coordinates[name]["xyz".index(op["dimension"])]
        for name in ("workgroup.id", "workgroup.size", "workitem.id")
    )
    return lower.b.add(lower.b.mul(group, size), item)


@handles(*(f"kernel.subgroup.{name}" for name in ("id", "count", "size", "lane.id")))
def _wave_coordinate(lower: GroupLowering, op: Op) -> Value:
    b, ((x, y, z), lanes, _, _) = lower.b, lower.geometry
    return {
        "id": b.apply("divui", lower.item, lanes),
        "count": b.constant(-(-x * y * z // lanes)),
        "size": b.constant(lanes),
        "lane": lower.lane,
    }[op.name.split(".")[2]]


@handles("kernel.barrier", "kernel.barrier.arrive")
def _barrier(lower: GroupLowering, op: Op) -> Value:
    """A split barrier waits where it arrives, which satisfies the later wait too."""
    if op["memory_space"] not in ("workgroup", "private"):
        lower.b.emit("buffer.fence", scope="device", ordering="acq_rel")
    lower.b.emit(BARRIER, level=_level(op))
    return lower.b.constant(0)


@handles("kernel.barrier.wait")
def _wait(lower: GroupLowering, op: Op) -> None:
    """Everything arrived at `kernel.barrier.arrive`."""


@handles(*(f"kernel.{s}.{name}" for s in ("subgroup", "workgroup") for name in ("reduce", "scan")))
def _combine(lower: GroupLowering, op: Op) -> Value:
    value, lanes = lower[op["value"]], lower.geometry.lanes
    stride = min(op.get("cluster_stride", 1), lanes)
    size = min(op.get("cluster_size", lanes), lanes // stride)
    return lower.b.emit(
        SCAN if op.name.endswith("scan") else REDUCE,
        [value.type],
        value=value,
        kind=op["kind"],
        level=_level(op),
        cluster=(size, stride) if size < lanes else None,
        exclusive=op.get("mode") == "exclusive" or None,
        reverse=op.get("direction") == "reverse" or None,
    ).result


@handles(*(f"kernel.{s}.vote.{name}" for s in ("subgroup", "workgroup") for name in ("any", "all")))
def _vote(lower: GroupLowering, op: Op) -> Value:
    kind = "ori" if op.name.endswith("any") else "andi"
    return lower.reduce(lower[op["predicate"]], kind, _level(op))


@handles("kernel.workgroup.vote.count")
def _count(lower: GroupLowering, op: Op) -> Value:
    count = lower.reduce(lower.b.resize(lower[op["predicate"]], I32, signed=False), "addi", GROUP)
    return _as_result(lower, op, count)


def _as_result(lower: GroupLowering, op: Op, value: Value) -> Value:
    return lower.b.resize(value, element_of(plain(op.result.type)), signed=False)


def _ballot(lower: GroupLowering, vote: Value | None = None) -> Value:
    b, word = lower.b, INTEGERS[max(lower.geometry.lanes, 32)]
    bit = b.apply("shli", b.constant(1, word), b.resize(lower.lane, word))
    return lower.reduce(bit if vote is None else b.select(vote, bit, 0), "ori")


@handles("kernel.subgroup.vote.ballot", "kernel.subgroup.active.mask")
def _mask(lower: GroupLowering, op: Op) -> Value:
    return _as_result(lower, op, _ballot(lower, *lower.all(op.operands)))


def _read_lane(lower: GroupLowering, value: Value, lane: Value, exists: Value) -> list[Value]:
    b = lower.b
    found = lower.exchange(value, lane)
    took_part = b.both(exists, lower.exchange(b.constant(1, exists.type), lane))
    return [b.select(took_part, found, value), took_part]


@handles("kernel.subgroup.shuffle")
def _shuffle(lower: GroupLowering, op: Op) -> list[Value]:
    b, lane = lower.b, lower.lane
    offset, width = (b.resize(lower[op[name]], I64) for name in ("offset", "width"))
    width = b.apply("maxsi", width, 1)
    segment = b.sub(lane, b.apply("remui", lane, width))
    function = {"xor": "xori", "up": "subi", "down": "addi", "index": "addi"}[op["mode"]]
    source = b.apply(function, segment if op["mode"] == "index" else lane, offset)
    exists = b.both(
        b.compare("ult", b.sub(source, segment), width),
        b.compare("ult", source, lower.geometry.lanes),
    )
    return _read_lane(lower, lower[op["value"]], source, exists)


@handles("kernel.subgroup.broadcast")
def _broadcast(lower: GroupLowering, op: Op) -> Value:
    lane = lower.b.resize(lower[op["lane"]], I64)
    exists = lower.b.compare("ult", lane, lower.geometry.lanes)
    return _read_lane(lower, lower[op["value"]], lane, exists)[0]


def _first(lower: GroupLowering, value: Value) -> Value:
    lane = lower.reduce(lower.b.resize(lower.lane, I32), "minsi")
    return lower.exchange(value, lower.b.resize(lane, I64))


@handles("kernel.subgroup.broadcast.first")
def _broadcast_first(lower: GroupLowering, op: Op) -> Value:
    return _first(lower, lower[op["value"]])


@handles("kernel.subgroup.match.any", "kernel.subgroup.match.all")
def _match(lower: GroupLowering, op: Op) -> Any:
    b, value = lower.b, lower[op["value"]]
    bits = b.bitcast(value, INTEGERS[element_of(value.type).bits])
    active = b.resize(_ballot(lower), I64, signed=False)
    if op.name.endswith("all"):
        agree = lower.reduce(b.all(b.compare("eq", bits, _first(lower, bits))), "andi")
        return [_as_result(lower, op, b.select(agree, active, 0)), agree]

    def meet(lane: Value, found: Value) -> list[Value]:
        same = b.all(b.compare("eq", bits, lower.exchange(bits, lane)))
        return [b.either(found, b.apply("shli", b.resize(same, I64, signed=False), lane))]

    (found,) = b.loop(0, lower.geometry.lanes, 1, meet, [b.constant(0)])
    return _as_result(lower, op, b.both(found, active))
