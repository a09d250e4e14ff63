"""Scalar and lanewise ops with the language's numerics, in any `Dialect`.

Integers are cast for an unsigned op, and floats of less than 32 bits mostly compute in f32.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import copysign, isfinite
from typing import Any, ClassVar

import numpy as np

from treadle.intent.providers.printing.code import Code, call, infix, prefix
from treadle.intent.providers.printing.dialect import EIGHT_BIT, Dialect
from treadle.intent.providers.printing.idioms import idioms_of
from treadle.intent.providers.printing.printer import Library, Printer
from treadle.ir.core import Block, Op, Value
from treadle.loom.numbers import narrow
from treadle.loom.types import BF16, F16, F32, F64, I1, I8, I32, I64, INTEGERS, Scalar, element_of

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"lt": ">=", "le": ">", "gt": "<=", "ge": "<"}
_OPERATORS = {
    "addf": "+", "subf": "-", "mulf": "*", "divf": "/", "negf": "-", "addi": "+", "subi": "-",
    "muli": "*", "negi": "-", "andi": "&", "ori": "|", "xori": "^", "shli": "<<", "shrsi": ">>",
    "divsi": "//", "remsi": "%",
}  # fmt: skip
_PYTHON_AGREES = ("addi", "subi", "muli")  # On compile-time numbers, which are small.
_PROMOTING = ("maximumf", "minimumf", "maxnumf", "minnumf")


def bare(number: Any, type: Scalar) -> Code:
    """A Python number."""
    if type.family != "float":
        text = str(bool(number) if type is I1 else int(number))
    elif not isfinite(number):
        return Code(f'float("{number}")', plain=True)
    else:
        short = float(str(np.float32(number))) if type is F32 else number
        text = repr(short if type is F32 and np.float32(short) == number else number)
    code = Code(text.lstrip("-"), plain=True)
    return prefix("-", code) if text[0] == "-" else code


def _applied(spelling: str, operands: Sequence[Code]) -> Code:
    if spelling not in _OPERATORS.values():
        function, *keywords = spelling.split()
        return call(function, *operands, *keywords)
    return infix(operands[0], spelling, operands[1]) if operands[1:] else prefix("-", operands[0])


class Arithmetic(Printer):
    """`FUNCTIONS` spells the ops that are not Python's operators: a name, and then any keywords.

    An unsigned op goes by the name of its signed twin. `IDIOMS` are the provider's among `idioms`.
    """

    DIALECT: ClassVar[Dialect]
    FUNCTIONS: ClassVar[Mapping[str, str]]
    IDIOMS: ClassVar[tuple[str, ...]]

    def __init__(self, body: Block, library: Library) -> None:
        self.xp = self.DIALECT
        self._idioms = idioms_of(body, self.IDIOMS)
        super().__init__(body, library)

    # What a subclass gives.

    def may_be_bare(self, number: Any, type: Scalar) -> bool:
        """Whether a Python number beside an operand of this type becomes just this constant."""
        raise NotImplementedError

    def spelling(self, op: Op, name: str, type: Scalar) -> str | None:
        """Of an op whose operands are given in this type."""
        return self.FUNCTIONS.get(name) or _OPERATORS.get(name)

    # Values.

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
        dtype = self.xp.dtype_of(type)
        if type.family == "float":
            rounded = narrow(np.array(float(number)), type)
            number, bits = float(rounded), int(rounded.view(f"i{type.bytes}"))
            if type in EIGHT_BIT:
                return self.literal(bits, I8)
            if number == 0 and copysign(1, number) < 0:  # Compilers take it for 0.0, its equal.
                return self.xp.bitcast(self.literal(bits, INTEGERS[type.bits]), dtype)
        code = bare(number, type)
        return code if plain and self.may_be_bare(number, type) else self.xp.scalar(code, dtype)

    def typed(self, value: Value) -> Code:
        code = self.code(value)
        return self.xp.scalar(code, self.xp.dtype_of(value.type)) if code.plain else code

    def mixed(self, values: Sequence[Value]) -> list[Code]:
        """Operands of one type, of which at least one has it."""
        codes = list(map(self.plain, values))
        if all(code.plain for code in codes):
            codes[0] = self.typed(values[0])
        return codes

    def computed(self, code: Code, type: Scalar) -> Code:
        return self.xp.widened(code, type, F32) if type.bits < 32 else code

    # Ops.

    def lanewise(self, op: Op) -> Code:
        name = op.kind.lanewise or "select"
        source, result = element_of(op.operands[0].type), element_of(op.result.type)
        if idiom := self._idioms.get(op):
            return self.xp.call(idiom.function, *self.mixed(idiom.operands))
        if name == "select":
            return self.xp.call("where", self.typed(op.operands[0]), *self.mixed(op.operands[1:]))
        if name == "cmpf":
            return self._compare_floats(op, source)
        if name == "isnanf":
            code = self.computed(self.named(op.operands[0]), source)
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
                code = Code(code.text.removesuffix(self.xp.cast(Code(""), source).text))
            return self._convert(name, code, source, result)
        return (self._float if source.family == "float" else self._integer)(op, name, source)

    def _compare_floats(self, op: Op, type: Scalar) -> Code:
        predicate = op["predicate"]
        if predicate in ("ord", "uno", "one", "ueq"):
            a, b = (self.computed(self.named(value), type) for value in op.operands)
            ordered = infix(infix(a, "==", a), "&", infix(b, "==", b))
            unequal = infix(infix(a, "<", b), "|", infix(a, ">", b))
            found = ordered if predicate in ("ord", "uno") else unequal
            return prefix("~", found) if predicate[0] == "u" else found
        a, b = (self.computed(code, type) for code in self.mixed(op.operands))
        if predicate[0] == "u" and predicate != "une":
            return prefix("~", infix(a, _OPPOSITES[predicate[1:]], b))
        return infix(a, _RELATIONS[predicate[1:]], b)

    def _float(self, op: Op, name: str, type: Scalar) -> Code:
        is_native = type.bits >= 32 or (type is F16 and name in ("addf", "subf", "mulf", "absf"))
        wide = type if is_native else F32
        spelling = self.spelling(op, name, wide)
        if spelling is None:
            raise self.refuse(op.name, op)
        if len(spelling) == 1 or name in _PROMOTING or (wide is F32 and name != "copysignf"):
            operands = self.mixed(op.operands)
        else:
            operands = list(map(self.typed, op.operands))
        code = _applied(spelling, [self.xp.widened(code, type, wide) for code in operands])
        return self.xp.narrowed(code, wide, type)

    def _integer(self, op: Op, name: str, type: Scalar) -> Code:
        values, last = op.operands, self.number(op.operands[-1]) or 0
        if name == "fmai":
            lhs, rhs = self.mixed(values[:2])
            return infix(infix(lhs, "*", rhs), "+", self.plain(values[2]))
        if name == "xori" and last == (1 if type is I1 else -1):
            return prefix("~", self.typed(values[0]))
        if name == "addi" and -(2 ** (type.bits - 1)) < last < 0:
            return infix(self.typed(values[0]), "-", self.literal(-last, type, True))
        spelling = self.spelling(op, name.replace("ui", "si"), type)
        if spelling is None or (type is I1 and name not in ("andi", "ori", "xori")):
            raise self.refuse(f"{op.name} of {type}", op)
        if name.endswith("ui"):
            return self.xp.cast(_applied(spelling, self._unsigned(values)), type)
        if type is I32 and name in _PYTHON_AGREES:
            return _applied(spelling, list(map(self.plain, values)))
        if spelling[0] == "_":
            return _applied(spelling, [self.typed(values[0]), self.plain(values[1])])
        return _applied(spelling, self.mixed(values))

    def _unsigned(self, values: Sequence[Value]) -> list[Code]:
        codes = [self.xp.cast(self.typed(value), value.type, unsigned=True) for value in values]
        number = self.number(values[1])
        if number is not None and 0 <= number < 2**31 and self.plain(values[1]).plain:
            codes[1] = self.plain(values[1])
        return codes

    def _convert(self, name: str, code: Code, source: Scalar, result: Scalar) -> Code:
        xp = self.xp
        if name in ("extui", "uitofp") and source is not I1:
            code = xp.cast(code, source, unsigned=True)
        elif name in ("extsi", "sitofp") and source is I1:
            code = prefix("-", xp.cast(code, I8))
        match name:
            case "bitcast":
                is_same = xp.dtype_of(source) == xp.dtype_of(result)
                return code if is_same else xp.bitcast(code, xp.dtype_of(result))
            case "extf":
                return xp.widened(code, source, result)
            case "fptrunc":
                return xp.narrowed(code, source, result)
            case "trunci" if result is I1:
                return infix(infix(code, "&", Code("1")), "!=", Code("0"))
            case "sitofp" | "uitofp" if result is BF16 and source.bits > 16:
                wide = call("_odd_f64", code) if source is I64 else xp.cast(code, F64)
                return xp.narrowed(wide, F64, BF16)
            case "sitofp" | "uitofp" if result.bits < 32:  # What f32 rounds, these cannot hold.
                return xp.narrowed(xp.cast(code, F32), F32, result)
            case "fptosi" | "fptoui":
                least = 0 if name == "fptoui" else -(2 ** (result.bits - 1))
                limits = xp.dtype_of(result, not least), least, least + 2**result.bits - 1
                code = call("_saturate", self.computed(code, source), *limits)
                return code if least else xp.cast(code, result)
        return xp.cast(code, result)
