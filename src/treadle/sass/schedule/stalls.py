"""Dependences of fixed latency, which stall counts must cover.

From each instruction every path is followed for as long as its registers can be busy. Only stall
counts add to the distance: a wait may take no time, and neither may a branch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from treadle.sass.dialect import FILE_MASKS, Shape
from treadle.sass.isa import NO_BARRIER
from treadle.sass.schedule.code import Code, instruction_of
from treadle.sass.schedule.kinds import is_redirected
from treadle.sass.schedule.timing import GUARDED_WAW, LONGEST, RAW, WAR, WAW, Timing, Timings

SIGNAL = 2  # The cycles until a scoreboard shows that an instruction has issued.
_SHARED = FILE_MASKS["UR"] | FILE_MASKS["UP"]


class Shortfall(NamedTuple):
    """Two instructions that are too close. `cause` names their kind of dependence."""

    first: int
    second: int
    distance: int
    needed: int
    cause: tuple[str, ...]
    registers: int
    is_straight: bool


def pairs(code: Code, timings: Sequence[Timing]) -> Iterator[tuple[int, int, int, int, int, bool]]:
    """Each two dependent instructions within the first one's horizon.

    With them come their distance, the masks that the first wrote and read and that nothing has
    overwritten since, and whether the path between them takes no jump.
    """
    shapes, last_of = code.shapes, {end: start for start, end in code.ends.items()}
    stalls = [control.stall or _drain(shapes[at]) for at, control in enumerate(code.controls)]
    changed = [shape.defined for shape in shapes]
    touched = [shape.defined | shape.used for shape in shapes]
    onward: list[list[int] | None] = [None] * len(shapes)
    for end, start in last_of.items():
        onward[end] = code.successors[start]
    for start in code.order:
        for first in range(start, code.ends[start] + 1):
            timing = timings[first]
            read, written, horizon = timing[0], timing[1], timing[6]
            at, distance, is_straight = first, 0, True
            forks: list[tuple[int, int, int, int, bool]] = []
            seen: set[tuple[int, int, int, int, bool]] = set()
            while True:
                distance += stalls[at]
                if distance < horizon and (written or read) and onward[at] is None:
                    at += 1
                else:
                    for to in onward[at] or () if distance < horizon else ():
                        fork = to, distance, written, read, is_straight and to == at + 1
                        if fork not in seen:
                            seen.add(fork)
                            forks.append(fork)
                    if not forks:
                        break
                    at, distance, written, read, is_straight = forks.pop()
                if written & touched[at] or read & changed[at]:
                    yield first, at, distance, written, read, is_straight
                    if not shapes[at].kept or (is_straight and _includes(code, first, at)):
                        written &= ~changed[at]
                        read &= ~changed[at]


def _drain(shape: Shape) -> int:
    """What a stall of 0 counts for. ptxas uses it to drain the pipes, but never on arithmetic."""
    return 1 if shape.defined or instruction_of(shape).mnemonic == "NOP" else LONGEST


def dependences(
    one: Timing, other: Timing, written: int, read: int, is_guarded: bool
) -> list[tuple[str, str, str, int]]:
    """The kind, the two classes and the registers of each dependence of one of `pairs`."""
    found = []
    for mask, name in one.all_writes:
        if mask := mask & written:
            for theirs, their_name in other.all_reads:
                if mask & theirs:
                    found.append((RAW, name, their_name, mask & theirs))
            for theirs, their_name in other.all_writes:
                if mask & theirs:
                    found.append(
                        (GUARDED_WAW if is_guarded else WAW, name, their_name, mask & theirs)
                    )
    for theirs, their_name in other.all_writes:
        if theirs := theirs & read:
            for mask, name in one.all_reads:
                if mask & theirs:
                    found.append((WAR, name, their_name, mask & theirs))
    return found


def shortfalls(code: Code, chip: Timings) -> list[Shortfall]:
    shapes = code.shapes
    timings = [chip[shape] for shape in shapes]
    found = _of_single_words(code, timings)
    for first, second, distance, written, read, is_straight in pairs(code, timings):
        one, is_guarded = timings[first], bool(shapes[first].kept or shapes[second].kept)
        for kind, name, other, mask in dependences(one, timings[second], written, read, is_guarded):
            needed = chip.needed(kind, name, other)
            if distance >= needed or (is_straight and excludes(code, first, second, mask)):
                continue
            passed = second if is_straight else code.ends[code.block_of(first)]
            if not (one.is_variable and kind == WAR and _waits(code, first, passed)):
                cause = kind, name, other
                found.append(Shortfall(first, second, distance, needed, cause, mask, is_straight))
    return found


def _of_single_words(code: Code, timings: Sequence[Timing]) -> list[Shortfall]:
    """Stalls that are too short whatever the registers are."""
    found, controls = [], code.controls
    for start in code.order:
        end = code.ends[start]
        for at in range(start, end + 1):
            stall, _, write, read, _, _ = controls[at]
            if 0 < stall < (least := timings[at].least_stall):
                found.append(Shortfall(at, at, stall, least, ("stall",), 0, False))
            signals = write != NO_BARRIER or read != NO_BARRIER
            if signals and (stall or _drain(code.shapes[at])) < SIGNAL:
                found += [
                    Shortfall(at, after, stall, SIGNAL, ("signal",), 0, False)
                    for after in (code.successors[start] if at == end else (at + 1,))
                    if controls[after].wait & (1 << write | 1 << read)
                ]
    return found


def _waits(code: Code, first: int, last: int) -> bool:
    """Whether an instruction is waited for by `last` at the latest, and so has read all."""
    control, mnemonic = code.controls[first], instruction_of(code.shapes[first]).mnemonic
    boards = (
        0 if is_redirected(mnemonic) else 1 << control.write_barrier | 1 << control.read_barrier
    )
    return any(later.wait & boards for later in code.controls[first + 1 : last + 1])


def excludes(code: Code, first: int, second: int, registers: int) -> bool:
    """Whether no thread runs both of two instructions on a straight path, by their guards."""
    one, other = (instruction_of(code.shapes[at]).guard for at in (first, second))
    if not one or not other or one[:2] != other[:2] or one.sign == other.sign:
        return False
    return not (registers & _SHARED and one.file == "P") and _guard_holds(code, first, second)


def _includes(code: Code, first: int, second: int) -> bool:
    """Whether the threads that run an instruction run a later one too, by their guards."""
    one, other = (instruction_of(code.shapes[at]).guard for at in (first, second))
    if not one or one.is_constant or one != other:
        return False
    return _guard_holds(code, first, second)


def _guard_holds(code: Code, first: int, second: int) -> bool:
    guard = code.shapes[first].reads[0].bit
    return not any(shape.defined & guard for shape in code.shapes[first:second])
