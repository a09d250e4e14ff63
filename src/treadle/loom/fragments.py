"""Matrix fragment layouts: which element of a tile each lane holds. Kernels can see them."""

from __future__ import annotations

from typing import NamedTuple

from treadle.ir.core import Op
from treadle.loom.kernel import Kernel
from treadle.loom.types import F32, I32, Shaped, length_of
from treadle.support.errors import Unsupported

TILE = 16


class Layout(NamedTuple):
    """Element e of lane L is at (major, minor) = (L mod 16, start + (e div `spread`) * `step`).

    `start` is (L div 16) * `skip`. The major coordinate is the row of an `lhs` and the column of
    anything else. Where `spread` is 2, only even elements count and odd ones are zero.
    """

    length: int
    step: int
    skip: int
    spread: int = 1


# (family, lanes, is an accumulator) -> layout, for 16x16x16 products.
_LAYOUTS = {
    ("gfx11", 32, False): Layout(16, 1, 0),
    ("gfx11", 64, False): Layout(16, 1, 0),
    ("gfx11", 32, True): Layout(8, 2, 1),
    ("gfx11", 64, True): Layout(4, 4, 1),
}


def layout_of(kernel: Kernel, role: str, type: Shaped, op: Op) -> Layout:
    """The layout of a fragment of `type`, or a refusal that points at `op`."""
    chip = kernel.chip if kernel.chip and kernel.chip.startswith("gfx") else "gfx11"
    accumulator = role in ("init", "result")
    layout = _LAYOUTS.get((chip[:5], kernel.subgroup_size, accumulator))
    if layout is None:
        raise Unsupported(
            f"{op.name} in the fragment layout of {chip} with {kernel.subgroup_size} lanes is not "
            "supported; the gfx11 layout is",
            op.span,
        )
    if accumulator and type.element.bits == 16:
        layout = layout._replace(length=2 * layout.length, spread=2)
    elif accumulator and type.element not in (F32, I32):
        raise Unsupported(f"{op.name} with an accumulator of {type} is not supported", op.span)
    if length_of(type) != layout.length:
        raise Unsupported(
            f"{op.name} has a {role} fragment of {type}, but in the gfx11 layout with "
            f"{kernel.subgroup_size} lanes each lane holds {layout.length} elements",
            op.span,
        )
    return layout
