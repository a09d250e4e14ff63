"""FFMA.FTZ d, a, b, c  ->  FFMA d, a, b, c

The two agree to the bit unless an operand or the result is subnormal, which the first takes as
zero. FMZ, which also makes 0 * inf a zero, is left alone. Other modifiers stay.
"""

from __future__ import annotations

from collections.abc import Iterator

from treadle.sass.check import Modified
from treadle.sass.dialect import Function, settle
from treadle.sass.isa import Instruction
from treadle.sass.passes.sites import Site, text_of

NAME = "ffma-deftz"
CAVEAT = "changes rounding: subnormal numbers are no longer flushed to zero"


def run(function: Function) -> Iterator[Site]:
    ops = [op for op in function.instructions() if _flushes(op["instruction"])]
    for op in ops:
        yield Site(op, f"{text_of(op)} loses .FTZ", [Modified(op, dropped=("FTZ",))])
        kept = tuple(modifier for modifier in op["instruction"].modifiers if modifier != "FTZ")
        op.attrs["instruction"] = op["instruction"]._replace(modifiers=kept)
    if ops:
        settle(function)


def _flushes(each: Instruction) -> bool:
    return each.mnemonic == "FFMA" and "FTZ" in each.modifiers and not each.residue
