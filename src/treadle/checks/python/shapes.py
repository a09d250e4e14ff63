"""The sizes and layouts that a kernel is tried on."""

from __future__ import annotations

import ast
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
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
_LARGEST_RATIO = 4  # Of an extent of an output to the longest of the inputs.


class Sample(NamedTuple):
    sizes: Sizes
    layout: str = LAYOUTS[0]


class Shapes:
    """`given` has numbers, or expressions in other dimensions. The rest are free.

    `accepts` says whether the kernel runs on some sizes, which shows how large its outputs must be.
    """

    def __init__(
        self,
        signature: Signature,
        given: Mapping[str, str],
        accepts: Callable[[Sample], bool] = lambda sample: True,
    ) -> None:
        self._signature = signature
        self._accepts = accepts
        names = signature.dimensions
        for name in given:
            if name not in names:
                known = ", ".join(names) or "none"
                raise Error(f"error: {signature.name} has no dimension {name}; it has {known}")
        # The offsets of G groups are commonly said to number G1 or G_PLUS_1.
        groups = {name: re.sub("(_PLUS_)?1$", "", name) for name in names}
        guessed = {name: f"{n}+1" for name, n in groups.items() if n != name and n in names}
        self._rules = {**guessed, **given}
        for name in guessed.keys() & given.keys():
            if given[name].isdigit():
                self._rules.setdefault(groups[name], f"{name}-1")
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
        fitted = [self._fitted(sizes) for sizes in choices]
        # A kernel that runs only when its output is empty must not pass.
        if fitted != choices and any(all(s.values()) and self._runs(s) for s in fitted):
            choices = fitted
        found = [*dict.fromkeys(tuple(self._complete(sizes).items()) for sizes in choices)]
        valid = [dict(sizes) for sizes in found if all(size >= 0 for _, size in sizes)]
        first = valid[0] if valid else self._checked(dict(found[0]))
        return [*map(Sample, valid), *(Sample(first, layout) for layout in LAYOUTS[1:])]

    def small(self) -> list[Sample]:
        """Two, since one may obey a relation by chance."""
        choices = [dict(zip(self._free, cycle(n + more for n in _SMALL))) for more in (0, 3)]
        return [Sample(self._checked(self._complete(sizes))) for sizes in choices]

    def typical(self) -> Sample:
        """Equal sizes that give the largest argument about a million elements."""
        shapes = [parameter.shape for parameter in self._signature.parameters]
        rank = max(
            (sum(isinstance(extent, str) for extent in shape) for shape in shapes), default=0
        )
        size = 1 << _BENCHMARK_BITS // max(rank, 1)
        fitted = self._fitted(dict.fromkeys(self._free, size))
        return Sample(self._checked(self._complete({n: fitted[n] or size for n in fitted})))

    def _fitted(self, free: Sizes) -> Sizes:
        """The sizes, with those that only outputs have moved to the limit that the kernel sets.

        A window's output is the largest that reads nothing out of bounds, and a concatenation's
        the smallest that writes nothing there.
        """
        loose = [name for name in free if name in self._signature.unfixed]
        if not loose:
            return free
        fixed = [name for name in free if name not in loose]
        most = _LARGEST_RATIO * (max(free.values()) + _LARGEST_RATIO)
        # A window is commonly declared after the image that it must fit in.
        falling = dict(zip(fixed, sorted(map(free.__getitem__, fixed), reverse=True), strict=True))
        for inputs, start in (free, 1), (falling, 1), (free, most), (free, 0):
            sizes = inputs | dict.fromkeys(loose, start)
            if self._runs(sizes):
                for name in loose:
                    sizes[name] = self._limit(sizes, name, most, free[name])
                return {name: sizes[name] for name in free}
        return free

    def _limit(self, sizes: Sizes, name: str, most: int, planned: int) -> int:
        """The greatest size that runs, or else the least, or `planned` if any will do."""

        def runs(size: int) -> bool:
            return self._runs(sizes | {name: size})

        if not runs(most):
            return bisect_left(range(most), True, sizes[name], key=lambda size: not runs(size)) - 1
        if runs(min(planned, 1)):
            return planned
        return bisect_left(range(most), True, key=runs)

    def _runs(self, free: Sizes) -> bool:
        sizes = self._complete(free)
        return min(sizes.values()) >= 0 and self._accepts(Sample(sizes))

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
