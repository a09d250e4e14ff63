"""The Mojo that is printed, which needs no Mojo."""

import os
import subprocess
import sys
from importlib import metadata

import pytest
from example_trials import kernel_of_example
from python_sources import kernel_of

import treadle
from benchmarks.problems import EXAMPLES
from treadle.codegen.target import target_named
from treadle.intent.providers.mojo.legalize import legalize
from treadle.intent.providers.mojo.values import constant_text
from treadle.ir.core import Module, Value
from treadle.loom.build import Builder
from treadle.loom.types import I32, vector
from treadle.support.errors import Unsupported

TARGET = "mojo:x86-64-v3"
VECTORS = 'x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("N",)]'


def source_of(name, target=TARGET):
    return treadle.generate(kernel_of_example(EXAMPLES[name]), target=target).source


def test_a_stream_has_whole_vectors_a_fused_sum_and_a_masked_tail():
    source = source_of("axpy")
    assert "load[f32, 32](x_data, " in source and "load_masked[f32, 8](x_data, " in source
    assert ".fma(" in source and "def reserve" not in source


def test_nothing_is_fused_for_a_machine_that_cannot():
    assert ".fma(" not in source_of("axpy", "mojo:x86-64-v2")


def test_math_comes_from_our_library():
    source = source_of("softmax")
    assert "def exp_f32x8(x: SIMD[f32, 8]) -> SIMD[f32, 8]:" in source
    assert "std.math" not in source


def test_the_source_is_the_same_in_another_process():
    script = "import treadle, examples.products as p; "
    script += f"print(treadle.generate(p.matmul, target='{TARGET}').source, end='')"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == source_of("matmul")


def test_no_name_of_the_authors_meets_one_of_mojos():
    parameters = 'var: I.In[I.f32, ("in",)], é: I.f32, status: I.Out[I.f32, ("in",)]'
    source = treadle.generate(kernel_of(parameters, "status[:] = var[:] * é"), target=TARGET).source
    assert source.isascii()
    assert "var_data: Bytes" in source and "status_data: Bytes" in source


@pytest.mark.parametrize(
    ("element", "value", "text"),
    [
        ("i32", 1 << 31, "Int32(-2147483648)"),
        ("float", 0.1, "Float32(0.1)"),
        ("float", -1e300, "Float32(-INF)"),
        ("float", 1e-45, "bitcast[f32](UInt32(0x00000001))"),
        ("double", float("nan"), "bitcast[f64](UInt64(0x7ff8000000000000))"),
    ],
)
def test_constants_are_exact(element, value, text):
    assert constant_text(element, 1, value) == text


def test_arithmetic_on_an_odd_length_is_refused_by_name():
    b = Builder([x := Value(vector(3, I32))])
    module = Module([b.function("main", [b.mul(x, x)])])
    with pytest.raises(Unsupported, match=r"Mojo has no vector\.muli on vector<3xi32>"):
        legalize(module, target_named("cpu:x86-64-v3"))


def test_an_unknown_level_is_refused():
    with pytest.raises(treadle.Error, match="unknown target 'mojo:sm_90'"):
        treadle.generate(kernel_of(VECTORS, "y[:] = x[:]"), target="mojo:sm_90")


@pytest.mark.parametrize("version", [None, "1.2.0"])
def test_a_missing_or_other_compiler_is_named(monkeypatch, version):
    def installed(name):
        if version is None:
            raise metadata.PackageNotFoundError(name)
        return version

    monkeypatch.setattr(metadata, "version", installed)
    with pytest.raises(treadle.Error, match=rf"{version or ''}.*pip install 'treadle\[mojo\]'"):
        treadle.compile(kernel_of(VECTORS, "y[:] = x[:]"), target="mojo")
