"""The emulator on what clang, Triton and hipcc produce."""

import amd_kernels
import pytest
from amd_witnesses import bitsandbytes_library

from treadle.amdgpu.chips import CHIPS
from treadle.amdgpu.emulator import Emulator
from treadle.amdgpu.emulator.flow import blocks_of
from treadle.amdgpu.emulator.instructions import handler_of
from treadle.amdgpu.emulator.translation import translate
from treadle.amdgpu.emulator.waits import find_hazard
from treadle.amdgpu.files import open_code
from treadle.amdgpu.isa import isa_for
from treadle.amdgpu.launching import launch
from treadle.amdgpu.objects import CodeObject
from treadle.codegen.target import host_target

pytestmark = pytest.mark.conformance
BOTH = "gfx1201", "gfx1100"


@pytest.mark.parametrize(
    ("chip", "lanes", "name"),
    [(chip, n, name) for chip in BOTH for n in (32, 64) for name in amd_kernels.names(n)],
)
def test_numpys_answers(chip, lanes, name):
    build = amd_kernels.build(name, chip, lanes)
    code = CodeObject(build.code_object.read_bytes())
    amd_kernels.check(
        build,
        lambda *values, **shape: launch(Emulator(), code, code.kernels[name], values, **shape),
    )


@pytest.mark.parametrize("chip", BOTH)
@pytest.mark.parametrize("name", ["saxpy", "search", "masked_add", "swiglu"])
def test_deleting_the_last_wait_for_a_load_is_reported(chip, name):
    code = CodeObject(amd_kernels.build(name, chip).code_object.read_bytes())
    isa = isa_for(chip)
    blocks = blocks_of(code, isa, code.kernels[name].entry)
    assert find_hazard(blocks, isa.generation) is None
    steps = [(step.address, block, step) for block in blocks for step in block.steps]
    waits = [x for x in steps if any(w in isa.text(x[2].instruction) for w in ("vmcnt", "loadcnt"))]
    _, block, step = max(waits, key=lambda wait: wait[0])
    block.steps.remove(step)
    assert find_hazard(blocks, isa.generation).step.address > step.address


@pytest.mark.parametrize("chip", BOTH)
def test_bitsandbytes_has_semantics_and_no_missing_wait(chip):
    """Lifting all would take minutes, so only the kernels that bring a new opcode are lifted."""
    seen, count = set(), 0
    for code in open_code(str(bitsandbytes_library()), CHIPS[chip]).code_for(CHIPS[chip]):
        for kernel in sorted(code.kernels.values(), key=lambda kernel: len(kernel.code)):
            isa, count = isa_for(chip, kernel.wave_size), count + 1
            blocks = blocks_of(code, isa, kernel.entry)
            assert find_hazard(blocks, isa.generation) is None, kernel.name
            found = [step.instruction for block in blocks for step in block.steps]
            names = {part.name for each in found for part in each.halves or [each]}
            if names - seen:
                assert all(map(handler_of, names))
                options = {"whole": True, "width": 32, "traced": False, "check_waits": False}
                sites = translate(code, kernel, host_target(), {}, **options).sites
                assert not [site for site in sites if site.code == "refused"], kernel.name
            seen |= names
    assert count > 200
