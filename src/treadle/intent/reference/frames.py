"""The state of a running kernel, and the table of what each op does to it.

Parallel iterations run in lock-step as the lanes of a frame. Lanes that part ways, at a branch or
because their tensors differ in shape, go on in frames of their own.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.intent.analysis.effects import shape_of
from treadle.intent.kir import ops as kir
from treadle.intent.reference.values import cause_of, data_of, is_tainted, lifted, merge, take
from treadle.ir.core import Block, Op, Value
from treadle.ir.table import OpKind
from treadle.loom.failures import LAUNCH
from treadle.loom.reference.values import Array
from treadle.loom.types import Shaped
from treadle.support.errors import KernelError

if TYPE_CHECKING:
    from treadle.intent.reference.memory import Memory

_BUDGET = 1 << 20  # Lanes are run in groups whose tensors have about this many elements in all.
_LARGEST = 1 << 40

Step = Callable[["Frame"], Sequence[Array]]
Planner = Callable[[Op], Step]
Action = Callable[[Op, "Frame"], Sequence[Array]]
PLANNERS: dict[str, Planner] = {}


def plans(*kinds: str | OpKind) -> Callable[[Planner], Planner]:
    """Registers a function that studies an op once and gives the step that runs it."""

    def register(planner: Planner) -> Planner:
        PLANNERS.update(dict.fromkeys(map(str, kinds), planner))
        return planner

    return register


def runs(*kinds: str | OpKind) -> Callable[[Action], Action]:
    """Registers a function that gives an op's results and needs no preparation."""

    def register(action: Action) -> Action:
        plans(*kinds)(lambda op: partial(action, op))
        return action

    return register


class Machine:
    """What lasts for a whole call."""

    def __init__(self, kernel: Op, seed: int) -> None:
        self.kernel = kernel
        self.ops = list(kernel.walk())
        self.numbers = {op: number for number, op in enumerate(self.ops)}
        self.random = random.Random(seed)
        self.iterations = 1  # Every parallel iteration gets a number of its own.
        self.released: set[int] = set()
        self.acquired: set[int] = set()
        self.causes: list[tuple[int, Callable[[int], KernelError]]] = []
        self.invalid = 1  # The cause that the next invalid input gets.
        self._plans: dict[Block, list[tuple[Op, Step, list[tuple[Any, ...]]]]] = {}

    def plan(self, block: Block) -> list[tuple[Op, Step, list[tuple[Any, ...]]]]:
        """Each op but the last, with its step and the shapes that all its lanes must share."""
        if block not in self._plans:
            self._plans[block] = [
                (op, PLANNERS["lanewise" if op.kind.lanewise else op.name](op), _shapes(op))
                for op in block.ops[:-1]
            ]
        return self._plans[block]


def _shapes(op: Op) -> list[tuple[Any, ...]]:
    shapes = [result.type.shape for result in op.results if isinstance(result.type, Shaped)]
    if op.kind in (kir.REGION_FOLD, kir.REGION_SCAN):
        shapes.append((op["extent"],))
    elif op.kind in (kir.STORE, kir.SCATTER):
        shapes.append(shape_of(op))
    return [shape for shape in dict.fromkeys(shapes) if shape]


