"""Loom's number types in NumPy. `ml_dtypes` is imported only for the types that need it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.loom.types import F8E4M3, Scalar

_NATIVE = {
    "index": "int64",
    "offset": "int64",
    "i1": "bool",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
}
_EXTENDED = {"bf16": "bfloat16", "f8E4M3": "float8_e4m3fn", "f8E5M2": "float8_e5m2"}
_E4M3_LARGEST = 448.0


def dtype_of(scalar: Scalar) -> np.dtype[Any]:
    """How a scalar lies in an array. Integers, `index` and `offset` are signed; `i1` is `bool`."""
    if scalar.name in _NATIVE:
        return np.dtype(_NATIVE[scalar.name])
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _EXTENDED[scalar.name]))
    return dtype


def narrow(values: NDArray[Any], scalar: Scalar) -> NDArray[Any]:
    """Floats as the float type `scalar`, rounded once to nearest even.

    f8E4M3 has no infinity and saturates; every other type overflows to infinity.
    """
    values = np.asarray(values)
    with np.errstate(all="ignore"):
        if scalar is F8E4M3:
            values = np.asarray(np.clip(values, -_E4M3_LARGEST, _E4M3_LARGEST))
        if scalar.name in _EXTENDED and values.dtype != np.float32:
            values = _round_to_odd(values)
        return values.astype(dtype_of(scalar))


def _round_to_odd(values: NDArray[Any]) -> NDArray[np.float32]:
    """To f32, with the last bit set where that is inexact, so a second rounding does no harm."""
    nearest = values.astype(np.float32)
    bits = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(values))
    return np.asarray(bits | (nearest != values)).view(np.float32)
