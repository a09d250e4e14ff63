"""Atomic operations in Triton.

It has them for 32 and 64 bits, and adds 16-bit floats. Its maximum and minimum of floats lose NaN.
The rest are loops of compare-and-swap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from treadle.intent.providers.printing import Code, call
from treadle.intent.providers.triton.arithmetic import bitcast, dtype_of
from treadle.intent.providers.triton.fragments import Fragments
from treadle.ir.core import Block, Op, Region, Value
from treadle.loom.dialects import OPS
from treadle.loom.types import Scalar, element_of

_FUNCTIONS = {
    "addi": "add", "addf": "add", "andi": "and", "ori": "or", "xori": "xor", "xchgi": "xchg",
    "xchgf": "xchg", "maxsi": "max", "maxui": "max", "minsi": "min", "minui": "min",
    "load": "or",
}  # fmt: skip


class Place(NamedTuple):
    """`hidden("spare")` gives a pointer to 16 bytes whose contents do not matter."""

    pointers: Code
    mask: Code | None
    hidden: Callable[[str], Code]


def atomic(printer: Fragments, op: Op, place: Place) -> Code:
    kind, type = op["kind"], element_of(op["value"].type)
    order = {"sem": f'"{op["ordering"]}"'}
    pointers, value = place.pointers, printer.typed(op["value"])
    if kind in ("maximumf", "minimumf") or type.bits < (16 if kind == "addf" else 32):
        expected = op.get("expected") and printer.typed(op["expected"])
        arguments = pointers, value, expected, place.mask or True, place.hidden("spare")
        combine = printer.combiner(_update(kind, type, op), "update")
        return call("_atomic_loop", *arguments, combine, f"tl.uint{type.bits}", **order)
    held = dtype_of(type)
    if kind.endswith("ui") or (type.family == "float" and kind != "addf"):
        held = f"tl.{'u' * kind.endswith('ui')}int{type.bits}"

    def bits(code: Code) -> Code:
        return code if held == dtype_of(type) else bitcast(code, held)

    if held != dtype_of(type):
        pointers = pointers.method("to", call("tl.pointer_type", held))
    if kind == "cmpxchg":
        if place.mask:
            pointers = call("_or_spare", pointers, place.mask, place.hidden("spare"))
        old = call(
            "tl.atomic_cas", pointers, bits(printer.typed(op["expected"])), bits(value), **order
        )
    else:
        operand = 0 if kind == "load" else bits(value)
        old = call(f"tl.atomic_{_FUNCTIONS[kind]}", pointers, operand, mask=place.mask, **order)
    is_converted = held != dtype_of(type) and printer.uses[op.result]
    return bitcast(old, dtype_of(type)) if is_converted else old


def _update(kind: str, type: Scalar, origin: Op) -> Region:
    """An element's next value, from its old one and the operand."""
    block = Block([Value(type), Value(type)])
    result = block.args[kind != "load"]
    if kind not in ("load", "xchgi", "xchgf", "cmpxchg"):
        block.ops.append(Op(OPS[f"scalar.{kind}"], block.args, [type], span=origin.span))
        result = block.ops[0].result
    block.ops.append(Op(OPS["scf.yield"], [result]))
    return Region(block)
