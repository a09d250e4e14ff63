"""The rules of the `scalar` dialect."""

from __future__ import annotations

from treadle.ir.core import Op
from treadle.ir.verifier import Verifier
from treadle.loom.rules.base import (
    NUMBER,
    SCALAR,
    check_predicates,
    declare,
    literals,
    passes_through,
    rule,
    wrong_type,
)
from treadle.loom.rules.lanewise import declare_twins

declare_twins("scalar")
declare("scalar.constant", literals("value"), result=NUMBER)
declare("scalar.poison", result=SCALAR)
declare("scalar.assume", passes_through, check_predicates, values=NUMBER, result=NUMBER)


@rule("scalar.bitcast", input=NUMBER, result=NUMBER)
def _bitcast(op: Op, _: Verifier) -> None:
    if op.result.type.bits != op["input"].type.bits:
        raise wrong_type(op, op.result, f"a type as wide as {op['input'].type}")
