"""How the interpreter holds a value for many work-items at once.

A scalar or vector is an array with a row per element and a column per active work-item; a single
column stands for all of them. A buffer or view is a tuple of such arrays, so it is selected and
carried as numbers are. No array changes once it is a value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.loom.numbers import dtype_of, narrow
from treadle.loom.types import I1, Scalar

Array = NDArray[Any]

UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class Buffer(NamedTuple):
    """`root` is a position in the batch's list of allocations. `length` counts bytes."""

    root: Array
    length: Array


class View(NamedTuple):
    """A buffer's fields and a byte offset. `extents` and `strides` have a row per axis."""

    root: Array
    length: Array
    offset: Array
    extents: Array
    strides: Array


def uniform(number: int) -> Array:
    return np.array([[number]], np.int64)


def constant(number: float, scalar: Scalar, length: int = 1) -> Array:
    """A Python number as `length` elements of a type. An integer wraps."""
    if scalar.family == "float":
        return narrow(np.full((length, 1), number, np.float64), scalar)
    return wrap(np.full((length, 1), int(number) % 2**64, np.uint64), scalar)


def wrap(integers: Array, scalar: Scalar) -> Array:
    """The low bits of integers, as the integer type `scalar`."""
    if scalar is I1 and integers.dtype != bool:
        integers = integers & 1
    return integers.astype(dtype_of(scalar), copy=False)


def bits_of(values: Array) -> Array:
    """The same bytes as unsigned integers."""
    return values.view(UNSIGNED[values.itemsize])


def from_bits(bits: Array, scalar: Scalar) -> Array:
    """Bytes from memory as values. Any byte but 0 is a true `i1`."""
    values: Array = bits != 0 if scalar is I1 else bits.view(dtype_of(scalar))
    return values


def signed(integers: Array) -> Array:
    """Integers with their signed meaning, in which a true `i1` is -1."""
    return -integers.view(np.int8) if integers.dtype == bool else integers


def across(values: Array, columns: int) -> Array:
    """`values` with a column for each work-item."""
    return values if values.shape[1] == columns else values.repeat(columns, axis=1)


def stack(parts: Sequence[Array]) -> Array:
    """The rows of all the parts."""
    if len(parts) == 1:
        return parts[0]
    columns = max(part.shape[1] for part in parts)
    return np.concatenate([across(part, columns) for part in parts])


def take(value: Any, picks: Array) -> Any:
    """A value for just the work-items at the positions `picks`."""
    if isinstance(value, Buffer | View):
        return type(value)(*(take(field, picks) for field in value))
    return value if value.shape[1] == 1 else value.take(picks, axis=1)


def merge(picks: Sequence[Array], values: Sequence[Any], columns: int) -> Any:
    """The inverse of `take`, for sets of positions that together cover `columns` work-items."""
    first = values[0]
    if isinstance(first, Buffer | View):
        return type(first)(*(merge(picks, fields, columns) for fields in zip(*values, strict=True)))
    if first.shape[1] == 1 and all(identical(first, value) for value in values[1:]):
        return first
    merged = np.empty((len(first), columns), first.dtype)
    for positions, value in zip(picks, values, strict=True):
        merged[:, positions] = value
    return merged


def choose(condition: Array, chosen: Any, other: Any) -> Any:
    if isinstance(chosen, Buffer | View):
        fields = zip(chosen, other, strict=True)
        return type(chosen)(
            *(a if identical(a, b) else np.where(condition, a, b) for a, b in fields)
        )
    return np.where(condition, chosen, other)


def identical(a: Any, b: Any) -> bool:
    """Whether two values have the same form and the same bits."""
    if isinstance(a, Buffer | View):
        return all(map(identical, a, b))
    return a is b or (a.shape == b.shape and a.tobytes() == b.tobytes())
