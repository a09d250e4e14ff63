"""What the compiler for the CPU is told about a call, and what it gives back."""

from __future__ import annotations

from typing import NamedTuple

from treadle.cpu.program import Site
from treadle.ir.core import Module


class Variant(NamedTuple):
    """What a compiled kernel may assume of its arguments. Sizes are never part of it.

    `unit` has, for each parameter, the axis whose stride is one element, if there is one (the last
    such). `overlaps` has each pair of parameters, one of them written, that may share bytes, and
    whether the two are the very same view. No written view overlaps itself.
    """

    unit: tuple[int | None, ...]
    overlaps: tuple[tuple[int, int, bool], ...] = ()


class Entry(NamedTuple):
    """A module in wave form whose `main` does one whole call.

    `main` takes each dimension; then for a scalar an `i64` or `f64`, and for a view the address of
    its first element as a `buffer` and each stride in bytes; then the number of threads. It shares
    work with `wave.parallel`, and it and its tasks each get memory from one `wave.scratch`.
    """

    module: Module
    sites: list[Site]
