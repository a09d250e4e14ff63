"""What the interpreter checks between launches: races in a concurrent group, unwritten transients.

A launch inside a concurrent group leaves the ranges of addresses that it touched, for each kind of
access, and those are compared with the ranges of the launches that nothing orders it after.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from treadle.ir.core import Op
from treadle.loom.failures import RACE
from treadle.loom.reference.races import CONFLICTS, WRITE, Touch
from treadle.loom.reference.values import UNSIGNED, Array
from treadle.loom.schedule import Place, aligned, unordered
from treadle.support.errors import KernelError

if TYPE_CHECKING:
    from treadle.loom.reference.storage import Allocation

WATCH: ContextVar[Watch | None] = ContextVar("watch", default=None)
_CHANGE = "changes"  # The writes that left other bytes than they found.


class _Trace(NamedTuple):
    """Touched addresses: each even entry of `edges` opens a range, and the next one ends it."""

    op: Op
    place: Place
    kind: str
    name: str
    address: int
    edges: Array


class Watch:
    """The launches of one run. Each goes inside `launch`, and `run` tells it what they do."""

    def __init__(self) -> None:
        self._traces: list[_Trace] = []
        self._marks: dict[tuple[Allocation, str], Array] = {}
        self._transients: dict[int, Array] = {}  # By address, which bytes have been written.
        self._slabs: list[Array] = []  # Kept, so that nothing else takes their addresses.
        self._is_concurrent = False

    def renew(self, transient: Array) -> None:
        """From now on these bytes are a new transient, with nothing written to it."""
        start = transient.ctypes.data
        self._slabs.append(transient)
        self._transients = {
            address: marks
            for address, marks in self._transients.items()
            if not address - len(transient) < start < address + len(marks) - 8
        }
        self._transients[start] = np.zeros(len(transient) + 8, np.uint8)

    @contextmanager
    def launch(self, op: Op, place: Place) -> Iterator[None]:
        """Raises `KernelError` afterwards if the launch raced with an earlier one."""
        self._traces = [each for each in self._traces if place and each.place[0][0] == place[0][0]]
        self._marks, self._is_concurrent = {}, bool(place)
        token = WATCH.set(self)
        try:
            yield
        finally:
            WATCH.reset(token)
        traces = [
            _Trace(op, place, kind, each.name, each.address, each.address + _edges(marks))
            for (each, kind), marks in self._marks.items()
        ]
        for earlier in self._traces:
            for later in traces if unordered(earlier.place, place) else ():
                _compare(earlier, later)
        self._traces += [each for each in traces if each.kind != _CHANGE]

    def adopt(self, allocation: Allocation) -> None:
        """Takes on a buffer argument of the launch that is starting."""
        allocation.watch = self if self._is_concurrent else None
        size = len(allocation.data)
        for address, marks in self._transients.items():
            if size and 0 <= (start := allocation.address - address) < len(marks) - 8:
                allocation.written = marks[start : start + aligned(size, 8)]
                allocation.stride = size

    def record(
        self, allocation: Allocation, kind: str, touch: Touch, change: tuple[Array, ...] | None
    ) -> None:
        self._mark(allocation, kind, touch.cells, touch.unit)
        if change:
            self._mark(allocation, _CHANGE, touch.cells[change[0] != change[1]], touch.unit)

    def _mark(self, allocation: Allocation, kind: str, cells: Array, unit: int) -> None:
        if (allocation, kind) not in self._marks:
            self._marks[allocation, kind] = np.zeros(aligned(len(allocation.data), 8), np.uint8)
        self._marks[allocation, kind].view(UNSIGNED[unit])[cells] = 256**unit - 1


def _edges(marks: Array) -> Array:
    return np.flatnonzero(np.diff(marks != 0, prepend=False, append=False))


def _compare(earlier: _Trace, later: _Trace) -> None:
    """As within a kernel, it is no race to store again the very bytes that another stored."""
    kind = WRITE if later.kind == _CHANGE else later.kind
    if earlier.kind not in CONFLICTS[kind] or earlier.kind == later.kind == WRITE:
        return
    # Where ranges overlap, one of them starts inside the other.
    shared = np.concatenate(
        [
            one.edges[::2][np.searchsorted(other.edges, one.edges[::2], "right") % 2 == 1]
            for one, other in ((earlier, later), (later, earlier))
        ]
    )
    if len(shared):
        address, first = int(shared.min()), f"@{earlier.op['callee']}"
        message = (
            f"launches in a concurrent group race: @{later.op['callee']} {kind} byte "
            f"{address - later.address} of its {later.name}, and {first} {earlier.kind} it"
        )
        note = (
            f"here {first} has it as byte {address - earlier.address} of its {earlier.name}; "
            "aliasing never orders launches, but a serial group does"
        )
        raise KernelError(RACE, message, later.op.span, [(note, earlier.op.span)])
