"""Gives the values their registers anew. Each instruction computes what it did."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.sass.allocation import allocate
from treadle.sass.dialect import Function
from treadle.sass.passes.sites import Site

NAME = "reallocate"


def run(function: Function) -> Iterator[Site]:
    done = allocate(function)
    if done.moved:
        yield Site(
            None,
            f"{done.before} regs → {done.after} regs, {done.moved} of {done.movable} values move",
        )