class Frame(dict[Hashable, Array]):
    """The values of `count` lanes. A view's value is each lane's row of its entry in `memories`.

    `loops` are the counted loops around the code that is running. Under the key `(loop, "number")`
    a parallel one has the iteration's number, and under `(loop, "count")` how many there are.
    """

    def __init__(
        self, machine: Machine, count: int, origin: tuple[Frame, Array] | None = None
    ) -> None:
        self.machine = machine
        self.count = count
        self.origin = origin
        self.loops: tuple[Op, ...] = origin[0].loops if origin else ()
        self.memories: dict[Value, Memory] = dict(origin[0].memories) if origin else {}

    def __missing__(self, key: Hashable) -> Array:
        assert self.origin, f"{key} is used before it has a value"
        parent, lanes = self.origin
        self[key] = found = take(parent[key], lanes)
        return found

    def subset(self, lanes: Array) -> Frame:
        return Frame(self.machine, len(lanes), (self, lanes))

    def bind(self, names: Iterable[Value], values: Iterable[Array]) -> None:
        self.update(zip(names, values, strict=True))

    def all(self, names: Iterable[Value]) -> list[Array]:
        return [self[name] for name in names]

    def shape(self, extents: Iterable[int | Value]) -> tuple[int, ...]:
        return tuple(n if isinstance(n, int) else data_of(self[n]).item(0) for n in extents)

    def sound(self, name: Hashable, where: Array | None = None) -> Array:
        """A value that is about to have an effect, and so must not come from an invalid input."""
        value = self[name]
        if is_tainted(value):
            causes = cause_of(value)
            if where is not None:
                causes = lifted(causes, where.ndim) * where
            if causes.any():
                cause = int(causes[causes != 0].min())
                first, error = next(c for c in reversed(self.machine.causes) if c[0] <= cause)
                raise error(cause - first)
        return data_of(value)

    def run(self, block: Block, args: Sequence[Array] | None = None, start: int = 0) -> list[Array]:
        """What a block yields."""
        if args is not None:
            self.bind(block.args, args)
        for at, (op, step, shapes) in enumerate(self.machine.plan(block)[start:], start):
            if shapes and (groups := self._groups(op, shapes)):
                pieces = [(lanes, self.subset(lanes).run(block, None, at)) for lanes in groups]
                return merge(pieces, self.count)
            try:
                self.bind(op.results, step(self))
            except MemoryError:
                raise self.fault(LAUNCH, op, "there is not enough memory for this") from None
        return self.all(block.ops[-1].operands)

    def _groups(self, op: Op, shapes: list[tuple[Any, ...]]) -> list[Array] | None:
        """How to part the lanes, if they cannot run an op together."""
        for extent in (n for shape in shapes for n in shape if isinstance(n, Value)):
            extents = self.sound(extent)
            if len(extents) > 1 and extents.min() != extents.max():
                order = np.argsort(extents, kind="stable")
                return np.split(order, np.flatnonzero(np.diff(extents[order])) + 1)
        size = max(prod(n or 1 for n in self.shape(shape)) for shape in shapes)
        if size > _LARGEST and op.kind is not kir.LOAD:  # A load says which index is wrong.
            raise self.fault(LAUNCH, op, f"there is not enough memory for {size} elements")
        if self.count == 1 or self.count * size <= _BUDGET:
            return None
        return list(batches(self.count, max(_BUDGET // size, 1)))

    def fault(
        self, code: str, op: Op, text: str, wrong: Array | None = None, *details: Any
    ) -> KernelError:
        """An error about the first true element of `wrong`, whose `details` fill in `text`."""
        lane = 0
        if wrong is not None:
            wrong, *spread = np.broadcast_arrays(wrong, *details)
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            text, lane = text.format(*(detail[at].item() for detail in spread)), int(at[0])
        return KernelError(code, text + self.place(lane), op.span)

    def place(self, lane: int) -> str:
        """Which iteration of each loop a lane is in."""
        named = [iteration(loop, self.of_lane(counter_of(loop), lane)) for loop in self.loops]
        return f" (where {', '.join(named)})" if named else ""

    def of_lane(self, key: Hashable, lane: int) -> int:
        value = self[key]
        return int(value[lane % len(value)])


def counter_of(loop: Op) -> Value:
    return loop.regions[0].entry.args[0]


def iteration(loop: Op, counter: int) -> str:
    if name := counter_of(loop).name:
        return f"{name} = {counter}"
    line = f" on line {loop.span.source.position(loop.span.start)[0]}" if loop.span else ""
    return f"the loop{line} is at {'iteration ' * (loop.kind is kir.PARALLEL)}{counter}"


def batches(count: int, size: int) -> Iterator[Array]:
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))
