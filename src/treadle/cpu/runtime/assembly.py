"""The native runtime as one LLVM module."""

from __future__ import annotations

from treadle.cpu.runtime import (
    arenas,
    boundary,
    calls,
    dispatch,
    interrupts,
    objects,
    outputs,
    pool,
    views,
)
from treadle.cpu.runtime.native import Unit


def runtime_text(architecture: str) -> str:
    unit = Unit(architecture)
    for part in (arenas, interrupts, pool, objects, boundary, calls, views, outputs, dispatch):
        part.define(unit)
    return str(unit)
