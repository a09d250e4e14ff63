"""Treadle, untuned, through an ordinary call on NumPy arrays."""

from functools import cache, partial
from importlib import import_module

import treadle


@cache
def compiled(example, target):
    kernel = getattr(import_module(f"examples.{example.module}"), example.name)
    return treadle.compile(kernel, target=target)


def prepare(example, arguments, target="cpu"):
    return partial(compiled(example, target), *arguments)
