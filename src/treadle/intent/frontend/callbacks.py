"""Regions made from the helpers that intrinsics are given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.mistakes import EFFECT
from treadle.intent.frontend.tensors import conform
from treadle.intent.frontend.values import Callback, Typed, each
from treadle.intent.kir import ops
from treadle.ir.core import Region
from treadle.loom.types import Shaped
from treadle.support.errors import SourceError


def arguments(b: Builder, model: Any) -> Any:
    """A tree like `model` of new arguments of the current block."""
    return each(lambda leaf: Typed(b.argument(leaf.value.type), leaf.dtype), model)


def call_pure(b: Builder, callback: Callback, *items: Any) -> Any:
    """Calls a helper that must write nothing."""
    done = len(b.scope.block.ops)
    result = callback.call(*items)
    for op in (inner for outer in b.scope.block.ops[done:] for inner in outer.walk()):
        if op.kind in (ops.STORE, ops.SCATTER, ops.ATOMIC):
            message = f"'{callback.role}' may run any number of times, so it cannot write to memory"
            raise SourceError(EFFECT, message, op.span, [("it is used here", b.span)])
    return result


def combined(b: Builder, combine: Callback, model: Any, *items: Any) -> Any:
    """The values of a helper's result, which must be like `model`."""
    return conform(b, call_pure(b, combine, *items), model, f"the result of '{combine.role}'")


def combining_region(
    b: Builder, combine: Callback, model: Any, extra: Sequence[Any] = ()
) -> Region:
    """A region that takes two trees like `model`, and yields a third."""
    with b.inside():
        lhs, rhs = arguments(b, model), arguments(b, model)
        return b.close(combined(b, combine, model, lhs, rhs, *extra))


def scalar_region(
    b: Builder, combine: Callback, model: Any, extra: Sequence[Any] = ()
) -> Region | None:
    """As `combining_region`, for a tree of scalars. None if it needs more than scalar ops."""
    region = combining_region(b, combine, model, extra)
    for op in region.entry.ops:
        shaped = any(isinstance(value.type, Shaped) for value in (*op.operands, *op.results))
        if shaped or op.regions or op.kind is ops.CHECK:
            return None
    return region
