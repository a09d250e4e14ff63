"""The printed source, which needs no cuTile."""

import ast

import numpy as np
import pytest
from commands import run, spawn
from cutile_stand_in import DTYPES, Array, launcher
from cutile_target import OnNumpy
from example_trials import kernel_of_example
from python_sources import kernel_of, line_of
from targets import compiled_for

import treadle
from benchmarks.problems import EXAMPLES
from treadle.intent.providers.cutile import compiler
from treadle.support.errors import SourceError

VECTORS = 'x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("N",)]'


def source_of(name):
    return treadle.generate(kernel_of_example(EXAMPLES[name]), target="cutile:sm_100").source


def test_a_product_is_tile_loads_and_mma():
    source = source_of("matmul_f16")
    counts = [source.count(f"ct.{name}(") for name in ("load", "mma", "store", "gather", "scatter")]
    assert counts == [2, 1, 1, 0, 0]


def test_softmax_is_short_and_keeps_nan():
    lines = (source := source_of("softmax")).splitlines()
    assert len(lines) < 60 and max(map(len, lines)) <= 100
    assert "weights = " in source and "propagate_nan=True" in source


def test_what_is_no_aligned_tile_is_gathered():
    kernel = kernel_of(VECTORS, "y[1:] = x[1:]")
    source = treadle.generate(kernel, target="cutile:sm_90").source
    assert "ct.gather(" in source and "ct.scatter(" in source and "ct.load(" not in source


def test_a_tile_that_may_lie_wholly_outside_is_not_loaded():
    parameters = 'x: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("R",)]'
    kernel = kernel_of(parameters, "y[:] = I.reduce.sum(x[:, :], axis=1)")
    call = compiled_for(kernel, OnNumpy()).run
    assert [call(np.ones((2, n), np.float32)).tolist() for n in (3, 0)] == [[3, 3], [0, 0]]


def test_arrays_that_overlap_are_declared_so():
    x, target = np.arange(8, dtype=np.float32), OnNumpy()
    compiled_for(kernel_of(VECTORS, "y[:] = x[:] + 1.0"), target)(x[:-1], x[1:])
    assert x.tolist() == [0, *range(1, 8)] and target.source.count("overlap 0_1") == 2


def test_another_process_prints_the_same(request):
    spec = request.config.rootpath / "examples/attention.py:causal_attention"
    printed = spawn(f"treadle compile '{spec}' --target=cutile:sm_100 --stage=source")
    assert printed.out == source_of("causal_attention")


def test_names_that_the_source_needs_are_not_taken():
    parameters = 'ct: I.In[I.f64, ("range",)], struct: I.Out[I.f64, ("range",)]'
    kernel = kernel_of(parameters, "_f64 = ct[:] * 0.1\nstruct[:] = _f64 + _f64")
    assert compiled_for(kernel, target := OnNumpy()).run(np.ones(2)).tolist() == [0.2, 0.2]
    assert [x.arg for x in ast.parse(target.source).body[-1].args.args] == ["ct_2", "struct_2"]


@pytest.mark.parametrize(
    ("chip", "dtype", "line", "message"),
    [
        ("sm_100", "i8", 'I.atomic.add(y, (0,), value=1, order="relaxed")', "operation on i8"),
        ("sm_80", "bf16", 'I.atomic.add(y, (0,), value=1.0, order="relaxed")', "before sm_90"),
        ("sm_86", "f8e5m2", "y[:] = y[:] + y[:]", "8-bit floats before sm_89"),
    ],
)
def test_what_cutile_lacks_is_refused_with_its_line(chip, dtype, line, message):
    kernel = kernel_of(f"y: I.InOut[I.{dtype}, (4,)]", line)
    with pytest.raises(SourceError, match=f"cuTile cannot express .*{message}") as caught:
        _ = treadle.generate(kernel, target=f"cutile:{chip}").source
    assert line_of(caught.value) == line


def test_an_unknown_chip(request):
    spec = request.config.rootpath / "examples/rows.py:softmax"
    outcome = run(f"treadle compile '{spec}' --target=cutile:sm_75")
    assert outcome.status == 1 and "unknown target 'cutile:sm_75'" in outcome.err


def test_cutile_is_missing_or_of_another_release(monkeypatch):
    def missing(name):
        raise compiler.metadata.PackageNotFoundError(name)

    for version, message in (missing, "needs the extra"), (lambda _: "1.10.0", "this is 1.10.0"):
        monkeypatch.setattr(compiler.metadata, "version", version)
        with pytest.raises(treadle.Error, match=rf"{message}.*pip install 'treadle\[cutile\]'"):
            compiler.versions.__wrapped__()


@pytest.mark.parametrize(
    "line",
    [
        "ct.load(x, (2,), (4,))",
        "ct.load(x, (1,), (4,), check_bounds=False)",
        "ct.load(x, (0,), (3,))",
        "ct.gather(x, 6, check_bounds=False)",
        "ct.gather(x, 0) + ct.int32(1)",
        "ct.scatter(x, 0, ct.float64(1.0))",
        "(ct.gather(x, 0) / 0.0).astype(ct.int32)",
    ],
)
def test_the_stand_in_is_strict(line):
    x = Array(np.ones(8, np.float32), 0, [6], [1], DTYPES["int32"])
    with pytest.raises((AssertionError, ValueError)):
        launcher(f"def kernel(x):\n    {line}", "kernel")(1, [x])
