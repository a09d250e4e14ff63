"""Accesses that `x[...]` cannot spell, buffers and atomics."""

from __future__ import annotations

from typing import Any, Literal

from treadle.language.dtypes import DType
from treadle.language.intrinsics import (
    Helper,
    Index,
    Shape,
    Tensor,
    View,
    intrinsic,
)

Order = Literal["relaxed", "acquire", "release", "acq_rel"]


@intrinsic
def gather(source: View | Tensor, index: Index, valid: Tensor = True, fill: Tensor = 0) -> Tensor:
    """`source[index]` where `valid`. Elsewhere it gives `fill` and touches no memory."""


@intrinsic
def scatter_unique(destination: View, index: Index, value: Tensor) -> None:
    """`destination[index] = value`. No two positions may name one element."""


@intrinsic
def scatter_reduce(destination: View, index: Index, value: Tensor, combine: Helper) -> None:
    """Sets each element named to `combine(old, value)`, in any order. Positions may collide."""


@intrinsic
def assume_in_bounds(index: Tensor, view: View, axis: int) -> None:
    """States that an index lies within an axis. Accesses are checked all the same."""


@intrinsic
def buffer(shape: Shape, dtype: DType, init: Tensor = None) -> View:
    """Memory of the kernel's own. Without `init`, write an element before reading it."""


@intrinsic
def store(target: View, index: Index, value: Tensor) -> None:
    """`target[index] = value`."""


@intrinsic
def mutable_load(target: View, index: Index) -> Tensor:
    """`target[index]`."""


class _atomic:
    """Indivisible accesses to each element of `target[index]`."""

    @staticmethod
    @intrinsic
    def load(target: View, index: Index, order: Order = "relaxed") -> Tensor:
        """Reads, with the order `relaxed` or `acquire`."""

    @staticmethod
    @intrinsic
    def store(target: View, index: Index, value: Tensor, order: Order = "relaxed") -> None:
        """Writes, with the order `relaxed` or `release`."""

    @staticmethod
    @intrinsic
    def exchange(target: View, index: Index, value: Tensor, order: Order = "relaxed") -> Tensor:
        """Writes `value`, and gives the old value."""

    @staticmethod
    @intrinsic
    def add(target: View, index: Index, value: Tensor, order: Order = "relaxed") -> Tensor:
        """Adds `value`, and gives the old value."""

    @staticmethod
    @intrinsic
    def max(target: View, index: Index, value: Tensor, order: Order = "relaxed") -> Tensor:
        """Keeps the greater, and gives the old value."""

    @staticmethod
    @intrinsic
    def min(target: View, index: Index, value: Tensor, order: Order = "relaxed") -> Tensor:
        """Keeps the lesser, and gives the old value."""

    @staticmethod
    @intrinsic
    def and_(target: View, index: Index, value: Tensor, order: Order = "relaxed") -> Tensor:
        """Applies bitwise and, and gives the old value."""

    @staticmethod
    @intrinsic
    def or_(target: View, index: Index, value: Tensor, order: Order = "relaxed") -> Tensor:
        """Applies bitwise or, and gives the old value."""

    @staticmethod
    @intrinsic
    def xor(target: View, index: Index, value: Tensor, order: Order = "relaxed") -> Tensor:
        """Applies bitwise exclusive or, and gives the old value."""

    @staticmethod
    @intrinsic
    def compare_exchange(
        target: View, index: Index, expected: Tensor, desired: Tensor, order: Order = "relaxed"
    ) -> Any:
        """Writes `desired` where the bits are `expected`. Gives `.old_value` and `.success`."""


atomic = _atomic()
