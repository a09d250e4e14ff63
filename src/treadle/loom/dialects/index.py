"""The `index` dialect: arithmetic on element coordinates (`index`) and byte counts (`offset`)."""

from treadle.ir.table import row
from treadle.loom.dialects.vocabulary import ASSUME, INTEGER_TESTS

_BINARY = {
    "add": ("addi", "The sum of two `index` or two `offset` values."),
    "sub": ("subi", "The difference of two `index` or two `offset` values."),
    "mul": ("muli", "The product."),
    "div": ("divsi", "The quotient, for a dividend of at least 0 and a divisor above 0."),
    "rem": ("remsi", "The remainder, for a dividend of at least 0 and a divisor above 0."),
    "min": ("minsi", "The lesser, read as signed."),
    "max": ("maxsi", "The greater, read as signed."),
    "andi": ("andi", "Bitwise and."),
    "ori": ("ori", "Bitwise or."),
    "xori": ("xori", "Bitwise exclusive or."),
    "shli": ("shli", "`lhs` shifted left by `rhs` modulo 64."),
    "shrsi": ("shrsi", "`lhs` shifted right by `rhs` modulo 64, copying the sign bit."),
    "shrui": ("shrui", "`lhs` shifted right by `rhs` modulo 64, bringing in zeros."),
    "rotli": ("rotli", "The 64 bits of `lhs` rotated left."),
    "rotri": ("rotri", "The 64 bits of `lhs` rotated right."),
}
_UNARY = {
    "ctlzi": "The number of leading zeros among 64 bits.",
    "cttzi": "The number of trailing zeros among 64 bits.",
    "ctpopi": "The number of set bits.",
}

ROWS = [
    *(row(f"index.{name}", " %lhs, %rhs : T(result)", doc,
          f"%r = index.{name} %i, %j : index", lanewise=function)
      for name, (function, doc) in _BINARY.items()),
    *(row(f"index.{name}", " %input : T(result)", doc,
          f"%r = index.{name} %i : index", lanewise=name)
      for name, doc in _UNARY.items()),
    row("index.constant", " $value:literal : T(result)",
        "An `index`, or an `offset` of at least 0.",
        "%width = index.constant 256 : index"),
    row("index.madd", " %a, %b, %c : T(result)",
        "`a * b + c`.",
        "%flat = index.madd %i, %n, %j : index", lanewise="fmai"),
    row("index.scale", " %index, %stride : T(index), T(stride) -> T(result)",
        "A number of elements times a stride in bytes.",
        "%start = index.scale %i, %size : index, offset -> offset", lanewise="muli"),
    row("index.cast", " %input : T(input) to T(result)",
        "Converts to or from `index` or `offset`. It sign-extends into `index`, zero-extends into "
        "`offset`, and truncates on the way out.",
        "%position = index.cast %a : i32 to index", lanewise="index_cast"),
    row("index.cmp", f" $predicate:{INTEGER_TESTS}, %lhs, %rhs : T(lhs) => i1",
        "Compares two `index` or two `offset` values, as signed (`s`) or unsigned (`u`).",
        "%inside = index.cmp ult, %i, %n : index", lanewise="cmpi"),
    row("index.assume", ASSUME,
        "Gives its operands back, with a promise about them. The `reference` device checks it.",
        "%bounded = index.assume %i [range(%i, 0, 63), mul(%i, 4)] : index"),
]  # fmt: skip
