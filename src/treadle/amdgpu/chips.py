"""The AMD chips that Treadle knows. The figures are those of LLVM's AMDGPU back end."""

from __future__ import annotations

from typing import NamedTuple

from treadle.support.errors import Error

TRIPLE = "amdgcn-amd-amdhsa"
MAX_WORKGROUP_SIZE = 1024


class Chip(NamedTuple):
    """A processor, or a generic target whose code runs on each of its `members`.

    `family` is `gfx9`, `gfx11` or `gfx12`. `vgprs` is a SIMD's register file and `vgpr_granule` its
    unit of allocation, both at the default `wave_size`; wave64 on RDNA halves them. `lds` is the
    most that a workgroup can have, and also what each compute unit adds to the pool.
    """

    name: str
    family: str
    machine: int
    vgprs: int
    vgpr_granule: int
    members: tuple[str, ...] = ()
    wave_size: int = 32
    waves_per_simd: int = 16
    simds_per_unit: int = 2
    lds: int = 65536

    @property
    def elf_flags(self) -> int:
        """The top byte is the generic version. On gfx9, xnack and sramecc are "any"."""
        return self.machine | bool(self.members) << 24 | (0x500 if self.family == "gfx9" else 0)

    def runs_on(self, other: Chip) -> bool:
        return other.name == self.name or other.name in self.members


_GFX11 = ("gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153")

CHIPS = {
    chip.name: chip
    for chip in (
        Chip("gfx942", "gfx9", 0x4C, 512, 8, wave_size=64, waves_per_simd=8, simds_per_unit=4),
        Chip("gfx1100", "gfx11", 0x41, 1536, 24),
        Chip("gfx1101", "gfx11", 0x46, 1536, 24),
        Chip("gfx1102", "gfx11", 0x47, 1024, 16),
        Chip("gfx1103", "gfx11", 0x44, 1024, 16),
        Chip("gfx1150", "gfx11", 0x43, 1024, 16),
        Chip("gfx1151", "gfx11", 0x4A, 1536, 24),
        Chip("gfx1152", "gfx11", 0x55, 1024, 16),
        Chip("gfx1153", "gfx11", 0x58, 1024, 16),
        Chip("gfx11-generic", "gfx11", 0x54, 1024, 16, _GFX11),
        Chip("gfx1200", "gfx12", 0x48, 1536, 24),
        Chip("gfx1201", "gfx12", 0x4E, 1536, 24),
        Chip("gfx12-generic", "gfx12", 0x59, 1536, 24, ("gfx1200", "gfx1201")),
    )
}
DEFAULT_CHIP = CHIPS["gfx1201"]


def chip_named(name: str) -> Chip:
    """Takes `gfx1201`, `amdgpu:gfx1201`, or a target id such as `gfx942:xnack-`."""
    bare = processor_of(name)
    if bare not in CHIPS:
        raise Error(f"error: the chip {bare!r} is not supported; the chips are {', '.join(CHIPS)}")
    return CHIPS[bare]


def processor_of(target: str) -> str:
    """`gfx942` for `hipv4-amdgcn-amd-amdhsa--gfx942:xnack-`, and for any shorter spelling."""
    bare = target.removeprefix("amdgpu:").partition(":")[0]
    return bare[max(bare.find("gfx"), 0) :]


def chip_of_flags(flags: int) -> Chip | None:
    return next((chip for chip in CHIPS.values() if chip.machine == flags & 0xFF), None)
