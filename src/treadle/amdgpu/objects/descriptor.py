"""The kernel descriptor: 64 bytes that tell the GPU how to start a wave.

One table of fields drives the assembler, the disassembler and `inspect`. The layout is that of
"Kernel Descriptor" in LLVM's AMDGPUUsage, and a field has the name of its `.amdhsa_` directive.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from treadle.amdgpu.chips import Chip

SIZE = 64
ENTRY_OFFSET = 16
CODE_ALIGNMENT = 256
_RSRC3, _RSRC1, _RSRC2, _PROPERTIES, _PRELOAD = 8 * 44, 8 * 48, 8 * 52, 8 * 56, 8 * 58
_RDNA = ("gfx11", "gfx12")

# The user SGPRs, in the order in which the enabled ones are loaded from s0 up, with their counts.
USER_SGPRS = {
    "dispatch_ptr": 2,
    "queue_ptr": 2,
    "kernarg_segment_ptr": 2,
    "dispatch_id": 2,
    "private_segment_size": 1,
}


class Field(NamedTuple):
    name: str
    bit: int
    width: int
    meaning: str
    default: int = 0
    families: tuple[str, ...] = ("gfx9", *_RDNA)


_EXCEPTIONS = {
    "fp_ieee_invalid_op": "an invalid float operation",
    "fp_denorm_src": "a denormal operand",
    "fp_ieee_div_zero": "a float division by zero",
    "fp_ieee_overflow": "float overflow",
    "fp_ieee_underflow": "float underflow",
    "fp_ieee_inexact": "an inexact result",
    "int_div_zero": "an integer division by zero",
}

# fmt: off
_FIELDS = (
    Field("group_segment_fixed_size", 0, 32, "bytes of LDS for each workgroup"),
    Field("private_segment_fixed_size", 32, 32, "bytes of scratch for each work-item"),
    Field("kernarg_size", 64, 32, "bytes of arguments"),
    Field("user_sgpr_count", _RSRC2 + 1, 5, "SGPRs set aside for what the launch passes"),
    Field("user_sgpr_dispatch_ptr", _PROPERTIES + 1, 1, "pass the dispatch packet's address"),
    Field("user_sgpr_queue_ptr", _PROPERTIES + 2, 1, "pass the queue's address"),
    Field("user_sgpr_kernarg_segment_ptr", _PROPERTIES + 3, 1, "pass the arguments' address"),
    Field("user_sgpr_dispatch_id", _PROPERTIES + 4, 1, "pass the dispatch's number"),
    Field("user_sgpr_kernarg_preload_length", _PRELOAD, 7, "argument words passed in SGPRs",
          0, ("gfx9",)),
    Field("user_sgpr_kernarg_preload_offset", _PRELOAD + 7, 9, "the first of those words",
          0, ("gfx9",)),
    Field("user_sgpr_private_segment_size", _PROPERTIES + 6, 1, "pass the scratch size"),
    Field("wavefront_size32", _PROPERTIES + 10, 1, "32 lanes to a wave, not 64", 1, _RDNA),
    Field("uses_dynamic_stack", _PROPERTIES + 11, 1, "the stack's depth is not known"),
    Field("enable_private_segment", _RSRC2, 1, "set up scratch memory"),
    Field("system_sgpr_workgroup_id_x", _RSRC2 + 7, 1, "pass the workgroup's x index", 1),
    Field("system_sgpr_workgroup_id_y", _RSRC2 + 8, 1, "pass the workgroup's y index"),
    Field("system_sgpr_workgroup_id_z", _RSRC2 + 9, 1, "pass the workgroup's z index"),
    Field("system_sgpr_workgroup_info", _RSRC2 + 10, 1, "pass the wave's place in its group"),
    Field("system_vgpr_workitem_id", _RSRC2 + 11, 2, "v0 holds 0: x; 1: x, y; 2: x, y, z"),
    Field("next_free_vgpr", _RSRC1, 6, "VGPRs for each lane, rounded up"),
    Field("next_free_sgpr", _RSRC1 + 6, 4, "SGPRs for each wave, rounded up", 0, ("gfx9",)),
    Field("accum_offset", _RSRC3, 6, "the VGPR at which the AGPRs begin", 0, ("gfx9",)),
    Field("float_round_mode_32", _RSRC1 + 12, 2, "f32 rounds 0: to even; 1: up; 2: down; 3: to 0"),
    Field("float_round_mode_16_64", _RSRC1 + 14, 2, "the same for f16 and f64"),
    Field("float_denorm_mode_32", _RSRC1 + 16, 2, "f32 denormals are 0: flushed; 3: kept"),
    Field("float_denorm_mode_16_64", _RSRC1 + 18, 2, "the same for f16 and f64", 3),
    Field("dx10_clamp", _RSRC1 + 21, 1, "clamp turns NaN into 0", 1, ("gfx9", "gfx11")),
    Field("ieee_mode", _RSRC1 + 23, 1, "quiet signalling NaNs", 1, ("gfx9", "gfx11")),
    Field("fp16_overflow", _RSRC1 + 26, 1, "f16 overflow saturates"),
    Field("tg_split", _RSRC3 + 16, 1, "a workgroup may span compute units", 0, ("gfx9",)),
    Field("workgroup_processor_mode", _RSRC1 + 29, 1, "a workgroup may span two compute units",
          1, _RDNA),
    Field("memory_ordered", _RSRC1 + 30, 1, "loads and samples return in order", 1, _RDNA),
    Field("forward_progress", _RSRC1 + 31, 1, "every wave gets its turn", 1, _RDNA),
    Field("shared_vgpr_count", _RSRC3, 4, "blocks of 8 VGPRs that a wave64's halves share",
          0, ("gfx11",)),
    Field("inst_pref_size", _RSRC3 + 4, 6, "128-byte blocks of code to prefetch", 0, ("gfx11",)),
    Field("inst_pref_size", _RSRC3 + 4, 8, "128-byte blocks of code to prefetch", 0, ("gfx12",)),
    Field("round_robin_scheduling", _RSRC1 + 21, 1, "a workgroup's waves take turns",
          0, ("gfx12",)),
    *(
        Field(f"exception_{name}", _RSRC2 + 24 + at, 1, f"trap on {cause}")
        for at, (name, cause) in enumerate(_EXCEPTIONS.items())
    ),
)
# fmt: on
FIELD_NAMES = frozenset(field.name for field in _FIELDS)


@cache
def fields_of(family: str) -> dict[str, Field]:
    return {field.name: field for field in _FIELDS if family in field.families}


def block_size(name: str, chip: Chip, wave_size: int) -> int:
    """A register count is stored in blocks of this size, less one. 0 for any other field."""
    if name == "next_free_vgpr":
        return 8 if wave_size == chip.wave_size else 4
    return {"next_free_sgpr": 8, "accum_offset": 4}.get(name, 0)


class Descriptor:
    """`descriptor["user_sgpr_count"]` is a field's value, or 0 if the chip has no such field."""

    def __init__(self, raw: bytes, chip: Chip) -> None:
        self.raw = raw
        bits = int.from_bytes(raw, "little")
        self.fields = {
            name: bits >> field.bit & (1 << field.width) - 1
            for name, field in fields_of(chip.family).items()
        }
        self.wave_size = 32 if self["wavefront_size32"] else 64
        for name in ("next_free_vgpr", "next_free_sgpr", "accum_offset"):
            if name in self.fields:
                self.fields[name] = (self[name] + 1) * block_size(name, chip, self.wave_size)
        self.entry_offset = int.from_bytes(raw[ENTRY_OFFSET:][:8], "little", signed=True)
        self.rsrc1, self.rsrc2, self.rsrc3 = (
            bits >> bit & 0xFFFFFFFF for bit in (_RSRC1, _RSRC2, _RSRC3)
        )

    def __getitem__(self, name: str) -> int:
        if name not in FIELD_NAMES:
            raise KeyError(name)
        return self.fields.get(name, 0)

    def user_sgprs(self) -> dict[str, int]:
        """The first register of each enabled user SGPR, as in `{"kernarg_segment_ptr": 0}`."""
        places, at = {}, 0
        for name, count in USER_SGPRS.items():
            if self[f"user_sgpr_{name}"]:
                places[name] = at
                at += count
        return places


def encode(values: dict[str, int], chip: Chip) -> bytes:
    """The descriptor with these values, each in range, and with an entry offset of 0."""
    fields = fields_of(chip.family)
    wave_size = 32 if values.get("wavefront_size32", chip.wave_size == 32) else 64
    bits = 0
    for name, field in fields.items():
        value = values.get(name, field.default)
        if size := block_size(name, chip, wave_size):
            value = max(value - 1, 0) // size
        bits |= value << field.bit
    return bits.to_bytes(SIZE, "little")
