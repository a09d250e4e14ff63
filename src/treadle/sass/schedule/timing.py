"""One chip's latencies, and the classes by which they are looked up.

A class is a pipe or a mnemonic with the part that a register plays, as in `fma.WIDE R high`.
The tables hold the fewest cycles that ptxas ever left between two classes, which is never less
than the hardware needs. tools/sass_latency writes them. A pair that it never saw gets a bound.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from treadle.sass.dialect import Shape
from treadle.sass.dialect.registers import FILES
from treadle.sass.isa import NO_BARRIER, Access, Address, Constant, Instruction, instruction_set
from treadle.sass.schedule.code import Code, instruction_of
from treadle.sass.schedule.kinds import (
    GROUP,
    MATRIX,
    PIPES,
    is_arithmetic,
    is_redirected,
    queues_of,
)

TABLES = Path(__file__).with_name("tables")
RAW, WAR, WAW, GUARDED_WAW = KINDS = ("RAW", "WAR", "WAW", "guarded WAW")
LONGEST = 16  # Cycles. No fixed latency is longer, but that of a matrix product:
LONGEST_MATRIX = 40
_MOST_KEPT = 100_000
_MODELS = {"sm_87": "sm_80", "sm_89": "sm_86", "sm_103": "sm_100", "sm_121": "sm_120"}
_ONCE_SIGNALLING = ("HMMA", "IMMA")
_TELLING = ("WIDE", "HI", "MMA", "64", "S64", "U64", "F32")
_ONE_WORD = ("SHF", "USHF", "LDC", "ULDC", "LDCU")  # With these, 64 bits take no longer.
_COMMON_READERS = {"R": ("IADD3", "FFMA"), "UR": ("IADD3", "UIADD3")}
_READING = 2  # The cycles in which a warp's registers are read, half of its threads in each.
ANY = "*"  # In a row of a table, for the classes that it does not name.
_FIRST = {file: registers[0].index for file, registers in FILES.items()}

Classes = list[tuple[int, str]]  # Masks of registers, each with its class.


class Timing(NamedTuple):
    """What the schedule needs to know of a word.

    `reads` and `writes` happen a fixed time after it issues, and within `horizon` cycles. The
    masks `late_reads` and `late_writes` have those that only a scoreboard can tell the time of.
    `all_writes` has both kinds, and `all_reads` likewise.
    """

    reads: int
    writes: int
    late_reads: int
    late_writes: int
    all_reads: Classes
    all_writes: Classes
    horizon: int
    least_stall: int
    read_queue: str
    write_queue: str
    is_variable: bool
    counts: bool  # Whether it waits for a scoreboard to fall to some count.


class Timings(dict[Shape, Timing]):
    """`table` is a chip's generated data. Without one, all is fixed and no classes are pooled."""

    def __init__(self, arch: str, table: dict[str, Any] | None = None) -> None:
        self._isa = instruction_set(arch)
        self._is_learnt = table is not None
        table = table or {"variable": {}, "stalls": {}, "cycles": {}, "pipes": {}, "early": []}
        self._variable: dict[str, bool] = table["variable"]
        self._stalls: dict[str, int] = table["stalls"]
        self._pipes: dict[str, str] = table["pipes"]
        self._early = frozenset(table["early"])
        self._cycles: dict[str, dict[str, dict[str, int]]] = table["cycles"]
        self._plans: dict[object, Any] = {}
        self.needed = cache(self._needed)

    def __missing__(self, shape: Shape) -> Timing:
        if len(self) > _MOST_KEPT:
            self.clear()
        accesses = shape.accesses
        key = shape.kind, not shape.kept, *[(a[0], a[2], a[3], a[5]) for a in accesses]
        parts, *rest = self._plans.get(key) or self._plans.setdefault(key, self._plan(shape))
        masks, classes = [0, 0, 0, 0], ([], [])  # type: ignore[var-annotated]
        for index, first, ones, written, is_fixed, is_late, name in parts:
            mask = ones << first + accesses[index][1]
            if is_fixed:
                masks[written] |= mask
            if is_late:
                masks[written + 2] |= mask
            classes[written].append((mask, name))
        timing = self[shape] = tuple.__new__(Timing, (*masks, *classes, *rest))
        return timing

    def _plan(self, shape: Shape) -> tuple[Any, ...]:
        """All of a timing that does not depend on the registers' numbers."""
        instruction, scheduling = instruction_of(shape), self._isa.scheduling(shape.word)
        mnemonic, unit = instruction.mnemonic, _unit(instruction)
        may_signal = self._is_learnt and (scheduling.write_barrier or scheduling.read_barrier)
        queues = queues_of(instruction)
        is_variable = self._variable.get(mnemonic, may_signal)
        # A barrier that is named by a register reads that in its own time.
        is_named = mnemonic == "BAR" and any(access.file == "R" for access in shape.accesses)
        is_variable |= (GROUP in queues or is_named) and self._is_learnt
        parts = []
        for index, access in enumerate(shape.accesses):
            file, _, width, written, *_ = access
            name = _class(unit, instruction, access)
            is_early = name.endswith("guard") or pooled(name, self._pipes) in self._early
            is_late = is_variable and (written or not is_early)
            when = not is_late or is_redirected(mnemonic), is_late
            if width == 2 and file == "R" and mnemonic == "IMAD":
                parts.append((index, _FIRST[file] + 1, 1, written, *when, f"{name} high"))
                width = 1
            parts.append((index, _FIRST[file], (1 << width) - 1, written, *when, name))
        counts = "DEPBAR" in (mnemonic, *instruction.modifiers)
        return (
            parts,
            horizon_of(mnemonic),
            self._stalls.get(stall_class(instruction)) or self._stalls.get(mnemonic, 1),
            *queues,
            is_variable,
            counts,
        )

    def _needed(self, kind: str, first: str, second: str) -> int:
        """The cycles that must pass between the issue of two dependent instructions."""
        cycles, file = self._listed(kind, first, second), first.split()[1]
        readers = [f"{mnemonic} {file}" for mnemonic in _COMMON_READERS.get(file, ())]
        one, other = mnemonic_of(first), mnemonic_of(second)
        if kind == RAW or not readers or not (is_arithmetic(one) or one in MATRIX):
            return cycles
        if kind != WAR and self._variable.get(other) is False:
            # The second write could come this soon if a read stood between the two.
            ways = (self._listed(RAW, first, by) + self._listed(WAR, by, second) for by in readers)
            return min(cycles, max(ways))
        # Arithmetic reads as it issues. But what is wide takes two turns in its own pipe.
        is_wide = other in PIPES and any(mark in first for mark in (".WIDE", ".HI", "64"))
        if (kind, file, self._variable.get(one)) == (WAR, "R", False) and not is_wide:
            is_early = min(self._listed(WAR, first, by) for by in readers) <= _READING
            common = max(_READING, *(self._listed(WAR, by, second) for by in readers))
            return min(cycles, common) if is_early and one not in MATRIX else cycles
        return cycles

    def _listed(self, kind: str, first: str, second: str) -> int:
        rows = self._cycles[kind]
        if own := rows.get(first, {}).get(second):
            return own
        one, other = pooled_pair(kind, first, second, self._pipes, self._variable)
        row = rows.get(one, {})
        return row.get(other) or row.get(ANY) or horizon_of(mnemonic_of(first))


