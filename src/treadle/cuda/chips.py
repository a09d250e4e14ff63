"""NVIDIA's chips."""

from __future__ import annotations

from typing import NamedTuple

from treadle.support.errors import Error

MOST_BLOCKS = 2**31 - 1, 65535, 65535  # Along each axis of a grid.
DEEPEST_BLOCK = 64  # Threads along z.
# An atomic f32 sum flushes subnormals. From here up, an addend absorbs any, and leaves none.
UNFLUSHED = 2.0**-100


class Chip(NamedTuple):
    """`ptx` is the version that we write for it, and `shared` the bytes that a block can have."""

    number: int
    ptx: int
    shared: int

    @property
    def name(self) -> str:
        return f"sm_{self.number}"


CHIPS = {
    f"sm_{number}": Chip(number, ptx, kibibytes << 10)
    for number, ptx, kibibytes in (
        (75, 78, 64),
        (80, 78, 163),
        (86, 78, 99),
        (87, 78, 163),
        (88, 90, 99),
        (89, 78, 99),
        (90, 78, 227),
        (100, 86, 227),
        (103, 88, 227),
        (110, 90, 227),
        (120, 87, 99),
        (121, 88, 99),
    )
}


def chip_named(name: str) -> Chip:
    """`cuda:sm_90` or `sm_90`. Our code needs nothing that `sm_90a` adds, so that is the same."""
    bare = name.removeprefix("cuda:").rstrip("af")
    if bare not in CHIPS:
        raise Error(f"error: unknown target '{name}'; after cuda: comes one of {', '.join(CHIPS)}")
    return CHIPS[bare]
