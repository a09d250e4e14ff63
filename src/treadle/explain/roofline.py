"""Times one call on this CPU, and measures the two limits that it is held against."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import treadle.language as I
from treadle.checks.measures import Method, ring_of, time_ring
from treadle.codegen.target import Target, runs_here
from treadle.cpu.runtime.workers import thread_count
from treadle.explain.account import Roofline, Rows
from treadle.explain.peak import Spinner
from treadle.intent.interface import kernel
from treadle.support.timing import Policy

_HOT = Method(None, Policy(), None, 0, 1)
_Source: Any = I.In[I.f32, ("N",)]  # type: ignore[misc]
_Copy: Any = I.Out[I.f32, ("N",)]  # type: ignore[misc]


def _copy(source: _Source, copy: _Copy) -> None:
    copy[:] = source[:]


def processor(target: Target) -> Rows:
    return [("Processor", f"{target.cpu}, {target.registers} vectors of {target.vector_bits} bits")]


def excuse(target: str, machine: Target | None = None, run: bool = True) -> str | None:
    """Why there is no roofline, unless `machine` is to run the code."""
    if machine is None or not runs_here(machine):
        return f"None, since this processor does not run code for {target}."
    return None if run else "None, since the kernel was not run."


def place(
    sample: str, call: tuple[Any, ...], operations: int, size: int, target: Target
) -> Roofline:
    """`call` is a function and its arguments, which runs `operations` and moves `size` bytes."""
    words = np.ones(max(size // 8, 1), np.float32)
    copy: Callable[..., None] = kernel(_copy)
    bandwidth = 2 * words.nbytes / _seconds((copy, words, np.ones_like(words)))
    peak = Spinner(target, thread_count()).rate()
    return Roofline(sample, _seconds(call), operations, size, peak, bandwidth)


def _seconds(call: tuple[Any, ...]) -> float:
    timed = time_ring([call], 1, ring_of(0, 0, _HOT)[1], _HOT)
    return max(int(timed["measurement"]["operation_timing_ns"]["p50"]), 1) / 1e9
