"""All that can be wrong with a function's schedule, alone or beside its original.

The original is ptxas's, and so is taken to be right. That excuses what the tables would object
to in both. It also adds demands, since ptxas waits and stalls for memory and for barriers too,
for reasons that no register shows.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from treadle.sass.dialect import FILE_MASKS, REGISTERS, Shape
from treadle.sass.dialect.registers import spell
from treadle.sass.isa import NO_BARRIER, format_control
from treadle.sass.schedule.code import Code, Rejected, instruction_of
from treadle.sass.schedule.kinds import GROUP, MATRIX, PIPES, is_pure, is_removable, is_weak_load
from treadle.sass.schedule.registers import misnamed, registers_needed, resizes
from treadle.sass.schedule.reuse import stale_flags
from treadle.sass.schedule.scoreboards import Race, Scoreboards, bits
from treadle.sass.schedule.stalls import Shortfall, shortfalls
from treadle.sass.schedule.timing import LONGEST, Timings, timings_of
from treadle.support.lazy import lazy

ORDER = "order"  # The kind of a dependence that only the original shows.
_PLAIN = frozenset(("BRA", "BSSY", "EXIT", "NOP"))
_NO_BARRIERS = NO_BARRIER, NO_BARRIER
_SHARED_LOADS = ("LDS", "LDSM")


class Baseline:
    """What the original shows. Each part is worked out only if a rewrite needs it."""

    def __init__(self, code: Code) -> None:
        code.require_known()
        self.code = code
        self.chip = timings_of(code)
        self.place = {key: at for at, key in enumerate(code.keys)}

    @lazy
    def scoreboards(self) -> Scoreboards:
        return Scoreboards(self.code, self.chip)

    @lazy
    def races(self) -> set[tuple[int, int, str, str]]:
        return {(*race[:3], _file(race.registers)) for race in self.scoreboards.races()}

    @lazy
    def distances(self) -> dict[tuple[int, int, tuple[str, ...]], int]:
        found = shortfalls(self.code, self.chip)
        found.sort(key=lambda each: -each.distance)
        return {(each.first, each.second, each.cause): each.distance for each in found}

    @lazy
    def effects(self) -> list[int]:
        """The instructions that do more than write their results."""
        kept = {
            shape: not is_removable(instruction := instruction_of(shape))
            and instruction[0] != "NOP"
            for shape in set(self.code.shapes)
        }
        return [at for at, shape in enumerate(self.code.shapes) if kept[shape]]

    @lazy
    def gaps(self) -> list[tuple[int, int, int]]:
        """Pairs that must stay as many cycles apart as they are, for all that we know.

        They are neighbours among `effects` of which one is no plain access or branch, and the last
        writes before control goes out of sight.
        """
        code, found = self.code, []
        for first, second in zip(self.effects, self.effects[1:], strict=False):
            names = [instruction_of(code.shapes[at]).mnemonic for at in (first, second)]
            is_plain = all(name in _PLAIN or name in PIPES for name in names)
            if not is_plain and (not code.shapes[first].flow or code.shapes[first].is_conditional):
                found.append((first, second, cycles_between(code, first, second)))
        for second in code.departures:
            for first in range(max(second - LONGEST, 0), second):
                if code.shapes[first].defined:
                    found.append((first, second, cycles_between(code, first, second)))
        return found


def _file(registers: int) -> str:
    return REGISTERS[registers.bit_length() - 1].file


def _spoils_factor(shape: Shape) -> bool:
    return instruction_of(shape).mnemonic in MATRIX and any(
        file == "R" and operand not in (0, 3) and shape.defined >> number & (1 << width) - 1
        for file, number, width, _, _, operand, _ in shape.accesses
    )


def cycles_between(code: Code, first: int, second: int) -> int:
    """In the order of the code, and up to the longest latency."""
    between = code.controls[first : min(second, first + LONGEST)]
    return min(sum(control.stall or 1 for control in between), LONGEST)


class Hazards:
    """Each method looks at the control codes that `code` has at the time."""

    def __init__(self, code: Code, baseline: Baseline | None = None) -> None:
        self.code = code
        self.chip = baseline.chip if baseline else timings_of(code)
        self.baseline = baseline
        self.olds = [baseline.place.get(key, -1) for key in code.keys] if baseline else []
        self.news = {old: at for at, old in enumerate(self.olds) if old >= 0}
        self._excused: set[tuple[int, int]] = set()  # The original's races that are still there.

    def require_none(self) -> None:
        code = self.code
        problems = misnamed(code), self.illegal(), self._signalling(), self._overlapping()
        for at, problem in chain(*problems, self.unannounced()):
            raise code.rejection(at, problem)
        if reason := self._count_problem():
            raise Rejected(code.name, reason)
        for race in self.races(Scoreboards(code, self.chip)):
            raise code.rejection(race.second, self.explain(race))
        for short in self.shortfalls():
            raise code.rejection(short.second, self._explain_shortfall(short))
        for at in self.stale_flags():
            raise code.rejection(
                at, "has a reuse flag on a register that is not read next in that slot"
            )

    def explain(self, race: Race) -> str:
        other, registers = self.code.describe(race.first), spell(race.registers)
        if race.kind == ORDER:
            return f"no longer waits for {other}"
        verb = "reads" if race.kind == "RAW" else "writes"
        their_verb = "read" if race.kind == "WAR" else "written"
        return f"{verb} {registers} without waiting until {other} has {their_verb} it"

    def _explain_shortfall(self, short: Shortfall) -> str:
        if short.cause == ("stall",):
            return f"has a stall of {short.distance}, but needs {short.needed}"
        why = f" ({short.cause[0]} on {spell(short.registers)})" if short.registers else ""
        other = self.code.describe(short.first)
        return f"comes {short.distance} cycles after {other}, but needs {short.needed}{why}"

    def _count_problem(self) -> str | None:
        old = self.baseline.code if self.baseline else self.code
        if old.registers != self.code.registers and resizes(self.code):
            return "its register count cannot change, since USETMAXREG shares out a fixed pool"
        if (self.code.registers or 0) < (old.registers or 0) and not is_closed(self.code):
            return "its register count cannot fall, since it also serves code that is out of sight"
        if not old.is_entry and registers_needed(self.code) > (old.registers or 255):
            return "it cannot have more registers, since the kernels that call it would lack them"
        return None

    def illegal(self) -> Iterator[tuple[int, str]]:
        """Control codes that their instructions cannot have."""
        code, old = self.code, self.baseline and self.baseline.code
        known = set(zip([s.kind for s in old.shapes], old.controls, strict=True)) if old else set()
        for at, (shape, control) in enumerate(zip(code.shapes, code.controls, strict=True)):
            if (shape.kind, control) not in known:
                if not code.isa.scheduling(shape.word).allows(control) or 6 in control[2:4]:
                    yield at, f"cannot have the control code {format_control(control)}"
                else:
                    known.add((shape.kind, control))

    def _signalling(self) -> Iterator[tuple[int, str]]:
        """A barrier where the tables expect none says that they do not know the instruction."""
        for at, control in enumerate(self.code.controls):
            if control[2:4] != _NO_BARRIERS and not self.chip[self.code.shapes[at]].is_variable:
                yield at, "signals a scoreboard, but is known only with a fixed latency"

    def _overlapping(self) -> Iterator[tuple[int, str]]:
        """A product writes some results before it has read all factors, for all that we know."""
        before = self.baseline.code.shapes if self.baseline else []
        for old, at in self.news.items():
            shape = self.code.shapes[at]
            if len(shape.writes) > 1 and _spoils_factor(shape) and not _spoils_factor(before[old]):
                yield at, "writes over one of its own factors"

    def unannounced(self) -> Iterator[tuple[int, str]]:
        """A warpgroup's product must not take registers written since its WARPGROUP.ARRIVE."""
        found = _unannounced(self.code, self.chip)
        known = _unannounced(self.baseline.code, self.chip) if found and self.baseline else {}
        for at, mask in found.items():
            if mask.bit_count() > known.get(self.olds[at] if known else -1, 0).bit_count():
                yield at, f"takes {spell(mask)}, written with no WARPGROUP.ARRIVE in between"

    def stale_flags(self) -> dict[int, int]:
        found = stale_flags(self.code)
        return {at: flags for at, flags in found.items() if not self._is_untouched(at)}

    def _is_untouched(self, at: int) -> bool:
        """Whether the rest of a block is the original's to the bit."""
        if not self.baseline or (old := self.olds[at]) < 0:
            return False
        code, before = self.code, self.baseline.code
        size = code.ends[code.block_of(at)] + 1 - at
        new, same = slice(at, at + size), slice(old, old + size)
        return (code.shapes[new], code.controls[new]) == (
            before.shapes[same],
            before.controls[same],
        )

    def shortfalls(self) -> list[Shortfall]:
        """Ask for `races` first."""
        found = shortfalls(self.code, self.chip)
        if not self.baseline:
            return found
        olds, news = self.olds, self.news
        distances = self.baseline.distances if found else {}
        found = [
            short._replace(
                needed=distances.get((olds[short[0]], olds[short[1]], short.cause), short.needed)
            )
            for short in found
        ]
        # What ptxas did not wait for may be of fixed latency after all.
        unwaited = [(*pair, cycles_between(self.baseline.code, *pair)) for pair in self._excused]
        for old_first, old_second, needed in (*self.baseline.gaps, *sorted(unwaited)):
            first, second = news.get(old_first, -1), news.get(old_second, -1)
            if 0 <= first < second:
                distance = cycles_between(self.code, first, second)
                found.append(Shortfall(first, second, distance, needed, (ORDER,), 0, True))
        for old in self.baseline.effects:
            # No stall at all makes the warp drain its pipes, which no count stands for.
            at = news.get(old, -1)
            if (
                at >= 0
                and self.code.controls[at].stall
                and not self.baseline.code.controls[old].stall
            ):
                raise self.code.rejection(at, "must keep its stall of 0")
        return [short for short in found if short.distance < short.needed]

    def races(self, boards: Scoreboards) -> Iterator[Race]:
        baseline, olds = self.baseline, self.olds
        if not baseline:
            yield from boards.races()
            return
        is_kept = self._keeps_waits(baseline)
        for race in boards.races():
            old = olds[race.first], olds[race.second], race.kind, _file(race.registers)
            if not is_kept or old not in baseline.races:
                yield race
            else:
                self._excused.add(old[:2])
        if not is_kept:
            yield from self._lost_order(baseline, boards)

    def _keeps_waits(self, baseline: Baseline) -> bool:
        """Whether all that waits, signals or acts is still there, in order, and does no less."""
        old, effects = baseline.code, set(baseline.effects)
        controls, last = self.code.controls, -1
        for before, (_, _, write, read, wait, _) in enumerate(old.controls):
            timing = self.chip[old.shapes[before]]
            if wait or timing.is_variable or before in effects:
                at = self.news.get(before, -1)
                if at <= last:
                    return False
                last, now = at, controls[at]
                moved = write not in (NO_BARRIER, now[2]) or read not in (NO_BARRIER, now[3])
                if moved or wait & ~now.wait or self.chip[self.code.shapes[at]][8:] != timing[8:]:
                    return False
        return True

    def _lost_order(self, baseline: Baseline, boards: Scoreboards) -> Iterator[Race]:
        """What was over before an effect began must still be, unless no order can depend on it."""
        old, news = baseline.scoreboards, self.news
        effects = [(before, news[before]) for before in baseline.effects if before in news]
        # Runs of tokens that have moved by the same number of bits.
        moves: dict[int, int] = {}
        watched = unordered = shared = 0
        for before in old.issuers:
            if (at := news.get(before, -1)) in boards.shift:
                shift = boards.shift[at] - old.shift[before]
                moves[shift] = moves.get(shift, 0) | 3 << old.shift[before]
                tokens = old.tokens(before) >> old.shift[before] << boards.shift[at]
                first = instruction_of(self.code.shapes[at])
                watched |= tokens
                unordered |= tokens * (is_pure(first) or is_weak_load(first))
                shared |= tokens * (first.mnemonic in _SHARED_LOADS)
        for before, at in effects:
            lost, second = boards.pending[at] & watched, instruction_of(self.code.shapes[at])
            if second.mnemonic in (*_SHARED_LOADS, "BRA", "BSSY"):
                lost &= ~(unordered | shared)
            elif is_weak_load(second):
                lost &= ~unordered
            for shift, mask in moves.items() if lost else ():
                pending = old.pending[before] & mask
                lost &= ~(pending << shift if shift > 0 else pending >> -shift)
            for token in bits(lost):
                yield Race(boards.issuer(token), at, ORDER, 0, boards.boards(token, at), token)


def is_closed(code: Code) -> bool:
    """Whether this is a kernel that calls nothing out of sight."""
    return code.is_entry and None not in code.calls.values()


def _unannounced(code: Code, chip: Timings) -> dict[int, int]:
    products = {shape for shape in set(code.shapes) if chip[shape].write_queue == GROUP}
    found: dict[int, int] = {}
    entries = dict.fromkeys(code.order, 0)
    pending = code.order[::-1] if products else []
    while pending:
        start = pending.pop()
        written = entries[start]
        for at in range(start, code.ends[start] + 1):
            shape = code.shapes[at]
            if shape in products:
                if taken := written & (shape.used | shape.defined):
                    found[at] = taken
            elif instruction_of(shape)[:2] == ("WARPGROUP", ("ARRIVE",)):
                written = 0
            else:
                written |= shape.defined & FILE_MASKS["R"]
        for successor in code.successors[start]:
            if written & ~entries[successor]:
                entries[successor] |= written
                pending.append(successor)
    return found
