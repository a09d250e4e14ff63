"""The intrinsics that work element by element. Operands broadcast, and share one dtype."""

from __future__ import annotations

from treadle.language.dtypes import DType, f32
from treadle.language.intrinsics import (
    Scalar,
    Tensor,
    Values,
    intrinsic,
)


@intrinsic
def cast(value: Tensor, dtype: DType) -> Tensor:
    """Converts. Floats round to nearest even, or toward zero into integers; integers wrap."""


@intrinsic
def bitcast(value: Tensor, dtype: DType) -> Tensor:
    """The same bits as another dtype of the same width."""


@intrinsic
def select(condition: Tensor, true_value: Values, false_value: Values) -> Values:
    """`true_value` where the condition holds, else `false_value`. Both are computed."""


@intrinsic
def mask(value: Values, valid: Tensor, fill: Values) -> Values:
    """`I.select(valid, value, fill)`. It guards no access: see `I.gather`."""


@intrinsic
def exp(value: Tensor) -> Tensor:
    """e to the power `value`."""


@intrinsic
def log(value: Tensor) -> Tensor:
    """The natural logarithm."""


@intrinsic
def log1p(value: Tensor) -> Tensor:
    """`log(1 + value)`, accurate near 0."""


@intrinsic
def lgamma(value: Tensor) -> Tensor:
    """The natural logarithm of the magnitude of the gamma function."""


@intrinsic
def sin(value: Tensor) -> Tensor:
    """The sine of an angle in radians."""


@intrinsic
def asin(value: Tensor) -> Tensor:
    """The inverse sine, in radians."""


@intrinsic
def cos(value: Tensor) -> Tensor:
    """The cosine of an angle in radians."""


@intrinsic
def floor(value: Tensor) -> Tensor:
    """A float rounded down to a whole number."""


@intrinsic
def erf(value: Tensor) -> Tensor:
    """The error function."""


@intrinsic
def erfc(value: Tensor) -> Tensor:
    """`1 - erf(value)`, accurate for large values."""


@intrinsic
def i0(value: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""


@intrinsic
def rsqrt(value: Tensor) -> Tensor:
    """1 over the square root."""


@intrinsic
def sqrt(value: Tensor) -> Tensor:
    """The square root."""


@intrinsic
def sigmoid(value: Tensor) -> Tensor:
    """`1 / (1 + exp(-value))`."""


@intrinsic
def abs(value: Tensor) -> Tensor:
    """The magnitude of an integer or a float."""


@intrinsic
def add(lhs: Tensor, rhs: Tensor) -> Tensor:
    """`lhs + rhs`, for use as a `combine`."""


@intrinsic
def maximum(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The greater; NaN if either is."""


@intrinsic
def minimum(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The lesser; NaN if either is."""


@intrinsic
def maximum_num(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The greater; a number wins over NaN."""


@intrinsic
def minimum_num(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The lesser; a number wins over NaN."""


@intrinsic
def exp2(value: Tensor, *, approximate: bool = False, flush_to_zero: bool = False) -> Tensor:
    """2 to the power `value`.

    For f32, `approximate` allows an error of 2 ULP, and then `flush_to_zero` zeroes subnormals.
    """


@intrinsic
def fdiv(
    lhs: Tensor, rhs: Tensor, *, approximate: bool = False, flush_to_zero: bool = False
) -> Tensor:
    """`lhs / rhs`, with the options of `I.exp2`."""


@intrinsic
def tanh(value: Tensor, *, approximate: bool = False) -> Tensor:
    """The hyperbolic tangent. For f32, `approximate` allows a relative error of 2**-11."""


class _random:
    """Philox4x32-10: numbers that depend only on a seed and a counter."""

    @staticmethod
    @intrinsic
    def bits(seed: Scalar, logical_counter: Tensor) -> Tensor:
        """A u32 for each counter."""

    @staticmethod
    @intrinsic
    def uniform(seed: Scalar, logical_counter: Tensor, dtype: DType = f32) -> Tensor:
        """A multiple of 2**-24 in [0, 1) for each counter."""


random = _random()
