"""Builds a program from fragments whose axes are named, and that broadcast by name.

An op goes to the outermost block that has its operands, and an equal op is never built twice, so
what is built needs no later hoisting or sharing. Integers have `Facts`, which hold for every
element, masked or not. They decide masks, and let a 64-bit integer be held in 32 bits.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.ir.core import Block, Op, Region, Type, Value
from treadle.ir.table import OpKind
from treadle.loom.dialects import OPS
from treadle.loom.integers import Facts, evaluate, transfer, wrap
from treadle.loom.types import F32, I1, I32, I64, Scalar, Shaped, element_of
from treadle.support.source import Span

_COMMUTATIVE = ("addi", "muli", "andi", "ori", "xori")
_NEUTRAL = {"muli": 1, "divsi": 1, "andi": -1}
_NEUTRAL |= dict.fromkeys(("addi", "subi", "ori", "xori", "shli", "shrsi", "shrui"), 0)
# For operands that are not negative.
_TWINS = {"floordivsi": "divsi", "divui": "divsi", "remui": "remsi", "shrui": "shrsi"}
_ANY_WIDTH = {*_COMMUTATIVE, "subi", "minsi", "maxsi", "cmpi", "divsi", "remsi", "sitofp"}
# These are exact, in every type, on zeros and infinities.
_ON_LIMITS: dict[str, Callable[..., float]] = {
    "addf": operator.add, "subf": operator.sub, "mulf": operator.mul, "negf": operator.neg,
    "expf": math.exp, "exp2f": math.exp2, "extf": float, "fptrunc": float,
}  # fmt: skip


class Lane(NamedTuple):
    """An axis of fragments. `extent` is its `size`, or the parameter that has that value."""

    rank: int
    size: int
    extent: int | Value


Lanes = tuple[Lane, ...]


class Scope:
    """A block under construction. It `needs` the scopes that its ops take values from."""

    def __init__(self, parent: Scope | None) -> None:
        self.block = Block()
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.open = True
        self.needs: set[Scope] = set()

    def surviving(self) -> Scope:
        return self if self.open or self.parent is None else self.parent.surviving()


class Fragment:
    """A scalar, or a fragment over `lanes`, whose elements have `type`.

    `number` is a constant's. The host can compute one that is `early`, and `hint` is what it is in
    the call at hand. It is zero wherever one of `zeroed` is false. `parts` says how it was made, if
    that was by a sum or a product that cannot wrap, by converting a float, by comparing 64-bit
    integers (the predicate), or by joining masks.
    """

    __slots__ = (
        "early", "facts", "hint", "lanes", "number", "parts", "scope", "type", "value", "zeroed",
    )  # fmt: skip

    def __init__(self, value: Value, lanes: Lanes, type: Scalar, scope: Scope) -> None:
        self.value = value
        self.lanes = lanes
        self.type = type
        self.scope = scope
        self.facts = Facts.unknown(element_of(value.type).bits)
        self.number: Any = None
        self.hint: int | None = None
        self.early = False
        self.zeroed: frozenset[Fragment] = frozenset()
        self.parts: tuple[str, Sequence[Fragment]] | None = None


Operand = Fragment | int | float


def lanes_of(fragments: Iterable[Fragment]) -> Lanes:
    return tuple(dict.fromkeys(lane for each in fragments for lane in each.lanes))


def volume(lanes: Iterable[Lane]) -> int:
    return math.prod(lane.size for lane in set(lanes))


def type_of(lanes: Lanes, element: Scalar) -> Type:
    return Shaped("tile", [lane.extent for lane in lanes], element) if lanes else element


def deepest(scopes: Iterable[Scope]) -> Scope:
    return max(scopes, key=operator.attrgetter("depth"))


class Builder:
    def __init__(self) -> None:
        self.root = self.scope = Scope(None)
        self.span: Span | None = None
        self._shared: dict[Any, Value] = {}
        self._fragments: dict[Any, Fragment] = {}
        self._lanes = 0

    # Ops and scopes

    def emit(
        self,
        kind: OpKind,
        operands: Sequence[Value] = (),
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        /,
        needs: Iterable[Scope] = (),
        hoisted: bool = False,
        **attrs: Any,
    ) -> tuple[Op, Scope]:
        """Appends an op to the current block, or if `hoisted` to the deepest one that it needs."""
        needs = {self.root, *needs}
        scope = deepest(needs) if hoisted else self.scope
        attrs = {name: value for name, value in attrs.items() if value is not None}
        scope.block.ops.append(op := Op(kind, operands, types, attrs, regions, self.span))
        scope.needs |= needs
        return op, scope

    def shared(
        self, kind: OpKind, operands: Sequence[Value], type: Type, needs: set[Scope], **attrs: Any
    ) -> Value:
        key = (kind, type, deepest(needs), *operands, *attrs.items())
        if key not in self._shared:
            op, _ = self.emit(kind, operands, [type], needs=needs, hoisted=True, **attrs)
            self._shared[key] = op.result
        return self._shared[key]

    def fragment(self, value: Value, lanes: Lanes, type: Scalar, scope: Scope) -> Fragment:
        key = (value, lanes, type)
        if key not in self._fragments:
            self._fragments[key] = Fragment(value, lanes, type, scope)
        return self._fragments[key]

    def argument(self, scope: Scope, type: Scalar, lanes: Lanes = ()) -> Fragment:
        scope.block.args.append(value := Value(type_of(lanes, type)))
        return self.fragment(value, lanes, type, scope)

    @contextmanager
    def nested(self) -> Iterator[Scope]:
        outer = self.scope
        self.scope = scope = Scope(outer)
        yield scope
        self.scope, scope.open = outer, False

    def end(self, values: Sequence[Fragment] = (), condition: Fragment | None = None) -> None:
        """Ends the current block, with `scf.condition` if there is a condition."""
        values = [condition, *values] if condition else values
        kind = OPS["scf.condition" if condition else "scf.yield"]
        self.emit(kind, list(map(self.held, values)), needs=[each.scope for each in values])

    def enclose(
        self,
        name: str,
        operands: Sequence[Value],
        scopes: Sequence[Scope],
        models: Sequence[Fragment],
        needs: Iterable[Fragment],
        **attrs: Any,
    ) -> list[Fragment]:
        """An op around ended scopes, whose results are like `models`."""
        outer = {need for scope in scopes for need in scope.needs if need.open}
        op, scope = self.emit(
            OPS[name],
            operands,
            [type_of(model.lanes, model.type) for model in models],
            [Region(scope.block) for scope in scopes],
            needs=outer | {each.scope for each in needs},
            **attrs,
        )
        pairs = zip(op.results, models, strict=True)
        return [self.fragment(result, model.lanes, model.type, scope) for result, model in pairs]

    # Leaves

    def constant(self, number: float, type: Scalar = I64) -> Fragment:
        floating = type.family == "float"
        number = float(number) if floating else wrap(int(number), type.bits)
        key = (repr(number), type)
        if key not in self._fragments:
            held = I32 if type is I64 and Facts.exactly(int(number)).fits(32) else type
            made = Fragment(self._literal(number, held), (), type, self.root)
            made.number, made.early = number, True
            if not floating:
                made.facts, made.hint = Facts.exactly(int(number)), int(number)
            self._fragments[key] = made
        return self._fragments[key]

    def _literal(self, number: float, type: Scalar) -> Value:
        key = (repr(number), type)
        if key not in self._shared:
            op, _ = self.emit(OPS["scalar.constant"], (), [type], hoisted=True, value=number)
            self._shared[key] = op.result
        return self._shared[key]

    def source(self, kind: OpKind, facts: Facts, lanes: Lanes = (), **attrs: Any) -> Fragment:
        """An integer that an op without operands gives."""
        value = self.shared(kind, (), type_of(lanes, I32), {self.root}, **attrs)
        made = self.fragment(value, lanes, I64, self.root)
        made.facts = facts
        return made

    def instance(self) -> Fragment:
        return self.source(gpu.INSTANCE, Facts(0, gpu.MOST_INSTANCES - 1))

    def presence(self, scope: Scope) -> Fragment:
        """A guard that always holds, but that keeps the accesses which it guards within `scope`."""
        scope = scope.surviving()
        if scope not in self._fragments:
            self._fragments[scope] = made = Fragment(self.constant(1, I1).value, (), I1, scope)
            made.number, made.facts = 1, Facts.exactly(1)
        return self._fragments[scope]

    def name(self, x: Fragment, name: str | None) -> Fragment:
        """Suggests what a provider should call a value."""
        if x.number is None:
            x.value.name = x.value.name or name or None
        return x

    def parameter(self, name: str, number: int) -> Fragment:
        made = self.source(gpu.PARAMETER, Facts.exactly(number), name=name, value=number)
        made.value.name, made.early, made.hint = name, True, number
        return made

    def lane(self, size: Fragment) -> Lane:
        self._lanes += 1
        return Lane(self._lanes, size.facts.low, size.number or size.value)

    def iota(self, lane: Lane) -> Fragment:
        return self.source(gpu.IOTA, Facts(0, lane.size - 1), (lane,))

    # Layout

    def held(self, x: Fragment, type: Scalar | None = None) -> Value:
        """The value with elements of `type`, by default its own, however it is held."""
        type, own = type or x.type, element_of(x.value.type)
        if own is type:
            return x.value
        if x.number is not None:
            return self._literal(wrap(x.number, type.bits), type)
        kind = OPS["scalar.extsi" if type.bits > own.bits else "scalar.trunci"]
        return self.shared(kind, [x.value], type_of(x.lanes, type), {x.scope})

    def placed(self, x: Fragment, lanes: Lanes, type: Scalar | None = None) -> Value:
        """The value as an operand of an op over `lanes`."""
        value, type = self.held(x, type), type or x.type
        if not x.lanes or x.lanes == lanes:
            return value
        order = tuple(lane for lane in lanes if lane in x.lanes)
        if order != x.lanes:
            axes = tuple(map(x.lanes.index, order))
            value = self.shared(gpu.TRANSPOSE, [value], type_of(order, type), {x.scope}, axes=axes)
        if order == lanes:
            return value
        wide = Shaped("tile", [lane.extent if lane in order else 1 for lane in lanes], type)
        return self.shared(gpu.EXPAND, [value], wide, {x.scope}, axes=(*map(lanes.index, order),))

    def spread(self, x: Fragment, lanes: Lanes) -> Fragment:
        """The same with exactly these lanes, which include its own."""
        if x.lanes == lanes:
            return x
        value = self.placed(x, lanes)
        if len(x.lanes) < len(lanes):
            value = self.shared(gpu.BROADCAST, [value], type_of(lanes, x.type), {x.scope})
        return self.fragment(value, lanes, x.type, x.scope)

    def renamed(self, x: Fragment, names: dict[Lane, Lane]) -> Fragment:
        lanes = tuple(names.get(lane, lane) for lane in x.lanes)
        return self.fragment(x.value, lanes, x.type, x.scope) if lanes != x.lanes else x

    # Element-by-element functions

    def apply(
        self,
        function: str,
        *operands: Operand,
        to: Scalar | None = None,
        order: Lanes = (),
        **attrs: Any,
    ) -> Fragment:
        """Numbers take the type of the other operands. The result's lanes keep to `order`."""
        source = next(x.type for x in operands if isinstance(x, Fragment))
        xs = [x if isinstance(x, Fragment) else self.constant(x, source) for x in operands]
        result = I1 if function.startswith(("cmp", "is")) else to or source
        held, facts = source, None
        if source.family == "float":
            if function in _ON_LIMITS and all(x.number in (0, math.inf, -math.inf) for x in xs):
                number = _ON_LIMITS[function](*(x.number for x in xs))
                if result.bits > 8 and not math.isnan(number):
                    return self.constant(number, result)
        elif result.family != "float":
            facts = transfer(function, [x.facts for x in xs], source, result, attrs)
            named = any(x.number is None and x.facts.constant is not None for x in xs)
            if facts.constant is not None and (result is I1 or not named or not facts.low):
                return self.constant(facts.low, result)
            if min(x.facts.low for x in xs) >= 0:
                function = _TWINS.get(function, function)
                attrs |= {"natural": True} if function in ("divsi", "remsi") else {}
            if simpler := self._simplified(function, xs, result):
                return simpler
        if source is I64 and all(x.facts.fits(32) for x in xs) and (not facts or facts.fits(32)):
            shifts = function in ("shli", "shrsi") and 0 <= xs[1].facts.low <= xs[1].facts.high < 32
            held = I32 if function in _ANY_WIDTH or shifts else I64
        lanes = _merged(xs, order)
        values = [self.placed(x, lanes, held) for x in xs]
        kind, gives = OPS[f"scalar.{function}"], held if result is source else result
        made = self._derived(kind, values, xs, lanes, gives, result, attrs)
        if facts:
            self.refine(made, facts)
            if function in ("addi", "subi", "muli") and result is I64 and facts.fits(62):
                made.parts = function, xs
            elif (function, source) in (("cmpi", I64), ("andi", I1)):
                made.parts = attrs.get("predicate", function), xs
            if None not in (hints := [x.hint for x in xs]):
                made.hint = evaluate(function, [n or 0 for n in hints], source, result, attrs)
        if function in ("extf", "fptrunc"):
            made.zeroed, made.parts = xs[0].zeroed, (function, xs)
        return made

    def _derived(
        self,
        kind: OpKind,
        values: Sequence[Value],
        xs: Sequence[Fragment],
        lanes: Lanes,
        held: Scalar,
        type: Scalar,
        attrs: dict[str, Any],
    ) -> Fragment:
        scopes = {x.scope for x in xs}
        value = self.shared(kind, values, type_of(lanes, held), scopes, **attrs)
        made = self.fragment(value, lanes, type, deepest(scopes))
        made.early = all(x.early for x in xs)
        return made

    def _simplified(self, function: str, xs: list[Fragment], result: Scalar) -> Fragment | None:
        """Something equal to a function of integers that needs no new op. May reorder `xs`."""
        if function in _COMMUTATIVE and xs[0].number is not None:
            xs.reverse()
        x, y = xs[0], xs[-1]
        resized = function in ("extsi", "trunci") or (function == "extui" and x.facts.low >= 0)
        if resized and {x.type, result} == {I32, I64} and x.facts.fits(32):
            return self._retyped(x, result)
        if function in ("extsi", "extui") and result is I64 and x.type.bits < 32:
            return self._retyped(self.apply(function, x, to=I32), I64)
        if function in _NEUTRAL and y.number == wrap(_NEUTRAL[function], result.bits):
            return x
        if x is y and function in ("andi", "ori", "minsi", "maxsi"):
            return x
        if function == "ori" and result is I1 and y.number:
            return y
        if function in ("minsi", "maxsi"):
            for low, high in ((x, y), (y, x)):
                if low.facts.high <= high.facts.low:
                    return low if function == "minsi" else high
        return None

    def _retyped(self, x: Fragment, type: Scalar) -> Fragment:
        if x.number is not None:
            return self.constant(x.number, type)
        made = self.fragment(self.held(x, I32), x.lanes, type, x.scope)
        made.early, made.hint = x.early, x.hint
        return self.refine(made, x.facts)

    def refine(self, x: Fragment, facts: Facts) -> Fragment:
        """Records more facts that hold wherever the value is used."""
        low, high = max(x.facts.low, facts.low), min(x.facts.high, facts.high)
        if low <= high and x.number is None:
            multiple = max(x.facts.multiple, facts.multiple)
            x.facts = Facts.exactly(low) if low == high else Facts(low, high, multiple)
        return x

    def select(self, condition: Fragment, chosen: Operand, other: Operand) -> Fragment:
        type = chosen.type if isinstance(chosen, Fragment) else getattr(other, "type", I64)
        x, y = (z if isinstance(z, Fragment) else self.constant(z, type) for z in (chosen, other))
        if condition.number is not None or x is y:
            return x if condition.number else y
        if type is I1 and y.number == 0:
            return self.all([condition, x])
        facts, lanes = x.facts.join(y.facts), _merged([condition, x, y], ())
        held = I32 if type is I64 and facts.fits(32) else type
        values = [self.placed(condition, lanes), *(self.placed(z, lanes, held) for z in (x, y))]
        made = self._derived(OPS["scf.select"], values, [condition, x, y], lanes, held, type, {})
        made.hint = None if condition.hint is None else (x if condition.hint else y).hint
        if _is_zero(y):
            made.zeroed = x.zeroed | {condition}
        return made if type.family == "float" else self.refine(made, facts)

    def masked(self, x: Fragment, guards: Sequence[Fragment], fill: Fragment) -> Fragment:
        """`x` where all the guards hold, and `fill` elsewhere."""
        needed = [each for each in guards if each not in x.zeroed or not _is_zero(fill)]
        return self.select(self.all(needed, x.lanes), x, fill)

    def all(self, conditions: Iterable[Fragment], order: Lanes = ()) -> Fragment:
        unknown = dict.fromkeys(x for x in conditions if not x.number)
        ordered = sorted(unknown, key=lambda x: (x.scope.depth, len(x.lanes)))
        both = partial(self.apply, "andi", order=order)
        return reduce(both, ordered) if ordered else self.constant(1, I1)

    def negate(self, condition: Fragment) -> Fragment:
        return self.apply("xori", condition, 1)

    def add(self, a: Operand, b: Operand) -> Fragment:
        return self.apply("addi", a, b)

    def sub(self, a: Operand, b: Operand) -> Fragment:
        return self.apply("subi", a, b)

    def mul(self, a: Operand, b: Operand) -> Fragment:
        return self.apply("muli", a, b)

    def product(self, factors: Iterable[Fragment]) -> Fragment:
        return reduce(self.mul, factors, self.constant(1))

    def compare(self, predicate: str, a: Operand, b: Operand) -> Fragment:
        return self.apply("cmpi", a, b, predicate=predicate)

    def tiles(self, extent: Fragment, size: Fragment) -> Fragment:
        """How many tiles cover an extent."""
        return self.apply("divsi", self.add(extent, self.sub(size, 1)), size)

    def digits(self, number: Fragment, radices: Sequence[Fragment]) -> list[Fragment]:
        """A natural number in a mixed radix, highest digit first. That one takes what is left."""
        found: list[Fragment] = []
        for radix in reversed(radices[1:]):
            radix = self.apply("maxsi", radix, 1)
            if number.facts.fits(32) and not radix.facts.fits(32):
                radix = self.apply("minsi", radix, (1 << 31) - 1)
            found.append(self.apply("remsi", number, radix))
            number = self.apply("divsi", number, radix)
        return [number, *reversed(found)]

    def convert(self, x: Fragment, type: Scalar, signed: bool = True) -> Fragment:
        """A float as another float, or an integer as another number."""
        if x.type is type:
            return x
        if x.parts and x.parts[0] == "extf":
            return self.convert(x.parts[1][0], type)
        if x.type.family == "float":
            x = self.apply("extf", x, to=F32) if x.type.bits == type.bits else x
            return self.apply("extf" if type.bits > x.type.bits else "fptrunc", x, to=type)
        if type.family == "float":
            return self.apply("sitofp" if signed else "uitofp", x, to=type)
        widen = "extsi" if signed and x.type is not I1 else "extui"
        return self.apply("trunci" if type.bits < x.type.bits else widen, x, to=type)

    # Linear forms

    def linear(self, x: Fragment, through: Scope | None = None) -> dict[Fragment, int]:
        """`x` as a sum of multiples of fragments. Only scalars of `through` are taken apart."""
        if x.parts is None or not (x.lanes or x.scope is through):
            return {x: 1}
        function, (left, right) = x.parts
        if function == "muli":
            factor = right.facts.constant
            terms = self.linear(left, through).items()
            return {x: 1} if factor is None else {term: n * factor for term, n in terms}
        found = self.linear(left, through)
        for term, n in self.linear(right, through).items():
            found[term] = found.get(term, 0) + (n if function == "addi" else -n)
        return {term: n for term, n in found.items() if n}

    def total(self, terms: dict[Fragment, int]) -> Fragment:
        total = self.constant(0)
        for term, n in sorted(terms.items(), key=lambda item: item[1] < 0):
            total = (self.add if n > 0 else self.sub)(total, self.mul(term, abs(n)))
        return total


