"""A GPU takes the author's `assume`s at their word, as Loom's own compiler does."""

from __future__ import annotations

from math import lcm
from typing import Any

from treadle.ir.core import Op, Value
from treadle.loom.build import Builder
from treadle.loom.integers import Facts
from treadle.loom.kernel import Kernel
from treadle.loom.lowering.state import Handler, Lowering, registrar
from treadle.loom.types import BUFFER

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)

_AT_LEAST = {"gt": 1, "ge": 0, "min": 0, "eq": 0}  # The gap to the other side.
_AT_MOST = {"lt": 1, "le": 0, "max": 0, "eq": 0, "ult": 1, "ule": 0}


@handles("index.assume", "scalar.assume")
def _assume(lower: Lowering, op: Op) -> list[Any]:
    values = lower.all(op.operands)
    lower.values.update(zip(op.results, values, strict=True))  # Predicates may name either.
    for name, arguments in op["predicates"]:
        terms = [lower[x] for x in arguments if isinstance(x, Value) or -(2**63) <= x < 2**63]
        if len(terms) == len(arguments) and all(
            term.type.family != "float" and term.type.bits > 1 for term in terms
        ):
            _believe(lower.b, name, *terms)
    return values


def _believe(b: Builder, name: str, value: Value, *others: Value) -> None:
    own = b.facts(value)
    if name == "range":
        _believe(b, "ge", value, others[0])
        _believe(b, "le", value, others[1])
    elif name == "pow2":
        b.bound(value, Facts(1, own.high))
    elif name == "mul" and (factor := b.facts(others[0]).multiple):
        b.bound(value, own._replace(multiple=lcm(own.multiple, factor)))
    if name in _AT_LEAST:
        _order(b, others[0], value, _AT_LEAST[name])
    if name in _AT_MOST and (name[0] != "u" or b.facts(others[0]).low >= 0):
        _order(b, value, others[0], _AT_MOST[name])
        if name[0] == "u":
            b.bound(value, Facts(0, own.high))


def _order(b: Builder, lesser: Value, greater: Value, gap: int) -> None:
    low, high = b.facts(lesser).low, b.facts(greater).high
    b.bound(lesser, Facts(low, high - gap))
    b.bound(greater, Facts(low + gap, high))


@handles("buffer.assume.alignment")
def _alignment(lower: Lowering, op: Op) -> list[Any]:
    buffers = lower.all(op.operands)
    for buffer in buffers:
        lower.b.scope.shared["alignment", buffer.pointer] = op["minimum_alignment"]
    return buffers


def exclusive_buffers(kernel: Kernel, written: list[bool]) -> list[bool]:
    """For each argument, whether no byte that anything writes is also reached through another.

    `noalias` holds only between buffers that both promise it.
    """
    origins = {value: value for value in kernel.body.args}
    promised: set[Value] = set()
    for op in kernel.body.ops:
        if op.name.startswith("buffer.assume."):
            roots = [origins.get(value, value) for value in op.operands]
            origins.update(zip(op.results, roots, strict=False))
            promised.update(roots if op.name.endswith("noalias") else ())
    buffers = {
        x: writes for x, writes in zip(kernel.body.args, written, strict=True) if x.type == BUFFER
    }
    return [
        one in buffers
        and all(
            other is one or {one, other} <= promised or not (buffers[one] or buffers[other])
            for other in buffers
        )
        for one in kernel.body.args
    ]
