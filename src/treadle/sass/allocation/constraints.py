"""Where each web may go, whatever the others do, and which must move together."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.ir.core import Op, Value
from treadle.sass.allocation.naming import Slots, slots_of
from treadle.sass.allocation.webs import Partition, Webs, implied, members
from treadle.sass.dialect import FILE_MASKS, register, registers_in
from treadle.sass.dialect.registers import STACK_POINTER
from treadle.sass.isa import Access
from treadle.sass.schedule.code import Code
from treadle.sass.schedule.hazards import is_closed
from treadle.sass.schedule.registers import RESERVED, alignment, resizes

# ptxas gives these to no value of its own choosing: the stack pointer, and UR0 to UR3.
_SET_ASIDE = (STACK_POINTER, *(register("UR", number) for number in range(4)))
_LARGE, _FIRST_FOR_LARGE = 8, 24  # It starts a long tuple at a multiple of 8, and from R24.


class Constraints:
    """A web moves by a multiple of its entry in `steps`, to a number between its `floors` and its
    `ceilings`, unless it is `fixed`. Those in one set of `together` move by the same distance.

    `counts` has each file's registers, up to the highest that the input names.
    """

    def __init__(self, webs: Webs, code: Code) -> None:
        self.webs = webs
        self._code = code
        self._is_open = not is_closed(code) or len(code.exposed) > 1
        self._named = 0
        for shape in set(code.shapes):
            self._named |= shape.used | shape.defined
        self.counts = {
            file: ((self._named & mask) >> register(file, 0).index).bit_length()
            for file, mask in FILE_MASKS.items()
        }
        self.together = Partition(len(webs.homes))
        self.steps = [1] * len(webs.homes)
        self.floors = [0] * len(webs.homes)
        self.ceilings = [self.counts[home.file] for home in webs.homes]
        self.fixed = {webs.of[value] for value in (*self._seen_outside(), *self._collective())}
        for location in _SET_ASIDE:
            self.fixed.update(webs.owners[at] for at in members(webs.in_register[location.index]))
        self._tuples: set[tuple[int, ...]] = set()
        for op in webs.ops:
            if op.trivia.accesses:
                self._of_operands(op)
        if webs.is_known:
            self._of_resizing()

    def barred(self, file: str) -> set[int]:
        """The registers that nothing may move to. Code out of sight may count on any not named."""
        unnamed = registers_in(FILE_MASKS[file] & ~self._named) if self._is_open else ()
        return {each.number for each in (*_SET_ASIDE, *unnamed) if each.file == file}

    def _seen_outside(self) -> Iterator[Value]:
        """The values that code out of sight puts in their registers, or looks for there."""
        webs, graph = self.webs, self.webs.graph
        direct = {graph.blocks[at].ops[-2] for at in webs.callees}
        for root in graph.roots:
            if root not in webs.bodies or webs.starts[root] in self._code.exposed:
                if root or not webs.function.is_entry:
                    yield from graph.blocks[root].args
                for op in webs.returns_from(graph.reached([root])):
                    yield from implied(op)
        for op in (webs.ops[at] for at in self._code.special):
            if "reads" in op.attrs and op.trivia.flow != "return" and op not in direct:
                yield from op.operands + op.results

    def _collective(self) -> Iterator[Value]:
        """Threads that meet from several collectives run one copy, so their registers stay."""
        ops = self.webs.ops
        for start in self._code.special:
            if "COLLECTIVE" in ops[start].name:
                for at in range(start, len(ops)):
                    yield from ops[at].operands + ops[at].results
                    if "ENDCOLLECTIVE" in ops[at].name:
                        break

    def _of_operands(self, op: Op) -> None:
        shape, of = op.trivia, self.webs.of
        sides, taken = (op.operands, op.results), [0, 0]
        leaders, banks = [], []
        for access in shape.accesses:
            file, number, width, written, position, _, _ = access
            start = taken[written]
            taken[written] += width
            web = of[sides[written][start]]
            leaders.append(web)
            if width > 1:
                self._of_tuple(
                    access, tuple([of[v] for v in sides[written][start : start + width]])
                )
            elif position is None:  # A mask selects it, as in R2P and P2R.
                self.fixed.add(web)
            elif file == "R" and not written:
                banks.append((number & 1, web))
        # Even and odd registers are two banks, and sources in one bank are read one after another.
        if len(banks) > 1 and min(banks)[0] != max(banks)[0]:
            for _, web in banks:
                if self.steps[web] == 1:
                    self.steps[web] = 2
        slots = slots_of(self._code.isa, shape)
        if slots.shared or slots.narrow:
            self._of_fields(op, slots, leaders)

    def _of_tuple(self, access: Access, webs: tuple[int, ...]) -> None:
        if webs not in self._tuples:
            self._tuples.add(webs)
            first = webs[0]
            for web in webs[1:]:
                self.together.join(first, web)
            step = _LARGE if access.width > 4 else alignment(access)
            self.steps[first] = max(self.steps[first], step)
            if access.width >= _LARGE and access.file == "R":
                self.floors[first] = min(access.number, _FIRST_FOR_LARGE)

    def _of_fields(self, op: Op, slots: Slots, leaders: list[int]) -> None:
        """Accesses that one field names move together, and those in a narrow one stay."""
        named = [(a.position, web) for a, web in zip(op.trivia.accesses, leaders, strict=True)]
        for positions in slots.shared:
            sharing = [web for position, web in named if position in positions]
            for web in sharing:
                self.together.join(web, sharing[0])
        self.fixed.update(web for position, web in named if position in slots.narrow)

    def _of_resizing(self) -> None:
        """Under USETMAXREG, a value stays below every count that it was below."""
        for count in {*resizes(self._code).values(), self._code.registers or 0}:
            limit = count - RESERVED
            for web, home in enumerate(self.webs.homes if 0 < limit < self.counts["R"] else ()):
                if home.file == "R" and home.number < limit:
                    self.ceilings[web] = min(self.ceilings[web], limit)
