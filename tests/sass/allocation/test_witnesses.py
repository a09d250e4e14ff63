"""ptxas's own code is reproduced when pinned, and is recoloured at no cost in cycles."""

from random import Random

import pytest
from commands import run
from sass_witnesses import CHIPS, bitsandbytes, compiled, instructions, nvdisasm, triton_compiled

from treadle.sass.allocation import reallocate
from treadle.sass.containers import Cubin, open_code
from treadle.sass.lifting import lift

pytestmark = pytest.mark.conformance


def is_recoloured(kernel):
    function = lift(kernel)
    assert reallocate(function, pinned=True)[0].code == kernel.code, kernel.name
    lowered, account = reallocate(function)
    assert account.after <= account.before and not account.waits + account.stalls, kernel.name
    return lowered.code != kernel.code


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_a_sample_of_bitsandbytes(chip):
    """The shortest kernels are stubs, whose every register is fixed."""
    kernels = [k for k in open_code(bitsandbytes()).select(chip).kernels() if len(k.code) > 1024]
    assert all(map(is_recoloured, Random(0).sample(kernels, 12)))


@pytest.mark.parametrize("chip", CHIPS)
def test_calls_tables_and_the_stack(chip):
    kernels = Cubin(compiled("control", chip).read_bytes()).kernels
    assert {"calls", "choose", "stack"} <= {each.name for each in kernels if is_recoloured(each)}


@pytest.mark.parametrize("name", ["matmul", "tma_matmul"])
def test_products_of_a_warpgroup(name):
    assert is_recoloured(Cubin(triton_compiled(name, "sm_90a").read_bytes()).kernel(name))


@pytest.mark.parametrize("chip", ["sm_80", "sm_120"])
def test_nvdisasm_reads_a_patched_cubin(chip, tmp_path):
    source, patched = compiled("control", chip), tmp_path / "patched.cubin"
    assert run(f"sass2mlir regalloc {source} --free --fn stack -o {patched}").status == 0
    old, new = (instructions(nvdisasm(path)) for path in (source, patched))
    assert [name for name in old if old[name] != new[name]] == ["stack"]
    assert old["stack"].keys() == new["stack"].keys()
