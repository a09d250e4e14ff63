"""Operators, casts and the functions that work element by element."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from treadle.intent.frontend import special
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.mistakes import ARGUMENT, TYPE, mistake
from treadle.intent.frontend.tensors import alike, converted, exactly, limits, pointwise, typed
from treadle.intent.frontend.values import (
    ELEMENTS,
    Typed,
    describe,
    dtype_argument,
    each,
    flag,
    is_literal,
    known,
    options_of,
    static,
)
from treadle.ir.core import Value
from treadle.language import dtypes
from treadle.language.dtypes import DType
from treadle.loom.types import INDEX

_FAMILIES = ("float", "signed", "unsigned", "bool")
# The function for each of those families.
_BINARY = {
    "+": ("addf", "addi", "addi", None),
    "-": ("subf", "subi", "subi", None),
    "*": ("mulf", "muli", "muli", None),
    "/": ("divf", None, None, None),
    "//": (None, "floordivsi", "divui", None),
    "%": (None, "remsi", "remui", None),
    "**": ("powf", None, None, None),
    "&": (None, "andi", "andi", "andi"),
    "|": (None, "ori", "ori", "ori"),
    "^": (None, "xori", "xori", "xori"),
    "<<": (None, "shli", "shli", None),
    ">>": (None, "shrsi", "shrui", None),
    "I.maximum": ("maximumf", "maxsi", "maxui", "ori"),
    "I.minimum": ("minimumf", "minsi", "minui", "andi"),
    "I.maximum_num": ("maxnumf", "maxsi", "maxui", "ori"),
    "I.minimum_num": ("minnumf", "minsi", "minui", "andi"),
}
_TESTS = {
    "==": ("oeq", "eq", "eq", "eq"),
    "!=": ("une", "ne", "ne", "ne"),
    "<": ("olt", "slt", "ult", "ult"),
    "<=": ("ole", "sle", "ule", "ule"),
    ">": ("ogt", "sgt", "ugt", "ugt"),
    ">=": ("oge", "sge", "uge", "uge"),
}
_HINTS = {
    "/": "; use // or cast to a float",
    "//": "; use I.floor(a / b)",
    "%": "; use a - b * I.floor(a / b)",
    "**": "; an integer's exponent must be known at compile time, and at least 0",
}
_MATH = {
    "exp": "expf", "log": "logf", "log1p": "log1pf", "sin": "sinf", "asin": "asinf", "cos": "cosf",
    "floor": "floorf", "erf": "erff", "erfc": "erfcf", "rsqrt": "rsqrtf", "sqrt": "sqrtf",
    "sigmoid": "logisticf",
}  # fmt: skip
_LEAST_NORMAL = 2.0**-126


def binary(b: Builder, lhs: Any, rhs: Any, symbol: str) -> Typed:
    exponent = static(rhs)
    if symbol == "**" and isinstance(lhs, Typed) and is_literal(exponent):
        whole = lhs.dtype.family != "float" and type(exponent) is int and exponent >= 0
        if lhs.dtype is not dtypes.bool and (whole or exponent in (1, 2, 3)):
            return Typed(pointwise(b, partial(_power, b, int(exponent)), lhs.value), lhs.dtype)
    x, y = alike(b, (lhs, rhs), f"'{symbol}'")
    family = _FAMILIES.index(x.dtype.family)
    if symbol in _TESTS:
        test = partial(b.compare, _TESTS[symbol][family])
        return Typed(pointwise(b, test, x.value, y.value), dtypes.bool)
    name = _BINARY[symbol][family]
    if name is None:
        hint = _HINTS.get(symbol, "") if x.dtype is not dtypes.bool else "; convert with I.cast"
        raise mistake(TYPE, f"'{symbol}' is not defined for {x.dtype}{hint}")
    if symbol in ("<<", ">>") and type(exponent) is int and not 0 <= exponent < x.dtype.bits:
        raise mistake(
            ARGUMENT, f"a shift of {x.dtype} wants 0 to {x.dtype.bits - 1}, got {exponent}"
        )
    function = partial(_modulo, b) if name == "remsi" else partial(b.apply, name)
    return Typed(pointwise(b, function, x.value, y.value), x.dtype)


def _power(b: Builder, exponent: int, x: Value) -> Value:
    if exponent < 2:
        return x if exponent else b.constant(1, x.type)
    times = partial(b.apply, "mulf" if x.type.family == "float" else "muli")
    half = _power(b, exponent // 2, x)
    return reduce(times, [half, half, x][: 2 + exponent % 2])


def _modulo(b: Builder, x: Value, y: Value) -> Value:
    """The remainder that has the divisor's sign."""
    divisor = known(y) or 0
    if divisor > 0 and x.type is INDEX and b.natural(x):
        return b.apply("remsi", x, y)
    if divisor > 0 and divisor.bit_count() == 1:
        return b.apply("andi", x, divisor - 1)
    rest = b.apply("remsi", x, y)
    if divisor > 0:
        opposed = b.compare("slt", rest, 0)
    else:
        opposed = b.both(b.compare("ne", rest, 0), b.compare("slt", b.apply("xori", rest, y), 0))
    return b.select(opposed, b.add(rest, y), rest)


