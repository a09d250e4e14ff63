"""The state of a running kernel, and the table of what each op does to it.

A batch of whole workgroups runs in lock-step. A branch that only some work-items take runs in a
frame of just those, so no op ever sees an inactive one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.ir.core import Op, Value
from treadle.loom.kernel import Kernel
from treadle.loom.reference.grid import Grid
from treadle.loom.reference.values import Array, take, uniform
from treadle.support.errors import KernelError
from treadle.support.lazy import lazy

if TYPE_CHECKING:
    from treadle.loom.reference.collectives import Teams
    from treadle.loom.reference.ordering import Ordering
    from treadle.loom.reference.storage import Allocation


class Batch:
    """Consecutive workgroups that run together. `ordering` lasts for the whole launch."""

    def __init__(
        self, ordering: Ordering, groups: range, allocations: Sequence[Allocation]
    ) -> None:
        self.ordering = ordering
        self.grid: Grid = ordering.grid
        self.first = groups.start * self.grid.stride
        self.allocations = list(allocations)
        self.roots: dict[Op, int] = {}  # What each `buffer.alloca` and `wave.data` made.
        self.unaliased: set[int] = set()
        self.changes = 0  # How many ops may have altered memory.
        # By a work-item's number less `first`: whether it exists and has not exited.
        self.alive = np.tile(np.arange(self.grid.stride) < self.grid.items, len(groups))

    def frame(self) -> Frame:
        """An empty frame of all the work-items."""
        return Frame(self, np.flatnonzero(self.alive) + self.first)


class Frame(dict[Value, Any]):
    """The values of some work-items, whose ascending numbers are `ids`."""

    def __init__(self, batch: Batch, ids: Array, origin: tuple[Frame, Array] | None = None) -> None:
        self.batch = batch
        self.ids = ids
        self.count = len(ids)
        self.origin = origin
        self.starts: dict[tuple[Allocation, int], Array] = {}
        self.teams: dict[str, Teams] = {}

    def __missing__(self, value: Value) -> Any:
        assert self.origin, f"{value} is used before it has a value"
        parent, picks = self.origin
        self[value] = found = take(parent[value], picks)
        return found

    def subset(self, picks: Array) -> Frame:
        return Frame(self.batch, self.ids[picks], (self, picks))

    def index(self, entry: int | Value) -> Array:
        """An entry of an index list."""
        found: Array = self[entry] if isinstance(entry, Value) else uniform(entry)
        return found

    @lazy
    def slots(self) -> Array:
        """The work-items' numbers within the batch."""
        return self.ids - self.batch.first

    def fault(self, code: str, op: Op, wrong: Array, text: str, *details: Any) -> KernelError:
        """An error about the first work-item with a true element in `wrong`.

        `text` is a format string that takes that element of each array in `details`.
        """
        wrong, *spread = np.broadcast_arrays(wrong, *details)
        column, row = np.argwhere(wrong.T)[0]
        message = text.format(*(detail[row, column].item() for detail in spread))
        return KernelError(code, message + self.batch.grid.place(self.ids[column]), op.span)


# A step gives a list of its op's results, or else the only one, or None.
Step = Callable[[Frame], Any]
Planner = Callable[[Op, Kernel], Step]
Action = Callable[[Op, Frame], Any]

PLANNERS: dict[str, Planner] = {}


def plans(*names: str) -> Callable[[Planner], Planner]:
    """Registers a function that studies an op once and gives the step that runs it."""

    def register(planner: Planner) -> Planner:
        PLANNERS.update(dict.fromkeys(names, planner))
        return planner

    return register


def runs(*names: str) -> Callable[[Action], Action]:
    """Registers a function that runs an op and needs no preparation."""

    def register(action: Action) -> Action:
        plans(*names)(lambda op, _: partial(action, op))
        return action

    return register
