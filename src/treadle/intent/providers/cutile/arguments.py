"""A cuTile kernel's arguments, and what each becomes in the machine code.

In cuTile's calling convention (`cutile_python_v1`), a scalar is one parameter. An array is its
address, then its extents, then its strides in elements, even those that are declared constant.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.intent.providers.launching.backend import VECTOR, Alignment, Slot
from treadle.ir.core import Op, Value


class Array(NamedTuple):
    """What cuTile may assume. Arrays may overlap if they have one of their `groups` in common.

    `extents` has a factor of each extent, and `step` one of each stride but the `unit` axis's.
    """

    is_wide: bool
    extents: tuple[int, ...] = (1,)
    unit: int | None = 0
    step: int = 1
    alignment: int = VECTOR
    groups: tuple[str, ...] = ()
    is_written: bool = True

    def __str__(self) -> str:
        def multiple(factor: int) -> str:
            return f"{factor}n" if factor > 1 else "n"

        axes = range(len(self.extents))
        strides = ("1" if axis == self.unit else multiple(self.step) for axis in axes)
        facts = [f"[{', '.join(map(multiple, self.extents))}]", f" strides [{', '.join(strides)}]"]
        facts += [f" address {multiple(self.alignment)}"]
        return ",".join(facts + [f" overlap {group}" for group in self.groups])


class Argument(NamedTuple):
    """`dtype` is cuTile's name, such as `float32`."""

    name: str
    dtype: str
    slots: tuple[Slot, ...]
    array: Array | None = None

    def declaration(self) -> str:
        if self.array:
            return self.name + ": ct.IndexedWithInt64" * self.array.is_wide
        return self.name + ": ct.ScalarInt64" * (self.dtype == "int64")


Layout = tuple[tuple[Slot, ...], Array]


def index_format(program: Op) -> str:
    return "q" if program["wide"] else "i"


def word(address: Slot, format: str = "i") -> Layout:
    """An array of one element, which is all that cuTile need know to have an address."""
    return (address, *[Slot("number", format, 1)] * 2), Array(format == "q")


def buffer(at: int) -> Layout:
    return (Slot("buffer", "Q", at), Slot("length", "q", at), Slot("number", "q", 1)), Array(True)


def parameter(program: Op, alignment: Alignment, at: int, is_flat: bool) -> Layout:
    """One of rank 0, or one whose strides may be negative, which cuTile's cannot, is a `word`."""
    dimensions = gpu.body_of(program).args[: len(program["dimensions"])]
    view = gpu.body_of(program).args[len(dimensions) + at]
    factors: dict[Value | int, int] = dict(zip(dimensions, alignment.multiples, strict=True))
    extents = [n & -n or 1 if isinstance(n, int) else factors[n] for n in view.type.shape]
    address, format = Slot("address", "Q", at), index_format(program)
    slots, array = word(address, format)
    size = view.type.element.bytes
    granule = VECTOR if at in alignment.views else size
    if is_flat:
        slots = address, Slot("size", format, at), slots[-1]
        array = array._replace(extents=(max(extents),))
    elif extents and at in alignment.forward:
        axes = range(len(extents))
        slots = address, *(Slot(x, format, at, axis) for x in ("extent", "stride") for axis in axes)
        array = array._replace(extents=(*extents,), unit=program["unit"][at], step=granule // size)
    groups = tuple(f"{one}_{other}" for one, other, _ in program["overlaps"] if at in (one, other))
    is_written = program["parameters"][at].access != "in"
    return slots, array._replace(alignment=granule, groups=groups, is_written=is_written)
