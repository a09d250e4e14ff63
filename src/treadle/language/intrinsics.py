"""What makes a signature an intrinsic, and the names that the signatures use.

An intrinsic has no body. The front end binds a call's arguments by the signature, and finds what to
build by the name.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

from treadle.support.errors import Error

Scalar: TypeAlias = Any  # A number, known at compile time or not.
Tensor: TypeAlias = Any  # An immutable array with a `shape` and a `dtype`; a scalar has rank 0.
Values: TypeAlias = Any  # A tensor, or tuples and records of tensors.
View: TypeAlias = Any  # An array parameter or an `I.buffer`.
Domain: TypeAlias = Any  # An ordered set of coordinates.
Index: TypeAlias = Any  # What may stand in `x[...]`.
Shape: TypeAlias = Sequence[Scalar]
Axes: TypeAlias = int | Sequence[int]
Helper: TypeAlias = Callable[..., Any]

F = TypeVar("F", bound=Callable[..., Any])

NAMES: dict[object, str] = {}  # Each intrinsic's name after `I.`


def intrinsic(signature: F) -> F:
    name = signature.__qualname__.removesuffix(".__call__").lstrip("_")

    @wraps(signature)
    def outside(*arguments: Any, **named: Any) -> None:
        raise Error(f"I.{name} works only in the body of a @treadle.kernel or a @treadle.fn")

    NAMES[outside] = name
    return cast(F, outside)
