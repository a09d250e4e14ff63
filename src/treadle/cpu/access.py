"""Checked loads and stores for a chunk of lanes.

The fast path asks, in a few scalar ops, whether every lane's address is in bounds, active or not.
If so a load ignores the mask, and lanes with linear addresses share whole-vector accesses. What is
left, such as the end of a buffer, goes lane by lane through one routine, which also finds faults.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

from treadle.codegen.traits import traits_of
from treadle.cpu.chunk import Chunk
from treadle.cpu.lanes import Linear, Shape, Wide
from treadle.cpu.routines import Transfer, room_for
from treadle.cpu.shuffles import transpose
from treadle.ir.core import Type, Value
from treadle.loom import folds
from treadle.loom.build import shaped, size_of
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.types import BUFFER, I8, I32, I64, INTEGERS, element_of, length_of

_LARGEST_STRIDE = 1 << 30


class Run(NamedTuple):
    """`length` elements at `offset`, which hold the lanes' values at these element positions."""

    offset: Value
    length: int
    lanes: dict[int, int]


def is_scratch(buffer: Shape) -> bool:
    """Whether only this thread can see the buffer."""
    return isinstance(buffer, Value) and buffer.op is not None and buffer.op.name == "buffer.alloca"


class Access:
    """One `item.load` or `item.store` of a value of `type`. `flags` is its per-element mask.

    With no `problem` it needs no check, and unless it is `exact` idle lanes are in bounds too.
    """

    def __init__(
        self,
        chunk: Chunk,
        type: Type,
        shapes: Sequence[Shape],
        flags: Shape | None = None,
        problem: str | None = None,
        exact: bool = False,
    ) -> None:
        self.chunk, self.b = chunk, chunk.b
        *stored, self.buffer, self.start, self.length, self.offset = shapes
        self.value = stored[0] if stored else None
        known = isinstance(flags, Value) and chunk.b.known(flags) == 1
        self.flags = None if known else flags
        self.type, self.problem, self.exact = type, problem, exact
        self.element, self.count = element_of(self.type), length_of(self.type)
        self.size = size_of(self.type)
        self._native = max(self.element.bits, 8) in traits_of(chunk.unit.target).masked_widths

    def run(self) -> list[Shape]:
        chunk = self.chunk
        shapes = (self.buffer, self.start, self.length, self.offset, self.value, self.flags)
        if chunk.width > 1 and all(x is None or isinstance(x, Value) for x in shapes):
            width, chunk.width = chunk.width, 1
            with chunk.masked(None):
                once = self.run()
            chunk.width = width
            return once
        buffer, length, start = self.buffer, self.length, chunk.line(self.start)
        if not (isinstance(buffer, Value) and isinstance(length, Value) and start):
            return self._slowly()
        if self.value is None and self.problem is None and (found := self._indexed(buffer)):
            return found
        if self.exact and chunk.mask:
            return self._carefully()
        offset = chunk.line(self.offset)
        address = self._plus(self.offset, self.start)
        if offset and (line := chunk.line(address)):
            return self._linear(buffer, length, offset, line)
        return self._scattered(buffer, length, chunk.wide(address))

    def _plus(self, x: Shape, y: Shape) -> Shape:
        if isinstance(x, Value) and isinstance(y, Value):
            return self.b.add(x, y)
        return self.chunk.apply("addi", [x, y], I64, {})

    def _result(self, vector: Value) -> list[Shape]:
        return [Wide(vector) if self.chunk.width > 1 else vector]

    def _enabled(self) -> Value | None:
        """Which elements a store writes, or None for all."""
        b, chunk = self.b, self.chunk
        lanes = chunk.mask and b.stretch(chunk.mask, self.count)
        flags = None if self.flags is None else chunk.wide(self.flags)
        return b.both(lanes, flags) if lanes and flags else lanes or flags

    # Addresses that are linear in the lane

    def _linear(self, buffer: Value, length: Value, offset: Linear, address: Linear) -> list[Shape]:
        b, chunk = self.b, self.chunk
        inside = b.constant(1, INTEGERS[1])
        span = b.constant(max(offset.steps) + self.size)
        if self.problem is not None:
            for stride, pattern in offset.terms:
                inside = b.both(inside, b.compare("ult", stride, _LARGEST_STRIDE))
                span = b.add(span, b.mul(stride, max(pattern)))
            inside = b.both(inside, b.compare("ult", offset.base, room_for(b, length, span)))
        runs = self._runs(address)
        if self.problem and not (chunk.mask or self.flags or offset.terms):
            chunk.require_inside(offset.base, span, length, self.problem)  # Both ends are active.
        elif self.value is None:
            return chunk.branch(
                inside, lambda: self._load(buffer, runs), self._carefully, likely=True
            )
        if self.value is None:
            return self._load(buffer, runs)
        value, enabled = chunk.wide(self.value), self._enabled()
        apart = sum(run.length for run in runs) == chunk.width * self.count
        maskable = apart and (is_scratch(buffer) or (self._native and 4 * len(runs) <= chunk.width))

        def whole() -> list[Shape]:
            return self._store(buffer, runs, value, None)

        def some() -> list[Shape]:
            if enabled is None or is_scratch(buffer):
                return self._store(buffer, runs, value, enabled)
            return chunk.branch(
                b.all(enabled), whole, lambda: self._store(buffer, runs, value, enabled)
            )

        if enabled is None or maskable:
            return chunk.branch(inside, some, self._carefully, likely=True)
        return chunk.branch(b.both(inside, b.all(enabled)), whole, self._carefully)

    def _runs(self, address: Linear) -> list[Run]:
        """A load's run may span short gaps and serve several lanes from one place."""
        b, unit = self.b, self.element.bytes
        rows: dict[tuple[int, ...], list[tuple[int, int]]] = {}
        for lane, step in enumerate(address.steps):
            key = tuple(pattern[lane] for _, pattern in address.terms)
            rows.setdefault(key, []).append((step, lane))
        gap = min(3 * self.size, 16 - self.size) if self.value is None and self.size < 16 else 0
        runs: list[Run] = []
        for key, members in rows.items():
            base, first = address.base, None
            for (stride, _), times in zip(address.terms, key, strict=True):
                base = b.add(base, b.mul(stride, times))
            for step, lane in sorted(members):
                if (
                    first is None
                    or (step - first) % unit
                    or step - first > runs[-1].length * unit + gap
                ):
                    runs.append(Run(b.add(base, step), 0, {}))
                    first = step
                position = (step - first) // unit
                runs[-1] = runs[-1]._replace(length=position + self.count)
                runs[-1].lanes[lane] = position
        return runs

    def _load(self, buffer: Value, runs: Sequence[Run]) -> list[Shape]:
        b, starts, done = self.b, {}, 0
        for run in runs:
            starts.update({lane: done + position for lane, position in run.lanes.items()})
            done += run.length
        parts = [b.load(shaped(run.length, self.element), buffer, run.offset) for run in runs]
        picks = [starts[lane] + at for lane in range(len(starts)) for at in range(self.count)]
        side = len(runs)
        if side > 2 and picks == [at % side * side + at // side for at in range(side * side)]:
            return self._result(b.concat(transpose(b, parts)))
        return self._result(b.permute(parts, picks))

    def _store(
        self, buffer: Value, runs: Sequence[Run], value: Value, enabled: Value | None
    ) -> list[Shape]:
        b = self.b
        for run in runs:
            picks = [0] * run.length
            for lane, position in run.lanes.items():
                picks[position : position + self.count] = range(
                    lane * self.count, (lane + 1) * self.count
                )
            part, mask = b.permute([value], picks), enabled and b.permute([enabled], picks)
            if mask and is_scratch(buffer):
                part, mask = b.select(mask, part, b.load(part.type, buffer, run.offset)), None
            b.store(part, buffer, run.offset, mask=mask)
        return []

    # Addresses that only the lanes know

    def _indexed(self, buffer: Value) -> list[Shape] | None:
        """Loads from a base plus 32-bit indices, whose scaling the addressing modes do for free."""
        b, chunk = self.b, self.chunk
        if (
            not isinstance(self.offset, Wide)
            or chunk.width > 16
            or traits_of(chunk.unit.target).gathered_widths
        ):
            return None
        base, scale, vector = b.constant(0), 1, self.offset.vector
        if vector.op and vector.op.kind.lanewise == "addi":
            for one, other in permutations(vector.op.operands):
                if scalar := folds.splatted(one):
                    base, vector = scalar, other
        if vector.op and vector.op.kind.lanewise == "muli" and b.known(vector.op.operands[1]):
            scale, vector = b.known(vector.op.operands[1]) or 1, vector.op.operands[0]
        if not b.facts(vector).fits(32):
            return None
        indices = b.resize(vector, I32)
        if chunk.mask:  # Idle lanes read what the first active one does.
            first = b.constant(0) if chunk.leading is chunk.mask else b.apply("cttzi", chunk.bits())
            indices = b.select(chunk.mask, indices, chunk.wide(chunk.pick(Wide(indices), first)))
        offsets = (b.mul(b.resize(index, I64), scale) for index in self._singly(indices))
        return self._load(
            buffer, [Run(b.add(base, x), self.count, {at: 0}) for at, x in enumerate(offsets)]
        )

    def _singly(self, vector: Value) -> list[Value]:
        """A vector's elements. Loading them again is cheaper than taking a register apart."""
        b, load, ops = self.b, vector.op, self.b.scope.block.ops
        lanes = range(length_of(vector.type))
        if load is None or load.name != "wave.load" or "mask" in load.attrs or load not in ops:
            return [b.slice(vector, at) for at in lanes]
        since = (inner for op in ops[ops.index(load) :] for inner in op.walk())
        if any(
            op.kind.effect == "write" and op.name not in ("wave.fail", "wave.prefetch")
            for op in since
        ):
            return [b.slice(vector, at) for at in lanes]
        element = vector.type.element
        return [
            b.load(element, load["buffer"], b.add(load["offset"], at * element.bytes), again=True)
            for at in lanes
        ]

    def _scattered(self, buffer: Value, length: Value, addresses: Value) -> list[Shape]:
        b, chunk = self.b, self.chunk
        fast = b.constant(1, INTEGERS[1])
        if self.problem is not None:
            room = chunk.wide(room_for(b, length, self.size))
            outside = b.compare("uge", chunk.wide(self.offset), room)
            if b.known(outside) != 0:
                fast = b.negate(b.any(chunk.active(outside)))
                if chunk.mask:  # An active lane fits somewhere, so an idle one fits at the start.
                    addresses = b.select(chunk.mask, addresses, 0)
        if self.value is not None and (enabled := self._enabled()):
            fast = b.both(fast, b.all(enabled))
        word = INTEGERS.get(8 * self.size)

        def load() -> list[Shape]:
            if word is not None:
                type = chunk.wide_type(word)
                words = b.emit("wave.gather", [type], buffer=buffer, offsets=addresses).result
                return self._result(b.bitcast(words, self.element))
            return self._load(buffer, separate())

        def store() -> list[Shape]:
            value = chunk.wide(self.value or addresses)
            if word is None:
                return self._store(buffer, separate(), value, None)
            b.emit("wave.scatter", value=b.bitcast(value, word), buffer=buffer, offsets=addresses)
            return []

        def separate() -> list[Run]:
            return [Run(b.slice(addresses, at), self.count, {at: 0}) for at in range(chunk.width)]

        return chunk.branch(
            fast, load if self.value is None else store, self._carefully, likely=True
        )

    # Only the active lanes may touch memory

    def _carefully(self) -> list[Shape]:
        b, chunk, buffer, line = self.b, self.chunk, self.buffer, self.chunk.line(self.offset)
        adjacent = line and line[1:] == (tuple(range(0, chunk.width * self.size, self.size)), ())
        plain = self.flags is None and self.start is b.constant(0) and isinstance(buffer, Value)
        if not (chunk.mask and plain and (self.exact or (adjacent and self._native))):
            return self._slowly()
        fields: dict[str, Any] = {"buffer": buffer, "mask": self._enabled()}
        if line and adjacent:
            names, fields["offset"] = ("wave.load", "wave.store"), line.base
            self._check_ends(line.base)
        else:
            names, fields["offsets"] = ("wave.gather", "wave.scatter"), chunk.wide(self.offset)
        if self.value is None:
            return self._result(b.emit(names[0], [chunk.wide_type(self.type)], **fields).result)
        b.emit(names[1], value=chunk.wide(self.value), **fields)
        return []

    def _check_ends(self, base: Value) -> None:
        b, bits, length = self.b, self.chunk.bits(), self.length
        if self.problem and isinstance(length, Value):
            lanes = b.apply("cttzi", bits), b.sub(63, b.apply("ctlzi", bits))
            for lane in lanes:
                offset = b.add(base, b.mul(lane, self.size))
                self.chunk.require_inside(offset, self.size, length, self.problem)

    def _table(self, pattern: Sequence[int]) -> Value:
        with self.b.inside(self.b.root):
            contents = struct.pack(f"<{len(pattern)}q", *pattern)
            return self.b.pure("wave.data", BUFFER, contents=contents)

    def _slowly(self) -> list[Shape]:
        b, chunk, zero = self.b, self.chunk, self.b.constant(0)
        line, nothing = chunk.line(self.offset), (0,) * chunk.width
        if line and len(line.terms) <= 1:
            factor, pattern = line.terms[0] if line.terms else (zero, nothing)
            offsets = [line.base, self._table(line.steps), factor, self._table(pattern)]
        else:
            steps = chunk.spill("offsets", chunk.wide(self.offset))
            offsets = [zero, steps, zero, steps]
        buffer, length = self.buffer, self.length
        if isinstance(buffer, Value) and isinstance(length, Value) and self.start is zero:
            memory = [buffer, length if self.problem else b.constant(2**62)]
        else:
            address = b.address(buffer) if isinstance(buffer, Value) else buffer
            table = [chunk.wide(self._plus(address, self.start)), chunk.wide(length)]
            memory = [chunk.spill("buffers", b.concat(table)), zero]
        wide = chunk.wide_type(self.type)
        data = flags = chunk.scratch("data", size_of(wide))
        if self.value is not None:
            b.store(chunk.wide(self.value), data)
        if self.flags is not None:
            flags = chunk.spill("flags", b.resize(chunk.wide(self.flags), I8, signed=False))
        routine = Transfer(
            stores=self.value is not None,
            size=self.element.bytes,
            elements=self.count,
            width=chunk.width,
            masked=self.flags is not None,
            separate=memory[0] is not buffer,
        )
        failed, *details = chunk.call(routine, *memory, *offsets, chunk.bits(), data, flags)
        if message := self.problem:
            b.branch(
                b.compare("ne", failed, 0), lambda: chunk.fail(OUT_OF_BOUNDS, message, *details)
            )
        return self._result(b.load(wide, data)) if self.value is None else []
