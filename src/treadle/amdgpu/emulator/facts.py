"""What is known before each instruction: whether EXEC is full, the float mode, and what is live.

Liveness is kept apart for the lanes that EXEC has on and those that it has off. A write needs to
spare the idle lanes only if they are live, so most writes under a mask are plain stores.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from treadle.amdgpu.emulator.flow import BasicBlock, Effects, Step, address_of, operands_of
from treadle.amdgpu.emulator.layout import VGPR
from treadle.amdgpu.emulator.semantics import row_of
from treadle.amdgpu.isa import Instruction, Operand
from treadle.amdgpu.isa.instruction import EXEC, M0, NULL
from treadle.amdgpu.objects import Descriptor
from treadle.ir.graph import reverse_postorder

MODE_REGISTER = 1
_SCALARS = (1 << VGPR) - 1
_EXEC = 3 << EXEC
_KEEPS_PART = re.compile("_d16|permlane|writelane|wmma|swmmac|movrel|swaprel")
_READS_IDLE = re.compile("lane|wmma|swmmac|_fi_|_tr_")


def span_of(operand: Operand) -> int:
    if operand.kind == "scalar" and operand.value == NULL:
        return 0
    return (1 << operand.count) - 1 << operand.value + VGPR * (operand.kind == "vgpr")


def effects_of(instruction: Instruction) -> Effects:
    """A write to part of a register counts as a read too."""
    name, reads, writes = instruction.name, _EXEC, 0
    for operand in operands_of(instruction):
        reads |= span_of(operand) * (operand.role != "write")
        writes |= span_of(operand) * (operand.role != "read")
    row, across = row_of(name), "fi" in instruction.modifiers
    if across or _KEEPS_PART.search(name) or (row and row.result.endswith("16")):
        reads |= writes & ~_SCALARS
    if "movrel" in name or "swaprel" in name:
        reads = (1 << 2 * VGPR) - 1 if name[0] == "v" else reads | (1 << NULL) - 1 | 1 << M0
    everywhere = instruction.modifiers.get("fi") or _READS_IDLE.search(name)
    return Effects(reads, writes, reads & ~_SCALARS if everywhere else 0)


def hardware_register(instruction: Instruction) -> tuple[int, int, int]:
    """The number, the first bit and the mask of the field that `s_getreg` or `s_setreg` names."""
    field = next(o.value for o in instruction.operands if o.name == "simm16")
    first = field >> 6 & 31
    return field & 63, first, (2 << (field >> 11)) - 1 << first


def analyze(blocks: Sequence[BasicBlock], descriptor: Descriptor, full: bool, live: bool) -> None:
    """Fills in the steps. `full` says how EXEC starts. Unless `live`, everything counts as live."""
    for block in blocks:
        for step in block.steps:
            step.effects = effects_of(step.instruction)
    mask = (1 << descriptor.wave_size // 32) - 1 << EXEC
    _look_forward(blocks, mask, full, descriptor.rsrc1 >> 12 & 255)
    if (pair := descriptor.user_sgprs().get("kernarg_segment_ptr")) is not None:
        _follow_kernarg(blocks, pair)
    if live:
        _look_back(blocks)


def _look_forward(blocks: Sequence[BasicBlock], mask: int, full: bool, first: int) -> None:
    """Follows the mode, and the scalar registers that hold all ones."""
    entering: dict[BasicBlock, tuple[int, int | None]] = {blocks[0]: (mask * full, first)}
    pending = {blocks[0]}
    while pending:
        for block in (block for block in blocks if block in pending):
            pending.remove(block)
            ones, mode = entering[block]
            for step in block.steps:
                step.full, step.mode = ones & mask == mask, mode
                made = 0
                if step.instruction.name[0] == "s":
                    made, mode = _ones(step.instruction, ones), _mode(step.instruction, mode)
                ones = ones & ~step.effects.writes | made
            for successor in block.successors:
                before = entering.get(successor, (ones, mode))
                joined = before[0] & ones, mode if mode == before[1] else None
                if entering.get(successor) != joined:
                    entering[successor] = joined
                    pending.add(successor)


def _follow_kernarg(blocks: Sequence[BasicBlock], pair: int) -> None:
    def overwrites(step: Step) -> bool:
        return bool(step.effects.writes >> pair & 3) or "s_movrel" in step.instruction.name

    starts = [
        to for block in blocks if any(map(overwrites, block.steps)) for to in block.successors
    ]
    start = BasicBlock(blocks[0].steps)
    lost = set(
        reverse_postorder(start, lambda block: starts if block is start else block.successors)
    )
    for block in blocks:
        for step in block.steps if block not in lost else ():
            step.kernarg = pair
            if overwrites(step):
                break


def _ones(instruction: Instruction, ones: int) -> int:
    if (
        not instruction.name.startswith(("s_mov_b", "s_or_b"))
        and "saveexec" not in instruction.name
    ):
        return 0

    def is_ones(operand: Operand) -> bool:
        if operand.kind == "scalar":
            return operand.value != NULL and not span_of(operand) & ~ones
        return bool(operand.value == (1 << 32 * operand.count) - 1)

    result, *sources = instruction.operands
    if "saveexec" not in instruction.name:
        return span_of(result) * any(map(is_ones, sources))
    mask = result._replace(value=EXEC)
    widens = instruction.name.startswith("s_or_save") and (is_ones(sources[0]) or is_ones(mask))
    return span_of(result) * is_ones(mask) | span_of(mask) * widens


def _mode(instruction: Instruction, mode: int | None) -> int | None:
    name = instruction.name
    if name in ("s_round_mode", "s_denorm_mode"):
        first = 4 * (name == "s_denorm_mode")
        mask, value = 15 << first, instruction.operands[0].value
    elif name == "s_setreg_imm32_b32" and hardware_register(instruction)[0] == MODE_REGISTER:
        _, first, mask = hardware_register(instruction)
        value = instruction.operands[1].value
    else:
        return mode
    return None if mode is None else (mode & ~mask | value << first & mask) & 255


def _look_back(blocks: Sequence[BasicBlock]) -> None:
    for block in blocks:
        block.steps[0].active = block.steps[0].idle = 0
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            first = block.steps[0]
            before = first.active, first.idle, first.wanted
            active = block.active = _union(to.steps[0].active for to in block.successors)
            idle = block.idle = _union(to.steps[0].idle for to in block.successors)
            wanted = block.wanted = _union(to.steps[0].wanted for to in block.successors)
            for step in reversed(block.steps):
                reads, writes, everywhere = step.effects
                if writes & _EXEC:
                    narrows, widens = _direction(step.instruction)
                    either = active | idle
                    active, idle = active if widens else either, idle if narrows else either
                active = active & ~writes | reads
                idle = 0 if step.full else (idle | everywhere) & ~_SCALARS
                if address := address_of(step.instruction):
                    wanted = wanted & ~writes | span_of(address)
                elif wanted & writes:
                    wanted = wanted & ~writes | reads * (step.instruction.name[0] == "v") & ~_EXEC
                step.active, step.idle, step.wanted = active, idle, wanted
            changed |= before != (active, idle, wanted)


def _direction(instruction: Instruction) -> tuple[bool, bool]:
    """Whether a write to EXEC can only turn lanes off, and whether only on."""
    name, operands = instruction.name, instruction.operands
    if name.startswith(("v_cmpx", "s_and_saveexec")):
        return True, False
    if not name.startswith(("s_and_b", "s_and_not1_b", "s_or_b")):
        return False, False
    sources = operands[1:2] if "not1" in name else operands[1:]
    own = any(o.kind == "scalar" and o.value == operands[0].value for o in sources)
    return own and name[2] == "a", own and name[2] == "o"


def _union(sets: Iterable[int]) -> int:
    found = 0
    for members in sets:
        found |= members
    return found
