"""KIR's loops and branches. A tensor that they carry lives in a buffer, and is copied into it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle.intent.analysis.affine import affine
from treadle.intent.cpu.footprints import defined_in, is_total
from treadle.intent.cpu.sizes import SLICE
from treadle.intent.cpu.skipping import skipping
from treadle.intent.cpu.tensors import Construction, Tensor
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op, Value
from treadle.loom.lowering import control as scalar
from treadle.loom.lowering.state import Handler, plain, registrar
from treadle.loom.types import Shaped, element_of

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)

_UNROLLED_OPS = 300


class _Carried:
    """Storage for values like `models`. Their scalars stay values of the loop or branch."""

    def __init__(self, c: Construction, models: Sequence[Value]) -> None:
        self.c = c
        self.views = [
            c.buffer(c.shape(x), element_of(plain(x.type.element)))
            if isinstance(x.type, Shaped)
            else None
            for x in models
        ]
        self.current: list[Any] = [None] * len(models)

    def read(self, scalars: Sequence[Value]) -> list[Any]:
        rest = iter(scalars)
        self.current = [self.c.contents(view) if view else next(rest) for view in self.views]
        return self.current

    def write(self, values: Sequence[Any], in_place: bool = False) -> list[Value]:
        """If the values may read the old ones, all are stored elsewhere before any is replaced."""
        rows = zip(values, self.views, self.current, strict=True)
        moves = [(value, view) for value, view, old in rows if view and value is not old]
        if in_place:  # The largest goes last and first, so that its two copies can fuse.
            moves.sort(key=lambda move: len(move[0].shape))
            moves = [(self.c.stored(value), view) for value, view in moves][::-1]
        for value, view in moves:
            self.c.copy(value, view)
        return [value for value, view in zip(values, self.views, strict=True) if not view]


def _run(c: Construction, op: Op, region: int, args: Sequence[Any] = ()) -> list[Any]:
    return c.all(c.block(op.regions[region].entry, args).operands)


def _shaped(values: Sequence[Value]) -> bool:
    return any(isinstance(value.type, Shaped) for value in values)


@handles("scf.select")
def _select(c: Construction, op: Op) -> Any:
    condition, *choices = c.all(op.operands)
    return c.tensor(
        op.result, lambda point: c.b.select(condition, *(c.at(x, point) for x in choices)), *choices
    )


@handles("scf.if")
def _if(c: Construction, op: Op) -> Any:
    if not _shaped(op.results):
        return scalar.HANDLERS[op.name](c, op)
    results = _Carried(c, op.results)
    arms = (lambda region=region: results.write(_run(c, op, region)) for region in (0, 1))
    return results.read(c.b.branch(c[op["condition"]], *arms))


@handles("scf.for")
def _for(c: Construction, op: Op) -> Any:
    if not _shaped(op.results):
        return scalar.HANDLERS[op.name](c, op)
    first, last, step, *values = c.all(op.operands)
    bounds = [bound for bound in map(c.b.known, (first, last, step)) if bound is not None]
    most = _UNROLLED_OPS // len(list(op.walk()))
    if len(bounds) == 3 and bounds[2] > 0 and bounds[1] - bounds[0] <= most * bounds[2]:
        for counter in range(*bounds):
            values = _run(c, op, 0, [c.b.constant(counter), *values])
        return values
    carried = _Carried(c, op.results)

    def trip(counter: Value, *scalars: Value) -> list[Value]:
        return carried.write(_run(c, op, 0, [counter, *carried.read(scalars)]), in_place=True)

    return carried.read(
        c.b.loop(first, last, c.b.apply("maxsi", step, 1), trip, carried.write(values))
    )


@handles("scf.while")
def _while(c: Construction, op: Op) -> Any:
    if not _shaped([*op.operands, *op.results]):
        return scalar.HANDLERS[op.name](c, op)
    carried, onward = _Carried(c, op.operands), _Carried(c, op.results)

    def before(*scalars: Value) -> tuple[Value, list[Value]]:
        condition, *values = _run(c, op, 0, carried.read(scalars))
        return condition, onward.write(values)

    def after(*scalars: Value) -> list[Value]:
        return carried.write(_run(c, op, 1, onward.read(scalars)))

    return onward.read(c.b.repeat(carried.write(c.all(op.operands)), before, after))


def _collides(op: Op) -> bool:
    """Whether two iterations of a parallel loop may scatter into one element."""
    counter, inner = affine(op.regions[0].entry.args[0]), list(op.walk())
    shared: dict[Value, set[int]] = {}
    for scatter in (each for each in inner if each.kind is kir.SCATTER):
        terms = enumerate(scatter["terms"])
        axes = {
            at
            for at, x in terms
            if isinstance(x, Value) and not _shaped([x]) and affine(x) == counter
        }
        shared[scatter["target"]] = shared.get(scatter["target"], axes) & axes
    return len(shared) > 1 or any(
        not axes and view.op not in inner for view, axes in shared.items()
    )


@handles(kir.PARALLEL.name)
def _parallel(c: Construction, op: Op) -> None:
    count = c[op["count"]]
    scalars_only = not any(
        _shaped([*inner.results, *(inner.operands[:1] if inner.kind.effect == "write" else ())])
        for inner in op.walk()
    )
    if c.in_statement or (_collides(op) and not scalars_only):
        c.b.loop(0, count, 1, lambda counter: _run(c, op, 0, [counter]))
    elif not scalars_only:
        c.tasks(count, lambda counter: _run(c, op, 0, [counter]))
    else:
        _scalar_nest(c, op)


def _scalar_nest(c: Construction, op: Op) -> None:
    """Parallel loops directly inside one another become the axes of one statement."""
    nest, local = [op], defined_in(op)
    while len(ops := nest[-1].regions[0].entry.ops) > 1 and ops[-2].kind is kir.PARALLEL:
        count, before = ops[-2]["count"], [inner for top in ops[:-2] for inner in top.walk()]
        if not all(_is_repeatable(c, inner) for inner in before) or not _hoist(c, count, local):
            break
        nest.append(ops[-2])
    counts = [c[loop["count"]] for loop in nest]

    def body(*point: Value) -> None:
        for loop, counter in zip(nest, point, strict=True):
            block = loop.regions[0].entry
            c.block(block if loop is nest[-1] else Block(block.args, block.ops[:-1]), [counter])

    c.map(counts, body, ["ordered" if _collides(loop) else "parallel" for loop in nest])


def _is_repeatable(c: Construction, op: Op) -> bool:
    if op.kind is kir.LOAD:
        return c[op["source"]] not in c.written
    return op.kind is kir.CHECK or op.kind.effect in ("pure", "terminator")


def _hoist(c: Construction, value: Value, local: set[Value]) -> bool:
    """Builds a value of a loop's body here, if that takes only arithmetic on outer values."""
    op = value.op
    if value not in local:
        return True
    if op is None or not is_total(op) or not all(_hoist(c, x, local) for x in op.operands):
        return False
    c.block(Block((), [op, op]))
    return True


