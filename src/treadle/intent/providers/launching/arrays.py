"""Arrays on a GPU, in the form that the checks of a call take: NumPy's, with no elements here."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from treadle.cuda.driver import stream_for, tensor_of
from treadle.intent.interface import tensors
from treadle.intent.interface.binding import Memory, Reader, numpy_dtype, output_strides
from treadle.intent.interface.tensors import ROCM, Place, place_of
from treadle.intent.kir.ops import Parameter
from treadle.loom.arguments import is_tensor
from treadle.support.errors import Error


class Remote(np.ndarray[Any, Any]):
    """It has an address, a shape and strides, and must never be read or written.

    `origin` is the caller's array, and `owner` keeps its memory.
    """

    place: Place
    origin: Any
    owner: Any

    def __array_finalize__(self, source: Any) -> None:
        vars(self).update(getattr(source, "__dict__", ()))

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on a GPU>"

    __str__ = __repr__


def remote(
    address: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]
) -> Remote:
    """`strides` count elements."""
    interface = {
        "version": 3,
        "data": (address or 256, False),  # An empty array's may be null, which NumPy refuses.
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.itemsize for stride in strides),
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype, Remote)


def callers_stream(views: Iterable[Any]) -> int | None:
    """For the checked views of a call. None if they are on the host."""
    arrays = [view for view in views if isinstance(view, Remote)]
    return stream_for([each.origin for each in arrays], arrays[0].place.number) if arrays else None


class Anywhere(Memory):
    """Takes the arrays of one call from the host, or from one GPU."""

    def reader(self, arrays: Mapping[str, Any]) -> Reader:
        places = {name: place_of(value) for name, value in arrays.items()}
        first, place = next((pair for pair in places.items() if pair[1]), ("", None))
        if place is None:
            return super().reader(arrays)
        for name, other in places.items():
            if other != place:
                where = f"is on {other}" if other else "is not"
                raise Error(f"error: argument '{first}' is on {place}, but '{name}' {where}")
        return partial(_read, place, stream_for(arrays.values(), place.number))

    def output(self, parameter: Parameter, shape: Sequence[int], inputs: Sequence[Any]) -> Any:
        like = next(filter(place_of, inputs), None)
        if like is None:
            return super().output(parameter, shape, inputs)
        dtype = numpy_dtype(parameter)
        if is_tensor(like):
            strides = tensors.checked_strides(output_strides(parameter, shape))
            wanted = getattr(sys.modules["torch"], dtype.name)
            return like.new_empty_strided(shape, strides, dtype=wanted)
        if not hasattr(like, "__array_namespace__") or parameter.strides:
            raise Error(
                f"error: '{parameter.name}' cannot be allocated like a {type(like).__name__} on a "
                "GPU; pass the output in a plain call"
            )
        return like.__array_namespace__().empty(tuple(shape), dtype=dtype, device=like.device)

    def held(self, value: Any, argument: Any) -> Any:
        return value if isinstance(argument, Remote) else super().held(value, argument)


def _read(place: Place, stream: int | None, name: str, value: Any, written: bool) -> Remote:
    is_exported = place.kind == ROCM and stream is None
    found = tensor_of(name, _OnRocm(value) if is_exported else value, stream)
    if written and not found.writeable:
        raise Error(f"error: argument '{name}' is read-only, but the kernel may write it")
    view = remote(found.address, found.shape, found.strides, found.dtype)
    view.place, view.origin, view.owner = place, value, found.owner
    return view


class _OnRocm:
    """DLPack calls the default stream 1 on CUDA, and 0 on ROCm."""

    def __init__(self, value: Any) -> None:
        self._value = value.detach() if is_tensor(value) else value

    def __dlpack__(self, **options: Any) -> Any:
        return self._value.__dlpack__(**options | {"stream": 0})
