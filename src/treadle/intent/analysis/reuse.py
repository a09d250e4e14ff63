"""How often each tensor's elements are wanted, and roughly what one costs to compute.

A compiler weighs the two to choose between keeping a tensor and computing it again.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.intent.analysis.dependence import varying
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op, Value
from treadle.loom.integers import DIVISIONS
from treadle.loom.types import Shaped

DEAR = 1000  # The cost of an element that is itself a loop, such as a sum.
_CHEAP_FLOATS = {"addf", "subf", "mulf", "fmaf", "negf", "absf", "cmpf", "extf", "floorf", "ceilf"}
_CHEAP_FLOATS |= {"minimumf", "maximumf", "minnumf", "maxnumf", "copysignf", "isnanf"}


class Use(NamedTuple):
    """An op that takes a tensor. `many` says that it may read an element more than once."""

    op: Op
    many: bool


class Reuse:
    def __init__(self, kernel: Op) -> None:
        self._uses: dict[Value, list[Use]] = {}
        self._depths: dict[Value, int] = {}
        self._costs: dict[Value, int] = {}
        self._varying: dict[Op, set[Value]] = {}
        self._block(kernel.regions[0].entry, ())

    def uses(self, tensor: Value) -> list[Use]:
        return self._uses.get(tensor, [])

    def once(self, tensor: Value) -> bool:
        """Whether all of a tensor's uses together read each element at most once."""
        return sum(1 + use.many for use in self.uses(tensor)) <= 1

    def cost(self, tensor: Value) -> int:
        """About how many additions one element takes, if nothing before it is kept."""
        return self._costs.get(tensor, 1)

    def _block(self, block: Block, loops: tuple[Op, ...]) -> None:
        self._depths.update(dict.fromkeys(block.args, len(loops)))
        for op in block.ops:
            tensors = [value for value in op.uses() if _is_tensor(value)]
            for tensor in dict.fromkeys(tensors):
                repeated = any(
                    self._repeats(loop, op, tensor) for loop in loops[self._depths[tensor] :]
                )
                self._uses.setdefault(tensor, []).append(Use(op, repeated or _spreads(op, tensor)))
            for region in op.regions:
                self._block(region.entry, loops if op.name == "scf.if" else (*loops, op))
            self._depths.update(dict.fromkeys(op.results, len(loops)))
            cost = min(own_cost(op) + sum(map(self.cost, dict.fromkeys(tensors))), DEAR)
            self._costs.update(dict.fromkeys(op.results, cost))

    def _repeats(self, loop: Op, op: Op, tensor: Value) -> bool:
        """Whether a loop comes back to the same elements; a load that moves with it does not."""
        if op.kind is not kir.LOAD or op["source"] is not tensor:
            return True
        if loop not in self._varying:
            self._varying[loop] = varying(loop)
        starts = [term if isinstance(term, Value) else term.start for term in op["terms"]]
        return self._varying[loop].isdisjoint(starts)


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, Shaped) and value.type.form == "tensor"


def _spreads(op: Op, tensor: Value) -> bool:
    """Whether one run of an op reads an element of the tensor for several of its results."""
    if op.kind is kir.BROADCAST:
        return any(n != 1 for axis, n in enumerate(op.result.type.shape) if axis not in op["axes"])
    if op.kind is kir.CONTRACT:
        paired = len(op["reduce"]) + len(op.get("batch", ()))
        return any(
            op.operands[side] is tensor and len(op.operands[1 - side].type.shape) > paired
            for side in (0, 1)
        )
    if op.kind is kir.LOAD and op["source"] is tensor:
        ranges = {term.axis for term in op["terms"] if isinstance(term, kir.Range)}
        return _is_tensor(op.result) and len(ranges) < len(op.result.type.shape)
    return False


def own_cost(op: Op) -> int:
    if op.kind is kir.MAP:
        return sum(map(own_cost, op.regions[0].entry.ops))
    if op.kind is kir.LOAD:
        return 8 if any(isinstance(term, Value) and _is_tensor(term) for term in op["terms"]) else 1
    if op.regions or op.kind in (kir.CONTRACT, kir.HISTOGRAM):
        return DEAR
    function = op.kind.lanewise
    if function is None:
        return 0
    if function in DIVISIONS or function in ("divf", "sqrtf", "rsqrtf"):
        return 8
    return 16 if function.endswith("f") and function not in _CHEAP_FLOATS else 1
