"""The text itself: how it is asked for, and what MLIR and the dialect's rules make of it."""

import shutil
import subprocess

import numpy as np
import pytest
from example_trials import kernel_of_example
from python_kernels import Generator
from python_sources import defined, kernel_of
from weft_evaluator import Program
from weft_text import Invalid, parse, verify
from witnesses import require

import treadle
from benchmarks.problems import EXAMPLES
from examples import rows
from treadle.cli.main import main


def source_of(name):
    return treadle.generate(kernel_of_example(EXAMPLES[name]), target="weft").source


def awkward_names():
    parameters = 'größe: I.In[I.f32, ("N",)], status: I.f32, value: I.Out[I.f32, ("N",)]'
    kernel = kernel_of(
        parameters + ", value_stride0: I.f32", "value[:] = größe[:] * status + value_stride0"
    )
    return treadle.generate(kernel, target="weft").source


def test_the_command_prints_the_same_source(capfd):
    assert not main(["compile", f"{rows.__file__}:softmax", "--target=weft"])
    assert capfd.readouterr().out == source_of("softmax")


def test_nothing_can_be_built():
    with pytest.raises(treadle.Error, match="Weft's compiler is not packaged"):
        treadle.compile(rows.softmax, target="weft")
    with pytest.raises(treadle.Error, match="Weft's compiler is not packaged"):
        _ = treadle.generate(rows.softmax, target="weft").object
    with pytest.raises(treadle.Error, match="unknown target 'weft:rvv'"):
        treadle.generate(rows.softmax, target="weft:rvv")


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("matmul_int8", "(!weft_kernel.value<si8, [16, 32], [1, 3]>, !weft_kernel.value<si8, [32"),
        ("matmul", "weft_kernel.outer_contract"),
        ("softmax", "weft_kernel.reduce_region"),
        ("cumsum", "weft_kernel.scan"),
    ],
)
def test_statements_become_wefts_own_ops(name, op):
    assert op in source_of(name)


def test_names_that_mlir_or_the_host_cannot_take_are_changed():
    x, y = np.float32([1, 2]), np.empty(2, np.float32)
    Program(awkward_names())([2], [x, np.float32(3), y, np.float32(1)])
    assert y.tolist() == [4, 7]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("si64", "i64", "no type of Weft's"),
        ('kind = "exp"', 'kind = "tanh"', "types of weft_kernel.unary"),
        ('kind = "add", axis', 'kind = "maximum", axis', "types of weft_kernel.reduce"),
        ("ui64", "si64", "types of weft_kernel.iota"),
        ("weft_kernel.binary", "arith.addi", "outside the dialect"),
        ('["read"', '["write"', "read against an argument's access"),
        ("[64], [1]", "[64], [0]", "axes of"),
        ("initialized = true", "ready = true", "attributes of weft_kernel.new"),
    ],
)
def test_the_checker_refuses_what_weft_does(old, new, complaint):
    with pytest.raises(Invalid, match=complaint):
        verify(parse(source_of("softmax").replace(old, new)))


@pytest.mark.conformance
def test_mlir_reads_every_example_and_lowers_its_host_to_llvm():
    require(tool := shutil.which("mlir-opt-22"), "mlir-opt-22")
    kernels = [defined(Generator(seed, frozenset()).source()) for seed in range(9)]
    texts = [*map(source_of, EXAMPLES), awkward_names()]
    texts += [treadle.generate(kernel, target="weft").source for kernel in kernels]

    def run(parts, *flags):
        text = "// -----\n".join(parts)
        done = subprocess.run(
            [tool, "--split-input-file", *flags], input=text, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        return done.stdout

    run(texts, "--allow-unregistered-dialect")
    start = '  "builtin.module"() <{sym_name = "host"}>'
    hosts = [start + text.partition(start)[2].rpartition("})")[0] for text in texts]
    lowered = run(hosts, "--convert-scf-to-cf", "--convert-to-llvm", "--reconcile-unrealized-casts")
    assert lowered.count("_main(") == len(texts)
    assert not any(left in lowered for left in ("scf.", "arith.", "func.", "unrealized"))
