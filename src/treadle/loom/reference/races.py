"""Shadow memory, which finds two accesses to one byte that nothing orders.

The shadow has a cell for each `granule` bytes, and splits its cells when a smaller access comes.
For each kind of access a cell keeps the stamps of the lowest and the highest work-item that no
later access of that kind has made redundant. Subgroups and workgroups are ranges of numbers, so if
any of those work-items is outside a barrier's scope then one of these two is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treadle.loom.failures import RACE
from treadle.loom.reference.ordering import ITEM_BITS, MEETING, TIME_BITS, TIME_MASK, Ordering
from treadle.loom.reference.values import UNSIGNED, Array
from treadle.support.errors import KernelError

_ITEM_MASK = 2**ITEM_BITS - 1 << TIME_BITS
_BACKLOG = 2**22  # How many accesses of one kind may wait to be entered in the shadow.

READ, WRITE, ATOMIC_READ, ATOMIC_WRITE = "reads", "writes", "atomically reads", "atomically updates"
CONFLICTS = {
    READ: (WRITE, ATOMIC_WRITE),
    WRITE: (WRITE, ATOMIC_WRITE, READ, ATOMIC_READ),
    ATOMIC_READ: (WRITE,),
    ATOMIC_WRITE: (WRITE, READ),
}


class Touch(NamedTuple):
    """One op's accesses: `items` touch the `unit` bytes at `cells` * `unit`. The two broadcast."""

    cells: Array
    unit: int
    items: Array
    time: int


class _Witnesses:
    """The accesses of one kind. Most are never needed, so they wait in `backlog` until they are."""

    def __init__(self, space: str) -> None:
        self.space = space
        self.live = False  # Whether any could still be unordered with a later access.
        self.backlog: list[Touch] = []
        self.waiting = 0
        # Row 0 has the work-item's bits inverted, so that both rows keep a maximum.
        self.stamps: Array | None = None


