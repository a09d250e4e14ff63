"""The math functions that Weft lacks, from Treadle's own library, which is written on `Lanes`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from importlib import import_module

from treadle.codegen.builder import FLOATS, Function, Lanes, Operand
from treadle.codegen.floats import integral
from treadle.codegen.math import LIBRARY
from treadle.codegen.math.basics import exact_sum, pieces
from treadle.codegen.math.coefficients import TWO_OVER_PI
from treadle.codegen.traits import Traits
from treadle.intent.providers.weft.mlir import Values
from treadle.intent.providers.weft.values import BITS, Elements, is_float, union
from treadle.ir.core import Value

_ELEMENTS = {"float": "f32", "double": "f64", "i1": "i1", "i32": "si32", "i64": "si64"}
_WORD = 0xFFFFFFFF


def apply(w: Elements, name: str, operands: Values) -> Value:
    """A function of `LIBRARY`, a rounding mode, `fma` or `copysign`, on f32 or f64."""
    function = _Function(w)
    x, *others = (_Lanes(function, value) for value in operands)
    if name in LIBRARY:
        module = import_module(f"treadle.codegen.math.{LIBRARY[name].module}")
        return _value(getattr(module, name)(x, *others))
    return _value(x.intrinsic(name, *others) if others else integral(x, name))


def _value(lanes: Lanes | str) -> Value:
    assert isinstance(lanes, _Lanes)
    return lanes.value


class _Function(Function):
    def __init__(self, w: Elements) -> None:
        self.w = w
        self.traits = Traits(0, rounding=False)

    def constant(self, element: str, length: int, value: int | float) -> Lanes:
        return _Lanes(self, self.w.constant(value, _ELEMENTS[element]))

    def choose(
        self,
        condition: Lanes,
        then: Callable[[], Sequence[Lanes]],
        otherwise: Callable[[], Sequence[Lanes]],
        likely: bool | None = None,
    ) -> list[Lanes]:
        w, usual = self.w, [_value(x) for x in otherwise()]
        axes = union(*usual)
        results = w.branch(
            _value(condition),
            lambda: [w.fit(_value(x), axes) for x in then()],
            lambda: [w.fit(x, axes) for x in usual],
        )
        return [_Lanes(self, value) for value in results]

    def routine(
        self, name: str, body: Callable[..., Lanes], arguments: Sequence[Lanes], attributes: str
    ) -> Lanes:
        long = name == "quadrants" and arguments[0].width == 64
        return (_long_product if long else body)(*arguments)


class _Lanes(Lanes):
    """The operations that the rest of `Lanes` is made of, as Weft's ops."""

    __slots__ = ("owner", "value", "w")

    def __init__(self, function: _Function, value: Value) -> None:
        element, bits = value.type.element, BITS[value.type.element]
        super().__init__(function, "", FLOATS[bits] if is_float(element) else f"i{bits}", 1)
        self.owner, self.w, self.value = function, function.w, value

    def _of(self, value: Value) -> Lanes:
        return _Lanes(self.owner, value)

    def binary(self, opcode: str, other: Operand) -> Lanes:
        w, x, y = self.w, self.value, _value(self.like(other))
        if opcode == "lshr":
            return self._of(w.signed(w.binary("shr", w.unsigned(x), w.unsigned(y))))
        return self._of(w.binary("shr" if opcode == "ashr" else opcode.removeprefix("f"), x, y))

    def compare(self, predicate: str, other: Operand) -> Lanes:
        if predicate in ("uno", "une"):
            return ~self.eq(other if predicate == "une" else self)
        return self._of(self.w.compare(predicate[-2:], self.value, _value(self.like(other))))

    def cast(self, opcode: str, element: str) -> Lanes:
        x = self.w.unsigned(self.value) if opcode == "zext" else self.value
        change = self.w.bitcast if opcode == "bitcast" else self.w.convert
        return self._of(change(x, _ELEMENTS[element]))

    def select(self, true: Operand, false: Operand) -> Lanes:
        choices = (_value(x) if isinstance(x, Lanes) else x for x in (true, false))
        return self._of(self.w.select(self.value, *choices))

    def any(self) -> Lanes:
        return self._of(self.w.any(self.value))

    def __neg__(self) -> Lanes:
        return self._of(self.w.unary("neg", self.value))

    def intrinsic(self, name: str, *others: Lanes | str) -> Lanes:
        lanes = [self._of(_value(other)) for other in others]
        if name == "fma":
            return _fused(self, *lanes)
        if name == "copysign":
            sign = 1 << self.width - 1
            return (self.bits() & sign - 1 | lanes[0].bits() & sign).as_float()
        return self._of(self.w.unary({"fabs": "abs", "sqrt": "sqrt"}[name], self.value))


def _fused(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """Weft may fuse a product and a sum, but has no op that must. So keep the product's error."""
    if x.width == 32:
        return (x.resize(64) * y.resize(64) + z.resize(64)).resize(32)

    def halves(whole: Lanes) -> tuple[Lanes, Lanes]:  # By bits, which no fusing can undo.
        high = (whole.bits() + (1 << 26) & -(1 << 27)).as_float()
        return high, whole - high

    # Dekker's product and Knuth's sum.
    product, (a, b), (c, d) = x * y, halves(x), halves(y)
    total = product + z
    part = total - product
    lost = (product - (total - part) + (z - part)) + (a * c - product + a * d + b * c + b * d)
    return ((abs(lost) > 0.0) & (abs(lost) < math.inf)).select(total + lost, total)


def _long_product(size: Lanes) -> Lanes:
    """The library's reduction of a huge angle, in digits of 32 bits and with no table in memory."""
    table = int.from_bytes(TWO_OVER_PI)
    skipped = (8 * len(TWO_OVER_PI) - 190 + 1075) - size.bits().lshr(52)
    places = [skipped.lshr(6).eq(at) for at in range(len(TWO_OVER_PI) // 8 + 1)]
    words = [size.bits().like(0)] * 4
    for at, place in enumerate(places):
        words = [place.select(table >> 64 * (at + k), word) for k, word in enumerate(words)]
    shift = skipped & 63
    window = [words[k].lshr(shift) | words[k + 1] << 1 << 63 - shift for k in range(3)]
    factors = [half for word in window for half in (word & _WORD, word.lshr(32))]
    significand = size.bits() & (1 << 52) - 1 | 1 << 52
    digits = [shift.like(0)] * 6
    for offset, half in enumerate((significand & _WORD, significand.lshr(32))):
        carry = shift.like(0)
        for at in range(offset, 6):
            total = half * factors[at - offset] + digits[at] + carry
            digits[at], carry = total & _WORD, total.lshr(32)
    count = (digits[5] + (1 << 29)).lshr(30)
    digits[5] = digits[5] - (count << 30)
    terms = [x.cast("sitofp", "double") * 2.0 ** (32 * at - 190) for at, x in enumerate(digits)]
    high, errors = terms.pop(), []
    for term in terms[:0:-1]:
        high, error = exact_sum(high, term)
        errors.append(error)
    half_pi, half_pi_low, _ = pieces(size, "pi/2")
    rest = high.fma(half_pi, high * half_pi_low + reduce(Lanes.__add__, errors) * half_pi)
    return rest.bits() & ~(3 << 61) | (count & 3) << 61
