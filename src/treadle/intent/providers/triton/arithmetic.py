"""Scalar and lanewise ops in Triton, with the language's numerics.

Integers are held signed, and are cast for an unsigned op. Triton gives a bare number the type of
the other operand only in some places, so one is printed only where promotion gives that type too.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import copysign, isfinite
from typing import Any

import numpy as np

from treadle.intent.providers.printing import Code, Library, Printer, call, infix, prefix
from treadle.intent.providers.triton.idioms import idioms_of
from treadle.ir.core import Block, Op, Value
from treadle.loom.numbers import narrow
from treadle.loom.types import (
    BF16,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    F64,
    I1,
    I32,
    I64,
    INTEGERS,
    Scalar,
    element_of,
)

EIGHT_BIT = {F8E4M3: "e4m3", F8E5M2: "e5m2"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"lt": ">=", "le": ">", "gt": "<=", "ge": "<"}
# An operator, or a function.
_FLOAT = {
    "addf": "+", "subf": "-", "mulf": "*", "fmaf": "tl.fma", "absf": "tl.abs",
    "floorf": "tl.floor", "ceilf": "tl.ceil", "roundevenf": "libdevice.rint",
    "maximumf": "_maximum", "minimumf": "_minimum", "maxnumf": "tl.maximum",
    "minnumf": "tl.minimum", "logisticf": "_sigmoid", "sinturnsf": "_sin_turns",
    **{
        f"{name}f": f"libdevice.{name}"
        for name in (
            "exp", "exp2", "log", "log1p", "sin", "cos", "asin", "tanh", "erf", "erfc", "pow",
            "rsqrt", "copysign",
        )
    },
}  # fmt: skip
_INTEGER = {
    "addi": "+", "subi": "-", "muli": "*", "andi": "&", "ori": "|", "xori": "^", "shli": "<<",
    "shrsi": ">>", "divsi": "//", "remsi": "%", "maxsi": "tl.maximum", "minsi": "tl.minimum",
    "floordivsi": "_floor_div", "ceildivsi": "_ceil_div", "absi": "tl.abs",
}  # fmt: skip
_PYTHON_AGREES = ("addi", "subi", "muli")  # On compile-time numbers, which are small.
_PROMOTING = ("_maximum", "_minimum", "tl.maximum", "tl.minimum")


def dtype_of(type: Any) -> str:
    """How Triton holds an element of this type."""
    element = element_of(type)
    if element.family != "float" or element in EIGHT_BIT:
        return f"tl.int{element.bits}"
    return "tl.bfloat16" if element is BF16 else f"tl.float{element.bits}"


def bitcast(code: Code, dtype: str) -> Code:
    return code.method("to", dtype, bitcast=True)


def widened(code: Code, source: Scalar, target: Scalar) -> Code:
    """A float in a type that holds it exactly."""
    if source in EIGHT_BIT:
        code, source = call(f"_from_{EIGHT_BIT[source]}", code), F16
    return code if source is target else code.method("to", dtype_of(target))


def narrowed(code: Code, source: Scalar, target: Scalar) -> Code:
    """A float rounded once."""
    if source is F64 and target.bits < 32:
        code, source = call("_odd_f32", code), F32
    if target in EIGHT_BIT:
        return call(f"_to_{EIGHT_BIT[target]}", widened(code, source, F32))
    return code if source is target else code.method("to", dtype_of(target))


def _applied(spelling: str, operands: Sequence[Code]) -> Code:
    if spelling[0].isalpha() or spelling[0] == "_":
        return call(spelling, *operands)
    return infix(operands[0], spelling, operands[1])


def _bare(number: Any, type: Scalar) -> Code:
    if type.family != "float":
        text = str(bool(number) if type is I1 else int(number))
    elif not isfinite(number):
        return Code(f'float("{number}")', plain=True)
    else:
        short = float(str(np.float32(number))) if type is F32 else number
        text = repr(short if type is F32 and np.float32(short) == number else number)
    code = Code(text.lstrip("-"), plain=True)
    return prefix("-", code) if text[0] == "-" else code


class Arithmetic(Printer):
    NAME, DECORATOR = "Triton", "@triton.jit"
    RESERVED = frozenset({"tl", "triton", "libdevice", "int"})

    def __init__(self, body: Block, library: Library) -> None:
        self._idioms = idioms_of(body)
        super().__init__(body, library)

    def used_by(self, op: Op) -> Iterable[Value]:
        return self._idioms[op].operands if op in self._idioms else op.uses()

    def hint(self, value: Value) -> str:
        idiom = None if value.name or not value.op else self._idioms.get(value.op)
        return idiom.hint if idiom else super().hint(value)

    def loop_range(self, op: Op) -> Code:
        bounds = list(map(self.plain, op.operands[:3]))
        if op.operands[0].type is I32 or not all(bound.plain for bound in bounds):
            return super().loop_range(op)
        return call("range", self.typed(op.operands[0]), *bounds[1:])

    def literal(self, number: Any, type: Scalar, plain: bool = False) -> Code:
        if type.family != "float":
            is_bare = type in (I1, I32, I64)
        else:
            rounded = narrow(np.array(float(number)), type)
            number, bits = float(rounded), int(rounded.view(f"i{type.bytes}"))
            if type in EIGHT_BIT:
                return call("tl.full", "()", bits, dtype_of(type))
            if number == 0 and copysign(1, number) < 0:  # Triton's constants lose that sign.
                return bitcast(self.literal(bits, INTEGERS[type.bits]), dtype_of(type))
            is_bare = type.bits >= 32 and (
                not isfinite(number)
                or number == 0
                or (2.0**-126 <= abs(number) < 2.0**127 and float(np.float32(number)) == number)
            )
        code = _bare(number, type)
        return code if plain and is_bare else call("tl.full", "()", code, dtype_of(type))

    def typed(self, value: Value) -> Code:
        code = self.code(value)
        return call("tl.full", "()", code, dtype_of(value.type)) if code.plain else code

    def mixed(self, values: Sequence[Value]) -> list[Code]:
        """Operands of one type, of which at least one has it."""
        codes = list(map(self.plain, values))
        if all(code.plain for code in codes):
            codes[0] = self.typed(values[0])
        return codes

    def lanewise(self, op: Op) -> Code:
        name = op.kind.lanewise or "select"
        source, result = element_of(op.operands[0].type), element_of(op.result.type)
        if idiom := self._idioms.get(op):
            return call(idiom.function, *self.mixed(idiom.operands))
        if name == "select":
            return call("tl.where", self.typed(op.operands[0]), *self.mixed(op.operands[1:]))
        if name == "cmpf":
            return self._compare_floats(op, source)
        if name == "isnanf":
            code = self._computed(self.named(op.operands[0]), source)
            return infix(code, "!=", code)
        if name == "cmpi":
            is_unsigned = op["predicate"][0] == "u" and source is not I1
            lhs, rhs = self._unsigned(op.operands) if is_unsigned else self.mixed(op.operands)
            return infix(lhs, _RELATIONS[op["predicate"][-2:]], rhs)
        if name == "extsi" and source is I32 and self.code(op.operands[0]).plain:
            return self.code(op.operands[0])
        if source is not result:
            code, maker = self.typed(op.operands[0]), op.operands[0].op
            if name == "trunci" and maker and maker.kind.lanewise in ("shrui", "divui", "remui"):
                code = Code(code.text.removesuffix(f".to({dtype_of(source)})"))
            return self._convert(name, code, source, result)
        return (self._float if source.family == "float" else self._integer)(op, name, source)

    def _computed(self, code: Code, type: Scalar) -> Code:
        return widened(code, type, F32) if type.bits < 32 else code

    def _compare_floats(self, op: Op, type: Scalar) -> Code:
        predicate = op["predicate"]
        if predicate in ("ord", "uno", "one", "ueq"):
            a, b = (self._computed(self.named(value), type) for value in op.operands)
            ordered = infix(infix(a, "==", a), "&", infix(b, "==", b))
            unequal = infix(infix(a, "<", b), "|", infix(a, ">", b))
            found = ordered if predicate in ("ord", "uno") else unequal
            return prefix("~", found) if predicate[0] == "u" else found
        a, b = (self._computed(code, type) for code in self.mixed(op.operands))
        if predicate[0] == "u" and predicate != "une":
            return prefix("~", infix(a, _OPPOSITES[predicate[1:]], b))
        return infix(a, _RELATIONS[predicate[1:]], b)

    def _float(self, op: Op, name: str, type: Scalar) -> Code:
        is_native = type.bits >= 32 or (type is F16 and name in ("addf", "subf", "mulf", "absf"))
        wide = type if is_native else F32
        spelling = _FLOAT.get(name)
        if name == "divf":
            is_exact = wide is F32 and "afn" not in op.get("flags", ())
            spelling = "tl.div_rn" if is_exact else "/"
        elif name == "sqrtf":
            spelling = "tl.sqrt_rn" if wide is F32 else "tl.sqrt"
        elif name == "negf":  # Before 3.9, Triton's -x is 0 - x.
            negated = infix(self._computed(self.typed(op.operands[0]), type), "*", _bare(-1.0, F32))
            return narrowed(negated, type if type.bits >= 32 else F32, type)
        if spelling is None:
            raise self.refuse(op.name, op)
        if len(spelling) == 1 or spelling in _PROMOTING or wide is F32:
            operands = self.mixed(op.operands)
        else:
            operands = list(map(self.typed, op.operands))
        code = _applied(spelling, [widened(code, type, wide) for code in operands])
        return narrowed(code, wide, type)

    def _integer(self, op: Op, name: str, type: Scalar) -> Code:
        values = op.operands
        if name == "negi":
            return prefix("-", self.typed(values[0]))
        if name == "fmai":
            lhs, rhs = self.mixed(values[:2])
            return infix(infix(lhs, "*", rhs), "+", self.plain(values[2]))
        if name == "xori" and self.number(values[1]) == (1 if type is I1 else -1):
            return prefix("~", self.typed(values[0]))
        if name == "addi" and -(2 ** (type.bits - 1)) < (self.number(values[1]) or 0) < 0:
            return infix(
                self.typed(values[0]), "-", self.literal(-self.number(values[1]), type, True)
            )
        spelling = _INTEGER.get(name.replace("ui", "si"))
        if spelling is None or (type is I1 and name not in ("andi", "ori", "xori")):
            raise self.refuse(f"{op.name} of {type}", op)
        if name.endswith("ui"):
            return _applied(spelling, self._unsigned(values)).method("to", dtype_of(type))
        if type is I32 and name in _PYTHON_AGREES:
            return _applied(spelling, list(map(self.plain, values)))
        if name in ("floordivsi", "ceildivsi"):
            return _applied(spelling, [self.typed(values[0]), self.plain(values[1])])
        return _applied(spelling, self.mixed(values))

    def _unsigned(self, values: Sequence[Value]) -> list[Code]:
        bits = element_of(values[0].type).bits
        codes = [self.typed(value).method("to", f"tl.uint{bits}") for value in values]
        number = self.number(values[1])
        if bits >= 32 and number is not None and 0 <= number < 2**31:
            codes[1] = self.plain(values[1])
        return codes

    def _convert(self, name: str, code: Code, source: Scalar, result: Scalar) -> Code:
        if name in ("extui", "uitofp") and source is not I1:
            code = code.method("to", f"tl.uint{source.bits}")
        elif name in ("extsi", "sitofp") and source is I1:
            code = prefix("-", code.method("to", "tl.int8"))
        match name:
            case "bitcast":
                is_same = dtype_of(source) == dtype_of(result)
                return code if is_same else bitcast(code, dtype_of(result))
            case "extf":
                return widened(code, source, result)
            case "fptrunc":
                return narrowed(code, source, result)
            case "trunci" if result is I1:
                return infix(infix(code, "&", Code("1")), "!=", Code("0"))
            case "sitofp" | "uitofp" if result is BF16 and source.bits > 16:
                wide = call("_odd_f64", code) if source is I64 else code.method("to", "tl.float64")
                return narrowed(wide, F64, BF16)
            case "sitofp" | "uitofp" if result.bits < 32:  # What f32 rounds, these cannot hold.
                return narrowed(code.method("to", "tl.float32"), F32, result)
            case "fptosi":
                limit = 2.0 ** (result.bits - 1)
                wide = self._computed(code, source)
                return call("_saturate", wide, dtype_of(result), -limit, limit)
            case "fptoui":
                wide, dtype = self._computed(code, source), f"tl.uint{result.bits}"
                code = call("_saturate", wide, dtype, 0.0, 2.0**result.bits)
        return code.method("to", dtype_of(result))
