"""Kernels built by Mojo's own compiler. A build takes seconds, so CI runs a share."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from commands import run
from example_trials import kernel_of_example, middling, try_example, verify_strided
from pitfalls import PITFALLS, try_pitfall
from python_trials import Case, difference
from same_bits import TRIALS
from witnesses import require, share

import treadle
from benchmarks.problems import EXAMPLES

pytestmark = pytest.mark.conformance


@pytest.fixture(autouse=True)
def wheel():
    require(find_spec("mojo"), "mojo-compiler")


@pytest.mark.parametrize("name", share(EXAMPLES, "causal_attention", "histogram"))
def test_example(name):
    try_example(EXAMPLES[name], "mojo")


@pytest.mark.parametrize("name", share(["layer_norm", "matmul_int8", "transpose"]))
def test_strided_example(name):
    verify_strided(EXAMPLES[name], "mojo", middling(EXAMPLES[name]))


@pytest.mark.parametrize("name", share(PITFALLS, "race"))
def test_pitfall(name):
    try_pitfall(name, "mojo")


@pytest.mark.parametrize("seed", share(range(24)))
def test_random_kernel(seed):
    assert difference(Case(seed, strided=seed % 4 == 0), "mojo") is None


@pytest.mark.parametrize("name", share(TRIALS, "f32", "fault_in_a_task"))
def test_exactly_as_cpu(name):
    TRIALS[name]("mojo")


@pytest.mark.whole_library
def test_the_benchmark_command_tunes_and_names_the_target(tmp_path):
    kernel = f"{Path(__file__).parents[4]}/examples/pointwise.py:axpy"
    outcome = run(f"treadle bench {kernel} --target=mojo --tune -o {tmp_path}/winners.json")
    assert outcome.status == 0 and "on mojo (" in outcome.out
    assert "axpy" in (tmp_path / "winners.json").read_text()


@pytest.mark.whole_library
def test_tuning_takes_exactly_one_step():
    axpy = treadle.compile(kernel_of_example(EXAMPLES["axpy"]), target="mojo", tune=True)
    x, y = np.ones((2, 5000), np.float32)
    axpy(-1e-6, x, y)
    assert set(y) == {np.float32(1) - np.float32(1e-6)}
