"""What a front end hands to the CPU runtime."""

from __future__ import annotations

from typing import NamedTuple

from treadle.ir.core import Module
from treadle.loom.arguments import Parameter


class Site(NamedTuple):
    """What a `wave.fail` means.

    `message` is a `str.format` template over the details. `origin` is a position in the list of
    spans that the program is loaded with, so that a cached program holds no source text.
    """

    code: str
    message: str
    origin: int


class Program(NamedTuple):
    """A module in wave form with two entries, `plan` and `run`, whose tasks are independent.

    Both start with the call's arguments: an integer as `i64`, a float as `f64`, and an array as a
    `buffer` and its length in bytes. `plan` gives the number of tasks, then `extras` more `i64`s.
    `run` takes those extras, then `first` and `last`, and does the tasks in that half-open range.
    `optimize` says whether LLVM's passes are worth their time. Unless it is `stoppable`, the
    program must see to Ctrl-C within a task itself.
    """

    name: str
    module: Module
    parameters: list[Parameter]
    extras: int
    sites: list[Site]
    optimize: bool = True
    stoppable: bool = True
