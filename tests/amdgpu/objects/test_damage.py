"""A truncated or mutated file is read, or gets a one-line error. Nothing else may happen."""

import random

import pytest
from amd_bundles import bundle, compressed, library
from amd_texts import built, edited

from treadle.amdgpu.disassembly import disassemble
from treadle.amdgpu.files import CodeFile
from treadle.amdgpu.inspection import census, describe
from treadle.amdgpu.objects import CodeObject
from treadle.amdgpu.objects.bundles import members
from treadle.support import elf
from treadle.support.errors import Error

HSACO = built(edited("\t.rodata", ".data\np: .quad p, axpy\n.comm z, 8\n.rodata")).data
PLAIN = bundle(gfx1201=HSACO)
FILES = {
    "code object": HSACO,
    "bundle": PLAIN,
    "zstd": compressed(PLAIN),
    "zlib": compressed(PLAIN, 1, "zlib"),
    "library": library(compressed(PLAIN, 2), PLAIN),
}


def is_refused(data):
    try:
        for code in CodeFile("k", members(data, "k"), {}).code_for(None):
            code.loaded_at(1 << 40)
            for kernel in code.kernels.values():
                describe(code, kernel)
                census(code.chip, kernel)
            disassemble(code).encode()
    except Error as error:
        assert "error: " in str(error) and str(error).isprintable()
        return True
    return False


@pytest.mark.parametrize("name", FILES)
def test_every_truncation_is_refused(name):
    data = FILES[name]
    assert not is_refused(data)
    assert all(is_refused(data[:size]) for size in range(len(data)))


def test_a_huge_segment_is_refused_before_it_is_allocated():
    segment = CodeObject(members(PLAIN, "k")[0].data).segments[-1]
    huge = segment._replace(size=1 << 29)
    with pytest.raises(elf.Damaged, match="but its sections"):
        CodeObject(HSACO.replace(elf.SEGMENT.pack(*segment), elf.SEGMENT.pack(*huge)))


@pytest.mark.parametrize("name", FILES)
def test_mutations(name):
    data, chance, refused = FILES[name], random.Random(6), 0
    for _ in range(500):
        mutant, at = bytearray(data), chance.randrange(len(data))
        patch = chance.choice([b"\0", b"\n", b"\x80", b"\xff" * 8, chance.randbytes(1)])
        mutant[at : at + len(patch)] = patch
        refused += is_refused(bytes(mutant))
    assert refused > 30
