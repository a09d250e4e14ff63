"""The sizes and layouts that a kernel is tried on."""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping, Sequence
from itertools import cycle
from math import prod
from typing import Any, NamedTuple

from numpy.typing import NDArray

from treadle.intent.interface.binding import Signature, allocate, numpy_dtype
from treadle.intent.kir.ops import Parameter
from treadle.support.errors import Error

Sizes = dict[str, int]

LAYOUTS = ("row-major", "column-major", "strided", "reversed", "unaligned")
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_SMALL, _MIDDLING, _LONG = (7, 5, 3, 11, 2), (37, 67, 19, 33, 17), 1031
_MOST_POINTS = 100_000  # The product of the dimensions, which is what the interpreter may visit.
_BENCHMARK_BITS = 20


class Sample(NamedTuple):
    sizes: Sizes
    layout: str = LAYOUTS[0]


class Shapes:
    """`given` has numbers, or expressions in other dimensions. The rest are free."""

    def __init__(self, signature: Signature, given: Mapping[str, str]) -> None:
        self._signature = signature
        names = signature.dimensions
        for name in given:
            if name not in names:
                known = ", ".join(names) or "none"
                raise Error(f"error: {signature.name} has no dimension {name}; it has {known}")
        # The offsets of G groups are commonly said to number G1.
        guessed = {
            name: f"{name[:-1]}+1" for name in names if name[-1] == "1" and name[:-1] in names
        }
        self._rules = {**guessed, **given}
        for name in guessed.keys() & given.keys():
            if given[name].isdigit():
                self._rules.setdefault(name[:-1], f"{name}-1")
        self._free = [name for name in names if name not in self._rules]

    def awkward(self) -> list[Sample]:
        free = self._free
        small = dict(zip(free, cycle(_SMALL)))
        middling = dict(zip(free, cycle(_MIDDLING)))
        for name in free:
            if prod(middling.values()) > _MOST_POINTS:
                middling[name] = small[name]
        choices = [middling, small, *(dict.fromkeys(free, size) for size in (1, 0))]
        choices += [dict.fromkeys(free, 16)] * (16 ** len(free) <= _MOST_POINTS)
        choices += [{**small, name: size} for name in free for size in (0, 1, _LONG)]
        found = [*dict.fromkeys(tuple(self._complete(sizes).items()) for sizes in choices)]
        valid = [dict(sizes) for sizes in found if all(size >= 0 for _, size in sizes)]
        first = valid[0] if valid else self._checked(dict(found[0]))
        return [*map(Sample, valid), *(Sample(first, layout) for layout in LAYOUTS[1:])]

    def typical(self) -> Sample:
        """Equal sizes that give the largest argument about a million elements."""
        shapes = [parameter.shape for parameter in self._signature.parameters]
        rank = max(
            (sum(isinstance(extent, str) for extent in shape) for shape in shapes), default=0
        )
        size = 1 << _BENCHMARK_BITS // max(rank, 1)
        return Sample(self._checked(self._complete(dict.fromkeys(self._free, size))))

    def _checked(self, sizes: Sizes) -> Sizes:
        for name, size in sizes.items():
            if size < 0:
                raise Error(f"error: the dimension {name} cannot be {size}")
        return sizes

    def _complete(self, free: Sizes) -> Sizes:
        return {name: self._size(name, free, ()) for name in self._signature.dimensions}

    def _size(self, name: str, free: Sizes, pending: tuple[str, ...]) -> int:
        def value(node: ast.expr) -> int:
            if isinstance(node, ast.Constant) and type(node.value) is int:
                return node.value
            if isinstance(node, ast.Name) and node.id in {*free, *self._rules} - {*pending, name}:
                return self._size(node.id, free, (*pending, name))
            if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
                return int(_OPERATORS[type(node.op)](value(node.left), value(node.right)))
            raise SyntaxError

        try:
            return (
                free[name]
                if name in free
                else value(ast.parse(self._rules[name], mode="eval").body)
            )
        except ZeroDivisionError:
            return -1
        except SyntaxError:
            raise Error(
                f"error: the dimension {name} must be a whole number, or other dimensions joined "
                f"by + - * //, but got '{self._rules[name]}'"
            ) from None


def laid_out(
    parameter: Parameter, shape: Sequence[int], layout: str, aligned: bool
) -> NDArray[Any]:
    """An array with unset elements. Declared strides, and a need for alignment, come first."""
    if parameter.strides or not shape or (aligned and layout == "unaligned"):
        return allocate(parameter, shape)
    if layout == "column-major":
        return allocate(parameter, shape[::-1]).T
    if layout == "strided":
        return allocate(parameter, [*shape[:-1], shape[-1] * 2 + 1])[..., 1::2]
    if layout == "reversed":
        return allocate(parameter, shape)[(slice(None, None, -1),) * len(shape)]
    if layout == "unaligned":
        dtype = numpy_dtype(parameter)
        memory = allocate(Parameter(parameter.name, "u8"), [prod(shape) * dtype.itemsize + 1])
        return memory[1:].view(dtype).reshape(shape)
    return allocate(parameter, shape)
