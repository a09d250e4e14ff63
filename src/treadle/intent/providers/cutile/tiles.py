"""Arithmetic, reductions, scans and products in cuTile."""

from __future__ import annotations

from math import inf, nan
from typing import Any

import numpy as np

from treadle.intent.providers.printing import Code, call, listed, wrapped
from treadle.intent.providers.printing.arithmetic import bare
from treadle.intent.providers.printing.dialect import EIGHT_BIT, Dialect
from treadle.intent.providers.printing.fragments import Fragments
from treadle.ir.core import Op, Value
from treadle.loom.types import F32, F64, I1, Scalar, element_of

CT = Dialect(
    "ct",
    "bool_",
    "astype",
    bitcast=lambda code, dtype: call("ct.bitcast", code, dtype),
    scalar=lambda code, dtype: call(dtype, code),
)
_WITH_NAN = "propagate_nan=True"
_FUNCTIONS = {
    **{
        f"{name}f": f"ct.{name}"
        for name in (
            "abs", "floor", "ceil", "exp", "exp2", "log", "sin", "cos", "tanh", "pow", "sqrt",
            "rsqrt",
        )
    },
    "maximumf": f"ct.maximum {_WITH_NAN}", "minimumf": f"ct.minimum {_WITH_NAN}",
    "maxnumf": "ct.maximum", "minnumf": "ct.minimum", "fmaf": "_fma", "copysignf": "_copysign",
    "roundevenf": "_round_even", "logisticf": "_sigmoid", "sinturnsf": "_sin_turns",
    "asinf": "_asin", "log1pf": "_log1p", "maxsi": "ct.maximum", "minsi": "ct.minimum",
    "absi": "ct.abs", "floordivsi": "//", "ceildivsi": "ct.cdiv",
}  # fmt: skip
_TRUNCATING = {"divsi": "_c_div", "remsi": "_c_rem"}
_APPROXIMATE = {
    "divf": "ct.truediv rounding_mode=ct.RoundingMode.FULL",
    "tanhf": "ct.tanh rounding_mode=ct.RoundingMode.APPROX",
}
_REDUCTIONS = {
    "addf": "ct.sum", "addi": "ct.sum", "mulf": "ct.prod", "muli": "ct.prod", "maxsi": "ct.max",
    "minsi": "ct.min", "maximumf": f"ct.max {_WITH_NAN}", "minimumf": f"ct.min {_WITH_NAN}",
}  # fmt: skip
_SCANS = {"addf": "ct.cumsum", "addi": "ct.cumsum", "mulf": "ct.cumprod", "muli": "ct.cumprod"}
_IDENTITIES = {
    "ori": 0, "xori": 0, "maxui": 0, "andi": -1, "minui": -1, "maximumf": -inf, "minimumf": inf,
    "maxnumf": nan, "minnumf": nan,
}  # fmt: skip


def _fits_f32(number: float) -> bool:
    with np.errstate(over="ignore"):
        return number != number or float(np.float32(number)) == number


class Tiles(Fragments):
    NAME, DIALECT, FUNCTIONS, IDIOMS = "cuTile", CT, _FUNCTIONS, ("cdiv",)
    RESERVED = frozenset({"ct", "struct"})
    REUSES_NAMES = False  # A variable that a loop assigns keeps the type that it had before.

    def may_be_bare(self, number: Any, type: Scalar) -> bool:
        return True

    def literal(self, number: Any, type: Scalar, plain: bool = False) -> Code:
        if type is F64 and not _fits_f32(number):
            return call("_f64", f'"{float(number)}"')
        return super().literal(number, type, plain)

    def spelling(self, op: Op, name: str, type: Scalar) -> str | None:
        if name in ("erff", "erfcf"):
            return f"_{name[:-1]}{type.bits}"
        if op.kind.lanewise in _TRUNCATING and not op.get("natural"):
            return _TRUNCATING[name]
        if name in _APPROXIMATE and type is F32 and "afn" in op.get("flags", ()):
            return _APPROXIMATE[name]
        return super().spelling(op, name, type)

    def lanewise(self, op: Op) -> Code:
        if op.kind.lanewise == "xori" and op.result.type is I1 and self.number(op.operands[1]):
            # cuTile refuses ~ on a scalar that it finds to be constant, even in a loop.
            return call("ct.bitwise_not", self.typed(op.operands[0]))
        return super().lanewise(op)

    def gpu_instance(self, op: Op) -> Code:
        return call("ct.bid", 0)

    def gpu_instances(self, op: Op) -> Code:
        return call("ct.num_blocks", 0)

    def gpu_iota(self, op: Op) -> Code:
        return call("ct.arange", *self.extents(op.result.type.shape), dtype="ct.int32")

    def gpu_transpose(self, op: Op) -> Code:
        if tuple(op["axes"]) == (1, 0):
            return call("ct.transpose", self.code(op["source"]))
        return call("ct.permute", self.code(op["source"]), listed(op["axes"]))

    def gpu_dot(self, op: Op) -> Code:
        """cuTile uses TF32 only for operands that have that type."""
        return call("ct.mma", *self.factors(op), self.code(op["addend"]))

    def gpu_reduce(self, op: Op) -> Code:
        return self._along(op, "ct.reduce", _REDUCTIONS)

    def gpu_scan(self, op: Op) -> Code:
        return self._along(op, "ct.scan", _SCANS)

    def _along(self, op: Op, general: str, builtins: dict[str, str]) -> Code:
        inputs, type = list(map(self.code, op.operands)), element_of(op.operands[0].type)
        function = "" if type in EIGHT_BIT or inputs[1:] else op.get("function") or ""
        if function in builtins and type is not I1:
            name, *keywords = builtins[function].split()
            return call(name, *inputs, op["axis"], *keywords)
        combine = self.combiner_of(op)
        if function in _IDENTITIES:
            return call(general, *inputs, op["axis"], combine, bare(_IDENTITIES[function], type))
        present = call("ct.ones", self.shape(op.operands[0]), "ct.bool_")
        nothing = listed([False, *map(_zero, op.operands)])
        padded = self._padded(combine, len(inputs))
        code = call(general, listed([present, *inputs]), op["axis"], padded, nothing)
        return code.then("[1:]" if inputs[1:] else "[1]")

    def _padded(self, combine: str, count: int) -> str:
        """cuTile wants a constant identity, so a flag is added that tells one from an element."""
        a, b, c = ([f"{side}{at}" for at in range(count)] for side in "abc")
        picks = (call("_pick", "has_a", "has_b", *each) for each in zip(a, b, c, strict=True))
        lines = [
            f"    {', '.join(c)} = {call(combine, *a, *b)}",
            f"    return {listed(['has_a | has_b', *picks])}",
        ]

        def text(name: str) -> str:
            header = f"def {call(name, 'has_a', *a, 'has_b', *b)}:"
            return "\n".join(part for line in (header, *lines) for part in wrapped(line))

        return self.library.add(f"{combine[1:]}_present", text)


def _zero(value: Value) -> Code:
    type = element_of(value.type)
    return Code("0") if type in EIGHT_BIT else bare(0.0, type)