def mnemonic_of(name: str) -> str:
    return name.split()[0].split(".")[0]


def stall_class(instruction: Instruction) -> str:
    """What its least stall is listed under. A BRA.U may have less than other branches."""
    mnemonic, modifiers = instruction[:2]
    return "BRA.U" if mnemonic == "BRA" and "U" in modifiers else mnemonic


def horizon_of(mnemonic: str) -> int:
    return LONGEST_MATRIX if mnemonic in MATRIX else LONGEST


def _unit(instruction: Instruction) -> str:
    mnemonic, modifiers = instruction[:2]
    if mnemonic in MATRIX:
        return ".".join((mnemonic, *modifiers))
    return ".".join((mnemonic, *(m for m in modifiers if m in _TELLING)))


def _class(unit: str, instruction: Instruction, access: Access) -> str:
    file, number, width, written, position, operand, _ = access
    if position == 0 and instruction.guard:
        return f"{unit} {file} guard"
    if operand is None:
        return f"{unit} {file} descriptor"
    if not written:
        within = instruction.operands[operand]
        if isinstance(within, Constant):
            return f"{unit} {file} index"
        if isinstance(within, Address) and within.descriptor == (file, number, "", ""):
            return f"{unit} {file} descriptor"
        mnemonic = instruction.mnemonic
        if file == "R" and (
            width == 2 if mnemonic == "IMAD" else mnemonic in MATRIX and operand == 3
        ):
            return f"{unit} R addend"
    return f"{unit} {file}"


