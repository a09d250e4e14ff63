"""What a trial takes as its target: a target's name, or a `StandIn` for code that runs elsewhere."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import treadle


class StandIn(NamedTuple):
    """`execute(compiled, bound)` does one checked call, in place on the arrays of `bound`.

    `compiled.kernel` is the kernel's `Translation`, and `compiled.definition` the kernel itself.
    """

    name: str
    execute: Callable

    def __str__(self):
        return self.name


class _Runner(NamedTuple):
    execute: Callable

    def ready(self, bound):
        """A stand-in compiles when it runs."""

    def launch(self, bound):
        return partial(self.execute, bound)


def compiled_for(kernel, target):
    if isinstance(target, str):
        return treadle.compile(kernel, target=target)
    compiled = treadle.compile(kernel, target="reference")
    compiled.definition = kernel
    compiled.runner = _Runner(partial(target.execute, compiled))
    return compiled
