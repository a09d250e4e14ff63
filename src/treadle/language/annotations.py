"""What a kernel's parameters are annotated with.

These only record what was written. The front end checks it, so that a mistake shows its line.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple


class Annotation(NamedTuple):
    """`kind[items]`, where `kind` is `in`, `out`, `inout` or `constexpr`."""

    kind: str
    items: tuple[Any, ...]


class Constraints(NamedTuple):
    strides: Sequence[int | str | None] | None
    alias: str | None
    noalias: bool


class _Annotator:
    def __class_getitem__(cls, items: Any) -> Annotation:
        return Annotation(cls.__name__.lower(), items if type(items) is tuple else (items,))


class In(_Annotator):
    """`I.In[I.f32, ("M", 64)]`: an array that the kernel only reads.

    A shape has numbers and names; arrays that share a name must agree in that extent.
    """


class Out(_Annotator):
    """`I.Out[dtype, shape]`: an array that the kernel fills. Write an element before reading it."""


class InOut(_Annotator):
    """`I.InOut[dtype, shape]`: an array that the kernel reads and updates."""


class Constexpr(_Annotator):
    """`I.Constexpr[bool]`, or `int`, `float` or an `I.Enum`: a value fixed when compiling."""


class Enum(enum.Enum):
    """The base of a set of named choices for an `I.Constexpr` parameter."""


def constraints(
    *,
    strides: Sequence[int | str | None] | None = None,
    alias: str | None = None,
    noalias: bool = False,
) -> Constraints:
    """The third item of a view's annotation.

    `strides` demands strides, in elements, with None or a name for any. `noalias` demands that no
    other argument overlaps this one. `alias` names views that share memory, which any views may.
    """
    return Constraints(strides, alias, noalias)
