"""The nodes of the interference graph: webs that tuples hold together, and where they may go.

Tuples that overlap make one bundle. It moves as a whole, by a multiple of its `step`, which
keeps every tuple in it aligned.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import xor

from treadle.ir.core import Op, Value
from treadle.sass.allocation.naming import capacity, slots_of
from treadle.sass.allocation.webs import Partition, Webs, implied, members
from treadle.sass.check.meaning import copied
from treadle.sass.dialect import FILE_MASKS, registers_in
from treadle.sass.schedule.code import Code, instruction_of
from treadle.sass.schedule.hazards import is_closed
from treadle.sass.schedule.registers import RESERVED, alignment, resizes

STACK_POINTER = 1
_LARGE, _FIRST_FOR_LARGE = 8, 24  # ptxas starts a longer tuple of R at a multiple of 8, from R24.


class Bundle:
    """`lanes` has each of its registers in the input, with the definitions that clash and its own.

    It may move by any of `shifts`, and by one of `wishes` it turns a copy into a move to itself.
    """

    __slots__ = ("bottom", "lanes", "own", "rivals", "shifts", "top", "webs", "wishes")

    def __init__(self) -> None:
        self.webs: list[int] = []
        self.lanes: list[tuple[int, int, int]] = []
        self.shifts = range(1)
        self.wishes: list[tuple[Bundle, int]] = []
        self.rivals = self.own = self.bottom = self.top = 0


def neighbours(webs: Webs, holds: Sequence[int]) -> list[int]:
    """Each web's edges, as definitions: those that it is held at, and those of webs held at its own."""
    changes = [0] * (len(holds) + 1)
    for web, own in webs.definitions.items():
        for at in members(holds[web] ^ holds[web] << 1):
            changes[at] ^= own
    found = list(holds)
    for web, held in zip(webs.owners, accumulate(changes, xor), strict=False):
        found[web] |= held
    return found