def unary(b: Builder, value: Any, symbol: str) -> Typed:
    x = typed(b, value)
    function: Callable[[Value], Value]
    match symbol, x.dtype.family:
        case ("+", "float" | "signed" | "unsigned") | ("I.abs", "unsigned"):
            return x
        case "-", "float":
            function = partial(b.apply, "negf")
        case "-", "signed" | "unsigned":
            function = partial(b.sub, 0)
        case "I.abs", "float" | "signed":
            function = partial(b.apply, "absf" if x.dtype.family == "float" else "absi")
        case ("~", "signed" | "unsigned" | "bool") | ("not", "bool"):
            function = partial(b.apply, "xori", -1)
        case _:
            raise mistake(TYPE, f"'{symbol}' is not defined for {x.dtype}")
    return Typed(pointwise(b, function, x.value), x.dtype)


def _floats(b: Builder, name: str, *items: Any) -> list[Typed]:
    if all(type(item) in (int, float) for item in items):
        return [typed(b, item, dtypes.f64) for item in items]
    values = alike(b, items, f"I.{name}")
    if values[0].dtype.family != "float":
        message = f"I.{name} wants floats, got {describe(values[0])}; convert with I.cast"
        raise mistake(TYPE, message)
    return values


def _math(b: Builder, value: Any, name: str) -> Typed:
    [x] = _floats(b, name, value)
    expanded = {"lgamma": special.lgamma, "i0": special.i0}.get(name)
    function = partial(expanded, b) if expanded else partial(b.apply, _MATH[name])
    return Typed(pointwise(b, function, x.value), x.dtype)


def _approximable(
    b: Builder, name: str, approximate: Any, flush_to_zero: Any = False, **operands: Any
) -> Typed:
    values = _floats(b, name, *operands.values())
    loose, flush = flag(approximate, "approximate"), flag(flush_to_zero, "flush_to_zero")
    if flush and not loose:
        raise mistake(ARGUMENT, "flush_to_zero=True needs approximate=True")
    if loose and values[0].dtype is not dtypes.f32:
        raise mistake(TYPE, f"approximate=True wants f32, got {describe(values[0])}")
    attrs: dict[str, Any] = {"flags": ("afn",)} if loose else {}

    def flushed(x: Value) -> Value:
        tiny = b.compare("olt", b.apply("absf", x), _LEAST_NORMAL)
        return b.select(tiny, b.apply("copysignf", 0.0, x), x)

    def function(*xs: Value) -> Value:
        if name == "fdiv":
            quotient = b.apply("divf", *(map(flushed, xs) if flush else xs), **attrs)
            return flushed(quotient) if flush else quotient
        result = b.apply(f"{name}f", *xs, **attrs)  # exp2 of a subnormal is 1, flushed or not.
        return b.select(b.compare("olt", result, _LEAST_NORMAL), 0.0, result) if flush else result

    return Typed(pointwise(b, function, *(x.value for x in values)), values[0].dtype)


