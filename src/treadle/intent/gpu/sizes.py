"""Classes of sizes. Each question about the call at hand narrows the calls that a program serves.

Without a call at hand the answer to every question is no, and the program serves all sizes.
"""

from __future__ import annotations

from treadle.intent.gpu.fragments import Builder, Fragment
from treadle.loom.integers import Facts


def power_of_two(count: int) -> int:
    """The least that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


class Sizes:
    """The program serves the calls for which all of `conditions` hold."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.conditions: list[Fragment] = []

    def ask(self, condition: Fragment) -> bool:
        if condition.hint is not None:
            self.conditions.append(condition if condition.hint else self.b.negate(condition))
        return bool(condition.hint)

    def fit(self, extent: Fragment, limit: int, least: int = 2) -> int | None:
        """The least block from `least` up that holds the extent, if it is within `limit`."""
        b = self.b
        size = power_of_two(max(extent.facts.high if extent.hint is None else extent.hint, least))
        if extent.hint is None or least > limit:
            return size if size <= limit else None
        if size > limit:
            self.ask(b.compare("sgt", extent, power_of_two(limit + 1) // 2))
            return None
        self.ask(b.compare("sle", extent, size))
        if size > least:
            self.ask(b.compare("sgt", extent, size // 2))
        b.refine(extent, Facts(0, size))
        return size

    def divides(self, size: int, extent: Fragment) -> bool:
        """Whether an extent is a whole number of blocks, other than none."""
        b = self.b
        if extent.facts.low > 0 and extent.facts.multiple % size == 0:
            return True
        whole = b.compare("eq", b.apply("andi", extent, size - 1), 0)
        if not self.ask(b.all([whole, b.compare("sgt", extent, 0)])):
            return False
        b.refine(extent, Facts(size, extent.facts.high, size))
        return True
