"""Accesses to views, and where a step's results are kept: in fragments or in the workspace."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.across import picked, tiles
from treadle.intent.gpu.construction import (
    Construction,
    Coordinate,
    Length,
    Position,
    Recipe,
    Retry,
    element,
    guards_of,
    lanes_at,
)
from treadle.intent.gpu.fragments import Fragment, Lanes, deepest, lanes_of, type_of, volume
from treadle.intent.gpu.structure import labels_of, shape_of
from treadle.ir.core import Op, Value
from treadle.ir.table import OpKind
from treadle.loom.failures import LAUNCH
from treadle.loom.types import I32, I64, Scalar, Shaped
from treadle.support.errors import Unsupported

_SHORT = 4096  # An extent that is known to be no longer gets this much room without more ado.


class View(NamedTuple):
    """A parameter, which is `constant` if nothing can write it; or a buffer, with no `extents`."""

    value: Value
    extents: Sequence[Fragment] = ()
    dense: bool = False
    constant: bool = False

    def locate(self, c: Construction, indices: Sequence[Fragment]) -> tuple[View, list[Fragment]]:
        """A view and coordinates in it; the flat ones, if these are the digits of a flat index."""
        index, radices = c.flats.get(tuple(indices), (None, ()))
        if index is None or len(radices) < 2 or radices != self.extents:
            return self, list(indices)
        if not self.dense or not c.capabilities.flat_views:
            return self, list(indices)
        total = c.b.product(radices)
        type = Shaped("view", [total.value], self.value.type.element)
        return View(
            c.b.shared(gpu.FLAT, [self.value], type, {c.b.root}), [total], True, self.constant
        ), [index]


def access(
    c: Construction,
    kind: OpKind,
    target: View | Stored,
    indices: Sequence[Fragment],
    guards: Sequence[Fragment],
    lanes: Lanes = (),
    /,
    **data: Any,
) -> Fragment:
    """An access where the guards hold, along `lanes` too. `data` has its other fields."""
    b = c.b
    view, indices = target.locate(c, indices)
    type: Scalar = view.value.type.element
    given = {name: x for name, x in data.items() if isinstance(x, Fragment)}
    lanes = (*lanes_of([*indices, *given.values()]), *lanes)
    needs = {guard.scope for guard in guards}
    guards = c.guarded([*guards, *getattr(target, "guards", ())], lanes)
    lanes = tuple(dict.fromkeys([*lanes, *lanes_of(guards)]))
    mask = b.all(guards, lanes)
    if len(lanes_of(indices)) < len(lanes) and indices:
        indices[0] = b.spread(indices[0], lanes)
    data["coordinates"] = tuple(
        b.placed(x, lanes, I32 if x.facts.fits(32) else I64) for x in indices
    )
    data["mask"] = b.placed(mask, lanes) if guards else None
    for name, x in given.items():
        data[name] = b.placed(x, lanes) if name == "fill" else b.held(b.spread(x, lanes))
    needs |= {x.scope for x in (*indices, mask, *given.values())}
    if kind is not gpu.ATOMIC and "fill" not in given and lanes and view.extents:
        data |= _box(c, view, indices, guards, lanes)
    operands = [data.pop("value"), view.value] if "value" in data else [view.value]
    if kind is gpu.LOAD:
        needs |= {c.place.scope.surviving(), c.group.surviving()}
    types = [type_of(lanes, type)] * (kind is not gpu.STORE)
    if view.constant and kind is gpu.LOAD:
        value, scope = b.shared(kind, operands, types[0], needs, **data), deepest(needs)
    else:
        op, scope = b.emit(kind, operands, types, (), needs, kind is gpu.LOAD, **data)
        if kind is gpu.STORE:
            return mask
        value = op.result
    result = b.fragment(value, lanes, type, scope)
    result.zeroed = frozenset(() if "fill" in given or kind is gpu.ATOMIC else guards)
    return result


def _box(
    c: Construction,
    view: View,
    indices: Sequence[Fragment],
    guards: Sequence[Fragment],
    lanes: Lanes,
) -> dict[str, Any]:
    """The fields that make an access a box, if the view's own ends are all that masks it."""
    b, aligned, left = c.b, True, set(guards)
    fields: dict[str, list[Any]] = {"origin": [], "axes": [], "doubtful": []}
    if [index.lanes for index in indices if index.lanes] != [(lane,) for lane in lanes]:
        return {}
    for axis, (index, extent) in enumerate(zip(indices, view.extents, strict=True)):
        terms = b.linear(index)
        if index.lanes and terms.pop(b.iota(index.lanes[0]), 0) != 1:
            return {}
        start = b.total(terms)
        if start.lanes or start.facts.low < 0:
            return {}
        aligned &= start.facts.multiple % volume(index.lanes) == 0
        ends = {b.compare("slt", index, extent), b.compare("sgt", extent, 0)} if guards else set()
        fields["origin"].append(b.held(start, I32 if start.facts.fits(32) else I64))
        fields["axes"] += [axis] * len(index.lanes)
        fields["doubtful"] += [axis] * bool(ends.intersection(guards) - c.inhabited)
        left -= ends
    return {} if left else {"aligned": aligned, **{name: tuple(x) for name, x in fields.items()}}


