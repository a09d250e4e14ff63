"""Groups of ops that are one call in a provider."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from treadle.ir.core import Block, Op, Value
from treadle.loom.types import F32, F64, element_of


class Idiom(NamedTuple):
    """`hint` is a name for the result."""

    function: str
    operands: list[Value]
    hint: str


def idioms_of(body: Block, functions: Container[str]) -> dict[Op, Idiom]:
    ops = [inner for op in body.ops for inner in op.walk()]
    uses = Counter(value for op in ops for value in op.uses())
    found = {op: _fused(op, uses) or _rounded_up(op) for op in ops}
    return {op: idiom for op, idiom in found.items() if idiom and idiom.function in functions}


def _made_by(value: Value, function: str) -> list[Value]:
    return value.op.operands if value.op and value.op.kind.lanewise == function else []


def _fused(op: Op, uses: Counter[Value]) -> Idiom | None:
    """a * b + c, if both ops allow it and nothing else uses the product."""
    if op.kind.lanewise != "addf" or element_of(op.result.type) not in (F32, F64):
        return None
    for product, addend in op.operands, op.operands[::-1]:
        factors = _made_by(product, "mulf") if uses[product] == 1 else []
        if factors and all("contract" in x.get("flags", ()) for x in (op, product.op) if x):
            return Idiom("fma", [*factors, addend], "total")
    return None


def _rounded_up(op: Op) -> Idiom | None:
    """(a + (b - 1)) // b"""
    if op.kind.lanewise == "divsi" and (terms := _made_by(op.operands[0], "addi")):
        size, one = _made_by(terms[1], "subi") or (None, None)
        if size is op.operands[1] and one and one.op and one.op.get("value") == 1:
            return Idiom("cdiv", [terms[0], op.operands[1]], "blocks")
    return None
