"""Where the code between cuts goes, and how a value gets from one such piece to another.

Code runs once per group, once per wave inside a loop over waves, or once per item inside `ITEMS`.
Those loops open when needed and close at the next wider cut. Index arithmetic is redone wherever
it is wanted, which keeps addresses transparent. Any other value is saved where it was made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from treadle.cpu.group import GROUP, ITEM, ITEM_ID, ITEMS, LOCATE, WAVE, Geometry, Slot
from treadle.cpu.levels import Levels
from treadle.ir.core import Op, Region, Type, Value
from treadle.ir.rewrite import captures, clone
from treadle.loom import folds
from treadle.loom.build import Builder, Scope, shaped, size_of
from treadle.loom.lowering.items import LOAD, STORE
from treadle.loom.types import BUFFER, I1, I8, I64, element_of, length_of

_REDONE_DEPTH = 48


class Guard(NamedTuple):
    """Only the items for which `condition` is `truth` are active."""

    condition: Value
    truth: bool = True


class Place:
    """A block of the output. `item` is the item that it runs for, or the first of them."""

    def __init__(
        self, scope: Scope, parent: Place | None, level: int, item: Value, wave: object = None
    ) -> None:
        self.scope = scope
        self.parent = parent
        self.level = level
        self.item = item
        self.wave: object = wave or (parent and parent.wave)
        self.values: dict[Any, Any] = {}


class Pieces:
    """`outer` is the innermost open place that is not per item."""

    def __init__(self, b: Builder, levels: Levels, geometry: Geometry) -> None:
        self.b = b
        self.levels = levels
        self.geometry = geometry
        self.outer = Place(b.root, None, GROUP, b.constant(0))
        self.guards: tuple[Guard, ...] = ()
        self.slots: dict[Value, Slot] = {}
        self.homes: dict[Value, Place] = {}
        self.redone: dict[Value, int] = {}  # With the depth of its expression.
        self.enter_wave: Callable[[], None] = lambda: None
        self._wave_parent: Place | None = None
        self._piece: list[Place] = []
        self._endings: list[tuple[Scope, Value | None]] = []

    # Places

    def region(self, parent: Place, *types: Type, level: int | None = None) -> tuple[Region, Place]:
        """A new block for an op in `parent`. It gets its terminator in `finish`."""
        scope = Scope(parent.scope, [Value(type) for type in types])
        self._endings.append((scope, None))
        if level is None:
            return Region(scope.block), Place(scope, parent, parent.level, parent.item)
        wave = scope if level == WAVE else None
        return Region(scope.block), Place(scope, parent, level, scope.block.args[0], wave)

    def end_with(self, place: Place, condition: Value) -> None:
        self._endings[self._endings.index((place.scope, None))] = place.scope, condition

    def finish(self) -> None:
        for scope, condition in self._endings:
            self.b.close(scope, (), condition)

    def emit(self, place: Place, *args: Any, **fields: Any) -> Op:
        with self.b.inside(place.scope):
            return self.b.emit(*args, **fields)

    def branch(self, place: Place, condition: Value) -> Place:
        region, inner = self.region(place)
        self.emit(place, "scf.if", (), [region, self.region(place)[0]], condition=condition)
        return inner

    def at(self, level: int) -> Place:
        """The place for code that follows everything so far and runs once per `level`."""
        if level < ITEM:
            self._piece = []
        if level == GROUP and self._wave_parent:
            self.outer, self._wave_parent = self._wave_parent, None
        if level > GROUP and self.outer.level == GROUP and self.levels.has_waves:
            self._open_wave()
        if level == ITEM and not self._piece:
            self._open_piece()
        return self._piece[-1] if level == ITEM else self.outer

    def nearest(self, level: int) -> Place:
        """Like `at`, but stays in an open place, even if that runs more often than needed."""
        return self._piece[-1] if self._piece else self.at(max(level, self.outer.level))

    def _open_wave(self) -> None:
        b, self._wave_parent = self.b, self.outer
        region, self.outer = self.region(self.outer, I64, level=WAVE)
        bounds = map(b.constant, (0, self.geometry.items, self.geometry.lanes))
        fields = dict(zip(("lower_bound", "upper_bound", "step"), bounds, strict=True))
        self.emit(self._wave_parent, "scf.for", (), [region], **fields, unroll=0)
        self.enter_wave()

    def _open_piece(self) -> None:
        count = self.geometry.lanes if self.outer.level == WAVE else self.geometry.items
        region, place = self.region(self.outer, I64, level=ITEM)
        self.emit(self.outer, ITEMS, (), [region], first=self.outer.item, count=count)
        self._piece = [place]
        for condition, truth in self.guards:
            with self.b.inside(place.scope):
                value = self.fetch(condition, place)
                place = self.branch(place, value if truth else self.b.negate(value))
            self._piece.append(place)

    @contextmanager
    def within(self, place: Place) -> Iterator[None]:
        """Directs code into a block of an op that was just added to `outer`."""
        saved = self.outer, self._wave_parent
        self.outer, self._wave_parent, self._piece = place, None, []
        yield
        (self.outer, self._wave_parent), self._piece = saved, []

    @contextmanager
    def guarded(self, guard: Guard) -> Iterator[None]:
        self.guards, self._piece = (*self.guards, guard), []
        yield
        self.guards, self._piece = self.guards[:-1], []

    # Values

    def put(self, op: Op) -> None:
        """Copies an op that holds no cut, or notes that it will be redone on demand."""
        used = captures(op)
        if _is_addressing(op):
            depth = 1 + max((self.redone.get(value, 0) for value in used), default=0)
            if depth <= _REDONE_DEPTH:
                self.redone[op.result] = depth
                return
        alone = op.regions or op.kind.effect == "write"
        place = self.nearest(ITEM if alone else self.levels.of([*used, *op.results]))
        self._copy(op, used, place)
        self.homes.update(dict.fromkeys(op.results, place))

    def _copy(self, op: Op, used: Sequence[Value], place: Place) -> None:
        copy = clone(op, {value: self.fetch(value, place) for value in used})
        place.scope.block.ops.append(copy)
        place.values.update(zip(op.results, copy.results, strict=True))

    def define(self, value: Value, made: Value, place: Place) -> None:
        place.values[value], self.homes[value] = made, place

    def fetch(self, value: Value, place: Place) -> Value:
        """`value` as the code at the end of `place` can have it."""
        around: Place | None = place
        while around is not None:
            # A wider place computes an item's value only for its first item.
            reach = around.level == place.level or self.levels[value] <= around.level
            if reach and value in around.values:
                found: Value = around.values[value]
                return found
            around = around.parent
        if value.op is not None and value.op.kind is ITEM_ID:
            return place.item
        if value.op is not None and value in self.redone:
            self._copy(value.op, value.op.operands, place)
        else:
            place.values[value] = self.restore(self.slot_of(value), value.type, place)
        return self.fetch(value, place)

    def slot_of(self, value: Value) -> Slot:
        if value not in self.slots:
            home = self.homes[value]
            self.save(home.values[value], self.variable(value), home)
        return self.slots[value]

    def variable(self, value: Value, level: int | None = None) -> Slot:
        level = self.levels[value] if level is None else level
        slot = self.slots[value] = Slot(level, size_of(value.type))
        return slot

    def assign(
        self, variables: Sequence[Value], sources: Sequence[Value], floor: int = GROUP
    ) -> None:
        """Gives variables their next values all at once, the most varying ones first.

        With a `floor` of WAVE each wave does so, as it must for a loop that it runs by itself.
        """
        moves = [
            (self.slots[variable], source)
            for variable, source in zip(variables, sources, strict=True)
            if variable in self.slots and self.slots[variable] is not self.slots.get(source)
        ]
        floor = floor if self._wave_parent else max(floor, self.outer.level)
        for level in (ITEM, WAVE, GROUP):
            due = [(slot, source) for slot, source in moves if max(slot.level, floor) == level]
            if due:
                place = self.at(level)
                values = [self.fetch(source, place) for _, source in due]
                for (slot, _), value in zip(due, values, strict=True):
                    self.save(value, slot, place)

    def gather(self, value: Value, idle: float) -> Slot:
        """A new slot with each active item's value, and `idle` for the others."""
        slot, place = Slot(ITEM, size_of(value.type)), self.at(ITEM)
        self.save(self.fetch(value, place), slot, place)
        if self.guards:
            start, type = self._piece[0], value.type
            while self._wave_parent and start.parent and start.parent is not self._wave_parent:
                start = start.parent  # Ahead of the test that skips an idle wave.
                type = shaped(self.geometry.lanes * length_of(value.type), element_of(type))
            ops = start.scope.block.ops
            count = len(ops)
            self.save(self.b.constant(idle, type), slot, start)
            ops[:] = ops[count:] + ops[:count]
        return slot

    # Slots

    def locate(self, slot: Slot, place: Place, item: Value | None = None) -> list[Value]:
        slot.users.add(place.wave)
        return self.emit(place, LOCATE, [BUFFER, I64], item=item or place.item, slot=slot).results

    def _cell(self, slot: Slot, place: Place, item: Value | None) -> dict[str, Any]:
        (buffer, offset), zero = self.locate(slot, place, item), self.b.constant(0)
        return {"buffer": buffer, "offset": offset, "start": zero, "length": zero}

    def save(self, value: Value, slot: Slot, place: Place, item: Value | None = None) -> None:
        # Built without sharing: this block may be finished, with later ops already around it.
        if value.type == BUFFER:
            value = self.emit(place, "wave.address", [I64], buffer=value).result
        elif element_of(value.type) is I1:
            type = shaped(length_of(value.type), I8)
            name = "scalar.extui" if type is I8 else "vector.extui"
            constant = folds.elements(value)
            widened = constant and self.b.constant(constant, type)
            value = widened or self.emit(place, name, [type], input=value).result
        self.emit(place, STORE, value=value, **self._cell(slot, place, item))

    def restore(self, slot: Slot, type: Type, place: Place, item: Value | None = None) -> Value:
        """Reads a cell, or as many adjacent ones as `type` spans."""
        flags = type != BUFFER and element_of(type) is I1
        stored = I64 if type == BUFFER else shaped(length_of(type), I8) if flags else type
        value = self.emit(place, LOAD, [stored], **self._cell(slot, place, item)).result
        with self.b.inside(place.scope):
            if type == BUFFER:
                return self.b.pointer(value)
            return self.b.compare("ne", value, 0) if flags else value


def _is_addressing(op: Op) -> bool:
    if op.kind is ITEM_ID or op.name in ("wave.address", "wave.pointer"):
        return True
    if not (op.kind.lanewise or op.name == "scf.select"):
        return False
    types = {value.type for value in (*op.operands, *op.results)}
    return types <= {I1, I64} or (I64 in types and op.kind.lanewise in ("extsi", "extui", "trunci"))
