"""Builds pruned SSA from the registers that instructions name.

A block has an argument for each register that is live into it and that different definitions
reach: the iterated dominance frontier, for all registers at once as bit sets. A root has one for
each live register. `%R4_1a0` is written at offset 0x1a0, and `%R4_in3` is an argument of block 3.
"""

from __future__ import annotations

from itertools import count
from typing import Any

from treadle.ir.core import Block, Value
from treadle.sass.dialect.conventions import Usage, usage
from treadle.sass.dialect.flow import Graph
from treadle.sass.dialect.function import Function, terminator
from treadle.sass.dialect.registers import REGISTERS, registers_in


def construct(function: Function) -> None:
    """Gives every op and block new values. Each op's shape must be current."""
    graph = Graph(function)
    if _add_headers(function, graph):
        graph = Graph(function)
    found = usage(function, graph)
    blocks, parents = graph.blocks, graph.dominators
    for at, mask in enumerate(_arguments(graph, found)):
        block = blocks[at]
        block.label = f"bb{at}"
        block.args = [Value(r, f"{r.name}_in{at}") for r in registers_in(mask)] if mask else []
    children = [0] * (len(blocks) + 1)
    for parent in parents.values():
        children[parent] += 1
    held: dict[int, list[Any]] = {-1: [None] * len(REGISTERS)}
    implied, new, unplaced = found.implied, object.__new__, count()
    for at, parent in parents.items():
        children[parent] -= 1
        values = held[parent].copy() if children[parent] else held.pop(parent)
        block = blocks[at]
        for value in block.args:
            values[value.type.index] = value
        for op in block.ops[:-1]:
            shape, attrs = op.trivia, op.attrs
            uses, writes = shape.uses, shape.writes
            if op in implied:
                attrs["reads"], attrs["writes"] = implied[op]
                uses = [*uses, *registers_in(attrs["reads"])]
                writes = [*writes, *registers_in(attrs["writes"])]
            op.operands = operands = []
            for location in uses:
                operands.append(values[location.index])
            op.results = results = []
            if writes:
                suffix = f"_{attrs['at']:x}" if "at" in attrs else f"_n{next(unplaced)}"
                for location in writes:
                    values[location.index] = value = new(Value)
                    value.type, value.name, value.op = location, location.name + suffix, op
                    results.append(value)
                if len(writes) > 1 and shape.defined.bit_count() < len(shape.writes):
                    _tell_apart(results)
        end = block.ops[-1]
        end.operands = [values[arg.type.index] for to in end.attrs.values() for arg in to.args]
        if children[at]:
            held[at] = values


def _tell_apart(results: list[Value]) -> None:
    """An instruction may name one register as two of its destinations."""
    for at, value in enumerate(results):
        if any(later.type is value.type for later in results[at + 1 :]):
            value.name = f"{value.name}_{at}"


def _add_headers(function: Function, graph: Graph) -> bool:
    """Puts an empty block before the entry, or a subroutine's, if it is also branched to."""
    entries = {function.blocks[0], *function.subroutines}
    headers = {
        block: Block((), [terminator(next=block)])
        for at, block in enumerate(function.blocks)
        if block in entries and any(_jumps(graph.blocks[p], block) for p in graph.predecessors[at])
    }
    if headers:
        function.blocks[:] = [b for old in function.blocks for b in (headers.get(old), old) if b]
        function.subroutines = {headers.get(b, b): name for b, name in function.subroutines.items()}
        for block, header in headers.items():
            if block in function.origins:
                function.origins[header] = function.origins[block]
        for op in function.instructions():
            if op.trivia.flow in ("call", "return", "indirect") and op.get("target") in headers:
                op.attrs["target"] = headers[op["target"]]
    return bool(headers)


def _jumps(block: Block, to: Block) -> bool:
    return any(name != "next" and other is to for name, other in block.ops[-1].attrs.items())


def _arguments(graph: Graph, found: Usage) -> list[int]:
    parents, live = graph.dominators, found.live_in
    frontiers: list[list[int]] = [[] for _ in live]
    for at, predecessors in enumerate(graph.predecessors):
        parent = parents[at]
        for runner in predecessors:
            while runner != parent and frontiers[runner][-1:] != [at]:
                frontiers[runner].append(at)
                runner = parents[runner]
    arguments = [0] * len(live)
    for root in graph.roots:
        arguments[root] = live[root]
    pending = graph.order[::-1]
    while pending:
        at = pending.pop()
        written = found.defined[at] | arguments[at]
        for join in frontiers[at]:
            if gained := written & live[join] & ~arguments[join]:
                arguments[join] |= gained
                pending.append(join)
    return arguments
