"""From a kernel's bytes to a CPU program."""

from __future__ import annotations

from collections.abc import Mapping

from treadle.amdgpu.emulator import groups
from treadle.amdgpu.emulator.facts import analyze
from treadle.amdgpu.emulator.faults import DETAILS, missing_wait
from treadle.amdgpu.emulator.flow import blocks_of
from treadle.amdgpu.emulator.launches import region_count, scratch_bytes
from treadle.amdgpu.emulator.lift import lift
from treadle.amdgpu.emulator.unit import Unit
from treadle.amdgpu.emulator.waits import find_hazard
from treadle.amdgpu.isa import isa_for
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.codegen.target import Target
from treadle.cpu.program import Program, Site
from treadle.ir.core import Module
from treadle.ir.rewrite import remove_dead_code
from treadle.loom.arguments import Parameter
from treadle.support.source import Span


def translate(
    code_object: CodeObject,
    kernel: KernelCode,
    target: Target,
    spans: Mapping[int, Span],
    *,
    whole: bool,
    traced: bool,
    check_waits: bool,
) -> Program:
    """`whole` says that every wave starts with all its lanes on."""
    isa, descriptor = isa_for(code_object.chip.name, kernel.wave_size), kernel.descriptor
    blocks = blocks_of(code_object, isa, kernel.entry)
    if check_waits and (hazard := find_hazard(blocks, isa.generation)):
        raise missing_wait(hazard, kernel, isa, spans)
    analyze(blocks, kernel.wave_size, whole, descriptor.rsrc1 >> 12 & 255, live=not traced)
    used = max(step.instruction.registers()[0] for block in blocks for step in block.steps)
    unit = Unit(
        isa.generation,
        kernel.wave_size,
        target.vector_bits // 32,
        max(used, min(descriptor["next_free_vgpr"], 256)),
        scratch_bytes(kernel),
        region_count(kernel),
    )
    first = blocks[0].steps[0]
    wave = lift(unit, blocks, traced)
    others = [groups.plan(), groups.run(unit, kernel, first.active | first.idle)]
    others += unit.routines.values()
    for function in others:
        remove_dead_code(function.regions[0].entry)
    parameters = [Parameter("launch", None, True), Parameter("items", None)]
    sites = [Site(fault.value, f"{DETAILS} {reason}", 0) for fault, reason in unit.sites]
    return Program(kernel.name, Module([wave, *others]), parameters, 0, sites)
