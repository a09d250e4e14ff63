"""A function's blocks as a graph of numbers, and which registers are live along it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from treadle.ir.core import Op
from treadle.ir.graph import dominators, reverse_postorder
from treadle.sass.dialect.function import Function
from treadle.support.lazy import lazy


class Graph:
    """Blocks by their position. A call leads to the next block, and a return nowhere.

    `roots` are where control starts: the entry, the subroutines, then each first block of code
    that those do not reach. `order` has every block, in reverse postorder from each root in turn.
    """

    def __init__(self, function: Function) -> None:
        self.blocks = blocks = function.blocks
        self.number = number = {block: at for at, block in enumerate(blocks)}
        self.successors = [[number[to] for to in block.ops[-1].attrs.values()] for block in blocks]
        self.predecessors: list[list[int]] = [[] for _ in blocks]
        for at, successors in enumerate(self.successors):
            for successor in successors:
                self.predecessors[successor].append(at)
        self.roots = [0, *(number[block] for block in function.subroutines if number.get(block))]
        # The last successor that the search visits comes first in the order.
        self.order = self.reached(self.roots[::-1])
        if len(self.order) < len(blocks):
            self._add_unreached()

    def reached(self, starts: Iterable[int]) -> list[int]:
        return reached(starts, self.successors.__getitem__)

    def _add_unreached(self) -> None:
        seen = set(self.order)
        rest = [at for at in range(len(self.blocks)) if at not in seen]
        for root in sorted(rest, key=lambda at: bool(self.predecessors[at])):
            if root not in seen:
                found = reverse_postorder(
                    root, lambda at: [to for to in self.successors[at] if to not in seen]
                )
                self.roots.append(root)
                self.order += found
                seen.update(found)

    @lazy
    def dominators(self) -> dict[int, int]:
        """Each block's immediate dominator, parents first. That of a root is -1."""
        roots, successors = self.roots, self.successors
        parents = dominators(-1, lambda at: roots if at < 0 else successors[at])
        del parents[-1]
        return parents

    def live_in(self, used: Sequence[int], defined: Sequence[int]) -> list[int]:
        """The registers live into each block, given those that it reads first and it writes."""
        live = list(used)
        pending = list(self.order)
        waiting = [True] * len(live)
        successors, predecessors = self.successors, self.predecessors
        while pending:
            at = pending.pop()
            waiting[at] = False
            out = 0
            for successor in successors[at]:
                out |= live[successor]
            if gained := out & ~(defined[at] | live[at]):
                live[at] |= gained
                for before in predecessors[at]:
                    if not waiting[before]:
                        waiting[before] = True
                        pending.append(before)
        return live

    def live_out(self, at: int, live_in: Sequence[int]) -> int:
        out = 0
        for successor in self.successors[at]:
            out |= live_in[successor]
        return out


def reached(starts: Iterable[int], successors: Callable[[int], Iterable[int]]) -> list[int]:
    """These blocks and all that they lead to, in reverse postorder."""
    return reverse_postorder(-1, lambda at: starts if at < 0 else successors(at))[1:]


def used_by(op: Op) -> int:
    """The registers of an op's operands, as a mask."""
    mask: int = op.trivia.used | op.attrs.get("reads", 0)
    return mask


def defined_by(op: Op) -> int:
    """The registers of an op's results, as a mask."""
    mask: int = op.trivia.defined | op.attrs.get("writes", 0)
    return mask
