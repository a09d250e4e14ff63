"""Masks that change at most once along a lane, so that one end tells whether they hold anywhere."""

from __future__ import annotations

from treadle.intent.gpu.fragments import Builder, Fragment, Lane


def anywhere(b: Builder, mask: Fragment, lane: Lane) -> Fragment | None:
    """Whether a mask holds somewhere along a lane, if that can be told with no reduction."""
    return _at_end(b, mask, lane, False) or _at_end(b, mask, lane, True)


def _at_end(b: Builder, mask: Fragment, lane: Lane, last: bool) -> Fragment | None:
    """The mask at one end of a lane, if it holds there whenever it holds at all."""
    if lane not in mask.lanes:
        return mask
    function, operands = mask.parts or ("", ())
    if function == "andi":
        x, y = (_at_end(b, each, lane, last) for each in operands)
        return x and y and b.all([x, y])
    if function not in ("slt", "sle", "sgt", "sge"):
        return None
    sides = [b.linear(each) for each in operands]
    slopes = [terms.pop(b.iota(lane), 0) for terms in sides]
    rises = (slopes[0] > slopes[1]) == (function[1] == "g")
    if rises != last or any(lane in term.lanes for terms in sides for term in terms):
        return None
    end = (lane.size - 1) * last
    left, right = (b.add(b.total(x), n * end) for x, n in zip(sides, slopes, strict=True))
    return b.compare(function, left, right)
