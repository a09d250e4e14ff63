"""The ops of KIR that make, move, read or write elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from treadle.intent.analysis.bounds import outside
from treadle.intent.analysis.effects import shape_of, source_of
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.tensors import Construction, Point, Tensor
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.lowering.state import Handler, plain, registrar
from treadle.loom.types import I1, element_of

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)


@handles(kir.IOTA.name)
def _iota(c: Construction, op: Op) -> Any:
    return c.tensor(op.result, lambda point: point[0])


@handles(kir.BROADCAST.name)
def _broadcast(c: Construction, op: Op) -> Any:
    source, axes, zero = c[op["source"]], op.get("axes", ()), c.b.constant(0)

    def make(point: Point) -> Value:
        return c.at(source, [zero if axis is None else point[axis] for axis in axes])

    return c.tensor(op.result, make, source)


@handles(kir.RESHAPE.name)
def _reshape(c: Construction, op: Op) -> Any:
    b, source, old, new = c.b, c[op["source"]], c.shape(op["source"]), c.shape(op.result)
    before, after = ([at for at, n in enumerate(shape) if b.known(n) != 1] for shape in (old, new))
    same = {}
    for end in (0, -1):
        while before and after and old[before[end]] is new[after[end]]:
            same[before.pop(end)] = after.pop(end)

    def make(point: Point) -> Value:
        found = [point[same[axis]] if axis in same else b.constant(0) for axis in range(len(old))]
        flat = b.constant(0)
        for axis in after:
            flat = b.add(b.mul(flat, new[axis]), point[axis])
        for axis in before[:0:-1]:
            extent = b.apply("maxui", old[axis], 1)
            found[axis], flat = (b.apply(f, flat, extent, natural=True) for f in ("remui", "divui"))
        for axis in before[:1]:
            found[axis] = flat
        return c.at(source, found)

    return c.tensor(op.result, make, source)


@handles(kir.MAP.name)
def _map(c: Construction, op: Op) -> list[Any]:
    inputs, function = c.all(op.operands), c.closure(op)

    def result(at: int, value: Value) -> Any:
        if value in c.forced:
            truth = c.b.constant(c.forced[value], I1)
            return c.tensor(value, lambda _: truth)
        return c.tensor(
            value, lambda point: function(*(c.at(x, point) for x in inputs))[at], *inputs
        )

    return [result(at, value) for at, value in enumerate(op.results)]


@handles(kir.CHECK.name)
def _check(c: Construction, op: Op) -> None:
    if op in c.bounds.launch or all(c.bounds.checked(op)):
        c.check(c[op["condition"]], op["code"], op["message"], *c.all(op["details"]))
        c.b.learn(c[op["condition"]])


@handles(kir.BUFFER.name)
def _buffer(c: Construction, op: Op) -> Value:
    view = c.buffer(c.shape(op.result), element_of(plain(op.result.type.element)))
    c.written.add(view)
    return view


class _Access:
    """The coordinates of an access at each point, with the checks that they still need."""

    def __init__(self, c: Construction, op: Op) -> None:
        self.c, self.op, b = c, op, c.b
        self.shape, self.extents = c.all(shape_of(op)), c.shape(source_of(op))
        self.valid = c[op["valid"]] if op.get("valid") else b.constant(1, I1)
        self.terms: list[Any] = [
            kir.Range(c[term.start], c[term.step], term.axis)
            if isinstance(term, kir.Range)
            else c[term]
            for term in op["terms"]
        ]
        self.checked = list(c.bounds.checked(op))
        some = reduce(b.both, [b.compare("sgt", n, 0) for n in self.shape], b.constant(1, I1))
        for axis, term in enumerate(self.terms):
            whole = isinstance(term, kir.Range) and b.known(term.step) == 1 and not op.get("valid")
            if whole and self.checked[axis]:
                self.checked[axis] = False
                for end in (term.start, b.add(term.start, b.sub(self.shape[term.axis], 1))):
                    self._check(axis, end, b.negate(some))

    def _check(self, axis: int, index: Value, excused: Value) -> None:
        b, extent = self.c.b, self.extents[axis]
        inside = b.either(excused, b.compare("ult", index, extent))
        self.c.check(inside, OUT_OF_BOUNDS, outside(self.op, axis, self.c.kernel), index, extent)

    def run(
        self,
        point: Point,
        act: Callable[[Point], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value]] = tuple,
    ) -> list[Value]:
        c, b = self.c, self.c.b
        indices = [
            b.add(term.start, b.mul(point[term.axis], term.step))
            if isinstance(term, kir.Range)
            else c.at(term, point)
            for term in self.terms
        ]

        def checked() -> Sequence[Value] | None:
            for axis, index in enumerate(indices):
                if self.checked[axis]:
                    self._check(axis, index, b.constant(0, I1))
            return act(indices)

        return b.branch(c.at(self.valid, point), checked, otherwise)


@handles(kir.LOAD.name)
def _load(c: Construction, op: Op) -> Any:
    source, access, element = c[op["source"]], _Access(c, op), plain(element_of(op.result.type))
    fill = c[op["fill"]] if op.get("fill") else c.b.constant(0, element)

    def read(indices: Point) -> list[Value]:
        return [c.at(source, indices) if isinstance(source, Tensor) else c.load(source, indices)]

    def make(point: Point) -> Value:
        other = c.at(fill, point)
        return access.run(point, read, lambda: [other])[0]

    if access.shape and source in c.written:  # A snapshot. Fusion removes it where it safely can.
        return c.stored(Tensor(access.shape, element_of(element), make))
    return c.tensor(op.result, make, source, fill, access.valid, *access.terms)


def _each(
    c: Construction, op: Op, act: Callable[[Value, Point], None], roles: Sequence[str] = ()
) -> None:
    value, access = c[op["value"]], _Access(c, op)

    def body(*point: Value) -> None:
        element = c.at(value, point)
        access.run(point, lambda indices: act(element, indices))

    c.map(access.shape, body, roles)


@handles(kir.STORE.name)
def _store(c: Construction, op: Op) -> None:
    _each(c, op, lambda value, indices: c.store(value, c[op["target"]], indices))


@handles(kir.SCATTER.name)
def _scatter(c: Construction, op: Op) -> None:
    view, combine = c[op["target"]], c.closure(op)
    apart = {
        term.axis for term in op["terms"] if isinstance(term, kir.Range) and c.known(term.step)
    }

    def update(value: Value, indices: Point) -> None:
        c.store(combine(c.load(view, indices), value)[0], view, indices)

    _each(
        c, op, update, ["parallel" if at in apart else "ordered" for at in range(len(shape_of(op)))]
    )


@handles(kir.ATOMIC.name)
def _atomic(c: Construction, op: Op) -> Any:
    view, value, access = c[op["target"]], c[op["value"]], _Access(c, op)
    type, fields = view.type.element, {"kind": op["kind"], "ordering": op["ordering"], "view": view}

    def make(point: Point) -> Value:
        fields["value"] = c.at(value, point)
        fields["expected"] = op.get("expected") and c.at(c[op["expected"]], point)
        return access.run(
            point,
            lambda at: c.b.emit(cpu.ATOMIC, [type], **fields, indices=tuple(at)).results,
            lambda: [c.b.constant(0, type)],
        )[0]

    if not access.shape:
        return make(())
    olds = c.buffer(access.shape, type)
    c.copy(Tensor(access.shape, type, make), olds)
    return c.contents(olds)
