"""Domains, and the intrinsics that make and rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.language.dtypes import DType
from treadle.language.intrinsics import (
    Domain,
    Scalar,
    Shape,
    Tensor,
    Values,
    View,
    intrinsic,
)


@intrinsic
def domain(start: Scalar, stop: Scalar, step: Scalar = 1) -> Domain:
    """The coordinates from `start` up to, but not including, `stop`. `step` is positive.

    Loop over it or index with it. `d[a:b]` is its part from coordinate `a` up to `b`.
    """


@intrinsic
def parallel(source: Domain) -> Any:
    """`for i in I.parallel(d)` runs its iterations in any order, or at once.

    No variable passes from one to another. A tuple of domains gives tuples of coordinates.
    """


@intrinsic
def indices(region: Domain) -> Tensor:
    """A domain's coordinates, as a tensor of `I.index`."""


@intrinsic
def end(region: Domain) -> Scalar:
    """A domain's `stop`."""


@intrinsic
def ragged(outer: Domain, members: Domain, offsets: View, indices: View | None = None) -> Any:
    """Groups of any length: `r[g]` is `members[offsets[g]:offsets[g + 1]]`, for g in `r.outer`."""


@intrinsic
def members(region: Domain) -> Tensor:
    """The coordinates of a ragged group, looked up in its `indices` if it has them."""


@intrinsic
def full(shape: Shape, fill: Scalar, dtype: DType) -> Tensor:
    """A tensor whose every element is `fill`."""


@intrinsic
def zeros(shape: Shape, dtype: DType) -> Tensor:
    """A tensor of zeros."""


@intrinsic
def reshape(value: Tensor, shape: Shape) -> Tensor:
    """The same elements, in row-major order, in another shape. One extent may be -1 or `...`."""


@intrinsic
def transpose(value: Tensor, permutation: Sequence[int] | None = None) -> Tensor:
    """Axis i of the result is axis `permutation[i]` of `value`. The default reverses the axes."""


@intrinsic
def join(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Two tensors side by side along a new last axis of extent 2."""


@intrinsic
def record(**fields: Values) -> Any:
    """Named values that travel together. Read one as `r.name`."""
