"""The CPU program as wave form: `main`, and a function for each outermost `cpu.tasks`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

from treadle.codegen.target import Target
from treadle.cpu.chunk import Shapes, Unit
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.entry import Entry
from treadle.intent.cpu.folds import Fold
from treadle.intent.cpu.footprints import Views
from treadle.intent.cpu.loops import Loops
from treadle.intent.cpu.products import Product
from treadle.intent.cpu.storage import Place
from treadle.ir.core import Module, Op, Type, Value
from treadle.ir.rewrite import captures, remove_dead_code
from treadle.loom import folds
from treadle.loom.build import Builder
from treadle.loom.integers import Facts
from treadle.loom.lowering.numbers import convert
from treadle.loom.types import BUFFER, F64, I1, I64, Shaped
from treadle.support.source import Span


class _Function(Loops):
    """`tasks` collects the task functions of `main`, and is None in one of them."""

    def __init__(self, b: Builder, unit: Unit, views: Views, tasks: list[Op] | None) -> None:
        super().__init__(b, unit, views)
        self.tasks = tasks
        self.handlers |= {
            cpu.TASKS.name: self._tasks,
            cpu.MAP.name: self.map,
            cpu.REDUCE.name: lambda op: Fold(self, op).build(),
            cpu.SCAN.name: lambda op: Fold(self, op).build(),
            cpu.PRODUCT.name: lambda op: Product(self, op).build(),
            cpu.HOLDS.name: self._holds,
        }

    def define(self, symbol: str, values: dict[Value, Value], body: Callable[[], object]) -> Op:
        self.shapes.update(values)
        self.early.update(values)
        with self.b.inside(scope := self.b.nested()):
            body()
        self.finish(scope)
        function = self.b.function(symbol, visibility="public" if symbol == "main" else None)
        remove_dead_code(function.regions[0].entry)
        return function

    def _holds(self, op: Op) -> Value:
        b, found = self.b, self.b.constant(1, I1)
        ends = [(start, b.add(start, b.sub(extent, 1))) for start, extent in self.box(op).values()]
        for corner in product(*ends):
            found = b.both(found, *self.pack(self.block(op.regions[0].entry, corner), [False]))
        return found

    def _tasks(self, op: Op) -> Shapes:
        (count,), body = self.scalars(op.operands), op.regions[0].entry
        if self.tasks is None:
            self.b.loop(0, count, 1, lambda at: self.pack(self.block(body, [at]), []), unroll=0)
            return []
        b, passed = Builder(), dict[Value, Value]()
        task = _Function(b, self.unit, self.views, None)

        def take(value: Value) -> Value:
            """A value of `main` as the task has it."""
            if constant := folds.elements(value):
                return b.constant(constant, value.type)
            if value not in passed:
                passed[value] = Value(value.type)
                if value.type is I64:
                    b.bound(passed[value], self.b.facts(value))
            return passed[value]

        values = {}
        for value in captures(op):
            if value in self.places:
                buffer, offset, strides = self.places[value]
                task.places[value] = Place(take(buffer), take(offset), tuple(map(take, strides)))
                values[value] = take(buffer)
            else:
                values[value] = take(*self.scalars([value]))
        first, last = Value(I64), Value(I64)
        b.root.block.args = [*passed.values(), first, last]
        for end in (first, last):
            b.bound(end, Facts(0, max(self.b.facts(count).high, 0)))
        task.used = self.used
        symbol = f"task.{len(self.tasks)}"

        def run() -> None:
            b.loop(first, last, 1, lambda at: task.pack(task.block(body, [at]), []), unroll=0)

        self.tasks.append(task.define(symbol, values, run))
        self.b.emit("wave.parallel", count=count, captures=list(passed), callee=symbol)
        return []


def lower(program: Op, target: Target, spans: Sequence[Span | None]) -> Entry:
    b, unit, views, tasks = Builder(), Unit(target, spans), Views(program), list[Op]()
    main, body = _Function(b, unit, views, tasks), program.regions[0].entry

    def argument(type: Type) -> Value:
        b.root.block.args.append(Value(type))
        return b.root.block.args[-1]

    values = {}
    for at, value in enumerate(body.args):
        if isinstance(value.type, Shaped):
            values[value], strides = argument(BUFFER), [argument(I64) for _ in value.type.shape]
            if (unit_axis := views.unit(value)) is not None:
                strides[unit_axis] = b.constant(value.type.element.bytes)
            main.places[value] = Place(values[value], b.constant(0), tuple(strides))
        else:
            values[value] = convert(
                b, argument(F64 if value.type.family == "float" else I64), value.type
            )
        if at < program["dimensions"]:
            b.bound(values[value], Facts(0, 2**63 - 1))
    b.bound(values[body.args[-1]], Facts(1, 1 << 20))
    entry = main.define("main", values, lambda: main.function(body, list(values.values())))
    return Entry(Module([entry, *tasks, *unit.routines.values()]), list(unit.sites))
