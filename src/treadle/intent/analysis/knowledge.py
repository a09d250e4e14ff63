"""What is known of integers at one point of a kernel.

Machine integers wrap and polynomials do not. So a node has a `residue`, which equals it modulo its
width, and that is its `exact` signed value only once it is proved to fit. Facts are about exact
values alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Self

from treadle.intent.analysis.expressions import Node
from treadle.intent.analysis.inequalities import Inequalities, Polynomial, constant
from treadle.loom.integers import Facts, cast_function, transfer
from treadle.loom.types import I1

_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}
_RING: dict[str, Callable[..., Polynomial]] = {
    "addi": lambda a, b: a + b,
    "subi": lambda a, b: a - b,
    "muli": lambda a, b: a * b,
    "fmai": lambda a, b, c: a * b + c,
    "negi": lambda a: -a,
    "trunci": lambda a: a,
}
_QUOTIENTS = ("floordivsi", "ceildivsi", "divsi", "divui", "remsi", "remui")
_LARGEST = 12  # The most terms that a residue has, and the most atoms in one.


def function_of(node: Node) -> str:
    if node.function == "index_cast":
        return cast_function(node.operands[0].type, node.type)
    return node.function


class Knowledge(Inequalities):
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Hashable, Polynomial] = {}

    def fork(self) -> Self:
        other = super().fork()
        other._known = dict(self._known)
        return other

    def within(self, node: Node, extent: Node) -> bool:
        """Whether `0 <= node < extent` certainly holds."""
        # A residue that lies in such a range is the value itself.
        limit = self.exact(extent)
        residue = self.residue(node)
        if self.prove(residue) and self.prove(limit - 1 - residue):
            return True
        value = self.exact(node)
        return value != residue and self.prove(value) and self.prove(limit - 1 - value)

    def holds(self, condition: Node, truth: bool = True) -> bool:
        """Whether a condition certainly has this truth."""
        function, operands = condition.function, condition.operands
        if self.absurd or condition.number == truth or (condition, truth) in self._known:
            return True
        if not self.spend():
            return False
        if function in ("andi", "ori"):
            each = (self.holds(operand, truth) for operand in operands)
            return all(each) if truth == (function == "andi") else any(each)
        if (differ := _differ(condition)) is not None:
            return any(
                self.holds(operands[1], side) and self.holds(operands[0], side ^ (truth == differ))
                for side in (True, False)
            )
        if function != "cmpi" or operands[0].type is I1:
            return False
        other = self.fork()
        other.learn(condition, not truth)
        return other.absurd

    def learn(self, condition: Node, truth: bool = True) -> None:
        function, operands = condition.function, condition.operands
        if (condition, truth) in self._known or not self.spend():
            return
        self.absurd |= condition.number == (not truth) or (condition, not truth) in self._known
        self._known[condition, truth] = constant(1)
        if function in ("andi", "ori") and truth == (function == "andi"):
            for operand in operands:
                self.learn(operand, truth)
        elif function in ("andi", "ori"):
            # One of the two has this truth. If that implies it of the other, the other has it.
            for one, other in (operands, operands[::-1]):
                case = self.fork()
                case.learn(one, truth)
                if case.holds(other, truth):
                    self.learn(other, truth)
                    return
        elif (differ := _differ(condition)) is not None:
            for one, other in (operands[::-1], operands):
                for side in (True, False):
                    if self.holds(one, side):
                        self.learn(other, side ^ (truth == differ))
                        return
        elif function == "select":
            test, *branches = operands
            for side in (True, False):
                if self.holds(branches[side], not truth):
                    self.learn(test, side)
                    self.learn(branches[not side], truth)
                    return
        elif function == "cmpi" and operands[0].type is not I1:
            predicate = condition.attrs["predicate"]
            relation = predicate[-2:] if truth else _OPPOSITE[predicate[-2:]]
            self._relate(relation, predicate[0] == "u", *operands)

    def _relate(self, relation: str, unsigned: bool, lhs: Node, rhs: Node) -> None:
        if relation in ("gt", "ge"):
            relation, lhs, rhs = "l" + relation[1], rhs, lhs
        # a ^ b has the sign of a if b >= 0.
        mixed, zero = (lhs, rhs) if relation == "lt" else (rhs, lhs)
        if mixed.function == "xori" and zero.number == 0 and relation[0] == "l" and not unsigned:
            for one, other in (mixed.operands, mixed.operands[::-1]):
                if self.prove(self.exact(other)):
                    self.assume(-self.exact(one) - 1 if relation == "lt" else self.exact(one))
        a, b = self.exact(lhs), self.exact(rhs)
        if relation == "eq":
            self.equate(a, b)
        elif relation == "ne":
            for difference in (a - b, b - a):
                if self.prove(difference):
                    self.assume(difference - 1)
        else:
            if unsigned and self.prove(b):
                self.assume(a)
            elif unsigned:
                a, b = self._unsigned(lhs), self._unsigned(rhs)
            self.assume(b - a - (relation == "lt"))

    def residue(self, node: Node) -> Polynomial:
        if node not in self._known:
            self._known[node] = self._residue(node)
        return self._known[node]

    def exact(self, node: Node) -> Polynomial:
        residue, whole = self.residue(node), Facts.unknown(node.type.bits)
        key = (residue, node.type.bits)
        above, below = self.prove(residue - whole.low), self.prove(-residue + whole.high)
        if key not in self._known:
            if above and below:
                return residue
            self._known[key] = self._wrapped(node, whole)
        value = self._known[key]
        if above:  # Then wrapping can only have lowered it.
            self.assume(residue - value)
        if below:
            self.assume(value - residue)
        return value

    def _wrapped(self, node: Node, whole: Facts) -> Polynomial:
        """The value of a sum or product that may overflow, perhaps only in its operands."""
        rule = _RING.get(function_of(node))
        if rule is not None and self.spend():
            value = rule(*map(self.exact, node.operands))
            if self.prove(value - whole.low) and self.prove(-value + whole.high):
                return value
        return self.atom(whole.low, whole.high)

    def _unsigned(self, node: Node) -> Polynomial:
        value, size = self.exact(node), 1 << node.type.bits
        if self.prove(value):
            return value
        key = ("unsigned", value, size)
        if key not in self._known:
            self._known[key] = unsigned = self.atom(0, size - 1)
            self.assume(unsigned - value)
        return self._known[key]

    def _residue(self, node: Node) -> Polynomial:
        function, operands = function_of(node), node.operands
        if function == "constant":
            return constant(node.detail)
        whole = Facts.unknown(node.type.bits)
        if function == "position":
            extent = self.exact(operands[0])
            position = self.atom(0, whole.high)
            self.assume(extent - 1 - position)
            return position
        if function == "select":
            return self._select(node, whole)
        if node.type is I1 or not operands or operands[0].type.family == "float":
            return self.atom(whole.low, whole.high)
        if operands[0].type is I1:
            return self.atom(0, 1) if function == "extui" else self.atom(-1, 1)
        if function in _RING:
            residue = _RING[function](*map(self.residue, operands))
            if max(len(residue.terms), *map(len, residue.terms), 0) <= _LARGEST:
                return residue
        if function in ("extsi", "extui"):
            return (self.exact if function == "extsi" else self._unsigned)(operands[0])
        shift = operands[-1].number
        if function == "shli" and shift is not None:
            return self.residue(operands[0]) * int(1 << shift % node.type.bits)
        values = [self.exact(operand) for operand in operands]
        ranges = [self._range(value, operands[0].type.bits) for value in values]
        key = (function, node.type.bits, *values, *node.attrs.items())
        if key not in self._known:
            known = transfer(function, ranges, operands[0].type, node.type, node.attrs)
            if function in ("shrsi", "shrui") and shift is not None:
                function = "floordivsi" if function == "shrsi" else "divui"
                values[1] = constant(1 << shift % node.type.bits)
            if function == "absi" and self.prove(values[0] - whole.low - 1):
                function, values = "maxsi", [values[0], -values[0]]
            self._known[key] = result = self.atom(known.low, known.high)
            self._describe(function, result, *values)
        return self._known[key]

    def _range(self, value: Polynomial, bits: int) -> Facts:
        (low, high), whole = self.interval(value), Facts.unknown(bits)
        low, high = max(low, whole.low), min(high, whole.high)
        return Facts(low, high) if low <= high else whole

    def _describe(self, function: str, result: Polynomial, *values: Polynomial) -> None:
        """Assumes what ties the result of a function to its operands."""
        a, b = values[0], values[-1]
        if function in ("minui", "maxui") and self.prove(a) and self.prove(b):
            function = function.replace("ui", "si")
        if function in ("minsi", "maxsi"):
            sign = 1 if function == "maxsi" else -1
            self.assume((result - a) * sign)
            self.assume((result - b) * sign)
            self.extremes[result.lead] = (a, b)
            self.cases[result.lead] = (lambda _: a, lambda _: b)
        elif function in ("andi", "minui"):
            for value in (a, b):
                if self.prove(value):
                    self.assume(result)
                    self.assume(value - result)
        elif function in _QUOTIENTS and self.prove(b - 1):
            natural = self.prove(a)
            if function.startswith("rem"):
                self.assume(b - 1 - result)
                self.assume(result if natural or function == "remui" else result + b - 1)
                if natural:
                    self.assume(a - result)
            elif natural or function in ("floordivsi", "ceildivsi"):
                if natural:
                    self.assume(result)
                    self.assume(a - result)
                a = a + b - 1 if function == "ceildivsi" else a
                self.assume(a - b * result)
                self.assume(b * result + b - 1 - a)

    def _select(self, node: Node, whole: Facts) -> Polynomial:
        condition, *branches = node.operands
        if not self.spend():
            return self.atom(whole.low, whole.high)
        cases = tuple(
            partial(_branch, condition, side, branches[not side]) for side in (True, False)
        )
        possible = []
        for case, branch in zip(cases, branches, strict=True):
            inner = self.fork()
            value = case(inner)
            if not inner.absurd:
                possible.append((branch, inner._range(value, node.type.bits)))
        if len(possible) == 1:
            return self.residue(possible[0][0])
        low = min((known.low for _, known in possible), default=whole.low)
        result = self.atom(low, max((known.high for _, known in possible), default=whole.high))
        self.cases[result.lead] = cases
        return result


def _branch(condition: Node, truth: bool, value: Node, known: Knowledge) -> Polynomial:
    known.learn(condition, truth)
    return known.exact(value)


def _differ(condition: Node) -> bool | None:
    """True for a test that two conditions differ, False for one that they agree, else None."""
    if condition.function == "xori":
        return True
    if condition.function == "cmpi" and condition.operands[0].type is I1:
        return {"ne": True, "eq": False}.get(condition.attrs["predicate"])
    return None
