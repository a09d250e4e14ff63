"""What integer ops give: exactly on constants, and as ranges and multiples on unknown values.

An integer is held signed, except that an `i1` is 0 or 1. Functions are named by `OpKind.lanewise`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import gcd
from typing import Any, NamedTuple

from treadle.loom.types import OFFSET, Scalar

RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
DIVISIONS = {"divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi"}


def wrap(value: int, bits: int) -> int:
    """`value` modulo 2**bits, in the form that integers are held in."""
    return value & 1 if bits == 1 else _signed(value, bits)


def _signed(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each takes the width, then the operands.
_SIGNED: dict[str, Callable[..., int]] = {
    "addi": lambda n, a, b: a + b,
    "subi": lambda n, a, b: a - b,
    "muli": lambda n, a, b: a * b,
    "fmai": lambda n, a, b, c: a * b + c,
    "divsi": lambda n, a, b: _truncated(a, b),
    "remsi": lambda n, a, b: a - b * _truncated(a, b),
    "ceildivsi": lambda n, a, b: -(-a // b),
    "floordivsi": lambda n, a, b: a // b,
    "negi": lambda n, a: -a,
    "absi": lambda n, a: abs(a),
    "signi": lambda n, a: (a > 0) - (a < 0),
    "minsi": lambda n, a, b: min(a, b),
    "maxsi": lambda n, a, b: max(a, b),
    "andi": lambda n, a, b: a & b,
    "ori": lambda n, a, b: a | b,
    "xori": lambda n, a, b: a ^ b,
    "shli": lambda n, a, b: a << b % n,
    "shrsi": lambda n, a, b: a >> b % n,
    "extsi": lambda n, a: a,
    "trunci": lambda n, a: a,
}
_UNSIGNED: dict[str, Callable[..., int]] = {
    "divui": lambda n, a, b: a // b,
    "remui": lambda n, a, b: a % b,
    "ceildivui": lambda n, a, b: -(-a // b),
    "minui": lambda n, a, b: min(a, b),
    "maxui": lambda n, a, b: max(a, b),
    "shrui": lambda n, a, b: a >> b % n,
    "rotli": lambda n, a, b: a << b % n | a >> (n - b % n),
    "rotri": lambda n, a, b: a >> b % n | a << (n - b % n),
    "ctlzi": lambda n, a: n - a.bit_length(),
    "cttzi": lambda n, a: (a & -a).bit_length() - 1 if a else n,
    "ctpopi": lambda n, a: a.bit_count(),
    "extui": lambda n, a: a,
}


def cast_function(source: Scalar, result: Scalar) -> str:
    """The function that `index_cast` is between two types; `trunci` if they are equally wide."""
    if source.bits >= result.bits:
        return "trunci"
    return "extui" if result is OFFSET or source.bits == 1 else "extsi"


def evaluate(
    function: str,
    operands: Sequence[int],
    source: Scalar,
    result: Scalar,
    attrs: Mapping[str, Any],
) -> int | None:
    """The result on constants of type `source`; None for a zero divisor or another function."""
    bits = source.bits
    if function == "index_cast":
        function = cast_function(source, result)
    if function in DIVISIONS and wrap(operands[1], bits) == 0:
        return None
    predicate = attrs["predicate"] if function == "cmpi" else "s"
    if function in _UNSIGNED or predicate[0] == "u":
        values = [value % (1 << bits) for value in operands]
    else:
        values = [_signed(value, bits) for value in operands]
    if function == "cmpi":
        return int(RELATIONS[predicate[-2:]](*values))
    rule = _SIGNED.get(function) or _UNSIGNED.get(function)
    return None if rule is None else wrap(rule(bits, *values), result.bits)


class Facts(NamedTuple):
    """A value lies in `low`..`high`, both included, and `multiple` divides it (0 if it is 0)."""

    low: int
    high: int
    multiple: int = 1

    @staticmethod
    def exactly(value: int) -> Facts:
        return Facts(value, value, abs(value))

    @staticmethod
    @cache
    def unknown(bits: int) -> Facts:
        return Facts(0, 1) if bits == 1 else Facts(-(1 << bits - 1), (1 << bits - 1) - 1)

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None

    def join(self, other: Facts) -> Facts:
        """What holds of a value that is one or the other."""
        multiple = gcd(self.multiple, other.multiple)
        return Facts(min(self.low, other.low), max(self.high, other.high), multiple)

    def plus(self, other: Facts) -> Facts:
        """The sum, before any wrapping."""
        multiple = gcd(self.multiple, other.multiple)
        return Facts(self.low + other.low, self.high + other.high, multiple)

    def times(self, other: Facts) -> Facts:
        """The product, before any wrapping."""
        corners = [a * b for a in self[:2] for b in other[:2]]
        return Facts(min(corners), max(corners), self.multiple * other.multiple)

    def fits(self, bits: int) -> bool:
        whole = Facts.unknown(bits)
        return whole.low <= self.low and self.high <= whole.high

    def wrapped(self, bits: int) -> Facts:
        """What is left after wrapping: of a range that overflows, only the factors of two."""
        if self.fits(bits):
            return self
        multiple = gcd(self.multiple, 1 << bits - 1)
        return Facts.unknown(bits)._replace(multiple=multiple)


def decide(predicate: str, a: Facts, b: Facts) -> bool | None:
    """The outcome of a comparison, if the facts settle it."""
    relation = predicate[-2:]
    if predicate[0] == "u" and min(a.low, b.low) < 0:
        return False if relation == "lt" and b.constant == 0 else None
    if relation in ("eq", "ne"):
        if a.high < b.low or b.high < a.low:
            return relation == "ne"
        return relation == "eq" if a.constant is not None and b.constant is not None else None
    first, last = (RELATIONS[relation](*pair) for pair in ((a.low, b.high), (a.high, b.low)))
    return bool(first) if first == last else None


def transfer(
    function: str,
    operands: Sequence[Facts],
    source: Scalar,
    result: Scalar,
    attrs: Mapping[str, Any],
) -> Facts:
    """What is known of a result, given what is known of its integer operands of type `source`."""
    if function == "index_cast":
        function = cast_function(source, result)
    if all(facts.low == facts.high for facts in operands):
        value = evaluate(function, [facts.low for facts in operands], source, result, attrs)
        if value is not None:
            return Facts.exactly(value)
    found = None
    if source.bits == 1 and function not in ("andi", "ori", "extui"):
        pass  # Signed, an i1 is 0 or -1, which is not how it is held.
    elif function == "cmpi":
        outcome = decide(attrs["predicate"], *operands)
        found = None if outcome is None else Facts.exactly(int(outcome))
    else:
        found = _transfer(function, source.bits, *operands)
    return Facts.unknown(result.bits) if found is None else found.wrapped(result.bits)


def _transfer(function: str, bits: int, a: Facts, *rest: Facts) -> Facts | None:
    b = rest[0] if rest else a
    natural = a.low >= 0 and b.low >= 0
    common = gcd(a.multiple, b.multiple)
    if function in ("shli", "shrsi", "shrui") and b.low >= 0 and b.high < bits:
        b = Facts(1 << b.low, 1 << b.high, 1 << b.low)
        function = {"shli": "muli", "shrsi": "floordivsi", "shrui": "divui"}[function]
    match function:
        case "addi":
            return a.plus(b)
        case "subi":
            return a.plus(Facts(-b.high, -b.low, b.multiple))
        case "muli":
            return a.times(b)
        case "fmai":
            return a.times(b).plus(rest[1])
        case "divsi" | "divui" | "floordivsi" if natural:
            exact = b.constant and a.multiple % b.low == 0
            multiple = a.multiple // b.low if exact else 1
            return Facts(a.low // max(b.high, 1), a.high // max(b.low, 1), multiple)
        case "divui" if b.low > 1:
            return Facts(0, ((1 << bits) - 1) // b.low)
        case "remsi" | "remui" if natural:
            return a if a.high < b.low else Facts(0, min(a.high, max(b.high - 1, 0)), common)
        case "remui" if b.low > 0:
            return Facts(0, b.high - 1, common & -common)
        case "minsi" | "minui" if natural or function == "minsi":
            return Facts(min(a.low, b.low), min(a.high, b.high), common)
        case "maxsi" | "maxui" if natural or function == "maxsi":
            return Facts(max(a.low, b.low), max(a.high, b.high), common)
        case "andi" | "minui" if a.low >= 0 or b.low >= 0:
            high = min(facts.high for facts in (a, b) if facts.low >= 0)
            twos = max(a.multiple & -a.multiple, b.multiple & -b.multiple, 1)
            return Facts(0, high, twos if function == "andi" else 1)
        case "ori" | "xori" if natural:
            low = max(a.low, b.low) if function == "ori" else 0
            return Facts(low, (1 << max(a.high, b.high).bit_length()) - 1, common & -common)
        case "ctlzi" | "cttzi" | "ctpopi":
            return Facts(0, bits)
        case "extsi" | "trunci":
            return a
        case "extui":
            return a if natural else Facts(0, (1 << bits) - 1)
    return None
