"""The scalar ops of the CPU program, on Weft's values."""

from __future__ import annotations

from treadle.intent.providers.weft.mlir import Values
from treadle.intent.providers.weft.values import BITS, Elements, element_of, is_float
from treadle.ir.core import Op, Value
from treadle.support.errors import Unsupported

_SIGNED = {
    "addi": "add", "subi": "sub", "muli": "mul", "divsi": "div", "remsi": "mod", "shli": "shl",
    "shrsi": "shr", "maxsi": "max", "minsi": "min",
}  # fmt: skip
_UNSIGNED = {"divui": "div", "remui": "mod", "shrui": "shr", "maxui": "max", "minui": "min"}
_BITWISE = {"andi": "and", "ori": "or", "xori": "xor"}
_FLOAT = {
    "addf": "add", "subf": "sub", "mulf": "mul", "divf": "div", "maxnumf": "max",
    "minnumf": "min", "maximumf": "maximum", "minimumf": "minimum",
}  # fmt: skip
_UNARY = {f"{kind}f": kind for kind in ("neg", "abs", "exp", "exp2", "log", "sqrt", "rsqrt")}
_CONVERSIONS = {"extsi", "extui", "trunci", "extf", "fptrunc", "sitofp", "uitofp", "fptosi"}
_EXPANDED = {
    "log1p", "sin", "cos", "sinturns", "asin", "erf", "erfc", "logistic", "tanh", "pow", "floor",
    "roundeven", "copysign", "fma",
}  # fmt: skip
_OPPOSITES = {"ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}

# The functions whose code has a branch in it.
BRANCHING = {"log1pf", "sinf", "cosf", "powf"}


def compute(w: Elements, op: Op, operands: Values) -> Value:
    """A constant, a selection or a lanewise op. No divisor is zero."""
    function, result = op.kind.lanewise, element_of(op.result.type)
    if function is None:
        return w.select(*operands) if operands else w.constant(op["value"], result)
    x = operands[0]
    if function == "bitcast":
        return w.bitcast(x, result)
    if function == "fptoui":
        return w.signed(w.convert(x, f"ui{BITS[result]}"))
    if function in _BITWISE:
        return w.binary(_BITWISE[function], *operands)
    unsigned = function in (*_UNSIGNED, "extui", "uitofp") or (
        function == "cmpi" and op["predicate"][0] == "u"
    )
    if x.type.element == "i1":
        operands = [w.select(y, w.constant(1 if unsigned else -1, "si8"), 0) for y in operands]
    if unsigned:
        operands = [w.unsigned(y) for y in operands]
    if function == "extui":
        return w.signed(w.convert(operands[0], f"ui{BITS[result]}"))
    if function in _CONVERSIONS:
        return w.convert(operands[0], result)
    if function == "cmpi":
        return w.compare(op["predicate"][-2:], *operands)
    if is_float(x.type.element):
        wide = "f64" if x.type.element == "f64" else "f32"
        return w.convert(_on_floats(w, op, [w.convert(y, wide) for y in operands]), result)
    return w.convert(w.signed(_on_integers(w, op, operands)), result)


def _on_integers(w: Elements, op: Op, operands: Values) -> Value:
    function = op.kind.lanewise or ""
    if kind := _SIGNED.get(function) or _UNSIGNED.get(function):
        return w.binary(kind, *operands)
    if function == "absi":
        return w.unary("abs", *operands)
    if function != "floordivsi":
        raise Unsupported(f"Weft cannot express {op.name}", op.span)
    # Weft's quotient rounds towards zero.
    quotient, rest = (w.binary(kind, *operands) for kind in ("div", "mod"))
    opposed = w.compare("lt", w.binary("xor", rest, operands[1]), 0)
    over = w.binary("and", w.compare("ne", rest, 0), opposed)
    return w.select(over, w.binary("sub", quotient, 1), quotient)


def _on_floats(w: Elements, op: Op, operands: Values) -> Value:
    function = op.kind.lanewise or ""
    if function in _FLOAT:
        return w.binary(_FLOAT[function], *operands)
    if function in _UNARY:
        return w.unary(_UNARY[function], *operands)
    if function == "cmpf":
        return _compare(w, op["predicate"], *operands)
    if function[:-1] not in _EXPANDED:
        raise Unsupported(f"Weft cannot express {op.name}", op.span)
    from treadle.intent.providers.weft.functions import apply

    return apply(w, function[:-1], operands)


def _compare(w: Elements, predicate: str, x: Value, y: Value) -> Value:
    """Weft does not say what `ne` makes of a NaN, so only the other predicates are used."""
    if predicate in ("ord", "uno"):
        ordered = w.binary("and", w.compare("eq", x, x), w.compare("eq", y, y))
        return ordered if predicate == "ord" else w.negate(ordered)
    if predicate in ("one", "ueq"):
        apart = w.binary("or", w.compare("lt", x, y), w.compare("gt", x, y))
        return apart if predicate == "one" else w.negate(apart)
    if predicate[0] == "u":
        return w.negate(w.compare(_OPPOSITES[predicate[1:]], x, y))
    return w.compare(predicate[1:], x, y)
