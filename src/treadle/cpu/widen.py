"""Item form without cuts becomes wave form: each `group.items` runs in chunks of lanes."""

from __future__ import annotations

from treadle.cpu.chunk import Unit
from treadle.cpu.flow import WISHES, Flow
from treadle.cpu.group import GROUP, ITEM, ITEMS, LOCATE, Geometry, Slot
from treadle.cpu.lanes import Shape
from treadle.cpu.widths import choose_width
from treadle.ir.core import Block, Op, Value
from treadle.loom.build import Builder
from treadle.loom.integers import DIVISIONS
from treadle.loom.types import I64


class Widener(Flow):
    def __init__(self, b: Builder, unit: Unit, geometry: Geometry) -> None:
        super().__init__(b, unit)
        self.geometry = geometry
        self._slots: dict[Slot, Value] = {}
        self.handlers |= {ITEMS.name: self._items, LOCATE.name: self._locate}

    def _items(self, op: Op) -> list[Shape]:
        b, body, (first,) = self.b, op.regions[0].entry, self.scalars(op.operands)
        count = b.constant(op["count"])
        local = {*body.args, *(x for inner in op.walk() for x in inner.results)}
        for limit, extra in _limits(body, body.args[0]):
            if self._hoist(limit, local):
                most = b.add(b.apply("minui", *self.scalars([limit]), self.geometry.items), extra)
                count = b.apply("minsi", count, b.sub(most, first))
        fewest = 1 << max(b.facts(count).high - 1, 0).bit_length()
        widest = min(choose_width(body, self.unit.target), op["count"] & -op["count"], fewest)

        def chunk(done: Value) -> None:
            self.wishes = WISHES
            self.block(body, [self.linear(b.add(first, done), range(self.width)) or done])

        def run(width: int) -> None:
            self.width = width
            b.loop(0, count, width, chunk, unroll=0)

        self.best(body, widest, run)
        return []

    def _hoist(self, value: Value, local: set[Value]) -> bool:
        """Computes a value of a piece ahead of it, if that takes only arithmetic on outer ones."""
        if value not in local:
            return True
        op = value.op
        if op is None or op.kind.lanewise in (None, *DIVISIONS):
            return False
        if not all(self._hoist(operand, local) for operand in op.operands):
            return False
        self.shapes[value] = self._op(op)[0]
        local.remove(value)
        return True

    def _locate(self, op: Op) -> list[Shape]:
        slot, (item,), lanes = op["slot"], self._all(op.operands), self.geometry.lanes
        cells, cell = 1, self.b.constant(0)
        index: Shape = cell
        if slot.level == ITEM and slot.shared:
            cells, index = self.geometry.items, item
        elif slot.level == ITEM:
            cells, index = lanes, self._function("andi", [item, self.b.constant(lanes - 1)], I64)
        elif slot.level != GROUP and slot.shared:
            cells = self.geometry.items // lanes
            index = self._function("divui", [item, self.b.constant(lanes)], I64)
        if slot not in self._slots:
            self._slots[slot] = self.b.allocate(cells * slot.size, zeroed=True)
        return [self._slots[slot], self._function("muli", [index, self.b.constant(slot.size)], I64)]


def _limits(block: Block, item: Value) -> list[tuple[Value, int]]:
    """Values that, plus a number, no item reaches that does anything in `block`."""
    acting = [op for op in block.ops if op.regions or op.kind.effect == "write"]
    if len(acting) != 1 or acting[0].name != "scf.if" or len(acting[0].regions[1].entry.ops) > 1:
        return []
    found, test = _limits(acting[0].regions[0].entry, item), acting[0]["condition"].op
    if test is not None and test.kind.lanewise == "cmpi" and test.operands[0] is item:
        limit, relation = test.operands[1], test["predicate"][-2:]
        if relation in ("lt", "le", "eq"):
            found.append((limit, int(relation != "lt")))
    return found
