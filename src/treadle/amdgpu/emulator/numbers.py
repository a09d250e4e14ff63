"""Values with Python's operators, so that an instruction's meaning is one short expression.

A `Number` is one scalar or a chunk of lanes; the operands of one expression are all of one length.
Integers narrower than 32 bits are held extended to 32, and floats narrower than f32 as f32.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from treadle.ir.core import Value
from treadle.loom.build import Builder
from treadle.loom.types import (
    BF16,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    F64,
    I32,
    I64,
    INTEGERS,
    Scalar,
    element_of,
    length_of,
    with_element,
)

FLOATS = {"f16": F16, "bf16": BF16, "f32": F32, "f64": F64, "fp8": F8E4M3, "bf8": F8E5M2}
UP, DOWN, TO_ZERO = 1, 2, 3  # The hardware's rounding modes. 0 is to nearest even.


@cache
def width_of(type: str) -> int:
    """The bits of a type as mnemonics spell it, such as `u24` or `bf16`."""
    return int(type.lstrip("biufp"))


def _operator(integer: str, real: str = "", swap: bool = False) -> Callable[[Number, Any], Number]:
    """A `?` in a function's name stands for the sign's letter."""

    def apply(self: Number, other: Any) -> Number:
        function = real if self.is_float else integer.replace("?", "su"[not self.signed])
        operands = self.value, other.value if isinstance(other, Number) else other
        return self.like(self.b.apply(function, *(operands[::-1] if swap else operands)))

    return apply


def _relation(name: str, real: str) -> Callable[[Number, Any], Number]:
    def compare(self: Number, other: Any) -> Number:
        sign = "" if name in ("eq", "ne") else "su"[not self.signed]
        return self.test(real if self.is_float else sign + name, other)

    return compare


class Number:
    __slots__ = ("b", "signed", "value")

    def __init__(self, b: Builder, value: Value, signed: bool = False) -> None:
        self.b = b
        self.value = value
        self.signed = signed

    __add__ = __radd__ = _operator("addi", "addf")
    __mul__ = __rmul__ = _operator("muli", "mulf")
    __sub__, __rsub__ = _operator("subi", "subf"), _operator("subi", "subf", swap=True)
    __truediv__, __rtruediv__ = _operator("", "divf"), _operator("", "divf", swap=True)
    __and__, __or__, __xor__ = _operator("andi"), _operator("ori"), _operator("xori")
    # Shift amounts are taken modulo the width, as on the hardware.
    __lshift__, __rlshift__ = _operator("shli"), _operator("shli", swap=True)
    __rshift__ = _operator("shr?i")
    min, max = _operator("min?i", "minimumf"), _operator("max?i", "maximumf")
    copysign = _operator("", "copysignf")
    __lt__, __le__ = _relation("lt", "olt"), _relation("le", "ole")
    __gt__, __ge__ = _relation("gt", "ogt"), _relation("ge", "oge")
    eq, ne = _relation("eq", "oeq"), _relation("ne", "une")

    def __invert__(self) -> Number:
        return self ^ -1

    def __neg__(self) -> Number:
        return self.apply("negf" if self.is_float else "negi")

    def __abs__(self) -> Number:
        return self.apply("absf" if self.is_float else "absi")

    @property
    def is_float(self) -> bool:
        return element_of(self.value.type).family == "float"

    @property
    def width(self) -> int:
        return element_of(self.value.type).bits

    @property
    def known(self) -> int | None:
        return self.b.known(self.value)

    @property
    def nan(self) -> Number:
        return self.apply("isnanf")

    @property
    def bits(self) -> Number:
        """The same bits as an unsigned integer."""
        return Number(self.b, self.b.bitcast(self.value, INTEGERS[self.width]))

    @property
    def as_signed(self) -> Number:
        return Number(self.b, self.bits.value, True)

    @property
    def as_float(self) -> Number:
        return Number(self.b, self.b.bitcast(self.value, F32 if self.width == 32 else F64))

    def like(self, other: Value | Number | float) -> Number:
        """A number or a value with this one's type and sign."""
        if isinstance(other, Number):
            return other
        value = other if isinstance(other, Value) else self.b.constant(other, self.value.type)
        return Number(self.b, value, self.signed)

    def apply(self, function: str, *others: Any, **attrs: Any) -> Number:
        operands = [self.like(other).value for other in others]
        return self.like(self.b.apply(function, self.value, *operands, **attrs))

    def test(self, predicate: str, other: Any) -> Number:
        return self.apply("cmpf" if self.is_float else "cmpi", other, predicate=predicate)

    def fma(self, factor: Any, addend: Any) -> Number:
        return self.apply("fmaf", factor, addend)

    def pick(self, true: Any, false: Any) -> Number:
        """Chooses by this condition. Two plain numbers give a `u32`."""
        model = true if isinstance(true, Number) else false
        if not isinstance(model, Number):
            model = Number(self.b, self.b.constant(0, with_element(self.value.type, I32)))
        return model.like(self.b.select(self.value, *(model.like(x).value for x in (true, false))))

    def to(self, type: str) -> Number:
        """The nearest number of a type of 32 or 64 bits, or the low bits of an integer."""
        if type in FLOATS:
            if self.is_float:
                return self._resized(FLOATS[type])
            return self.apply("sitofp" if self.signed else "uitofp", to=FLOATS[type])
        signed, element = type[0] == "i", INTEGERS[width_of(type)]
        if self.is_float:
            value = self.b.apply("fptosi" if signed else "fptoui", self.value, to=element)
        else:
            value = self.b.resize(self.value, element, self.signed and self.width > 1)
        return Number(self.b, value, signed)

    def saturated(self, type: str) -> Number:
        """An integer, held to the range of a narrower type."""
        bits = width_of(type) - (type[0] == "i")
        below = self.min((1 << bits) - 1)
        return below.max(-(1 << bits) * (type[0] == "i")) if self.signed else below

    def field(self, type: str, index: int = 0) -> Number:
        """One of the elements of a type that these bits hold, lowest first."""
        bits, word = width_of(type), self.bits
        if bits == self.width:
            return word.as_float if type in FLOATS else Number(self.b, word.value, type[0] == "i")
        if type == "bf16":
            return (word & 0xFFFF0000 if index else word << 16).as_float
        if type in FLOATS:
            code = self.b.resize((word >> bits * index).value, INTEGERS[bits])
            return Number(self.b, self.b.bitcast(code, FLOATS[type]))._resized(F32)
        if type[0] == "i":
            spare = self.width - bits
            return (word << spare - bits * index).as_signed >> spare
        return word >> bits * index & (1 << bits) - 1

    def encoded(self, type: str, rounding: int = 0) -> Number:
        """The bits of this number in a type, with zeros above them."""
        if type not in FLOATS:
            word = self.to("u64" if width_of(type) == 64 else "u32")
            return word & (1 << width_of(type)) - 1 if width_of(type) < 32 else word
        rounded = self._resized(FLOATS[type])
        code = rounded.bits.to("u64" if type == "f64" else "u32")
        if not rounding or rounded.width >= self.width:
            return code
        size, found = abs(self), abs(rounded._resized(element_of(self.value.type)))
        outward = {UP: self > 0, DOWN: self < 0, TO_ZERO: size < 0}[rounding]
        return code + (outward & (found < size)).to("u32") - (~outward & (found > size)).to("u32")

    def _resized(self, element: Scalar) -> Number:
        if element is element_of(self.value.type):
            return self
        return self.apply("extf" if element.bits > self.width else "fptrunc", to=element)


class Pair(NamedTuple):
    """A 64-bit integer as the two registers that hold it, which spares lanes any shuffling."""

    low: Number
    high: Number

    @staticmethod
    def of(whole: Number) -> Pair:
        b, length = whole.b, length_of(whole.value.type)
        if length == 1:
            return Pair(whole.bits.to("u32"), (whole.bits >> 32).to("u32"))
        words = b.bitcast(whole.value, I32)
        return Pair(*(Number(b, b.slice(words, half, length, 2)) for half in (0, 1)))

    @property
    def whole(self) -> Number:
        b, length = self.low.b, length_of(self.low.value.type)
        if length == 1:
            return self.low.bits.to("u64") | self.high.bits.to("u64") << 32
        order = [half * length + lane for lane in range(length) for half in (0, 1)]
        return Number(b, b.bitcast(b.permute([self.low.value, self.high.value], order), I64))


def packed(fields: Sequence[Number], type: str, rounding: int = 0) -> Number:
    """A word whose elements are `fields`, lowest first."""
    word = fields[0].encoded(type, rounding)
    for at, field in enumerate(fields[1:], 1):
        word |= field.encoded(type, rounding) << at * width_of(type)
    return word
