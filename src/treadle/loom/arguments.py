"""Python values as kernel arguments. Every check happens before anything is written."""

from __future__ import annotations

import ctypes
import reprlib
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.loom.effects import viewed_elements, written_buffers
from treadle.loom.kernel import Kernel
from treadle.loom.numbers import dtype_of
from treadle.loom.types import BUFFER, I1, I8, OFFSET, Scalar
from treadle.support.errors import Error, Unsupported
from treadle.support.wording import counted

# DLPack's type codes, by NumPy's kind and for the floats that only ml_dtypes has.
DL_KINDS = {"i": 0, "u": 1, "f": 2, "b": 6}
NARROW_FLOATS = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


class Parameter(NamedTuple):
    """One argument of a call. `type` is None for an array; `written` says it may change.

    `elements` are the types through which the kernel views an array.
    """

    name: str
    type: Scalar | None
    written: bool = False
    elements: tuple[Scalar, ...] = ()


def parameters_of(kernel: Kernel) -> list[Parameter]:
    """The workload, then the launch arguments."""
    written = [False] * len(kernel.host.args) + written_buffers(kernel)
    elements = [()] * len(kernel.host.args) + viewed_elements(kernel)
    found = []
    for at, value in enumerate([*kernel.host.args, *kernel.body.args]):
        if value.type != BUFFER and not isinstance(value.type, Scalar):
            raise Unsupported(f"a kernel argument of type {value.type}", kernel.op.span)
        type = None if value.type == BUFFER else value.type
        found.append(Parameter(value.name or str(at), type, written[at], elements[at]))
    return found


def check_count(
    kernel: str, parameters: Sequence[Parameter], values: Sequence[Any], keywords: Collection[str]
) -> None:
    if keywords:
        raise Error(f"error: {kernel} takes its arguments by position, but got {min(keywords)}=")
    if len(values) != len(parameters):
        names = ", ".join(parameter.name for parameter in parameters)
        wanted = counted(len(parameters), "argument")
        raise Error(f"error: {kernel} takes {wanted} ({names}), but got {len(values)}")


@contextmanager
def bind(
    kernel: str,
    parameters: Sequence[Parameter],
    values: Sequence[Any],
    keywords: Collection[str] = (),
) -> Iterator[list[Any]]:
    """The checked arguments of one call: numbers as `scalar` gives them, arrays as flat bytes.

    An array that is not row-major in this machine's byte order is replaced by a copy that is. If
    the kernel may write it, it is copied back when the block ends, also by an exception.
    """
    check_count(kernel, parameters, values, keywords)
    bound: list[Any] = []
    buffers: dict[Any, NDArray[Any]] = {}
    written: dict[Any, tuple[str, NDArray[Any]]] = {}
    for parameter, value in zip(parameters, values, strict=True):
        if parameter.type is not None:
            bound.append(scalar(parameter.name, parameter.type, value))
            continue
        given = array(parameter.name, value, parameter.written)
        if not suits(given.dtype, parameter.elements):
            raise wrong_dtype(kernel, parameter, given.dtype)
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
    for parameter, value in zip(parameters, values, strict=True):
        if parameter.written:
            mark_written(value)
    try:
        yield bound
    finally:
        for view, (_, given) in written.items():
            if buffers[view] is not given:
                given[...] = buffers[view]


@lru_cache(maxsize=256)
def suits(dtype: np.dtype[Any], elements: tuple[Scalar, ...]) -> bool:
    """Whether views of these element types read an array as what it is, or it is raw bits."""
    if not elements or I8 in elements:
        return True
    if dtype.kind == "u":
        return dtype.itemsize in (1, *(element.bytes for element in elements))
    if dtype.kind == "c":
        dtype = np.finfo(dtype).dtype
    if dtype.type in (np.void, np.record, np.bytes_):
        return True
    wanted = [dtype_of(element).name for element in elements]
    return dtype.name in wanted or (dtype.name == "int8" and I1 in elements)


