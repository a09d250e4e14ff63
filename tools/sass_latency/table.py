"""Turns evidence into a chip's table.

Two pooled classes get the least distance seen, which ptxas held to be enough. A mnemonic that is
slower than the rest of its pipe is pooled apart, and a pair that is slower than its pools keeps
its own figure. For what was never seen, or only by chance, a row has a bound: its distance to
the common pipes, plus the most by which any other class can be earlier.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from tools.sass_latency.evidence import Evidence
from treadle.sass.schedule.kinds import PIPES, is_arithmetic, is_redirected
from treadle.sass.schedule.timing import (
    ANY,
    GUARDED_WAW,
    KINDS,
    RAW,
    WAR,
    WAW,
    horizon_of,
    mnemonic_of,
    pooled,
    pooled_pair,
)

# By register file: the mnemonics that a row is measured by, and how much earlier another can be.
# The earliest reader of a predicate is a guard.
READERS = {
    "R": {"IADD3": 4, "SEL": 4, "FFMA": 4},
    "P": {"IADD3": 9, "SEL": 9},
    "UR": {"UIADD3": 8, "IADD3": 8, "FFMA": 8},
    "UP": {"UIADD3": 8, "PLOP3": 8},
}
WRITERS = {
    "R": {"IADD3": 3, "SEL": 3, "FFMA": 3},
    "P": {"IADD3": 1, "ISETP": 1},
    "UR": {"UMOV": 0, "ULDC": 0, "UIADD3": 7},
    "UP": {"UISETP": 7},
}
SOLID = 12  # So many kernels with one least distance make it a floor, and no accident.
COMMON = 200
UNSEEN = 99

Pair = tuple[str, str, str]
Rows = dict[str, dict[str, int]]


def table_of(evidence: Evidence) -> dict[str, Any]:
    variable = {m: bool(evidence.signals[m]) or m.endswith("GMMA") for m in evidence.uses}
    early = _early(evidence, variable)
    fixed = dict(sorted(_fixed(evidence, variable, early)))
    pipes = _pipes(evidence, fixed)
    cycles: dict[str, Rows] = {kind: defaultdict(dict) for kind in KINDS}
    places = {pair: pooled_pair(*pair, pipes, variable) for pair in fixed}
    for pair, seen in fixed.items():
        row, column = places[pair]
        # What suffices under a guard suffices without. A pipe writes no sooner than it reads.
        is_in_pipe = pair[0] == RAW and column.count(" ") == 1
        is_in_pipe &= column == pooled_pair(WAW, pair[1], pair[2], pipes, variable)[1]
        for kind in {pair[0], *(GUARDED_WAW, WAW) * (is_in_pipe or pair[0] == GUARDED_WAW)}:
            cycles[kind][row][column] = min(*seen, cycles[kind][row].get(column, UNSEEN))
    floors = {pair: min(seen) for pair, seen in fixed.items() if _is_floor(pair, seen)}
    _bound_rows(cycles, places, floors, pipes)
    for pair, floor in floors.items():
        row = cycles[RAW].get(places[pair][0], {})
        if floor > row.get(places[pair][1], row.get(ANY, UNSEEN)):
            cycles[RAW][pair[1]][pair[2]] = floor
    stalls = sorted((m, min(seen.keys() - {0}, default=1)) for m, seen in evidence.stalls.items())
    return {
        "variable": {
            m: flag for m, flag in sorted(variable.items()) if flag or _is_sure(evidence, m)
        },
        "pipes": pipes,
        "early": sorted({pooled(first, pipes) for first in early}),
        "stalls": {
            m: least for m, least in stalls if (least > 1 or "." in m) and not is_arithmetic(m)
        },
        "cycles": {kind: dict(sorted(rows.items())) for kind, rows in cycles.items()},
    }


def _is_sure(evidence: Evidence, mnemonic: str) -> bool:
    """Whether to believe that it needs no barrier. If not, it needs one if it can have one."""
    return evidence.uses[mnemonic] >= COMMON or is_redirected(mnemonic)


def _early(evidence: Evidence, variable: dict[str, bool]) -> set[str]:
    """The reads by instructions of variable latency that are at a fixed time all the same.

    They are those that ptxas lets one of fixed latency overwrite with no wait.
    """
    return {
        first
        for _, first, second in evidence.unwaited
        if variable[mnemonic_of(first)]
        and first.split()[1] != "R"
        and not variable[mnemonic_of(second)]
    }


def _fixed(
    evidence: Evidence, variable: dict[str, bool], early: set[str]
) -> Iterator[tuple[Pair, Counter[int]]]:
    """The dependences whose first access is at a fixed time."""
    for pair, seen in evidence.distances.items():
        if not variable[mnemonic := mnemonic_of(pair[1])] or is_redirected(mnemonic):
            yield pair, seen
        elif pair in evidence.unwaited and pair[1] in early:
            yield pair, evidence.unwaited[pair]


def _is_floor(pair: Pair, seen: Counter[int]) -> bool:
    return pair[0] == RAW and not pair[2].endswith("guard") and seen[min(seen)] >= SOLID


def _pipes(evidence: Evidence, fixed: dict[Pair, Counter[int]]) -> dict[str, str]:
    """A name for the pool of each mnemonic seen: its pipe, and the latency of its results there."""
    own: dict[str, Counter[int]] = defaultdict(Counter)
    for (kind, first, second), seen in fixed.items():
        mnemonic, pipe = mnemonic_of(first), PIPES.get(mnemonic_of(first))
        is_plain = all(
            pooled(name, PIPES) == f"{pipe} {name.split()[1]}" for name in (first, second)
        )
        if kind == RAW and is_plain:
            own[mnemonic] += seen
    solid = {(PIPES[m], min(seen)) for m, seen in own.items() if seen[min(seen)] >= SOLID}
    pipes = {}
    for mnemonic in sorted(evidence.uses.keys() & PIPES.keys()):
        floors = [floor for pipe, floor in solid if pipe == PIPES[mnemonic]]
        least = min(own[mnemonic], default=UNSEEN)
        floor = max((floor for floor in floors if floor <= least), default=least)
        pipes[mnemonic] = PIPES[mnemonic] + str(floor) * (len(floors) > 1)
    return pipes


def _bound_rows(
    cycles: dict[str, Rows],
    places: dict[Pair, tuple[str, str]],
    floors: dict[Pair, int],
    pipes: dict[str, str],
) -> None:
    horizons = {row: horizon_of(mnemonic_of(pair[1])) for pair, (row, _) in places.items()}
    highest: dict[str, int] = defaultdict(int)
    for row, column in map(places.__getitem__, floors):
        highest[row] = max(highest[row], cycles[RAW][row][column])
    bounds = {}
    for first, horizon in horizons.items():
        file = first.split()[1]
        for kind in KINDS:
            leads = (WRITERS if kind == WAR else READERS)[file]
            row = cycles[WAR if kind == WAR else RAW].get(first, {})
            bound = min(row.get(pooled(f"{m} {file}", pipes), UNSEEN) + n for m, n in leads.items())
            bounds[kind, first] = min(max(bound, highest[first] * (kind != WAR)), horizon)
    for (kind, first), bound in bounds.items():
        row = {second: n for second, n in cycles[kind].pop(first, {}).items() if n < bound}
        if row or bound < horizons[first]:
            cycles[kind][first] = {ANY: bound} | dict(sorted(row.items()))
