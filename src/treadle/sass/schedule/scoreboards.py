"""Dependences of variable latency, which waits on scoreboards must cover.

Such an instruction has two tokens, bits of an integer: its reading of registers, and its end. At
each point some tokens may be pending, and for each wait that could stand there some of those
would stay so. A wait ends an instruction that signals its scoreboard, and all that were ahead of
that one in its queue. A wait for a count of n ends those with n of their own queue behind them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from treadle.sass.containers.chips import number_of
from treadle.sass.dialect import FILE_MASKS, REGISTERS, Location, Shape, registers_in
from treadle.sass.isa import NO_BARRIER, Immediate, Name, Register
from treadle.sass.schedule.code import Code, instruction_of
from treadle.sass.schedule.kinds import GROUP, PRODUCTS, SHARED
from treadle.sass.schedule.stalls import excludes
from treadle.sass.schedule.timing import RAW, WAR, WAW, Timings
from treadle.support.lazy import lazy

BOARDS = 6
GROUP_BOARD = 6  # gsb0
READ, END = 1, 2  # The first instruction's tokens.

# What would stay pending after each wait, first those for zero, and last what is pending now.
State = list[int]


class Race(NamedTuple):
    """`second` may issue while `first` has yet to read or write `registers`."""

    first: int
    second: int
    kind: str
    registers: int
    boards: int  # Waiting for any one of these at `second` would do.
    token: int


class _Issue(NamedTuple):
    """`ended` has, for each scoreboard signalled, the tokens that it stands for from then on."""

    tokens: int
    ended: list[tuple[int, int]]
    counted: list[tuple[int, int]]  # Likewise, those that come one nearer to the end of a count.


class Scoreboards:
    """`pending` has each instruction's pending tokens, after its waits and before it issues."""

    def __init__(self, code: Code, chip: Timings) -> None:
        self.code = code
        self.chip = chip
        self.timings = timings = [chip[shape] for shape in code.shapes]
        self.issuers = [at for at, timing in enumerate(timings) if timing.is_variable]
        self.shift = {at: 2 * number for number, at in enumerate(self.issuers)}
        self._readers, self._writers = [0] * len(REGISTERS), [0] * len(REGISTERS)
        self._reading: dict[str, int] = {}
        self._ending: dict[str, int] = {}
        self._accumulating: dict[int, int] = defaultdict(int)
        for at, shift in self.shift.items():
            self._enter(at, READ << shift, END << shift)
        self._levels = [[board] for board in range(GROUP_BOARD + 1)]
        self._waits = {at: self._waits_of(at) for at in self._waiters()}
        self._issues = {at: self._issue(at) for at in self.issuers}
        self._drains = self._barriers() if number_of(code.arch) < 90 else set()
        self._clashes: dict[Shape, int] = {}
        self.pending = [0] * len(timings)
        self._entries = self._solve()
        self._last: tuple[int, State] = -1, []

    def _enter(self, at: int, read: int, end: int) -> None:
        timing = self.timings[at]
        for location in registers_in(timing.late_reads):
            self._readers[location.index] |= read
        for location in registers_in(timing.late_writes):
            self._writers[location.index] |= end
        if queue := timing.read_queue:
            self._reading[queue] = self._reading.get(queue, 0) | read
        if queue := timing.write_queue:
            self._ending[queue] = self._ending.get(queue, 0) | read | end
        if queue == GROUP:
            self._accumulating[timing.late_writes] |= read | end

    def _barriers(self) -> set[int]:
        """With no DEFER_BLOCKING, a barrier holds the warp until its turn in the shared queue."""
        found = ((at, instruction_of(self.code.shapes[at])) for at in range(len(self.timings)))
        return {at for at, each in found if each[:2] == ("BAR", ("SYNC",)) and not each.guard}

    def _waiters(self) -> Iterator[int]:
        controls = self.code.controls
        return (at for at, timing in enumerate(self.timings) if controls[at][4] or timing.counts)

    def _waits_of(self, at: int) -> list[int]:
        """The places in a state of an instruction's waits."""
        mask = self.code.controls[at].wait
        waits = [board for board in range(BOARDS) if mask >> board & 1]
        for board, count in counts_of(self.code.shapes[at]) if self.timings[at].counts else ():
            levels = self._levels[board]
            while len(levels) <= count:
                levels.append(sum(map(len, self._levels)))
            waits.append(levels[count])
        return waits

    def passed(self, at: int) -> int:
        """The tokens that an instruction may write over with no wait, as ptxas lets it."""
        timing = self.timings[at]
        if not timing.is_variable:
            return 0
        if timing.write_queue == GROUP:  # It may only go on with an accumulator, whole.
            return self._accumulating[timing.late_writes]
        is_ordered = timing.write_queue in (PRODUCTS, SHARED)
        return self._ahead(at) if is_ordered else self._reading.get(timing.read_queue, 0)

    def _ahead(self, at: int) -> int:
        """The tokens that are over by the time that an instruction ends."""
        timing = self.timings[at]
        return self._reading.get(timing.read_queue, 0) | self._ending.get(timing.write_queue, 0)

    def _issue(self, at: int) -> _Issue:
        timing, control, shift = self.timings[at], self.code.controls[at], self.shift[at]
        write, read = control.write_barrier, control.read_barrier
        if timing.write_queue == GROUP:
            signals = Name("gsb0") in instruction_of(self.code.shapes[at]).operands
            write, read = GROUP_BOARD if signals else NO_BARRIER, NO_BARRIER
        else:
            write, read = (board if board < BOARDS else NO_BARRIER for board in (write, read))
        ended, counted = [], []
        if write != NO_BARRIER:
            ended.append((write, self._ahead(at) | (READ | END) << shift))
            counted.append((write, self._ending.get(timing.write_queue, 0)))
        if read != NO_BARRIER:
            ahead = self._reading.get(timing.read_queue, 0)
            # ATOM's predicate tells of the address, and so is set as that is read.
            is_atom = (
                instruction_of(self.code.shapes[at]).mnemonic == "ATOM" and write == NO_BARRIER
            )
            is_over = is_atom and not timing.late_writes & FILE_MASKS["R"]
            ended.append((read, ahead | (READ | END * is_over) << shift))
            counted += [(read, ahead)] * (read != write)
        tokens = (READ | END * bool(timing.late_writes or write != NO_BARRIER)) << shift
        return _Issue(tokens, ended, [each for each in counted if len(self._levels[each[0]]) > 1])

    def _solve(self) -> dict[int, State]:
        code, size = self.code, sum(map(len, self._levels)) + 1
        entries = {start: [0] * size for start in code.order}
        waiting = set(code.order)
        while waiting:
            for start in code.order:
                if start in waiting:
                    waiting.remove(start)
                    state = self._run(start, code.ends[start] + 1, entries[start])
                    for successor in code.successors[start]:
                        known = entries[successor]
                        merged = [
                            old | new & state[-1] for old, new in zip(known, state, strict=True)
                        ]
                        if merged != known:
                            entries[successor] = merged
                            waiting.add(successor)
        return entries

    def _run(self, start: int, stop: int, state: State) -> State:
        state, waits, issues, pending = list(state), self._waits, self._issues, self.pending
        drains = self._drains
        for at in range(start, stop):
            if at in waits:
                for level in waits[at]:
                    state[-1] &= state[level]
            pending[at] = state[-1]
            if at in drains:
                state[-1] &= ~self._reading.get(SHARED, 0)
            if at in issues:
                tokens, ended, counted = issues[at]
                for board, queue in counted:
                    levels = self._levels[board]
                    for level, lower in zip(levels[:0:-1], levels[-2::-1], strict=True):
                        state[level] &= state[lower] | ~queue
                state = [mask | tokens for mask in state]
                for board, over in ended:
                    state[board] &= ~over
        return state

    def races(self) -> Iterator[Race]:
        """In the order of `Code.order`, and of the instructions in each block."""
        code, pending, clashes = self.code, self.pending, self._clashes
        # A kernel's own subroutines may leave the waiting to their callers.
        departures = {at for at in code.departures if at in code.calls or not code.is_entry}
        for start in code.order:
            for at in range(start, code.ends[start] + 1):
                if not pending[at]:
                    continue
                shape = code.shapes[at]
                tokens = clashes.get(shape)
                if tokens is None:
                    tokens = clashes[shape] = self._clashes_of(at)
                if at in departures:
                    tokens = self._on_registers
                if tokens := pending[at] & tokens:
                    yield from filter(None, (self._race(at, token) for token in bits(tokens)))

    @lazy
    def _on_registers(self) -> int:
        return reduce(or_, self._readers + self._writers)

    def _clashes_of(self, at: int) -> int:
        """The tokens that must be over before an instruction may issue."""
        shape, readers, writers = self.code.shapes[at], self._readers, self._writers
        tokens = 0
        for location in shape.writes:
            tokens |= readers[location.index] | writers[location.index]
        timing = self.timings[at]
        tokens &= ~self.passed(at)
        if timing.write_queue == GROUP:
            return tokens | self._writers_of(shape.reads) & ~self.passed(at)
        if timing.write_queue == PRODUCTS and timing.is_variable:
            # A product adds to the last one's result as that arrives.
            addend = sum(mask for mask, name in timing.all_reads if name.endswith("addend"))
            tokens |= self._writers_of(registers_in(addend)) & ~self.passed(at)
            return tokens | self._writers_of([r for r in shape.reads if not r.bit & addend])
        return tokens | self._writers_of(shape.reads)

    def _writers_of(self, locations: Iterable[Location]) -> int:
        tokens = 0
        for location in locations:
            tokens |= self._writers[location.index]
        return tokens

    def _race(self, second: int, token: int) -> Race | None:
        first, shape = self.issuer(token), self.code.shapes[second]
        timing = self.timings[first]
        if token == READ << self.shift[first]:
            kind, registers = WAR, timing.late_reads & shape.defined
        else:
            read = timing.late_writes & sum({location.bit for location in shape.reads})
            kind, registers = (RAW, read) if read else (WAW, timing.late_writes & shape.defined)
        if not registers:  # The callee may use any.
            registers = timing.late_reads if kind == WAR else timing.late_writes
        elif self._is_excused(first, second, token, registers):
            return None
        return Race(first, second, kind, registers, self.boards(token, second), token)

    def _is_excused(self, first: int, second: int, token: int, registers: int) -> bool:
        """Whether only this pass through the block can be pending, and guards part the two."""
        start = self.code.block_of(second)
        is_local = start <= first < second and not self.pending[first] & token
        return is_local and excludes(self.code, first, second, registers)

    def issuer(self, token: int) -> int:
        return self.issuers[(token.bit_length() - 1) // 2]

    def tokens(self, at: int) -> int:
        return self._issues[at].tokens

    @lazy
    def ends(self) -> int:
        """All tokens that stand for an instruction's end."""
        return sum(END << shift for shift in self.shift.values())

    def ended_by(self, board: int, at: int) -> int:
        """The tokens that one more wait would end at an instruction."""
        return self.pending[at] & ~self.state(at)[board]

    def is_counted(self, board: int) -> bool:
        return len(self._levels[board]) > 1

    def state(self, at: int) -> State:
        """Before an instruction's waits."""
        start = self.code.block_of(at)
        done, state = self._last if start <= self._last[0] <= at else (start, self._entries[start])
        self._last = at, self._run(done, at, state)
        return self._last[1]

    def boards(self, token: int, at: int) -> int:
        """The scoreboards that would end a token at an instruction."""
        state = self.state(at)
        return sum(1 << board for board in range(BOARDS) if not state[board] & token)


def counts_of(shape: Shape) -> list[tuple[int, int]]:
    """Each scoreboard that a DEPBAR waits for, with the count that it lets stand."""
    instruction = instruction_of(shape)
    if instruction.guard:
        return []
    found = []
    operands = instruction.operands
    for operand, after in zip(operands, (*operands[1:], None), strict=False):
        if isinstance(after, Immediate) and operand == Name("gsb0"):
            found.append((GROUP_BOARD, after.value))
        elif isinstance(after, Immediate) and isinstance(operand, Register):
            found.append((operand.number, after.value))
        elif isinstance(operand, Name) and operand.text.startswith("{"):
            found += [(int(digit), 0) for digit in operand.text if digit in "012345"]
    return [(board, count) for board, count in found if board <= GROUP_BOARD]


def bits(mask: int) -> Iterator[int]:
    """Each set bit, as a mask, from the highest."""
    while mask:
        yield (bit := 1 << mask.bit_length() - 1)
        mask ^= bit
