"""Layouts, views, and the loads and stores that go through them.

A layout is held like a vector: its rank, or -1 if it is dense, then its strides.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from treadle.ir.core import Op, Value
from treadle.loom.failures import FALSE_ASSUME, OUT_OF_BOUNDS
from treadle.loom.kernel import Kernel
from treadle.loom.reference.frames import Frame, Step, plans, runs
from treadle.loom.reference.storage import Place, load, store
from treadle.loom.reference.values import Array, View, bits_of, stack, uniform
from treadle.loom.types import Encoding, Shaped
from treadle.support.errors import Unsupported

_MOST_AXES = 15
_DENSE = -1


def _rows(frame: Frame, entries: Sequence[int | Value]) -> Array:
    if any(isinstance(entry, Value) for entry in entries):
        return stack([frame.index(entry) for entry in entries])
    return np.array(entries, np.int64).reshape(-1, 1)


def _layout(frame: Frame, strides: Sequence[int | Value] | None) -> Array:
    entries = [_DENSE] if strides is None else [len(strides), *strides]
    return _rows(frame, entries + [0] * (_MOST_AXES + 1 - len(entries)))


def _strides_of(op: Op, encoding: Encoding) -> Sequence[int] | None:
    """The strides that a static encoding gives, or None if it is dense."""
    parameters = dict(encoding.parameters)
    if encoding.family == "encoding.layout.dense":
        return None
    if encoding.family == "encoding.layout.strided" and "strides" in parameters:
        return tuple(parameters["strides"])
    raise Unsupported(f"{op.name} with the encoding #{encoding.family} is not supported", op.span)


@plans("encoding.layout.dense", "encoding.layout.strided", "encoding.define")
def _define_layout(op: Op, _: Kernel) -> Step:
    strides = _strides_of(op, op["spec"]) if op.name == "encoding.define" else op.get("strides")
    return lambda frame: _layout(frame, strides)


@runs("encoding.layout.assume.dense", "encoding.layout.assume.strided")
def _assume_layout(op: Op, frame: Frame) -> Array:
    layout: Array = frame[op["layout"]]
    wrong = layout[:1] != op.get("rank", _DENSE)
    if wrong.any():
        wanted = f"strided with rank {op['rank']}" if "rank" in op.attrs else "dense"
        raise frame.fault(FALSE_ASSUME, op, wrong, f"false assume: {op['layout']} is not {wanted}")
    return layout


@plans("encoding.assume.spec")
def _assume_spec(op: Op, _: Kernel) -> Step:
    strides = _strides_of(op, op["spec"])

    def step(frame: Frame) -> Array:
        layout: Array = frame[op["enc"]]
        if (wrong := layout != _layout(frame, strides)).any():
            raise frame.fault(
                FALSE_ASSUME, op, wrong, f"false assume: {op['enc']} is another layout"
            )
        return layout

    return step


@plans("buffer.view")
def _view(op: Op, _: Kernel) -> Step:
    type: Shaped = op.result.type
    rank, layout = len(type.shape), type.layout
    fixed = _strides_of(op, layout) if isinstance(layout, Encoding) else None

    def step(frame: Frame) -> View:
        extents = _rows(frame, type.shape)
        strides = np.ones_like(extents)
        strides[:-1] = np.cumprod(extents[:0:-1], axis=0)[::-1]
        if fixed is not None or isinstance(layout, Value):
            given = frame[layout] if isinstance(layout, Value) else _layout(frame, fixed)
            dense = given[:1] == _DENSE
            if (wrong := ~dense & (given[:1] != rank)).any():
                text = f"a layout with {{}} strides does not fit a view of rank {rank}"
                raise frame.fault(OUT_OF_BOUNDS, op, wrong, text, given[:1])
            strides = np.where(dense, strides, given[1 : rank + 1])
        if strides.shape[1] > 1 and (strides == strides[:, :1]).all():
            strides = strides[:, :1]
        buffer = frame[op["buffer"]]
        return View(buffer.root, buffer.length, frame[op["byte_offset"]], extents, strides)

    return step


@runs("view.subview", "view.refine")
def _subview(op: Op, frame: Frame) -> View:
    view: View = frame[op["source"]]
    type = op.result.type
    offset = view.offset
    for entry, stride in zip(op.get("offsets", ()), view.strides, strict=False):
        offset = offset + frame.index(entry) * (stride * type.element.bytes)
    strides = view.strides[len(view.strides) - len(type.shape) :]
    return view._replace(offset=offset, extents=_rows(frame, type.shape), strides=strides)


def locate(op: Op, frame: Frame, steps: Sequence[Array], mask: Array | None = None) -> Place:
    """The elements at an op's indices plus `steps` along the last axes, if its view has them."""
    view: View = frame[op["view"]]
    coordinates = [frame.index(entry) for entry in op.get("indices", ())]
    for axis, step in enumerate(steps, len(coordinates) - len(steps)):
        coordinates[axis] = coordinates[axis] + step
    positions = None
    axes = zip(coordinates, view.extents, view.strides, strict=True)
    for axis, (index, extent, stride) in enumerate(axes):
        if index.size and (extent.size > 1 or int(bits_of(index).max()) >= extent.item()):
            wrong = (index < 0) | (index >= extent)
            if (wrong := wrong if mask is None else wrong & mask).any():
                text = (
                    f"{op.name} is out of bounds: index {{}} on axis {axis} of {op['view']}, "
                    "whose extent is {}"
                )
                raise frame.fault(OUT_OF_BOUNDS, op, wrong, text, index, extent)
        term = index if stride.size == 1 and stride.item() == 1 else index * stride
        positions = term if positions is None else positions + term
    size = op["view"].type.element.bytes
    return Place(view, size, uniform(0) if positions is None else positions, mask)


def plan_place(op: Op) -> Step:
    """A step that gives the place which a load, store or atomic op names."""
    type = (op.results or op.operands)[0].type
    shape = type.shape if isinstance(type, Shaped) else ()
    footprint = list(np.indices(shape).reshape(len(shape), prod(shape), 1))
    packed = op.name in ("vector.load.expand", "vector.store.compress")
    mask, offsets = op.get("mask"), op.get("offsets")

    def step(frame: Frame) -> Place:
        chosen = None if mask is None else frame[mask]
        steps = footprint
        if offsets is not None:
            steps = [frame[offsets]]
        elif packed:
            steps = [np.cumsum(frame[mask], axis=0) - 1]
        return locate(op, frame, steps, None if chosen is None or chosen.all() else chosen)

    return step


def pass_through(op: Op, frame: Frame, place: Place, values: Array) -> Array:
    """`values`, with the op's `passthrough` where the place's mask is false."""
    return values if place.mask is None else np.where(place.mask, values, frame[op["passthrough"]])


@plans("view.load", "vector.load", "vector.load.mask", "vector.load.expand")
@plans("vector.gather", "vector.gather.mask")
def _load(op: Op, _: Kernel) -> Step:
    find, scalar = plan_place(op), op["view"].type.element

    def step(frame: Frame) -> Array:
        place = find(frame)
        return pass_through(op, frame, place, load(op, frame, place, scalar))

    return step


@plans("view.store", "vector.store", "vector.store.mask", "vector.store.compress")
@plans("vector.scatter", "vector.scatter.mask")
def _store(op: Op, _: Kernel) -> Step:
    find = plan_place(op)
    return lambda frame: store(op, frame, find(frame), frame[op["value"]])
