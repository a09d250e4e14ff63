"""Webs: the values that must share a register, since nothing moves one into the other.

A join ties a block's argument to what each branch passes, a guard ties a result to the value that
it may leave, and a call ties what it passes and gets to what its subroutine takes and returns.

Definitions are numbered in the order of the code, and a set of them is the bits of an integer.
A web is known by the number of its first definition.
"""

from __future__ import annotations

from collections.abc import Iterator

from treadle.ir.core import Op, Value
from treadle.sass.dialect import REGISTERS, Function, Graph, Location, edges
from treadle.sass.dialect.conventions import is_direct_call
from treadle.support.lazy import lazy


class Partition:
    """Sets of numbers that can be joined. Each is known by its least."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def join(self, one: int, other: int) -> None:
        one, other = self._find(one), self._find(other)
        self._parents[max(one, other)] = min(one, other)

    def leaders(self) -> list[int]:
        parents = self._parents
        for at, parent in enumerate(parents):
            parents[at] = parents[parent]
        return parents

    def _find(self, at: int) -> int:
        parents = self._parents
        while (parent := parents[at]) != at:
            parents[at] = parents[parent]
            at = parents[at]
        return at


class Webs:
    """`of` has each value's web, and `definitions` each web's definitions. For each of those,
    `values` has its value, `owners` its web and `homes` its register in the input.

    Instructions are numbered too. The definitions of one start at `firsts[at]`. Those of a block
    start at `block_firsts[block]`, with its arguments if it is a root, and its instructions at
    `starts[block]`. Each of these lists has one more entry, for the end.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.graph = graph = Graph(function)
        self.ops: list[Op] = []
        self.callees = {
            at: graph.number[block.ops[-2]["target"]]
            for at, block in enumerate(graph.blocks)
            if len(block.ops) > 1 and is_direct_call(block.ops[-2])
        }
        self.bodies = {root: graph.reached([root]) for root in set(self.callees.values())}
        self._returns = {root: self.returns_from(body) for root, body in self.bodies.items()}
        self._results = {at: self._results_of(at) for at in self.callees}
        self.firsts: list[int] = []
        self.starts: list[int] = []
        self.block_firsts: list[int] = []
        self.values = defined = self._number()
        self.homes: list[Location] = [value.type for value in defined]
        joins = [arg for block in graph.blocks for arg in block.args]
        numbers = {value: at for at, value in enumerate(dict.fromkeys(defined + joins))}
        partition = Partition(len(numbers))
        for one, other in self._ties():
            partition.join(numbers[one], numbers[other])
        leaders = partition.leaders()
        self.of: dict[Value, int] = dict(zip(numbers, leaders, strict=True))
        self.owners = leaders[: len(defined)]
        self.definitions = dict.fromkeys(self.owners, 0)
        for at, web in enumerate(self.owners):
            self.definitions[web] |= 1 << at

    def returns_from(self, blocks: list[int]) -> list[Op]:
        lasts = (op for at in blocks for op in self.graph.blocks[at].ops[-2:-1])
        return [op for op in lasts if op.trivia.flow == "return"]

    @lazy
    def is_known(self) -> bool:
        return all(op.trivia.instruction for op in self.ops)

    @lazy
    def in_register(self) -> list[int]:
        """The definitions that the input has in each register, by its index."""
        found = [0] * len(REGISTERS)
        for web, definitions in self.definitions.items():
            found[self.homes[web].index] |= definitions
        return found

    def between(self, start: int, stop: int) -> int:
        """The definitions of a range of instructions."""
        return (1 << self.firsts[stop]) - (1 << self.firsts[start])

    def in_block(self, block: int) -> int:
        return (1 << self.block_firsts[block + 1]) - (1 << self.block_firsts[block])

    def _results_of(self, caller: int) -> list[Value]:
        """What a subroutine merely spoils is no value: its own definitions stand for that."""
        returned = -1
        for op in self._returns[self.callees[caller]]:
            returned &= op["reads"]
        return [v for v in self.graph.blocks[caller].ops[-2].results if v.type.bit & returned]

    def _number(self) -> list[Value]:
        defined: list[Value] = []
        roots, firsts = set(self.graph.roots), self.firsts
        for at, block in enumerate(self.graph.blocks):
            self.starts.append(len(firsts))
            self.block_firsts.append(len(defined))
            if at in roots:
                defined += block.args
            self.ops += block.ops[:-1]
            for op in block.ops[:-1]:
                firsts.append(len(defined))
                defined += op.results
            if at in self.callees:
                defined[firsts[-1] :] = self._results[at]
        self.starts.append(len(firsts))
        self.block_firsts.append(len(defined))
        firsts.append(len(defined))
        return defined

    def _ties(self) -> Iterator[tuple[Value, Value]]:
        blocks = self.graph.blocks
        for block in blocks:
            for successor, passed in edges(block):
                yield from zip(successor.args, passed, strict=True)
        for op in self.ops:
            if op.trivia.kept:
                yield from zip(op.results, op.operands[len(op.trivia.reads) :], strict=False)
        for at, callee in self.callees.items():
            call = blocks[at].ops[-2]
            yield from _by_register(blocks[callee].args, implied(call))
            for leaving in self._returns[callee]:
                yield from _by_register(self._results[at], implied(leaving))
            if call.trivia.is_conditional:
                yield from _by_register(self._results[at], implied(call))


def implied(op: Op) -> list[Value]:
    """The values that an op reads by convention."""
    return op.operands[len(op.trivia.uses) :]


def _by_register(ones: list[Value], others: list[Value]) -> Iterator[tuple[Value, Value]]:
    held = {value.type: value for value in others}
    return ((value, held[value.type]) for value in ones if value.type in held)


def members(mask: int) -> Iterator[int]:
    """The numbers in a set, from the highest."""
    while mask:
        yield (at := mask.bit_length() - 1)
        mask ^= 1 << at
