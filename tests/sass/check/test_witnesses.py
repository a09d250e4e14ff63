"""The check accepts what ptxas makes, and rejects it once a fault is planted."""

import os
from collections import Counter
from random import Random

import pytest
from sass_plants import PLANTS, dropped_wait, shortened_stall, trials, waits_for_nothing
from sass_witnesses import BUILDS, CHIPS, bitsandbytes, compiled, triton_compiled

from tools.sass_latency.corpus import FLASH, sampled
from treadle.sass.check import Rejected, check, check_hazards, finish, snapshot
from treadle.sass.containers import open_code
from treadle.sass.isa.chips import has_table
from treadle.sass.lifting import lift
from treadle.sass.lowering import why_fixed

pytestmark = pytest.mark.conformance


def kernels_of(path, chip=None):
    return [each for each in open_code(path).select(chip).kernels() if has_table(each.chip)]


def objections(kernels):
    """Without an original, so that nothing is excused."""
    found = []
    for kernel in kernels:
        try:
            check_hazards(lift(kernel), settled=True)
        except Rejected as error:
            found.append(f"{kernel.chip}: {error}")
    return found


def require_kept(kernels):
    for kernel in kernels:
        function = lift(kernel)
        assert finish(snapshot(function), function, settled=True).code == kernel.code
        assert function.registers == (kernel.registers or None)


@pytest.mark.parametrize("build", ["cuda118", "cuda130", "cuda135"])
def test_accepts_a_share_of_bitsandbytes(build):
    kernels = Random(0).sample(kernels_of(bitsandbytes(build)), 60)
    assert objections(kernels) == []
    require_kept(kernels[:20])


@pytest.mark.whole_library
@pytest.mark.parametrize("build", BUILDS)
def test_accepts_all_of_bitsandbytes(build):
    assert objections(kernels_of(bitsandbytes(build))) == []


@pytest.mark.whole_library
def test_accepts_flash_attention():
    if not (path := os.environ.get("TREADLE_LIBTORCH_CUDA")):
        pytest.skip("TREADLE_LIBTORCH_CUDA does not name PyTorch's libtorch_cuda.so")
    assert objections(sampled(path, FLASH, 100)) == []


@pytest.mark.parametrize("chip", CHIPS)
def test_keeps_calls_and_jump_tables(chip):
    require_kept(kernels_of(compiled("control", chip)))


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a", "sm_100a"])
def test_keeps_asynchronous_products(chip):
    require_kept(kernels_of(triton_compiled("matmul", chip)))


def test_code_may_move():
    for kernel in kernels_of(compiled("control", "sm_80")) + kernels_of(
        compiled("control", "sm_90")
    ):
        function = lift(kernel)
        original = snapshot(function)
        if why_fixed(function) is None:
            for block in function.blocks:
                block.ops[:0] = [function.op("NOP")] * (len(block.ops) > 1)
            assert len(check(original, function).code) > len(kernel.code)


def caught(plant, kernels, each):
    counts, chance = Counter(), Random(0)
    for kernel in chance.sample(kernels_of(bitsandbytes()), kernels):
        for original, at, word, reason in trials(kernel, plant, each, chance):
            is_idle = not reason and plant is dropped_wait and waits_for_nothing(original, at, word)
            counts["caught" if reason else "waited for nothing" if is_idle else "passed"] += 1
    print(f"\n{plant.__name__}: {dict(counts)}")
    return counts["caught"] / counts.total()


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("kernels", [12, pytest.param(60, marks=pytest.mark.whole_library)])
def test_rejects_planted_faults(plant, kernels):
    """Not every plant is a fault: docs/sass-check.md says what the others are."""
    assert caught(plant, kernels, 4) > (0.5 if plant is shortened_stall else 0.7)