class Stored:
    """A tensor in the workspace. Of each `fixed` axis it has only the tile that is being run.

    There is a copy for each of `lanes`, and for each instance if it is `private`; each has two
    `halves` if one is read while the other is written. `half` says which is meant. If it is
    `packed`, the lanes' copies of an element lie side by side.
    """

    def __init__(
        self,
        c: Construction,
        shape: Sequence[Length],
        type: Scalar,
        lanes: Lanes,
        fixed: Mapping[int, Coordinate],
        private: bool,
        halves: int = 1,
        zeroed: bool = False,
        packed: bool = False,
    ) -> None:
        if private and None not in c.retries:
            raise Retry(None)
        b = c.b
        self.shape, self.fixed, self.guards = shape, fixed, []
        self.half = b.constant(0)
        self.owner: Op | None = None  # The step that it is the result of.
        self.strides: dict[int, Fragment] = {}
        own = tuple(dict.fromkeys([*lanes, *lanes_at([*fixed.values()])]))
        length, self.base = b.constant(volume(own) if packed else 1), b.constant(0)
        for axis in reversed(range(len(shape))):
            if axis not in fixed:
                room = _capacity(c, shape[axis])
                fits = b.compare("sle", c.extent(shape[axis]), room)
                if not c.extent(shape[axis]).early and not fits.number:
                    c.report([b.negate(fits)], LAUNCH, "a tensor is longer than its source")
                    self.guards.append(fits)
                self.strides[axis], length = length, b.mul(length, room)
        for at, lane in enumerate(own):
            stride = b.mul(b.constant(1) if packed else length, volume(own[at + 1 :]))
            self.base = b.add(self.base, b.mul(b.iota(lane), stride))
        length = length if packed else b.mul(length, volume(own))
        self.size, length = length, b.mul(length, halves)
        if private:
            self.base = b.add(self.base, b.mul(b.instance(), length))
        self.view = View(Value(Shaped("view", [Value(I64, "length")], type), "workspace"))
        c.buffers.append((self.view.value, length, private, zeroed))

    def locate(self, c: Construction, indices: Sequence[Fragment]) -> tuple[View, list[Fragment]]:
        b = c.b
        offsets = [b.mul(indices[axis], stride) for axis, stride in sorted(self.strides.items())]
        return self.view, [reduce(b.add, offsets, b.add(self.base, b.mul(self.half, self.size)))]

    def reader(self, c: Construction, half: Fragment | None = None) -> Recipe:
        """The recipe for what it holds now."""
        place, half = c.place._replace(scope=c.b.scope), half or c.b.constant(0)

        def read(position: Position) -> Fragment:
            for axis, own in self.fixed.items():
                if own.index is not position[axis].index and own.index.number is None:
                    assert self.owner is not None
                    raise Retry(self.owner)
            outer, c.place, self.half = c.place, place, half
            found = access(c, gpu.LOAD, self, [at.index for at in position], guards_of(position))
            c.place = outer
            return found

        return read

    def write(self, c: Construction, recipe: Recipe, half: Fragment | None = None) -> None:
        """Writes every element; along an axis whose label is bound, those of that tile."""

        def store(position: Position) -> None:
            value, indices = recipe(position), [at.index for at in position]
            self.half = half or c.b.constant(0)
            access(c, gpu.STORE, self, indices, guards_of(position), value=value)

        sweep(c, self.shape, bound_axes(c, self.shape), store)


def stored(c: Construction, op: Op, value: Value, halves: int = 1) -> Stored:
    shape = shape_of(value)
    fixed = bound_axes(c, shape)
    memory = Stored(c, shape, element(value), c.lanes_for(value), fixed, c.private, halves)
    memory.owner = op
    return memory


