"""Any control-flow graph as `scf.if` and `scf.while`, reconverging as early as it can.

Each work-item has one flag per block, which says that it goes there next. Blocks run in topological
order, each once and under its flag, so all the work-items that reach a block meet in it. A strongly
connected component is one `scf.while`, whose body is the component without the edges to its
entries, treated the same way. A block nests in its immediate dominator, which keeps its operands in
scope: only flags, block arguments and values that leave a loop are carried. No code is duplicated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.ir.core import Block, Op, Region, Type, Value
from treadle.ir.graph import dominators, reverse_postorder, strongly_connected
from treadle.ir.rewrite import captures, clone, fresh
from treadle.loom.dialects import OPS
from treadle.loom.types import BUFFER, I1, OFFSET, Scalar, Shaped
from treadle.support.errors import SourceError, Unsupported
from treadle.support.source import Span

MAX_DEPTH = 100
_BRANCHES = ("cfg.br", "cfg.cond_br")


def structure(region: Region, results: Sequence[Value] | None = None) -> Block:
    """One block that does what `region` does, which is left as it was.

    Every terminator other than a branch must be of one kind. `results` stand for its operands, and
    are needed only where their types name one another.
    """
    return _Structurer(region, results).block


def too_deep(span: Span | None) -> SourceError:
    message = f"calls, branches and loops nest more than {MAX_DEPTH} deep here, which is the limit"
    return SourceError("LIMIT/001", message, span)


class _Node:
    """A block, or a loop with the blocks at which it can be entered."""

    def __init__(self, blocks: list[Block], loop: bool) -> None:
        self.blocks = blocks
        self.loop = loop
        self.entries: list[Block] = []
        self.children: list[_Node] = []


class _Flow:
    """The work-items at one point of the output: where they may go, and what they take along.

    `carried` gives the current value of each flag, incoming argument and value that leaves a loop.
    """

    def __init__(self, targets: Sequence[Block], carried: dict[Value, Value]) -> None:
        self.ops: list[Op] = []
        self.targets = list(targets)
        self.carried = carried


class _Structurer:
    def __init__(self, region: Region, results: Sequence[Value] | None) -> None:
        blocks = reverse_postorder(region.entry, Block.successors)
        self.span = region.entry.ops[-1].span
        ends = [block.ops[-1] for block in blocks if block.ops[-1].name not in _BRANCHES]
        if not ends:
            raise SourceError("STRUCTURE/030", "no path from here ever returns", self.span)
        end = ends[0]
        if end.attrs:
            raise Unsupported(f"{end.name} with attributes after cfg branches", end.span)
        self.in_kernel = end.name == "kernel.return"
        self.exit = Block(fresh(end.operands if results is None else results, {}))
        self.edges = {block: self._successors(block) for block in blocks}
        self.flags = {block: Value(I1, block.label) for block in (*blocks, self.exit)}
        self.slots = {block: fresh(block.args, {}) for block in self.flags}
        self.values: dict[Any, Any] = {}
        self.leaving: dict[Value, None] = {}
        self.captured: dict[Block, list[Value]] = {}
        self.added: list[Op] = []
        self.depth = 0

        args = fresh(region.entry.args, self.values)
        flow = _Flow([region.entry], dict(zip(self.slots[region.entry], args, strict=True)))
        self.false, self.true = (
            self._emit(flow, "scalar.constant", I1, value=value) for value in (False, True)
        )
        self.hoisted = {op for block in blocks for op in block.ops if _is_constant(op)}
        flow.ops += [clone(op, self.values) for b in blocks for op in b.ops if op in self.hoisted]
        self._sequence(self._forest([region.entry], set(blocks), ()), flow)
        operands = [flow.carried[slot] for slot in self.slots[self.exit]]
        self.block = Block(args, [*flow.ops, Op(end.kind, operands, span=end.span)])
        self._drop_unused()

    def _drop_unused(self) -> None:
        """Most flags are never read. The author's own dead ops stay, for the checker to see."""
        ops = [inner for op in self.block.ops for inner in op.walk()]
        unused = set(self.added)
        used = {value for op in ops if op not in unused for value in op.operands}
        for op in reversed(self.added):
            if op.result in used:
                unused.remove(op)
                used.update(op.uses())
        for block in (self.block, *(region.entry for op in ops for region in op.regions)):
            block.ops = [op for op in block.ops if op not in unused]

    def _successors(self, block: Block) -> list[Block]:
        op = block.ops[-1]
        if op.name not in _BRANCHES:
            return [self.exit]
        targets = [op["dest"]] if op.name == "cfg.br" else [op["true_dest"], op["false_dest"]]
        return [
            self.exit if self.in_kernel and target.ops[0].name == "kernel.return" else target
            for target in targets
        ]

    def _forest(
        self, entries: list[Block], inside: set[Block], cut: Sequence[Block]
    ) -> list[_Node]:
        """The dominator forest of the components of `inside`, without the edges to `cut`."""
        root = Block()

        def successors(block: Block) -> list[Block]:
            if block is root:
                return entries[::-1]
            return [to for to in self.edges[block][::-1] if to in inside and to not in cut]

        nodes = [
            _Node(blocks, len(blocks) > 1 or blocks[0] in successors(blocks[0]))
            for blocks in reversed(strongly_connected([root], successors))
        ]
        owner = {block: node for node in nodes for block in node.blocks}
        following: dict[_Node, list[_Node]] = {node: [] for node in nodes}
        for block, node in owner.items():
            for to in successors(block):
                if owner[to] is not node:
                    following[node].append(owner[to])
                    if to not in owner[to].entries:
                        owner[to].entries.append(to)
        parents = dominators(nodes[0], following.__getitem__)
        for node in nodes[1:]:
            parents[node].children.append(node)
        return nodes[0].children

    def _sequence(self, nodes: Sequence[_Node], flow: _Flow) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise too_deep(self.span)
        pending = list(reversed(nodes))
        while pending:
            node = pending.pop()
            if all(target in node.entries for target in flow.targets):
                if node.loop:
                    self._loop(node, flow)
                else:
                    self._block(node.blocks[0], flow)
                pending += reversed(node.children)
            else:
                self._guard(node, pending, flow)
        self.depth -= 1

    def _block(self, block: Block, flow: _Flow) -> None:
        for arg, slot in zip(block.args, self.slots[block], strict=True):
            self.values[arg] = flow.carried.pop(slot)
        *body, last = block.ops
        flow.ops += [clone(op, self.values) for op in body if op not in self.hoisted]
        if self.leaving:
            for value in _defined(block):
                if value in self.leaving:
                    flow.carried[value] = self.values[value]
        self.span = last.span
        flow.targets = list(dict.fromkeys(self.edges[block]))
        operands = [self.values.get(value, value) for value in last.operands]
        if len(flow.targets) == 2:
            negation = self._emit(flow, "scalar.xori", I1, lhs=operands[0], rhs=self.true)
            for target, flag in zip(flow.targets, (operands[0], negation), strict=True):
                flow.carried[self.flags[target]] = flag
        else:
            flow.carried[self.flags[flow.targets[0]]] = self.true
            flow.carried.update(zip(self.slots[flow.targets[0]], operands, strict=False))

    def _guard(self, node: _Node, pending: list[_Node], flow: _Flow) -> None:
        """Run `node` for those who go there. If all others go to the next node, that is `else`."""
        others = [target for target in flow.targets if target not in node.entries]
        condition = self._any(node.entries, flow)
        taken = self._branch(node, flow)
        exits = self.in_kernel and others == [self.exit]
        if (
            pending
            and all(target in pending[-1].entries for target in others)
            and not any(target in pending[-1].entries for target in taken.targets)
            and not (self.in_kernel and taken.targets == [self.exit])
        ):
            skipped = self._branch(pending.pop(), flow)
            changed = [*taken.targets, *skipped.targets]
        else:
            skipped = _Flow(others, self._kept(others, flow))
            changed = taken.targets
        flow.targets = list(dict.fromkeys([*taken.targets, *skipped.targets]))
        changed = list(dict.fromkeys(changed))
        keys = self._keys(changed, flags=len(flow.targets) > 1)
        both = {**taken.carried, **skipped.carried}
        keys += [key for key in both if key in self.leaving and key not in flow.carried]
        regions = [self._region([], side, "scf.yield", keys) for side in (taken, skipped)]
        if not keys and not skipped.ops[:-1]:
            regions.pop()
        op = OPS["scf.if"].create((), regions, self.span, condition=condition, exits=exits or None)
        self._finish(op, keys, flow)

    def _branch(self, node: _Node, flow: _Flow) -> _Flow:
        branch = _Flow(node.entries, self._kept(node.entries, flow))
        self._sequence([node], branch)
        branch.carried = self._kept(branch.targets, branch)
        return branch

    def _kept(self, targets: Sequence[Block], flow: _Flow) -> dict[Value, Value]:
        """What matters of `flow` to the work-items that go to `targets`."""
        keys = [*self._keys(targets, flags=True), *self.leaving]
        return {key: flow.carried[key] for key in keys if key in flow.carried}

    def _loop(self, node: _Node, flow: _Flow) -> None:
        leaving = self._leaving(node.blocks)
        outer, self.leaving = self.leaving, {**self.leaving, **dict.fromkeys(leaving)}
        entering = self._keys(node.entries, flags=len(node.entries) > 1)
        inits = self._current(entering, flow)
        args = self._copies(entering, flow)
        body = _Flow(node.entries, dict(zip(entering, args, strict=True)))
        self._sequence(self._forest(node.entries, set(node.blocks), node.entries), body)
        body.carried = self._kept(body.targets, body)
        exits = [target for target in body.targets if target not in node.entries]
        again = self._any([target for target in body.targets if target in node.entries], body)
        keys = [*entering, *self._keys(exits, flags=len(exits) > 1), *leaving]
        before = self._region(args, body, "scf.condition", keys, again)
        forwarded = self._copies(keys, flow)
        repeat = Op(OPS["scf.yield"], forwarded[: len(entering)], span=self.span)
        after = Region(Block(forwarded, [repeat]))
        flow.targets = exits
        self._finish(
            OPS["scf.while"].create((), [before, after], self.span, inits=inits), keys, flow
        )
        self.leaving = outer

    def _leaving(self, blocks: list[Block]) -> list[Value]:
        """The values that these blocks define and others use, with all that their types name."""
        inside = set(blocks)
        defined = {value for b in blocks for value in _defined(b) if value.op not in self.hoisted}
        used = []
        for block in self.flags:
            if block not in inside:
                if block not in self.captured:
                    named = [value for arg in block.args for value in arg.type.values()]
                    self.captured[block] = named + [v for op in block.ops for v in captures(op)]
                used += [value for value in self.captured[block] if value in defined]
        for value in used:
            used += [named for named in value.type.values() if named in defined]
        return list(dict.fromkeys(used))

    def _keys(self, targets: Sequence[Block], flags: bool) -> list[Value]:
        keys = [self.flags[target] for target in targets] if flags else []
        return keys + [slot for target in targets for slot in self.slots[target]]

    def _any(self, targets: Sequence[Block], flow: _Flow) -> Value:
        flags = [flow.carried[self.flags[target]] for target in targets] or [self.false]
        found = flags[0]
        for flag in flags[1:]:
            found = self._emit(flow, "scalar.ori", I1, lhs=found, rhs=flag)
        return found

    def _copies(self, keys: Sequence[Value], flow: _Flow, op: Op | None = None) -> list[Value]:
        """New values for `keys`, whose types name one another or what is in scope."""
        copies = fresh(keys, {}, op)
        for copy in copies:
            copy.type = copy.type.substitute(self.values)
        return copies

    def _finish(self, op: Op, keys: Sequence[Value], flow: _Flow) -> None:
        op.results = self._copies(keys, flow, op)
        flow.ops.append(op)
        for key, result in zip(keys, op.results, strict=True):
            flow.carried[key] = result
            if key in self.leaving:
                self.values[key] = result
        if len(flow.targets) == 1:
            flow.carried[self.flags[flow.targets[0]]] = self.true

    def _region(
        self, args: list[Value], flow: _Flow, terminator: str, keys: Sequence[Value], *first: Value
    ) -> Region:
        operands = [*first, *self._current(keys, flow)]
        flow.ops.append(Op(OPS[terminator], operands, span=self.span))
        return Region(Block(args, flow.ops))

    def _current(self, keys: Sequence[Value], flow: _Flow) -> list[Value]:
        """The values of `keys`, with a stand-in for each that nothing on this path will read."""
        found = {key: flow.carried[key] for key in keys if key in flow.carried}
        missing = [key for key in keys if key not in found]
        for key in sorted(missing, key=lambda key: len(key.type.values())):
            found[key] = self._stand_in(key.type.substitute(found).substitute(self.values), flow)
        return [found[key] for key in keys]

    def _stand_in(self, type: Any, flow: _Flow) -> Value:
        if type is I1:
            return self.false
        if isinstance(type, Scalar):
            if type.family == "address":
                return self._emit(flow, "index.constant", type, value=0)
            return self._emit(flow, "scalar.poison", type)
        if type == BUFFER:
            return self._emit(flow, "wave.data", type, contents=b"")
        if isinstance(type, Shaped) and type.form == "vector":
            return self._emit(flow, "vector.poison", type)
        if isinstance(type, Shaped) and type.form == "view":
            buffer, offset = self._stand_in(BUFFER, flow), self._stand_in(OFFSET, flow)
            return self._emit(flow, "buffer.view", type, buffer=buffer, byte_offset=offset)
        if str(type) == "encoding<layout>":
            return self._emit(flow, "encoding.layout.dense", type)
        raise Unsupported(f"carrying a {type} across cfg branches is not supported", self.span)

    def _emit(self, flow: _Flow, name: str, type: Type, **fields: Any) -> Value:
        flow.ops.append(OPS[name].create([type], (), self.span, **fields))
        self.added.append(flow.ops[-1])
        return flow.ops[-1].result


def _defined(block: Block) -> list[Value]:
    return [*block.args, *(result for op in block.ops for result in op.results)]


def _is_constant(op: Op) -> bool:
    return op.name in ("index.constant", "scalar.constant", "encoding.layout.dense")
