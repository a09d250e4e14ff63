"""The storage of a case's tensors: dense, row-major, and aligned to 64 bytes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.support.errors import Error

Tensor = NDArray[Any]

CHUNK = 1 << 15  # Elements that are worked on at a time, so that temporaries stay in cache.
_ALIGNMENT = 64
_LARGE = 1 << 26


def allocate(shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
    """A tensor with unset elements."""
    if any(extent < 0 for extent in shape):
        raise Error(f"the shape {list(shape)} has a negative dimension")
    size = prod(shape) * dtype.itemsize
    require_memory(size, f"a tensor of shape {list(shape)}")
    try:
        return _aligned(np.empty(size + _ALIGNMENT, np.uint8)).view(dtype).reshape(shape)
    except (MemoryError, ValueError):
        raise Error(f"cannot allocate a tensor of shape {list(shape)} ({size:,} bytes)") from None


def require_memory(size: int, purpose: str) -> None:
    """Linux grants more memory than it has, and kills the process that touches it; so ask first."""
    if size < _LARGE:
        return
    with open("/proc/meminfo") as file:
        kibibytes = {line.split()[0]: int(line.split()[1]) for line in file}
    free = (kibibytes["MemAvailable:"] + kibibytes["SwapFree:"]) * 1024
    if size > free:
        raise Error(f"cannot allocate {purpose}: it needs {size:,} bytes, and {free:,} are free")


def bytes_of(tensor: Tensor) -> NDArray[np.uint8]:
    return tensor.reshape(-1).view(np.uint8)


def alias(tensor: Tensor, offset: int, shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
    """Some of a tensor's bytes as another tensor."""
    if any(extent < 0 for extent in shape):
        raise Error(f"the shape {list(shape)} has a negative dimension")
    end = offset + prod(shape) * dtype.itemsize
    if offset < 0 or end > tensor.nbytes:
        raise Error(f"the view takes bytes {offset} up to {end} of a tensor of {tensor.nbytes}")
    return bytes_of(tensor)[offset:end].view(dtype).reshape(shape)


def storage(values: Sequence[Any]) -> dict[int, Tensor]:
    """The distinct allocations behind the tensors among `values`, by the id of their owner."""
    return {
        id(value.base): _aligned(value.base)
        for value in values
        if isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray)
    }


def duplicate(values: Sequence[Any]) -> list[Any]:
    """`values` with each tensor copied. Tensors that shared bytes still do."""
    originals = storage(values)
    copies = {key: allocate(old.shape, old.dtype) for key, old in originals.items()}
    for key, old in originals.items():
        copies[key][:] = old

    def moved(tensor: Tensor) -> Tensor:
        key = id(tensor.base)
        offset = tensor.ctypes.data - originals[key].ctypes.data if tensor.size else 0
        return alias(copies[key], offset, tensor.shape, tensor.dtype)

    return [moved(each) if id(getattr(each, "base", None)) in copies else each for each in values]


def _aligned(owner: Tensor) -> Tensor:
    start = -owner.ctypes.data % _ALIGNMENT
    return owner[start : start + owner.size - _ALIGNMENT]
