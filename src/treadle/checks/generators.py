"""The `check.generate` ops. Each fills a flat tensor in place, with little memory beside it."""

from __future__ import annotations

from math import isfinite
from typing import Any

import numpy as np

from treadle.checks.tensors import CHUNK, Tensor
from treadle.checks.xoroshiro import Words, draw
from treadle.loom.numbers import narrow
from treadle.loom.types import F32, F64, I1, Scalar
from treadle.support.errors import Error


def fill(out: Tensor, element: Scalar, value: Any) -> None:
    if element.family == "float":
        value = _floats(np.array([value], np.float64), element)
    else:
        value = np.array(_integers(element, value), out.dtype)
    word = f"u{out.itemsize}"  # NumPy fills the types of ml_dtypes an element at a time.
    out.view(word).fill(value.view(word)[0])


def iota(out: Tensor, element: Scalar, offset: Any, step: Any, period: int | None) -> None:
    if period is not None and period < 1:
        raise Error(f"found the period {period}, wanted a positive one")
    done = out.size if period is None else min(period, out.size)
    if element.family != "float" and done:
        offset, last = _integers(element, offset, offset + step * (done - 1))
        step = ((last - offset) // max(done - 1, 1) + (1 << 63)) % (1 << 64) - (1 << 63)
    wide = np.float64 if element.family == "float" else np.int64
    counts: Tensor = np.arange(min(done, CHUNK), dtype=wide)
    for at in range(0, done, CHUNK):
        values = counts[: done - at] + at
        values *= step
        values += offset
        out[at : at + len(values)] = _floats(values, element) if wide is np.float64 else values
    while done < out.size:
        out[done : 2 * done] = out[: min(done, out.size - done)]
        done *= 2


def uniform(out: Tensor, element: Scalar, seed: int, lower: Any, upper: Any) -> None:
    if not (isfinite(lower) and isfinite(upper) and lower <= upper):
        raise Error(f"found the range {lower} to {upper}, wanted finite bounds in rising order")

    def floats(words: Words) -> Tensor:
        words >>= 11
        values = words.view(np.int64).astype(np.float64)
        values *= 2.0**-53
        values *= upper - lower
        values += lower
        return _floats(values, element)

    def integers(words: Words) -> Tensor:
        count = upper - lower + 1
        if count & (count - 1):
            words -= words // count * count  # NumPy vectorises division by a scalar, but not `%`.
        else:
            words &= count - 1
        words += lower % (1 << 64)
        return words.astype(out.dtype)

    if element.family != "float":
        lower, upper = _integers(element, lower, upper)
    draw(seed, out, floats if element.family == "float" else integers)


def _floats(values: Tensor, element: Scalar) -> Tensor:
    """Types below f32 are reached through it, as upstream does, so that the data is the same."""
    if element is F64:
        return values
    single = narrow(values, F32)
    return single if element is F32 else narrow(single, element)


def _integers(element: Scalar, *values: Any) -> list[int]:
    half = 1 << (element.bits - 1)
    low, high = (0, 1) if element is I1 else (-half, half - 1)
    for value in values:
        if not low <= value <= high or value != int(value):
            raise Error(f"the value {value} does not fit {element}, which holds {low} to {high}")
    return [int(value) for value in values]
