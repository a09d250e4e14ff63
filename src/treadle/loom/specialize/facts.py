"""Proving `where` predicates from constants, assumes, launch geometry and branch conditions.

Nothing is worked out until a template asks, so kernels without conditional providers pay nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from treadle.ir.core import Value
from treadle.loom.integers import RELATIONS, Facts, decide, transfer
from treadle.loom.types import I1, Predicate, Scalar

ASSUMES = ("index.assume", "scalar.assume")
_FLOAT_TESTS: dict[str, Callable[[float], bool]] = {
    "finite": math.isfinite,
    "not_nan": lambda value: not math.isnan(value),
    "not_inf": lambda value: not math.isinf(value),
}
_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}
_IMPLIED = {"lt": ("lt", "le", "ne"), "eq": ("eq", "le"), "le": ("le",), "ne": ("ne",)}


def show(predicate: Predicate) -> str:
    return f"{predicate.name}({', '.join(map(str, predicate.arguments))})"


def is_integer(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.family != "float"


def holds(name: str, numbers: Sequence[Any]) -> bool:
    """Whether a predicate is true of known numbers."""
    first, *rest = numbers
    match name:
        case "range":
            return bool(rest[0] <= first <= rest[1])
        case "min" | "max":
            return bool(first >= rest[0] if name == "min" else first <= rest[0])
        case "mul":
            return bool(first % rest[0] == 0 if rest[0] else first == 0)
        case "pow2":
            return bool(first > 0 and first == 1 << int(math.log2(first)))
        case "ult" | "ule":  # Sign extension keeps the unsigned order of any one width.
            return bool(RELATIONS[name[1:]](first % 2**64, rest[0] % 2**64))
    return bool(_FLOAT_TESTS[name](first) if name in _FLOAT_TESTS else RELATIONS[name](*numbers))


def _basic(predicate: Predicate) -> list[Predicate]:
    """The same claim without `range`, `min`, `max`, `gt` or `ge`."""
    name, (first, *rest) = predicate
    if name == "range":
        return [Predicate("le", (rest[0], first)), Predicate("le", (first, rest[1]))]
    name = {"min": "ge", "max": "le"}.get(name, name)
    if name[-2:] in ("gt", "ge"):
        return [Predicate(name.replace("g", "l"), (rest[0], first))]
    return [Predicate(name, predicate.arguments)]


def _origin(item: Any) -> Any:
    """The value that a chain of assumes passes on."""
    while isinstance(item, Value) and item.op is not None and item.op.name in ASSUMES:
        item = item.op.operands[item.op.results.index(item)]
    return item


def _consequences(predicate: Predicate) -> Iterator[Predicate]:
    """Basic predicates that follow from one, looking through the ops that made a known `i1`."""
    pending = [predicate]
    while pending:
        for basic in _basic(pending.pop()):
            yield Predicate(basic.name, tuple(map(_origin, basic.arguments)))
            value, truth = basic.arguments[0], basic.arguments[-1]
            if basic.name != "eq" or isinstance(truth, Value) or not isinstance(value, Value):
                continue
            op = _origin(value).op
            if value.type is not I1 or op is None:
                continue
            if op.kind.lanewise == "cmpi" and op.operands[0].type is not I1:
                sign, relation = op["predicate"][:-2].strip("s"), op["predicate"][-2:]
                name = sign + (relation if truth else _OPPOSITE[relation])
                pending.append(Predicate(name, tuple(op.operands)))
            elif op.kind.lanewise == ("andi" if truth else "ori"):
                pending += [Predicate("eq", (operand, truth)) for operand in op.operands]
            elif op.kind.lanewise == "xori":
                for one, other in (op.operands, op.operands[::-1]):
                    if one.op is not None and one.op.name == "scalar.constant":
                        flipped = int(bool(truth) != bool(one.op["value"]))
                        pending.append(Predicate("eq", (other, flipped)))


class Prover:
    """What can be shown at one place, where the predicates `known` hold.

    `seeds` has the facts of launch coordinates, and `counters` the lower bound and step of loops.
    """

    def __init__(
        self,
        known: Sequence[Predicate],
        seeds: Mapping[Value, Facts],
        counters: Mapping[Value, tuple[Value, Value]],
    ) -> None:
        self._seeds = seeds
        self._counters = counters
        self._claims: dict[Any, list[Predicate]] = {}
        self._facts: dict[Value, Facts] = {}
        self._learn(known)

    def proves(self, predicate: Predicate) -> bool:
        numbers = [self.constant(item) for item in predicate.arguments]
        if None not in numbers:
            return holds(predicate.name, numbers)
        return all(self._proves(*basic) for basic in _basic(predicate))

    def constant(self, item: Value | int) -> int | float | None:
        if not isinstance(item, Value):
            return item
        if is_integer(item):
            return self.facts(item).constant
        op = _origin(item).op
        return op["value"] if op is not None and op.name == "scalar.constant" else None

    def facts(self, item: Value | int) -> Facts:
        if not isinstance(item, Value):
            return Facts.exactly(int(item))
        pending, entered = [item], set()
        while pending:
            value = pending[-1]
            if value in self._facts:
                pending.pop()
            elif value in entered:  # Claims may be circular; then one side counts as unknown.
                self._facts[value] = self._refined(value, self._defined(value))
            else:
                entered.add(value)
                pending += [need for need in self._needs(value) if need not in entered]
        return self._facts[item]

    def _learn(self, predicates: Sequence[Predicate]) -> None:
        for predicate in predicates:
            for claim in _consequences(predicate):
                for item in claim.arguments:
                    self._claims.setdefault(item, []).append(claim)

    def _about(self, item: Any) -> list[Predicate]:
        """The claims that name a value, among them those of the assumes that it came through."""
        origin = _origin(item)
        found = list(self._claims.get(origin, ()))
        while item is not origin:
            for predicate in item.op["predicates"]:
                found += [claim for claim in _consequences(predicate) if origin in claim.arguments]
            item = item.op.operands[item.op.results.index(item)]
        return found

    def _proves(self, name: str, arguments: tuple[Any, ...]) -> bool:
        origins = tuple(map(_origin, arguments))
        for claim in (claim for item in arguments for claim in self._about(item)):
            if self._implies(claim, name, origins):
                return True
        if not all(is_integer(item) for item in arguments if isinstance(item, Value)):
            return False
        first, last = self.facts(arguments[0]), self.facts(arguments[-1])
        if name == "mul":
            return bool(last.constant) and first.multiple % last.low == 0
        if name == "pow2":
            return first.low >= 1 and first.high <= 2
        if origins[0] is origins[-1]:
            return name in ("eq", "le", "ule")
        return decide(name, first, last) is True

    def _implies(self, claim: Predicate, name: str, origins: tuple[Any, ...]) -> bool:
        same = claim.arguments == origins
        if claim.name == name and same:
            return True
        if claim.name == "finite":
            return same and name in _FLOAT_TESTS
        if claim.name[-2:] not in _IMPLIED or name[-2:] not in _IMPLIED[claim.name[-2:]]:
            return False
        if name == "ne" or claim.name == "eq":
            return same or claim.arguments == origins[::-1]
        if not same or claim.name[:-2] == name[:-2]:
            return same
        # The signed and unsigned orders agree on a pair whose relevant end is not negative.
        end = origins[-1] if claim.name[0] == "u" else origins[0]
        return self.facts(end).low >= 0

    def _needs(self, value: Value) -> list[Value]:
        items: list[Any] = [item for claim in self._about(value) for item in claim.arguments]
        items += self._counters.get(value, ())
        op = value.op
        if op is not None and (op.kind.lanewise or op.name in (*ASSUMES, "scf.select")):
            items += op.operands
        return [item for item in items if isinstance(item, Value) and is_integer(item)]

    def _so_far(self, item: Any) -> Facts:
        if not isinstance(item, Value):
            return Facts.exactly(int(item))
        return self._facts.get(item) or Facts.unknown(item.type.bits)

    def _defined(self, value: Value) -> Facts:
        """What the value's own definition shows."""
        op, unknown = value.op, Facts.unknown(value.type.bits)
        if value in self._counters:
            lower, step = map(self._so_far, self._counters[value])
            return unknown._replace(multiple=math.gcd(lower.multiple, step.multiple))
        if value in self._seeds or op is None:
            return self._seeds.get(value, unknown)
        if op.name.endswith(".constant"):
            return Facts.exactly(int(op["value"]))
        if op.name in ASSUMES:
            return self._so_far(op.operands[op.results.index(value)])
        if op.name == "scf.select":
            return self._so_far(op["true_value"]).join(self._so_far(op["false_value"]))
        if op.kind.lanewise and all(map(is_integer, op.operands)):
            operands = [self._so_far(operand) for operand in op.operands]
            return transfer(op.kind.lanewise, operands, op.operands[0].type, value.type, op.attrs)
        return unknown

    def _refined(self, value: Value, facts: Facts) -> Facts:
        low, high, multiple = facts
        origin = _origin(value)
        claims = self._about(value)
        for name, arguments in sorted(claims, key=lambda claim: claim.name == "ne"):
            on_left = arguments[0] is origin
            other = self._so_far(arguments[-1 if on_left else 0])
            strict = name.endswith("lt")
            if name == "eq":
                low, high = max(low, other.low), min(high, other.high)
                multiple = math.lcm(multiple, other.multiple)
            elif name == "mul" and on_left:
                multiple = math.lcm(multiple, other.multiple)
            elif name == "pow2":
                low = max(low, 1)
            elif name == "ne":
                low, high = low + (low == other.constant), high - (high == other.constant)
            elif name in ("lt", "le") and on_left:
                high = min(high, other.high - strict)
            elif name in ("ult", "ule") and on_left and other.low >= 0:
                low, high = max(low, 0), min(high, other.high - strict)
            elif name in ("lt", "le") or (name in ("ult", "ule") and not on_left and low >= 0):
                low = max(low, other.low + strict)
        if multiple > 1:
            low, high = -(-low // multiple) * multiple, high // multiple * multiple
        if low > high:  # The claims contradict each other, so this place is never reached.
            return facts
        return Facts.exactly(low) if low == high else Facts(low, high, multiple)
