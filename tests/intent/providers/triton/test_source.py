"""The printed source, which needs no Triton."""

import ast
import re

import pytest
from commands import run, spawn
from example_trials import kernel_of_example
from python_sources import kernel_of

import treadle
from benchmarks.problems import EXAMPLES
from treadle.intent.providers.printing import Code, infix, prefix, wrapped
from treadle.intent.providers.triton import backend


def source_of(name, target="triton:sm_90", **sizes):
    stages = treadle.generate(kernel_of_example(EXAMPLES[name]), target=target, sizes=sizes or None)
    return stages.source


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_python_within_the_margin(name):
    source = source_of(name)
    assert ast.parse(source).body[-1].name == name
    assert max(map(len, source.splitlines())) <= 100


def test_softmax_is_short_and_has_its_authors_names():
    source = source_of("softmax")
    assert len(source.splitlines()) < 60
    assert "weights = " in source and "tl.div_rn" in source and "PropagateNan.ALL" in source


def test_another_process_prints_the_same(request):
    path = request.config.rootpath / "examples/attention.py"
    printed = spawn(
        f"treadle compile '{path}:causal_attention' --target=triton:sm_90 --stage=source"
    )
    assert printed.out == source_of("causal_attention")


def test_capability_and_alignment_choose_the_descriptor_form():
    def count(target, **sizes):
        return source_of("matmul_f16", target, **sizes).count("tl.make_tensor_descriptor")

    assert count("triton:sm_90", M=4096, K=4096, N=4096) == 2
    assert count("triton:sm_90", M=4096, K=4096, N=4097) == 1
    assert count("triton:sm_90", M=4096, K=512, N=4096) == 0
    assert count("triton:sm_80", M=4096, K=4096, N=4096) == count("triton:sm_90") == 0


def test_rows_that_are_read_twice_stay_in_the_cache():
    source = source_of("softmax", R=4096, C=100_000)
    assert re.findall(r"evict_\w+", source) == ["evict_last", "evict_last", "evict_first"]
    assert "num_warps=32" in source


def test_a_recurrence_loads_ahead_unless_it_may_write_what_it_reads():
    def source(access, name):
        head = f'x: I.{access}[I.f32, ("T", 128)], y: I.Out[I.f32, ("T", 128)]'
        body = f"h = y[0, :]\nfor t in range(len(x)):\n    h = h * x[t, :]\n    {name}[t, :] = h"
        return treadle.generate(
            kernel_of(head, "y[:, :] = 1.0\n" + body), target="triton:sm_90"
        ).source

    assert "tl.range(T, num_stages=8)" in source("In", "y")
    assert "tl.range" not in source("InOut", "x")


def test_names_that_triton_needs_are_not_taken():
    body = "libdevice = I.exp(tl[:])\n_maximum = größe = libdevice * libdevice\ntriton[:] = größe"
    kernel = kernel_of('tl: I.In[I.f32, ("range",)], triton: I.Out[I.f32, ("range",)]', body)
    tree = ast.parse(treadle.generate(kernel, target="triton:gfx942").source).body[-1]
    stored = [x for x in ast.walk(tree) if isinstance(getattr(x, "ctx", None), ast.Store)]
    names = {x.id for x in stored} | {x.arg for x in tree.args.args}
    assert not names & {"tl", "triton", "libdevice", "range", "_maximum"}


def test_parentheses_keep_the_order_of_operations():
    a, b, c = map(Code, "abc")
    assert str(infix(infix(a, "-", b), "-", infix(b, "-", c))) == "a - b - (b - c)"
    assert str(infix(infix(a, "<", b), "&", prefix("~", infix(a, "|", c)))) == "(a < b) & ~(a | c)"
    assert str(infix(infix(a, "<", b), "==", c).method("to", "t")) == "((a < b) == c).to(t)"


def test_a_wrapped_line_means_the_same():
    line = f"x = f({', '.join(['g(first_name, second_name)[:, None]'] * 9)}, mask=m)"
    assert ast.dump(ast.parse("\n".join(wrapped(line)))) == ast.dump(ast.parse(line))
    assert max(map(len, wrapped(line))) <= 100


def test_an_unknown_chip(request):
    path = request.config.rootpath / "examples/rows.py"
    outcome = run(f"treadle compile '{path}:softmax' --target=triton:sm_20")
    assert outcome.status == 1 and "unknown target 'triton:sm_20'" in outcome.err


@pytest.mark.parametrize(
    ("versions", "message"), [([], "needs the extra"), (["3.5.1"], "is 3.5.1")]
)
def test_triton_is_missing_or_too_old(monkeypatch, versions, message):
    found = [type("Distribution", (), {"version": version}) for version in versions]
    monkeypatch.setattr(backend.metadata, "distributions", lambda name: found)
    monkeypatch.setattr(backend, "_version", backend._version.__wrapped__)
    with pytest.raises(treadle.Error, match=rf"{message}.*pip install 'treadle\[triton\]'"):
        _ = treadle.generate(kernel_of_example(EXAMPLES["axpy"]), target="triton:sm_90").object
