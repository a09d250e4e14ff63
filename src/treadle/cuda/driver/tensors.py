"""Arrays that are on a card already. They are described, never copied."""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterable
from ctypes import string_at
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from treadle.loom.arguments import DL_KINDS, NARROW_FLOATS, capsule_pointer, dtype_named, is_tensor
from treadle.support.errors import Error

_DL_CUDA, _DL_MANAGED = 2, 13
_DL_LEGACY_STREAM = 1  # DLPack's name for the default stream.
_DL_TENSOR = struct.Struct("=QiiiBBHQQQ")
_DL_READ_ONLY = 1


class Tensor(NamedTuple):
    """`strides` count elements. The memory is on card `index`, and lives as long as `owner`."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    index: int  # type: ignore[assignment]
    writeable: bool
    owner: Any

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        dense = _dense(self.shape)
        axes = zip(self.shape, self.strides, dense, strict=True)
        return self.strides == dense or 0 in self.shape or all(n == 1 or a == b for n, a, b in axes)


def card_index(value: Any) -> int | None:
    """The number of the NVIDIA card that holds an array, or None for any other value."""
    if is_tensor(value):
        return (
            value.get_device() if value.is_cuda and not sys.modules["torch"].version.hip else None
        )
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, index = value.__dlpack_device__()
    return int(index) if kind in (_DL_CUDA, _DL_MANAGED) else None


def stream_for(arrays: Iterable[Any], index: int) -> int | None:
    """The caller's stream for these arrays on one card: PyTorch's current one, if all are its.

    Other libraries do not tell theirs. Then launch on stream 0, and wait for the kernel's end.
    """
    given = list(arrays)
    if not given or not all(map(is_tensor, given)):
        return None
    return torch_stream(index)


def torch_stream(index: int) -> int:
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(index))


def tensor_of(name: str, value: Any, stream: int | None = None) -> Tensor:
    """The argument `name`, for which `card_index` gives a number.

    Work on `stream` will see what its library has queued so far. PyTorch's tensors are taken to be
    ready on any stream that is given, as its own operators take them.
    """
    if is_tensor(value) and stream is not None:
        if value.layout is not sys.modules["torch"].strided or value.is_conj() or value.is_neg():
            raise Error(f"error: argument '{name}' must be a plain, dense tensor")
        shape, dtype = tuple(value.shape), torch_dtype(value.dtype)
        return Tensor(
            value.data_ptr(), shape, value.stride(), dtype, value.get_device(), True, value
        )
    try:
        return _imported(value.detach() if is_tensor(value) else value, stream or _DL_LEGACY_STREAM)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"error: argument '{name}' cannot be used as a CUDA array: {error}") from None


def _imported(value: Any, stream: int) -> Tensor:
    """The capsule is kept unconsumed, so it frees the export when the `Tensor` goes."""
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # DLPack before 1.0.
        capsule = value.__dlpack__(stream=stream)
    try:
        start = capsule_pointer(capsule, b"dltensor_versioned") + 32
        writeable = not _numbers(start - 8, 1)[0] & _DL_READ_ONLY
    except ValueError:
        start, writeable = capsule_pointer(capsule, b"dltensor"), True
    fields = _DL_TENSOR.unpack(string_at(start, _DL_TENSOR.size))
    data, _, index, rank, code, bits, lanes, extents, steps, offset = fields
    shape = _numbers(extents, rank)
    strides = _numbers(steps, rank) if steps else _dense(shape)
    dtype = _dlpack_dtype(code, bits * lanes)
    return Tensor(data + offset, shape, strides, dtype, index, writeable, capsule)


def _numbers(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", string_at(address, 8 * count)) if count else ()


@cache
def _dlpack_dtype(code: int, bits: int) -> np.dtype[Any]:
    if bits % 8:
        raise ValueError(f"its elements have {bits} bits")
    narrow = {number: name for name, number in NARROW_FLOATS.items()}
    kinds = {5: "c"} | {number: kind for kind, number in DL_KINDS.items()}
    return dtype_named(narrow.get(code) or f"{kinds.get(code, 'V')}{bits // 8}")


@cache
def torch_dtype(dtype: Any) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    return dtype_named(
        name if name in NARROW_FLOATS or name in np.sctypeDict else f"V{dtype.itemsize}"
    )


def _dense(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
