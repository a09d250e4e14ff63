"""Coordinates, barriers and collectives, in terms of the few ops of `group`."""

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
from treadle.loom.lowering import teams
from treadle.loom.lowering.control import without
from treadle.loom.lowering.state import Handler, registrar
from treadle.loom.lowering.teams import TeamLowering, cluster_of, scope_of
from treadle.loom.types import I64

HANDLERS = dict(teams.HANDLERS)
handles = registrar(HANDLERS)

_LONG_STRIDE = 2048  # Elements.
_LEVELS = {"workgroup": GROUP, "subgroup": WAVE}


class GroupLowering(TeamLowering):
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
        self.subgroup = b.apply("divui", item, geometry.lanes)
        self.subgroups = b.constant(-(-x * y * z // geometry.lanes))
        self.coordinates = {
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

    def reduce(self, value: Value, kind: str, scope: str = "subgroup") -> Value:
        level = _LEVELS[scope]
        return self.b.emit(REDUCE, [value.type], value=value, kind=kind, level=level).result


def _level(op: Op) -> int:
    return _LEVELS[scope_of(op)]


@handles("kernel.barrier", "kernel.barrier.arrive")
def _barrier(lower: GroupLowering, op: Op) -> Value:
    """A split barrier waits where it arrives, which satisfies the later wait too."""
    if op["memory_space"] not in ("workgroup", "private"):
        lower.b.emit("buffer.fence", scope="device", ordering="acq_rel")
    lower.b.emit(BARRIER, level=_level(op))
    return lower.b.constant(0)


@handles(*(f"kernel.{s}.{name}" for s in ("subgroup", "workgroup") for name in ("reduce", "scan")))
def _combine(lower: GroupLowering, op: Op) -> Value:
    value, lanes = lower[op["value"]], lower.geometry.lanes
    size, stride = cluster_of(op, lanes)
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
