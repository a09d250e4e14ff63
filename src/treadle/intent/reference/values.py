"""How the interpreter holds a value for many parallel iterations, called lanes, at once.

A scalar or tensor is an array whose first axis has an entry for each lane, or one entry for all.
No array changes once it is a value.

An invalid input, such as a NaN cast to an integer, is a fault only if its result is used. So such
a result is *tainted*: its array has the fields `data` and `cause`, and whatever only moves elements
around moves both. A cause of 0 means that the element is sound.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from treadle.loom.reference.values import Array


def is_tainted(value: Array) -> bool:
    return value.dtype.names is not None


def data_of(value: Array) -> Array:
    return value["data"] if is_tainted(value) else value


def cause_of(value: Array) -> Array:
    return value["cause"] if is_tainted(value) else np.broadcast_to(np.int64(0), value.shape)


def tainted(data: Array, cause: Array) -> Array:
    shape = np.broadcast_shapes(data.shape, cause.shape)
    value = np.empty(shape, [("data", data.dtype), ("cause", np.int64)])
    value["data"], value["cause"] = data, cause
    return value


def alike(*values: Array) -> Sequence[Array]:
    """The values in one dtype: all tainted, if one is."""
    if not any(map(is_tainted, values)):
        return values
    return [value if is_tainted(value) else tainted(value, cause_of(value)) for value in values]


def compact(value: Array) -> Array:
    """Without the repeats that broadcasting made."""
    if 0 not in value.strides:
        return value
    return value[tuple(slice(None if stride else 1) for stride in value.strides)]


def spread(value: Array, shape: Sequence[int]) -> Array:
    """A scalar, or a tensor whose axes are 1 or as in `shape`, with that shape in each lane."""
    return np.broadcast_to(lifted(value, len(shape) + 1), (len(value), *shape))


def lifted(value: Array, axes: int) -> Array:
    """A scalar with axes of 1 added, so that it broadcasts against tensors."""
    return value if value.ndim >= axes else value.reshape(value.shape + (1,) * (axes - value.ndim))


def take(value: Array, lanes: Array) -> Array:
    if len(value) == 1:
        return value
    return spread(compact(value)[lanes if value.strides[0] else slice(None)], value.shape[1:])


def merge(pieces: Sequence[tuple[Array, Sequence[Array]]], count: int) -> list[Array]:
    """The values of all `count` lanes, from some lanes' numbers and values in each piece."""
    merged = []
    for column in zip(*(values for _, values in pieces), strict=True):
        parts = alike(*column)
        whole = np.empty((count, *parts[0].shape[1:]), parts[0].dtype)
        for (lanes, _), part in zip(pieces, parts, strict=True):
            whole[lanes] = part
        merged.append(whole)
    return merged


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    lanes = max(map(len, parts))
    return np.concatenate([np.broadcast_to(x, (lanes, *x.shape[1:])) for x in alike(*parts)], axis)
