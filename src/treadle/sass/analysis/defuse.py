"""The uses of each value, and the definitions that reach each block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from treadle.ir.core import Block, Op, Value
from treadle.sass.dialect import Function, Graph, Location, edges, registers_in
from treadle.sass.dialect.conventions import usage
from treadle.sass.isa import format_instruction
from treadle.sass.lowering import Lowered


def users(function: Function) -> dict[Value, list[Op]]:
    """The ops that read each value. A terminator reads what it passes on."""
    found: dict[Value, list[Op]] = {}
    for block in function.blocks:
        for op in block.ops:
            for value in dict.fromkeys(op.operands):
                found.setdefault(value, []).append(op)
    return found


def reaching(function: Function) -> dict[Block, list[Value]]:
    """The value in each register that is live into a block. Where several meet, its argument."""
    graph = Graph(function)
    live = usage(function, graph).live_in
    leaving: dict[int, dict[Location, Value]] = {-1: {}}
    found = {}
    for at, parent in graph.dominators.items():
        block = graph.blocks[at]
        held = leaving[at] = leaving[parent] | {arg.type: arg for arg in block.args}
        found[block] = [held[location] for location in registers_in(live[at])]
        held.update((value.type, value) for op in block.ops for value in op.results)
    return found


def report(function: Function) -> Iterator[str]:
    homes = {
        value: f"{value!r} ({block.label})"
        for block in function.blocks
        for value in [*block.args, *(value for op in block.ops for value in op.results)]
    }
    merged: dict[Value, dict[str, None]] = {}
    for to, values in (edge for block in function.blocks for edge in edges(block)):
        for arg, value in zip(to.args, values, strict=True):
            merged.setdefault(arg, {})[homes[value]] = None
    arriving, addresses = reaching(function), Lowered(function).addresses
    for block in function.blocks:
        names = (
            name for value in arriving[block] for name in _origins(value, block, merged, homes)
        )
        yield f"reaching defs into {block.label}: {{{', '.join(names)}}}"
        for arg in block.args:
            if arg in merged:
                yield f"{arg!r} = argument of {block.label}   from: {{{', '.join(merged[arg])}}}"
        for op in block.ops[:-1]:
            results, instruction = _names(op.results), op["instruction"]
            text = f"({format_instruction(instruction, addresses[op])})" if instruction else ""
            head = f"{results} = {op.name}" if results else op.name
            yield f"{head} {text}   defs: {{{results}}}  uses: {{{_names(op.operands)}}}"


def _origins(
    value: Value, block: Block, merged: dict[Value, dict[str, None]], homes: dict[Value, str]
) -> Iterable[str]:
    return merged[value] if value in merged and value in block.args else [homes[value]]


def _names(values: Iterable[Value]) -> str:
    return ", ".join(map(repr, dict.fromkeys(values)))
