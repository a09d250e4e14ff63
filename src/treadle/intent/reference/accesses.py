"""Loads, stores, scatters, atomics and buffers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from treadle.intent.analysis.bounds import outside
from treadle.intent.analysis.effects import name_of, needs_written, shape_of, source_of
from treadle.intent.analysis.monoids import only_function
from treadle.intent.kir import ops as kir
from treadle.intent.reference import races
from treadle.intent.reference.frames import Frame, Step, plans, runs
from treadle.intent.reference.memory import Allocation, Memory
from treadle.intent.reference.scalars import region_function
from treadle.intent.reference.values import alike, compact, lifted, spread
from treadle.ir.core import Op, Value
from treadle.loom.failures import OUT_OF_BOUNDS, RACE, UNWRITTEN
from treadle.loom.numbers import dtype_of
from treadle.loom.reference.collisions import Update, chain_of, in_turns
from treadle.loom.reference.lanewise import function_of
from treadle.loom.reference.values import Array, bits_of, from_bits
from treadle.support.errors import KernelError


@runs(kir.BUFFER)
def _buffer(op: Op, frame: Frame) -> list[Array]:
    type = op.result.type
    array = np.zeros((frame.count, *frame.shape(type.shape)), dtype_of(type.element))
    depth = sum(loop.kind is kir.PARALLEL for loop in frame.loops)
    frame.memories[op.result] = Memory(array, True, Allocation([array], depth))
    return [np.arange(frame.count)]


class Access:
    """The elements that an op touches. `index` picks them from an array that has rows.

    With a mask, `index` lists the elements of the true positions; else it broadcasts to `shape`.
    """

    def __init__(self, op: Op, frame: Frame, rows: Array, extents: Sequence[int]) -> None:
        self.op, self.frame = op, frame
        shape = frame.shape(shape_of(op))
        self.valid: Array | None = None
        if 0 in shape:
            self.valid = np.zeros((1, *shape), bool)
        elif op.get("valid"):
            self.valid = lifted(frame.sound(op["valid"]), len(shape) + 1)
        index = [lifted(rows, len(shape) + 1)]
        for axis, (term, extent) in enumerate(zip(op["terms"], extents, strict=True)):
            index.append(at := self._coordinates(term, shape, extent))
            wrong = at.view(np.uint64) >= extent
            if (wrong := wrong if self.valid is None else wrong & self.valid).any():
                message = outside(op, axis, frame.machine.kernel)
                raise frame.fault(OUT_OF_BOUNDS, op, message, wrong, at, extent)
        shared = op.kind is not kir.LOAD or (
            source_of(op) in frame.memories and races.is_shared(frame, self.memory)
        )
        lanes = max(map(len, index if self.valid is None else [*index, self.valid]))
        self.shape = (frame.count if shared else lanes, *shape)
        self.index = tuple(index if self.valid is None else map(self.flat, index))

    def _coordinates(self, term: Value | kir.Range, shape: Sequence[int], extent: int) -> Array:
        frame, axes = self.frame, len(shape) + 1
        if isinstance(term, Value):
            return lifted(compact(frame.sound(term, self.valid)), axes)
        start, step = (lifted(frame.sound(x, self.valid), axes) for x in term[:2])
        length = 1 if 0 in shape else shape[term.axis]
        if self.valid is None and step.all():
            length = min(length, extent + 1)  # A longer range has left the axis by then.
        positions = np.arange(length)
        return np.asarray(start + step * positions.reshape(-1, *[1] * (axes - 2 - term.axis)))

    @property
    def memory(self) -> Memory:
        return self.frame.memories[source_of(self.op)]

    def flat(self, values: Array) -> Array:
        """An entry for each element that is touched."""
        whole = np.broadcast_to(lifted(values, len(self.shape)), self.shape)
        if self.valid is None:
            return whole.ravel()
        return np.asarray(whole[np.broadcast_to(self.valid, self.shape)])

    def listed(self) -> tuple[Array, ...]:
        return tuple(map(self.flat, self.index)) if self.valid is None else self.index

    def lanes(self) -> Array:
        return self.flat(np.arange(self.shape[0]))

    def restored(self, values: Array, fill: Array) -> Array:
        """The inverse of `flat`."""
        if self.valid is None:
            return values.reshape(self.shape)
        values, fill = alike(values, fill)
        whole = np.empty(self.shape, values.dtype)
        valid = np.broadcast_to(self.valid, self.shape)
        whole[valid] = values
        return np.where(valid, whole, lifted(fill, whole.ndim))

    def operand(self, field: str) -> Array:
        return self.flat(self.frame.sound(self.op[field], self.valid))

    def name(self, at: int) -> str:
        place = ", ".join(str(axis[at]) for axis in self.listed()[1:]) or "()"
        return f"element [{place}] of {name_of(source_of(self.op), self.frame.machine.kernel)}"

    def fault(self, code: str, text: str, wrong: Array) -> KernelError:
        at = int(wrong.argmax())
        message = text.format(self.name(at)) + self.frame.place(int(self.lanes()[at]))
        return KernelError(code, message, self.op.span)

    def check(self, kind: str, changed: Sequence[Array] = ()) -> None:
        """Looks for races, and then for elements that are read but were never written."""
        memory, op = self.memory, self.op
        if races.is_shared(self.frame, memory) and 0 not in self.shape:
            cells = memory.first_cells(self.listed())
            races.record(op, self.frame, kind, memory, self.lanes(), cells, self.name, changed)
        if (
            memory.written is not None
            and needs_written(op)
            and not memory.written[self.index].all()
        ):
            wrong = ~memory.written[self.listed()]
            raise self.fault(UNWRITTEN, "{} is read before it is written", wrong)

    def write(self, index: tuple[Array, ...], values: Array) -> None:
        self.memory.bits[index] = bits_of(values)
        if self.memory.written is not None:
            self.memory.written[index] = True

    def elements(self) -> Array:
        """A number for each element touched, which no other element of the view has."""
        return np.asarray(np.ravel_multi_index(self.listed(), self.memory.bits.shape))


def _of_view(op: Op, frame: Frame) -> Access:
    view = source_of(op)
    return Access(op, frame, frame[view], frame.memories[view].bits.shape[1:])


def _fill(op: Op, frame: Frame) -> Array:
    element = source_of(op).type.element
    return frame[op["fill"]] if op.get("fill") else np.zeros(1, dtype_of(element))


@runs(kir.LOAD)
def _load(op: Op, frame: Frame) -> list[Array]:
    source = op["source"]
    if source.type.form == "tensor":
        tensor = frame[source]
        access = Access(op, frame, np.arange(len(tensor)), tensor.shape[1:])
        values = tensor[access.index]
    else:
        access = _of_view(op, frame)
        access.check(races.READ)
        values = from_bits(access.memory.bits[access.index], source.type.element)
    if access.valid is None:
        return [spread(values, access.shape[1:])]
    return [access.restored(values, _fill(op, frame))]


@runs(kir.STORE)
def _store(op: Op, frame: Frame) -> list[Array]:
    access = _of_view(op, frame)
    if 0 in access.shape:
        return []
    memory, index, values = access.memory, access.listed(), access.operand("value")
    ranges = [term for term in op["terms"] if isinstance(term, kir.Range)]
    moving = {term.axis + 1 for term in ranges if frame.sound(term.step).all()}
    if any(n > 1 and axis not in moving for axis, n in enumerate(access.shape) if axis):
        elements, lanes = access.elements(), access.lanes()
        order = np.lexsort((elements, lanes))
        twice = np.zeros(len(order), bool)
        twice[order[1:]] = (np.diff(elements[order]) == 0) & (np.diff(lanes[order]) == 0)
        if twice.any():
            text = "this writes {} more than once; `scatter_reduce` combines such values"
            raise access.fault(RACE, text, twice)
    before = memory.bits[index] if races.is_shared(frame, memory) else None
    access.write(index, values)
    if before is not None:
        bits = bits_of(values)
        access.check(races.WRITE, (before != bits, memory.bits[index] != bits))
    return []


def _update(access: Access, update: Update, chain: Update | None) -> Array:
    """Applies updates in order, and gives what each found."""
    keys, element = access.elements(), source_of(access.op).type.element
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    index = tuple(axis[order[starts]] for axis in access.listed())
    held = from_bits(access.memory.bits[index], element)
    found = in_turns(order, starts, held, update, chain)
    access.write(index, held)
    return found


def _chain(access: Access, kind: str | None, values: Array) -> Update | None:
    if kind not in ("addi", "addf", "muli", "mulf", "minsi", "maxsi", "andi", "ori", "xori"):
        return None
    return chain_of(function_of(kind, source_of(access.op).type.element), values)


@plans(kir.SCATTER)
def _scatter(op: Op) -> Step:
    combine, kind = region_function(op.regions[0]), only_function(op.regions[0])

    def step(frame: Frame) -> list[Array]:
        access = _of_view(op, frame)
        if 0 not in access.shape:
            access.check(races.UPDATE)
            values = access.operand("value")

            def update(old: Array, at: Array) -> Array:
                [frame[op]] = combine(frame, old[None], values[at][None])
                return np.asarray(frame.sound(op)[0])

            _update(access, update, _chain(access, kind, values))
        return []

    return step


@runs(kir.ATOMIC)
def _atomic(op: Op, frame: Frame) -> list[Array]:
    access, kind, element = _of_view(op, frame), op["kind"], op["target"].type.element
    races.synchronize(frame, op["ordering"])
    if 0 in access.shape:
        return [np.zeros(access.shape, dtype_of(element))]
    access.check(races.WATCH if kind == "load" else races.UPDATE)
    if kind == "load":
        found = from_bits(access.memory.bits[access.listed()], element)
        return [access.restored(found, _fill(op, frame))]
    values = access.operand("value")
    expected = bits_of(access.operand("expected")) if kind == "cmpxchg" else None

    def update(old: Array, at: Array) -> Array:
        if expected is not None:
            return np.where(bits_of(old) == expected[at], values[at], old)
        return np.asarray(
            values[at] if "xchg" in kind else function_of(kind, element)(old, values[at])
        )

    return [
        access.restored(_update(access, update, _chain(access, kind, values)), _fill(op, frame))
    ]
