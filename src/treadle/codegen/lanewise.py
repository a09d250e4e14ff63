"""Elementwise ops, by the name in `op.kind.lanewise`. What is not here is in the math library."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from treadle.codegen import x86
from treadle.codegen.builder import FLOATS, Lanes
from treadle.codegen.conversions import to_float, to_integer
from treadle.codegen.division import divide, divide_rounding
from treadle.codegen.estimates import ESTIMATES
from treadle.codegen.floats import NARROW, extremum, integral, narrow, widen
from treadle.ir.core import Op
from treadle.loom.types import F16, F64, I1, OFFSET, Scalar, element_of

Handler = Callable[..., Lanes]  # Takes the op, then its operands.


def lanewise(op: Op, operands: list[Lanes]) -> Lanes:
    name = op.kind.lanewise or ""
    if name in ON_STORAGE:
        return ON_STORAGE[name](op, *operands)
    source, handler = element_of(op.operands[0].type), ON_FLOATS.get(name, _library)
    if operands[0].function.traits.gpu:
        if source is F16 and name in ("addf", "subf", "mulf"):  # f32 would round to the same.
            halves = [x.cast("bitcast", "half") for x in operands]
            return halves[0].binary(f"f{name[:-1]}", halves[1]).bits()
        if source is F16 and name == "fmaf":
            return Lanes.fma(*(x.cast("bitcast", "half") for x in operands)).bits()
        if source is not F64 and "afn" in _flags(op) and name in ESTIMATES:
            handler = _plain(ESTIMATES[name])
    result = handler(op, *[widen(x, source) for x in operands])
    return narrow(result, _result(op)) if _result(op).family == "float" else result


def storage(type: Scalar) -> str:
    """The LLVM element type that holds a scalar."""
    return FLOATS[type.bits] if type.family == "float" and type not in NARROW else f"i{type.bits}"


def _result(op: Op) -> Scalar:
    return element_of(op.result.type)


def _binary(opcode: str) -> Handler:
    return lambda op, a, b: a.binary(opcode, b)


def _shift(opcode: str) -> Handler:
    return lambda op, a, b: a.binary(opcode, b & a.width - 1)


def _intrinsic(name: str, *extra: str) -> Handler:
    return lambda op, a, *others: a.intrinsic(name, *others, *extra)


def _plain(function: Callable[..., Lanes], **options: object) -> Handler:
    return lambda op, *operands: function(*operands, **options)


def _index_cast(op: Op, value: Lanes) -> Lanes:
    signed = element_of(op.operands[0].type) is not I1 and _result(op) is not OFFSET
    return value.resize(_result(op).bits, signed)


def _extract(op: Op, value: Lanes, signed: bool) -> Lanes:
    top: Lanes = value << value.width - op["offset"] - op["width"]
    field = top.binary("ashr" if signed else "lshr", value.width - op["width"])
    return field.resize(_result(op).bits, signed)


def _insert(op: Op, field: Lanes, base: Lanes) -> Lanes:
    mask = (1 << op["width"]) - 1 << op["offset"]
    result: Lanes = base & ~mask | (field.resize(base.width, False) << op["offset"]) & mask
    return result


def _byte_dot(op: Op, total: Lanes, unsigned: Lanes, signed: Lanes) -> Lanes:
    traits = total.function.traits
    if traits.quad_dot and total.length >= 4:
        return x86.byte_dot(total, unsigned, signed)
    if traits.avx2 and total.length >= 4 and op.get("small"):
        return total + x86.small_byte_dot(unsigned, signed)
    products = [(unsigned >> at & 0xFF) * (signed << 24 - at >> 24) for at in range(0, 32, 8)]
    return total + sum(products[1:], products[0])


def _bfloat_dot(op: Op, total: Lanes, lhs: Lanes, rhs: Lanes) -> Lanes:
    if op["flushes"] and total.function.traits.bfloat_dot:
        return x86.bfloat_dot(total, lhs, rhs)
    total = (lhs & -0x10000).as_float().fma((rhs & -0x10000).as_float(), total)
    return (lhs << 16).as_float().fma((rhs << 16).as_float(), total)


def _negate(op: Op, value: Lanes) -> Lanes:
    return -value if value.is_float else value ^ 1 << value.width - 1


def _magnitude(op: Op, value: Lanes) -> Lanes:
    return abs(value) if value.is_float else value & (1 << value.width - 1) - 1


def _copysign(op: Op, value: Lanes, sign: Lanes) -> Lanes:
    if value.is_float:
        return value.copysign(sign)
    return _magnitude(op, value) | sign & 1 << value.width - 1


# These see their operands as they are stored.
ON_STORAGE: dict[str, Handler] = {
    "addi": _binary("add"),
    "subi": _binary("sub"),
    "muli": _binary("mul"),
    "andi": _binary("and"),
    "ori": _binary("or"),
    "xori": _binary("xor"),
    "fmai": lambda op, a, b, c: a * b + c,
    "negi": lambda op, a: -a,
    "absi": lambda op, a: abs(a),
    "signi": lambda op, a: a >> a.width - 1 | a.ne(0).resize(a.width, False),
    "shli": _shift("shl"),
    "shrsi": _shift("ashr"),
    "shrui": _shift("lshr"),
    "rotli": lambda op, a, b: a.intrinsic("fshl", a, b),
    "rotri": lambda op, a, b: a.intrinsic("fshr", a, b),
    "minsi": _intrinsic("smin"),
    "maxsi": _intrinsic("smax"),
    "minui": _intrinsic("umin"),
    "maxui": _intrinsic("umax"),
    "ctlzi": _intrinsic("ctlz", "i1 false"),
    "cttzi": _intrinsic("cttz", "i1 false"),
    "ctpopi": _intrinsic("ctpop"),
    "divsi": _plain(divide, signed=True),
    "divui": _plain(divide, signed=False),
    "remsi": _plain(divide, signed=True, remainder=True),
    "remui": _plain(divide, signed=False, remainder=True),
    "ceildivsi": _plain(divide_rounding, signed=True, up=True),
    "ceildivui": _plain(divide_rounding, signed=False, up=True),
    "floordivsi": _plain(divide_rounding, signed=True, up=False),
    "cmpi": lambda op, a, b: a.compare(op["predicate"], b),
    "select": lambda op, mask, true, false: mask.select(true, false),
    "extsi": lambda op, a: a.resize(_result(op).bits),
    "extui": lambda op, a: a.resize(_result(op).bits, False),
    "trunci": lambda op, a: a.resize(_result(op).bits),
    "index_cast": _index_cast,
    "bitcast": lambda op, a: a.cast("bitcast", storage(_result(op))),
    "sitofp": lambda op, a: to_float(a, _result(op), True),
    "uitofp": lambda op, a: to_float(a, _result(op), False),
    "bitfield.extractu": partial(_extract, signed=False),
    "bitfield.extracts": partial(_extract, signed=True),
    "bitfield.insert": _insert,
    "wave.byte_dot": _byte_dot,
    "wave.bfloat_dot": _bfloat_dot,
    "negf": _negate,
    "absf": _magnitude,
    "copysignf": _copysign,
}


def _flags(op: Op) -> tuple[str, ...]:
    flags: tuple[str, ...] = op.attrs.get("flags", ())
    return flags


def _arithmetic(opcode: str) -> Handler:
    fusible = f"{opcode} contract"
    return lambda op, a, b: a.binary(fusible if "contract" in _flags(op) else opcode, b)


def _divide(op: Op, a: Lanes, b: Lanes) -> Lanes:
    # A divisor that is the same in all lanes is usually the same on every trip of a loop, too.
    source = op.operands[1].op
    uniform = b.known is not None or (source is not None and source.name == "vector.splat")
    return a * (1.0 / b) if uniform and "arcp" in _flags(op) else a / b


def _fused(op: Op, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """For a narrow type the sum is rounded to odd, so that narrowing it rounds once in all.

    The product is exact in f32, but for a bf16 one so large or small that no tie can come of it.
    So Knuth's two-sum gives the error of the sum.
    """
    total = a.fma(b, c)
    if _result(op) not in NARROW:
        return total
    product = a * b
    part = total - product
    error = (product - (total - part)) + (c - part)
    toward_zero = total.bits() + ((error.bits() ^ total.bits()) >> 31)
    return error.compare("one", 0.0).select((toward_zero | 1).as_float(), total)


def _extremum(op: Op, a: Lanes, b: Lanes, greater: bool, nan_wins: bool) -> Lanes:
    no_nans = "nnan" in _flags(op)
    return extremum(a, b, greater, nan_wins and not (no_nans and "nsz" in _flags(op)), no_nans)


def _clamp(op: Op, value: Lanes, lower: Lanes, upper: Lanes) -> Lanes:
    if op["mode"] == "ordered":
        return value.at_least(lower).at_most(upper)
    nan_wins = op["mode"] == "ieee"
    return _extremum(op, _extremum(op, value, lower, True, nan_wins), upper, False, nan_wins)


def _library(op: Op, *operands: Lanes) -> Lanes:
    from treadle.codegen.math import apply

    return apply(op, operands)


# These see their operands as f32 or f64, and a float result is rounded to its type afterwards.
ON_FLOATS: dict[str, Handler] = {
    "addf": _arithmetic("fadd"),
    "subf": _arithmetic("fsub"),
    "mulf": _arithmetic("fmul"),
    "divf": _divide,
    "fmaf": _fused,
    "sqrtf": _plain(Lanes.sqrt),
    "signf": lambda op, a: a.compare("one", 0.0).select(a.like(1.0).copysign(a), a),
    "minimumf": partial(_extremum, greater=False, nan_wins=True),
    "maximumf": partial(_extremum, greater=True, nan_wins=True),
    "minnumf": partial(_extremum, greater=False, nan_wins=False),
    "maxnumf": partial(_extremum, greater=True, nan_wins=False),
    "clampf": _clamp,
    **{
        f"{mode}f": _plain(integral, mode=mode)
        for mode in ("floor", "ceil", "trunc", "round", "roundeven")
    },
    "cmpf": lambda op, a, b: a.compare(op["predicate"], b),
    "isnanf": _plain(Lanes.is_nan),
    "isinff": lambda op, a: abs(a).eq(math.inf),
    "isfinitef": lambda op, a: abs(a) < math.inf,
    "extf": lambda op, a: a,
    "fptrunc": lambda op, a: a,
    "fptosi": lambda op, a: to_integer(a, _result(op).bits, True),
    "fptoui": lambda op, a: to_integer(a, _result(op).bits, False),
}
