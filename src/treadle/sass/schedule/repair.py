"""Makes control codes and the register count fit the instructions again.

Waits, barriers and cycles are only ever added, and reuse flags only taken away, so whatever of
ptxas's schedule still holds is kept. What cannot be repaired is left for the check to name.
"""

from __future__ import annotations

from treadle.ir.core import Op
from treadle.sass.containers.kernel import MOST_REGISTERS
from treadle.sass.dialect import Function
from treadle.sass.isa import NO_BARRIER, Control
from treadle.sass.schedule.code import Code, snapshot
from treadle.sass.schedule.hazards import Baseline, Hazards, is_closed
from treadle.sass.schedule.registers import registers_needed, resizes
from treadle.sass.schedule.scoreboards import BOARDS, READ, Race, Scoreboards
from treadle.sass.schedule.stalls import Shortfall

LONGEST_STALL = 15
_SPARING_ROUNDS = 4  # After these, every race that is left gets a wait of its own.


def repair(function: Function, baseline: Baseline | None = None, settled: bool = False) -> None:
    """Leaves the function settled. It may gain NOPs."""
    code = snapshot(function, settled)
    code.require_known()
    _recount(function, code, baseline)
    hazards = Hazards(code, baseline)
    for at, _ in list(hazards.illegal()):
        _make_legal(code, at)
    for done in range(_SPARING_ROUNDS + 3):
        if not _Waits(hazards, done < _SPARING_ROUNDS).add():
            break
    owed = _add_stalls(code, hazards.shortfalls())
    for at, flags in hazards.stale_flags().items():
        code.controls[at] = code.controls[at]._replace(reuse=code.controls[at].reuse & ~flags)
    for op, control in zip(code.ops, code.controls, strict=True):
        op.attrs["control"] = control
    if owed:
        _add_nops(function, {code.ops[at]: cycles for at, cycles in owed.items()})


def _recount(function: Function, code: Code, baseline: Baseline | None) -> None:
    """Where ptxas asked for more than it named, its reason is not known, and its count stands."""
    if function.registers is None or resizes(code):
        return
    needed, old, count = registers_needed(code), baseline and baseline.code, function.registers
    may_fall = old and is_closed(code) and registers_needed(old) == old.registers == count
    function.registers = min(max(needed, 0 if may_fall else count), MOST_REGISTERS)


def _make_legal(code: Code, at: int) -> None:
    control = code.controls[at]
    write, read = (board if board < BOARDS else NO_BARRIER for board in control[2:4])
    code.controls[at] = control._replace(write_barrier=write, read_barrier=read)
    _stall(code, at, control.stall or 1)


def _stall(code: Code, at: int, cycles: int) -> int:
    """Gives an instruction the legal stall that is nearest above `cycles`, and returns that."""
    control: Control = code.controls[at]
    scheduling = code.isa.scheduling(code.shapes[at].word)
    cycles = min(cycles, LONGEST_STALL)
    stalls: list[int] = [*range(cycles, LONGEST_STALL + 1), *range(cycles - 1, control.stall, -1)]
    for stall in stalls:
        for yield_bit, reuse in (control.yield_bit, control.reuse), (control.yield_bit, 0), (0, 0):
            new = control._replace(stall=stall, yield_bit=yield_bit, reuse=reuse)
            if scheduling.allows(new):
                code.controls[at] = new
                return stall
    return control.stall


class _Waits:
    """One round of new waits and barriers."""

    def __init__(self, hazards: Hazards, is_sparing: bool) -> None:
        self.is_sparing = is_sparing
        self.code = hazards.code
        self.hazards = hazards
        self.boards = Scoreboards(hazards.code, hazards.chip)

    def add(self) -> bool:
        """Says whether anything changed. If sparing, a token gets only its first wait for now."""
        code, before, ended = self.code, list(self.code.controls), 0
        for race in list(self.hazards.races(self.boards)):
            if not race.token & ended and (board := self._board(race)) is not None:
                control = code.controls[race.second]
                code.controls[race.second] = control._replace(wait=control.wait | 1 << board)
                ended |= (race.token | self.boards.ended_by(board, race.second)) * self.is_sparing
        return code.controls != before

    def _board(self, race: Race) -> int | None:
        """The scoreboard to wait for, which the first instruction may be given now."""
        code = self.code
        control = code.controls[race.first]
        scheduling = code.isa.scheduling(code.shapes[race.first].word)
        is_read = race.token == READ << self.boards.shift[race.first]
        if is_read and control.read_barrier != NO_BARRIER:
            return control.read_barrier
        if is_read and scheduling.read_barrier:
            board = self._quietest(race, control.write_barrier)
            code.controls[race.first] = control._replace(read_barrier=board)
            return board
        if control.write_barrier != NO_BARRIER:
            return control.write_barrier
        if scheduling.write_barrier:
            board = self._quietest(race, control.read_barrier)
            code.controls[race.first] = control._replace(write_barrier=board)
            return board
        return next((board for board in range(BOARDS) if race.boards >> board & 1), None)

    def _quietest(self, race: Race, taken: int) -> int:
        """The scoreboard on which a wait is held up least: by counts, by loads, then by reads."""
        boards, waited = self.boards, self.code.controls[race.second].wait

        def cost(board: int) -> tuple[bool, bool, int, int]:
            tokens = 0 if waited >> board & 1 else boards.ended_by(board, race.second)
            loads = tokens & boards.ends
            return board == taken, boards.is_counted(board), loads.bit_count(), tokens.bit_count()

        return min(range(BOARDS), key=cost)


def _add_stalls(code: Code, shortfalls: list[Shortfall]) -> dict[int, int]:
    """Returns the cycles that must still pass before some instructions, which NOPs must spend."""
    added = [0] * len(code.shapes)
    owed: dict[int, int] = {}
    for short in sorted(shortfalls, key=lambda each: (each.is_straight, each.second)):
        # Cycles spent just before the second instruction help every pair that ends there.
        path = range(short.second - 1, short.first - 1, -1) if short.is_straight else [short.first]
        missing = short.needed - short.distance - sum(added[at] for at in path)
        for at in path:
            stall = code.controls[at].stall
            if missing > 0 and stall:
                gained = _stall(code, at, stall + missing) - stall
                added[at] += gained
                missing -= gained
        if missing > 0:
            # A NOP just after the first is on every path from it, unless a block ends there.
            is_last = code.ends[code.block_of(short.first)] == short.first
            before = short.second if short.is_straight or is_last else short.first + 1
            owed[before] = max(owed.get(before, 0), missing)
    return owed


def _add_nops(function: Function, owed: dict[Op, int]) -> None:
    for block in function.blocks:
        ops = []
        for op in block.ops:
            cycles = owed.get(op, 0)
            for spent in range(0, cycles, LONGEST_STALL):
                ops.append(function.op("NOP", Control(min(cycles - spent, LONGEST_STALL))))
            ops.append(op)
        block.ops[:] = ops
