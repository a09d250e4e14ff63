"""The ops that make tensors from tensors. Sums of floats are taken in f64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from math import prod

import numpy as np

from treadle.intent.analysis.bounds import outside
from treadle.intent.analysis.monoids import only_function
from treadle.intent.kir import ops as kir
from treadle.intent.reference.frames import Frame, Step, plans, runs
from treadle.intent.reference.scalars import region_function
from treadle.intent.reference.values import (
    cause_of,
    compact,
    concatenate,
    data_of,
    is_tainted,
    spread,
    tainted,
)
from treadle.ir.core import Op
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.numbers import dtype_of, narrow
from treadle.loom.reference.lanewise import convert
from treadle.loom.reference.values import Array, bits_of, wrap
from treadle.loom.types import element_of

Combine = Callable[[Sequence[Array], Sequence[Array]], list[Array]]


@runs(kir.IOTA)
def _iota(op: Op, frame: Frame) -> list[Array]:
    return [np.arange(frame.shape(op.result.type.shape)[0])[None]]


@runs(kir.BROADCAST)
def _broadcast(op: Op, frame: Frame) -> list[Array]:
    source, shape, axes = frame[op["source"]], frame.shape(op.result.type.shape), op["axes"]
    source = source[(slice(None), *(0 if axis is None else slice(None) for axis in axes))]
    kept = [axis for axis in axes if axis is not None]
    source = source.transpose(0, *(kept.index(axis) + 1 for axis in sorted(kept)))
    added = tuple(axis + 1 for axis in range(len(shape)) if axis not in kept)
    return [spread(np.expand_dims(source, added), shape)]


@runs(kir.RESHAPE)
def _reshape(op: Op, frame: Frame) -> list[Array]:
    source = frame[op["source"]]
    return [source.reshape(len(source), *frame.shape(op.result.type.shape))]


@plans(kir.MAP)
def _map(op: Op) -> Step:
    function = region_function(op.regions[0])

    def step(frame: Frame) -> list[Array]:
        inputs = frame.all(op.operands)
        if not inputs[0].size:  # Nothing is computed, so nothing can fail.
            return [np.zeros(inputs[0].shape, dtype_of(x.type.element)) for x in op.results]
        return [spread(x, inputs[0].shape[1:]) for x in function(frame, *map(compact, inputs))]

    return step


def _combiner(op: Op) -> Callable[[Frame], Combine]:
    function = region_function(op.regions[0])

    def bound(frame: Frame) -> Combine:
        def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
            if not left[0].size:
                return list(left)
            return [spread(x, left[0].shape[1:]) for x in function(frame, *left, *right)]

        return combine

    return bound


def _seeded(op: Op, frame: Frame, rows: Sequence[Array]) -> list[Array]:
    """Each tensor with its identity before it along the last axis."""
    shape = (*rows[0].shape[1:-1], 1)
    pairs = zip(frame.all(op["identities"]), rows, strict=True)
    return [concatenate([spread(identity, shape), row], -1) for identity, row in pairs]


@plans(kir.REDUCE)
def _reduce(op: Op) -> Step:
    combiner, axes = _combiner(op), [axis + 1 for axis in op["axes"]]
    is_sum = only_function(op.regions[0]) == "addf"

    def flattened(tensor: Array) -> Array:
        moved = np.moveaxis(tensor, axes, range(-len(axes), 0))
        return moved.reshape(*moved.shape[: -len(axes)], prod(moved.shape[-len(axes) :]))

    def step(frame: Frame) -> list[Array]:
        rows = _seeded(op, frame, [flattened(tensor) for tensor in frame.all(op.operands)])
        if is_sum and not is_tainted(rows[0]):
            return [narrow(rows[0].astype(np.float64).sum(-1), element_of(op.result.type))]
        combine = combiner(frame)
        while (length := rows[0].shape[-1]) > 1:
            half = length // 2
            pairs = combine([x[..., :half] for x in rows], [x[..., length - half :] for x in rows])
            middles = [x[..., half : length - half] for x in rows]
            rows = [concatenate(parts, -1) for parts in zip(pairs, middles, strict=True)]
        return [x[..., 0] for x in rows]

    return step


@plans(kir.SCAN)
def _scan(op: Op) -> Step:
    combiner, axis = _combiner(op), op["axis"] + 1
    is_sum = only_function(op.regions[0]) == "addf"
    direction = slice(None, None, -1 if op["reverse"] else 1)

    def step(frame: Frame) -> list[Array]:
        rows = [np.moveaxis(x, axis, -1)[..., direction] for x in frame.all(op.operands)]
        rows = _seeded(op, frame, rows)
        if is_sum and not is_tainted(rows[0]):
            rows = [narrow(rows[0].astype(np.float64).cumsum(-1), op.result.type.element)]
        else:
            combine, gap = combiner(frame), 1
            while gap < rows[0].shape[-1]:  # Each round doubles the span that a prefix covers.
                later = combine([x[..., :-gap] for x in rows], [x[..., gap:] for x in rows])
                rows = [
                    concatenate([x[..., :gap], y], -1) for x, y in zip(rows, later, strict=True)
                ]
                gap *= 2
        rows = [x[..., 1:] if op["inclusive"] else x[..., :-1] for x in rows]
        return [np.moveaxis(x[..., direction], -1, axis) for x in rows]

    return step


@runs(kir.CONTRACT)
def _contract(op: Op, frame: Frame) -> list[Array]:
    operands, element = frame.all(op.operands), element_of(op.result.type)
    source = op["lhs"].type.element
    (lhs, rhs), restore = _matrices(op, operands)
    a, b = data_of(lhs), data_of(rhs)
    if source.family != "float" and not op["signed"]:
        a, b = bits_of(a), bits_of(b)
    if element.family == "float":
        product = narrow(a.astype(np.float64) @ b.astype(np.float64), element)
    elif source.family == "float":
        product = convert(a.astype(np.float64) @ b.astype(np.float64), source, element)
    else:
        exact = source.bits <= 16 and a.shape[-1] < 1 << 20  # Then f64 holds every sum.
        dtype = np.float64 if exact else np.int64
        product = wrap((a.astype(dtype) @ b.astype(dtype)).astype(np.int64), element)
    if is_tainted(lhs) or is_tainted(rhs):
        rows = cause_of(lhs).max(-1, keepdims=True, initial=0)
        product = tainted(
            product, np.maximum(rows, cause_of(rhs).max(-2, keepdims=True, initial=0))
        )
    return [restore(product)]


def _matrices(op: Op, operands: Sequence[Array]) -> tuple[list[Array], Callable[[Array], Array]]:
    """A contraction's operands as stacks of matrices, and what makes their product its result."""
    matrices, groups = [], []
    for side, tensor in enumerate(operands):
        batch, summed = ([pair[side] + 1 for pair in op[field]] for field in ("batch", "reduce"))
        free = [axis for axis in range(1, tensor.ndim) if axis not in batch + summed]
        order = [batch, summed, free] if side else [batch, free, summed]
        sizes = [prod(tensor.shape[axis] for axis in group) for group in order]
        matrices.append(tensor.transpose(0, *chain(*order)).reshape(len(tensor), *sizes))
        groups.append(free if side else batch + free)
    shape = [x.shape[axis] for x, group in zip(operands, groups, strict=True) for axis in group]
    back = [groups[0].index(axis) + 1 for axis in sorted(groups[0])]
    back += range(len(back) + 1, len(shape) + 1)
    return matrices, lambda product: product.reshape(len(product), *shape).transpose(0, *back)


@runs(kir.HISTOGRAM)
def _histogram(op: Op, frame: Frame) -> list[Array]:
    [bins], shape = frame.shape(op.result.type.shape), frame[op["values"]].shape[1:]
    valid = spread(frame.sound(op["valid"]) if op.get("valid") else np.ones(1, bool), shape)
    values, valid = np.broadcast_arrays(frame.sound(op["values"], valid), valid)
    if (wrong := valid & ((values < 0) | (values >= bins))).any():
        raise frame.fault(
            OUT_OF_BOUNDS, op, outside(op, 0, frame.machine.kernel), wrong, values, bins
        )
    cells = np.nonzero(valid)[0] * bins + values[valid]
    counts = np.bincount(cells, minlength=len(values) * bins).reshape(len(values), bins)
    return [wrap(counts, op.result.type.element)]
