"""Reductions, scans, region folds and products.

`acc_dtype` is the dtype of the work and of the result. By default sums and products of fewer than
32 bits widen to 32, and everything else keeps its dtype.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.language.dtypes import DType, i32
from treadle.language.intrinsics import (
    Axes,
    Helper,
    Scalar,
    Tensor,
    Values,
    intrinsic,
)


class _reduce:
    """Combines elements along axes, in any order. The axes leave the result."""

    @intrinsic
    def __call__(
        self,
        value: Values,
        axis: Axes,
        identity: Values,
        combine: Helper,
        combine_operands: Sequence[Any] = (),
        acc_dtype: DType | None = None,
    ) -> Values:
        """Reduces by `combine(lhs, rhs, *combine_operands)`.

        It must be associative and commutative, and `identity` must change nothing.
        """

    @staticmethod
    @intrinsic
    def sum(
        value: Tensor, axis: Axes, *, acc_dtype: DType | None = None, identity: Tensor = None
    ) -> Tensor:
        """The sum; 0 if there are no elements."""

    @staticmethod
    @intrinsic
    def max(
        value: Tensor, axis: Axes, *, acc_dtype: DType | None = None, identity: Tensor = None
    ) -> Tensor:
        """The greatest element, or NaN if there is one; of no elements, the dtype's least."""

    @staticmethod
    @intrinsic
    def min(
        value: Tensor, axis: Axes, *, acc_dtype: DType | None = None, identity: Tensor = None
    ) -> Tensor:
        """The least element, or NaN if there is one; of no elements, the dtype's greatest."""

    @staticmethod
    @intrinsic
    def any(value: Tensor, axis: Axes, *, identity: Tensor = None) -> Tensor:
        """Whether some element is true."""

    @staticmethod
    @intrinsic
    def all(value: Tensor, axis: Axes, *, identity: Tensor = None) -> Tensor:
        """Whether every element is true."""


reduce = _reduce()


class _arg_reduce:
    """Reductions that also say where the result was."""

    @staticmethod
    @intrinsic
    def max(
        value: Tensor, axis: int, acc_dtype: DType | None = None, *, identity: Tensor = None
    ) -> Values:
        """The greatest element, or NaN if there is one, and its first position from 0."""


arg_reduce = _arg_reduce()


@intrinsic
def histogram(
    values: Tensor, bins: Scalar, valid: Tensor = True, count_dtype: DType = i32
) -> Tensor:
    """How often each integer from 0 up to `bins` occurs. No other may occur where `valid`."""


@intrinsic
def scan(
    value: Values,
    axis: int,
    identity: Values,
    combine: Helper,
    combine_operands: Sequence[Any] = (),
    inclusive: bool = True,
    reverse: bool = False,
    acc_dtype: DType | None = None,
) -> Values:
    """Each prefix on an axis, by an associative `combine(earlier, later, *combine_operands)`."""


@intrinsic
def cumsum(
    value: Tensor,
    axis: int,
    *,
    inclusive: bool = True,
    reverse: bool = False,
    acc_dtype: DType | None = None,
) -> Tensor:
    """The running sum along an axis."""


@intrinsic
def cummax(
    value: Tensor,
    axis: int,
    *,
    inclusive: bool = True,
    reverse: bool = False,
    acc_dtype: DType | None = None,
) -> Tensor:
    """The running maximum along an axis; NaN from the first NaN on."""


@intrinsic
def region_fold(
    source: Values,
    axis: int,
    summarize: Helper,
    combine: Helper,
    identity: Values,
    operands: Sequence[Any] = (),
) -> Values:
    """Cuts the sources anywhere along an axis, and combines the slices' summaries in order.

    It calls `summarize(*slices, *operands)` and `combine(earlier, later)`. The result must not
    depend on the cuts.
    """


@intrinsic
def region_scan(
    source: Values,
    axis: int,
    summarize: Helper,
    combine: Helper,
    identity: Values,
    initial_state: Values,
    apply: Helper,
    emit: Helper,
    operands: Sequence[Any] = (),
) -> Values:
    """As `I.region_fold`, with outputs for every slice. It gives the outputs and the last state.

    `apply(summary, state)` is the state after a slice, and `emit(*slices, state, *operands)` gives
    the slice's outputs from the state before it.
    """


@intrinsic
def contract(
    lhs: Tensor,
    rhs: Tensor,
    reduce: Sequence[tuple[int, int]],
    acc_dtype: DType | None = None,
    batch: Sequence[tuple[int, int]] = (),
) -> Tensor:
    """Sums products over the `reduce` pairs of (lhs axis, rhs axis), matching up the `batch` pairs.

    The result has the axes of `lhs` that are not summed, then the unpaired axes of `rhs`.
    """


@intrinsic
def dot(lhs: Tensor, rhs: Tensor, *, acc_dtype: DType | None = None) -> Tensor:
    """[K] times [K], summed."""


@intrinsic
def outer(lhs: Tensor, rhs: Tensor) -> Tensor:
    """[M] times [N] gives [M, N]."""


@intrinsic
def matvec(
    matrix: Tensor, vector: Tensor, *, acc_dtype: DType | None = None, transpose: bool = False
) -> Tensor:
    """[..., M, K] times [..., K] gives [..., M]."""


@intrinsic
def vecmat(
    vector: Tensor, matrix: Tensor, *, acc_dtype: DType | None = None, transpose: bool = False
) -> Tensor:
    """[..., K] times [..., K, N] gives [..., N]."""


@intrinsic
def matmul(
    lhs: Tensor,
    rhs: Tensor,
    *,
    acc_dtype: DType | None = None,
    transpose_lhs: bool = False,
    transpose_rhs: bool = False,
) -> Tensor:
    """[..., M, K] times [..., K, N] gives [..., M, N]. The leading axes broadcast."""
