"""Which accesses of one work-item are sure to come before those of another.

An access is recorded as a stamp: the work-item's number above the time. Each op that touches
memory has its own time, which is odd if the op acts for a whole subgroup; 0 is no access at all.
A barrier sets the clock of its subgroup or workgroup, and orders what is stamped earlier there.

Releases and acquires are matched by order alone, whatever address they used. That can miss a race
but never invents one.
"""

from __future__ import annotations

import numpy as np

from treadle.ir.core import Op
from treadle.loom.reference.grid import Grid
from treadle.loom.reference.values import Array
from treadle.support.errors import Unsupported
from treadle.support.lazy import lazy

ITEM_BITS = 32
TIME_BITS = 63 - ITEM_BITS
TIME_MASK = 2**TIME_BITS - 1

# Writes are ordered by a barrier on their memory space. For reads it is enough to have met.
MEETING = "meeting"
_SCOPES = ("subgroup", "workgroup")


class _Handoffs:
    """The releases and acquires whose scope is at least `reach` consecutive work-items.

    Their turns are the time above the work-item's number, the order in which atomics are applied.
    """

    def __init__(self, grid: Grid, reach: int) -> None:
        total = grid.groups * grid.stride
        self.reach = reach
        self.acquired = np.zeros(total, np.int64)
        # For each work-item, subgroup and workgroup: the time before which its accesses have been
        # released, and the turn of its first release.
        self.released = [
            (span, np.zeros(total // span, np.int64), np.zeros(total // span, np.int64))
            for span in (1, grid.width, grid.stride)
        ]

    def cover(self, others: Array, times: Array, items: Array, atomic: bool) -> Array:
        acquired = self.acquired[items]
        # An atomic that the acquirer has seen needs no release: a counter may be reset.
        covered: Array = atomic & (times << ITEM_BITS | others <= acquired)
        for span, horizon, first in self.released:
            covered |= (times < horizon[others // span]) & (first[others // span] <= acquired)
        covered &= (others // self.reach == items // self.reach) & (times <= acquired >> ITEM_BITS)
        return covered


class Ordering:
    """The clocks of one launch."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.ops: list[Op | None] = [None]
        self._clocks: dict[tuple[str, str], Array] = {}
        self._handoffs: dict[int, _Handoffs] = {}

    @property
    def now(self) -> int:
        """A time after every access so far."""
        return 2 * len(self.ops)

    def tick(self, op: Op) -> int:
        """The time of a new access by `op`."""
        time = self.now + op.name.startswith("vector.fragment")
        if time > TIME_MASK:
            raise Unsupported("this launch is too long for the reference device", op.span)
        self.ops.append(op)
        return time

    def op_at(self, stamp: int) -> Op:
        op = self.ops[int(stamp & TIME_MASK) // 2]
        assert op is not None
        return op

    def _clock(self, space: str, scope: str) -> Array:
        if (space, scope) not in self._clocks:
            units = self.grid.groups * self.grid.stride // self.grid.span(scope)
            self._clocks[space, scope] = np.zeros(units, np.int64)
        return self._clocks[space, scope]

    def meet(self, scope: str, units: Array, space: str, time: int) -> None:
        """Subgroups or workgroups wait for members that arrived at `time`, and fence `space`."""
        for fenced in {space, MEETING}:
            clock = self._clock(fenced, scope)
            clock[units] = np.maximum(clock[units], time)
        for handoffs in self._handoffs.values():
            members = handoffs.acquired.reshape(-1, self.grid.span(scope))
            members[units] = members[units].max(axis=1, keepdims=True)

    def unordered(self, earlier: Array, stamps: Array, space: str, atomic: bool = False) -> Array:
        """The positions at which an `earlier` access is not ordered before the one in `stamps`."""
        at = np.flatnonzero((earlier ^ stamps > TIME_MASK) & (earlier & TIME_MASK != 0))
        if not len(at):
            return at
        earlier, stamps = earlier[at], stamps[at]
        others, times, items = earlier >> TIME_BITS, earlier & TIME_MASK, stamps >> TIME_BITS
        width = self.grid.width
        ordered = ((earlier | stamps) & 1 != 0) & (others // width == items // width)
        for scope in _SCOPES:
            if (space, scope) in self._clocks:
                span = self.grid.span(scope)
                clock = self._clocks[space, scope][items // span]
                ordered |= (others // span == items // span) & (times < clock)
        for handoffs in self._handoffs.values():
            ordered |= handoffs.cover(others, times, items, atomic)
        found: Array = at[~ordered]
        return found

    def only_met(self, earlier: int, stamp: int) -> bool:
        """Whether two accesses would be ordered if every barrier fenced every memory space."""
        return not len(self.unordered(np.array([earlier]), np.array([stamp]), MEETING))

    @lazy
    def _observed(self) -> Array:
        """The turn of each workgroup's latest atomic, which a later acquiring fence builds on."""
        return np.zeros(self.grid.groups, np.int64)

    def atomic(self, items: Array, time: int, ordering: str, scope: str) -> None:
        turns = time << ITEM_BITS | items
        self._observed[items // self.grid.stride] = turns
        self._hand_over(items, turns, turns, ordering, scope)

    def fence(self, items: Array, time: int, ordering: str, scope: str) -> None:
        seen = self._observed[items // self.grid.stride]
        self._hand_over(items, time << ITEM_BITS | items, seen, ordering, scope)

    def _hand_over(
        self, items: Array, turns: Array, seen: Array, ordering: str, scope: str
    ) -> None:
        if ordering == "relaxed" or scope == "thread":
            return
        grid = self.grid
        reaches = [grid.width, grid.stride, grid.groups * grid.stride]
        for reach in set(reaches[: _SCOPES.index(scope) + 1 if scope in _SCOPES else 3]):
            if reach not in self._handoffs:
                self._handoffs[reach] = _Handoffs(grid, reach)
            handoffs = self._handoffs[reach]
            if ordering != "release":
                handoffs.acquired[items] = np.maximum(handoffs.acquired[items], seen)
            if ordering != "acquire":
                levels = zip(handoffs.released, (None, *_SCOPES), strict=True)
                for (span, horizon, first), level in levels:
                    units = items // span
                    horizon[units] = self._clock(MEETING, level)[units] if level else self.now
                    first[units[::-1]] = np.where(first[units], first[units], turns)[::-1]
