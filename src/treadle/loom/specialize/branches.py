"""Inlining a region of several blocks: only those that folding leaves reachable are copied."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.graph import dominators, reverse_postorder
from treadle.ir.rewrite import clone_region
from treadle.loom.dialects import OPS
from treadle.loom.specialize.scope import Scope
from treadle.loom.types import Predicate

if TYPE_CHECKING:
    from treadle.loom.specialize.inline import Inliner


def copy_graph(inliner: Inliner, region: Region, scope: Scope) -> Region:
    """A copy whose entry block takes no arguments, as `scope` already holds them."""
    if any(op.name == "kernel.exit" for block in region.blocks for op in block.ops):
        region = _exits_as_branches(region, scope)
    order = reverse_postorder(region.entry, Block.successors)
    position = {block: at for at, block in enumerate(order)}
    parents = dominators(region.entry, Block.successors)
    sources: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order:
        for target in block.successors():
            sources[target].append(block)
    scope.values.update((block, Block(label=block.label)) for block in order)
    start = Block((), [OPS["cfg.br"].create((), (), order[0].ops[0].span, dest=scope[order[0]])])
    start.ops[0].operands = [scope[arg] for arg in order[0].args]
    edges: dict[Block, list[tuple[Op, tuple[Predicate, ...]]]] = {
        order[0]: [(start.ops[0], inliner.known)]
    }
    known: dict[Block, tuple[Predicate, ...]] = {}  # What holds at the end of each copied block.
    pending = {order[0]}
    while pending:
        block = min(pending, key=position.__getitem__)
        copy = scope[block]
        later = {source for source in sources[block] if source not in known}
        if len(edges[block]) == 1 and not (later and _reaches(pending, later)):
            branch, inliner.known = edges[block][0]
            if branch.name == "cfg.br":
                scope.bind(block.args, branch.operands)
                branch.operands = []
        else:
            if block is not order[0]:
                inliner.known = known[parents[block]]
            copy.args = scope.define(block.args, block.ops[0].span)
        pending.remove(block)
        *body, last = block.ops
        inliner.copy_ops(body, scope, copy.ops)
        known[block] = inliner.known
        branch = scope.copy(last)
        ways: list[tuple[Block, tuple[Predicate, ...]]] = [(to, ()) for to in block.successors()]
        if last.name == "cfg.cond_br":
            condition: Value = branch["condition"]
            ways = [(to, (Predicate("eq", (condition, 1 - n)),)) for n, (to, _) in enumerate(ways)]
            if condition in inliner.numbers:
                ways = [ways[1 - inliner.numbers[condition]]]
                branch = OPS["cfg.br"].create((), (), last.span, dest=scope[ways[0][0]])
        copy.ops.append(branch)
        for target, truths in ways:
            edges.setdefault(target, []).append((branch, inliner.known + truths))
            if target not in known:
                pending.add(target)
    return Region(start, *(scope[block] for block in order if block in known))


def _reaches(starts: Iterable[Block], goals: set[Block]) -> bool:
    seen = set(starts)
    pending = list(seen)
    while pending:
        block = pending.pop()
        if block in goals:
            return True
        pending += [target for target in block.successors() if target not in seen]
        seen.update(block.successors())
    return False


def _exits_as_branches(region: Region, scope: Scope) -> Region:
    """A copy of a kernel's body in which each `kernel.exit` ends a block."""
    copy = clone_region(region, {})
    scope.bind(copy.entry.args, [scope[arg] for arg in region.entry.args])
    for block in list(copy.blocks):
        ops, block.ops = block.ops, []
        for op in ops:
            if op.name != "kernel.exit":
                block.ops.append(op)
                continue
            end = OPS["kernel.return"].create((), (), op.span)
            leaving = op.regions[0].blocks if op.regions else [Block((), [end])]
            rest = Block()
            fields = {"condition": op["condition"], "true_dest": leaving[0], "false_dest": rest}
            block.ops.append(OPS["cfg.cond_br"].create((), (), op.span, **fields))
            copy.blocks += [*leaving, rest]
            block = rest
    return copy
