"""From a kernel's bytes to a CPU program."""

from __future__ import annotations

from collections.abc import Mapping

from treadle.amdgpu.emulator import groups
from treadle.amdgpu.emulator.facts import analyze
from treadle.amdgpu.emulator.faults import DETAILS, missing_wait
from treadle.amdgpu.emulator.flow import blocks_of
from treadle.amdgpu.emulator.layout import ROW, VGPR
from treadle.amdgpu.emulator.lift import lift, may_return_early
from treadle.amdgpu.emulator.shapes import find_shapes
from treadle.amdgpu.emulator.unit import Unit
from treadle.amdgpu.emulator.waits import find_hazard
from treadle.amdgpu.isa import isa_for
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.codegen.target import Target
from treadle.cpu.program import Program, Site
from treadle.ir.core import Module
from treadle.ir.rewrite import remove_dead_code
from treadle.loom.arguments import Parameter
from treadle.support.errors import Error
from treadle.support.source import Span

# In a kernel of more instructions, LLVM's passes take a third of the start and gain nothing.
_SMALL = 300


def translate(
    code_object: CodeObject,
    kernel: KernelCode,
    target: Target,
    spans: Mapping[int, Span],
    *,
    whole: bool,
    width: int,
    traced: bool,
    check_waits: bool,
) -> Program:
    """`whole` says that every wave starts with all its lanes on. `width` divides the block's x."""
    isa, descriptor = isa_for(code_object.chip.name, kernel.wave_size), kernel.descriptor
    if descriptor["fp16_overflow"]:
        raise Error(f"error: {kernel.name} sets fp16_overflow, which the emulator does not support")
    blocks = blocks_of(code_object, isa, kernel.entry)
    if check_waits and (hazard := find_hazard(blocks, isa.generation)):
        raise missing_wait(hazard, kernel, isa, spans)
    analyze(blocks, descriptor, whole, live=not traced)
    named = (step.effects.writes | step.effects.reads for block in blocks for step in block.steps)
    used = max(named).bit_length() - VGPR
    used = max(used, min(descriptor["next_free_vgpr"], 256))
    shaping = find_shapes(blocks, ROW, width % ROW == 0 and not traced)
    # Longer rows have fewer leaders, but a kernel that splits its ids into 16s loses its shapes.
    if width > ROW and shaping.accesses:
        longer = find_shapes(blocks, width, True)
        shaping = longer if len(longer.accesses) == len(shaping.accesses) else shaping
    unit = Unit(kernel, isa.generation, target.vector_bits // 32, shaping.row, used)
    first = blocks[0].steps[0]
    wave = lift(unit, blocks, shaping, traced)
    others = [
        groups.plan(),
        groups.run(unit, kernel, first.active | first.idle, may_return_early(blocks)),
    ]
    others += unit.routines.values()
    for function in others:
        remove_dead_code(function.regions[0].entry)
    parameters = [Parameter("launch", None, True), Parameter("items", None)]
    sites = [Site(fault.value, f"{DETAILS} {reason}", 0) for fault, reason in unit.sites]
    is_small = sum(len(block.steps) for block in blocks) <= _SMALL
    module = Module([wave, *others])
    return Program(kernel.name, module, parameters, 0, sites, is_small, stoppable=False)
