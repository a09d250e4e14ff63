"""AMDGPU's ELF numbers, from "ELF Code Object" in LLVM's AMDGPUUsage."""

EM_AMDGPU = 224
OS_ABI_HSA = 64
NOTE_OWNER, NOTE_METADATA = "AMDGPU", 32
VERSIONS = (4, 5, 6)  # The header's ABI version is two less.
MAX_IMAGE = 1 << 30

ABS32_LO, ABS32_HI, ABS64, REL32, REL64, ABS32 = 1, 2, 3, 4, 5, 6
GOTPCREL, GOTPCREL32_LO, GOTPCREL32_HI, REL32_LO, REL32_HI = 7, 8, 9, 10, 11
RELATIVE64 = 13

ABSOLUTE = (ABS32_LO, ABS32_HI, ABS64, ABS32)
THROUGH_GOT = (GOTPCREL, GOTPCREL32_LO, GOTPCREL32_HI)
RELATIVE_TO_PC = (REL32, REL64, REL32_LO, REL32_HI, *THROUGH_GOT)


def relocated(type: int, value: int) -> bytes:
    """The bytes that a relocation of this type stores for the value."""
    whole = (value % 2**64).to_bytes(8, "little")
    if type in (ABS64, REL64, RELATIVE64):
        return whole
    return whole[4:] if type in (ABS32_HI, REL32_HI, GOTPCREL32_HI) else whole[:4]
