"""Builds the interference graph, colours it, and writes the registers back."""

from __future__ import annotations

from typing import NamedTuple

from treadle.sass.allocation.bundles import Bundle, bundles, neighbours
from treadle.sass.allocation.colouring import Colouring, colour, pin
from treadle.sass.allocation.constraints import Constraints
from treadle.sass.allocation.lingering import lingering
from treadle.sass.allocation.liveness import Liveness
from treadle.sass.allocation.naming import write_back
from treadle.sass.allocation.webs import Webs
from treadle.sass.dialect import Function, register
from treadle.sass.schedule.code import Rejected, snapshot


class Allocation(NamedTuple):
    """The R registers up to the highest named, before and after.

    Of the webs that are `movable`, since no convention fixes them, `moved` are in a new register.
    """

    before: int
    after: int
    movable: int
    moved: int


def allocate(function: Function, pinned: bool = False) -> Allocation:
    """Keeps the ops, the blocks and the control codes, and leaves the function settled."""
    code = snapshot(function)
    if not pinned:
        code.require_known()
    webs = Webs(function)
    liveness = Liveness(webs)
    # Nothing tells how long an unknown word takes, but the input's colours do not depend on that.
    held = lingering(liveness, code) if webs.is_known else liveness.holds
    edges = neighbours(webs, held)
    if pinned:
        _require_proper(webs, edges)
    constraints = Constraints(webs, code)
    colours, after = list(webs.homes), 0
    for file, nodes in bundles(constraints, edges).items():
        if pinned:
            colouring = _pinned(webs, nodes)
        else:
            colouring = colour(nodes, constraints.barred(file), is_scarce=file == "R")
        for node, shift in colouring.items():
            for web in node.webs:
                colours[web] = register(file, webs.homes[web].number + shift)
        if file == "R":
            after = max((node.top + shift for node, shift in colouring.items()), default=0)
    write_back(webs, code, colours)
    moved = sum(colours[web] is not webs.homes[web] for web in webs.definitions)
    movable = len(webs.definitions) - len(constraints.fixed)
    return Allocation(constraints.counts["R"], after, movable, moved)


def _require_proper(webs: Webs, edges: list[int]) -> None:
    """The input's own colouring must give no two neighbours one register."""
    for web, own in webs.definitions.items():
        home = webs.homes[web]
        if clash := edges[web] & webs.in_register[home.index] & ~own:
            other = webs.owners[clash.bit_length() - 1]
            names = f"{webs.values[web]!r} and {webs.values[other]!r}"
            raise Rejected(webs.function.name, f"{names} are live together, both in {home.name}")


def _pinned(webs: Webs, nodes: list[Bundle]) -> Colouring:
    found = pin(nodes)
    if isinstance(found, Bundle):
        value = webs.values[found.webs[0]]
        raise Rejected(webs.function.name, f"{value!r} may not be in {value.type.name}")
    return found
