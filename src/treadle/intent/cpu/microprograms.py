"""The register tile of a product: a few rows by a panel of columns, kept in registers over k."""

from __future__ import annotations

from typing import NamedTuple

from treadle.codegen.target import Target
from treadle.intent.cpu.sizes import ROWS
from treadle.ir.core import Op, Value
from treadle.loom.build import Builder
from treadle.loom.types import BUFFER, I1, I16, I32, I64, Scalar, length_of, vector

_HEIGHTS = (ROWS, 4, 2, 1)
_NAMES = (
    *(f"{matrix}_{part}" for matrix in "abc" for part in ("data", "offset", "stride")),
    *("step", "rows", "panels", "depth", "adds"),
)


def panel_width(element: Scalar, target: Target) -> int:
    """As many columns as leave registers for one row of them and an element of the left side."""
    return (target.registers - 2) // (ROWS + 1) * target.vector_bits // element.bits


class Tile(NamedTuple):
    """Sets or adds to `rows` (up to ROWS) by `panels` panels of C the product of A and B.

    Each matrix is a buffer, an offset and a row stride, and B's panels are `step` bytes apart. With
    `pairs`, an element of A or B is two 16-bit integers, for neighbouring values of k.
    """

    element: Scalar
    pairs: bool

    def build(self, symbol: str, target: Target) -> Op:
        types = *(BUFFER, I64, I64) * 3, I64, I64, I64, I64, I1
        b = Builder([Value(type, name) for type, name in zip(types, _NAMES, strict=True)])
        left, a, lda, right, start, ldb, out, c, ldc, step, rows, panels, depth, adds = (
            b.root.block.args
        )
        element, width = self.element, panel_width(self.element, target)
        lanes = target.vector_bits // element.bits
        type, columns = (
            vector(lanes, element),
            range(0, width * element.bytes, lanes * element.bytes),
        )

        def tile(height: int, first: Value, panel: Value) -> None:
            sources = [b.add(a, b.mul(b.add(first, row), lda)) for row in range(height)]
            corner = b.add(c, b.mul(panel, width * element.bytes))
            lines = [b.add(corner, b.mul(b.add(first, row), ldc)) for row in range(height)]
            cells = [b.add(line, column) for line in lines for column in columns]
            for line in lines:
                for ahead in range(0, width * element.bytes, 64):
                    b.emit(
                        "wave.prefetch",
                        buffer=out,
                        offset=b.add(line, ahead),
                        intent="write",
                        locality="l1",
                    )

            def advance(k: Value, *sums: Value) -> list[Value]:
                line = b.add(b.add(start, b.mul(panel, step)), b.mul(k, ldb))
                factors = [b.load(type, right, b.add(line, column)) for column in columns]
                found: list[Value] = []
                for source in sources:
                    each = b.tile(
                        b.load(element, left, b.add(source, b.mul(k, element.bytes))), lanes
                    )
                    found += [
                        self._add(b, each, y, sums[len(found) + at]) for at, y in enumerate(factors)
                    ]
                return found

            sums = b.loop(0, depth, 1, advance, [b.constant(0, type)] * len(cells), unroll=0)
            add = "addf" if element.family == "float" else "addi"

            def added() -> list[Value]:
                return [
                    b.apply(add, b.load(type, out, at), x)
                    for x, at in zip(sums, cells, strict=True)
                ]

            for value, at in zip(b.branch(adds, added, lambda: sums), cells, strict=True):
                b.store(value, out, at)

        done = b.constant(0)
        for height in _HEIGHTS:
            fits = b.compare("sge", b.sub(rows, done), height)
            count = b.select(fits, panels, 0)
            b.loop(
                0,
                count,
                1,
                lambda panel, height=height, done=done: tile(height, done, panel),
                unroll=0,
            )
            done = b.add(done, b.select(fits, height, 0))
        return b.function(symbol, inline_policy="noinline")

    def _add(self, b: Builder, x: Value, y: Value, total: Value) -> Value:
        if not self.pairs:
            return b.apply("fmaf" if self.element.family == "float" else "fmai", x, y, total)
        products = b.mul(*(b.resize(b.bitcast(value, I16), I32) for value in (x, y)))
        halves = (b.slice(products, at, length_of(total.type), 2) for at in (0, 1))
        return b.add(total, b.add(*halves))
