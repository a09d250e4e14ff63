"""The integers that bound domains and give extents.

Two extents are equal only if they are one value, so bounds are rewritten to make that likely. Where
the rewritten bound might differ from the author's, a run-time check says so.
"""

from __future__ import annotations

from typing import Any

from treadle.intent.frontend.arithmetic import cast, integers
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.mistakes import SHAPE, mistake
from treadle.intent.frontend.values import Typed, describe
from treadle.intent.kir import ops
from treadle.ir.core import Value
from treadle.language import dtypes
from treadle.loom.failures import ASSERTION

_DEEPEST = 5
_RING = ("addi", "subi", "muli")


def coordinate(b: Builder, item: Any, what: str) -> Value:
    """One integer, as an `index`."""
    found = integers(b, item, dtypes.index, what)
    if found.shape:
        raise mistake(SHAPE, f"{what} wants a scalar, got {describe(item)}")
    if not isinstance(item, Typed):
        return found.value
    x = Typed(_first_reading(b, item.value, _DEEPEST), item.dtype)
    narrow = cast(b, x, dtypes.index).value
    if narrow is not found.value:
        message = f"{what} reads a bound from an I.In view twice, but it went from {{0}} to {{1}}"
        b.check(b.compare("eq", narrow, found.value), ASSERTION, message, narrow, found.value)
    if x.dtype not in (dtypes.i32, dtypes.i64, dtypes.u64):
        return narrow
    wide = _widened(b, x, _DEEPEST)
    if wide is not narrow and x.dtype.bits < 64:
        message = f"the bound {{0}} of {what} overflows {x.dtype}; compute it as I.index"
        b.check(b.compare("eq", wide, narrow), ASSERTION, message, wide)
    return wide


def _first_reading(b: Builder, value: Value, depth: int) -> Value:
    """An integer, with each load such as `offsets[g]` replaced by the first that is like it."""
    op = value.op
    if op is None or not depth:
        return value
    if op.kind is ops.LOAD and op["source"] in b.inputs and op.get("valid") is None:
        readings = b.inputs[op["source"]]
        for earlier in readings:
            if earlier.op and earlier.op["terms"] == op["terms"] and b.visible(earlier):
                return earlier
        readings.append(value)
    elif op.kind.lanewise in (*_RING, "index_cast", "extsi", "extui", "minsi", "maxsi"):
        operands = [_first_reading(b, operand, depth - 1) for operand in op.operands]
        if operands != list(op.operands):
            return b.apply(op.kind.lanewise, *operands, to=value.type)
    return value


def _widened(b: Builder, x: Typed, depth: int) -> Value:
    """An integer whose sums and products are redone in `index`, so that `a:a + 4` has extent 4."""
    op = x.value.op
    if op and depth and op.kind.lanewise in _RING:
        parts = [_widened(b, Typed(value, x.dtype), depth - 1) for value in op.operands]
        return b.apply(op.kind.lanewise, *parts)
    return cast(b, x, dtypes.index).value
