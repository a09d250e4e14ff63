"""The bytes behind buffers, and checked loads and stores of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treadle.ir.core import Op
from treadle.loom.failures import OUT_OF_BOUNDS, UNWRITTEN
from treadle.loom.reference.frames import Frame
from treadle.loom.reference.races import READ, WRITE, Shadow, Touch
from treadle.loom.reference.values import UNSIGNED, Array, View, across, bits_of, from_bits
from treadle.loom.reference.watch import Watch
from treadle.loom.types import Scalar
from treadle.support.errors import KernelError
from treadle.support.wording import counted


class Allocation:
    """Bytes that buffers name. `address` is theirs as far as alignment goes.

    Scratch holds `stride` bytes for every `span` work-items of a batch, and marks each byte in
    `written`. Bytes that two work-items could race on have a `shadow`, in which they start at
    `origin`; arguments that overlap share one.
    """

    def __init__(self, name: str, data: Array, address: int) -> None:
        self.name = name
        self.data = data
        self.address = address
        self.space = "global"
        self.stored = False  # Whether it is an argument that the kernel might write to.
        self.shadow: Shadow | None = None
        self.origin = 0
        self.watch: Watch | None = None  # Set in a launch that others may run beside.
        self.span = 0
        self.stride = 0
        self.written: Array | None = None
        self.complete = False  # Whether every byte is known to have been written.
        self.sweep = False  # Whether that is worth finding out.

    def words(self, unit: int) -> Array:
        return self.data[: len(self.data) // unit * unit].view(UNSIGNED[unit])

    def starts(self, frame: Frame, unit: int) -> Array:
        """Where each work-item's own scratch begins, in words of `unit` bytes."""
        if (self, unit) not in frame.starts:
            starts = frame.slots[None] // self.span * (self.stride // unit)
            frame.starts[self, unit] = starts[:, :1] if starts[0, 0] == starts[0, -1] else starts
        return frame.starts[self, unit]


class Place(NamedTuple):
    """Elements of `size` bytes, at `positions` from a view's offset, where `mask` is true."""

    view: View
    size: int
    positions: Array
    mask: Array | None = None


