"""The ops by which a workgroup's items cooperate, and the storage that carries values between them.

A *cut* is an op that needs other work-items' progress or values. The `cut` pass replaces each by
loops over the items on both sides of it (`ITEMS`), and passes values through `Slot`s.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.ir.table import OpKind

# Levels: what a cut spans, what a value is the same across, and what a piece of code runs once for.
GROUP, WAVE, ITEM = 0, 1, 2

ITEM_ID = OpKind("group.item", doc="The work-item's position in its workgroup, x fastest.")
BARRIER = OpKind("group.barrier", effect="write", doc="Waits for the items of its `level`.")
REDUCE = OpKind(
    "group.reduce",
    ["value"],
    effect="read",
    doc="Combines by `kind` over its `level`, or over each `cluster` (size, stride) of lanes.",
)
SCAN = OpKind(
    "group.scan", ["value"], effect="read", doc="The prefix form, `exclusive` or in `reverse`."
)
EXCHANGE = OpKind(
    "group.exchange", ["value", "lane"], effect="read", doc="That lane's value; zero if inactive."
)
TILE = OpKind(
    "group.tile",
    ["buffer", "length", "offset", "stride"],
    effect="read",
    doc="An operand of `MMA`, read as 16 runs of 16 elements that are `stride` bytes apart.",
)
PACK = OpKind("group.pack", ["value"], effect="read", doc="The same, from the first 16 lanes.")
MMA = OpKind("group.mma", ["lhs", "rhs", "init"], effect="read", doc="A product of tiles.")
CUTS = {BARRIER, REDUCE, SCAN, EXCHANGE, TILE, PACK, MMA}

ITEMS = OpKind("group.items", ["first"], doc="Runs its region for `count` items, in any order.")
LOCATE = OpKind("group.locate", ["item"], doc="The buffer and offset of an item's cell in `slot`.")


class Geometry(NamedTuple):
    """A workgroup of `size`, run as `items` items. Rows are `pitch` long; spare items are idle."""

    size: tuple[int, int, int]
    lanes: int
    pitch: int
    items: int


class Slot:
    """A cell of `size` bytes for the group, for each wave or for each item, by `level`.

    `users` are the loops over waves that touch it, with None for code outside any. If that is a
    single loop, the waves take turns with the same cells.
    """

    __slots__ = ("level", "size", "users")

    def __init__(self, level: int, size: int) -> None:
        self.level = level
        self.size = size
        self.users: set[object] = set()

    @property
    def shared(self) -> bool:
        return len(self.users) > 1 or None in self.users

    def __repr__(self) -> str:
        return f"slot<{self.size}>"