def pooled(name: str, pipes: Mapping[str, str]) -> str:
    """The class that a mnemonic's own class shares with others, where `pipes` has their names."""
    unit, part = name.split(" ", 1)
    mnemonic, *modifiers = unit.split(".")
    pipe = PIPES.get(mnemonic, mnemonic)
    if part.endswith("guard") and mnemonic != "BRA":
        return f"any {part}"
    if mnemonic in MATRIX:
        kept = [m for m in modifiers if m[0].isdigit() or m in ("SP", "SF", "TF32", "F16")]
    elif mnemonic in ("IMAD", "UIMAD") or pipe == "half":
        kept = modifiers
    else:
        is_narrow = pipe in ("memory", "special") or mnemonic in _ONE_WORD
        kept = ["64"] * (not is_narrow and any(m.endswith("64") for m in modifiers))
    return " ".join((".".join((pipes.get(mnemonic, mnemonic).lower(), *kept)), part))


def pooled_pair(
    kind: str, first: str, second: str, pipes: Mapping[str, str], variable: Mapping[str, bool]
) -> tuple[str, str]:
    """A dependence's row and column. Some classes differ only on one side of one kind."""
    row, column = pooled(first, pipes), pooled(second, pipes)
    one, other, file = mnemonic_of(first), mnemonic_of(second), first.split()[1]
    if kind == WAR and one in MATRIX:
        row = row.removesuffix(" addend")
    if other in MATRIX and one not in MATRIX and other in variable:
        column = f"matrix {file}"
    elif kind != RAW and variable.get(other) and not is_redirected(other):
        column = f"late {file}"
    elif (kind, other, file) == (WAR, "R2UR", "UR"):
        column = pooled("UIADD3 UR", pipes)
    return row, column


def model_of(arch: str) -> str:
    """The chip whose table serves: one whose code also runs on this one."""
    chip = arch.rstrip("af")
    return _MODELS.get(chip, chip)


def products_signal(code: Code) -> bool:
    """Whether it is as CUDA 11 compiles for sm_8x, with barriers on products as well as stalls."""
    return model_of(code.arch) in ("sm_80", "sm_86") and any(
        min(control[2:4]) != NO_BARRIER and instruction_of(shape).mnemonic in _ONCE_SIGNALLING
        for shape, control in zip(code.shapes, code.controls, strict=True)
    )


def timings_of(code: Code) -> Timings:
    return timings_for(code.arch, products_signal(code))


@cache
def timings_for(arch: str, with_signals: bool = False) -> Timings:
    table = json.loads((TABLES / f"{model_of(arch)}.json").read_text("ascii"))
    if with_signals:
        table["variable"] |= dict.fromkeys(_ONCE_SIGNALLING, True)
    if arch.rstrip("af") in _MODELS:  # None of those has FP64 of fixed latency.
        table["variable"] |= {
            mnemonic: True for mnemonic, pipe in PIPES.items() if pipe == "double"
        }
    return Timings(arch, table)
