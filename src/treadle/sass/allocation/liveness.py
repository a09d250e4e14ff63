"""For each web, the definitions at which it is live: by Chaitin's rule, those it interferes with.

This follows values alone, and never asks which register one is in. So the input's own colouring
is a test of it.
"""

from __future__ import annotations

from treadle.sass.allocation.webs import Webs, members


class Liveness:
    """`holds` is indexed by web. A value that an instruction reads last is dead at its results."""

    def __init__(self, webs: Webs) -> None:
        self.webs = webs
        self.holds = [0] * len(webs.homes)
        self._crossing: dict[
            int, int
        ] = {}  # Each web that enters a block, with its place in a set.
        self._live_in = self._solve()
        self._webs = list(self._crossing)
        self._sweep()
        inner = self._within_subroutines()
        for caller, callee in webs.callees.items():
            at = webs.starts[caller + 1] - 1
            results = webs.owners[webs.firsts[at] : webs.block_firsts[caller + 1]]
            for web in set(self._named(webs.graph.live_out(caller, self._live_in))) - {*results}:
                self.holds[web] |= inner[callee]

    def entering(self, blocks: list[int]) -> list[int]:
        """The webs that are live into any of these blocks."""
        live = 0
        for at in blocks:
            live |= self._live_in[at]
        return self._named(live)

    def _named(self, live: int) -> list[int]:
        return [self._webs[at] for at in members(live)]

    def _solve(self) -> list[int]:
        webs, places, of = self.webs, self._crossing, self.webs.of
        used, defined = [], []
        for at, block in enumerate(webs.graph.blocks):
            seen = set(block.args if at in webs.graph.roots else ())
            read = set()
            for op in block.ops:
                read.update(op.operands)
                seen.update(op.results)
            exposed = {of[value] for value in read - seen}
            used.append(sum(1 << places.setdefault(web, len(places)) for web in exposed))
            defined.append({*webs.owners[webs.block_firsts[at] : webs.block_firsts[at + 1]]})
        killed = [sum(1 << places[web] for web in own & places.keys()) for own in defined]
        return webs.graph.live_in(used, killed)

    def _sweep(self) -> None:
        """Goes backwards through the code. `ends` has where each live web's stretch stops."""
        webs, holds, of = self.webs, self.holds, self.webs.of
        graph, owners, firsts = webs.graph, webs.owners, webs.firsts
        ends: dict[int, int] = {}
        below = 0
        for number in reversed(range(len(graph.blocks))):
            ops, stop = graph.blocks[number].ops, webs.block_firsts[number + 1]
            out = graph.live_out(number, self._live_in)
            for web in self._named(below & ~out):
                holds[web] |= (1 << ends.pop(web)) - (1 << stop)
            ends.update(dict.fromkeys(self._named(out & ~below), stop))
            begins = [*firsts[webs.starts[number] : webs.starts[number + 1]], stop]
            for op, first in zip(ops[::-1], begins[::-1], strict=True):
                while stop > first:
                    stop -= 1
                    if end := ends.pop(owners[stop], 0):
                        holds[owners[stop]] |= (1 << end) - (1 << stop)
                for value in op.operands:
                    ends.setdefault(of[value], first)
            for at in range(webs.block_firsts[number], stop):
                if end := ends.pop(owners[at], 0):
                    holds[owners[at]] |= (1 << end) - (1 << at)
            below = self._live_in[number]

    def _within_subroutines(self) -> dict[int, int]:
        """The definitions that a call to each subroutine may run."""
        webs = self.webs
        own = [webs.in_block(at) for at in range(len(webs.graph.blocks))] if webs.callees else []
        inner = dict.fromkeys(webs.bodies, 0)
        while True:
            before = dict(inner)
            for root, body in webs.bodies.items():
                for at in body:
                    inner[root] |= own[at] | (inner[webs.callees[at]] if at in webs.callees else 0)
            if inner == before:
                return inner
