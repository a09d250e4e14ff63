"""Counts what ptxas did: how far apart it put dependent instructions, and which have barriers."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import accumulate

from treadle.sass.containers import Kernel
from treadle.sass.isa import NO_BARRIER
from treadle.sass.lifting import lift
from treadle.sass.schedule.code import Code, Rejected, instruction_of, snapshot
from treadle.sass.schedule.stalls import dependences, pairs
from treadle.sass.schedule.timing import WAR, Timings, products_signal, stall_class


class Evidence:
    """`distances` counts kernels, by kind of dependence, its two classes, and distance.

    `unwaited` has the writes after reads among them that no wait comes between. Builds of one
    kernel share their accidents, so they count once.
    """

    def __init__(self, chip: str) -> None:
        self.kernels = self.instructions = 0
        self.distances: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
        self.unwaited: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
        self.uses: Counter[str] = Counter()
        self.signals: Counter[str] = Counter()
        self.stalls: dict[str, Counter[int]] = defaultdict(Counter)
        self._timings = Timings(chip)
        self._counted: dict[str, set[tuple[tuple[str, str, str], int]]] = defaultdict(set)

    def add(self, kernel: Kernel) -> None:
        code = snapshot(lift(kernel))
        try:
            code.require_known()
        except Rejected:
            return
        if products_signal(code):  # Its waits could hide what stalls alone must cover.
            return
        self.kernels += 1
        self.instructions += len(code.shapes)
        for start in code.order:
            for at in range(start, code.ends[start] + 1):
                instruction, control = instruction_of(code.shapes[at]), code.controls[at]
                mnemonic = instruction.mnemonic
                self.uses[mnemonic] += 1
                self.signals[mnemonic] += min(control[2:4]) != NO_BARRIER
                self.stalls[stall_class(instruction)][control.stall] += 1
        self._add_distances(code)

    def _add_distances(self, code: Code) -> None:
        """Leaves out each pair for which ptxas may have known something that the code hides."""
        shapes = code.shapes
        timings = [self._timings[shape] for shape in shapes]
        guards = [instruction_of(shape).guard for shape in shapes]
        drains = list(accumulate((not control.stall for control in code.controls), initial=0))
        waits = list(
            accumulate(
                bool(c.wait or t.counts) for c, t in zip(code.controls, timings, strict=True)
            )
        )
        seen, unwaited = set(), set()
        for first, second, distance, written, read, is_straight in pairs(code, timings):
            one, other = guards[first], guards[second]
            if one and other and one.file == other.file and one != other:
                continue
            # A jump reads its operands whichever way it goes.
            if drains[first] != drains[second] if is_straight else not shapes[first].flow:
                continue
            is_guarded = bool(shapes[first].kept or shapes[second].kept)
            for found in dependences(timings[first], timings[second], written, read, is_guarded):
                seen.add((found[:3], distance))
                if found[0] == WAR and is_straight and waits[first] == waits[second]:
                    unwaited.add((found[:3], distance))
        seen -= self._counted[code.name]
        self._counted[code.name] |= seen
        for histograms, sightings in (self.distances, seen), (self.unwaited, unwaited):
            for pair, distance in sightings:
                histograms[pair][distance] += 1
