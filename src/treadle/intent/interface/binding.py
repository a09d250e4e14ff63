"""The arguments of a Python kernel, checked against its parameters. Nothing is ever copied.

The native boundary accepts a subset of what this accepts, and leaves every refusal to it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.intent.interface import tensors
from treadle.intent.kir.ops import Parameter
from treadle.ir.core import Op
from treadle.loom.arguments import (
    array,
    dtype_named,
    is_tensor,
    plain_number,
    scalar,
    wrong_argument,
)
from treadle.loom.types import SCALARS
from treadle.support.errors import Error

_NUMPY_NAMES = {
    "bool": "bool",
    "index": "int64",
    "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_ALIGNMENT = 64
_EFFORT = 1 << 20  # Of NumPy's search for a shared byte, which can take exponential time.


def numpy_dtype(parameter: Parameter) -> np.dtype[Any]:
    return dtype_named(_NUMPY_NAMES[parameter.dtype])


def integer_range(parameter: Parameter) -> tuple[int, int] | None:
    """The least and greatest value of an integer or `bool` parameter."""
    dtype = numpy_dtype(parameter)
    if dtype.kind == "b":
        return 0, 1
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else None


def is_written(parameter: Parameter) -> bool:
    return parameter.access in ("out", "inout")


def shape_text(shape: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


def number(parameter: Parameter, value: Any) -> int | float:
    if is_tensor(value) and value.ndim == 0:
        tensors.refuse_gradient(parameter.name, value)
        value = array(parameter.name, value)
    limits, plain = integer_range(parameter), plain_number(value)
    if limits is None:
        return scalar(parameter.name, SCALARS.get(parameter.dtype, SCALARS["f64"]), value)
    if not isinstance(plain, int) or not limits[0] <= plain <= limits[1]:
        wanted = f"an integer from {limits[0]} to {limits[1]} ({parameter.dtype})"
        raise wrong_argument(parameter.name, "a bool" if limits[1] == 1 else wanted, value)
    return int(plain)


class Bound(NamedTuple):
    """A checked call. `arguments` has Python numbers and NumPy arrays."""

    dimensions: list[int]
    arguments: list[Any]


Reader = Callable[[str, Any, bool], NDArray[Any]]  # Takes a name, a value and if it is written.


class Memory:
    """Where the arrays of a call may be. This is the host's."""

    def reader(self, arrays: Mapping[str, Any]) -> Reader:
        return array

    def output(self, parameter: Parameter, shape: Sequence[int], inputs: Sequence[Any]) -> Any:
        """It is a tensor if any input is one."""
        made = allocate(parameter, shape)
        return tensors.from_array(made) if any(map(is_tensor, inputs)) else made

    def held(self, value: Any, argument: Any) -> Any:
        """What a prepared call keeps. A tensor's memory can move, so it is looked at each time."""
        return value if is_tensor(value) else argument


class Signature:
    """The parameters of a kernel's call. `defaults` are those of its scalars."""

    def __init__(self, name: str, kernel: Op, defaults: Mapping[str, Any]) -> None:
        self.name = name
        self.parameters: Sequence[Parameter] = kernel["parameters"]
        self.dimensions: Sequence[str] = kernel["dimensions"]
        self.defaults = defaults
        self.memory = Memory()
        self.inputs = [parameter for parameter in self.parameters if parameter.access != "out"]
        self.outputs = [parameter for parameter in self.parameters if parameter.access == "out"]
        fixed = {extent for parameter in self.inputs for extent in parameter.shape}
        self.unfixed = [name for name in self.dimensions if name not in fixed]
        views = dict(zip(kernel.regions[0].entry.args[::-1], self.parameters[::-1], strict=False))
        targets = [op["target"] for op in kernel.walk() if op.name == "kir.atomic"]
        self.atomic = {views[target].name for target in targets if target in views}

    def arrange(
        self, values: Sequence[Any], named: Mapping[str, Any], method: str = ""
    ) -> tuple[Any, ...]:
        """The arguments in order: all for a call, and all but the outputs for a `method`."""
        names = [parameter.name for parameter in (self.inputs if method else self.parameters)]
        rest = names[len(values) :]
        stray = [name for name in named if name not in rest]
        missing = [name for name in rest if name not in named and name not in self.defaults]
        if len(values) > len(names):
            problem = f"got {len(values)}"
        elif stray:
            problem = f"got '{stray[0]}'" + " twice" * (stray[0] in names)
        elif missing:
            problem = f"'{missing[0]}' is missing"
            if not method and set(missing) <= {output.name for output in self.outputs}:
                problem += f"; {self.name}.run allocates the outputs"
        else:
            return (*values, *(named[n] if n in named else self.defaults[n] for n in rest))
        wanted = f"{len(names)} argument{'s' * (len(names) != 1)} ({', '.join(names)})"
        raise Error(f"error: {self.name}{method} takes {wanted}, but {problem}")

    def bind(self, values: Sequence[Any]) -> Bound:
        arguments, sizes = self._take_all(self.parameters, values)
        views = [pair for pair in zip(self.parameters, arguments, strict=True) if pair[0].access]
        for (first, one), (second, other) in combinations(views, 2):
            if (first.noalias or second.noalias) and share_memory(one, other):
                raise Error(
                    f"error: arguments '{first.name}' and '{second.name}' overlap, "
                    f"but '{(first if first.noalias else second).name}' is declared noalias"
                )
        return Bound([sizes[name] for name in self.dimensions], arguments)

    def complete(self, inputs: Sequence[Any], outputs: Sequence[Any] | None = None) -> list[Any]:
        """The values of a whole call, with new outputs if none are given."""
        if outputs is None:
            _, sizes = self._take_all(self.inputs, inputs)
            outputs = [self.memory.output(x, self.shape(x, sizes), inputs) for x in self.outputs]
        elif len(outputs) != len(self.outputs):
            names = ", ".join(output.name for output in self.outputs) or "none"
            raise Error(f"error: the outputs of {self.name} are {names}, but got {len(outputs)}")
        sources = iter(inputs), iter(outputs)
        return [next(sources[parameter.access == "out"]) for parameter in self.parameters]

    def results(self, values: Sequence[Any]) -> Any:
        """None, the one output among a call's values, or a tuple of them."""
        found = [v for p, v in zip(self.parameters, values, strict=True) if p.access == "out"]
        return tuple(found) if len(found) > 1 else next(iter(found), None)

    def shape(self, output: Parameter, sizes: Mapping[str, Any]) -> list[Any]:
        for extent in output.shape:
            if isinstance(extent, str) and extent not in sizes:
                raise Error(
                    f"error: {self.name} cannot allocate '{output.name}', because no input fixes "
                    f"its dimension {extent}; pass the output in a plain call"
                )
        return [sizes[extent] if isinstance(extent, str) else extent for extent in output.shape]

    def _take_all(
        self, parameters: Sequence[Parameter], values: Sequence[Any]
    ) -> tuple[list[Any], dict[str, int]]:
        extents: dict[str, tuple[int, str]] = {}
        pairs = list(zip(parameters, values, strict=True))
        read = self.memory.reader({each.name: value for each, value in pairs if each.access})
        arguments = [self._take(parameter, value, extents, read) for parameter, value in pairs]
        return arguments, {name: size for name, (size, _) in extents.items()}

    def _take(
        self, parameter: Parameter, value: Any, extents: dict[str, tuple[int, str]], read: Reader
    ) -> Any:
        if parameter.access is None:
            return number(parameter, value)
        tensors.refuse_gradient(parameter.name, value)
        view = read(parameter.name, value, is_written(parameter))
        dtype = numpy_dtype(parameter)
        aligned = parameter.name in self.atomic
        if fault := _fault(parameter, view, dtype, extents) or _layout_fault(
            parameter, view, aligned
        ):
            raise Error(f"error: argument '{parameter.name}' {fault}")
        return view.view(dtype)  # C's `long` and `long long` are equal dtypes, but not the same.


