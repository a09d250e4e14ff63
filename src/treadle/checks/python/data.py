"""Arguments for a kernel: those that the user gave, and made-up ones for the rest.

Nothing says which integers a kernel takes as indices, offsets or plain data, so there are several
recipes, to be tried in order until the kernel accepts one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.checks import npy
from treadle.checks.python.shapes import Sample, laid_out
from treadle.checks.tensors import require_memory
from treadle.intent.interface import trials
from treadle.intent.interface.binding import Signature, allocate, integer_range, number, shape_text
from treadle.intent.kir.ops import Parameter
from treadle.support.errors import Error

_RECIPES = ("any", "indices", "offsets", "distinct", "ones", "zeros")
_FLOAT = 0.375


class Data:
    """`given` has for some inputs a number or the path of a `.npy` file. Files fix `sizes`."""

    def __init__(self, signature: Signature, given: Mapping[str, Any]) -> None:
        self._signature = signature
        self._given = dict(signature.defaults)
        self.sizes: dict[str, int] = {}
        inputs = {parameter.name: parameter for parameter in signature.inputs}
        for name, value in given.items():
            if name not in inputs:
                known = ", ".join(inputs) or "none"
                raise Error(f"error: {signature.name} has no input '{name}'; it has {known}")
            parameter = inputs[name]
            if parameter.access and isinstance(value, str):
                self._given[name] = self._load(parameter, value)
            else:
                self._given[name] = number(parameter, value)
        made_up = [parameter for parameter in signature.inputs if parameter.name not in self._given]
        self.integers = [p.name for p in made_up if integer_range(p) and p.dtype != "bool"]

    def attempts(self, sample: Sample) -> Iterator[list[Any]]:
        """Each try's arguments, with poison in the outputs."""
        for recipe in _RECIPES if self.integers else ("any", "ones"):
            yield self.make(sample, recipe)

    def make(self, sample: Sample, recipe: str) -> list[Any]:
        signature, random = self._signature, np.random.default_rng(list(sample.sizes.values()))
        shapes = [signature.shape(parameter, sample.sizes) for parameter in signature.parameters]
        require_memory(sum(map(prod, shapes)) * 8, "the arguments")
        declared = [
            n for p in signature.parameters for n in p.shape if isinstance(n, int) and n > 4
        ]
        bound = max(min([*sample.sizes.values(), *declared], default=1), 1)
        arguments = []
        for parameter, shape in zip(signature.parameters, shapes, strict=True):
            value = self._given.get(parameter.name)
            if parameter.access is None:
                arguments.append(_scalar(parameter, recipe) if value is None else value)
                continue
            array = laid_out(parameter, shape, sample.layout, parameter.name in signature.atomic)
            if parameter.access == "out":
                trials.poison(array)
            else:
                array[...] = _values(array, recipe, bound, random) if value is None else value
            arguments.append(array)
        return arguments

    def _load(self, parameter: Parameter, path: str) -> NDArray[Any]:
        try:
            shape = npy.mapped(path).shape
            array = allocate(parameter._replace(strides=None), shape)
            npy.read(path, array)
        except Error as error:
            raise Error(f"error: argument '{parameter.name}': {error}") from None
        wanted = [
            self.sizes.setdefault(extent, size) if isinstance(extent, str) else extent
            for extent, size in zip(parameter.shape, shape, strict=False)
        ]
        if len(shape) != len(parameter.shape) or tuple(wanted) != shape:
            raise Error(
                f"error: argument '{parameter.name}' must have the shape "
                f"{shape_text([self.sizes.get(str(n), n) for n in parameter.shape])}, "
                f"but {path} holds {shape}"
            )
        return array


def _scalar(parameter: Parameter, recipe: str) -> int | float:
    limits = integer_range(parameter)
    return {"any": min(3, limits[1]), "zeros": 0}.get(recipe, 1) if limits else _FLOAT


def _values(array: NDArray[Any], recipe: str, bound: int, random: np.random.Generator) -> Any:
    """`bound` is the least extent of any axis, so an index below it is valid for all."""
    if array.dtype.kind == "b":
        return random.random(array.shape) < 0.5
    if array.dtype.kind not in "iu":
        dtype = np.float64 if array.itemsize > 4 else np.float32
        draw = random.random if recipe == "ones" else random.standard_normal
        return draw(array.shape, dtype)
    limits = np.iinfo(array.dtype)
    if recipe == "any" and array.itemsize == 1:
        return random.integers(limits.min, limits.max + 1, array.shape)
    if recipe in ("ones", "zeros"):
        return int(recipe == "ones")
    if recipe == "distinct":
        return random.permutation(array.size).reshape(array.shape)
    values = random.integers(0, min(bound, limits.max + 1), array.shape)
    return np.sort(values) if recipe == "offsets" and array.ndim else values
