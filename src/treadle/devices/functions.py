"""Calling a `func.def` from Python, through the kernel that `specialize_function` makes of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.ir.core import Value
from treadle.loom.arguments import array
from treadle.loom.numbers import dtype_of
from treadle.loom.types import Scalar, Shaped, element_of, length_of
from treadle.support.errors import Error
from treadle.support.wording import counted


def with_results(
    name: str, launch: Callable[..., None], parameters: Sequence[Value], results: Sequence[Any]
) -> Callable[..., tuple[Any, ...]]:
    outputs = [
        (() if isinstance(type, Scalar) else type.shape, dtype_of(element_of(type)))
        for type in results
    ]
    vectors = [
        (at, parameter)
        for at, parameter in enumerate(parameters)
        if isinstance(parameter.type, Shaped) and parameter.type.form == "vector"
    ]

    def call(*arguments: Any) -> tuple[Any, ...]:
        if len(arguments) != len(parameters):
            names = ", ".join(str(parameter.name) for parameter in parameters)
            wanted = counted(len(parameters), "argument")
            raise Error(f"error: {name} takes {wanted} ({names}), but got {len(arguments)}")
        for at, parameter in vectors:
            _check_vector(parameter, arguments[at])
        buffers = [np.zeros(shape or 1, dtype) for shape, dtype in outputs]
        launch(*arguments, *buffers)
        return tuple(
            buffer if shape else buffer.item()
            for buffer, (shape, _) in zip(buffers, outputs, strict=True)
        )

    return call


def _check_vector(parameter: Value, value: Any) -> None:
    """A vector travels as bytes, so an array of other numbers would be misread."""
    given = array(str(parameter.name), value)
    dtype, length = dtype_of(parameter.type.element), length_of(parameter.type)
    if given.size != length or given.dtype.name.removeprefix("u") != dtype.name:
        raise Error(
            f"error: argument '{parameter.name}' is a {parameter.type}, so it must be an array of "
            f"{length} {dtype}, but got {given.size} {given.dtype}"
        )
