"""The rules of the `scf` and `cfg` dialects. A terminator checks what it hands on."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from treadle.ir.core import Op, Value
from treadle.ir.verifier import Verifier, fault
from treadle.loom.rules.base import (
    ADDRESS,
    BOOLEAN,
    POSITION,
    agree,
    bad,
    count,
    declare,
    rule,
    types_for,
)
from treadle.support.wording import counted

_YIELDS = ["scf.yield"]


def _hands(
    op: Op, values: Sequence[Value], takers: Sequence[Value], whose: str, code: str = "TYPE/009"
) -> None:
    if len(values) != len(takers):
        message = (
            f"{op.name} gives {counted(len(values), 'value')}, wanted {len(takers)} for {whose}"
        )
        raise fault(op, "STRUCTURE/025" if op.name == "cfg.br" else "STRUCTURE/008", message)
    agree(op, values, types_for(takers, values), whose, code)


def _rising_keys(op: Op, _: Verifier) -> None:
    if any(first >= second for first, second in pairwise(op["keys"])):
        raise bad(op, "keys", "keys that rise, each given once")


declare("scf.select", condition=BOOLEAN, same="result true_value false_value")
declare("scf.switch", _rising_keys, selector=POSITION, ends=_YIELDS)
declare("scf.schedule.fence")


@rule(
    "scf.for",
    lower_bound=ADDRESS,
    upper_bound=ADDRESS,
    step=ADDRESS,
    pipeline_depth=POSITION,
    unroll_factor=POSITION,
    same="lower_bound upper_bound step",
    ends=_YIELDS,
)
def _for(op: Op, _: Verifier) -> None:
    inits = op["inits"]
    count(op, len(op.results), len(inits), "results")
    agree(op, inits, types_for(op.results, inits), "the loop's result", "TYPE/001")
    unrolled = ("unroll_factor" in op.attrs) + ("unroll_policy" in op.attrs)
    if unrolled == 2:
        raise fault(op, "STRUCTURE/014", "found unroll twice, wanted it once", "unroll")
    if "unroll_schedule" in op.attrs and not unrolled:
        raise fault(op, "STRUCTURE/014", "a schedule needs unroll before it", "schedule")


@rule("scf.if", condition=BOOLEAN, ends=_YIELDS)
def _if(op: Op, _: Verifier) -> None:
    if op.results and len(op.regions) < 2:
        raise fault(op, "STRUCTURE/013", "this scf.if has results, so it needs an else region")


@rule("scf.while", ends=["scf.condition", "scf.yield"])
def _while(op: Op, _: Verifier) -> None:
    args = op.regions[1].entry.args
    count(op, len(args), len(op.results), "`do` arguments", "STRUCTURE/007")
    agree(op, args, types_for(op.results, args), "the loop's result", "TYPE/013")


@rule("scf.condition", condition=BOOLEAN)
def _condition(op: Op, verifier: Verifier) -> None:
    _hands(op, op["forwarded"], verifier.parents[-1].results, "the results of scf.while")


@rule("scf.yield")
def _yield(op: Op, verifier: Verifier) -> None:
    parent = verifier.parents[-1]
    if parent.name == "scf.while":
        _hands(op, op.operands, parent.regions[0].entry.args, "what scf.while carries")
    else:
        _hands(op, op.operands, parent.results, f"the results of {parent.name}")


@rule("scf.lookup", _rising_keys, selector=POSITION)
def _lookup(op: Op, _: Verifier) -> None:
    for row in (*op["rows"], op["default"]):
        count(op, len(row), len(op.results), "values in a row", "PARSE/030")
        agree(op, row, types_for(op.results, row), "the result", "TYPE/001")


@rule("cfg.br")
def _branch(op: Op, _: Verifier) -> None:
    _hands(op, op.operands, op["dest"].args, f"^{op['dest'].label}", "STRUCTURE/026")


@rule("cfg.cond_br", condition=BOOLEAN)
def _conditional_branch(op: Op, _: Verifier) -> None:
    for block in (op["true_dest"], op["false_dest"]):
        if block.args:
            message = f"^{block.label} has arguments, which only cfg.br can give"
            raise fault(op, "STRUCTURE/025", message, f"^{block.label}")
