"""What the flag `afn` allows on a GPU: f32 functions from the hardware's own approximations."""

from __future__ import annotations

import math
from collections.abc import Callable

from treadle.codegen.builder import Lanes

_LOOSE = "afn arcp contract"


def _estimate(name: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.derive(f"call {_LOOSE} {x.type} @llvm.{name}({x})")


def _quotient(a: Lanes, b: Lanes) -> Lanes:
    return a.binary(f"fdiv {_LOOSE}", b)


def _logistic(x: Lanes) -> Lanes:
    return _quotient(x.like(1.0), _estimate("exp2")(x * -math.log2(math.e)) + 1.0)


ESTIMATES: dict[str, Callable[..., Lanes]] = {
    **{f"{name}f": _estimate(name) for name in ("exp", "exp2", "log", "log2", "log10", "sqrt")},
    "divf": _quotient,
    "rsqrtf": lambda x: _quotient(x.like(1.0), _estimate("sqrt")(x)),
    "logisticf": _logistic,
    "siluf": lambda x: x.at_least(-128.0) * _logistic(x),
}
