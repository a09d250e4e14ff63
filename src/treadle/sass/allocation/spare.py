"""Registers for values that a pass is about to move to another file."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.ir.core import Value
from treadle.sass.allocation.bundles import neighbours
from treadle.sass.allocation.constraints import Constraints
from treadle.sass.allocation.lingering import lingering, while_split
from treadle.sass.allocation.liveness import Liveness
from treadle.sass.allocation.webs import Webs
from treadle.sass.dialect import Function, Location
from treadle.sass.dialect.registers import FILES
from treadle.sass.schedule.code import snapshot
from treadle.sass.schedule.registers import uniform_limit
from treadle.support.lazy import lazy


class Spare:
    """Made from a settled function before any edit, whose values and places it goes on to use."""

    def __init__(self, function: Function) -> None:
        self._arch = function.arch
        code = snapshot(function)
        code.require_known()
        self._webs = webs = Webs(function)
        liveness = Liveness(webs)
        held = lingering(liveness, code)
        for written, touched in while_split(liveness, code):
            for web in touched:
                held[web] |= written
        self._edges = neighbours(webs, held)
        self._occupants = list(webs.in_register)
        self._constraints = Constraints(webs, code)

    def tied(self, value: Value) -> list[Value]:
        """The values that must be in one register with this one, which is among them."""
        return self._members[self._webs.of[value]]

    def take(self, values: Sequence[Value], file: str) -> list[Location] | None:
        """Reserves registers in a row, one for each value and all that are tied to it.

        There are none for a value whose register is fixed by a convention or by a mask.
        """
        webs = [self._webs.of[value] for value in values]
        if not self._constraints.fixed.isdisjoint(webs):
            return None
        counts = {"R": self._constraints.counts["R"], "UR": uniform_limit(self._arch)}
        free = FILES[file][: counts.get(file)]
        barred = self._constraints.barred(file)
        for first in range(0, len(free) - len(webs) + 1, min(1 << (len(webs) - 1).bit_length(), 4)):
            pairs = list(zip(webs, free[first:], strict=False))
            if not any(
                at.number in barred or self._edges[web] & self._occupants[at.index]
                for web, at in pairs
            ):
                for web, at in pairs:
                    self._occupants[at.index] |= self._webs.definitions[web]
                return [at for _, at in pairs]
        return None

    @lazy
    def _members(self) -> dict[int, list[Value]]:
        found: dict[int, list[Value]] = {}
        for value, web in self._webs.of.items():
            found.setdefault(web, []).append(value)
        return found
