"""How a provider spells types and casts, and the functions that providers share.

Integers are held signed. An 8-bit float is held as its bits in an `int8`: the provider's library
has `_from_e4m3`, which gives an f16, `_to_e4m3`, which takes an f32, and the same for `e5m2`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from treadle.intent.providers.printing.code import Code, call
from treadle.loom.types import BF16, F8E4M3, F8E5M2, F16, F32, F64, I1, Scalar, element_of

EIGHT_BIT = {F8E4M3: "e4m3", F8E5M2: "e5m2"}

# `xp` stands for the provider's module, and `: const` marks what is known at compile time.
_FUNCTIONS = """
def _saturate(x, dtype: const, least: const, most: const):
    # Toward zero, into least..most, with 0 for NaN.
    low, high = xp.full((), least + 0.0, x.dtype), xp.full((), most + 1.0, x.dtype)
    inside = xp.where((x > low) & (x < high), x, 0.0).astype(dtype)
    inside = xp.where(x <= low, xp.full((), least, dtype), inside)
    return xp.where(x >= high, xp.full((), most, dtype), inside)


def _odd_f32(x):
    # An f64 rounded to odd, so that narrowing it further rounds only once.
    near = x.astype(xp.float32)
    back = near.astype(xp.float64)
    bits = bitcast(near, xp.int32) - (xp.abs(back) > xp.abs(x)).astype(xp.int32)
    bits = bits | (back != x).astype(xp.int32)
    return bitcast(bits, xp.float32)


def _odd_f64(n):
    # The same for a 64-bit integer.
    odd = ((n >> 11) | ((n & 2047) != 0).astype(n.dtype)) << 11
    is_exact = xp.abs(n.astype(xp.float64)) < 9007199254740992.0
    return xp.where(is_exact, n, odd).astype(xp.float64)
"""


class Dialect(NamedTuple):
    """`converter` is the method that converts, and `scalar` gives a bare number a dtype."""

    module: str
    boolean: str
    converter: str
    bitcast: Callable[[Code, str], Code]
    scalar: Callable[[Code, str], Code]
    decorator: str = ""
    constant: str = ""

    def call(self, function: str, *arguments: object, **keywords: object) -> Code:
        return call(f"{self.module}.{function}", *arguments, **keywords)

    def dtype_of(self, type: Any, unsigned: bool = False) -> str:
        """How an element of this type is held."""
        element = element_of(type)
        if element is I1:
            return f"{self.module}.{self.boolean}"
        if element.family != "float" or element in EIGHT_BIT:
            return f"{self.module}.{'u' * unsigned}int{element.bits}"
        return f"{self.module}.{'b' * (element is BF16)}float{element.bits}"

    def cast(self, code: Code, type: Any, unsigned: bool = False) -> Code:
        return code.method(self.converter, self.dtype_of(type, unsigned))

    def widened(self, code: Code, source: Scalar, target: Scalar) -> Code:
        """A float in a type that holds it exactly."""
        if source in EIGHT_BIT:
            code, source = call(f"_from_{EIGHT_BIT[source]}", code), F16
        return code if source is target or code.plain else self.cast(code, target)

    def narrowed(self, code: Code, source: Scalar, target: Scalar) -> Code:
        """A float rounded once."""
        if source is F64 and target.bits < 32:
            code, source = call("_odd_f32", code), F32
        if target in EIGHT_BIT:
            return call(f"_to_{EIGHT_BIT[target]}", self.widened(code, source, F32))
        return code if source is target else self.cast(code, target)

    def functions(self) -> str:
        """Text for a `Library`."""
        text = re.sub(
            r"bitcast\((\w+), ([\w.]+)\)", lambda x: self.bitcast(Code(x[1]), x[2]).text, _FUNCTIONS
        )
        for ours, theirs in (
            ("xp.", f"{self.module}."),
            (".astype(", f".{self.converter}("),
            (": const", self.constant),
            ("def ", f"{self.decorator}\ndef "),
        ):
            text = text.replace(ours, theirs)
        return text
