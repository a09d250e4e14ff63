"""What one work-item's value is across the lanes of a chunk, and arithmetic that keeps its shape.

A plain `Value` is the same in every lane. `Linear` and `Test` describe integers and comparisons
whose lane-to-lane pattern is known now, which is what turns accesses into plain vector loads.
`Wide` is anything else. Each describes every lane, active or not.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import gcd
from typing import Any, NamedTuple

from treadle.ir.core import Type, Value
from treadle.loom.build import Builder, shaped
from treadle.loom.integers import Facts, evaluate
from treadle.loom.types import I1, I32, Scalar, element_of, length_of

Pattern = tuple[int, ...]

_LARGEST_STEP = 1 << 31
_MOST_TERMS = 3
_SWAPPED = {"gt": "lt", "ge": "le"}


class Wide(NamedTuple):
    """A vector with each lane's elements side by side, lane 0 first."""

    vector: Value


class Linear(NamedTuple):
    """Lane i is `base` + `steps[i]` + the sum over `terms` of coefficient * pattern[i].

    The least entry of every pattern is zero.
    """

    base: Value
    steps: Pattern
    terms: tuple[tuple[Value, Pattern], ...] = ()


class Test(NamedTuple):
    """A condition that holds in every lane if `all` does, and in no lane if `none` does."""

    all: Value
    none: Value
    build: Callable[[], Value]


Shape = Value | Wide | Linear | Test