def bound_axes(c: Construction, shape: Sequence[Length]) -> dict[int, Coordinate]:
    labels = labels_of(
        Value(Shaped("tensor", [n for n in shape if not isinstance(n, Fragment)], I32))
    )
    return {axis: c.bound[label] for axis, label in enumerate(labels) if label in c.bound}


def context_lanes(c: Construction) -> Lanes:
    return lanes_at([*(at for _, at in c.place.counters), *c.bound.values()])


def sweep(
    c: Construction,
    shape: Sequence[Length],
    given: Mapping[int, Coordinate],
    visit: Callable[[Position], None],
) -> None:
    """Visits all tiles of a shape whose `given` axes have their coordinates already."""
    free = [axis for axis in range(len(shape)) if axis not in given]
    if not free:
        return visit(tuple(given[axis] for axis in range(len(shape))))
    taken = (*context_lanes(c), *lanes_at([*given.values()]))
    if len(free) == 1 and (all_of := c.whole(shape[free[0]], taken)):
        return sweep(c, shape, {**given, free[0]: all_of}, visit)
    size = max(c.config["chunk"] // volume(taken), 1)
    with tiles(c, [shape[axis] for axis in free], size, independent=True) as (_, position):
        return sweep(c, shape, {**given, **dict(zip(free, position, strict=True))}, visit)


def _capacity(c: Construction, extent: Length) -> Fragment:
    found = _upper_bound(c, extent)
    if found is None:
        message = "on a GPU, a tensor that must be kept in memory needs a length that is bounded "
        raise Unsupported(message + "by the kernel's arguments", c.b.span)
    return c.b.apply("maxsi", found, 0)


def _upper_bound(c: Construction, value: Length) -> Fragment | None:
    """Something that the host can compute, and that an index never exceeds."""
    if not isinstance(value, Value):
        return c.extent(value)
    b, x = c.b, c.at(value)
    if x.early:
        return x
    if x.facts.high <= _SHORT:
        return b.constant(x.facts.high)
    function = value.op.kind.lanewise if value.op else None
    if value.op and function in ("addi", "subi", "maxsi", "minsi", "divsi", "floordivsi"):
        left, right = (_upper_bound(c, operand) for operand in value.op.operands)
        if left and right and function in ("addi", "maxsi"):
            return b.apply(function, left, right)
        natural = c.at(value.op.operands[1]).facts.low >= 0
        if left and natural and function in ("subi", "divsi", "floordivsi"):
            return b.apply("maxsi", left, 0)
        if function == "minsi" and (left or right):
            return left or right
    limits = (_upper_bound(c, limit) for limit in c.structure.limits(value))
    return next(filter(None, limits), None)


def in_fragments(c: Construction, op: Op, value: Value) -> Position | None:
    """A position that covers what is wanted of a step's tensor, if fragments can hold that."""
    shape = shape_of(value)
    found = bound_axes(c, shape)
    for axis in reversed(range(len(shape))):
        if axis not in found:
            taken = (*c.lanes_for(value), *lanes_at([*found.values()]))
            all_of = None if op in c.retries else c.whole(shape[axis], taken)
            if all_of is None:
                return None
            found[axis] = all_of
    return tuple(found[axis] for axis in range(len(shape)))


def held(c: Construction, op: Op, own: Position, x: Fragment) -> Recipe:
    """The recipe for a result of a step, of which `x` has the elements at `own`."""
    return partial(_element, c, op, own, x)


def _element(c: Construction, op: Op, own: Position, x: Fragment, wanted: Position) -> Fragment:
    names, pairs = {}, [(a.index, b.index) for a, b in zip(own, wanted, strict=True)]
    for have, want in pairs:
        if have is want or have.number is not None:
            continue
        lane, other = c.wholes.get(have), c.wholes.get(want)
        if lane and other and lane.extent == other.extent:
            names[lane] = other
            continue
        apart = set(want.lanes).isdisjoint(c.wholes.get(index) for index, _ in pairs)
        if not lane or not apart or volume([*x.lanes, *want.lanes]) > c.config["chunk"]:
            raise Retry(op)
        x = picked(c.b, x, lane, want)
    if len({names.get(lane, lane) for lane in x.lanes}) < len(x.lanes):
        raise Retry(op)
    return c.b.renamed(x, names)


def define(c: Construction, value: Value, recipe: Recipe) -> None:
    """Gives a step its result, through the memory that awaits it, if any."""
    if memory := c.stored.pop(value, None):
        memory.write(c, recipe)
        recipe = memory.reader(c)
    c.bind(value, recipe)
