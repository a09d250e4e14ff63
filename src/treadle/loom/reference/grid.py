"""The geometry of a launch.

Work-items are numbered across the launch, each workgroup padded to whole subgroups. So a number
divided by `width` or by `stride` is the number of its subgroup or of its workgroup.
"""

from __future__ import annotations

from math import prod
from typing import Any

Triple = tuple[int, int, int]


class Grid:
    """`counts` workgroups of `size` work-items. The host region runs on a grid with `host` set."""

    def __init__(self, counts: Triple, size: Triple, width: int, host: bool = False) -> None:
        self.counts = counts
        self.size = size
        self.width = width
        self.host = host
        self.groups = prod(counts)
        self.items = prod(size)
        self.stride = -(-self.items // width) * width

    def span(self, scope: str) -> int:
        """How many consecutive numbers a `subgroup` or a `workgroup` covers."""
        return self.width if scope == "subgroup" else self.stride

    def describe(self, item: Any) -> str:
        group, local = divmod(int(item), self.stride)
        inside, outside = (
            tuple(coordinate(flat, extents, axis) for axis in range(3))
            for flat, extents in ((local, self.size), (group, self.counts))
        )
        return f"work-item {inside} of workgroup {outside}"

    def place(self, item: Any) -> str:
        """The end of a message about a work-item."""
        return ", in the launch configuration" if self.host else f", in {self.describe(item)}"


def coordinate(flat: Any, extents: Triple, axis: int) -> Any:
    """One coordinate of a flat position, or of an array of them. x varies fastest."""
    rest = flat // prod(extents[:axis])
    return rest if prod(extents[axis + 1 :]) == 1 else rest % extents[axis]
