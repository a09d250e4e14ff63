"""The rules of the elementwise functions, for the scalar and the vector twins alike."""

from __future__ import annotations

from typing import Any

from treadle.ir.core import Op, Value
from treadle.ir.verifier import Verifier
from treadle.loom.dialects.lanewise import FUNCTIONS
from treadle.loom.rules.base import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    Want,
    bad,
    declare,
    shaped,
    within,
    wrong_type,
)
from treadle.loom.types import element_of

# What each cast takes and gives, and whether it widens (1) or narrows (-1).
_CASTS = {
    "extf": (FLOAT, FLOAT, 1),
    "fptrunc": (FLOAT, FLOAT, -1),
    **dict.fromkeys(("extsi", "extui"), (INTEGER, INTEGER, 1)),
    "trunci": (INTEGER, INTEGER, -1),
    **dict.fromkeys(("sitofp", "uitofp"), (INTEGER, FLOAT, 0)),
    **dict.fromkeys(("fptosi", "fptoui"), (FLOAT, INTEGER, 0)),
}


def declare_twins(dialect: str) -> None:
    def lift(want: Want) -> Want:
        return want if dialect == "scalar" else shaped("vector", want)

    for (rule, _), functions in FUNCTIONS.items():
        names = " ".join(f"{dialect}.{name}" for name in functions)
        want = lift(INTEGER if rule.startswith(("int", "bitfield")) else FLOAT)
        wants: dict[str, Any] = {
            "operands": want,
            "result": lift(BOOLEAN) if rule.endswith("test") else want,
        }
        if rule == "cast":
            for name in functions:
                takes, gives = map(lift, _CASTS[name][:2])
                declare(f"{dialect}.{name}", _resizes, input=takes, result=gives, shapes=_ALL)
        elif rule == "bitfield":
            declare(names, *BITFIELD, _extracts, **wants, shapes=_ALL)
        elif rule.endswith("test"):
            declare(names, **wants, same="operands", shapes=_ALL)
        else:
            declare(names, *[_scaled] * (rule == "gelu"), **wants, same="result operands")


_ALL = "operands result"
BITFIELD = within("offset", 0), within("width", 1)


def check_bitfield(op: Op, whole: Value, part: Value) -> None:
    """The field lies within the elements of `whole`, and fits those of `part`."""
    room = element_of(whole.type).bits - op["offset"]
    if op["width"] > room:
        raise bad(op, "width", f"a field that ends within {element_of(whole.type)}")
    holds_width(op, part)


def holds_width(op: Op, value: Value) -> None:
    if element_of(value.type).bits < op["width"]:
        raise wrong_type(op, value, f"elements of at least {op['width']} bits")


def crosses_address(op: Op, _: Verifier) -> None:
    if "address" not in (element_of(value.type).family for value in (op["input"], op.result)):
        raise wrong_type(op, op.result, "index or offset on one side of the cast")


def _extracts(op: Op, _: Verifier) -> None:
    check_bitfield(op, op["source"], op.result)


def _resizes(op: Op, _: Verifier) -> None:
    way = _CASTS[str(op.kind.lanewise)][2]
    source = element_of(op["input"].type)
    if way and (element_of(op.result.type).bits - source.bits) * way <= 0:
        raise wrong_type(
            op, op.result, f"a type {'wider' if way > 0 else 'narrower'} than {source}"
        )


def _scaled(op: Op, _: Verifier) -> None:
    if ("scale" in op.attrs) != (op["variant"] == "logistic"):
        raise bad(op, "scale", "a scale for the logistic variant and for no other", "TYPE/005")