def _is_zero(x: Fragment) -> bool:
    return bool(x.number == 0 and math.copysign(1, x.number) > 0)


def _merged(xs: Sequence[Fragment], order: Lanes) -> Lanes:
    """The lanes of a result, ordered so that the operand with most data need not be transposed."""
    lanes = {lane for x in xs for lane in x.lanes}
    if len(lanes) < 2:
        return tuple(lanes)
    if lanes.issubset(order):
        return tuple(lane for lane in order if lane in lanes)
    widest = max(xs, key=lambda x: (len(x.lanes), x.type is not I1)).lanes
    return widest if len(widest) == len(lanes) else tuple(sorted(lanes))


class Loop:
    """An `scf.for` under construction, which may take on carried values at any time."""

    def __init__(self, b: Builder, scope: Scope, counter: Fragment) -> None:
        self.b = b
        self.scope = scope
        self.counter = counter
        self.inits: list[Fragment] = []
        self.following: dict[Fragment, Fragment] = {}
        self.results: list[Fragment] = []

    def carry(self, init: Fragment, lanes: Lanes, name: str | None = None) -> Fragment:
        self.inits.append(self.b.spread(init, lanes))
        carried = self.b.argument(self.scope, init.type, lanes)
        carried.value.name = name
        self.following[carried] = carried
        return carried


@contextmanager
def counted(
    b: Builder, start: Fragment, stop: Fragment, step: Fragment, name: str, **attrs: Any
) -> Iterator[Loop]:
    """A loop over scalar bounds. One that is `hoisted` goes as far out as it can."""
    bounds = (start, stop, step)
    narrow = all(x.facts.fits(32) for x in bounds) and stop.facts.plus(step.facts).fits(32)
    held = I32 if narrow else I64
    with b.nested() as scope:
        scope.block.args.append(value := Value(held, name))
        counter = b.fragment(value, (), I64, scope)
        multiple = math.gcd(start.facts.multiple, step.facts.multiple)
        high = max(stop.facts.high - 1, start.facts.low + 1)
        counter.facts = Facts(start.facts.low, high, multiple)
        yield (loop := Loop(b, scope, counter))
        b.end([b.spread(new, old.lanes) for old, new in loop.following.items()])
    operands = [*(b.held(x, held) for x in bounds), *map(b.held, loop.inits)]
    needs = [*bounds, *loop.inits]
    loop.results = b.enclose("scf.for", operands, [scope], loop.inits, needs, **attrs)
