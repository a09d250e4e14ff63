"""The memory behind views, and what is known of each of its cells."""

from __future__ import annotations

import mmap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import gcd, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.intent.kir.ops import Parameter
from treadle.ir.core import Value
from treadle.loom.reference.values import Array, bits_of

_DENSE = 1 << 26
_NO_RESERVE = 0x4000  # MAP_NORESERVE in Linux's mman.h, which Python names only from 3.13.


def sparse_zeros(shape: Sequence[int], dtype: Any) -> Array:
    """Zeros that take memory only where they are touched, however many there are."""
    size = prod(shape) * np.dtype(dtype).itemsize
    if size < _DENSE:
        return np.zeros(shape, dtype)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except OSError:
        raise MemoryError from None
    with suppress(OSError):  # A kernel without huge pages refuses the advice.
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)


class Allocation:
    """The bytes of arrays that may overlap, as `length` cells, of which an element has several.

    The outermost `depth` parallel loops cannot share it. `shadows` belong to the race checks.
    """

    def __init__(self, arrays: Sequence[Array], depth: int = 0) -> None:
        bounds = [byte_bounds(array) for array in arrays]
        self.start = min(low for low, _ in bounds)
        self.unit = gcd(*(low - self.start for low, _ in bounds))
        self.unit = gcd(self.unit, *(n for x in arrays for n in (x.itemsize, *x.strides)))
        self.length = (max(high for _, high in bounds) - self.start) // self.unit
        self.depth = depth
        self.shadows: dict[tuple[int, str], Array] = {}


class Memory:
    """A view's elements as unsigned bits, with a first axis of rows.

    A parameter has one row, and a buffer one for each lane that made it. `written` is None if all
    of it may be read, and `allocation` is None if nothing can write to it.
    """

    def __init__(self, array: Array, fresh: bool, allocation: Allocation | None) -> None:
        self.bits = bits_of(array)
        self.written = sparse_zeros(array.shape, bool) if fresh else None
        self.allocation = allocation

    def first_cells(self, coordinates: Sequence[Array]) -> Array:
        """The first of each element's cells."""
        assert self.allocation
        unit, start = self.allocation.unit, self.bits.ctypes.data - self.allocation.start
        pairs = zip(coordinates, self.bits.strides, strict=True)
        return np.asarray(sum((at * (stride // unit) for at, stride in pairs), start // unit))


def bind_views(
    arrays: Mapping[Value, Array], parameters: Mapping[Value, Parameter]
) -> dict[Value, Memory]:
    groups: list[list[Value]] = []
    end = 0
    filled = [view for view, array in arrays.items() if array.size]
    for view in sorted(filled, key=lambda view: byte_bounds(arrays[view])):
        low, high = byte_bounds(arrays[view])
        if low >= end:
            groups.append([])
        groups[-1].append(view)
        end = max(end, high)
    allocations: dict[Value, Allocation] = {}
    for group in groups:
        if any(parameters[view].access != "in" for view in group):
            allocations |= dict.fromkeys(group, Allocation([arrays[view] for view in group]))
    return {
        view: Memory(array[None], parameters[view].access == "out", allocations.get(view))
        for view, array in arrays.items()
    }