class Shadow:
    """The history of `length` bytes in the memory space `space`.

    If `stride` is given, each workgroup has its own run of that many bytes.
    """

    def __init__(self, ordering: Ordering, length: int, space: str, stride: int = 0) -> None:
        self.ordering = ordering
        self.length = length
        self.space = space
        self.stride = stride
        self.granule = 8
        self.kinds = {
            kind: _Witnesses(MEETING if kind in (READ, ATOMIC_READ) else space)
            for kind in CONFLICTS
        }

    def forget(self, space: str) -> None:
        """All the work-items that can share these bytes have passed a barrier on `space`."""
        for witnesses in self.kinds.values():
            if witnesses.space in (space, MEETING):
                witnesses.live, witnesses.backlog, witnesses.waiting = False, [], 0

    def record(
        self,
        kind: str,
        touch: Touch,
        name: str,
        origin: int,
        change: tuple[Array, Array, Array] | None = None,
    ) -> None:
        """Checks and remembers an access through the buffer `name`, which starts at `origin`.

        For a write, `change` is what was stored, and what its cells held before and after.
        """
        self._split(touch.unit)
        found = self._find_clash(touch, change[0], change[2]) if change else None
        if found is None and any(self.kinds[other].live for other in CONFLICTS[kind]):
            found = self._find_race(kind, touch, change)
        if found is not None:
            raise self._report(kind, *found, name, origin)
        witnesses = self.kinds[kind]
        witnesses.live = True
        witnesses.backlog.append(touch)
        witnesses.waiting += max(touch.cells.size, touch.items.size, 256)
        if witnesses.waiting > _BACKLOG:
            self._settle(witnesses)

    def _split(self, unit: int) -> None:
        if unit >= self.granule:
            return
        ratio, self.granule = self.granule // unit, unit
        for witnesses in self.kinds.values():
            if (coarse := witnesses.stamps) is not None:
                rows, cells = np.nonzero(coarse)  # Untouched pages stay unmapped.
                fine = np.zeros((*coarse.shape, ratio), np.int64)
                fine[rows, cells] = coarse[rows, cells, None]
                witnesses.stamps = fine.reshape(2, -1)

    def _flatten(self, touch: Touch) -> tuple[Array, Array]:
        """A shadow cell and a stamp for each granule that is touched."""
        cells, stamps = np.broadcast_arrays(touch.cells, touch.items << TIME_BITS | touch.time)
        ratio = touch.unit // self.granule
        if ratio > 1:
            return (cells[..., None] * ratio + np.arange(ratio)).ravel(), stamps.repeat(ratio)
        return cells.ravel(), stamps.ravel()

    def _granules(self, words: Array) -> Array:
        return words.ravel().view(UNSIGNED[self.granule])

    def _settle(self, witnesses: _Witnesses) -> tuple[Array, Array]:
        """Enters the backlog, and gives the two rows of stamps."""
        if witnesses.stamps is None:
            witnesses.stamps = np.zeros((2, -(-self.length // self.granule)), np.int64)
        low, high = witnesses.stamps
        for touch in witnesses.backlog:
            cells, stamps = self._flatten(touch)
            entries = [(cells, stamps)]
            if (highest := high[cells]).any():
                for old in (low[cells] ^ _ITEM_MASK, highest):
                    at = self.ordering.unordered(old, stamps, witnesses.space)
                    entries.append((cells[at], old[at]))
                low[cells] = high[cells] = 0
            for cells, stamps in entries:
                np.maximum.at(low, cells, stamps ^ _ITEM_MASK)
                np.maximum.at(high, cells, stamps)
        witnesses.backlog, witnesses.waiting = [], 0
        return low, high

    def _find_clash(
        self, touch: Touch, stored: Array, after: Array
    ) -> tuple[str, int, int, int] | None:
        """Two work-items that stored different bytes in one place with this very op."""
        if np.array_equal(stored, after):
            return None
        cells, stamps = self._flatten(touch)
        order = np.argsort(cells, kind="stable")
        winners = order[np.searchsorted(cells[order], cells, side="right") - 1]
        lost = (self._granules(stored) != self._granules(after)) & (stamps != stamps[winners])
        if not lost.any():
            return None
        at = lost.argmax()
        return WRITE, cells[at], stamps[at], stamps[winners[at]]

    def _find_race(
        self, kind: str, touch: Touch, change: tuple[Array, Array, Array] | None
    ) -> tuple[str, int, int, int] | None:
        """The kind of an earlier access that races with these, its cell, and the two stamps."""
        cells, stamps = self._flatten(touch)
        benign = np.zeros(len(cells), bool)
        for other in CONFLICTS[kind]:
            witnesses = self.kinds[other]
            if not witnesses.live:
                continue
            low, high = self._settle(witnesses)
            highest = high[cells]
            if not highest.any():
                continue
            lowest = low[cells] ^ _ITEM_MASK
            for earlier in [highest] if np.array_equal(lowest, highest) else [lowest, highest]:
                atomic = other in (ATOMIC_READ, ATOMIC_WRITE)
                at = self.ordering.unordered(earlier, stamps, witnesses.space, atomic)
                if len(at) and other == WRITE:
                    if change:  # Storing again what another stored changes nothing.
                        benign[at] = self._granules(change[0])[at] == self._granules(change[1])[at]
                    else:  # Nor does it matter which copy is read, if the reader may have one.
                        own = stamps[at]
                        benign[at] = (lowest[at] < own) & (own <= highest[at] | TIME_MASK)
                at = at[~benign[at]]
                if len(at):
                    return other, cells[at[0]], earlier[at[0]], stamps[at[0]]
        return None

    def _report(
        self, kind: str, other: str, cell: int, earlier: int, stamp: int, name: str, origin: int
    ) -> KernelError:
        ordering = self.ordering
        byte = cell * self.granule % self.stride if self.stride else cell * self.granule - origin
        first, second = (ordering.grid.describe(s >> TIME_BITS) for s in (earlier, stamp))
        message = f"data race on byte {byte} of {name}: {second} {kind} it, and {first} {other} it"
        note = f"{first} {other} it here, and nothing orders the two"
        if ordering.only_met(earlier, stamp):
            note += f"; they meet in between, but not at a kernel.barrier<{self.space}>"
        notes = [(note, ordering.op_at(earlier).span)]
        return KernelError(RACE, message, ordering.op_at(stamp).span, notes)
