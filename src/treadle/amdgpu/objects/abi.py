"""AMDGPU's ELF numbers, from "ELF Code Object" in LLVM's AMDGPUUsage."""

from treadle.support import elf

EM_AMDGPU = 224
OS_ABI_HSA = 64
NOTE_OWNER, NOTE_METADATA = "AMDGPU", 32
VERSIONS = (4, 5, 6)  # The header's ABI version is two less.
MAX_IMAGE = 1 << 30
S_NOP, S_CODE_END = 0xBF800000, 0xBF9F0000  # The words that pad code.

# Treadle's own symbols, which other assemblers ignore. With them a disassembly keeps what no
# directive can say: `.Lorigin.text` is a section's address, and `.Lspare48.NAME` has the bits of
# the word at byte 48 of a kernel's descriptor that belong to no field.
ORIGIN, SPARE = ".Lorigin", ".Lspare"
# What goes in the source fields that the instructions after it ignore.
UNUSED_SOURCES = ".Lunused_sources"

# How assembly spells ELF's numbers.
SECTION_FLAGS = {"a": elf.SHF_ALLOC, "w": elf.SHF_WRITE, "x": elf.SHF_EXECINSTR}
SYMBOL_TYPES = {"function": elf.STT_FUNC, "object": elf.STT_OBJECT, "notype": elf.STT_NOTYPE}
BINDINGS = {".local": elf.STB_LOCAL, ".globl": elf.STB_GLOBAL, ".weak": elf.STB_WEAK}
VISIBILITIES = {
    ".internal": elf.STV_INTERNAL,
    ".hidden": elf.STV_HIDDEN,
    ".protected": elf.STV_PROTECTED,
}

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
