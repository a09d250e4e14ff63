"""Lets a task be ended: loops that may run long look at the runtime's stop word on every trip.

The look only ever leaves the function, so no register has to survive a call. The loops that matter
for speed do not look at all: those with few trips, and those that walk once through an array.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from treadle.codegen.builder import Lanes
from treadle.codegen.frames import fail_if
from treadle.codegen.services import FIRST, STOP, STOPPED
from treadle.ir.core import Op, Value

_UNWATCHED = 1 << 20  # The most trips between two looks. A walk through an array counts as that.
_SMALL = 1 << 10  # The most trips within one step of a walk.
_LINEAR = {"add", "sub", "mul", "madd", "shl", "cast", "extsi", "extui", "trunc", "splat"}
_LINEAR |= {"select", "minsi", *(f"{name}i" for name in _LINEAR)}
_ACCESSES = {"wave.load", "wave.store", "wave.gather", "wave.scatter", "wave.atomic"}


def watched_loops(definitions: Mapping[str, Op]) -> set[Op]:
    """The loops of these functions that must look."""
    watched: set[Op] = set()
    of_function: dict[str, int] = {}

    def longest(parent: Op) -> int:
        blocks = (block for region in parent.regions for block in region.blocks)
        inner = (op for block in blocks for op in block.ops if op.regions or op.name == "func.call")
        return max(map(trips, inner), default=1)

    def function(symbol: str) -> int:
        if symbol not in of_function:
            of_function[symbol] = longest(definitions[symbol])
        return of_function[symbol]

    def trips(op: Op) -> int:
        """How many trips of loops an op may make without a look."""
        if op.name == "func.call":
            return function(op["callee"])
        within = longest(op)
        if op.name == "scf.for":
            if (count := _count(op.operands[:3])) * within <= _UNWATCHED:
                return count * within
            if within <= _SMALL and _walks(op):
                return _UNWATCHED
        if op.name in ("scf.for", "scf.while"):
            watched.add(op)
        return within

    for symbol in definitions:
        function(symbol)
    return watched


def _count(bounds: Iterable[Value]) -> int:
    known = [x.op["value"] for x in bounds if x.op and x.op.name.endswith(".constant")]
    if len(known) < 3:
        return _UNWATCHED + 1
    lower, upper, step = known
    return max(int(upper - lower) // max(int(step), 1) + 1, 1)


def _walks(loop: Op) -> bool:
    """Whether the address of some access moves in step with the counter."""
    moving = {loop.regions[0].entry.args[0]}
    for op in loop.walk():
        if op.name in _ACCESSES:
            if not moving.isdisjoint((op.get("offset"), op.get("offsets"))):
                return True
        elif op.name.partition(".")[2] in _LINEAR and not moving.isdisjoint(op.operands):
            moving.update(op.results)
    return False


def leave_if_stopped(status: Lanes, failed: str) -> None:
    function = status.function
    address, first = (
        function.value(type, 1, f"load {type}, {status.at(8 * at)}, !invariant.load !{{}}")
        for type, at in (("ptr", STOP), ("i64", FIRST))
    )
    word = function.value("i64", 1, f"load volatile i64, {address}")
    fail_if(word < first, STOPPED, status, failed)
