"""Blocks, and the ops that branch and loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.ir.core import Block, Op
from treadle.loom.failures import STEP
from treadle.loom.kernel import Kernel
from treadle.loom.reference.frames import PLANNERS, Frame, Step, plans, runs
from treadle.loom.reference.lanewise import plan_lanewise
from treadle.loom.reference.values import Array, bits_of, choose, identical, merge, take
from treadle.support.errors import Unsupported

# Takes a block's arguments, and gives what its terminator names.
Body = Callable[[Frame, Sequence[Any]], list[Any]]

_PATIENCE = 64  # A `while` loop is examined for progress once in this many trips.


def plan_block(block: Block, kernel: Kernel) -> Body:
    steps = [(_plan_op(op, kernel), op.results) for op in block.ops[:-1]]
    outputs = block.ops[-1].operands

    def body(frame: Frame, arguments: Sequence[Any]) -> list[Any]:
        frame.update(zip(block.args, arguments, strict=True))
        for step, results in steps:
            found = step(frame)
            if type(found) is list:
                frame.update(zip(results, found, strict=True))
            elif found is not None:
                frame[results[0]] = found
        return [frame[value] for value in outputs]

    return body


def _plan_op(op: Op, kernel: Kernel) -> Step:
    if op.kind.lanewise:
        return plan_lanewise(op)
    if op.name not in PLANNERS:
        raise Unsupported(f"{op.name} is not supported on the reference device", op.span)
    return PLANNERS[op.name](op, kernel)


def _join(frame: Frame, parts: Sequence[tuple[Array, Sequence[Any]]]) -> list[Any]:
    """The results of all the work-items, from the positions and results of each part of them."""
    picks, results = zip(*parts, strict=True)
    return [merge(picks, values, frame.count) for values in zip(*results, strict=True)]


def _branch(frame: Frame, arms: Sequence[tuple[Array, Body]]) -> list[Any]:
    """Runs each body for the work-items that its condition holds for. Exactly one does for each."""
    parts = []
    for condition, body in arms:
        picks = np.flatnonzero(condition)
        if len(picks) == condition.size:
            return body(frame, ())
        if len(picks):
            parts.append((picks, body(frame.subset(picks), ())))
    return _join(frame, parts) if parts else []


@plans("scf.if")
def _if(op: Op, kernel: Kernel) -> Step:
    then, *otherwise = (plan_block(region.entry, kernel) for region in op.regions)

    def leave(frame: Frame, arguments: Sequence[Any]) -> list[Any]:
        frame.batch.alive[frame.slots] = False
        return otherwise[0](frame, arguments) if otherwise else []

    def step(frame: Frame) -> list[Any]:
        condition = frame[op["condition"]]
        if op.get("exits"):  # Those who skip end first, so that no barrier waits for them.
            return _branch(frame, [(~condition, leave), (condition, then)])
        return _branch(frame, [(condition, then), *((~condition, body) for body in otherwise)])

    return step


def _matches(op: Op, frame: Frame) -> list[Array]:
    """A condition for each key, then one for the default."""
    selector = frame[op["selector"]]
    keyed = [selector == key for key in op["keys"]]
    return [*keyed, ~np.isin(selector, op["keys"])]


@plans("scf.switch")
def _switch(op: Op, kernel: Kernel) -> Step:
    bodies = [plan_block(region.entry, kernel) for region in op.regions]
    return lambda frame: _branch(frame, list(zip(_matches(op, frame), bodies, strict=True)))


@runs("scf.lookup")
def _lookup(op: Op, frame: Frame) -> list[Any]:
    results = [frame[value] for value in op["default"]]
    for condition, row in zip(_matches(op, frame), op["rows"], strict=False):
        results = [choose(condition, frame[v], old) for v, old in zip(row, results, strict=True)]
    return results


@runs("scf.select")
def _select(op: Op, frame: Frame) -> Any:
    condition, chosen, other = (frame[value] for value in op.operands)
    if condition.size == 1:
        return chosen if condition.item() else other
    return choose(condition, chosen, other)


@runs("scf.schedule.fence", "view.prefetch")
def _hint(op: Op, frame: Frame) -> None:
    """Changes no result."""


class _Loop:
    """The work-items that are still in a loop, and the results of those that have left."""

    def __init__(self, frame: Frame) -> None:
        self.outer = self.frame = frame
        self.picks = np.arange(frame.count)
        self.parts: list[tuple[Array, Sequence[Any]]] = []

    def thin(self, stays: Array, results: Sequence[Any], state: Sequence[Any]) -> list[Any]:
        """Lets some work-items leave with `results`, and gives `state` for the others."""
        leaving, staying = np.flatnonzero(~stays), np.flatnonzero(stays)
        self.parts.append((self.picks[leaving], [take(value, leaving) for value in results]))
        self.picks = self.picks[staying]
        self.frame = self.outer.subset(self.picks)
        return [take(value, staying) for value in state]

    def finish(self, results: list[Any]) -> list[Any]:
        return _join(self.outer, [*self.parts, (self.picks, results)]) if self.parts else results


@plans("scf.for")
def _for(op: Op, kernel: Kernel) -> Step:
    body = plan_block(op.regions[0].entry, kernel)

    def step(frame: Frame) -> list[Any]:
        counter, end, stride = (frame[op[name]] for name in ("lower_bound", "upper_bound", "step"))
        if stride.min() <= 0:
            text = "scf.for has the step {}, which must be positive"
            raise frame.fault(STEP, op, stride <= 0, text, stride)
        trips = np.where(counter < end, bits_of(end - counter - 1) // bits_of(stride) + 1, 0)
        carried = [frame[value] for value in op["inits"]]
        loop, done, most = _Loop(frame), 0, trips.max()
        while True:
            fewest = int(trips.min())
            for _ in range(done, fewest):
                carried = body(loop.frame, [counter, *carried])
                counter = counter + stride
            if fewest == most:
                return loop.finish(carried)
            done, state = fewest, [trips, counter, stride, *carried]
            trips, counter, stride, *carried = loop.thin(trips > done, carried, state)

    return step


@plans("scf.while")
def _while(op: Op, kernel: Kernel) -> Step:
    before, after = (plan_block(region.entry, kernel) for region in op.regions)

    def step(frame: Frame) -> list[Any]:
        carried = [frame[value] for value in op["inits"]]
        loop, trip = _Loop(frame), 0
        while True:
            old, changes, running = carried, frame.batch.changes, loop.frame
            stays, *forwarded = before(running, carried)
            if not stays.any():
                return loop.finish(forwarded)
            if not stays.all():
                forwarded = loop.thin(stays, forwarded, forwarded)
            carried = after(loop.frame, forwarded)
            trip += 1
            idle = trip % _PATIENCE == 0 and running is loop.frame
            if idle and changes == frame.batch.changes and all(map(identical, old, carried)):
                raise Unsupported(
                    "scf.while never ends, or waits for a work-item that the reference device "
                    f"runs only after it{frame.batch.grid.place(running.ids[0])}",
                    op.span,
                )

    return step