class Constraints:
    """For each web: its `steps`, and the `floors` and `ceilings` of its register's number."""

    def __init__(self, webs: Webs, code: Code) -> None:
        self.webs = webs
        self.code = code
        self.is_open = not is_closed(code) or len(code.exposed) > 1
        self.named = named = _named(code)
        self.counts = {
            file: ((named & mask) >> registers_in(mask)[0].index).bit_length()
            for file, mask in FILE_MASKS.items()
        }
        self.partition = Partition(len(webs.homes))
        self.steps = [1] * len(webs.homes)
        self.floors = [0] * len(webs.homes)
        self.ceilings = [max(self.counts[home.file], home.number + 1) for home in webs.homes]
        self.fixed = {webs.of[value] for value in self._by_convention()}
        self.fixed.update(webs.owners[at] for at in members(webs.in_register[STACK_POINTER]))
        for op in webs.ops:
            if op.trivia.accesses:
                self._of_operands(op)
        self._of_resizing()

    def barred(self, file: str) -> set[int]:
        """The registers that nothing may move to. Code out of sight may count on any not named."""
        found = {STACK_POINTER} if file == "R" else set()
        if self.is_open:
            unnamed = registers_in(FILE_MASKS[file] & ~self.named)
            found.update(each.number for each in unnamed if each.number < self.counts[file])
        return found

    def _by_convention(self) -> Iterator[Value]:
        """The values that code out of sight, or at another place, looks for in their registers."""
        webs, graph = self.webs, self.webs.graph
        direct = {graph.blocks[at].ops[-2] for at in webs.callees}
        by_pointer = any(
            op.trivia.flow == "call" and "reads" in op.attrs and "relocation" not in op.attrs
            for op in set(webs.ops) - direct
        )
        for root in graph.roots:
            if by_pointer or root not in webs.bodies:
                yield from graph.blocks[root].args if root or not webs.function.is_entry else ()
                for op in webs.returns_from(graph.reached([root])):
                    yield from implied(op)
        is_collective = False
        for op in webs.ops:
            shape = op.trivia
            # Threads that meet from several collectives run one copy, so all use the same registers.
            if shape.instruction and "COLLECTIVE" in shape.instruction.modifiers:
                is_collective = True
            elif is_collective and shape.instruction and shape.instruction[0] == "ENDCOLLECTIVE":
                is_collective = False
            if op not in direct and (
                is_collective or ("reads" in op.attrs and shape.flow != "return")
            ):
                yield from op.operands + op.results

    def _of_operands(self, op: Op) -> None:
        shape, of, steps = op.trivia, self.webs.of, self.steps
        slots = slots_of(self.code.isa.form(shape.word), bool(shape.instruction.guard))
        taken, leaders, singles = [0, 0], dict[int, int](), []
        for access in shape.accesses:
            file, _, width, written, position, _, _ = access
            values, start = op.results if written else op.operands, taken[written]
            taken[written] += width
            web = of[values[start]]
            if width > 1:
                for value in values[start + 1 : start + width]:
                    self.partition.join(web, of[value])
                steps[web] = max(steps[web], _LARGE if width > 4 else alignment(access))
                if width >= _LARGE and file == "R":
                    self.floors[web] = min(access.number, _FIRST_FOR_LARGE)
            elif file == "R" and not written:
                singles.append(web)
            if position is None or (room := capacity(slots.fields[position])) <= access.number:
                self.fixed.add(web)
                continue
            if room < self.ceilings[web]:
                self.ceilings[web] = room
            if leaders.setdefault(position, web) != web:
                self.partition.join(web, leaders[position])
        for pair in slots.shared:
            sharing = [leaders[position] for position in pair if position in leaders]
            if len(sharing) == 2:
                self.partition.join(*sharing)
            else:
                self.fixed.update(sharing)
        # Even and odd registers are two banks, and sources in one bank are read one after another.
        if len(singles) > 1 and len({self.webs.homes[web].number & 1 for web in singles}) > 1:
            for web in singles:
                steps[web] = max(steps[web], 2)

    def _of_resizing(self) -> None:
        """Under USETMAXREG, a value stays below every count that it was below."""
        for count in set(resizes(self.code).values()) | {self.code.registers or 0}:
            limit = count - RESERVED
            for web, home in enumerate(self.webs.homes if limit < self.counts["R"] else ()):
                if home.file == "R" and home.number < limit:
                    self.ceilings[web] = min(self.ceilings[web], limit)

    def bundles(self, edges: Sequence[int]) -> dict[str, list[Bundle]]:
        """The nodes of each file, in the order of their first definitions."""
        webs, leaders = self.webs, self.partition.leaders()
        nodes: dict[int, Bundle] = {}
        found: dict[str, list[Bundle]] = {file: [] for file in FILE_MASKS}
        for web in webs.definitions:
            if web == leaders[web]:
                nodes[web] = Bundle()
                found[webs.homes[web].file].append(nodes[web])
            nodes[leaders[web]].webs.append(web)
        for bundle in nodes.values():
            self._fill(bundle, edges)
        for one, other in _copies(webs):
            first, second = nodes[leaders[one]], nodes[leaders[other]]
            gap = webs.homes[other].number - webs.homes[one].number
            first.wishes.append((second, gap))
            second.wishes.append((first, -gap))
        return found

    def _fill(self, bundle: Bundle, edges: Sequence[int]) -> None:
        webs = self.webs
        lanes: dict[int, tuple[int, int, int]] = {}
        step, down, up = 1, 255, 255
        for web in bundle.webs:
            number = webs.homes[web].number
            rivals, own = edges[web] | 1 << web, webs.definitions[web]
            if number in lanes:
                rivals, own = rivals | lanes[number][1], own | lanes[number][2]
            lanes[number] = number, rivals, own
            bundle.rivals |= rivals
            bundle.own |= own
            step = max(step, self.steps[web])
            down, up = min(down, number - self.floors[web]), min(up, self.ceilings[web] - number)
            if web in self.fixed:
                down, up = 0, 1
        bundle.lanes, bundle.bottom, bundle.top = list(lanes.values()), min(lanes), max(lanes) + 1
        bundle.shifts = range(-(down // step * step), max(up, 1), step)


def _named(code: Code) -> int:
    named = 0
    for shape in set(code.shapes):
        named |= shape.used | shape.defined
    return named


def _copies(webs: Webs) -> Iterable[tuple[int, int]]:
    for op in webs.ops:
        if len(op.operands) == len(op.results) == len(op.trivia.writes) == 1:
            source = op.operands[0]
            is_move = instruction_of(op.trivia).mnemonic in ("MOV", "UMOV", "IMAD")
            if is_move and source.type.file == op.result.type.file:
                if copied(op.trivia) == (source.type.index,):
                    yield webs.of[source], webs.of[op.result]
