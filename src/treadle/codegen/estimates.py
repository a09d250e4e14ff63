"""What the flag `afn` allows on a GPU: f32 functions from the hardware's own approximations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from treadle.codegen.builder import Lanes
from treadle.codegen.shuffles import piecewise

_LOOSE = "afn arcp contract"
_IN_BASE_TWO = {"exp": math.e, "exp2": 2, "log": math.e, "log2": 2, "log10": 10}


def _estimate(name: str) -> Callable[[Lanes], Lanes]:
    def estimate(x: Lanes) -> Lanes:
        if x.function.traits.nvptx and name in _IN_BASE_TWO:
            return piecewise(partial(_in_base_two, name), [x], 1)
        return x.derive(f"call {_LOOSE} {x.type} @llvm.{name}({x})")

    return estimate


def _in_base_two(name: str, x: Lanes) -> Lanes:
    """LLVM's NVPTX back end has no other exponential or logarithm."""
    bits = math.log2(_IN_BASE_TWO[name])
    result: Lanes
    if name.startswith("exp"):
        result = (x * bits).intrinsic("nvvm.ex2.approx.f32")
    else:
        result = x.intrinsic("nvvm.lg2.approx.f") * (1 / bits)
    return result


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
