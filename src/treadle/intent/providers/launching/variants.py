"""What a call's arguments let code assume, and which assumption of some code they break."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import gcd, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.intent.gpu.ops import NARROW, Variant
from treadle.intent.interface.binding import (
    Bound,
    Signature,
    is_written,
    number,
    numpy_dtype,
    output_strides,
    share_memory,
)
from treadle.intent.providers.launching.arrays import Remote, remote
from treadle.intent.providers.launching.backend import VECTOR, Alignment
from treadle.support.errors import Error

_APART = 52  # Made-up addresses differ above this bit.

Views = Mapping[int, NDArray[Any]]


def views_of(bound: Bound) -> dict[int, NDArray[Any]]:
    return {at: x for at, x in enumerate(bound.arguments) if isinstance(x, np.ndarray)}


def strides_of(view: NDArray[Any], unit: int | None) -> list[int]:
    """In elements. One that no access multiplies is given a value that suits all code."""
    return [
        1 if axis == unit else stride // view.itemsize if extent > 1 and view.size else VECTOR
        for axis, (extent, stride) in enumerate(zip(view.shape, view.strides, strict=True))
    ]


def require_elements(signature: Signature, views: Views) -> None:
    """A GPU faults on an element that is not aligned. Copying from the host aligns a lone array."""
    for at, view in views.items():
        steps = [step for step, extent in zip(view.strides, view.shape, strict=True) if extent > 1]
        if view.ctypes.data % view.itemsize and (
            isinstance(view, Remote)
            or any(np.may_share_memory(view, views[other]) for other in views if other != at)
        ):
            steps.append(view.ctypes.data)
        if view.size and gcd(*steps) % view.itemsize:
            raise Error(
                f"error: argument '{signature.parameters[at].name}' must have its elements aligned "
                f"to {view.itemsize} bytes on a GPU, but does not"
            )


def assumptions_of(signature: Signature, bound: Bound) -> tuple[Variant, Alignment]:
    views = views_of(bound)
    units = [_unit(views[at]) if at in views else None for at in range(len(bound.arguments))]
    dense = tuple(at for at, view in views.items() if view.flags.c_contiguous)
    wide = any(map(_is_wide, views.values()))
    aligned = tuple(at for at, view in views.items() if _is_aligned(view, units[at]))
    # Only the extent of a contiguous axis decides whether a vector is masked as a whole.
    multiples = dict.fromkeys(signature.dimensions, 1)
    for at in aligned:
        axis, lanes = units[at] or 0, VECTOR // views[at].itemsize
        name = signature.parameters[at].shape[axis]
        if isinstance(name, str) and views[at].shape[axis] % lanes == 0:
            multiples[name] = max(multiples[name], lanes)
    variant = Variant(tuple(units), tuple(_overlaps(signature, views)), dense, wide)
    forward = tuple(at for at, view in views.items() if _is_forward(view))
    return variant, Alignment(aligned, tuple(multiples.values()), forward)


def made_up(signature: Signature, sizes: Mapping[str, int], scalars: Mapping[str, Any]) -> Bound:
    """A call on separate, aligned arrays that are row-major unless declared otherwise."""
    arguments: list[Any] = []
    for at, parameter in enumerate(signature.parameters):
        shape, dtype = signature.shape(parameter, sizes), numpy_dtype(parameter)
        if not parameter.access:
            arguments.append(number(parameter, scalars.get(parameter.name, 1)))
        elif prod(max(extent, 1) for extent in shape) >> _APART - 4:
            raise Error(f"error: no GPU has memory for '{parameter.name}', of shape {tuple(shape)}")
        else:
            arguments.append(
                remote(at + 1 << _APART, shape, output_strides(parameter, shape), dtype)
            )
    return Bound([sizes[name] for name in signature.dimensions], arguments)


def unmet(
    signature: Signature, bound: Bound, variant: Variant, alignment: Alignment
) -> Iterator[str]:
    """Each thing that code with these assumptions needs, and that the call does not give."""
    views, names = views_of(bound), [parameter.name for parameter in signature.parameters]
    for at, view in views.items():
        name, unit = f"'{names[at]}'", variant.unit[at]
        strides = f"its strides are {tuple(step // view.itemsize for step in view.strides)}"
        if unit is not None and not _is_unit(view, unit):
            yield f"{name} with the stride 1 along axis {unit}, but {strides}"
        if at in variant.dense and not view.flags.c_contiguous:
            yield f"{name} in row-major order without gaps, but {strides}"
        if at in alignment.forward and not _is_forward(view):
            yield f"{name} with no negative stride, but {strides}"
        if _is_wide(view) and not variant.wide:
            yield f"{name} with extents and offsets below {NARROW}, but its shape is {view.shape}"
        if at in alignment.views and not _is_aligned(view, unit):
            yield (
                f"{name} with elements, and with an address and outer strides that are positive "
                f"multiples of {VECTOR} bytes, but its shape is {view.shape}, its address is "
                f"{view.ctypes.data:#x} and {strides}"
            )
    for first, second, same in _overlaps(signature, views):
        if not {(first, second, same), (first, second, False)} & set(variant.overlaps):
            yield f"'{names[first]}' and '{names[second]}' apart, but they overlap"
    for name, size, factor in zip(
        signature.dimensions, bound.dimensions, alignment.multiples, strict=True
    ):
        if size % factor:
            yield f"a multiple of {factor} for the dimension {name}, but it is {size}"


def related_pairs(signature: Signature, views: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The pairs of parameters for which it matters whether they overlap."""
    for pair in combinations(views, 2):
        both = [signature.parameters[at] for at in pair]
        if any(is_written(parameter) or parameter.noalias for parameter in both):
            yield pair


def _overlaps(signature: Signature, views: Views) -> Iterator[tuple[int, int, bool]]:
    for first, second in related_pairs(signature, list(views)):
        if share_memory(views[first], views[second]):
            one, other = (
                (view.ctypes.data, view.shape, view.itemsize, view.strides)
                for view in (views[first], views[second])
            )
            yield first, second, one == other


def _is_unit(view: NDArray[Any], axis: int) -> bool:
    return view.strides[axis] == view.itemsize or view.shape[axis] == 1 or not view.size


def _unit(view: NDArray[Any]) -> int | None:
    return next((axis for axis in reversed(range(view.ndim)) if _is_unit(view, axis)), None)


def _is_forward(view: NDArray[Any]) -> bool:
    return min(strides_of(view, None), default=0) >= 0


def _is_wide(view: NDArray[Any]) -> bool:
    steps = zip(strides_of(view, None), view.shape, strict=True)
    return max([sum(abs(step) * (n - 1) for step, n in steps if n), *view.shape]) >= NARROW


def _is_aligned(view: NDArray[Any], unit: int | None) -> bool:
    outer = [step for axis, step in enumerate(strides_of(view, unit)) if axis != unit]
    common = gcd(view.ctypes.data, *(step * view.itemsize for step in outer))
    return unit is not None and view.size > 0 and min(outer, default=1) > 0 and common % VECTOR == 0
