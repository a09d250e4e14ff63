"""Atomics for a chunk of lanes, one lane after another.

A workgroup stays on one thread, so its own memory needs only a plain read and write.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle.cpu.access import is_scratch
from treadle.cpu.chunk import Chunk
from treadle.cpu.combining import halve
from treadle.cpu.lanes import Shape, Wide
from treadle.cpu.routines import each_lane
from treadle.ir.core import Op, Type, Value
from treadle.loom.build import Builder
from treadle.loom.failures import MISALIGNED
from treadle.loom.lowering.teams import identity
from treadle.loom.types import BUFFER, I64, INTEGERS

_NOT_COMBINING = ("xchgi", "xchgf", "cmpxchg", "load")


def atomic(
    chunk: Chunk, op: Op, shapes: Sequence[Shape], expected: Shape | None, used: bool
) -> Shape:
    """The old values, if they are `used`."""
    b, type, kind = chunk.b, op.result.type, op["kind"]
    value, *place = shapes
    if chunk.width == 1 or (
        not used and kind not in _NOT_COMBINING and all(isinstance(x, Value) for x in place)
    ):
        combined = "addi" if kind == "subi" else kind
        total = chunk.wide(value)
        if chunk.mask:
            total = b.select(chunk.mask, total, identity(combined, type))
        uniform = [x for x in (*place, expected) if isinstance(x, Value)]
        return _one(chunk, op, halve(b, combined, total, 1), *uniform)

    def reader(at: int, shape: Shape, type: Type) -> Callable[[Value], Value]:
        if isinstance(shape, Value):
            return lambda lane: shape
        vector = chunk.wide(shape)
        inner = (
            vector.op.operands[0] if vector.op and vector.op.kind.lanewise == "extsi" else vector
        )
        cells, element, facts = chunk.spill(f"atomic {at}", inner), inner.type.element, None
        if element.family != "float":
            facts = b.facts(inner)

        def read(lane: Value) -> Value:
            found = b.load(element, cells, b.mul(lane, element.bytes))
            if facts:
                b.bound(found, facts)
            found = found if inner is vector else b.resize(found, vector.type.element)
            return found if found.type == type else b.pointer(found)

        return read

    operands = [*shapes, expected] if expected else shapes
    types = [type, BUFFER, I64, I64, I64, type]
    readers = [reader(at, shape, types[at]) for at, shape in enumerate(operands)]
    olds = chunk.scratch("data", chunk.width * type.bytes)

    def turn(lane: Value) -> None:
        old = _one(chunk, op, *(read(lane) for read in readers))
        if used:
            b.store(old, olds, b.mul(lane, type.bytes))

    each_lane(b, chunk.bits(), chunk.width, turn)
    return Wide(b.load(chunk.wide_type(type), olds))


def _one(chunk: Chunk, op: Op, value: Value, *operands: Value) -> Value:
    b, size = chunk.b, value.type.bytes
    buffer, start, length, offset, *expected = operands
    if problem := op.get("problem"):
        chunk.require_inside(offset, size, length, problem)
    at = b.add(start, offset)
    if b.facts(at).multiple % size or not is_scratch(buffer):
        address = at if is_scratch(buffer) else b.add(b.address(buffer), at)
        message = f"an atomic at byte {{0}} of its buffer is not aligned to {size} bytes"
        misaligned = b.compare("ne", b.apply("andi", address, size - 1), 0)
        b.branch(misaligned, lambda: chunk.fail(MISALIGNED, message, offset))
    if not is_scratch(buffer):
        fields = {
            "kind": op["kind"],
            "ordering": op["ordering"],
            "expected": next(iter(expected), None),
        }
        return b.emit(
            "wave.atomic", [value.type], value=value, buffer=buffer, offset=at, **fields
        ).result
    old = b.load(value.type, buffer, at)
    b.store(_updated(b, op["kind"], old, value, *expected), buffer, at)
    return old


def _updated(b: Builder, kind: str, old: Value, value: Value, *expected: Value) -> Value:
    if kind == "cmpxchg":
        bits = (b.bitcast(x, INTEGERS[value.type.bits]) for x in (old, *expected))
        return b.select(b.compare("eq", *bits), value, old)
    if kind in _NOT_COMBINING:
        return old if kind == "load" else value
    return b.apply(kind, old, value)
