"""Removes what a kernel does not need, down to single results of branches and loops.

The front end joins and carries every variable that might be used. Most are not.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import compress

from treadle.ir.core import Block, Op, Value

_CONTROL = ("scf.if", "scf.for", "scf.while")


def prune(kernel: Op) -> None:
    needs: defaultdict[Op | Value, list[Op | Value]] = defaultdict(list)
    pending: list[Op | Value] = []
    for op in kernel.walk():
        if op.kind.effect == "write":
            pending.append(op)
        ends = [region.entry.ops[-1] for region in op.regions]
        for region in op.regions:
            for inner in region.entry.ops:
                needs[inner].append(op)
        for result in op.results:
            needs[result] += [op, *result.type.values()]
        if op.name not in _CONTROL:
            needs[op] += [*op.uses(), *ends]
            continue
        needs[op] += op.operands[: len(op.operands) - len(op.get("inits", ()))]
        if op.name == "scf.while":
            needs[op].append(ends[0]["condition"])
        # The values at one position of the inits, arguments, yields and results live together.
        for at, result in enumerate(op.results, -len(op.results)):
            needs[result] += [end.operands[at] for end in ends]
            if op.name != "scf.if":
                needs[result].append(op.operands[at])
                for region in op.regions:
                    needs[region.entry.args[at]].append(result)
    live: set[Op | Value] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs[item]
    _sweep(kernel.regions[0].entry, live)


def _sweep(block: Block, live: set[Op | Value]) -> None:
    block.ops = [op for op in block.ops if op in live or op.kind.effect == "terminator"]
    for op in block.ops:
        if op.name in _CONTROL and op.results:
            kept = [result in live for result in op.results]
            lists = [op.results, *(region.entry.ops[-1].operands for region in op.regions)]
            if op.name != "scf.if":
                lists += [op.operands, *(region.entry.args for region in op.regions)]
            for values in lists:
                values[-len(kept) :] = compress(values[-len(kept) :], kept)
        for region in op.regions:
            _sweep(region.entry, live)
