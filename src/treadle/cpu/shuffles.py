"""Shuffle networks that LLVM would not find for itself."""

from __future__ import annotations

from treadle.ir.core import Value
from treadle.loom.build import Builder
from treadle.loom.types import INTEGERS, element_of


def transpose(b: Builder, rows: list[Value]) -> list[Value]:
    """The columns of a square whose side is a power of two.

    Each round interleaves pairs of rows, within 128-bit lanes for as long as that helps, since
    those are the shuffles that every vector unit does in one instruction.
    """
    side, element = len(rows), element_of(rows[0].type)
    rows = [b.bitcast(row, INTEGERS[element.bits]) for row in rows]
    lane = min(side, 128 // element.bits)
    cells = [[(row, column) for column in range(side)] for row in range(side)]
    for run in (1 << bit for bit in range(side.bit_length() - 1)):
        span = max(lane, 2 * run)
        for low in (at for at in range(side) if not at & run):
            pair, labels = [rows[low], rows[low + run]], cells[low] + cells[low + run]
            for at, half in ((low, 0), (low + run, span // 2)):
                picks = [
                    source * side + base + half + start + each
                    for base in range(0, side, span)
                    for start in range(0, span // 2, run)
                    for source in (0, 1)
                    for each in range(run)
                ]
                rows[at], cells[at] = b.permute(pair, picks), [labels[pick] for pick in picks]
    return [
        b.bitcast(rows[at], element) for at in sorted(range(side), key=lambda at: cells[at][0][1])
    ]
