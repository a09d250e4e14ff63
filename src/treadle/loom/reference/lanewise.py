"""The ops that work element by element, and the kinds that combine two values."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from treadle.ir.core import Op
from treadle.loom.failures import DIVISION
from treadle.loom.kernel import Kernel
from treadle.loom.numbers import narrow
from treadle.loom.reference import floats
from treadle.loom.reference.floats import Function
from treadle.loom.reference.frames import Frame, Step, plans
from treadle.loom.reference.values import Array, bits_of, constant, from_bits, signed, wrap
from treadle.loom.types import I1, OFFSET, Scalar, element_of, length_of

_SIGNED: dict[str, Function] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "fmai": lambda a, b, c: a * b + c,
    "negi": np.negative,
    "absi": np.abs,
    "signi": np.sign,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "remsi": np.fmod,
    "floordivsi": np.floor_divide,
    "ceildivsi": lambda a, b: a // b + (np.fmod(a, b) != 0),
}
_UNSIGNED: dict[str, Function] = {
    "minui": np.minimum,
    "maxui": np.maximum,
    "divui": np.floor_divide,
    "remui": lambda a, b: a - a // b * b,
    "ceildivui": lambda a, b: a // b + (a % b != 0),
    "ctpopi": np.bitwise_count,
}
# These take the type's width, then unsigned operands.
_SIZED: dict[str, Function] = {
    "shli": lambda n, a, b: a << (b & n - 1),
    "shrui": lambda n, a, b: a >> (b & n - 1),
    "shrsi": lambda n, a, b: _as_signed(a) >> _as_signed(b & n - 1),
    "rotli": lambda n, a, b: a << (b & n - 1) | a >> (-b & n - 1),
    "rotri": lambda n, a, b: a >> (b & n - 1) | a << (-b & n - 1),
    "ctlzi": lambda n, a: n - np.bitwise_count(_smear(a, n)),
    "cttzi": lambda n, a: np.minimum(np.bitwise_count(~a & a - 1), n),
}
_DIVISIONS = {"divsi", "remsi", "floordivsi", "ceildivsi", "divui", "remui", "ceildivui"}

RELATIONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _as_signed(integers: Array) -> Array:
    return integers.view(f"i{integers.itemsize}")


def _smear(integers: Array, bits: int) -> Array:
    """With every bit below the highest set bit set too."""
    for power in range(bits.bit_length() - 1):
        integers = integers | integers >> 2**power
    return integers


def function_of(name: str, scalar: Scalar) -> Function:
    """A function whose operands and result all have the element type `scalar`."""
    if name in floats.EXACT:
        return floats.exact(floats.EXACT[name], scalar)
    if name in floats.APPROXIMATE:
        return floats.approximate(floats.APPROXIMATE[name], scalar)
    if name == "fmaf":
        return partial(floats.fma, scalar=scalar)
    if name in _SIGNED and (scalar is not I1 or name in ("andi", "ori", "xori")):
        return _SIGNED[name]
    read = signed if name in _SIGNED else bits_of
    function = _SIGNED.get(name) or _UNSIGNED.get(name) or partial(_SIZED[name], scalar.bits)
    return lambda *operands: wrap(function(*map(read, operands)), scalar)


def identity_of(kind: str, scalar: Scalar) -> Array:
    """What combining no values gives."""
    limit = 2 ** (scalar.bits - 1)
    numbers = {"muli": 1, "mulf": 1, "minsi": limit - 1, "maxsi": -limit, "minui": -1, "andi": -1}
    if kind in ("minimumf", "minnumf", "maximumf", "maxnumf"):
        return constant(math.inf if kind.startswith("min") else -math.inf, scalar)
    return constant(numbers.get(kind, 0), scalar)


def neutral_of(kind: str, scalar: Scalar) -> Array:
    """What leaves every value as it is, even -0 and NaN."""
    if kind in ("addf", "minnumf", "maxnumf"):
        return constant(-0.0 if kind == "addf" else math.nan, scalar)
    return identity_of(kind, scalar)


def convert(values: Array, source: Scalar, target: Scalar) -> Array:
    """The same numbers in another type. Integers are signed."""
    if source is target:
        return values
    if source.family != "float":
        to_float = target.family == "float"
        return (floats.from_integer if to_float else wrap)(signed(values), target)
    if target.family == "float":
        return narrow(floats.widen(values), target)
    return floats.to_integer(values, target, signed=True)


def _extract(is_signed: bool, offset: int, width: int, target: Scalar, values: Array) -> Array:
    top = bits_of(values).astype(np.uint64) << 64 - offset - width
    return wrap((_as_signed(top) if is_signed else top) >> 64 - width, target)


def _insert(offset: int, width: int, target: Scalar, field: Array, base: Array) -> Array:
    mask = np.uint64(2**width - 1 << offset)
    return wrap(bits_of(base) & ~mask | bits_of(field).astype(np.uint64) << offset & mask, target)


def _compare(predicate: str) -> Function:
    relation = RELATIONS[predicate[-2:]]
    read: Callable[[Array], Array] = bits_of if predicate[0] == "u" else signed
    return lambda a, b: relation(read(a), read(b))


def _function(op: Op) -> Function:
    name = op.kind.lanewise or ""
    source, target = element_of(op.operands[0].type), element_of(op.result.type)
    if name == "index_cast":
        name = "extui" if source is I1 or target is OFFSET else "extsi"
    match name:
        case "select":
            return np.where
        case "cmpi":
            return _compare(op["predicate"])
        case "cmpf":
            return partial(floats.compare, op["predicate"])
        case "isnanf" | "isinff" | "isfinitef":
            return lambda values: floats.TESTS[name](floats.widen(values))
        case "clampf":
            return floats.exact(floats.CLAMPS[op["mode"]], target)
        case "geluf":
            gelu = partial(floats.gelu, op["variant"], op.get("scale"))
            return floats.approximate(gelu, target)
        case "extf" | "fptrunc" | "extsi" | "trunci" | "sitofp" | "fptosi":
            return partial(convert, source=source, target=target)
        case "extui":
            return lambda values: wrap(bits_of(values), target)
        case "uitofp":
            return lambda values: floats.from_integer(bits_of(values), target)
        case "fptoui":
            return partial(floats.to_integer, scalar=target, signed=False)
        case "bitcast":
            return lambda values: from_bits(bits_of(values), target)
        case "bitfield.extractu" | "bitfield.extracts":
            return partial(_extract, name.endswith("s"), op["offset"], op["width"], target)
        case "bitfield.insert":
            return partial(_insert, op["offset"], op["width"], target)
    return function_of(name, target)


def plan_lanewise(op: Op) -> Step:
    function, operands = _function(op), op.operands
    if op.kind.lanewise in _DIVISIONS:
        return partial(_divide, op, function)
    if len(operands) == 2:
        lhs, rhs = operands
        return lambda frame: function(frame[lhs], frame[rhs])
    return lambda frame: function(*[frame[operand] for operand in operands])


def _divide(op: Op, function: Function, frame: Frame) -> Any:
    lhs, rhs = frame[op["lhs"]], frame[op["rhs"]]
    if not rhs.all():
        raise frame.fault(DIVISION, op, rhs == 0, f"{op.name} divides {{}} by zero", lhs)
    if not op.name.startswith("index."):
        return function(lhs, rhs)
    if lhs.min() < 0 or rhs.min() < 0:
        text = f"{op.name} of {{}} by {{}} has a negative operand"
        raise frame.fault(DIVISION, op, (lhs < 0) | (rhs < 0), text, lhs, rhs)
    return lhs // rhs if op.name == "index.div" else lhs - lhs // rhs * rhs


@plans("index.constant", "scalar.constant", "vector.constant")
@plans("scalar.poison", "vector.poison", "vector.empty")
def _constant(op: Op, _: Kernel) -> Step:
    type = op.result.type
    value = constant(op.get("value", 0), element_of(type), length_of(type))
    return lambda frame: value
