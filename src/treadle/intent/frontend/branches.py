"""Joins what the two arms of a run-time condition computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from treadle.intent.frontend.builder import Builder, Scope, cannot_fail
from treadle.intent.frontend.mistakes import TYPE, mistake
from treadle.intent.frontend.tensors import broadcast, cast_hint, common_dtype, typed
from treadle.intent.frontend.values import (
    ELEMENTS,
    Domain,
    Memory,
    Typed,
    describe,
    each,
    is_literal,
    is_number,
    is_static,
    options_of,
    shape_of,
    tensor_type,
)
from treadle.ir.core import Op, Value
from treadle.support.errors import SourceError

_MOST_SPECULATED = 24


class Join:
    """Collects pairs of items, one from each arm, and then builds the `scf.if`.

    Arms that hold only a little arithmetic become selects.
    """

    def __init__(self, b: Builder, condition: Value, arms: Sequence[Scope]) -> None:
        self.b = b
        self.condition = condition
        self.arms = arms
        self._yields: dict[Value, list[Value]] = {}  # By the stand-in for each result.
        self._results: dict[Value, Value] = {}

    def merge(self, first: Any, second: Any) -> Any:
        """What one item or the other comes to. Pass it to `result` after `finish`."""
        try:
            return first if first is second else each(self._leaf, first, second)
        except SourceError:
            message = f"is {describe(first)} on one path and {describe(second)} on the other"
            found = {x.dtype for x in (first, second) if isinstance(x, Typed)}
            message += cast_hint(*found) if len(found) > 1 else ""
            raise mistake(TYPE, message) from None

    def alone(self, item: Any, arm: int) -> Any:
        """An item of one arm, for when nothing will look at it after the other."""

        def leaf(x: Any) -> Any:
            if self._outlives(x):
                return x
            if not isinstance(x, Typed):
                raise mistake(TYPE, "is made on only some of the paths to here")
            return self.merge(*(x if at == arm else 0 for at in (0, 1)))

        return each(leaf, item)

    def _outlives(self, x: Any) -> bool:
        if isinstance(x, Domain):
            return x.mapping is None and all(map(self.b.visible, (x.start, x.stop, x.step)))
        return self.b.visible(x.value) if isinstance(x, Typed | Memory) else is_static(x)

    def _leaf(self, x: Any, y: Any) -> Any:
        b = self.b
        if is_literal(x) and is_literal(y):
            if repr(x) == repr(y):
                return x
        elif x is y or (isinstance(x, Typed | Memory | Domain | str) and x == y):
            return x
        if not (is_number(x) and is_number(y)):
            raise mistake(TYPE, "only numbers and tensors can depend on a condition")
        dtype = common_dtype((x, y), "a branch")
        values = []
        for arm, item in zip(self.arms, (x, y), strict=True):
            with b.inside(arm):
                values.append(typed(b, item, dtype).value)
        shape = max(map(shape_of, values), key=len)
        if not all(map(b.visible, shape)):
            raise mistake(TYPE, "a shape depends on the branch")
        for at, arm in enumerate(self.arms):
            with b.inside(arm):
                values[at] = broadcast(b, values[at], shape)
        result = Value(tensor_type(shape, ELEMENTS[dtype]))
        self._yields[result] = values
        return Typed(result, dtype, options_of(x, y))

    def finish(self) -> None:
        b = self.b
        ops = [op for arm in self.arms for op in arm.block.ops]
        scalars = not any(map(shape_of, self._yields))
        if scalars and len(ops) <= _MOST_SPECULATED and all(map(_harmless, ops)):
            for arm in self.arms:
                b.adopt(arm)
            results = [b.select(self.condition, *pair) for pair in self._yields.values()]
        else:
            regions = []
            for at, arm in enumerate(self.arms):
                with b.inside(arm):
                    regions.append(b.close([pair[at] for pair in self._yields.values()]))
            types = [value.type for value in self._yields]
            results = b.emit("scf.if", types, regions, condition=self.condition).results
        self._results = dict(zip(self._yields, results, strict=True))

    def result(self, merged: Any) -> Any:
        def leaf(x: Any) -> Any:
            found = self._results.get(x.value) if isinstance(x, Typed) else None
            return replace(x, value=found) if found else x

        return each(leaf, merged)


def _harmless(op: Op) -> bool:
    """Whether an op may run although its branch is not taken."""
    if op.name == "scf.select":
        return not shape_of(op.result)
    return cannot_fail(op.kind.lanewise, op.operands)