def select(b: Builder, condition: Any, true_value: Any, false_value: Any) -> Any:
    test = exactly(b, condition, dtypes.bool, "a condition")

    def choose(*options: Any) -> Typed:
        x, y = alike(b, options, "a selection")
        value = pointwise(b, b.select, test.value, x.value, y.value)
        return Typed(value, x.dtype, options_of(*options))

    return each(choose, true_value, false_value)


def cast(b: Builder, value: Any, dtype: Any) -> Typed:
    target = dtype_argument(dtype)
    number = static(value)
    if is_literal(number):
        if target.family == "bool":
            number = number != 0
        elif isinstance(number, float):
            least, greatest = limits(target)
            if target.family != "float" and not least - 1 < number < greatest + 1:
                raise mistake(TYPE, f"{number} is outside the range of {target}")
        elif target.family == "float" and abs(number) > 2**53:  # A Python float would round first.
            return converted(b, typed(b, value, dtypes.u64 if number > 0 else None), target)
        return Typed(b.constant(number, ELEMENTS[target]), target)
    return converted(b, typed(b, value), target)


def bitcast(b: Builder, value: Any, dtype: Any) -> Typed:
    x, target = typed(b, value), dtype_argument(dtype)
    if x.dtype.bits != target.bits:
        sizes = f"{x.dtype} has {x.dtype.bits} bits and {target} has {target.bits}"
        raise mistake(TYPE, f"I.bitcast wants dtypes of one width, but {sizes}")
    if x.dtype is target or "float" not in (x.dtype.family, target.family):
        return cast(b, x, target)
    if target is dtypes.index:
        return cast(b, bitcast(b, x, dtypes.i64), target)
    x = cast(b, x, dtypes.i64) if x.dtype is dtypes.index else x
    return Typed(pointwise(b, partial(b.apply, "bitcast", to=ELEMENTS[target]), x.value), target)


def integers(b: Builder, item: Any, dtype: DType, what: str) -> Typed:
    """Integers of any dtype, converted to `dtype`."""
    if type(item) is int:
        return typed(b, item, dtype)
    found = item if is_literal(item) or not hasattr(item, "dtype") else typed(b, item)
    if not isinstance(found, Typed) or found.dtype.family not in ("signed", "unsigned"):
        raise mistake(TYPE, f"{what} wants integers, got {describe(item)}")
    return cast(b, found, dtype)


def _bits(b: Builder, seed: Any, logical_counter: Any) -> Typed:
    key = integers(b, seed, dtypes.u64, "a seed")
    counter = integers(b, logical_counter, dtypes.u64, "a counter")
    return Typed(pointwise(b, partial(special.philox, b), key.value, counter.value), dtypes.u32)


def _uniform(b: Builder, seed: Any, logical_counter: Any, dtype: Any) -> Typed:
    if dtype_argument(dtype) not in (dtypes.f32, dtypes.f64):
        raise mistake(TYPE, f"I.random.uniform gives f32 or f64, not {dtype}")
    top = binary(b, _bits(b, seed, logical_counter), 8, ">>")
    return binary(b, cast(b, cast(b, top, dtypes.i32), dtype), 2.0**-24, "*")


INTRINSICS: dict[str, Callable[..., Any]] = {
    **{name: partial(_math, name=name) for name in (*_MATH, "lgamma", "i0")},
    **{name: partial(_approximable, name=name) for name in ("exp2", "fdiv", "tanh")},
    **{name[2:]: partial(binary, symbol=name) for name in _BINARY if name.startswith("I.")},
    "add": partial(binary, symbol="+"),
    "abs": partial(unary, symbol="I.abs"),
    "cast": cast,
    "bitcast": bitcast,
    "select": select,
    "mask": lambda b, value, valid, fill: select(b, valid, value, fill),
    "random.bits": _bits,
    "random.uniform": _uniform,
}
