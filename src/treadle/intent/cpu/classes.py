"""Finds the axes along which a run of statements can be cut into independent tiles.

A *class* picks one axis of each statement, all of the same extent, such that whatever a statement
writes is touched only by points at the same position along those axes. Inside a loop or a branch, a
statement may instead have no axis and be repeated by every tile, if it writes only local buffers.
"""

from __future__ import annotations

from collections.abc import Sequence

from treadle.intent.analysis.affine import Affine
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import Touch, Views, defined_in, touches
from treadle.ir.core import Op, Value
from treadle.loom.types import I64

Class = dict[Op, int | None]

_POSITION = Value(I64)
_TRIES = 400


def statements_in(op: Op) -> list[Op]:
    return [inner for inner in op.walk() if inner.kind in (*cpu.STATEMENTS, cpu.HOLDS)]


def aligned(touch: Touch, picks: Class, hidden: set[Value]) -> set[tuple[int, Affine]]:
    """The dimensions whose index depends on the class's position alone, with that index."""
    axis = picks.get(touch.statement) if touch.statement else None
    if axis is None:
        return set()
    forms = touch.indices([_POSITION if at == axis else None for at in range(len(touch.point))])
    return {
        (at, form)
        for at, form in enumerate(forms)
        if _POSITION in form.terms and hidden.isdisjoint(form.terms)
    }


def is_position(form: Affine) -> bool:
    return form == Affine(0, {_POSITION: 1})


class Group:
    """Statements, and loops or branches of them, that would run one after another in each tile."""

    def __init__(self, members: Sequence[Op], views: Views) -> None:
        self.members = members
        self.views = views
        self.statements = [statement for member in members for statement in statements_in(member)]
        self.hidden = set().union(*map(defined_in, members))
        self.touches = [touch for member in members for touch in touches(member)]
        self.clashes: dict[Op | None, list[tuple[Touch, Touch]]] = {}
        order = {statement: at for at, statement in enumerate([None, *self.statements])}
        for one, other in views.clashes(self.touches, self.touches):
            within = one.statement is other.statement and one.statement in members
            if not within and order[one.statement] <= order[other.statement]:
                self.clashes.setdefault(other.statement, []).append((one, other))

    def find(self, first: int, taken: Sequence[Class] = ()) -> Class | None:
        """A class with axis `first` of the first statement, and no axis of the classes `taken`."""
        extent, picks, tries = self.statements[0]["extents"][first], Class(), iter(range(_TRIES))

        def extend(at: int) -> bool:
            if at == len(self.statements):
                return True
            op = self.statements[at]
            axes = [
                axis
                for axis, (n, role) in enumerate(zip(op["extents"], op["roles"], strict=True))
                if n is extent and role in cpu.INDEPENDENT and all(x[op] != axis for x in taken)
            ]
            repeated = op not in self.members and op.kind is not cpu.PRODUCT and not taken
            choices = [axis for axis in axes if at or axis == first] + [None] * (
                repeated and at > 0
            )
            for picks[op] in choices:
                if next(tries, None) is not None and self._agrees(op, picks) and extend(at + 1):
                    return True
            return False

        return (
            picks if extent not in self.hidden and self._agrees(None, picks) and extend(0) else None
        )

    def _agrees(self, statement: Op | None, picks: Class) -> bool:
        for one, other in self.clashes.get(statement, ()):
            writers = [touch for touch in (one, other) if touch.writes]
            if all(x.statement is None or picks[x.statement] is None for x in writers):
                if one.view not in self.hidden:
                    return False
            elif not self.views.same(one.view, other.view) or not (
                aligned(one, picks, self.hidden) & aligned(other, picks, self.hidden)
            ):
                return False
        return True
