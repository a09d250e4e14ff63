"""What a code object says of each kernel, and what follows from it, as plain data."""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import Any

from treadle.amdgpu.chips import Chip
from treadle.amdgpu.isa import Instruction, isa_for
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.support.elf import aligned

_UNITS = {
    "scalar memory": ("SMEM",),
    "scalar": ("SOP1", "SOP2", "SOPC", "SOPK"),
    "control and waits": ("SOPP",),
    "LDS": ("DS",),
    "vector memory": ("FLAT", "GLOBAL", "SCRATCH", "MUBUF", "MTBUF"),
}
_UNIT_OF = {encoding: unit for unit, encodings in _UNITS.items() for encoding in encodings}
_BARRIERS_PER_UNIT = 16
_GFX9_SGPRS_FOR_FULL_OCCUPANCY = 100


def describe(
    code_object: CodeObject, kernel: KernelCode, block: int | None = None, shared: int = 0
) -> dict[str, Any]:
    """`block` and `shared` are the launch that occupancy is worked out for."""
    descriptor, chip = kernel.descriptor, code_object.chip
    required = prod(kernel.metadata.get(".reqd_workgroup_size", [0]))
    slots = sorted((*kernel.arguments, *kernel.hidden), key=lambda slot: slot.offset)
    return {
        "name": kernel.name,
        "wave_size": kernel.wave_size,
        "code": {"address": kernel.entry, "size": len(kernel.code)},
        "descriptor": {
            "address": kernel.descriptor_address,
            "rsrc1": descriptor.rsrc1,
            "rsrc2": descriptor.rsrc2,
            "rsrc3": descriptor.rsrc3,
            "fields": descriptor.fields,
            "user_sgprs": descriptor.user_sgprs(),
        },
        "kernarg_size": kernel.kernarg_size,
        "arguments": [
            {
                "name": None if slot.is_hidden else slot.name,
                "kind": slot.kind,
                "offset": slot.offset,
                "size": slot.size,
                "type": slot.fields.get(".type_name"),
            }
            for slot in slots
        ],
        "registers": {
            "vgprs": kernel.metadata.get(".vgpr_count"),
            "sgprs": kernel.metadata.get(".sgpr_count"),
            "vgprs_allocated": _allocated_vgprs(chip, kernel),
            "vgprs_spilled": kernel.metadata.get(".vgpr_spill_count", 0),
            "sgprs_spilled": kernel.metadata.get(".sgpr_spill_count", 0),
        },
        "occupancy": occupancy(
            chip, kernel, block or required or kernel.max_workgroup_size, shared
        ),
    }


def occupancy(chip: Chip, kernel: KernelCode, block: int, shared: int) -> dict[str, Any]:
    """How many waves a SIMD can hold at once, and what stops it from holding more."""
    units = 1 + kernel.descriptor["workgroup_processor_mode"]
    simds, waves = chip.simds_per_unit * units, -(-block // kernel.wave_size)
    lds = kernel.descriptor["group_segment_fixed_size"] + shared
    registers = chip.vgprs * chip.wave_size // kernel.wave_size
    limits = {"vgprs": registers // _allocated_vgprs(chip, kernel)}
    if (
        chip.family == "gfx9"
        and kernel.metadata.get(".sgpr_count", 0) > _GFX9_SGPRS_FOR_FULL_OCCUPANCY
    ):
        limits["sgprs"] = chip.waves_per_simd - 1
    groups = {"workgroup size": chip.waves_per_simd * simds // waves}
    if waves > 1:
        groups["barriers"] = _BARRIERS_PER_UNIT * units
    if lds:
        groups["lds"] = chip.lds * units // lds
    limits |= {cause: -(-count * waves // simds) for cause, count in groups.items()}
    cause = min(limits, key=limits.__getitem__)
    is_limited = limits[cause] < chip.waves_per_simd
    return {
        "waves_per_simd": min(limits[cause], chip.waves_per_simd),
        "most": chip.waves_per_simd,
        "limited_by": cause if is_limited else None,
        "block": block,
        "lds": lds,
    }


def _allocated_vgprs(chip: Chip, kernel: KernelCode) -> int:
    granule = chip.vgpr_granule * chip.wave_size // kernel.wave_size
    return aligned(kernel.descriptor["next_free_vgpr"], granule)


def census(chip: Chip, kernel: KernelCode) -> dict[str, Any]:
    """What decoding the code shows. Empty for a chip whose instructions Treadle does not have."""
    if chip.family == "gfx9":
        return {}
    decoded = isa_for(chip.name, kernel.wave_size).decode_all(kernel.code)
    units: Counter[str] = Counter()
    vgprs = sgprs = 0
    for _, instruction in decoded:
        if not isinstance(instruction, Instruction):
            units["unknown"] += 1
        elif instruction.name != "s_code_end":
            units[_UNIT_OF.get(instruction.encoding, "vector")] += 1
            vector, scalar = instruction.registers()
            vgprs, sgprs = max(vgprs, vector), max(sgprs, scalar)
    mix = dict(units.most_common())
    return {"instructions": units.total(), "mix": mix, "vgprs_used": vgprs, "sgprs_used": sgprs}
