"""Removes arithmetic whose results reach no effect, dead cycles through loops included.

Loads stay, since one may be volatile or fault. So does an instruction that writes no register,
which ptxas puts in to spend time, and the one that sets the stack pointer, which debuggers read.
A WARPSYNC.COLLECTIVE's sequence stays whole, since nothing public says what it may hold.
"""

from __future__ import annotations

from collections.abc import Iterator

from treadle.ir.core import Op, Value
from treadle.sass.check import Removed
from treadle.sass.dialect import Function, edges, rebuild, shape_of
from treadle.sass.dialect.registers import STACK_POINTER
from treadle.sass.passes.sites import Site, remove, text_of
from treadle.sass.schedule.kinds import is_pure

NAME = "dead-code"


def run(function: Function) -> Iterator[Site]:
    ops = function.instructions()
    dead = {op for op in ops if op.results and is_pure(op["instruction"]) and not _is_kept(op)}
    for block in function.blocks:
        if any(op["instruction"].mnemonic == "ENDCOLLECTIVE" for op in block.ops[:-1]):
            dead.difference_update(block.ops)
    dead.discard(next((op for op in ops if shape_of(op).defined & STACK_POINTER.bit), None))
    incoming: dict[Value, list[Value]] = {}
    for block in function.blocks:
        for successor, values in edges(block):
            for argument, value in zip(successor.args, values, strict=True):
                incoming.setdefault(argument, []).append(value)
    pending = [value for op in ops if op not in dead for value in op.operands]
    while pending:
        value = pending.pop()
        if value.op in dead:
            dead.remove(value.op)
            pending += value.op.operands
        elif value.op is None:
            pending += incoming.pop(value, ())
    yield from (Site(op, f"{text_of(op)} is dead", [Removed(op)]) for op in ops if op in dead)
    if dead:
        remove(function, dead)
        rebuild(function)


def _is_kept(op: Op) -> bool:
    return "relocation" in op.attrs or "target" in op.attrs or bool(op["instruction"].residue)
