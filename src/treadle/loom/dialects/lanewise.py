"""The functions that apply to each element, from which the scalar and vector twins are made."""

from __future__ import annotations

from treadle.ir.table import OpKind, row
from treadle.loom.dialects.vocabulary import FAST, FAST_FLAGS, INTEGER_TESTS

_WRAP = "(?<$flags(nsw|nuw)>?)"
_ONE, _TWO = " %input : T(result)", " %lhs, %rhs : T(result)"
_THREE = " %a, %b, %c : T(result)"
_CAST = " %input : T(input) to T(result)"
_FLOAT_TESTS = "oeq|ogt|oge|olt|ole|one|ord|ueq|ugt|uge|ult|ule|une|uno"

# (type rule, format) -> function -> what it gives. A test's format lacks its result type.
FUNCTIONS: dict[tuple[str, str], dict[str, str]] = {
    ("int", _WRAP + _TWO): {
        "addi": "The sum, wrapped.",
        "subi": "The difference, wrapped.",
        "muli": "The product, wrapped.",
        "shli": "`lhs` shifted left by `rhs` modulo the width.",
    },
    ("int", _TWO): {
        "divsi": "The signed quotient, rounded toward zero.",
        "divui": "The unsigned quotient, rounded down.",
        "remsi": "The signed remainder, which has the sign of `lhs`.",
        "remui": "The unsigned remainder.",
        "ceildivsi": "The signed quotient, rounded up.",
        "ceildivui": "The unsigned quotient, rounded up.",
        "floordivsi": "The signed quotient, rounded down.",
        "minsi": "The lesser, read as signed.",
        "maxsi": "The greater, read as signed.",
        "minui": "The lesser, read as unsigned.",
        "maxui": "The greater, read as unsigned.",
        "andi": "Bitwise and.",
        "ori": "Bitwise or.",
        "xori": "Bitwise exclusive or.",
        "shrsi": "`lhs` shifted right by `rhs` modulo the width, copying the sign bit.",
        "shrui": "`lhs` shifted right by `rhs` modulo the width, bringing in zeros.",
        "rotli": "`lhs` rotated left by `rhs` bits.",
        "rotri": "`lhs` rotated right by `rhs` bits.",
    },
    ("int", _ONE): {
        "negi": "The negation, wrapped.",
        "absi": "The magnitude; the least integer gives itself.",
        "signi": "-1, 0 or 1, by the sign.",
        "ctlzi": "The number of leading zero bits; the width for 0.",
        "cttzi": "The number of trailing zero bits; the width for 0.",
        "ctpopi": "The number of set bits.",
    },
    ("int", _WRAP + _THREE): {"fmai": "`a * b + c`, wrapped."},
    ("float", FAST + _TWO): {
        "addf": "The sum.",
        "subf": "The difference.",
        "mulf": "The product.",
        "divf": "The quotient.",
        "remf": "The remainder of a division rounded toward zero, as C's `fmod`.",
        "powf": "`lhs` to the power `rhs`.",
        "atan2f": "The angle of the point with y = `lhs` and x = `rhs`.",
        "copysignf": "The magnitude of `lhs` with the sign of `rhs`.",
        "minimumf": "The lesser; NaN if either is, and -0 is below +0.",
        "maximumf": "The greater; NaN if either is, and -0 is below +0.",
        "minnumf": "The lesser; a number wins over NaN.",
        "maxnumf": "The greater; a number wins over NaN.",
    },
    ("float", FAST + _ONE): {
        "negf": "The operand with its sign flipped.",
        "absf": "The operand with its sign cleared.",
        "expf": "e to the power x.",
        "exp2f": "2 to the power x.",
        "expm1f": "`exp(x) - 1`, accurate near 0.",
        "logf": "The natural logarithm.",
        "log2f": "The logarithm to base 2.",
        "log10f": "The logarithm to base 10.",
        "log1pf": "`log(1 + x)`, accurate near 0.",
        "sqrtf": "The square root.",
        "rsqrtf": "1 over the square root.",
        "cbrtf": "The cube root.",
        "sinf": "The sine of an angle in radians.",
        "cosf": "The cosine of an angle in radians.",
        "tanf": "The tangent of an angle in radians.",
        "sinturnsf": "The sine of an angle in whole turns.",
        "costurnsf": "The cosine of an angle in whole turns.",
        "asinf": "The inverse sine.",
        "acosf": "The inverse cosine.",
        "atanf": "The inverse tangent.",
        "sinhf": "The hyperbolic sine.",
        "coshf": "The hyperbolic cosine.",
        "tanhf": "The hyperbolic tangent.",
        "asinhf": "The inverse hyperbolic sine.",
        "acoshf": "The inverse hyperbolic cosine.",
        "atanhf": "The inverse hyperbolic tangent.",
        "erff": "The error function.",
        "erfcf": "`1 - erf(x)`, accurate for large x.",
        "logisticf": "`1 / (1 + exp(-x))`.",
        "siluf": "`x * logistic(x)`.",
        "softplusf": "`log(1 + exp(x))`.",
        "ceilf": "Rounded up to a whole number.",
        "floorf": "Rounded down to a whole number.",
        "truncf": "Rounded toward zero to a whole number.",
        "roundf": "The nearest whole number, with ties away from zero.",
        "roundevenf": "The nearest whole number, with ties to the even one.",
    },
    ("float", _ONE): {"signf": "-1 or 1, by the sign; zeros and NaN give themselves."},
    ("float", FAST + _THREE): {"fmaf": "`a * b + c`, rounded once."},
    (
        "float",
        f"<$mode:ordered|number|ieee(?, {FAST_FLAGS}?)> %value, %lower, %upper : T(result)",
    ): {
        "clampf": "`value` held between two bounds. `ordered` compares and selects, `number` is "
        "`maxnumf` then `minnumf`, and `ieee` is `maximumf` then `minimumf`."
    },
    (
        "gelu",
        f"<$variant:erf|tanh|logistic(?, {FAST_FLAGS}?)> %input {{scale?:float}} : T(result)",
    ): {
        "geluf": "The GELU activation: exact, by the tanh formula, or as "
        "`x * logistic(scale * x)`. Only the last takes `scale`."
    },
    ("int test", f" $predicate:{INTEGER_TESTS}, %lhs, %rhs : T(lhs)"): {
        "cmpi": "Compares integers, as signed (`s`) or unsigned (`u`)."
    },
    ("float test", f"{FAST} $predicate:{_FLOAT_TESTS}, %lhs, %rhs : T(lhs)"): {
        "cmpf": "Compares floats. With a NaN, the `o` tests are false and the `u` tests true."
    },
    ("float test", " %input : T(input)"): {
        "isnanf": "Whether it is NaN.",
        "isinff": "Whether it is an infinity.",
        "isfinitef": "Whether it is neither NaN nor an infinity.",
    },
    ("cast", _CAST): {
        "extf": "A float in a wider type, exactly.",
        "fptrunc": "A float in a narrower type, rounded to nearest even.",
        "extsi": "An integer widened with copies of its sign bit.",
        "extui": "An integer widened with zeros.",
        "trunci": "The low bits of an integer.",
        "sitofp": "The float nearest to a signed integer.",
        "uitofp": "The float nearest to an unsigned integer.",
        "fptosi": "A float as a signed integer, rounded toward zero and saturated; NaN gives 0.",
        "fptoui": "A float as an unsigned integer, rounded toward zero and saturated; NaN gives 0.",
    },
    ("bitfield", " %source {offset:int, width:int} : T(source) -> T(result)"): {
        "bitfield.extractu": "The `width` bits from bit `offset` up, widened with zeros.",
        "bitfield.extracts": "The `width` bits from bit `offset` up, widened with their sign.",
    },
}


def twins(dialect: str) -> list[OpKind]:
    """The row of each function in the `scalar` or the `vector` dialect."""
    outcome = " => i1" if dialect == "scalar" else " -> T(result)"
    return [
        row(f"{dialect}.{name}", format + outcome * rule.endswith("test"), doc, lanewise=name)
        for (rule, format), functions in FUNCTIONS.items()
        for name, doc in functions.items()
    ]