def _slices(
    c: Construction,
    op: Op,
    size: int,
    carried: _Carried,
    inits: Sequence[Any],
    body: Callable[..., list[Value]],
) -> list[Any]:
    b, extent = c.b, c[op["extent"]]

    def trip(start: Value, *scalars: Value) -> list[Value]:
        return body(start, b.apply("minui", b.sub(extent, start), size), carried.read(scalars))

    return carried.read(b.loop(0, extent, size, trip, carried.write(inits)))


def _multiplies(op: Op) -> bool:
    return any(inner.kind is kir.CONTRACT for inner in op.walk())


@handles(kir.REGION_FOLD.name)
def _region_fold(c: Construction, op: Op) -> list[Any]:
    carried = _Carried(c, op.results)

    def step(start: Value, count: Value, total: list[Any]) -> list[Value]:
        def fold() -> list[Value]:
            summary = _run(c, op, 0, [start, count])
            return carried.write(_run(c, op, 1, [*total, *summary]), in_place=True)

        return skipping(c, op.regions[0].entry, fold) if _multiplies(op) else fold()

    panel = max(c.capabilities.vector_bits // 8, 1)  # Four vectors of f32.
    size = c.config.get("slice", SLICE + -SLICE % panel if _multiplies(op) else 2048)
    return _slices(c, op, size, carried, c.all(op["identities"]), step)


@handles(kir.REGION_SCAN.name)
def _region_scan(c: Construction, op: Op) -> list[Any]:
    count = len(op.results) - len(op["states"])
    carried = _Carried(c, op.results[count:])
    outputs = [c.buffer(c.shape(x), element_of(plain(x.type.element))) for x in op.results[:count]]

    def step(start: Value, length: Value, state: list[Any]) -> list[Value]:
        parts = _run(c, op, 3, [start, length, *state])
        for part, view, axis in zip(parts, outputs, op["axes"], strict=True):

            def place(
                *at: Value, part: Tensor = part, view: Value = view, axis: int = axis
            ) -> None:
                c.store(
                    c.at(part, at), view, [*at[:axis], c.b.add(start, at[axis]), *at[axis + 1 :]]
                )

            c.map(part.shape, place)
        summary = _run(c, op, 0, [start, length])
        return carried.write(_run(c, op, 2, [*summary, *state]), in_place=True)

    size = c.config.get("slice", 32 if _multiplies(op) else 2048)
    last = _slices(c, op, size, carried, c.all(op["states"]), step)
    return [*map(c.contents, outputs), *last]
