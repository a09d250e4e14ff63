"""Scalar code of the CPU program, run at a block of points at once.

A value has only the axes that it varies along. Points past the end of an axis, and those that a
branch or a loop has left behind, still compute, but they touch no memory and raise no failure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from treadle.intent.cpu.footprints import is_total
from treadle.intent.providers.weft.mlir import Axes, Axis, Values
from treadle.intent.providers.weft.scalars import compute
from treadle.intent.providers.weft.values import Elements, element_of, union
from treadle.ir.core import Block, Op, Value
from treadle.loom import folds
from treadle.loom.failures import DIVISION
from treadle.loom.integers import DIVISIONS
from treadle.support.errors import Unsupported

Handler = Callable[[Op], Values | None]


class Blocks:
    """`tails` has the block's axes, each with the test for its points that exist, if not all do.

    `conditions` are those of the branches and loops around, which not all points agree on.
    """

    def __init__(self) -> None:
        self.w = Elements()
        self.values: dict[Value, Value] = {}
        self.tails: dict[Axis, Value | None] = {}
        self.conditions: list[Value] = []
        self.handlers: dict[str, Handler] = {
            "scf.if": self._if,
            "scf.for": self._for,
            "scf.while": self._while,
        }

    def __getitem__(self, source: Value) -> Value:
        if source in self.values:
            return self.values[source]
        if source.op is not None and source.op.name == "scalar.constant":
            return compute(self.w, source.op, ())
        return self.captured(source)

    def captured(self, source: Value) -> Value:
        """A value that this code does not define."""
        raise NotImplementedError

    def fail(self, wrong: Value, op: Op, code: str, message: str, details: Values = ()) -> None:
        """Stops with a message if any active point is `wrong`."""
        raise NotImplementedError

    def all(self, sources: Values) -> list[Value]:
        return [self[source] for source in sources]

    def block(self, block: Block, *args: Value) -> list[Value]:
        self.values.update(zip(block.args, args, strict=True))
        self.run(block.ops[:-1])
        return self.all(block.ops[-1].operands)

    def run(self, ops: Sequence[Op]) -> None:
        outer = self.w.span
        for op in ops:
            self.w.span = op.span
            self._lower(op)
        self.w.span = outer

    def _lower(self, op: Op) -> None:
        if op.kind.lanewise or op.name == "scf.select":
            operands = self.all(op.operands)
            if op.kind.lanewise in DIVISIONS and not is_total(op):
                zero = self.w.compare("eq", operands[1], 0)
                self.fail(zero, op, DIVISION, "integer division by zero")
                operands[1] = self.w.select(zero, 1, operands[1])
            self.values[op.result] = compute(self.w, op, operands)
        elif op.name in self.handlers:
            self.values.update(zip(op.results, self.handlers[op.name](op) or (), strict=False))
        elif op.name != "scalar.constant":
            raise Unsupported(f"Weft cannot express {op.name}", op.span)

    # Masks

    def mask(self, axes: Axes, *more: Value) -> Value:
        """The active points, over these axes and those of the conditions."""
        tests = [*self.conditions, *more]
        axes = tuple(sorted({*axes, *union(*tests)}))
        tests += [tail for axis in axes if (tail := self.tails[axis])]
        both = partial(self.w.binary, "and")
        return self.w.fit(reduce(both, tests) if tests else self.w.constant(1, "i1"), axes)

    def whole(self, values: Values) -> list[Value]:
        """Values over all of the block's axes, as control flow needs one type on every path."""
        return [self.w.fit(value, tuple(sorted(self.tails))) for value in values]

    def chosen(self, condition: Value, new: Values, old: Values) -> list[Value]:
        return [self.w.select(condition, x, y) for x, y in zip(new, old, strict=True)]

    @contextmanager
    def where(self, condition: Value) -> Iterator[None]:
        self.conditions.append(condition)
        yield
        self.conditions.pop()

    # Control flow

    def count(
        self, stop: Value, step: int, body: Callable[..., Values | None], inits: Values = ()
    ) -> list[Value]:
        """A loop from zero. Weft's counter is an unsigned `index`, so `stop` is not negative."""
        w = self.w
        bounds = [w.constant(0, "index"), w.convert(stop, "index"), w.constant(step, "index")]
        return w.loop(bounds, lambda at, *values: body(w.convert(at, "si64"), *values), inits)

    def _if(self, op: Op) -> Values:
        condition = self[op["condition"]]

        def arm(at: int) -> list[Value]:
            return self.block(op.regions[at].entry) if at < len(op.regions) else []

        if not condition.type.axes:
            return self.w.branch(condition, lambda: self.whole(arm(0)), lambda: self.whole(arm(1)))
        with self.where(condition):
            taken = arm(0)
        with self.where(self.w.negate(condition)):
            return self.chosen(condition, taken, arm(1))

    def _for(self, op: Op) -> Values:
        w, body, element = self.w, op.regions[0].entry, element_of(op["step"].type)
        first, last, step = (w.convert(x, "si64") for x in self.all(op.operands[:3]))
        plain = [folds.elements(op[name]) for name in ("lower_bound", "step")] == [(0,), (1,)]
        if plain:
            trips = w.binary("max", last, 0)
        else:
            span = w.unsigned(w.binary("sub", w.binary("sub", last, first), 1))
            later = w.signed(w.binary("div", span, w.unsigned(step)))
            trips = w.select(w.compare("lt", first, last), w.binary("add", later, 1), 0)

        def trip(at: Value, *values: Value) -> list[Value]:
            counter = at if plain else w.binary("add", first, w.binary("mul", at, step))
            return self.block(body, w.convert(counter, element), *values)

        def uneven(at: Value, *values: Value) -> list[Value]:
            with self.where(going := w.compare("lt", at, trips)):
                return self.chosen(going, trip(at, *values), values)

        most, each = trips, uneven if trips.type.axes else trip
        if trips.type.axes or self.conditions:
            most = w.greatest(w.select(self.mask(trips.type.axes), trips, 0))
        inits = self.whole(self.all(op["inits"]))
        return self.count(most, 1, lambda *args: self.whole(each(*args)), inits)

    def _while(self, op: Op) -> Values:
        before, after = (partial(self.block, region.entry) for region in op.regions)
        elements = [element_of(result.type) for result in op.results]
        return self.repeat(self.all(op.operands), before, after, elements)

    def repeat(
        self,
        inits: Values,
        before: Callable[..., Values],
        after: Callable[..., Values],
        elements: list[str],
    ) -> list[Value]:
        """As `Writer.repeat`, until every point has stopped. `elements` are the results'."""
        w, count = self.w, len(elements)
        if not self.tails:
            return w.repeat(inits, before, after)

        def test(going: Value, *values: Value) -> Values:
            with self.where(going):
                condition, *onward = before(*values[count:])
            results = self.chosen(going, onward, values[:count])
            going = w.binary("and", going, condition)
            return [w.any(going), *self.whole([going, *results])]

        def body(going: Value, *results: Value) -> Values:
            with self.where(going):
                return [going, *results, *self.whole(after(*results))]

        blanks = [w.constant(0, element) for element in elements]
        return w.repeat(self.whole([self.mask(tuple(self.tails)), *blanks, *inits]), test, body)[1:]
