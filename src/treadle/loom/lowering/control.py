"""Structured control flow. Views and buffers cross it as their parts, and only those that vary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle.ir.core import Op, Region, Value
from treadle.loom import folds
from treadle.loom.build import Builder
from treadle.loom.failures import ASSERTION, STEP
from treadle.loom.lowering.state import Handler, Lowering, registrar
from treadle.loom.types import I64
from treadle.support.errors import Unsupported

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)

Arm = Callable[[], list[Any]]

# A loop is unrolled only while that makes no more source ops than this.
_UNROLLED_OPS = 400


def _yielded(lower: Lowering, region: Region, args: Sequence[Any] = ()) -> list[Any]:
    return lower.all(lower.block(region.entry, args).operands)


def _aligned(lower: Lowering, one: Sequence[Value], other: Sequence[Value]) -> None:
    if len(one) != len(other):
        raise Unsupported("a choice between a dense and a strided layout", lower.b.span)


def _choose(lower: Lowering, condition: Value, then: Arm, otherwise: Arm) -> list[Any]:
    b = lower.b
    truth = b.known(condition)
    if truth is not None:
        return then() if truth else otherwise()
    arms = []
    for arm in (then, otherwise):
        with b.inside(b.nested()):
            b.learn(condition, arm is then)
            model = tuple(arm())
            arms.append((b.scope, lower.parts(model)))
    (first, true), (second, false) = arms
    _aligned(lower, true, false)
    if not first.block.ops and not second.block.ops:
        parts = [b.select(condition, *pair) for pair in zip(true, false, strict=True)]
    else:
        parts = list(true)
        differ = [at for at in range(len(true)) if true[at] is not false[at]]
        yields = [(scope, [values[at] for at in differ]) for scope, values in arms]
        for at, result in zip(differ, b.join(condition, yields), strict=True):
            parts[at] = result
    return list(lower.assemble(model, iter(parts)))


@handles("scf.if")
def _if(lower: Lowering, op: Op) -> list[Any]:
    return _choose(
        lower,
        lower[op["condition"]],
        lambda: _yielded(lower, op.regions[0]),
        lambda: _yielded(lower, op.regions[1]) if len(op.regions) > 1 else [],
    )


@handles("scf.select")
def _select(lower: Lowering, op: Op) -> list[Any]:
    condition, *values = lower.all(op.operands)
    true, false = map(lower.parts, values)
    _aligned(lower, true, false)
    parts = (lower.b.select(condition, *pair) for pair in zip(true, false, strict=True))
    return [lower.assemble(values[0], parts)]


@handles("scf.switch", "scf.lookup")
def _switch(lower: Lowering, op: Op) -> list[Any]:
    selector, keys = lower[op["selector"]], op["keys"]

    def case(at: int) -> list[Any]:
        if op.regions:
            return _yielded(lower, op.regions[at])
        return lower.all((*op["rows"], op["default"])[at])

    # A search tree that finds the case, or `len(keys)` for the default, which is lowered once.
    position = lower.b.constant(len(keys))
    for at, key in enumerate(keys):
        position = lower.b.select(lower.b.compare("eq", selector, key), at, position)

    def search(low: int, high: int) -> list[Any]:
        if low == high:
            return case(low)
        middle = (low + high) // 2
        below = lower.b.compare("sle", position, middle)
        return _choose(lower, below, lambda: search(low, middle), lambda: search(middle + 1, high))

    return search(0, len(keys))


class _Carried:
    """The values that a loop carries.

    A part of a view is taken to be fixed until a trial of the body shows that it changes. An index
    is carried as its distance from where it started, which work-items usually have in common.
    """

    def __init__(self, lower: Lowering, inits: Sequence[Any]) -> None:
        self.lower = lower
        self.model = tuple(inits)
        self.starts = lower.parts(self.model)
        self.moving = [isinstance(x, Value) for x in inits for _ in lower.parts(x)]
        self.anchors = [
            folds.split(start)[0] if start.type is I64 and lower.b.known(start) is None else None
            for start in self.starts
        ]
        self.settled = True

    def pack(self, values: Sequence[Any]) -> list[Value]:
        parts = self.lower.parts(tuple(values))
        _aligned(self.lower, parts, self.starts)
        packed = []
        for at, (part, anchor) in enumerate(zip(parts, self.anchors, strict=True)):
            if self.moving[at]:
                near = part if anchor is None else without(self.lower.b, part, anchor)
                packed.append(near or self.lower.b.sub(part, anchor or 0))
            elif part is not self.starts[at]:
                self.moving[at], self.settled = True, False
        return packed

    def unpack(self, packed: Sequence[Value]) -> list[Any]:
        parts, values = list(self.starts), iter(packed)
        for at, anchor in enumerate(self.anchors):
            if self.moving[at]:
                parts[at] = self.lower.b.add(anchor, next(values)) if anchor else next(values)
        return list(self.lower.assemble(self.model, iter(parts)))

    def settle(self, build: Callable[[list[Value]], list[Any]]) -> list[Any]:
        """Builds the loop from its first values, again if more parts turn out to move."""
        b = self.lower.b
        while True:
            self.settled = True
            inits = self.pack(self.model)
            with b.inside(b.nested()):
                trial = b.scope
                results = build(inits)
            if self.settled:
                b.adopt(trial)
                return results


def without(b: Builder, value: Value, term: Value, depth: int = 6) -> Value | None:
    """`value` - `term`, if `value` is a sum in which `term` stands."""
    if value is term:
        return b.constant(0)
    op = value.op
    function = op.kind.lanewise if op and depth else None
    if op and function in ("addi", "subi"):
        left, right = op.operands
        if rest := without(b, left, term, depth - 1):
            return b.apply(function, rest, right)
        if function == "addi" and (rest := without(b, right, term, depth - 1)):
            return b.add(left, rest)
    return None


@handles("scf.for")
def _for(lower: Lowering, op: Op) -> list[Any]:
    b, body = lower.b, op.regions[0]
    first, last, step = lower.all([op["lower_bound"], op["upper_bound"], op["step"]])
    message = "the step of scf.for is {0}, but must be positive"
    lower.check(b.compare("sgt", step, 0), STEP, message, step)
    step = b.apply("maxsi", step, 1)
    values = lower.all(op["inits"])
    bounds = [bound for bound in map(b.known, (first, last, step)) if bound is not None]
    if len(bounds) == 3 and bounds[1] - bounds[0] <= _most_trips(op) * bounds[2]:
        for counter in range(*bounds):
            values = _yielded(lower, body, [b.constant(counter), *values])
        return values
    carried = _Carried(lower, values)

    def iteration(counter: Value, *args: Value) -> list[Value]:
        return carried.pack(_yielded(lower, body, [counter, *carried.unpack(args)]))

    def build(inits: list[Value]) -> list[Any]:
        results = lower.loop(first, last, step, iteration, inits)
        return carried.unpack(results) if carried.settled else []

    return carried.settle(build)


def _most_trips(op: Op) -> int:
    """How far to unroll. It pays where a constant would pick vector elements, lanes or partners."""
    names = [inner.name for inner in op.walk()]
    picks = {"vector.extract", "vector.insert", "vector.slice", "kernel.subgroup.shuffle"}
    steps = op.name == "scf.while" or not {"index.shli", "index.shrui", "index.shrsi"}.isdisjoint(
        names
    )
    if not picks.isdisjoint(names) or (steps and "kernel.barrier" in names):
        return _UNROLLED_OPS // len(names)
    return 0


def _unrolled_while(lower: Lowering, op: Op) -> list[Any] | None:
    """The results, if a few trips whose conditions all fold reach the end."""
    b, values = lower.b, lower.all(op["inits"])
    with b.inside(trial := b.nested()):
        for _ in range(_most_trips(op)):
            condition, *values = _yielded(lower, op.regions[0], values)
            if b.known(condition) != 1:
                break
            values = _yielded(lower, op.regions[1], values)
        else:
            return None
        if b.known(condition) is None:
            return None
    b.adopt(trial)
    return values


@handles("scf.while")
def _while(lower: Lowering, op: Op) -> list[Any]:
    b, unrolled = lower.b, _unrolled_while(lower, op)
    if unrolled is not None:
        return unrolled
    carried = _Carried(lower, lower.all(op["inits"]))
    onward = _Onward(lower, carried)

    def before(*args: Value) -> tuple[Value, list[Value]]:
        condition, *forwarded = _yielded(lower, op.regions[0], carried.unpack(args))
        return condition, onward.pack(forwarded)

    def after(*args: Value) -> list[Value]:
        return carried.pack(_yielded(lower, op.regions[1], onward.unpack(args)))

    return carried.settle(lambda inits: onward.unpack(b.repeat(inits, before, after)))


class _Onward:
    """What a `while` passes from its test to its body and results, in the manner of `_Carried`."""

    def __init__(self, lower: Lowering, carried: _Carried) -> None:
        self.lower = lower
        self.carried = carried
        self.model: tuple[Any, ...] = ()
        self.plan: list[tuple[Value | None, bool]] = []  # An outside term; whether more is passed.

    def pack(self, values: Sequence[Any]) -> list[Value]:
        self.model, self.plan, packed = tuple(values), [], []
        for part in self.lower.parts(self.model):
            if any(part is start for start in self.carried.starts):
                self.plan.append((part, False))
                continue
            rests = ((x, without(self.lower.b, part, x)) for x in self.carried.anchors if x)
            anchor, rest = next(((x, rest) for x, rest in rests if rest), (None, part))
            self.plan.append((anchor, True))
            packed.append(rest)
        return packed

    def unpack(self, packed: Sequence[Value]) -> list[Any]:
        values, parts = iter(packed), []
        for term, passed in self.plan:
            if term is None:
                parts.append(next(values))
            else:
                parts.append(self.lower.b.add(term, next(values)) if passed else term)
        return list(self.lower.assemble(self.model, iter(parts)))


@handles("kernel.assert")
def _assert(lower: Lowering, op: Op) -> None:
    text = op.get("message", "").replace("{", "{{").replace("}", "}}")
    message = f"kernel.assert failed: {text}" if text else "kernel.assert failed"
    lower.check(lower[op["condition"]], ASSERTION, message)


@handles("scf.schedule.fence")
def _hint(lower: Lowering, op: Op) -> None:
    """Order is the compiler's to choose."""
