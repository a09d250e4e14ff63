"""Checks that run once, before a kernel writes anything.

A check of an access is exact: it fails only if the access would happen, and outside its axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from treadle.intent.analysis.expressions import Expressions, Node
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value
from treadle.loom.dialects import OPS
from treadle.loom.failures import LAUNCH
from treadle.loom.integers import DIVISIONS
from treadle.loom.types import I1, INDEX
from treadle.support.source import Span

LONGEST = 1 << 56  # The greatest extent that a coordinate can be checked against here.
_FAR = 2 * LONGEST  # Distances stop growing here, so that a sum of `_MOST` of them cannot wrap.
_MOST = 12


class Sweep(NamedTuple):
    """A counter or position that takes each of the values `start + step * (0..trips)`.

    For the slices of a region, `counter` is a slice's start and `length` is its count.
    """

    counter: Node
    start: Node
    step: Node
    trips: Node
    length: Node | None = None


class Path(NamedTuple):
    """Code that runs exactly if its `conditions` hold, for every combination of its `sweeps`."""

    conditions: tuple[Node, ...] = ()
    sweeps: tuple[Sweep, ...] = ()

    def given(self, condition: Node) -> Path | None:
        return Path((*self.conditions, condition), self.sweeps) if condition.early else None

    def over(self, sweep: Sweep) -> Path | None:
        sliced = any(sweep.trips is outer.length for outer in self.sweeps)
        early = sweep.start.early and sweep.step.early and (sweep.trips.early or sliced)
        return Path(self.conditions, (*self.sweeps, sweep)) if early else None


Linear = dict[Node | None, Node]  # The slope along each counter, and under None the start.


class Launch:
    """Straight-line `ops` over the kernel's dimensions and scalar arguments."""

    def __init__(self, nodes: Expressions) -> None:
        self.ops: list[Op] = []
        self._nodes = nodes
        self._values: dict[Node, Value] = {}
        self._checked: set[Node] = set()
        self._zero, self._one = nodes.constant(0), nodes.constant(1)

    def require(
        self,
        path: Path,
        condition: Node,
        details: Sequence[Node],
        code: str,
        message: str,
        span: Span | None,
    ) -> None:
        """Fails unless an early condition holds, if the path is ever taken."""
        nodes = self._nodes
        counts = [sweep.trips for sweep in path.sweeps if sweep.trips.early]
        for needed in [*path.conditions, *(nodes.compare("sgt", n, self._zero) for n in counts)]:
            condition = nodes.select(needed, condition, nodes.constant(1, I1))
        if condition.number != 1 and condition not in self._checked:
            self._checked.add(condition)
            operands = [self._value(node, span) for node in (condition, *details)]
            self.ops.append(
                Op(kir.CHECK, operands, (), {"code": code, "message": message}, (), span)
            )

    def worst(self, path: Path, coordinate: Node, extent: Node) -> Node | None:
        """An early value that is outside `0..extent` exactly if the coordinate ever is."""
        nodes = self._nodes
        linear = self._linear(coordinate, {sweep.counter: sweep for sweep in path.sweeps}, {})
        if linear is None or len(linear) > _MOST:
            return None
        slopes = {at: slope for at, slope in linear.items() if slope.number != 0}
        for sweep in path.sweeps:
            # A slice's start and a position within the slice sweep the whole axis together.
            inner = [each.counter for each in path.sweeps if each.trips is sweep.length]
            moving = [slopes.pop(at) for at in inner if at in slopes]
            if sweep.length and moving != [slopes[at] for at in [sweep.counter] if at in slopes]:
                return None
        low = high = first = linear[None]
        for sweep in path.sweeps:
            if sweep.counter in slopes:
                reach = self._reach(slopes[sweep.counter], nodes.subtract(sweep.trips, self._one))
                sign = slopes[sweep.counter].number
                if sign is None or sign < 0:
                    low = nodes.add(low, reach if sign else self._clamp(reach, -2 * _FAR, 0))
                if sign is None or sign > 0:
                    high = nodes.add(high, reach if sign else self._clamp(reach, 0, 2 * _FAR))
        for corner in (low, first):
            high = nodes.select(nodes.compare("ult", corner, extent), high, corner)
        return high

    def _reach(self, slope: Node, last: Node) -> Node:
        """`slope * last`, or something of its sign between `_FAR` and twice that, if it is more."""
        nodes = self._nodes
        if slope.number is not None:
            slope = self._clamp(slope, -_FAR, _FAR)
            return nodes.multiply(slope, self._clamp(last, 0, _FAR // abs(slope.number) + 1))
        last = self._clamp(last, 0, _FAR)
        steepest = nodes.apply("index.div", INDEX, nodes.constant(_FAR), self._clamp(last, 1, _FAR))
        steepest = nodes.add(steepest, self._one)
        slope = nodes.apply("index.max", INDEX, slope, nodes.subtract(self._zero, steepest))
        return nodes.multiply(nodes.apply("index.min", INDEX, slope, steepest), last)

    def _clamp(self, node: Node, low: int, high: int) -> Node:
        node = self._nodes.apply("index.max", INDEX, node, self._nodes.constant(low))
        return self._nodes.apply("index.min", INDEX, node, self._nodes.constant(high))

    def _linear(
        self, node: Node, sweeps: dict[Node, Sweep], seen: dict[Node, Linear | None]
    ) -> Linear | None:
        """A 64-bit integer over the trip numbers of the sweeps, modulo 2**64."""
        nodes = self._nodes
        if node.type.bits != 64 or node.type.family == "float":
            return None
        if node.early:
            return {None: node if node.type is INDEX else nodes.apply("index.cast", INDEX, node)}
        if node in sweeps:
            return {None: sweeps[node].start, node: sweeps[node].step}
        if node.function not in ("addi", "subi", "muli", "negi", "index_cast"):
            return None
        for operand in node.operands:
            if operand not in seen:
                seen[operand] = self._linear(operand, sweeps, seen)
        forms = [form for operand in node.operands if (form := seen[operand]) is not None]
        if len(forms) < len(node.operands):
            return None
        a, b = forms[0] if len(forms) == 2 else {}, forms[-1]
        if node.function == "muli":
            scale, other = sorted(forms, key=len)
            scaled = {at: nodes.multiply(slope, scale[None]) for at, slope in other.items()}
            return scaled if len(scale) == 1 else None
        join = nodes.subtract if node.function in ("subi", "negi") else nodes.add
        return {at: join(a.get(at, self._zero), b.get(at, self._zero)) for at in a | b}

    def limit(self, dimensions: Sequence[Node], bound: int, span: Span | None) -> None:
        """Refuses a dimension of `bound` or more."""
        nodes = self._nodes
        largest = reduce(lambda a, b: nodes.apply("index.max", INDEX, a, b), dimensions)
        condition = nodes.compare("slt", largest, nodes.constant(bound))
        message = f"an axis has {{}} elements, and the limit is {bound - 1}"
        self.require(Path(), condition, [largest], LAUNCH, message, span)

    def _value(self, node: Node, span: Span | None) -> Value:
        if node.function == "argument":
            argument: Value = node.detail
            return argument
        if node not in self._values:
            operands = list(node.operands)
            if node.function in DIVISIONS and not operands[1].number:
                operands[1] = self._nonzero(operands[1])  # The kernel itself may never divide.
            values = [self._value(operand, span) for operand in operands]
            kind, attrs = node.kind, dict(node.attrs)
            if kind is None:
                kind = OPS["index.constant" if node.type is INDEX else "scalar.constant"]
                attrs = {"value": bool(node.detail) if node.type is I1 else node.detail}
            self.ops.append(Op(kind, values, [node.type], attrs, (), span))
            self._values[node] = self.ops[-1].result
        return self._values[node]

    def _nonzero(self, divisor: Node) -> Node:
        nodes, type = self._nodes, divisor.type
        kind = "index.cmp" if type is INDEX else "scalar.cmpi"
        zero = nodes.apply(kind, I1, divisor, nodes.constant(0, type), predicate="eq")
        return nodes.select(zero, nodes.constant(1, type), divisor)
