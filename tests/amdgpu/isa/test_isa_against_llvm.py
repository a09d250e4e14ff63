"""Every row of the tables against llvm-mc, and kernels that hipcc built."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from amd_instructions import assemble, edited, llvm_code, llvm_text, reassemble, seeded_code
from amd_witnesses import bitsandbytes_library, tool

from treadle.amdgpu.isa import Isa, isa_for
from treadle.amdgpu.objects.bundles import members
from treadle.amdgpu.objects.reader import CodeObject
from treadle.support.errors import SourceError

pytestmark = pytest.mark.conformance
ROOT = Path(__file__).parents[3]
TARGETS = [("gfx1201", 32), ("gfx12-generic", 64), ("gfx11-generic", 32), ("gfx1151", 64)]


@pytest.mark.parametrize(("chip", "wave_size"), TARGETS)
def test_seeded_words(chip, wave_size):
    isa = isa_for(chip, wave_size)
    codes = list(seeded_code(isa, random.Random(3), 3))
    ours = [isa.text(isa.decode(code)) for code in codes]
    theirs = llvm_text(isa, codes)
    assert sum(a == b for a, b in zip(ours, theirs, strict=True)) > 0.99 * len(codes)
    # Where the texts differ, it is LLVM's that does not give the bytes again.
    for code, text, other, again in zip(codes, ours, theirs, llvm_code(isa, theirs), strict=True):
        if again == code:
            assert (text, assemble(isa, other)) == (other, code)


@pytest.mark.parametrize(("chip", "wave_size"), TARGETS)
def test_edited_lines(chip, wave_size):
    isa, chance = isa_for(chip, wave_size), random.Random(4)
    texts = [isa.text(isa.decode(code)) for code in seeded_code(isa, chance, 3)]
    lines = [edited(text, chance) for text in texts for _ in range(1 if "_dpp" in text else 3)]
    lines += [re.sub(r"\.[lh]\b", "", line) for line in lines if ".l" in line]
    answers = zip(lines, llvm_code(isa, lines), llvm_code(isa, lines, true16=False), strict=True)
    same = refused = 0
    for line, true16, fake16 in answers:
        if expected := true16 or fake16:
            try:
                assert assemble(isa, line) == expected, line
                same += 1
            except SourceError:
                refused += 1  # LLVM truncates some operands that do not fit, such as `scc`.
    assert same > 2000
    assert refused < 0.02 * same


@pytest.mark.parametrize(("chip", "count"), [("gfx1201", 241), ("gfx1100", 402)])
def test_bitsandbytes_kernels_survive_as_text(chip, count):
    found = members(bitsandbytes_library().read_bytes(), "library")
    objects = [CodeObject(bytes(member.data)) for member in found if member.processor == chip]
    kernels = [kernel.code for each in objects for kernel in each.kernels.values()]
    assert len(kernels) == count
    isa = Isa(chip, 32)
    for code in kernels:
        listing = isa.listing(code)
        assert not any(text.startswith(".") for _, text, _ in listing)
        assert reassemble(isa, listing) == code


def test_the_generator_gives_the_committed_table(tmp_path):
    tool("llvm-mc")
    command = [sys.executable, "-m", "amd_isa", f"--output={tmp_path}", "gfx12"]
    subprocess.run(command, cwd=ROOT / "tools", check=True)
    committed = ROOT / "src/treadle/amdgpu/isa/data/gfx12.txt"
    assert (tmp_path / "gfx12.txt").read_text() == committed.read_text()
