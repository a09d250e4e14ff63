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
LAYOUTS = {
    ("gfx11", 32, False): Layout(16, 1, 0),
    ("gfx11", 64, False): Layout(16, 1, 0),
    ("gfx11", 32, True): Layout(8, 2, 1),
    ("gfx11", 64, True): Layout(4, 4, 1),
    ("gfx12", 32, False): Layout(8, 1, 8),
    ("gfx12", 32, True): Layout(8, 1, 8),
    ("gfx9", 64, False): Layout(4, 1, 4),
    ("gfx9", 64, True): Layout(4, 1, 4),
}


def family_of(chip: str | None) -> str:
    """The chips that share a layout. Those that have none in the table stand alone."""
    if not chip or not chip.startswith("gfx"):
        return "gfx11"
    if chip.startswith(("gfx117", "gfx125", "gfx12-5")):
        return chip
    return "gfx9" if chip.startswith("gfx9") else chip[:5]


def layout_of(kernel: Kernel, role: str, type: Shaped, op: Op) -> Layout:
    """The layout of a fragment of `type`, or a refusal that points at `op`."""
    family = family_of(kernel.chip)
    accumulator = role in ("init", "result")
    layout = LAYOUTS.get((family, kernel.subgroup_size, accumulator))
    if layout is None:
        raise Unsupported(
            f"{op.name} in the fragment layout of {kernel.chip} with {kernel.subgroup_size} lanes "
            "is not supported; those of gfx11, of gfx12 with 32 lanes and of gfx9 are",
            op.span,
        )
    if accumulator and type.element.bits == 16 and family == "gfx11":
        layout = layout._replace(length=2 * layout.length, spread=2)
    elif accumulator and type.element.bits != 16 and type.element not in (F32, I32):
        raise Unsupported(f"{op.name} with an accumulator of {type} is not supported", op.span)
    if length_of(type) != layout.length:
        raise Unsupported(
            f"{op.name} has a {role} fragment of {type}, but in the {family} layout with "
            f"{kernel.subgroup_size} lanes each lane holds {layout.length} elements",
            op.span,
        )
    return layout
