"""The `scalar` dialect: arithmetic on fixed-width integers and floats."""

from treadle.ir.table import row
from treadle.loom.dialects.lanewise import twins
from treadle.loom.dialects.vocabulary import ASSUME

ROWS = [
    *twins("scalar"),
    row("scalar.constant", " $value:literal : T(result)",
        "A number. An integer must fit its type's signed range, and a float needs a point or an "
        "exponent.",
        "%half = scalar.constant 0.5 : f32"),
    row("scalar.poison", " : T(result)",
        "A value that the program promises not to depend on. Treadle gives zero.",
        "%unset = scalar.poison : f32"),
    row("scalar.assume", ASSUME,
        "Gives its operands back, with a promise about them. The `reference` device checks it.",
        "%small = scalar.assume %a [range(%a, 0, 255)] : i32"),
    row("scalar.bitcast", " %input : T(input) to T(result)",
        "The same bits as another type of the same width.",
        "%bits = scalar.bitcast %x : f32 to i32", lanewise="bitcast"),
]  # fmt: skip
