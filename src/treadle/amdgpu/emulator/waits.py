"""Finds a register that is used while a load to it may still be in flight.

The emulator completes every load at once, so it would hide a missing wait. This analysis follows
all paths instead. Its state gives, for each register in flight, how many later operations of the
same counter must have been issued, at the least. Those complete in order, so a wait for no more
than that many proves the register has arrived. Scalar loads complete in any order, and only a wait
for zero covers them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from treadle.amdgpu.emulator.flow import BasicBlock, Step, operands_of
from treadle.amdgpu.isa import Instruction, Operand
from treadle.amdgpu.isa.instruction import NULL

_MOST = 63
_VECTOR_MEMORY = "GLOBAL", "SCRATCH", "MUBUF", "MTBUF", "FLAT"
# The counters of vector memory, of LDS and of scalar memory.
_COUNTERS = {11: ("vmcnt", "lgkmcnt", "lgkmcnt"), 12: ("loadcnt", "dscnt", "kmcnt")}
_BOTH_HALVES = 3


class _Flight(NamedTuple):
    """One load of a register, as one counter sees it. `halves` has a bit for each that it fills."""

    counter: str
    ordered: bool
    halves: int
    origin: Step


class Hazard(NamedTuple):
    """`step` uses a register that `origin` loads, and `wait` would cover it."""

    step: Step
    origin: Step
    kind: str
    number: int
    reads: bool
    wait: str


_State = dict[tuple[str, int], dict[_Flight, int]]


def find_hazard(blocks: Sequence[BasicBlock], generation: int) -> Hazard | None:
    entering: dict[BasicBlock, _State] = {blocks[0]: {}}
    pending = {blocks[0]}
    while pending:
        for block in (block for block in blocks if block in pending):
            pending.remove(block)
            state = {key: dict(flights) for key, flights in entering[block].items()}
            for step in block.steps:
                if hazard := _advance(state, step, generation):
                    return hazard
            for successor in block.successors:
                # A jump that may go anywhere has edges that are never taken, so it carries nothing.
                is_new, joined = successor not in entering, entering.setdefault(successor, {})
                if (not block.is_open and _join(joined, state)) or is_new:
                    pending.add(successor)
    return None


def _join(joined: _State, state: _State) -> bool:
    changed = False
    for key, flights in state.items():
        known = joined.setdefault(key, {})
        for flight, later in flights.items():
            if later < known.get(flight, _MOST + 1):
                known[flight], changed = later, True
    return changed


def _advance(state: _State, step: Step, generation: int) -> Hazard | None:
    instruction = step.instruction
    if instruction.name.startswith("s_wait"):
        limits = _limits(instruction)
        for key, flights in list(state.items()):
            state[key] = {f: n for f, n in flights.items() if n < limits.get(f.counter, _MOST + 1)}
            if not state[key]:
                del state[key]
        return None
    counters, ordered = _counted(instruction, generation)
    if not state and not counters:
        return None
    operands = [o for o in operands_of(instruction) if (o.kind, o.value) != ("scalar", NULL)]
    found = [
        (operand.role == "write", later, operand.kind, number, flight)
        for operand in operands
        for number in range(operand.value, operand.value + operand.count)
        for flight, later in state.get((operand.kind, number), {}).items()
        if flight.halves & _halves(instruction, operand)
        # A load cannot overtake an earlier one that keeps order with it.
        and not (operand.role == "write" and ordered and flight.counter in counters)
    ]
    if found:
        writes, later, kind, number, flight = min(found, key=lambda use: (use[1], use[0]))
        wait = _spell(flight.counter, later, generation)
        return Hazard(step, flight.origin, kind, number, not writes, wait)
    if ordered:
        for flights in state.values():
            for flight, later in flights.items():
                if flight.ordered and flight.counter in counters:
                    flights[flight] = min(later + 1, _MOST)
    for operand in (o for o in operands if o.role != "read"):
        for number in range(operand.value, operand.value + operand.count):
            for counter in counters:
                flight = _Flight(counter, ordered, _halves(instruction, operand), step)
                state.setdefault((operand.kind, number), {})[flight] = 0
    return None


def _halves(instruction: Instruction, operand: Operand) -> int:
    if "_d16" in instruction.name and operand.role != "read":
        return 2 if "_hi" in instruction.name else 1
    return 1 << operand.high if operand.type in ("i16", "f16", "bf16") else _BOTH_HALVES


def _counted(instruction: Instruction, generation: int) -> tuple[tuple[str, ...], bool]:
    """The counters of loads that it raises, and whether it keeps order on them."""
    memory, local, scalar = _COUNTERS[generation]
    name, encoding = instruction.name, instruction.encoding
    if encoding == "SMEM" or name.startswith("s_sendmsg_rtn"):
        return (scalar,), False
    if encoding not in _VECTOR_MEMORY:
        return (local,) * (encoding == "DS"), True
    loads = name == "global_inv" or any(o.role != "read" for o in instruction.operands)
    return (memory,) * loads + (local,) * (encoding == "FLAT"), True


def _limits(instruction: Instruction) -> dict[str, int]:
    """How many operations a wait leaves in flight, by counter."""
    name, value = instruction.name, instruction.operands[-1].value if instruction.operands else 0
    if name == "s_wait_idle":
        return dict.fromkeys(_COUNTERS[11] + _COUNTERS[12], 0)
    if name == "s_waitcnt":  # gfx12 takes it as a wait for everything.
        return {"vmcnt": value >> 10, "lgkmcnt": value >> 4 & 63} | dict.fromkeys(_COUNTERS[12], 0)
    _, _, *counters = name.split("_")
    if len(counters) == 2:
        return {counters[0]: value >> 8 & 63, counters[1]: value & 63}
    return dict.fromkeys(counters, value & 63)


def _spell(counter: str, count: int, generation: int) -> str:
    return f"s_wait_{counter} {count:#x}" if generation >= 12 else f"s_waitcnt {counter}({count})"