class Part(NamedTuple):
    """The accesses of a place that fall in one allocation, and are known to be in bounds.

    `chosen` selects them from an array with a column per work-item, or is None for all. Elements
    that are not aligned to their size are taken as bytes, along one more axis of `touch.cells`.
    """

    allocation: Allocation
    touch: Touch
    chosen: Array | None
    size: int

    def select(self, values: Array) -> Array:
        """The bits of this part's share of `values`."""
        bits = bits_of(values)
        return (
            bits if self.chosen is None else np.broadcast_to(bits, self.chosen.shape)[self.chosen]
        )

    def read(self) -> Array:
        """The bits of the elements."""
        words: Array = self.allocation.words(self.touch.unit)[self.touch.cells]
        if self.touch.unit == self.size:
            return words
        return np.ascontiguousarray(words).view(UNSIGNED[self.size])[..., 0]

    def record(self, kind: str, change: tuple[Array, Array, Array] | None = None) -> None:
        allocation, touch = self.allocation, self.touch
        if allocation.watch is not None:
            allocation.watch.record(allocation, kind, touch, change)
        if allocation.shadow is not None:
            if allocation.origin:
                touch = touch._replace(cells=touch.cells + allocation.origin // touch.unit)
            allocation.shadow.record(kind, touch, allocation.name, allocation.origin, change)

    def mark_written(self, op: Op, frame: Frame) -> None:
        allocation, unit = self.allocation, self.touch.unit
        if not allocation.data.flags.writeable:
            place = frame.batch.grid.place(self.touch.items.flat[0])
            message = f"{op.name} writes to {allocation.name}, which is read-only{place}"
            raise KernelError(OUT_OF_BOUNDS, message, op.span)
        if allocation.written is not None and not allocation.complete:
            allocation.written.view(UNSIGNED[unit])[self.touch.cells] = 256**unit - 1
            allocation.sweep = True

    def check_written(self, op: Op, frame: Frame) -> None:
        allocation, touch = self.allocation, self.touch
        if allocation.written is None or allocation.complete:
            return
        if allocation.sweep and len(allocation.written) <= 64 * touch.cells.size:
            allocation.complete, allocation.sweep = bool(allocation.written.all()), False
        missing = allocation.written.view(UNSIGNED[touch.unit])[touch.cells] != 256**touch.unit - 1
        if missing.any():
            missing, cells, items = np.broadcast_arrays(missing, touch.cells, touch.items)
            item = items[missing].min()
            byte = cells[missing & (items == item)][0] * touch.unit
            byte += allocation.written[byte : byte + touch.unit].argmin()
            raise KernelError(
                UNWRITTEN,
                f"{op.name} reads unwritten scratch: nothing has stored byte "
                f"{byte % allocation.stride} of {allocation.name}{frame.batch.grid.place(item)}",
                op.span,
            )


def parts(op: Op, frame: Frame, place: Place, time: int) -> Iterator[Part]:
    """Checks a place against its buffers' real bytes, and finds the words that it names."""
    view, size, positions, mask = place
    if not positions.size:
        return
    roots = view.root[0] if view.root.size == 1 else np.unique(view.root)
    for root in roots.tolist():
        allocation = frame.batch.allocations[root]
        chosen = mask
        if len(roots) > 1:
            chosen = view.root == root if mask is None else mask & (view.root == root)
        if allocation.origin % size or (view.offset & size - 1).any():
            unit, cells = 1, positions * size + view.offset
            ends = np.maximum(view.length - size + 1, 0)
        else:
            unit, cells, ends = size, positions, view.length // size
            if view.offset.any():
                cells = cells + view.offset // size
        if ends.size > 1 or bits_of(cells).max() >= ends.item():
            wrong = bits_of(cells) >= bits_of(ends)
            if (wrong := wrong if chosen is None else wrong & chosen).any():
                text = (
                    f"{op.name} is out of bounds: {counted(size, 'byte')} at offset {{}} "
                    f"of {allocation.name}, which has {{}}"
                )
                raise frame.fault(OUT_OF_BOUNDS, op, wrong, text, cells * unit, view.length)
        if allocation.span:
            cells = cells + allocation.starts(frame, unit)
        items = frame.ids
        if chosen is not None:
            cells, items, chosen = np.broadcast_arrays(cells, items, chosen)
            cells, items = cells[chosen], items[chosen]
        if unit != size:
            cells, items = cells[..., None] + np.arange(size), items[..., None]
        if cells.size:
            yield Part(allocation, Touch(cells, unit, items, time), chosen, size)


def load(op: Op, frame: Frame, place: Place, scalar: Scalar) -> Array:
    """The elements at a place, with zero where its mask is false."""
    bits = None
    for part in parts(op, frame, place, frame.batch.ordering.tick(op)):
        part.record(READ)
        part.check_written(op, frame)
        if part.chosen is None:
            return from_bits(part.read(), scalar)
        if bits is None:
            bits = np.zeros(part.chosen.shape, UNSIGNED[place.size])
        bits[part.chosen] = part.read()
    if bits is None:
        bits = np.zeros((len(place.positions), 1), UNSIGNED[place.size])
    return from_bits(bits, scalar)


def store(op: Op, frame: Frame, place: Place, values: Array) -> None:
    frame.batch.changes += 1
    place = place._replace(positions=across(place.positions, frame.count))
    for part in parts(op, frame, place, frame.batch.ordering.tick(op)):
        part.mark_written(op, frame)
        words, cells = part.allocation.words(part.touch.unit), part.touch.cells
        stored = part.select(values)
        if part.touch.unit != part.size:
            stored = stored[..., None].view(np.uint8)
        stored = np.ascontiguousarray(np.broadcast_to(stored, cells.shape))
        before = words[cells]
        words[cells.ravel()] = stored.ravel()
        if part.allocation.shadow is not None:
            part.record(WRITE, (stored, before, words[cells]))