def wrong_dtype(kernel: str, parameter: Parameter, dtype: np.dtype[Any]) -> Error:
    types = " and ".join(map(str, parameter.elements))
    wanted = " or ".join(dict.fromkeys(dtype_of(element).name for element in parameter.elements))
    return Error(
        f"error: argument '{parameter.name}' has dtype {dtype.name}, but {kernel} views it as "
        f"{types}, so it must be {wanted}; to pass its raw bytes, view it as uint8"
    )


def integer_range(type: Scalar) -> tuple[int, int]:
    """The least and greatest argument of an integer type, which may be read as signed or not."""
    if type is OFFSET:
        return 0, 2**63 - 1
    return -(1 << type.bits - 1), (1 << type.bits) - 1


def plain_number(value: Any) -> Any:
    """A NumPy scalar as Python's own, and anything else as it is."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 and value.dtype.kind != "m":
        return float(value) if value.dtype == np.longdouble else value.item()
    return value


def scalar(name: str, type: Scalar, value: Any) -> int | float:
    """A `float`, not yet rounded to `type`, or the signed `int` with the bits; 0 or 1 for `i1`."""
    number = plain_number(value)
    if type.family == "float":
        if isinstance(number, float) or (
            isinstance(number, int) and abs(number) <= sys.float_info.max
        ):
            return float(number)
        raise wrong_argument(name, f"a number ({type})", value)
    least, greatest = integer_range(type)
    if not isinstance(number, int) or not least <= number <= greatest:
        raise wrong_argument(name, f"an integer from {least} to {greatest} ({type})", value)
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
        raise wrong_argument(name, "an array", value)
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
    if is_tensor(value):
        return _tensor_view(value.detach())
    if not hasattr(value, "__dlpack__"):
        with suppress(TypeError):
            return np.asarray(memoryview(value))
        return None
    export = _Export(value)
    view = np.from_dlpack(export)
    return view.view(dtype_named(export.dtype)) if export.dtype else view


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def mark_written(value: Any) -> None:
    """Tells autograd, if the value is a tensor, that what it has saved of it is stale."""
    if is_tensor(value):
        sys.modules["torch"].autograd.graph.increment_version(value)


def dtype_named(name: str) -> np.dtype[Any]:
    """One of NumPy's dtypes or of `NARROW_FLOATS`."""
    if name not in NARROW_FLOATS:
        return np.dtype(name)
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def _tensor_view(tensor: Any) -> NDArray[Any]:
    torch, name = sys.modules["torch"], str(tensor.dtype).removeprefix("torch.")
    if tensor.is_floating_point() and tensor.element_size() <= 2:
        bits = _tensor_view(tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8))
        known = name in NARROW_FLOATS or name == "float16"
        return bits.view(dtype_named(name) if known else f"V{bits.itemsize}")
    return np.asarray(tensor.numpy())


class _Export:
    """A DLPack export in which floats that NumPy lacks pass as unsigned integers of `dtype`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.dtype: str | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.value.__dlpack__(**options)
        name = _capsule_name(capsule)
        tensor = capsule_pointer(capsule, name) + 32 * (name == b"dltensor_versioned")
        code = ctypes.c_uint8.from_address(tensor + 20)
        self.dtype = next(
            (name for name in NARROW_FLOATS if NARROW_FLOATS[name] == code.value), None
        )
        if self.dtype:
            code.value = DL_KINDS["u"]
        return capsule


def _is_flat(view: NDArray[Any]) -> bool:
    return view.flags.c_contiguous and view.dtype.isnative


def _native(view: NDArray[Any]) -> np.dtype[Any]:
    return view.dtype if view.dtype.isnative else view.dtype.newbyteorder("=")


def wrong_argument(name: str, wanted: str, value: Any) -> Error:
    if isinstance(value, int) and value.bit_length() > 128:
        found = f"an integer of {value.bit_length()} bits"
    elif getattr(value, "ndim", 0):
        found = f"an array of shape {tuple(value.shape)}"
    else:
        found = f"{reprlib.repr(value)} ({type(value).__name__})"
    return Error(f"error: argument '{name}' must be {wanted}, but got {found}")
