"""The interference graph. Its nodes are bundles: the webs that tuples hold together.

Tuples that overlap make one bundle. It moves as a whole, in steps that keep each of them aligned.
Edges join webs and not bundles, so the words of a tuple are born and die one by one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import xor

from treadle.sass.allocation.constraints import Constraints
from treadle.sass.allocation.webs import Webs
from treadle.sass.check.meaning import copied
from treadle.sass.dialect import FILE_MASKS


class Bundle:
    """`lanes` has each of its registers in the input, with the definitions that clash and its own.

    `rivals` and `own` are those of all lanes, which run from `bottom` to just below `top`. It may
    move by any of `shifts`. One of `wishes`, added to another's shift, makes a copy idle.
    """

    __slots__ = ("bottom", "lanes", "own", "rivals", "shifts", "top", "webs", "wishes")

    def __init__(self, members: list[int], edges: Sequence[int], rules: Constraints) -> None:
        self.webs = members
        self.wishes: list[tuple[Bundle, int]] = []
        homes, definitions = rules.webs.homes, rules.webs.definitions
        lanes: dict[int, tuple[int, int, int]] = {}
        step, down, up = 1, 255, 255
        for web in members:
            number, rivals, own = homes[web].number, edges[web], definitions[web]
            if number in lanes:
                rivals, own = rivals | lanes[number][1], own | lanes[number][2]
            lanes[number] = number, rivals, own
            step = max(step, rules.steps[web])
            down, up = min(down, number - rules.floors[web]), min(up, rules.ceilings[web] - number)
        self.lanes = list(lanes.values())
        self.bottom, self.top = min(lanes), max(lanes) + 1
        _, self.rivals, self.own = self.lanes[0]
        for _, rivals, own in self.lanes[1:]:
            self.rivals |= rivals
            self.own |= own
        is_free = rules.fixed.isdisjoint(members)
        self.shifts = range(-(down - down % step), up, step) if is_free else range(1)


def neighbours(webs: Webs, holds: Sequence[int]) -> list[int]:
    """Each web's edges: the definitions at which it is held, and those of webs held at its own.

    A web counts as its own neighbour, so none is without edges.
    """
    changes = [0] * (len(holds) + 1)
    found = list(holds)
    for web, own in webs.definitions.items():
        found[web] |= own
        turns = holds[web] ^ holds[web] << 1
        while turns:
            at = turns.bit_length() - 1
            changes[at] ^= own
            turns ^= 1 << at
    for web, held in zip(webs.owners, accumulate(changes, xor), strict=False):
        found[web] |= held
    return found


def bundles(rules: Constraints, edges: Sequence[int]) -> dict[str, list[Bundle]]:
    """The nodes of each file, in the order of their first definitions."""
    webs, leaders = rules.webs, rules.together.leaders()
    groups: dict[int, list[int]] = {}
    for web in webs.definitions:
        groups.setdefault(leaders[web], []).append(web)
    nodes = {leader: Bundle(members, edges, rules) for leader, members in groups.items()}
    for one, other in _copies(webs):
        first, second = nodes[leaders[one]], nodes[leaders[other]]
        gap = webs.homes[other].number - webs.homes[one].number
        first.wishes.append((second, gap))
        second.wishes.append((first, -gap))
    found: dict[str, list[Bundle]] = {file: [] for file in FILE_MASKS}
    for leader, node in nodes.items():
        found[webs.homes[leader].file].append(node)
    return found


def _copies(webs: Webs) -> Iterator[tuple[int, int]]:
    for op in webs.ops:
        shape = op.trivia
        if len(shape.uses) == len(shape.writes) == 1:
            source = shape.uses[0]
            if source.file == shape.writes[0].file and copied(shape) == (source.index,):
                yield webs.of[op.operands[0]], webs.of[op.result]
