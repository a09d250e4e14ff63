"""Objects for RISC-V, and their answers under qemu at two vector lengths."""

import re
import signal
import subprocess
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import random_kernels
from commands import run
from example_trials import kernel_of_example, middling, small, try_example, verify_strided
from pitfalls import PITFALLS, try_pitfall
from python_trials import Case, difference
from riscv_machine import loom_launcher, riscv
from same_bits import TRIALS
from witnesses import share

import treadle
from benchmarks.problems import EXAMPLES

LENGTHS = 128, 256
LOOM = Path(__file__).parents[2] / "examples"
conformance = pytest.mark.conformance


def inner_loops(assembly):
    """The instructions of each block that branches back to its own start."""
    pattern = r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t.*, \1\n)"
    return [re.findall(r"^\t([\w.]+)", x[2], re.M) for x in re.finditer(pattern, assembly, re.M)]


def assembly_of(name, target="cpu:riscv64"):
    return treadle.generate(kernel_of_example(EXAMPLES[name]), target=target).assembly


@pytest.mark.parametrize(("level", "lanes"), [("", 16), ("-zvl256b", 32)])
def test_a_stream_is_a_loop_over_groups_of_registers(level, lanes):
    assembly = assembly_of("axpy", "cpu:riscv64" + level)
    assert any({"vle32.v", "vfmadd.vf", "vse32.v"} <= set(x) for x in inner_loops(assembly))
    assert re.search(rf"vsetivli\tzero, {lanes}, e32, m4|li\t(\w+), {lanes}\n", assembly)
    assert "v0.t" in assembly  # The tail is masked.


def test_a_product_keeps_its_tile_in_registers():
    loops = [x for x in inner_loops(assembly_of("matmul")) if x.count("vfmacc.vf") == 24]
    assert loops and not any(name.startswith(("vs1r", "vl1r", "vse3")) for name in loops[0])


def test_a_loom_kernel_is_vectorized():
    assembly = run(f"treadle compile {LOOM}/saxpy.loom --target=cpu:riscv64 --stage=asm").out
    assert "vle32.v" in assembly and re.search(r"vfm(add|acc)\.vf", assembly)


def test_an_object_passes_floats_in_registers():
    code = treadle.generate(kernel_of_example(EXAMPLES["axpy"]), target="cpu:riscv64").object
    machine, flags = int.from_bytes(code[18:20], "little"), code[48]
    assert (machine, flags & 6) == (243, 4)  # EM_RISCV and EF_RISCV_FLOAT_ABI_DOUBLE.


def test_this_machine_does_not_run_it():
    with pytest.raises(treadle.Error, match="cannot run code for the target cpu:riscv64"):
        treadle.compile(kernel_of_example(EXAMPLES["axpy"]), target="cpu:riscv64")


QUICK = "axpy", "softmax", "cumsum", "transpose", "histogram", "csr_spmv", "matmul_bf16"


@conformance
@pytest.mark.parametrize("name", share(EXAMPLES, *QUICK))
def test_example(name):
    for bits in LENGTHS:
        try_example(EXAMPLES[name], riscv(bits))


@conformance
@pytest.mark.parametrize("name", share(EXAMPLES, "layer_norm"))
def test_strided_example(name):
    for bits in LENGTHS:
        verify_strided(EXAMPLES[name], riscv(bits), middling(EXAMPLES[name]))


@conformance
@pytest.mark.parametrize(("level", "bits"), [("", 1024), ("-zvl256b", 256), ("-zvl512b", 512)])
@pytest.mark.parametrize("name", share(EXAMPLES, "rms_norm"))
def test_longer_registers(name, level, bits):
    example = EXAMPLES[name]
    try_example(example, riscv(bits, "cpu:riscv64" + level), [small(example), middling(example)])


@conformance
def test_registers_that_are_too_short_stop_the_program():
    with pytest.raises(subprocess.CalledProcessError) as caught:
        try_example(EXAMPLES["axpy"], riscv(128, "cpu:riscv64-zvl256b"))
    assert caught.value.returncode == -signal.SIGILL


@conformance
@pytest.mark.parametrize("name", share(PITFALLS, *PITFALLS.keys() - {"offsets"}))
def test_pitfall(name):
    for bits in LENGTHS:
        try_pitfall(name, riscv(bits))


@conformance
@pytest.mark.parametrize("seed", share(range(60), 1))
def test_random_python_kernel(seed):
    for bits in LENGTHS:
        assert difference(Case(seed), riscv(bits)) is None


@conformance
@pytest.mark.parametrize("name", share(TRIALS, "integers", "atomics", "fault_in_a_task"))
def test_exactly_as_cpu(name):
    for bits in LENGTHS:
        TRIALS[name](riscv(bits))


@pytest.fixture
def cpu_is_riscv(monkeypatch):
    compiler = Mock(side_effect=partial(loom_launcher, lengths=LENGTHS))
    monkeypatch.setattr("treadle.cpu.device.compile_kernel", compiler)
    yield
    assert compiler.called


@conformance
@pytest.mark.parametrize(
    "name", share(sorted(x.stem for x in LOOM.glob("*.loom")), "saxpy", "reduce")
)
def test_loom_example(cpu_is_riscv, name):
    outcome = run(f"treadle test {LOOM}/{name}.loom")
    assert outcome.status == 0, outcome.out + outcome.err


@conformance
@pytest.mark.parametrize("seed", share(range(60), 0, 1, 2))
def test_random_loom_kernel(cpu_is_riscv, seed, tmp_path):
    generator, path = random_kernels.Generator(seed), tmp_path / "random.loom"
    path.write_text(generator.text())
    found, wanted = (treadle.load(path, device)["random"] for device in ("cpu", "reference"))
    for n in (70, 70, 5):
        np.testing.assert_array_equal(generator.run(found, n), generator.run(wanted, n))
