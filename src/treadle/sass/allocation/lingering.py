"""Where a register is still wanted though its value is dead, or not yet born.

A write there would need a new wait or a longer stall, or could not be made right at all. These
rules err on the safe side, so each yields to the input: what shared a register there still may.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate

from treadle.sass.allocation.liveness import Liveness
from treadle.sass.allocation.webs import Webs, members
from treadle.sass.check.divergence import split_blocks
from treadle.sass.dialect import FILE_MASKS, registers_in
from treadle.sass.schedule.code import Code, instruction_of
from treadle.sass.schedule.kinds import GROUP, PIPES
from treadle.sass.schedule.scoreboards import Scoreboards
from treadle.sass.schedule.timing import GUARDED_WAW, WAR, WAW, timings_of

_Levels = list[tuple[int, int]]  # Distances in cycles, each with the definitions that need it.


def lingering(liveness: Liveness, code: Code) -> list[int]:
    """For each web, all the definitions that must keep off its register, live or lingering."""
    webs = liveness.webs
    found = list(liveness.holds)
    boards = Scoreboards(code, timings_of(code))
    _while_in_flight(webs, boards, found)
    _within_one_instruction(webs, boards, found)
    _Pipelines(webs, boards).add_to(found)
    for written, touched in while_split(liveness, code):
        for web in touched:
            if webs.homes[web].file in ("UR", "UP"):
                found[web] |= written
    for web in webs.definitions:
        if shared := found[web] & webs.in_register[webs.homes[web].index]:
            found[web] ^= shared & ~liveness.holds[web]
    return found


def _while_in_flight(webs: Webs, boards: Scoreboards, found: list[int]) -> None:
    """An instruction of variable latency may read and write until it has been waited for."""
    pending: dict[int, int] = defaultdict(int)
    before = 0
    for first, tokens in zip(webs.firsts, [*boards.pending, 0], strict=True):
        if tokens != before:
            for token in members(tokens ^ before):
                pending[token] ^= (1 << first) - 1
            before = tokens
    # In one queue a later instruction cannot overtake. No wait could repair a warpgroup's product.
    behind: dict[int, int] = defaultdict(int)
    for at in boards.issuers:
        if boards.timings[at].write_queue != GROUP:
            behind[boards.passed(at)] |= webs.between(at, at + 1)
    for at, shift in boards.shift.items():
        op, late = webs.ops[at], boards.timings[at].late_reads
        read = [value for value in op.operands[: len(op.trivia.reads)] if value.type.bit & late]
        for token, values in (shift, read), (shift + 1, op.results[: len(op.trivia.writes)]):
            if values and (definitions := pending[token]):
                for ahead, theirs in behind.items():
                    if ahead >> token & 1:
                        definitions &= ~theirs
                for value in values:
                    found[webs.of[value]] |= definitions


def _within_one_instruction(webs: Webs, boards: Scoreboards, found: list[int]) -> None:
    """Results stay apart, even dead ones. Only in plain pipes may they newly overlap a source.

    A warpgroup's product owns its results from the WARPGROUP.ARRIVE before it.
    """
    arrived = 0
    for at, op in enumerate(webs.ops):
        instruction, shape = instruction_of(op.trivia), op.trivia
        if instruction[:2] == ("WARPGROUP", ("ARRIVE",)):
            arrived = at
        values = op.results[: len(shape.writes)]
        if values and instruction.mnemonic not in PIPES:
            values = values + op.operands[: len(shape.reads)]
        if len(values) > 1:
            is_product = boards.timings[at].write_queue == GROUP
            definitions = webs.between(arrived if is_product else at, at + 1)
            for value in values:
                found[webs.of[value]] |= definitions


class _Pipelines:
    """A write must come some cycles after a read or a write of fixed latency."""

    def __init__(self, webs: Webs, boards: Scoreboards) -> None:
        self.webs = webs
        self.code = code = boards.code
        self.chip = boards.chip
        self.timings = boards.timings
        self.clock = [0, *accumulate(control.stall or 1 for control in code.controls)]
        # Each file's definitions, by their class and by whether they have a guard.
        self.writers = {file: defaultdict[tuple[str, bool], int](int) for file in FILE_MASKS}
        for at, (shape, timing) in enumerate(zip(code.shapes, boards.timings, strict=True)):
            for mask, name in timing.all_writes:
                skipped = 0
                while not shape.writes[skipped].bit & mask:
                    skipped += 1
                own = (1 << mask.bit_count()) - 1 << webs.firsts[at] + skipped
                self.writers[shape.writes[skipped].file][name, bool(shape.kept)] |= own
        self.delays: dict[str, dict[str, tuple[int, _Levels]]] = defaultdict(dict)
        self.entering = cache(self._entering)

    def add_to(self, found: list[int]) -> None:
        ops, of, delays, clock = self.webs.ops, self.webs.of, self.delays, self.clock
        for start in self.code.order:
            end = self.code.ends[start]
            for at in range(start, end + 1):
                op, timing, stall = ops[at], self.timings[at], clock[at + 1] - clock[at]
                overwriting = GUARDED_WAW if op.trivia.kept else WAW
                for kind, classes, fixed, values in (
                    (WAR, timing.all_reads, timing.reads, op.operands),
                    (overwriting, timing.all_writes, timing.writes, op.results),
                ):
                    for mask, name in classes if fixed else ():
                        longest, levels = delays[kind].get(name) or self._delays(kind, name, mask)
                        if longest > stall and mask & fixed:
                            webs = [of[value] for value in values if value.type.bit & mask]
                            self._hold(at, end, webs, levels, found)

    def _hold(self, at: int, end: int, webs: list[int], levels: _Levels, found: list[int]) -> None:
        """Most often the longest delay has no definition within its reach that is not yet held."""
        stall = self.clock[at + 1] - self.clock[at]
        window = self._window(at + 1, end, levels[0][0] - stall)
        held = window
        for web in webs:
            held &= found[web]
        exposed, spoilers = window ^ held, 0
        for cycles, writers in levels if exposed else ():
            if cycles > stall and exposed & writers:
                spoilers |= self._window(at + 1, end, cycles - stall) & writers
        for web in webs if spoilers else ():
            found[web] |= spoilers

    def _delays(self, kind: str, name: str, mask: int) -> tuple[int, _Levels]:
        """The longest distance that a write needs from an access of this class, and then all."""
        file = registers_in(mask)[0].file
        chip, found = self.chip, defaultdict[int, int](int)
        for (other, is_guarded), writers in self.writers[file].items():
            own_kind = GUARDED_WAW if is_guarded and kind == WAW else kind
            found[chip.needed(own_kind, name, other)] |= writers
        delays = self.delays[kind][name] = max(found, default=0), sorted(found.items())[::-1]
        return delays

    def _window(self, start: int, end: int, cycles: int) -> int:
        """The definitions within so many cycles of `start`, in a block that goes to `end`."""
        deadline = self.clock[start] + cycles
        stop = bisect_left(self.clock, deadline, start, end + 1)
        found = self.webs.between(start, stop)
        if (left := deadline - self.clock[end + 1]) > 0:
            for successor in self.code.successors[self.code.block_of(end)]:
                found |= self.entering(successor, left)
        return found

    def _entering(self, start: int, cycles: int) -> int:
        return self._window(start, self.code.ends[start], cycles)


def while_split(liveness: Liveness, code: Code) -> Iterator[tuple[int, set[int]]]:
    """For each region where a warp may be split, its definitions, and the webs that it can hold.

    A warp has one set of uniform registers, so for those it is as if all were live throughout.
    """
    webs = liveness.webs
    for region in split_blocks(code):
        spans = [(start, code.ends[start] + 1) for start in region]
        ops = {at for span in spans for at in range(*span)}
        touched = set(liveness.entering([b for b, at in enumerate(webs.starts[:-1]) if at in ops]))
        for start, stop in spans:
            touched.update(webs.owners[webs.firsts[start] : webs.firsts[stop]])
        yield sum(webs.between(*span) for span in spans), touched
