"""Trying a kernel out: stand-ins for its arguments, and how near two results must be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from treadle.intent.interface.binding import is_written
from treadle.intent.kir.ops import Parameter
from treadle.ir.core import Op
from treadle.loom.types import BF16, F8E4M3, F8E5M2, F16, F32, F64

_PAGE = 4096
_TOLERANCES = {F64: 1e-11, F32: 1e-4, F16: 4e-3, BF16: 3e-2, F8E4M3: 0.125, F8E5M2: 0.25}


def stand_ins(arguments: Sequence[Any]) -> list[Any]:
    """Arrays with the same strides, alignment and overlaps in new memory, with unset elements."""
    arrays = [at for at, x in enumerate(arguments) if isinstance(x, np.ndarray) and x.size]
    spans = sorted((*byte_bounds(arguments[at]), at) for at in arrays)
    found = list(arguments)
    while spans:
        low, high, count = *spans[0][:2], 1
        while count < len(spans) and spans[count][0] < high:
            high, count = max(high, spans[count][1]), count + 1
        memory = np.empty(high - low + _PAGE, np.uint8)
        shift = (low - memory.ctypes.data) % _PAGE - low
        for _, _, at in spans[:count]:
            old = arguments[at]
            found[at] = np.ndarray(
                old.shape, old.dtype, memory, old.ctypes.data + shift, old.strides
            )
        del spans[:count]
    return found


def fill(parameters: Sequence[Parameter], copies: Sequence[Any], sources: Sequence[Any]) -> None:
    """Poisons the outputs and then copies the inputs, which may overlap them."""
    for parameter, copy in zip(parameters, copies, strict=True):
        if parameter.access == "out" and copy.size:
            poison(copy)
    for parameter, copy, source in zip(parameters, copies, sources, strict=True):
        if parameter.access in ("in", "inout") and copy.size:
            copy[...] = source


def copied(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> list[Any]:
    fill(parameters, copies := stand_ins(arguments), arguments)
    return copies


def poison(array: NDArray[Any]) -> None:
    if array.dtype.kind in "biu":
        array[...] = np.frombuffer(b"\xa5" * 8, f"u{array.itemsize}")[:1].astype(array.dtype)[0]
    else:
        array[...] = np.nan


def written(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> dict[str, NDArray[Any]]:
    return {p.name: x for p, x in zip(parameters, arguments, strict=True) if is_written(p)}


def relative_tolerance(kernel: Op) -> float:
    """Of the coarsest float type that the kernel rounds to. A type that it only reads is exact."""
    rounding = [
        op
        for op in kernel.walk()
        if op.kind.lanewise not in (None, "", "extf", "bitcast") or op.name == "kir.contract"
    ]
    types = [getattr(x.type, "element", x.type) for op in rounding for x in op.results]
    return max((_TOLERANCES.get(type, 0.0) for type in types), default=0.0)


def absolute_tolerance(expected: NDArray[Any], relative: float) -> float:
    """A sum that cancels is only as exact as its terms, whose size the largest result suggests."""
    magnitudes = np.abs(expected.astype(np.float64))
    return relative / 4 * float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
