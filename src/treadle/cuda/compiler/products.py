"""`vector.mma` in AMD's fragment layouts, which no instruction of NVIDIA's takes.

A lane has one column of the result. It gathers that column of the right factor once, and for each
of its elements a row of the left. The sums are `reference`'s, bit for bit.
"""

from __future__ import annotations

from treadle.gpu.threads import ThreadLowering
from treadle.ir.core import Op, Value
from treadle.loom.fragments import TILE, Layout, layout_of
from treadle.loom.lowering.matrices import counted, spread, sum_type
from treadle.loom.lowering.numbers import convert
from treadle.loom.types import F32, I32


def product(lower: ThreadLowering, op: Op) -> Value:
    b, wide = lower.b, sum_type(op)
    left, right = (layout_of(lower.kernel, role, op[role].type, op) for role in ("lhs", "rhs"))
    layout = layout_of(lower.kernel, "result", op.result.type, op)
    column = _line(lower, lower[op["rhs"]], right, b.apply("remui", lower.lane, TILE))
    first = b.mul(b.apply("divui", lower.lane, TILE), layout.skip)
    count = layout.length // layout.spread

    def next_element(at: Value, totals: Value) -> list[Value]:
        """Finishes the first of the totals, and moves it to the end."""
        row = _line(lower, lower[op["lhs"]], left, b.add(first, b.mul(at, layout.step)))
        total = b.slice(totals, 0)
        if wide is F32:
            for pair in zip(
                *(lower.elements(convert(b, x, F32)) for x in (row, column)), strict=True
            ):
                total = b.apply("fmaf", *pair, total)
        else:
            found = b.constant(0, I32)
            for x, y in zip(
                *(lower.elements(b.bitcast(x, I32)) for x in (row, column)), strict=True
            ):
                found = lower.dot("s8s8", x, y, found) or found
            saturates = "saturate" in op.get("flags", ())
            total = (
                lower.intrinsic("sadd.sat", I32, total, found) if saturates else b.add(total, found)
            )
        return [b.permute([totals, total], range(1, count + 1))]

    init = convert(b, counted(lower, lower[op["init"]], layout), wide)
    (totals,) = b.loop(0, count, 1, next_element, [init], unroll=0)
    return spread(lower, totals, layout, op)


def _line(lower: ThreadLowering, factor: Value, layout: Layout, major: Value) -> Value:
    """A row of an `lhs` or a column of an `rhs`. One that no lane holds is zeros."""
    b, parts = lower.b, []
    for half in range(TILE // layout.length):
        lane = b.add(major, half * TILE)
        zeros = b.constant(0, factor.type)
        parts.append(b.select(lower.is_active(lane), lower.exchange(factor, lane), zeros))
    return b.concat(parts)
