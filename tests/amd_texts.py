"""Small assembly files for tests, and what must be equal in two builds of one."""

from pathlib import Path

from treadle.amdgpu.assembler import Options, assemble
from treadle.amdgpu.objects import CodeObject
from treadle.support import elf
from treadle.support.source import Source

EXAMPLES = Path(__file__).parents[1] / "examples"
AXPY = (EXAMPLES / "axpy.s").read_text()
NO_KERNELS = (
    "\n.amdgpu_metadata\namdhsa.version: [1, 2]\namdhsa.kernels: []\n.end_amdgpu_metadata\n"
)


def built(text, **options):
    return CodeObject(assemble(Source("k.s", text), Options(**options)).data, "k.hsaco")


def edited(old, new, text=AXPY):
    assert old in text
    return text.replace(old, new, 1)


def sections(code_object):
    """The address and relocated bytes of each section that the source filled."""
    image = code_object.loaded_at(0)
    return {
        s.name: (s.address, bytes(image[s.address : s.address + s.size]))
        for s in code_object.elf.sections
        if s.flags & elf.SHF_ALLOC and s.type in (elf.SHT_PROGBITS, elf.SHT_NOBITS) and s.size
        if s.name not in (".relro_padding", ".eh_frame")
    }


def origins(code_object):
    """Lines that put each section where this file has it, so that distances come out the same."""
    placed = [s for s in code_object.elf.sections if s.flags & elf.SHF_ALLOC]
    return "".join(f"\n.set .Lorigin{s.name}, {s.address}" for s in placed) + "\n"


def essence(code_object):
    symbols = {
        name: symbol._replace(section=0, visibility=symbol.visibility * symbol.binding)
        for name, symbol in code_object.symbols.items()
        if symbol.section != elf.SHN_ABS and name != "_DYNAMIC"
    }
    return {
        "header": (code_object.elf.flags, code_object.version),
        "notes": list(code_object.elf.notes()),
        "symbols": symbols,
        "pointers": sorted(relocation.offset for relocation in code_object.relocations),
        **sections(code_object),
    }
