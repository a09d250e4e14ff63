"""Weft's values and the ops that work on each of their elements.

Weft's integers have a sign. Those of the CPU program are held as signed, and are viewed as unsigned
for the ops that ask for it. Floats of fewer than 32 bits are only converted, moved and selected.
"""

from __future__ import annotations

from itertools import chain

from treadle.intent.providers.weft.mlir import Axes, Axis, Writer, array, form, literal
from treadle.ir.core import Value
from treadle.loom.integers import wrap
from treadle.loom.types import SCALARS, Scalar

Operand = Value | int | float


def element_of(scalar: Scalar) -> str:
    if scalar.family == "float":
        return "f8E4M3FN" if scalar.name == "f8E4M3" else scalar.name
    return "i1" if scalar.bits == 1 else f"si{scalar.bits}"


BITS = {element_of(scalar): scalar.bits for scalar in SCALARS.values()}
BITS |= {f"ui{bits}": bits for bits in (8, 16, 32, 64)}


def is_float(element: str) -> bool:
    return "f" in element


def union(*values: Value) -> Axes:
    """The axes of a result, in the order in which Weft wants them."""
    return tuple(dict.fromkeys(chain.from_iterable([value.type.axes for value in values])))


class Elements(Writer):
    """A Python number among the operands takes the type of the others."""

    def op(self, name: str, operands: list[Value], element: str, properties: str = "") -> Value:
        type = form(element, union(*operands))
        return self.pure(f"weft_kernel.{name}", operands, type, properties)

    def constant(self, number: float, element: str = "si64") -> Value:
        signed = element[:2] in ("si", "ui")
        if signed:
            bits = BITS[element]
            number = wrap(int(number), bits) if element[0] == "s" else int(number) % (1 << bits)
        text = literal(float(number) if is_float(element) else number, element)
        name = "weft_kernel.constant" if signed else "arith.constant"
        return self.early(name, form(element), f"value = {text}")

    def alike(self, *operands: Operand) -> list[Value]:
        element = next((x.type.element for x in operands if isinstance(x, Value)), "si64")
        return [x if isinstance(x, Value) else self.constant(x, element) for x in operands]

    def unary(self, kind: str, x: Value) -> Value:
        return self.op("unary", [x], x.type.element, f'kind = "{kind}"')

    def binary(self, kind: str, x: Operand, y: Operand) -> Value:
        operands = self.alike(x, y)
        return self.op("binary", operands, operands[0].type.element, f'kind = "{kind}"')

    def compare(self, predicate: str, x: Operand, y: Operand) -> Value:
        return self.op("compare", self.alike(x, y), "i1", f'predicate = "{predicate}"')

    def negate(self, condition: Value) -> Value:
        return self.binary("xor", condition, 1)

    def select(self, condition: Value, true: Operand, false: Operand) -> Value:
        choices = self.alike(true, false)
        type = form(choices[0].type.element, union(*choices, condition))
        return self.pure("weft_kernel.select", [condition, *choices], type)

    def bitcast(self, x: Value, element: str) -> Value:
        if x.op is not None and x.op.name == "weft_kernel.bitcast":
            x = x.op.operands[0]
        return x if x.type.element == element else self.op("bitcast", [x], element)

    def unsigned(self, x: Value) -> Value:
        return self.bitcast(x, f"ui{BITS[x.type.element]}")

    def signed(self, x: Value) -> Value:
        return self.bitcast(x, f"si{BITS[x.type.element]}")

    def convert(self, x: Value, element: str) -> Value:
        """The nearest float, or the integer towards zero. Integers wrap, and true is one."""
        source = x.type.element
        if source == element:
            return x
        if source == "i1":
            return self.select(x, self.constant(1, element), 0)
        if element == "i1":
            return self.compare("ne", self.binary("and", x, 1), 0)
        if element == "f8E4M3FN":  # It saturates, which Weft leaves open.
            x = x if source == "f64" else self.convert(x, "f32")
            x = self.binary("minimum", self.binary("maximum", x, -448), 448)
        elif is_float(source) and not is_float(element) and BITS[source] < 32:
            x = self.convert(x, "f32")
        source = x.type.element
        if "index" in (source, element):
            return self.op("cast", [x], element)
        if is_float(source) == is_float(element) and BITS[element] > BITS[source]:
            return self.op("widen", [x], element)
        if is_float(source) and BITS[element] < BITS[source]:
            rounding = "rne" if is_float(element) else "rtz"
            return self.op("narrow", [x], element, f'rounding = "{rounding}", saturate = false')
        return self.op("cast", [x], element)

    def iota(self, axis: Axis) -> Value:
        properties = f"start = 0 : i64, end = {axis.size} : i64"
        return self.signed(self.early("weft_kernel.iota", form("ui64", (axis,)), properties))

    def fit(self, x: Value, axes: Axes) -> Value:
        """A value with exactly these axes, which include its own."""
        type = form(x.type.element, axes)
        if x.type.axes and len(x.type.axes) < len(axes):
            x = self.select(self.fit(self.constant(1, "i1"), axes), x, x)
        if x.type.axes == axes:
            return x
        if not x.type.axes:
            return self.pure("weft_kernel.new", [x], type, "initialized = true")
        order = array([axis.identity for axis in axes])
        return self.pure("weft_kernel.reshape", [x], type, f"order = {order}")

    def reduce(self, kind: str, x: Value, axis: Axis) -> Value:
        type = form(x.type.element, tuple(each for each in x.type.axes if each != axis))
        properties = f'kind = "{kind}", axis = {x.type.axes.index(axis)} : i64'
        return self.pure("weft_kernel.reduce", [x], type, properties)

    def greatest(self, x: Value) -> Value:
        for axis in x.type.axes:
            x = self.reduce("max", x, axis)
        return x

    def any(self, condition: Value) -> Value:
        if not condition.type.axes:
            return condition
        return self.compare("ne", self.greatest(self.convert(condition, "si8")), 0)
