"""Scalar and lanewise ops in Triton, with the language's numerics.

Triton gives a bare number the type of the other operand only in some places, so one is printed only
where promotion gives that type too. Products are fused here, and Triton's own fusion stays off: it
also fuses inside AMD's math library, and spoils `pow`.
"""

from __future__ import annotations

from math import isfinite
from typing import Any

import numpy as np

from treadle.intent.providers.printing import Code, call, infix
from treadle.intent.providers.printing.arithmetic import bare
from treadle.intent.providers.printing.dialect import Dialect
from treadle.intent.providers.printing.fragments import Fragments
from treadle.ir.core import Op
from treadle.loom.types import F32, I1, I32, I64, Scalar, element_of

TL = Dialect(
    "tl",
    "int1",
    "to",
    bitcast=lambda code, dtype: code.method("to", dtype, bitcast=True),
    scalar=lambda code, dtype: call("tl.full", "()", code, dtype),
    decorator="@triton.jit",
    constant=": tl.constexpr",
)
dtype_of, bitcast = TL.dtype_of, TL.bitcast
_FUNCTIONS = {
    "fmaf": "tl.fma", "absf": "tl.abs", "sqrtf": "tl.sqrt", "floorf": "tl.floor",
    "ceilf": "tl.ceil", "roundevenf": "_round_even", "maximumf": "_maximum",
    "minimumf": "_minimum", "maxnumf": "tl.maximum", "minnumf": "tl.minimum",
    "logisticf": "_sigmoid", "sinturnsf": "_sin_turns",
    **{
        f"{name}f": f"libdevice.{name}"
        for name in (
            "exp", "exp2", "log", "log1p", "sin", "cos", "asin", "tanh", "erf", "erfc", "pow",
            "rsqrt", "copysign",
        )
    },
    "maxsi": "tl.maximum", "minsi": "tl.minimum", "floordivsi": "_floor_div",
    "ceildivsi": "_ceil_div", "absi": "tl.abs",
}  # fmt: skip


class Arithmetic(Fragments):
    NAME, DECORATOR = "Triton", TL.decorator
    DIALECT, FUNCTIONS, IDIOMS = TL, _FUNCTIONS, ("fma", "cdiv")
    RESERVED = frozenset({"tl", "triton", "libdevice", "int"})
    exact_sqrt = "tl.sqrt_rn"

    def may_be_bare(self, number: Any, type: Scalar) -> bool:
        if type.family != "float":
            return type in (I1, I32, I64)
        return type.bits >= 32 and (
            not isfinite(number)
            or number == 0
            or (2.0**-126 <= abs(number) < 2.0**127 and float(np.float32(number)) == number)
        )

    def spelling(self, op: Op, name: str, type: Scalar) -> str | None:
        if type is F32 and name == "sqrtf":
            return self.exact_sqrt
        is_exact = type is F32 and name == "divf" and "afn" not in op.get("flags", ())
        return "tl.div_rn" if is_exact else super().spelling(op, name, type)

    def lanewise(self, op: Op) -> Code:
        if op.kind.lanewise != "negf":
            return super().lanewise(op)
        type = element_of(op.result.type)  # Before 3.9, Triton's -x is 0 - x.
        negated = infix(self.computed(self.typed(op.operands[0]), type), "*", bare(-1.0, F32))
        return TL.narrowed(negated, type if type.bits >= 32 else F32, type)