def _fault(
    parameter: Parameter,
    view: NDArray[Any],
    dtype: np.dtype[Any],
    extents: dict[str, tuple[int, str]],
) -> str | None:
    if not view.dtype.isnative:
        return f"must be in this machine's byte order, but its dtype is {view.dtype.str}"
    if view.dtype != dtype:
        return f"must have the dtype {dtype} ({parameter.dtype}), but got {view.dtype}"
    pairs = list(zip(parameter.shape, view.shape, strict=False))
    shapes = f"must have the shape {shape_text(parameter.shape)}{{}}, but got {view.shape}"
    if view.ndim != len(parameter.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        return shapes.format("")
    for name, extent in pairs:
        if isinstance(name, str):
            wanted, source = extents.setdefault(name, (extent, parameter.name))
            if wanted != extent:
                return shapes.format(f" with {name} = {wanted}, as in '{source}'")
    return None


def _layout_fault(parameter: Parameter, view: NDArray[Any], aligned: bool) -> str | None:
    if not view.size:
        return None
    for axis, wanted in enumerate(parameter.strides or ()):
        found = view.strides[axis] / view.itemsize
        if wanted is not None and view.shape[axis] > 1 and found != wanted:
            return f"must have the stride {wanted} along axis {axis}, but got {found:.16g}"
    if is_written(parameter) and _overlaps_itself(view):
        return f"is written, but its elements overlap (shape {view.shape}, strides {view.strides})"
    if aligned and not view.flags.aligned:
        return f"must be aligned to {view.itemsize} bytes for atomic operations, but is not"
    return None


def _overlaps_itself(view: NDArray[Any]) -> bool:
    """Elements that overlap still do when moved so that, where they first differ, one is at 0."""
    rests = [view[(0,) * axis] for axis in range(0 if view.flags.forc else view.ndim)]
    return any(share_memory(rest[:1], rest[1:]) for rest in rests)


def share_memory(first: NDArray[Any], second: NDArray[Any]) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def output_strides(parameter: Parameter, shape: Sequence[Any]) -> list[Any]:
    """The declared strides, and otherwise those of row-major order."""
    strides: list[Any] = list(parameter.strides or [None] * len(shape))
    length = 1 + sum(abs(step or 0) * max(n - 1, 0) for step, n in zip(strides, shape, strict=True))
    for axis in reversed(range(len(shape))):
        if strides[axis] is None:
            strides[axis], length = length, length * max(shape[axis], 1)
    return strides


def allocate(parameter: Parameter, shape: Sequence[int]) -> NDArray[Any]:
    """An array with unset elements, the first of which is aligned."""
    dtype = numpy_dtype(parameter)
    strides = [step * dtype.itemsize for step in output_strides(parameter, shape)]
    spans = [step * (n - 1) for step, n in zip(strides, shape, strict=True) if prod(shape)]
    before = -sum(min(span, 0) for span in spans)
    try:
        memory = np.empty(sum(map(abs, spans)) + dtype.itemsize + _ALIGNMENT, np.uint8)
        start = before + -(memory.ctypes.data + before) % _ALIGNMENT
        return np.ndarray(shape, dtype, memory, start, strides)
    except (MemoryError, ValueError, OverflowError):
        raise Error(f"error: no memory for '{parameter.name}', of shape {tuple(shape)}") from None
