"""`Lanes` that write Mojo, so that elementwise ops and the math library serve both languages.

Every integer has a signed type, one truth value is a `Bool`, and a buffer is `Bytes`. A length
that is no power of two, as a shuffle may make on its way, has lanes to spare.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from treadle.codegen.builder import BITS, Lanes, Operand
from treadle.intent.providers.mojo.layout import ATOM

if TYPE_CHECKING:
    from treadle.intent.providers.mojo.bodies import Body

# Each operator, how tightly it binds, and how tightly its left and right operands must.
_OPERATORS = {
    "add": ("+", 6, 6, 7),
    "sub": ("-", 6, 6, 7),
    "mul": ("*", 7, 7, 8),
    "div": ("/", 7, 7, 8),
    "sdiv": ("/", 7, 7, 8),
    "shl": ("<<", 5, 8, 8),
    "ashr": (">>", 5, 8, 8),
    "and": ("&", 4, 8, 8),
    "xor": ("^", 4, 8, 8),
    "or": ("|", 4, 8, 8),
}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "no": "rd"}
_FUNCTIONS = {"smin": "min", "smax": "max", "umin": "umin", "umax": "umax"}
_FLOATS = {"half": "f16", "float": "f32", "double": "f64"}


def dtype(element: str) -> str:
    return "DType.bool" if element == "i1" else _FLOATS.get(element, element)


def room(length: int) -> int:
    return 1 << (length - 1).bit_length()


def type_name(element: str, length: int) -> str:
    if length > 1:
        return (
            f"Mask[{room(length)}]"
            if element == "i1"
            else f"SIMD[{dtype(element)}, {room(length)}]"
        )
    if element in ("ptr", "i1"):
        return "Bytes" if element == "ptr" else "Bool"
    return f"{'Float' if element in _FLOATS else 'Int'}{BITS[element]}"


def number(element: str, value: float) -> str | None:
    """A literal that is exactly the value, if there is one. Integers wrap, and floats round."""
    if element == "i1":
        return str(bool(int(value) & 1))
    if element not in _FLOATS:
        half = 1 << BITS[element] - 1
        return str((int(value) + half) % (2 * half) - half)
    with np.errstate(over="ignore"):
        exact = np.dtype(f"f{BITS[element] // 8}").type(value)
    if math.isnan(exact) or 0 < abs(exact) < np.finfo(exact.dtype).tiny:
        return None
    # The shortest digits do, unless reading them as an f64 first would round them twice.
    short = float(str(exact))
    return repr(short if type(exact)(short) == exact else float(exact)).replace("inf", "INF")


def constant_text(element: str, length: int, value: float) -> str:
    type, literal = type_name(element, length), number(element, value)
    if literal is None:
        bits = struct.pack(">f" if element == "float" else ">d", value).hex()
        scalar = f"bitcast[{dtype(element)}](UInt{BITS[element]}(0x{bits}))"
        return f"{type}({scalar})" if length > 1 else scalar
    if element == "i1":
        return f"{type}(fill={literal})" if length > 1 else literal
    return f"{type}({literal})"


class Expression(Lanes):
    """`template` over `operands`; or, if it has `text`, a name or a constant."""

    __slots__ = ("level", "operands", "prefix", "template")
    function: Body

    def __init__(
        self, function: Body, text: str, element: str, length: int, known: float | None = None
    ) -> None:
        super().__init__(function, text, element, length, known)
        self.type = type_name(element, length)
        self.template = ""
        self.operands: Sequence[Expression] = ()
        self.level = ATOM
        self.prefix = "m" if element == "i1" else "v"

    def bare(self) -> Lanes:
        """A constant without its type, for where Mojo infers that."""
        if self.known is None or self.element == "i1":
            return self
        literal = number(self.element, self.known)
        return Expression(self.function, literal, self.element, self.length) if literal else self

    def _same(self, template: str, *others: Lanes, level: int = ATOM) -> Lanes:
        return self.function.express(
            self.element, self.length, template, self, *others, level=level
        )

    def _into(self, element: str, template: str, *others: Lanes, level: int = ATOM) -> Lanes:
        return self.function.express(element, self.length, template, self, *others, level=level)

    def _other(self, other: Operand) -> Lanes:
        value = self.like(other)
        assert isinstance(value, Expression)
        return value.bare()

    def binary(self, opcode: str, other: Operand) -> Lanes:
        name = opcode.partition(" ")[0].removeprefix("f")
        if self.element == "i1":
            other = self.like(other)
            if name not in ("and", "or", "xor"):
                signed = name not in ("lshr", "udiv", "urem")
                return self.resize(8, signed).binary(name, other.resize(8, signed)).resize(1)
            if name == "xor" and other.known:
                return (
                    self._same("~{:8}", level=8)
                    if self.length > 1
                    else self._same("not {:8}", level=1)
                )
        if name not in _OPERATORS:
            return self._same(name + "({}, {})", self._other(other))
        symbol, level, left, right = _OPERATORS[name]
        template = f"{{:{left}}} {symbol} {{:{right}}}"
        return self._same(template, self._other(other), level=level)

    def compare(self, predicate: str, other: Operand) -> Lanes:
        other, family, relation = self.like(other), predicate[:-2], predicate[-2:]
        if self.element == "i1":
            return self.resize(8).compare(predicate, other.resize(8))
        if self.is_float:
            if family == "u":
                return ~self.compare(f"o{_OPPOSITES[relation]}", other)
            if relation == "ne":
                return (self < other) | (self > other)
            if relation == "rd":
                return self.eq(self) if other.known == 0 else self.eq(self) & other.eq(other)
        left, right = "{:5}" if self.length == 1 else "{:9}", "{:5}" if self.length == 1 else "{}"
        if family == "u":
            left = right = "unsigned({})"
            if other.known is not None:
                right = str(int(other.known) % (1 << self.width))
        else:
            other = self._other(other)
        if self.length == 1:
            return self._into("i1", f"{left} {_RELATIONS[relation]} {right}", other, level=2)
        return self._into("i1", f"{left}.{relation}({right})", other)

    def cast(self, opcode: str, element: str) -> Lanes:
        if element == self.element:
            return self
        if self.element == "i1":
            one = -1 if opcode in ("sext", "sitofp") else 1
            return self.select(self.function.constant(element, self.length, one), 0)
        if element == "i1":
            return (self & 1).ne(0)
        target = dtype(element)
        template = {
            "bitcast": f"bitcast[{target}]({{}})",
            "ptrtoint": "Int64(Int({}))",
            "inttoptr": "Bytes(unsafe_from_address=Int({}))",
            "zext": f"unsigned({{}}).cast[{target}]()",
            "uitofp": f"unsigned({{}}).cast[{target}]()",
            "fptoui": f"{{:9}}.cast[Unsigned[{target}]]().cast[{target}]()",
        }.get(opcode, f"{{:9}}.cast[{target}]()")
        return self._into(element, template)

    def select(self, true: Operand, false: Operand) -> Lanes:
        model = true if isinstance(true, Lanes) else false
        assert isinstance(model, Lanes)
        true, false, express = model.like(true), model.like(false), self.function.express
        shape = model.element, model.length
        if self.length > 1:
            return express(*shape, "{:9}.select({}, {})", self, true, false)
        return express(*shape, "{:2} if {:1} else {:2}", true, self, false, level=0)

    def intrinsic(self, name: str, *others: Lanes | str) -> Lanes:
        values = [other for other in others if isinstance(other, Lanes)]
        if self.element == "i1":
            if name in ("ctlz", "cttz"):
                return ~self
            return self.resize(8).intrinsic(name, *(x.resize(8) for x in values)).resize(1)
        if name == "fma":
            return self._same("{:9}.fma({}, {})", *map(self._other, values))
        if name in ("fabs", "abs"):
            return self._same("abs({})")
        if name in _FUNCTIONS:
            return self._same(_FUNCTIONS[name] + "({}, {})", self._other(values[0]))
        if not others:
            return self._same(f'llvm["llvm.{name}"]({{}})')
        if len(values) == len(others) == 1:
            return self._same(f'llvm2["llvm.{name}"]({{}}, {{}})', *values)
        return self.function.call(self.element, self.length, f"llvm.{name}", self, *others)

    def __neg__(self) -> Lanes:
        return self if self.element == "i1" else self._same("-{:9}", level=8)

    def packed(self) -> Lanes:
        if self.length == 1:
            return self.resize(64, False)
        return self.function.express("i64", 1, "pack_bits({}).cast[i64]()", self)

    def any(self) -> Lanes:
        if self.length == 1:
            return self
        return self.function.express("i1", 1, "Bool({:9}.reduce_or())", self)

    def at(self, offset: Lanes | int) -> Lanes:
        if not isinstance(offset, Lanes):
            offset = self.function.constant("i64", 1, offset)
        return self._same("at({}, {})", offset)

    def load(self, element: str, length: int = 1, align: int = 1) -> Lanes:
        return self.function.load(element, length, self, self.function.constant("i64", 1, 0))

    def store(self, value: Lanes, align: int = 1) -> None:
        self.function.line("store({}, {}, 0)", value, self)

    def splat(self, length: int) -> Lanes:
        filling = "(fill={})" if self.element == "i1" else "({})"
        template = type_name(self.element, length) + filling
        return self.function.express(self.element, length, template, self)

    def followed_by(self, others: Sequence[Lanes]) -> Lanes:
        length = 1 + len(others)
        scalars = [self, *others, *[self] * (room(length) - length)]
        template = f"{type_name(self.element, length)}({', '.join(['{}'] * len(scalars))})"
        return self.function.express(self.element, length, template, *scalars)

    def pick(self, position: Lanes | int) -> Lanes:
        known = isinstance(position, int)
        template = f"{{:9}}[{position}]" if known else "{:9}[Int({})]"
        operands = [self] if isinstance(position, int) else [self, position]
        template = f"Bool({template})" if self.element == "i1" else template
        return self.function.express(self.element, 1, template, *operands)

    def shuffle(self, lanes: Sequence[int | None], second: Lanes | None = None) -> Lanes:
        have, want, express = room(self.length), room(len(lanes)), self.function.express
        picks = [
            at if lane is None else lane if lane < self.length else lane - self.length + have
            for at, lane in enumerate([*lanes, *[None] * (want - len(lanes))])
        ]
        source: Lanes = self
        while have < want:
            source = express(self.element, 2 * have, "{:9}.join({})", source, second or source)
            have, second = 2 * have, None
        first, template, operands = picks[0], "{:9}", [source]
        if first % want or first >= have or picks != list(range(first, first + want)):
            listed = ", ".join(map(str, [*picks, *range(want, have)]))
            template += f".shuffle[{listed}]({'{}' if second else ''})"
            first, operands = 0, [source, second] if second else operands
        if want < have:
            template += f".slice[{want}, offset={first}]()" if first else f".slice[{want}]()"
        return express(self.element, len(lanes), template, *operands)
