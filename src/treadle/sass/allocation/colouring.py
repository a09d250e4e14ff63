"""Simplify and select, for one file of registers. Nothing is spilt: the input shows that all fit.

Select is optimistic, as Briggs's is, and takes the lowest place that is free. How far up that
leads depends on the order of the nodes, so a few orders are tried.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from treadle.sass.allocation.bundles import Bundle

Colouring = dict[Bundle, int]  # How far each bundle is from where the input has it.
_BARRED = -1  # As a register's occupants: every definition.
_FILE = 256

# The least comes first. Strictly aligned nodes are the hardest to place among others.
_ORDERS: tuple[Callable[[Bundle], tuple[int, ...]], ...] = (
    # By their starts, ranges in straight code need no more colours than are live at once.
    lambda node: (-node.shifts.step, -len(node.lanes), node.webs[0]),
    lambda node: (-node.shifts.step, -len(node.lanes), -node.rivals.bit_count()),
)


def colour(nodes: Sequence[Bundle], barred: Collection[int], is_scarce: bool) -> Colouring:
    """A place for each node. Where registers are scarce, every order is tried for the fewest."""
    fixed = _Registers()
    for node in nodes:
        if len(node.shifts) == 1:
            fixed.put(node, 0)
    for number in barred:
        fixed.occupants[number] = _BARRED
    layers = _simplify(nodes, len(barred))
    best = None
    for key in _ORDERS:
        if is_scarce or not best:
            order = [node for layer in layers for node in sorted(layer, key=key)]
            best = fixed.copy().select(order, best.height - 1 if best else _FILE) or best
    if not best:
        # Taken class by class from any colouring, single registers need no more colours than it.
        order = [node for layer in layers for node in sorted(layer, key=attrgetter("bottom"))]
        best = fixed.copy().select(order, _FILE) or _compacted(fixed, order)
    return best.colouring


def pin(nodes: Sequence[Bundle]) -> Colouring | Bundle:
    """Select with only the input's place on offer to each node. Or a node that cannot have it."""
    registers = _Registers()
    for node in nodes:
        if registers.first_free(node, [0] * (0 in node.shifts)) is None:
            return node
        registers.put(node, 0)
    return registers.colouring


def _simplify(nodes: Sequence[Bundle], barred: int) -> list[list[Bundle]]:
    """The movable nodes in layers, of which each is sure of a place if those before it have one.

    The first layer is what is left when a round takes away few. For those, select can only hope.
    """
    present = sum(node.own for node in nodes)
    left = [node for node in nodes if len(node.shifts) > 1]
    layers: list[list[Bundle]] = []
    while True:
        layer, kept = [], []
        for node in left:
            rivals = (node.rivals & present).bit_count() + barred
            spoilt_by_each = -((node.bottom - node.top) // node.shifts.step)
            if rivals * spoilt_by_each < len(node.shifts):
                layer.append(node)
                present ^= node.own
            else:
                kept.append(node)
        layers.append(layer)
        left = kept
        if len(layer) * 8 <= len(kept):
            return [left, *layers[::-1]]


def _compacted(registers: _Registers, order: list[Bundle]) -> _Registers:
    """The last resort cannot fail: from the input's colouring, each node in turn moves down."""
    for node in order:
        registers.put(node, 0)
    for node in order:
        registers.remove(node)
        registers.put(node, registers.first_free(node, node.shifts) or 0)
    return registers


class _Registers:
    """`occupants` has the definitions in each register. None is used from `height` up."""

    def __init__(self) -> None:
        self.occupants = [0] * _FILE
        self.colouring: Colouring = {}
        self.height = 0

    def copy(self) -> _Registers:
        twin = _Registers()
        twin.occupants, twin.colouring = self.occupants.copy(), self.colouring.copy()
        twin.height = self.height
        return twin

    def select(self, order: list[Bundle], most: int) -> _Registers | None:
        """Places every node in the first `most` registers, or gives up."""
        for node in order:
            shift = self.first_free(node, self._wished(node)) if node.wishes else None
            if shift is None:
                shift = self.first_free(node, node.shifts)
            if shift is None:
                return None
            self.put(node, shift)
            if self.height > most:
                return None
        return self

    def _wished(self, node: Bundle) -> list[int]:
        """Biased colouring: the places that make a copy idle, if they take no new register."""
        placed = self.colouring
        shifts = (placed[other] + gap for other, gap in node.wishes if other in placed)
        return [s for s in shifts if s in node.shifts and node.top + s <= self.height]

    def first_free(self, node: Bundle, shifts: Iterable[int]) -> int | None:
        occupants, ((first, rivals, _), *rest) = self.occupants, node.lanes
        for shift in shifts:
            if not rivals & occupants[first + shift]:
                for number, theirs, _ in rest:
                    if theirs & occupants[number + shift]:
                        break
                else:
                    return shift
        return None

    def put(self, node: Bundle, shift: int) -> None:
        self.colouring[node] = shift
        self.height = max(self.height, node.top + shift)
        for number, _, own in node.lanes:
            self.occupants[number + shift] |= own

    def remove(self, node: Bundle) -> None:
        for number, _, own in node.lanes:
            self.occupants[number + self.colouring[node]] ^= own
