"""The register tile of a product: a few rows by a panel of columns, kept in registers over k.

Every microprogram but `fma` packs neighbouring values of k into 32-bit words, for one of x86's dot
instructions. A row of the left operand then ends with a vector's worth of zeros.

    pairs            two 16-bit integers
    signed_quads     four bytes. The instruction wants one side unsigned and the other signed, so
    unsigned_quads   the right side's top bits are flipped, and a row's sums start that much less.
    bfloat_pairs     two bf16. The instruction flushes subnormals, so operands that could lead to
                     one are unpacked for ordinary multiply-adds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from treadle.codegen.target import Target
from treadle.intent.cpu.ops import MICROPROGRAMS
from treadle.intent.cpu.sizes import ROWS
from treadle.ir.core import Op, Value
from treadle.loom.build import Builder
from treadle.loom.types import BUFFER, I1, I16, I32, I64, Scalar, length_of, vector

TOP_BITS = -0x7F7F7F80  # 0x80808080
# 2^-56. From here up a bf16 is a multiple of 2^-63, and so any sum of products is one of 2^-126.
_LEAST_BFLOAT = (127 - 56) << 7
_HEIGHTS = (ROWS, 4, 2, 1)
_NAMES = (
    *(f"{matrix}_{part}" for matrix in "abc" for part in ("data", "offset", "stride")),
    *("step", "rows", "panels", "depth", "adds", "tiny"),
)


def lanes_of(element: Scalar, target: Target) -> int:
    return target.vector_bits // element.bits


def panel_width(element: Scalar, target: Target) -> int:
    """As many columns as leave registers for one row of them and an element of the left side."""
    return (target.registers - 2) // (ROWS + 1) * lanes_of(element, target)


def has_tiny(
    b: Builder, target: Target, buffer: Value, start: Value, size: Value, rows: Value, pitch: Value
) -> Value:
    """Whether rows of `size` bytes, in whole vectors, hold a bf16 too small for the instruction."""
    type = vector(lanes_of(I16, target), I16)

    def row(at: Value, least: Value) -> list[Value]:
        first = b.add(start, b.mul(at, pitch))

        def trip(done: Value, least: Value) -> list[Value]:
            magnitude = b.apply("andi", b.load(type, buffer, b.add(first, done)), 0x7FFF)
            return [b.apply("minui", least, b.sub(magnitude, 1))]  # Zero wraps to the largest.

        return b.loop(0, size, target.vector_bits // 8, trip, [least], unroll=0)

    (least,) = b.loop(0, rows, 1, row, [b.constant(-1, type)], unroll=0)
    return b.any(b.compare("ult", least, _LEAST_BFLOAT - 1))


class Tile(NamedTuple):
    """Sets or adds to `rows` (up to ROWS) by `panels` panels of C the product of A and B.

    Each matrix is a buffer, an offset and a row stride. B's panels have `width` columns and are
    `step` bytes apart. `depth` counts words, and `tiny` is `has_tiny` of B.
    """

    element: Scalar
    microprogram: str
    width: int

    def build(self, symbol: str, target: Target) -> Op:
        types = *(BUFFER, I64, I64) * 3, I64, I64, I64, I64, I1, I1
        b = Builder([Value(type, name) for type, name in zip(types, _NAMES, strict=True)])
        left, a, lda, right, start, ldb, out, c, ldc, step, rows, panels, depth, adds, tiny = (
            b.root.block.args
        )
        element, width, lanes = self.element, self.width, lanes_of(self.element, target)
        word = element if MICROPROGRAMS[self.microprogram].per_word == 1 else I32
        type, words = vector(lanes, element), vector(lanes, word)
        columns = range(0, width * element.bytes, lanes * element.bytes)
        initial = self._initial(b, lanes, left, a, lda, rows, depth)

        def tile(height: int, first: Value, flushes: bool, panel: Value) -> None:
            numbers = [b.add(first, row) for row in range(height)]
            sources = [b.add(a, b.mul(row, lda)) for row in numbers]
            corner = b.add(c, b.mul(panel, width * element.bytes))
            lines = [b.add(corner, b.mul(row, ldc)) for row in numbers]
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
                factors = [b.load(words, right, b.add(line, column)) for column in columns]
                found: list[Value] = []
                for source in sources:
                    each = b.tile(b.load(word, left, b.add(source, b.mul(k, word.bytes))), lanes)
                    totals = zip(factors, sums[len(found) :], strict=False)
                    found += [self._add(b, total, each, y, flushes) for y, total in totals]
                return found

            starts = [x for x in map(initial, numbers) for _ in columns]
            sums = b.loop(0, depth, 1, advance, starts, unroll=0)
            add = "addf" if element.family == "float" else "addi"

            def added() -> list[Value]:
                return [
                    b.apply(add, b.load(type, out, at), x)
                    for x, at in zip(sums, cells, strict=True)
                ]

            for value, at in zip(b.branch(adds, added, lambda: sums), cells, strict=True):
                b.store(value, out, at)

        def cover(heights: Sequence[int], flushes: bool = False) -> None:
            done = b.constant(0)
            for height in heights:
                fits = b.compare("sge", b.sub(rows, done), height)
                count = b.select(fits, panels, 0)
                b.loop(0, count, 1, partial(tile, height, done, flushes), unroll=0)
                done = b.add(done, b.select(fits, height, 0))

        if self.microprogram == "bfloat_pairs":
            tiny = b.either(tiny, has_tiny(b, target, left, a, b.mul(depth, 4), rows, lda))
            # Unpacking takes the registers of two rows.
            b.branch(tiny, lambda: cover(_HEIGHTS[1:]), lambda: cover(_HEIGHTS, flushes=True))
        else:
            cover(_HEIGHTS)
        return b.function(symbol, inline_policy="noinline")

    def _initial(
        self, b: Builder, lanes: int, left: Value, a: Value, lda: Value, rows: Value, depth: Value
    ) -> Callable[[Value], Value]:
        """What the sums of a row start from."""
        zero = b.constant(0, vector(lanes, self.element))
        if MICROPROGRAMS[self.microprogram].per_word < 4:
            return lambda _: zero
        starts, flips = b.allocate(4 * ROWS), b.constant(TOP_BITS, zero.type)

        def survey(row: Value) -> None:
            def trip(k: Value, total: Value) -> list[Value]:
                some = b.load(zero.type, left, b.add(b.add(a, b.mul(row, lda)), b.mul(k, 4)))
                return [self._add(b, total, some, flips)]

            (total,) = b.loop(0, depth, lanes, trip, [zero], unroll=0)
            while half := length_of(total.type) // 2:
                total = b.add(b.slice(total, 0, half), b.slice(total, half, half))
            b.store(b.sub(0, total), starts, b.mul(row, 4))

        b.loop(0, rows, 1, survey, unroll=0)
        return lambda row: b.tile(b.load(I32, starts, b.mul(row, 4)), lanes)

    def _add(self, b: Builder, total: Value, x: Value, y: Value, flushes: bool = False) -> Value:
        """`total` plus the products of a word of the left side and one of the right."""
        match self.microprogram:
            case "pairs":
                products = b.mul(*(b.resize(b.bitcast(value, I16), I32) for value in (x, y)))
                halves = (b.slice(products, at, length_of(total.type), 2) for at in (0, 1))
                return b.add(total, b.add(*halves))
            case "signed_quads":
                return b.apply("wave.byte_dot", total, y, x)
            case "unsigned_quads":
                return b.apply("wave.byte_dot", total, x, y)
            case "bfloat_pairs":
                return b.apply("wave.bfloat_dot", total, x, y, flushes=flushes)
        return b.apply("fmaf" if self.element.family == "float" else "fmai", x, y, total)
