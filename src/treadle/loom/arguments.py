"""Python values as kernel arguments. Every check happens before anything is written."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.loom.types import I1, OFFSET, Scalar
from treadle.support.errors import Error


class Parameter(NamedTuple):
    """One argument of a call. `type` is None for an array; `written` says it may change."""

    name: str
    type: Scalar | None
    written: bool = False


@contextmanager
def bind(
    kernel: str, parameters: Sequence[Parameter], values: Sequence[Any]
) -> Iterator[list[Any]]:
    """The checked arguments of one call: numbers as `scalar` gives them, arrays as flat bytes.

    An array that is not row-major in this machine's byte order is replaced by a copy that is. If
    the kernel may write it, it is copied back when the block ends, also by an exception.
    """
    if len(values) != len(parameters):
        names = ", ".join(parameter.name for parameter in parameters)
        wanted = f"{len(parameters)} argument{'s' * (len(parameters) != 1)}"
        raise Error(f"error: {kernel} takes {wanted} ({names}), but got {len(values)}")
    bound: list[Any] = []
    buffers: dict[Any, NDArray[Any]] = {}
    written: dict[Any, tuple[str, NDArray[Any]]] = {}
    for parameter, value in zip(parameters, values, strict=True):
        if parameter.type is not None:
            bound.append(scalar(parameter.name, parameter.type, value))
            continue
        given = array(parameter.name, value, parameter.written)
        # Equal views share one copy, so that the kernel still sees them as one buffer.
        view = (
            len(bound)
            if _is_flat(given)
            else (given.ctypes.data, given.shape, given.strides, given.dtype)
        )
        if view not in buffers:
            buffers[view] = given if _is_flat(given) else given.astype(_native(given), order="C")
        if parameter.written:
            written[view] = parameter.name, given
        bound.append(np.frombuffer(buffers[view], np.uint8))
    for (name, first), (other, second) in combinations(written.values(), 2):
        if not (_is_flat(first) and _is_flat(second)) and np.shares_memory(first, second):
            raise Error(
                f"error: arguments '{name}' and '{other}' overlap and the kernel may write both, "
                "so they must be C-contiguous"
            )
    try:
        yield bound
    finally:
        for view, (_, given) in written.items():
            if buffers[view] is not given:
                given[...] = buffers[view]


def integer_range(type: Scalar) -> tuple[int, int]:
    """The least and greatest argument of an integer type, which may be read as signed or not."""
    if type is OFFSET:
        return 0, 2**63 - 1
    return -(1 << type.bits - 1), (1 << type.bits) - 1


def scalar(name: str, type: Scalar, value: Any) -> int | float:
    """A `float`, not yet rounded to `type`, or the signed `int` with the bits; 0 or 1 for `i1`."""
    number = value
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 and value.dtype.kind != "m":
        number = float(value) if value.dtype == np.longdouble else value.item()
    if type.family == "float":
        if isinstance(number, float) or (
            isinstance(number, int) and abs(number) <= sys.float_info.max
        ):
            return float(number)
        raise _wrong(name, f"a number ({type})", value)
    least, greatest = integer_range(type)
    if not isinstance(number, int) or not least <= number <= greatest:
        raise _wrong(name, f"an integer from {least} to {greatest} ({type})", value)
    if type is I1:
        return int(number) & 1
    return int(number) - (number >> type.bits - 1 > 0) * (1 << type.bits)


def array(name: str, value: Any, written: bool = False) -> NDArray[Any]:
    """A NumPy view of any array in this process's memory, with its shape and strides."""
    try:
        view = _view(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"error: argument '{name}' cannot be used as a CPU array: {error}") from None
    if view is None:
        raise _wrong(name, "an array", value)
    if view.dtype.hasobject:
        raise Error(f"error: argument '{name}' must hold numbers, but its dtype is {view.dtype}")
    if written and not view.flags.writeable:
        raise Error(f"error: argument '{name}' is read-only, but the kernel may write it")
    if written and view.size and 0 in view.squeeze().strides:
        raise Error(f"error: argument '{name}' is broadcast, but the kernel may write it")
    return view


def _view(value: Any) -> NDArray[Any] | None:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if isinstance(value, np.generic):
        return None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        tensor = value.detach()
        if tensor.is_floating_point() and tensor.element_size() <= 2:  # NumPy has no bfloat16.
            tensor = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8)
        return np.asarray(tensor.numpy())
    try:
        memory = memoryview(value)
    except TypeError:
        return np.from_dlpack(value) if hasattr(value, "__dlpack__") else None
    return np.asarray(memory)


def _is_flat(view: NDArray[Any]) -> bool:
    return view.flags.c_contiguous and view.dtype.isnative


def _native(view: NDArray[Any]) -> np.dtype[Any]:
    return view.dtype if view.dtype.isnative else view.dtype.newbyteorder("=")


def _wrong(name: str, wanted: str, value: Any) -> Error:
    if isinstance(value, int) and value.bit_length() > 128:
        found = f"an integer of {value.bit_length()} bits"
    elif getattr(value, "ndim", 0):
        found = f"an array of shape {tuple(value.shape)}"
    else:
        found = f"{reprlib.repr(value)} ({type(value).__name__})"
    return Error(f"error: argument '{name}' must be {wanted}, but got {found}")
