"""A scalar, or one element of a tensor, as an expression over values that cannot be seen through.

Equal expressions are one object, so a mask and an index that were computed apart still meet.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from treadle.intent.analysis.effects import shape_of
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value
from treadle.ir.table import OpKind
from treadle.loom.dialects import OPS
from treadle.loom.integers import evaluate, wrap
from treadle.loom.types import I1, INDEX, Scalar, Shaped, element_of

_DEEPEST = 64


class Node:
    """`function` is a lanewise name, `select`, or one of these, which have no `kind`.

    `constant`: the number `detail`. `argument`: the kernel's scalar `detail`. `position`: some
    index below its one operand. `unknown`: anything of its type. A node is `early` if a launch
    can compute it.
    """

    __slots__ = ("attrs", "depth", "detail", "early", "function", "kind", "operands", "type")

    def __init__(
        self, function: str, type: Scalar, operands: Sequence[Node] = (), detail: Any = None
    ) -> None:
        self.function = function
        self.type = type
        self.operands = tuple(operands)
        self.detail = detail
        self.kind: OpKind | None = None
        self.attrs: Mapping[str, Any] = {}
        self.depth: int = 1 + max((operand.depth for operand in operands), default=0)
        self.early: bool = function not in ("position", "unknown") and all(
            operand.early for operand in operands
        )

    @property
    def number(self) -> Any:
        return self.detail if self.function == "constant" else None


Position = tuple[Node, ...]


class Expressions:
    """The nodes of one kernel."""

    def __init__(self, kernel: Op) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self._found: dict[tuple[Value, Position], Node] = {}
        self._mapped: set[Value] = set()  # Scalars that differ from position to position.
        self._inputs: dict[Value, Value] = {}  # The tensor behind each argument of a map.
        self._forwarded: dict[Value, Value] = {}
        self._depth = 0
        for arg in kernel.regions[0].entry.args:
            if isinstance(arg.type, Scalar):
                self._found[arg, ()] = Node("argument", arg.type, (), arg)
        for op in kernel.walk():
            if op.kind is kir.MAP:
                self._inputs.update(zip(op.regions[0].entry.args, op.operands, strict=True))
                for inner in op.walk():
                    self._mapped.update(() if inner is op else inner.results)
                    self._mapped.update(arg for each in inner.regions for arg in each.entry.args)
            elif op.name == "scf.while":
                forwarded = op.regions[0].entry.ops[-1].operands[1:]
                self._forwarded.update(zip(op.regions[1].entry.args, forwarded, strict=True))

    def constant(self, number: Any, type: Scalar = INDEX) -> Node:
        if type.family != "float":
            number = wrap(int(number), type.bits)
        return self._nodes.setdefault((type, repr(number)), Node("constant", type, (), number))

    def apply(self, kind: str | OpKind, type: Scalar, *operands: Node, **attrs: Any) -> Node:
        """The result of a lanewise op or of `scf.select`, folded where that is easy."""
        kind = OPS[kind] if isinstance(kind, str) else kind
        key = (kind, type, operands, *attrs.items())
        if key not in self._nodes:
            node = Node(kind.lanewise or "select", type, operands)
            node.kind, node.attrs = kind, attrs
            self._nodes[key] = self._folded(node)
        return self._nodes[key]

    def add(self, a: Node, b: Node) -> Node:
        return self.apply("index.add", INDEX, a, b)

    def subtract(self, a: Node, b: Node) -> Node:
        return self.apply("index.sub", INDEX, a, b)

    def multiply(self, a: Node, b: Node) -> Node:
        return self.apply("index.mul", INDEX, a, b)

    def compare(self, predicate: str, a: Node, b: Node) -> Node:
        return self.apply("index.cmp", I1, a, b, predicate=predicate)

    def select(self, condition: Node, chosen: Node, other: Node) -> Node:
        return self.apply("scf.select", chosen.type, condition, chosen, other)

    def positions(self, shape: Sequence[int | Value], owner: Hashable) -> Position:
        """Some one position within a shape, which has nothing to do with another owner's."""
        return tuple(
            self._nodes.setdefault((owner, axis), Node("position", INDEX, [self.of(extent)]))
            for axis, extent in enumerate(shape)
        )

    def coordinate(self, term: Value | kir.Range, position: Position) -> Node:
        """What a term of an access gives at a position."""
        if isinstance(term, Value):
            return self.of(term, position)
        return self.add(self.of(term.start), self.multiply(self.of(term.step), position[term.axis]))

    def of(self, value: Value | int, position: Position = ()) -> Node:
        """A scalar, or the element of a tensor at `position`."""
        if isinstance(value, int):
            return self.constant(value)
        if not isinstance(value.type, Shaped) and value not in self._mapped:
            position = ()
        if (value, position) not in self._found:
            self._depth += 1
            node = self._defined(value, position) if self._depth < _DEEPEST else None
            self._depth -= 1
            if node is None or node.depth > _DEEPEST:
                node = Node("unknown", element_of(value.type))
            self._found[value, position] = node
        return self._found[value, position]

    def _defined(self, value: Value, position: Position) -> Node | None:
        op = value.op
        if op is None:
            if value in self._inputs:
                return self.of(self._inputs[value], position) if position else None
            return self.of(self._forwarded[value], position) if value in self._forwarded else None
        type = element_of(value.type)
        if op.name.endswith(".constant"):
            return self.constant(op["value"], type)
        if op.kind.lanewise or op.name == "scf.select":
            operands = [self.of(operand, position) for operand in op.operands]
            return self.apply(op.kind, type, *operands, **op.attrs)
        if op.kind is kir.MAP or op.name == "scf.if":
            at = op.results.index(value)
            ends = [self.of(each.entry.ops[-1].operands[at], position) for each in op.regions]
            if op.kind is kir.MAP:
                return ends[0]
            return self.select(self.of(op["condition"], position), *ends)
        if op.kind is kir.IOTA:
            return position[0]
        if op.kind is kir.BROADCAST:
            axes = op.get("axes", ())
            inner = tuple(self.constant(0) if axis is None else position[axis] for axis in axes)
            return self.of(op["source"], inner)
        if op.kind is kir.RESHAPE:
            return self.of(op["source"], self._reshaped(op, position))
        if op.kind is kir.LOAD and op["source"].type.form == "tensor" and value not in self._mapped:
            position = position if shape_of(op) else ()
            inner = tuple(self.coordinate(term, position) for term in op["terms"])
            element = self.of(op["source"], inner)
            if op.get("valid") is None:
                return element
            fill = self.of(op["fill"], position) if op.get("fill") else self.constant(0, type)
            return self.select(self.of(op["valid"], position), element, fill)
        return None

    def _reshaped(self, op: Op, position: Position) -> Position:
        """Where an element of a reshape came from: exactly, if only axes of 1 come and go."""
        before, after = op["source"].type.shape, op.result.type.shape
        if [n for n in before if n != 1] != [n for n in after if n != 1]:
            return self.positions(before, (op, position))
        kept = iter([at for at, extent in zip(position, after, strict=True) if extent != 1])
        return tuple(self.constant(0) if extent == 1 else next(kept) for extent in before)

    def _folded(self, node: Node) -> Node:
        operands, function = node.operands, node.function
        numbers = [operand.number for operand in operands]
        if function == "select":
            known = numbers[0] is not None or operands[1] is operands[2]
            return operands[1 if numbers[0] else 2] if known else node
        if "float" in (node.type.family, operands[0].type.family):
            return node
        if None not in numbers:
            number = evaluate(function, numbers, operands[0].type, node.type, node.attrs)
            return node if number is None else self.constant(number, node.type)
        neutral = {"addi": 0, "subi": 0, "ori": 0, "muli": 1, "andi": wrap(-1, node.type.bits)}
        if function in neutral and numbers[1] == neutral[function]:
            return operands[0]
        if function in neutral and numbers[0] == neutral[function] and function != "subi":
            return operands[1]
        return self.constant(0, node.type) if function == "muli" and 0 in numbers else node
