"""Tile sizes, as arithmetic on the extents, so that a new shape compiles nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.classes import Class, Group
from treadle.intent.cpu.vectorize import most
from treadle.ir.core import Value
from treadle.loom.build import Builder

ROWS = 6  # Of a product's register tile.
SLICE = 96  # Of a fold over products.
_RUN = 64  # Tiles along the lanes are whole multiples of the widest vector.


def quotient(b: Builder, total: Value, size: Value | int, function: str = "divui") -> Value:
    """A division that is marked as `safe`, and so may move to where it was not asked for."""
    size = b.apply("maxsi", size, 1) if isinstance(size, Value) else size
    return b.apply(function, total, size, safe=True)


def ceiling(b: Builder, total: Value, size: Value | int) -> Value:
    return quotient(b, b.sub(b.add(total, size), 1), size)


def _clamp(b: Builder, value: Value, low: int, high: Value | int) -> Value:
    return b.apply("maxsi", b.apply("minsi", value, high), low)


def evenly(b: Builder, extent: Value, parts: Value, unit: int) -> Value:
    """The least multiple of `unit` of which `parts` cover an extent."""
    return b.apply("maxsi", b.mul(ceiling(b, ceiling(b, extent, parts), unit), unit), unit)


class Sizer:
    """`keeps` says whether a tile has buffers of its own, which should stay in the cache."""

    def __init__(
        self,
        b: Builder,
        group: Group,
        classes: Sequence[Class],
        keeps: bool,
        config: Mapping[str, int],
        capabilities: cpu.Capabilities,
    ) -> None:
        self.b = b
        self.group = group
        self.classes = classes
        self.keeps = keeps
        self.config = config
        # Wider vectors multiply faster than they pack, so more rows must share what is packed.
        self.rows = 144 * max(capabilities.vector_bits // 256, 1)

    def sizes(
        self, extents: Sequence[Value], outer: Sequence[Value], threads: Value
    ) -> list[Value]:
        """`outer` has the counts of the tasks around these, which also keep threads busy."""
        b = self.b
        wanted = b.select(
            b.compare("eq", threads, 1), 1, b.mul(threads, self.config.get("tasks", 4))
        )
        around = reduce(b.mul, outer, b.constant(1))
        if any(statement.kind is cpu.PRODUCT for statement in self.group.statements):
            worth = b.apply("shrui", reduce(b.mul, [*extents, around], self._work()), 16)
            wanted, fewest = (ceiling(b, _clamp(b, worth, 1, n), around) for n in (wanted, threads))
            return self._for_products(extents, wanted, fewest)
        return self._for_passes(extents, ceiling(b, wanted, around))

    def _work(self) -> Value:
        """The most points that a statement has for each point of the classes."""
        b, found = self.b, []
        for op in self.group.statements:
            cut = {picks[op] for picks in self.classes}
            others = [extent for axis, extent in enumerate(op["extents"]) if axis not in cut]
            sizes = [b.constant(most(n) or _RUN) if n in self.group.hidden else n for n in others]
            found.append(reduce(b.mul, sizes, b.constant(1)))
        return reduce(lambda x, y: b.apply("maxsi", x, y), found, b.constant(1))

    def _for_passes(self, extents: Sequence[Value], wanted: Value) -> list[Value]:
        b, statements = self.b, self.group.statements
        passes = self.keeps or len(statements) > 1
        room = b.constant(self.config.get("block", 2048 if passes else 8192))
        room, sizes = quotient(b, room, self._work()), []
        crossed = any("across" in op.attrs for op in statements)
        for picks, extent in reversed(list(zip(self.classes, extents, strict=True))):
            lanes = [op for op in statements if picks[op] == op.get("lanes", -1)]
            if crossed and (lanes or any(picks[op] == op.get("across", -1) for op in statements)):
                size = b.constant(self.config.get("square", 128))
            elif any(op.kind is not cpu.MAP for op in lanes):  # Rows stream past a long tile.
                size = evenly(b, extent, b.apply("maxsi", wanted, ceiling(b, extent, 1024)), _RUN)
                size = b.apply("maxsi", size, 2 * _RUN)
            elif any(len(op["extents"]) == self._rank() for op in lanes):
                size = evenly(b, extent, ceiling(b, extent, b.apply("maxsi", room, 4 * _RUN)), _RUN)
            else:
                unit = statements[0].get("together", 1)
                size = b.apply("maxsi", b.apply("andi", room, -unit), unit)
            room = quotient(b, room, b.apply("minsi", size, extent))
            sizes.append(size)
        return sizes[::-1]

    def _rank(self) -> int:
        return max(len(op["extents"]) for op in self.group.statements)

    def _for_products(self, extents: Sequence[Value], wanted: Value, fewest: Value) -> list[Value]:
        """Columns divide first, since tiles of rows each pack the same columns again."""
        b, products = self.b, [op for op in self.group.statements if op.kind is cpu.PRODUCT]

        def role(picks: Class) -> str:
            axis = picks[products[0]] or 0
            name = products[0]["roles"][axis]
            return str(name) if name not in products[0]["roles"][axis + 1 :] else "outer " + name

        sizes: dict[int, Value] = {}
        inner = next((at for at, picks in enumerate(self.classes) if role(picks) == "n"), -1)
        order = ["parallel", "outer parallel", "n", "outer n", "outer m", "m"]
        for at in sorted(range(len(extents)), key=lambda at: order.index(role(self.classes[at]))):
            name, extent = role(self.classes[at]), extents[at]
            if name == "n":
                parts = _clamp(b, wanted, 1, b.apply("divui", extent, 128))
                limit = self.config.get("columns", 512) if self.keeps else 1 << 20
                size = evenly(b, extent, b.apply("maxsi", parts, ceiling(b, extent, limit)), _RUN)
            elif name == "outer n" and not self.keeps:  # Enough lines to fill several panels.
                columns = b.apply("shrui", b.mul(extent, sizes.get(inner, b.constant(_RUN))), 8)
                size = evenly(b, extent, _clamp(b, wanted, 1, b.apply("maxsi", columns, fewest)), 1)
            elif name == "m":  # Short tiles only to give every thread one.
                short = b.apply("minsi", quotient(b, extent, 4 * ROWS), fewest)
                parts = _clamp(
                    b, wanted, 1, b.apply("maxsi", quotient(b, extent, 16 * ROWS), short)
                )
                limit = self.config.get("rows", self.rows) if self.keeps else 1 << 20
                size = evenly(b, extent, b.apply("maxsi", parts, ceiling(b, extent, limit)), ROWS)
                if any(
                    op.kind is cpu.HOLDS for op in self.group.statements
                ):  # Keep to the diagonal.
                    size = b.apply("minsi", size, self.config.get("rows", SLICE))
            else:
                size = evenly(b, extent, extent if self.keeps else wanted, 1)
            sizes[at], parts = size, ceiling(b, extent, size)
            wanted, fewest = ceiling(b, wanted, parts), ceiling(b, fewest, parts)
        return [sizes[at] for at in range(len(extents))]
