"""Plans a command program: with its specializations known, all but its launches can be worked out.

So the inliner meets only constants. Loops unroll, and what it does not fold itself, such as floats
and views, the reference interpreter computes at once. No kernel's body is opened.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from treadle.ir.core import Block, Module, Op, Region, Value
from treadle.loom.dialects import OPS
from treadle.loom.failures import STEP
from treadle.loom.kernel import Kernel
from treadle.loom.reference.control import plan_block
from treadle.loom.reference.frames import Batch
from treadle.loom.reference.grid import Grid
from treadle.loom.reference.ordering import Ordering
from treadle.loom.reference.values import Buffer, View, constant, uniform
from treadle.loom.schedule import (
    CONCURRENT,
    LAUNCHES,
    PROGRAM_LAUNCH,
    SERIAL,
    WEIGHT_ALIGNMENT,
    Binding,
    Command,
    Place,
    Root,
    Schedule,
    Transient,
    Weight,
    Window,
    aligned,
)
from treadle.loom.specialize.facts import ASSUMES, holds, is_integer, show
from treadle.loom.specialize.inline import Inliner
from treadle.loom.specialize.scope import Scope
from treadle.loom.specialize.symbols import Symbols
from treadle.loom.types import BUFFER, OFFSET, Scalar, Shaped
from treadle.support.errors import SourceError, Unsupported

MAX_STEPS = 500_000
_CACHE_LINE = 64
_ENDLESS = 2**62


def plan_program(
    module: Module,
    symbol: str,
    numbers: Sequence[int | float],
    config: Mapping[str, object],
    chip: str | None = None,
) -> Schedule:
    """The launches of a command program or a host function, given its scalar arguments."""
    symbols = Symbols(module, config, chip)
    with np.errstate(all="ignore"):
        return _Planner(symbols, symbols.find(symbol)).plan(numbers)


class _Planner(Inliner):
    """`frame` holds each value that is not an integer. A buffer's root there indexes `roots`."""

    def __init__(self, symbols: Symbols, root: Op) -> None:
        super().__init__(symbols, root)
        self.frame = Batch(Ordering(Grid((1, 1, 1), (1, 1, 1), 1, host=True)), range(1), ()).frame()
        self.roots: list[Root] = []
        self.commands: list[Command] = []
        self.weights: dict[tuple[int, str], Weight] = {}
        self._ends: dict[int, int] = {}  # Of each argument's weights so far.
        self._place: Place = ()
        self._group: int | None = None  # The concurrent group whose members are being listed.
        self._serial = count()
        self._launches: tuple[Op, ...] = ()
        self._steps = 0

    def plan(self, numbers: Sequence[int | float]) -> Schedule:
        root, given = self.root, iter(numbers)
        scope = Scope(root, self.numbers)
        for position, arg in enumerate(root.regions[0].entry.args):
            if is_integer(arg):
                scope.values[arg] = self._integer(int(next(given)), root, arg)
            elif isinstance(arg.type, Scalar):
                self.frame[scope.define([arg], root.span)[0]] = constant(next(given), arg.type)
            elif arg.type == BUFFER:
                self.frame[scope.define([arg], root.span)[0]] = self._buffer(Binding(position))
            else:
                message = f"@{root['symbol']} launches kernels, so it cannot take a {arg.type}"
                raise Unsupported(message, root.span)
        results = self._body(root, scope, root).operands
        if not all(isinstance(result.type, Scalar) for result in results):
            message = f"@{root['symbol']} launches kernels, so it can return only scalars"
            raise Unsupported(message, root.span)
        return Schedule(self.commands, [*self.weights.values()], tuple(map(self._number, results)))

    def copy_ops(self, ops: Sequence[Op], scope: Scope, out: list[Op]) -> None:
        self._steps += len(ops) + 1
        if self._steps > MAX_STEPS:
            message = f"@{self.root['symbol']} unrolls to more than the limit of {MAX_STEPS:,} ops"
            raise SourceError("LIMIT/002", message, self.root.span)
        for op in ops:
            if op.name in _RULES:
                _RULES[op.name](self, op, scope)
            elif op.name.startswith("buffer.assume."):
                scope.bind(op.results, scope[tuple(op.operands[: len(op.results)])])
            else:
                rest: list[Op] = []
                self._size = 0
                super().copy_ops([op], scope, rest)
                for each in rest:
                    self._compute(each)
                for result in op.results if rest else ():
                    if is_integer(result):
                        number = int(self._number(scope.values[result]))
                        scope.values[result] = self._integer(number, op, result)

    def _compute(self, op: Op) -> None:
        touches = op.kind.effect in ("read", "write") and op.name not in ASSUMES
        if touches or op.name in ("buffer.length", "wave.data"):
            message = f"{op.name} is not supported beside launches, which are planned ahead"
            raise Unsupported(message, op.span)
        frame, kernel = self.frame, Kernel(self.root["symbol"], self.root, self.subgroup_size, None)
        named = [value for result in op.results for value in result.type.values()]
        for value in (*op.uses(), *named):
            if value in self.numbers and value not in frame:
                frame[value] = constant(self.numbers[value], value.type)
        try:
            plan_block(Block((), [op, Op(op.kind)]), kernel)(frame, ())
        except SourceError as error:
            error.message = error.message.removesuffix(frame.batch.grid.place(0))
            raise

    def _number(self, value: Value) -> int | float:
        return self.numbers[value] if value in self.numbers else self.frame[value].item()

    # Control

    def _region(
        self, region: Region, scope: Scope, out: list[Op], results: Sequence[Value] | None = None
    ) -> Op:
        if len(region.blocks) == 1:
            return super()._region(region, scope, out)
        block = region.entry
        while True:
            *body, last = block.ops
            self.copy_ops(body, scope, out)
            if last.name == "cfg.br":
                block = last["dest"]
                scope.bind(block.args, scope[tuple(last.get("args", ()))])
            elif last.name == "cfg.cond_br":
                taken = self.numbers[scope.values[last["condition"]]]
                block = last["true_dest" if taken else "false_dest"]
            else:
                return scope.copy(last)

    def _trip(self, region: Region, arguments: Sequence[Value], scope: Scope) -> Sequence[Value]:
        scope.bind(region.entry.args, arguments)
        return self._region(region, scope, []).operands

    def _unroll(self, op: Op, scope: Scope) -> None:
        bounds = scope[op["lower_bound"], op["upper_bound"], op["step"]]
        lower, upper, step = (self.numbers[value] for value in bounds)
        if step <= 0:
            raise SourceError(STEP, f"the step of scf.for is {step}, not positive", op.span)
        body, carried = op.regions[0], scope[tuple(op["inits"])]
        for number in range(lower, upper, step):
            counter = self._integer(number, op, body.entry.args[0])
            carried = self._trip(body, [counter, *carried], scope)
        scope.bind(op.results, carried)

    def _while(self, op: Op, scope: Scope) -> None:
        before, after = op.regions
        again, *values = self._trip(before, scope[tuple(op["inits"])], scope)
        while self.numbers[again]:
            again, *values = self._trip(before, self._trip(after, values, scope), scope)
        scope.bind(op.results, values)

    def _body(self, program: Op, scope: Scope, user: Op) -> Op:
        for predicate in program.get("predicates", ()):
            named = [each for each in predicate.arguments if isinstance(each, Value)]
            if not all(each in scope.values for each in named):
                continue  # It is about a function's result.
            known = {each: self._number(scope.values[each]) for each in named}
            if not holds(predicate.name, [known.get(each, each) for each in predicate.arguments]):
                found = " and ".join(f"{each} is {number}" for each, number in known.items())
                message = f"@{program['symbol']} needs {show(predicate)}, but {found}"
                raise SourceError("COMMAND/001", message, user.span)
        self._callers.append(program)
        last = self._region(program.regions[0], scope, [])
        self._callers.pop()
        return last

    def _subprogram(self, op: Op, scope: Scope) -> None:
        program = self.symbols.definition(op["callee"], op, scope.owner["symbol"])
        if program in self._callers:
            cycle = [*self._callers[self._callers.index(program) :], program]
            path = " -> ".join(f"@{each['symbol']}" for each in cycle)
            raise SourceError("COMMAND/002", f"a command program launches itself: {path}", op.span)
        inner = Scope(program, self.numbers)
        arguments = scope[(*op.get("specializations", ()), *op["bindings"])]
        inner.bind(program.regions[0].entry.args, arguments)
        self._launches += (op,)
        with self._member(None):
            self._body(program, inner, op)
        self._launches = self._launches[:-1]

    # Order

    def _next_place(self) -> Place:
        if self._group is None:
            return self._place
        return (*self._place, (self._group, next(self._serial)))

    @contextmanager
    def _member(self, group: int | None) -> Iterator[None]:
        """What is planned inside is one member of the group around it."""
        outside = self._place, self._group
        self._place, self._group = self._next_place(), group
        yield
        self._place, self._group = outside

    def _grouped(self, op: Op, scope: Scope) -> None:
        with self._member(next(self._serial) if op.name in CONCURRENT else None):
            self._region(op.regions[0], scope, [])

    def _launch(self, op: Op, scope: Scope) -> None:
        def each(field: str) -> list[Any]:
            return [self._argument(value, op) for value in scope[tuple(op.get(field, ()))]]

        self.symbols.definition(op["callee"], op, scope.owner["symbol"])
        leading = each("workloads" if op.name == "kernel.launch" else "workgroup_counts")
        if op.name == "kernel.dispatch" and not isinstance(leading[0], Window):
            leading = [*leading, 1, 1][:3]
        arguments, size = (*leading, *each("arguments")), tuple(each("workgroup_size"))
        self.commands.append(Command(op, arguments, size, self._next_place(), self._launches))

    # Memory

    def _buffer(self, root: Root) -> Buffer:
        self.roots.append(root)
        return Buffer(uniform(len(self.roots) - 1), uniform(_ENDLESS))

    def _argument(self, value: Value, user: Op) -> Window | int | float:
        if isinstance(value.type, Scalar):
            return self._number(value)
        found = self.frame[value]
        if not isinstance(found, Buffer | View):
            raise Unsupported(f"a kernel argument of type {value.type}", user.span)
        root = self.roots[found.root.item()]
        if isinstance(found, Buffer):
            return Window(root, 0, None)
        start = found.offset.item()
        if start < 0:
            message = f"{value} starts {-start} bytes before its buffer"
            raise SourceError("COMMAND/003", message, user.span)
        return Window(root, start, start + _footprint(found, value.type))

    def _alloca(self, op: Op, scope: Scope) -> None:
        if op["memory_space"] != "global":
            message = f"buffer.alloca<{op['memory_space']}> outside a kernel is not supported"
            raise Unsupported(message, op.span)
        size = self.numbers[scope.values[op["byte_length"]]]
        if size < 0:
            raise SourceError("COMMAND/003", f"buffer.alloca asks for {size} bytes", op.span)
        transient = Transient(len(self.roots), size, max(op["base_alignment"], _CACHE_LINE), op)
        self.frame[scope.define(op.results, op.span)[0]] = self._buffer(transient)

    def _parameter(self, op: Op, scope: Scope) -> None:
        source = self.roots[self.frame[scope.values[op["source"]]].root.item()]
        indices = [self.numbers[value] for value in scope[tuple(op["substitutions"])]]
        name = op["pattern"].format(*indices)
        if not isinstance(source, Binding):
            message = f"the weight '{name}' must come from an argument, not from a buffer.alloca"
            raise SourceError("COMMAND/004", message, op.span)
        if min(indices, default=0) < 0:
            raise SourceError("COMMAND/004", f"the weight '{name}' has a negative index", op.span)
        [result] = scope.define(op.results, op.span)
        self._compute(self._view_at_zero(op, result))
        view, position = self.frame[result], source.position
        size = _footprint(view, result.type)
        if (position, name) not in self.weights:
            offset = aligned(self._ends.get(position, 0), WEIGHT_ALIGNMENT)
            self.weights[position, name] = Weight(position, name, result.type.element, offset, size)
            self._ends[position] = offset + size
        weight = self.weights[position, name]
        if weight.size != size:
            message = f"the weight '{name}' has {size} bytes here, and {weight.size} at first"
            raise SourceError("COMMAND/004", message, op.span)
        self.frame[result] = view._replace(root=self._buffer(weight).root)

    def _view_at_zero(self, op: Op, result: Value) -> Op:
        buffer, zero = Value(BUFFER), Value(OFFSET)
        self.frame.update({buffer: Buffer(uniform(0), uniform(_ENDLESS)), zero: uniform(0)})
        view = OPS["buffer.view"].create((), (), op.span, buffer=buffer, byte_offset=zero)
        view.results = [result]
        return view


def _footprint(view: View, type: Shaped) -> int:
    """The bytes from a view's first element to the end of its last."""
    axes = [*zip(view.extents.ravel().tolist(), view.strides.ravel().tolist(), strict=True)]
    if any(extent <= 0 for extent, _ in axes):
        return 0
    last: int = sum((extent - 1) * max(stride, 0) for extent, stride in axes)
    return (last + 1) * type.element.bytes


_RULES: dict[str, Callable[[_Planner, Op, Scope], None]] = {
    "scf.for": _Planner._unroll,
    "scf.while": _Planner._while,
    PROGRAM_LAUNCH: _Planner._subprogram,
    **dict.fromkeys((*SERIAL, *CONCURRENT), _Planner._grouped),
    **dict.fromkeys(LAUNCHES, _Planner._launch),
    "buffer.alloca": _Planner._alloca,
    "command.parameter": _Planner._parameter,
}