class Lanes:
    """Shapes over `width` lanes. Everything is built at the builder's current position."""

    def __init__(self, b: Builder, width: int) -> None:
        self.b = b
        self.width = width
        self.granted: list[Value] = []  # Wishes to treat as true for now.

    def holds(self, condition: Value) -> bool:
        return self.b.known(condition) == 1 or condition in self.granted

    def wide_type(self, type: Type) -> Type:
        return shaped(self.width * length_of(type), element_of(type))

    def wide(self, shape: Shape) -> Value:
        b, shape = self.b, self.settled(shape)
        if isinstance(shape, Value):
            return b.tile(shape, self.width)
        if isinstance(shape, Wide):
            return shape.vector
        if isinstance(shape, Test):
            return shape.build()
        if self.width % 2 == 0 and not shape.terms and shape.steps[::2] == shape.steps[1::2]:
            halved = Lanes(b, self.width // 2).wide(shape._replace(steps=shape.steps[::2]))
            return b.stretch(halved, 2)  # Arithmetic on repeated lanes is then done only once.
        type = self.wide_type(shape.base.type)
        total = b.constant(shape.steps, type)
        for coefficient, pattern in shape.terms:
            total = b.add(total, b.mul(self.wide(coefficient), b.constant(pattern, type)))
        return b.add(self.wide(shape.base), total)

    def settled(self, shape: Shape) -> Shape:
        """A test whose outcome has become known is a constant."""
        if isinstance(shape, Test) and (self.holds(shape.all) or self.holds(shape.none)):
            return self.b.constant(self.holds(shape.all), I1)
        return shape

    def linear(
        self, base: Value, steps: Sequence[int], terms: Sequence[tuple[Value, Pattern]] = ()
    ) -> Value | Linear | None:
        """The shape in normal form, or None if it is too unruly to be worth keeping."""
        b, merged = self.b, dict[Value, Sequence[int]]()
        for coefficient, pattern in terms:
            if (known := b.known(coefficient)) is not None:
                steps = [step + known * item for step, item in zip(steps, pattern, strict=True)]
            else:
                earlier = merged.get(coefficient, (0,) * self.width)
                merged[coefficient] = [x + y for x, y in zip(earlier, pattern, strict=True)]
        kept = []
        for coefficient, summed in merged.items():
            base = b.add(base, b.mul(coefficient, least := min(summed)))
            if max(summed) > least:
                kept.append((coefficient, tuple(item - least for item in summed)))
        least = min(steps)
        found = Linear(b.add(base, least), tuple(step - least for step in steps), tuple(kept))
        largest = max(max(pattern) for pattern in (found.steps, *dict(kept).values()))
        if largest == 0:
            return found.base
        limit = min(_LARGEST_STEP, Facts.unknown(base.type.bits).high)
        return found if largest < limit and len(kept) <= _MOST_TERMS else None

    def line(self, shape: Shape) -> Linear | None:
        """A uniform or linear integer as a `Linear`."""
        if isinstance(shape, Value):
            return Linear(shape, (0,) * self.width)
        return shape if isinstance(shape, Linear) else None

    def facts(self, line: Linear) -> Facts:
        """What holds of every lane, before wrapping."""
        found = self.b.facts(line.base).plus(Facts(0, max(line.steps), gcd(*line.steps)))
        for coefficient, pattern in line.terms:
            span = Facts(0, max(pattern), gcd(*pattern))
            found = found.plus(self.b.facts(coefficient).times(span))
        return found

    # Functions

    def apply(
        self, function: str, shapes: Sequence[Shape], result: Scalar, attrs: Mapping[str, Any]
    ) -> Shape:
        """A lanewise function of operands that are not all uniform."""
        found: Shape | None = None
        if any(isinstance(shape, Test) for shape in shapes):
            found = self._logic(function, shapes)
        elif len(lines := [x for x in map(self.line, shapes) if x]) == len(shapes):
            found = self._on_lines(function, lines, result, attrs)
        if found is not None:
            return found
        return Wide(self.b.apply(function, *map(self.wide, shapes), to=result, **attrs))

    def select(self, condition: Shape, true: Shape, false: Shape, type: Type) -> Shape:
        b = self.b
        if isinstance(condition, Value) and condition.type is I1:
            if (truth := b.known(condition)) is not None:
                return true if truth else false
            if isinstance(true, Value) and isinstance(false, Value):
                return b.select(condition, true, false)
            if isinstance(true, Linear) and isinstance(false, Linear) and true[1:] == false[1:]:
                return true._replace(base=b.select(condition, true.base, false.base))
            return Wide(b.select(condition, self.wide(true), self.wide(false)))
        mask = self.wide(condition)
        mask = b.stretch(mask, self.width * length_of(type) // length_of(mask.type))
        return Wide(b.select(mask, self.wide(true), self.wide(false)))

    def wish(self, function: str | None, shapes: Sequence[Shape]) -> Value | None:
        """A condition, likely to hold, under which `function` would keep a linear shape."""
        if function == "select" and isinstance(shapes[0], Test):
            if isinstance(shapes[1], Linear) or isinstance(shapes[2], Linear):
                return shapes[0].all if isinstance(shapes[1], Linear) else shapes[0].none
        elif function in ("minsi", "maxsi", "divui", "remui"):
            x, y = shapes[::-1] if function[0] == "m" and isinstance(shapes[0], Value) else shapes
            if isinstance(x, Linear) and not x.terms and isinstance(y, Value):
                if function[0] == "m":
                    return self._unclamped(function, x, y)
                return (
                    self._one_row(x, y) if (self.b.known(y) or 1 << 62) > 2 * self.width else None
                )
        return None

    def _unclamped(self, function: str, x: Linear, limit: Value) -> Value:
        predicate = "sle" if function == "minsi" else "sge"
        test = self._compare(predicate, x, Linear(limit, (0,) * self.width))
        return test if isinstance(test, Value) else test.all

    def _one_row(self, x: Linear, divisor: Value) -> Value:
        """Whether every lane has the same unsigned quotient."""
        b, span = self.b, max(x.steps)
        divisor = b.apply("maxui", divisor, 1)
        left = b.sub(divisor, b.apply("remui", x.base, divisor))
        return b.both(
            b.compare("ult", b.constant(span, left.type), left), b.compare("sge", x.base, 0)
        )

    def _logic(self, function: str, shapes: Sequence[Shape]) -> Shape | None:
        b, false = self.b, self.b.constant(0, I1)
        if function not in ("andi", "ori", "xori"):
            return None
        hints = [
            (x, b.negate(x))
            if isinstance(x, Value)
            else x[:2]
            if isinstance(x, Test)
            else (false,) * 2
            for x in shapes
        ]
        (all_x, none_x), (all_y, none_y) = hints
        if function == "andi":
            every, none = b.both(all_x, all_y), b.either(none_x, none_y)
        elif function == "ori":
            every, none = b.either(all_x, all_y), b.both(none_x, none_y)
        else:
            every = b.either(b.both(all_x, none_y), b.both(none_x, all_y))
            none = b.either(b.both(all_x, all_y), b.both(none_x, none_y))
        return Test(every, none, lambda: b.apply(function, *map(self.wide, shapes)))

    def _on_lines(
        self, function: str, lines: Sequence[Linear], result: Scalar, attrs: Mapping[str, Any]
    ) -> Shape | None:
        b, x, y = self.b, lines[0], lines[-1]
        type = x.base.type
        if not isinstance(type, Scalar) or type.family == "float" or result.family == "float":
            return None
        if function == "addi":
            return self._sum(x, y)
        if function == "subi":
            negated = self._scaled(y, b.constant(-1, type))
            return negated and self._sum(x, negated)
        if function in ("trunci", "extsi", "extui"):
            return self._resized(function, x, result)
        if function in ("muli", "minsi", "maxsi", "andi", "ori", "xori") and _is_uniform(x):
            x, y = y, x
        k = b.known(y.base) if _is_uniform(y) else None
        if function == "shli" and k is not None:
            function, y = "muli", y._replace(base=b.constant(1 << k % type.bits, type))
        if function == "muli" and _is_uniform(y):
            product = self._scaled(x, y.base)
            return product and self.linear(*product)
        if x.terms or y.terms:
            return None
        if function == "cmpi":
            return self._compare(attrs["predicate"], x, y)
        if None not in (bases := [b.known(line.base) for line in lines]):
            rows = zip(
                *(
                    [(at or 0) + step for step in line.steps]
                    for at, line in zip(bases, lines, strict=True)
                ),
                strict=True,
            )
            values = [evaluate(function, row, type, result, attrs) for row in rows]
            return (
                None
                if None in values
                else self.linear(b.constant(0, result), [v or 0 for v in values])
            )
        if len(lines) != 2 or not _is_uniform(y):
            return None
        if function in ("minsi", "maxsi"):
            return x if self.holds(self._unclamped(function, x, y.base)) else None
        found = None if k is None else self._by_constant(function, x, k, "natural" in attrs)
        if (
            found is None
            and function in ("divui", "remui")
            and self.holds(self._one_row(x, y.base))
        ):
            base = b.apply(function, x.base, b.apply("maxui", y.base, 1))
            return base if function == "divui" else x._replace(base=base)
        return found

    def _sum(self, x: Linear, y: Linear) -> Shape | None:
        steps = [a + c for a, c in zip(x.steps, y.steps, strict=True)]
        return self.linear(self.b.add(x.base, y.base), steps, x.terms + y.terms)

    def _scaled(self, x: Linear, factor: Value) -> Linear | None:
        """The product, not yet in normal form."""
        b, known = self.b, self.b.known(factor)
        if known is None:
            terms = [(factor, x.steps), *((b.mul(u, factor), pattern) for u, pattern in x.terms)]
            return Linear(b.mul(x.base, factor), (0,) * self.width, tuple(terms))
        terms = [(u, tuple(known * item for item in pattern)) for u, pattern in x.terms]
        return Linear(b.mul(x.base, factor), tuple(known * step for step in x.steps), tuple(terms))

    def _resized(self, function: str, x: Linear, result: Scalar) -> Shape | None:
        b, facts = self.b, self.facts(x)
        exact = facts.fits(x.base.type.bits) and (function == "extsi" or facts.low >= 0)
        if result is I1 or (function != "trunci" and not exact):
            return None
        terms = [(b.resize(coefficient, result), pattern) for coefficient, pattern in x.terms]
        return self.linear(b.resize(x.base, result), x.steps, terms)

    def _by_constant(self, function: str, x: Linear, k: int, natural: bool) -> Shape | None:
        """Division and bit logic, where no carry from the steps can reach the base's bits."""
        b, type, facts = self.b, x.base.type, self.facts(x)
        multiple = b.facts(x.base).multiple
        if function in ("andi", "ori", "xori"):
            low = (multiple & -multiple) - 1
            if max(x.steps) > low:
                wraps = function == "andi" and k > 0 and k & (k + 1) == 0
                return self._by_constant("remui", x, k + 1, natural=True) if wraps else None
            steps = [evaluate(function, (step, k & low), type, type, {}) or 0 for step in x.steps]
            return self.linear(b.apply(function, x.base, k & ~low), steps)
        if function in ("shrui", "shrsi"):
            function, k = "divui", 1 << k % type.bits
        if function not in ("divui", "remui", "divsi", "remsi") or not 0 < k < _LARGEST_STEP:
            return None
        if not (natural or (facts.low >= 0 and facts.fits(type.bits))):
            return None
        if any(step % k >= gcd(multiple, k) for step in x.steps):
            return None
        # Rounding down is right for the active lanes even if the base, an idle lane's, is negative.
        if k & (k - 1) == 0:
            quotient, rest = (
                b.apply("shrsi", x.base, k.bit_length() - 1),
                b.apply("andi", x.base, k - 1),
            )
        else:
            quotient = b.apply("floordivsi", x.base, k)
            rest = b.sub(x.base, b.mul(quotient, k))
            b.bound(rest, Facts(0, k - 1))
        if function.startswith("div"):
            return self.linear(quotient, [step // k for step in x.steps])
        return self.linear(rest, [step % k for step in x.steps])

    def _compare(self, predicate: str, x: Linear, y: Linear) -> Value | Test:
        b, sign, relation = self.b, predicate[:-2] or "s", predicate[-2:]
        if relation in _SWAPPED:
            x, y, relation = y, x, _SWAPPED[relation]
        if relation in ("le", "ne"):  # x <= y is not y < x.
            test = (
                self._compare(sign + "lt", y, x) if relation == "le" else self._compare("eq", x, y)
            )
            if isinstance(test, Value):
                return b.negate(test)
            return Test(test.none, test.all, lambda: b.negate(test.build()))
        tops = [b.add(line.base, max(line.steps)) for line in (x, y)]
        exact = [self._ordered(line, sign) for line in (x, y)]
        ordered = b.constant(1, I1)
        for line, top, known in zip((x, y), tops, exact, strict=True):
            ordered = ordered if known else b.both(ordered, b.compare(sign + "le", line.base, top))
        below = b.both(ordered, b.compare(sign + "lt", tops[0], y.base))
        grid = gcd(b.facts(x.base).multiple, b.facts(y.base).multiple)
        if relation == "lt" and _is_uniform(y) and max(x.steps) < grid & -grid:
            return b.compare(sign + "lt", x.base, y.base)
        above = b.both(
            ordered, b.compare(sign + ("le" if relation == "lt" else "lt"), tops[1], x.base)
        )

        def build() -> Value:
            if all(exact) and x.base.type.bits > 32:
                return self._near(sign, relation, x, y)
            return b.compare("eq" if relation == "eq" else sign + "lt", self.wide(x), self.wide(y))

        if relation == "eq":
            return Test(b.constant(0, I1), b.either(below, above), build)
        return Test(below, above, build)

    def _ordered(self, line: Linear, sign: str) -> bool:
        """Whether no lane wraps around, so that lanes are in the order of their steps."""
        facts = self.facts(line)
        fits = facts.fits(line.base.type.bits) and (sign == "s" or facts.low >= 0)
        return fits or _is_uniform(line)

    def _near(self, sign: str, relation: str, x: Linear, y: Linear) -> Value:
        """The comparison in 32 bits: only a small difference of the bases can matter."""
        b = self.b
        limit = max(x.steps) + max(y.steps) + 1
        if limit >= _LARGEST_STEP // 2:
            return b.compare("eq" if relation == "eq" else sign + "lt", self.wide(x), self.wide(y))
        higher = b.apply(f"max{sign}i", x.base, y.base)
        ahead, behind = (b.apply("minui", b.sub(higher, line.base), limit) for line in (x, y))
        gap = self.wide(b.resize(b.sub(ahead, behind), I32))
        steps = [a - c for a, c in zip(x.steps, y.steps, strict=True)]
        return b.compare("eq" if relation == "eq" else "slt", b.constant(steps, gap.type), gap)


def _is_uniform(line: Linear) -> bool:
    return not line.terms and not any(line.steps)
