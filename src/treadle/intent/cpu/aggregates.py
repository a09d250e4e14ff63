"""The ops of KIR that combine elements: reductions, scans, contractions and histograms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from treadle.intent.analysis.bounds import outside
from treadle.intent.analysis.monoids import only_function
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.monoids import FUSED, Monoid, adding, extreme, in_words
from treadle.intent.cpu.sizes import ceiling, quotient
from treadle.intent.cpu.skipping import linear_test
from treadle.intent.cpu.tensors import Body, Construction, Point
from treadle.intent.cpu.vectorize import is_short
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Region, Value
from treadle.loom import folds
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.lowering.numbers import convert
from treadle.loom.lowering.state import Handler, plain, registrar
from treadle.loom.types import BF16, F32, I1, I32, I64, Scalar, element_of

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)

Store = Callable[[Point, Sequence[Value]], None]

_TIMES = ("mulf", "muli")
_HISTOGRAM_BLOCK = 1 << 15  # The fewest values that are worth counts of their own.


def _elements(op: Op) -> list[Scalar]:
    return [element_of(plain(element_of(result.type))) for result in op.results]


def _results(
    c: Construction,
    shape: Point,
    roles: Sequence[str],
    element: Body,
    types: Sequence[Scalar],
    build: Callable[[Point, Store], object],
) -> list[Any]:
    """Gives buffers to a statement that `build` makes from its extents and a way to store."""
    kept = [axis for axis, role in enumerate(roles) if role != "reduce"]
    varying = [
        on or role not in cpu.INDEPENDENT
        for on, role in zip(c.varying(shape, element), roles, strict=True)
    ]
    extents = c.narrowed(shape, varying)
    views = [c.buffer([extents[axis] for axis in kept], type) for type in types]

    def store(point: Point, values: Sequence[Value]) -> None:
        for value, view in zip(values, views, strict=True):
            c.store(convert(c.b, value, view.type.element), view, [point[axis] for axis in kept])

    build(extents, store)
    return [
        c.contents(view, [shape[at] for at in kept], [varying[at] for at in kept]) for view in views
    ]


def fold(
    c: Construction,
    shape: Point,
    roles: Sequence[str],
    element: Body,
    monoid: Monoid,
    types: Sequence[Scalar],
    faster: tuple[Value, Monoid] | None = None,
    **attrs: Any,
) -> list[Any]:
    """`faster` is an equivalent monoid, and the condition on which it is one."""
    rank = len(shape)

    def build(extents: Point, store: Store) -> None:
        usual = partial(statement, extents, store, monoid, **attrs)
        if faster is None:
            usual()
        else:
            c.b.branch(
                faster[0],
                partial(statement, extents, store, faster[1], **attrs),
                partial(usual, rare=True),
            )

    def statement(extents: Point, store: Store, monoid: Monoid, **attrs: Any) -> None:
        identities = tuple(monoid.encode(*monoid.identities) or ())
        held = [value.type for value in identities]
        regions = [
            c.region(extents, lambda *point: monoid.encode(*element(*point) or ())),
            c.region((), monoid.combine, *held, *held),
            c.region(extents, lambda *x: store(x[:rank], monoid.decode(*x[rank:]) or ()), *held),
        ]
        kind = cpu.SCAN if "scan" in roles else cpu.REDUCE
        c.statement(kind, extents, roles, regions, identities=identities, **attrs)

    return _results(c, shape, roles, element, types, build)


def _arg_max(c: Construction, op: Op, roles: Sequence[str]) -> list[Any]:
    """The maximum, then the first position that has it: two passes that never wait on a compare."""
    b, source, (axis,), family = c.b, c[op.operands[0]], op["axes"], op["arg_max"]
    (least, none), values = c.all(op["identities"]), c.kept(source)
    larger = "maxui" if family in ("unsigned", "bool") else "maxsi"
    monoid = Monoid([least], lambda x, y: [b.apply(larger, x, y)])
    monoid = extreme(b, least, least=False) if family == "float" else monoid
    (peak,) = fold(c, values.shape, roles, lambda *at: [c.at(values, at)], monoid, [values.element])

    def position(*point: Value) -> list[Value]:
        x, best = c.at(values, point), c.at(peak, [*point[:axis], *point[axis + 1 :]])
        if family != "float":
            return [b.compare("eq", x, best), point[axis]]
        tests = (b.apply("cmpf", x, y, predicate=name) for name, y in (("oeq", best), ("uno", x)))
        return [b.either(*tests), point[axis]]

    def first(type: Scalar) -> Monoid:
        last = (1 << type.bits - 1) - 1
        return Monoid(
            [b.constant(0, I1), none],
            lambda x, y: [b.apply("minsi", x, y)],
            lambda found, at: [b.select(found, b.resize(at, type), last)],
            lambda at: [b.select(b.compare("eq", at, last), none, b.resize(at, I64))],
        )

    short = b.compare("slt", values.shape[axis], 2**31 - 1), first(I32)
    (found,) = fold(c, values.shape, roles, position, first(I64), [I64], short)

    def value(point: Point) -> Value:  # Not the peak, whose zero may have the other sign.
        at = c.at(found, point)
        inside = b.compare("ult", at, values.shape[axis])
        return b.branch(
            inside, lambda: [c.at(values, [*point[:axis], at, *point[axis:]])], lambda: [least]
        )[0]

    return [c.tensor(op.results[0], value, values), found]


def _at_ends(c: Construction, op: Op, function: str, identity: Value) -> Any:
    """A linear inequality changes at most once along an axis, so its two ends tell all."""
    b, mask, (axis,) = c.b, c[op.operands[0]], op["axes"]

    def make(point: Point) -> Value:
        ends = b.constant(0), b.sub(mask.shape[axis], 1)
        found = b.apply(
            function, *(c.at(mask, [*point[:axis], end, *point[axis:]]) for end in ends)
        )
        return b.select(
            b.compare("sgt", mask.shape[axis], 0), b.apply(function, identity, found), identity
        )

    return c.tensor(op.result, make, mask)


@handles(kir.REDUCE.name)
def _reduce(c: Construction, op: Op) -> list[Any]:
    inputs, shape = c.all(op.operands), c.shape(op.operands[0])
    function = only_function(op.regions[0])
    monoid = Monoid(c.all(op["identities"]), c.closure(op))
    if function in ("maximumf", "minimumf") and c.capabilities.vector_bits:
        monoid = extreme(c.b, monoid.identities[0], least=function == "minimumf")
    if function in ("ori", "andi") and inputs[0].element is I1:
        if len(op["axes"]) == 1 and linear_test(c, inputs[0]):
            return [_at_ends(c, op, function, monoid.identities[0])]
        monoid = in_words(c.b, function, monoid.identities[0])
    roles = ["reduce" if axis in op["axes"] else "parallel" for axis in range(len(shape))]
    if op.get("arg_max"):
        return _arg_max(c, op, roles)
    if function in ("addf", "addi") and (found := _sum_of_products(c, op)):
        return found
    return fold(c, shape, roles, lambda *at: [c.at(x, at) for x in inputs], monoid, _elements(op))


@handles(kir.SCAN.name)
def _scan(c: Construction, op: Op) -> list[Any]:
    inputs, shape = c.all(op.operands), c.shape(op.operands[0])
    return fold(
        c,
        shape,
        ["scan" if axis == op["axis"] else "parallel" for axis in range(len(shape))],
        lambda *point: [c.at(x, point) for x in inputs],
        Monoid(c.all(op["identities"]), c.closure(op)),
        _elements(op),
        exclusive=not op["inclusive"] or None,
        reverse=op.get("reverse") or None,
    )


@handles(kir.CONTRACT.name)
def _contract(c: Construction, op: Op) -> list[Any]:
    b, (result,), sides = c.b, _elements(op), c.all(op.operands)
    summed, batch = dict(op["reduce"]), dict(op.get("batch", ()))
    left = [axis for axis in range(len(sides[0].shape)) if axis not in summed]
    right = [
        at for at in range(len(sides[1].shape)) if at not in (*summed.values(), *batch.values())
    ]
    shape = [*c.shape(op.result), *(sides[0].shape[axis] for axis in summed)]
    places = [
        {axis: at for at, axis in enumerate(left)},
        {axis: len(left) + at for at, axis in enumerate(right)},
    ]
    for at, (one, other) in enumerate(summed.items(), len(left) + len(right)):
        places[0][one] = places[1][other] = at
    places[1].update({other: places[0][one] for one, other in batch.items()})
    floats = result.family == "float"
    total = result if result.bits >= 32 else F32 if floats else I32
    source, signed = sides[0].element, op.get("signed", True)

    def operand(side: int) -> Body:
        def make(*point: Value) -> list[Value]:
            value = c.at(sides[side], [point[at] for _, at in sorted(places[side].items())])
            if source.family != "float" and not signed:
                value = (
                    b.apply("uitofp", value, to=total) if floats else b.resize(value, total, False)
                )
            return [convert(b, value, total)]

        return make

    lhs, rhs = operand(0), operand(1)
    roles = _product_roles(c, shape, (lhs, rhs), len(summed))

    def element(*point: Value) -> list[Value]:
        factors = [value for side in (lhs, rhs) for value in side(*point) or ()]
        return [b.apply("mulf", *factors, flags=FUSED) if floats else b.mul(*factors)]

    if "m" not in roles or "n" not in roles:
        roles = [role if role == "reduce" else "parallel" for role in roles]
        return fold(c, shape, roles, element, adding(b, total), [result])
    whole = source.family != "float" and total is I32
    fitting = {  # The fastest first.
        "signed_quads" if signed else "unsigned_quads": whole and source.bits == 8,
        "pairs": whole and source.bits <= (16 if signed else 8),
        "bfloat_pairs": source is BF16 and total is F32,
        "fma": True,
    }
    name = next(name for name, fits in fitting.items() if fits and c.capabilities.allows(name))
    return _product(c, shape, roles, (lhs, rhs), total, result, name)


def _product_roles(c: Construction, shape: Point, sides: Sequence[Body], summed: int) -> list[str]:
    """The last `summed` axes are reduced."""
    names = {(True, False): "m", (False, True): "n"}
    pairs = zip(*(c.varying(shape, side) for side in sides), shape, strict=True)
    roles = [
        names.get((x, y), "parallel") if c.b.facts(n).high > 1 else "parallel" for x, y, n in pairs
    ]
    return roles[: len(shape) - summed] + ["reduce"] * summed


def _product(
    c: Construction,
    shape: Point,
    roles: Sequence[str],
    sides: Sequence[Body],
    total: Scalar,
    result: Scalar,
    microprogram: str = "fma",
) -> list[Any]:
    def factors(*point: Value) -> list[Value]:
        return [value for side in sides for value in side(*point) or ()]

    def build(extents: Point, store: Store) -> None:
        regions: list[Region] = [c.region(extents, side) for side in sides]
        regions.append(c.region(extents, lambda *x: store(x[:-1], x[-1:]), total))
        c.statement(cpu.PRODUCT, extents, roles, regions, microprogram=microprogram)

    return _results(c, shape, roles, factors, [result], build)


def _sum_of_products(c: Construction, op: Op) -> list[Any] | None:
    """A sum from zero of two factors that are each broadcast along a kept axis is a contraction."""
    (terms,), (type,), (start,) = op.operands, _elements(op), c.all(op["identities"])
    if terms.op is None or terms.op.kind is not kir.MAP:
        return None
    if only_function(terms.op.regions[0]) not in _TIMES:
        return None
    if type.bits < 32 or not c.reuse.once(terms) or folds.elements(start) != (0,):
        return None
    order = sorted(range(len(terms.type.shape)), key=lambda axis: axis in op["axes"])
    shape = [c.shape(terms)[axis] for axis in order]

    def factor(tensor: Any, *point: Value) -> list[Value]:
        return [c.at(tensor, [point[order.index(axis)] for axis in range(len(order))])]

    sides = [partial(factor, tensor) for tensor in c.all(terms.op.operands)]
    roles = _product_roles(c, shape, sides, len(op["axes"]))
    if "m" not in roles or "n" not in roles or any(map(is_short, shape)):
        return None
    return _product(c, shape, roles, sides, type, type)


@handles(kir.HISTOGRAM.name)
def _histogram(c: Construction, op: Op) -> Any:
    """Blocks of the values each count into a row of their own, and the rows add up."""
    b, values, shape = c.b, c[op["values"]], c.shape(op["values"])
    (bins,), (type,), zero = c.shape(op.result), _elements(op), c.b.constant(0)
    valid = c[op["valid"]] if op.get("valid") else b.constant(1, I1)
    worth = quotient(b, reduce(b.mul, shape), b.apply("maxsi", bins, _HISTOGRAM_BLOCK))
    blocks = b.apply("minsi", b.apply("maxsi", worth, 1), 1 if c.in_tasks else b.mul(c.threads, 4))
    rows = c.buffer([blocks, bins], type)
    size = ceiling(b, shape[0], blocks)

    def block(row: Value) -> None:
        start = b.apply("minsi", b.mul(row, size), shape[0])

        def count(point: Point) -> None:
            value = c.at(values, point)
            if all(c.bounds.checked(op)):
                message = outside(op, 0, c.kernel)
                c.check(b.compare("ult", value, bins), OUT_OF_BOUNDS, message, value, bins)
            c.store(b.add(c.load(rows, [row, value]), 1), rows, [row, value])

        def each(first: Value, *rest: Value) -> None:
            point = [b.add(start, first), *rest]
            b.branch(c.at(valid, point), lambda: count(point))

        c.map([bins], lambda at: c.store(b.constant(0, type), rows, [row, at]))
        c.map(
            [b.apply("minsi", size, b.sub(shape[0], start)), *shape[1:]],
            each,
            ["ordered"] * len(shape),
        )

    if c.in_tasks:
        block(zero)
        return c.tensor(op.result, lambda point: c.load(rows, [zero, *point]))
    c.tasks(blocks, block)
    roles = ["reduce", "parallel"]
    return fold(c, [blocks, bins], roles, lambda *at: [c.load(rows, at)], adding(b, type), [type])
