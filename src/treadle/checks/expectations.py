"""Comparing tensors for `check.expect`, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from treadle.checks.tensors import CHUNK, Tensor
from treadle.ir.core import Op

_SHOWN = 5


def differences(op: Op, actual: Tensor, expected: Tensor) -> str | None:
    """How two tensors fail an `equal`, `bitwise` or `close` op; None if they pass."""
    if actual.shape != expected.shape:
        return f"found the shape {list(actual.shape)}, wanted {list(expected.shape)}"
    matches: Callable[[Tensor, Tensor], Tensor] = np.equal
    show: Callable[[Any], str] = _number
    verdict = "differ"
    if op.name == "check.expect.bitwise":
        actual, expected = (tensor.view(f"u{tensor.itemsize}") for tensor in (actual, expected))
        show = f"{{:#0{2 + 2 * actual.itemsize}x}}".format
    elif op.name == "check.expect.close":
        matches = partial(_close, op["atol"], op["rtol"], op["nan"] == "same")
        verdict = f"differ by more than atol {op['atol']:g} and rtol {op['rtol']:g} allow"
    found, wanted = actual.reshape(-1), expected.reshape(-1)
    count = 0
    first: list[int] = []
    for at in range(0, found.size, CHUNK):
        same = matches(found[at : at + CHUNK], wanted[at : at + CHUNK])
        if not same.all():
            wrong = np.flatnonzero(~same)
            count += wrong.size
            first += (wrong[: _SHOWN - len(first)] + at).tolist()
    if not count:
        return None
    if actual.ndim == 0:
        return f"found {show(found[0])}, wanted {show(wanted[0])}"
    lines = [f"{count} of {found.size} elements {verdict}"]
    for at in first:
        index = [int(axis) for axis in np.unravel_index(at, actual.shape)]
        lines.append(f"{index}: found {show(found[at])}, wanted {show(wanted[at])}")
    return "\n".join(lines)


def _close(atol: float, rtol: float, nans_match: bool, actual: Tensor, expected: Tensor) -> Tensor:
    same: Tensor = actual == expected
    if same.all():
        return same
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    near = np.abs(actual - expected) <= atol + rtol * np.abs(expected)
    # An infinite expectation makes the tolerance infinite too, yet only itself is close to it.
    same |= near & np.isfinite(expected)
    if nans_match:
        same |= np.isnan(actual) & np.isnan(expected)
    return same


def _number(element: Any) -> str:
    return str(element if isinstance(element, np.number | np.bool_) else np.float32(element))
