"""The ops that make buffers, and those that work on their plain bytes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from treadle.ir.core import Op
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.reference.frames import Frame, runs
from treadle.loom.reference.races import Shadow
from treadle.loom.reference.storage import Allocation, Place, load, store
from treadle.loom.reference.values import Array, Buffer, View, across, bits_of, uniform, wrap
from treadle.loom.reference.vectors import regroup
from treadle.loom.types import I8, I32
from treadle.support.errors import Unsupported

_MOST_SCRATCH = 2**32  # Bytes that one `buffer.alloca` may take for a batch.
_CHUNK = 2**20  # Bytes that a fill or comparison handles at once, over all work-items.


def _adopt(op: Op, frame: Frame, allocation: Allocation) -> None:
    frame.batch.roots[op] = len(frame.batch.allocations)
    frame.batch.allocations.append(allocation)


@runs("wave.data")
def _data(op: Op, frame: Frame) -> Buffer:
    if op not in frame.batch.roots:
        _adopt(op, frame, Allocation("read-only data", np.frombuffer(op["contents"], np.uint8), 0))
    return Buffer(uniform(frame.batch.roots[op]), uniform(len(op["contents"])))


@runs("buffer.alloca")
def _alloca(op: Op, frame: Frame) -> Buffer:
    batch, length, space = frame.batch, frame[op["byte_length"]], op["memory_space"]
    if space not in ("workgroup", "private"):
        raise Unsupported(f"buffer.alloca<{space}> in a kernel is not supported", op.span)
    span = batch.grid.stride if space == "workgroup" else 1
    longest = int(bits_of(length).max())
    stride = max(-(-longest // 8) * 8, 8)
    known = batch.allocations[batch.roots[op]] if op in batch.roots else None
    if known is None or known.stride < stride:
        total = len(batch.alive) // span * stride
        if total > _MOST_SCRATCH:
            raise Unsupported(f"buffer.alloca of {longest} bytes is too large", op.span)
        name = f"%{op.result.name}" if op.result.name else "scratch"
        known = Allocation(name, np.zeros(total, np.uint8), op["base_alignment"])
        known.span, known.stride, known.written = span, stride, np.zeros(total, np.uint8)
        known.space = space
        if space == "workgroup":
            known.shadow = Shadow(batch.ordering, total, space, stride)
        _adopt(op, frame, known)
    assert known.written is not None
    # Padding counts as written, so that scratch which the kernel fills is seen to be complete.
    marks = known.written.reshape(-1, known.stride)
    owners = np.unique(frame.slots // span)
    marks[owners, :longest], marks[owners, longest:] = 0, 255
    known.complete = False
    return Buffer(uniform(batch.roots[op]), length)


@runs("buffer.length")
def _length(op: Op, frame: Frame) -> Array:
    length: Array = frame[op["buffer"]].length
    return length


@runs("buffer.pack")
def _pack(op: Op, frame: Frame) -> list[Array]:
    end, offsets = uniform(0), []
    for alignment, length in zip(op["alignments"], op["lengths"], strict=True):
        offsets.append(end + (-end) % alignment)
        end = offsets[-1] + frame[length]
    return [end + (-end) % max(op["alignments"], default=1), *offsets]


@runs("buffer.fence")
def _fence(op: Op, frame: Frame) -> None:
    ordering = frame.batch.ordering
    ordering.fence(frame.ids, ordering.tick(op), op["ordering"], op["scope"])


def _bytes(buffer: Buffer, offset: Array) -> View:
    return View(*buffer, offset, buffer.length, uniform(1))


def _byte(op: Op, frame: Frame, field: str) -> Place:
    return Place(_bytes(frame[op[field]], frame[op["byte_offset"]]), 1, uniform(0))


@runs("buffer.load.i8.u")
def _load_byte(op: Op, frame: Frame) -> Array:
    return wrap(bits_of(load(op, frame, _byte(op, frame, "source"), I8)), I32)


@runs("buffer.store.i8")
def _store_byte(op: Op, frame: Frame) -> None:
    store(op, frame, _byte(op, frame, "target"), wrap(frame[op["value"]], I8))


def _ranges(op: Op, frame: Frame, field: str) -> Iterator[Place]:
    """The bytes of the buffer `field` that an op covers, a bounded number at a time."""
    buffer, offset = frame[op[field]], frame[op[f"{field}_offset"]]
    length = frame[op["byte_length"]]
    wrong = (length != 0) & ((offset < 0) | (length < 0) | (length > buffer.length - offset))
    if wrong.any():
        text = (
            f"{op.name} is out of bounds: {{}} bytes at offset {{}} of {op[field]}, which has {{}}"
        )
        raise frame.fault(OUT_OF_BOUNDS, op, wrong, text, length, offset, buffer.length)
    longest, rows = int(length.max()), max(_CHUNK // frame.count, 1)
    for start in range(0, longest, rows):
        positions = np.arange(start, min(start + rows, longest))[:, None]
        mask = None if length.size == 1 else positions < length
        yield Place(_bytes(buffer, offset), 1, positions, mask)


@runs("buffer.copy")
def _copy(op: Op, frame: Frame) -> None:
    chunks = [load(op, frame, place, I8) for place in _ranges(op, frame, "source")]
    for place, chunk in zip(_ranges(op, frame, "target"), chunks, strict=True):
        store(op, frame, place, chunk)


@runs("buffer.fill")
def _fill(op: Op, frame: Frame) -> None:
    value = frame[op["pattern"]]
    pattern = regroup(bits_of(value), 8 * value.itemsize, 8)
    for place in _ranges(op, frame, "target"):
        store(op, frame, place, pattern[place.positions[:, 0] % len(pattern)])


@runs("buffer.compare")
def _compare(op: Op, frame: Frame) -> Array:
    order = np.zeros((1, frame.count), np.int32)
    for places in zip(_ranges(op, frame, "lhs"), _ranges(op, frame, "rhs"), strict=True):
        lhs, rhs = (bits_of(load(op, frame, place, I8)).astype(np.int32) for place in places)
        signs = across(np.sign(lhs - rhs), frame.count)
        first = np.take_along_axis(signs, (signs != 0).argmax(axis=0)[None], axis=0)
        order = np.where(order == 0, first, order)
    return order
