"""The KIR that a body becomes, and the mistakes that a body can hold."""

import runpy

import pytest

from treadle.intent.frontend import Definition, translate
from treadle.intent.kir.ops import Range
from treadle.support.errors import SourceError, Unsupported

HEADER = """\
import math
import treadle
import treadle.language as I

@treadle.fn
def again(v):
    return again(v)

@treadle.fn
def sometimes(v):
    if v > 0:
        return v

@treadle.fn
def writes(part, view):
    view[0] = 1.0
    return part[0]

def kernel(x: I.In[I.f32, ("N",)], m: I.In[I.f32, ("M", "N")], y: I.Out[I.f32, ("N",)], k: I.i32):
    M, N = m.shape
    d = I.domain(0, N)
"""


@pytest.fixture
def kir(tmp_path):
    def build(body):
        path = tmp_path / "author.py"
        path.write_text(HEADER + "".join(f"    {line}\n" for line in body.split("\n")), "utf-8")
        return translate(Definition(runpy.run_path(str(path))["kernel"]), {})

    return build


def named(kernel, name):
    return [op for op in kernel.walk() if op.name == name]


def spelled(span):
    return span.source.text[span.start : span.end]


def test_equal_extents_are_one_value(kir):
    kernel = kir(
        "a = x[1:-1]\n"
        "if k > 0:\n    a = x[2:] + I.zeros((N - 2,), I.f32)\n"
        "y[: N - 2] = a\n"
        "for i in range(M):\n    y[d[i * N : (i + 1) * N]] = x[d] + I.reduce.sum(x[d[i : i + 4]], 0)"
    )
    first, second, whole, four = (op.result.type.shape for op in named(kernel, "kir.load"))
    assert first == second
    assert whole == (kernel.regions[0].entry.args[0],)
    assert four == (4,)


def test_affine_indices_are_ranges(kir):
    kernel = kir("i = I.indices(d)\ny[N - 1 - i] = m[2 * i + 1, i[:]] + x[i * i]")
    diagonal, squares = named(kernel, "kir.load")
    assert [(t.start.op["value"], t.step.op["value"]) for t in diagonal["terms"]] == [
        (1, 2),
        (0, 1),
    ]
    assert named(kernel, "kir.store")[0]["terms"][0].step.op["value"] == -1
    assert not isinstance(squares["terms"][0], Range)


def test_only_needed_values_are_carried(kir):
    kernel = kir(
        "t, s = x[d], x[0]\n"
        "for i in range(M):\n"
        "    if k > 0:\n        t = m[i]\n        y[d] = t\n"
        "    s += m[i, 0]\n"
        "y[0] = s"
    )
    assert [len(op.results) for op in kernel.walk() if op.name in ("scf.for", "scf.if")] == [1, 0]


def test_a_combine_with_a_condition_is_still_a_reduction(kir):
    kernel = kir("y[d] = I.reduce(m, 0, I.zeros((N,), I.f32), lambda a, b: a if a > b else b)")
    assert len(named(kernel, "kir.reduce")) == 1
    assert not named(kernel, "scf.for")


def test_scalars_are_captured_and_flags_are_set(kir):
    kernel = kir("y[d] = I.tanh(x[d] * x[0], approximate=True) + math.sqrt(4) * float('inf')")
    assert not named(kernel, "kir.broadcast")
    flags = {op.name: op["flags"] for op in kernel.walk() if op.get("flags")}
    assert flags == {
        "scalar.mulf": ("contract",), "scalar.tanhf": ("afn",), "scalar.addf": ("contract",)
    }  # fmt: skip


def test_ops_have_their_expressions_spans(kir):
    kernel = kir("größe = x[d]; y[d] = I.exp(größe)")
    assert all(op.span for op in kernel.walk())
    assert spelled(named(kernel, "scalar.expf")[0].span) == "I.exp(größe)"


# A body, the text that the error points at, and part of its message.
MISTAKES = [
    ("y[d] = x[d] + k", "x[d] + k", "wants one dtype, got f32 and i32"),
    ("y[d] = x[d] + m[:, 0]", "x[d] + m[:, 0]", "cannot broadcast [N] and [M]"),
    ("y[d] = x[1:]", "y[d] = x[1:]", "cannot broadcast [N - 1] to [N]"),
    ("y[d] = m", "y[d] = m", "cannot broadcast [M, N] to [N]"),
    ("y[0] = k", "y[0] = k", "'y' wants f32, got i32"),
    ("x[0] = 1.0", "x[0] = 1.0", "cannot write to 'x', which is I.In"),
    ("v = x[d]\nv[0] = 1.0", "v[0] = 1.0", "tensors never change"),
    ("y = x[d]", "y = x[d]", "only rename the view"),
    ("t = I.buffer((2,), I.f32, 0); t += 1", "t += 1", "only rename the view"),
    ("t = y\nfor i in d:\n    t = t * 2", "t", "read it first, as t[...]"),
    ("y[d][0] = 1", "y[d][0] = 1", "index it once"),
    ("y[x > 0] = 1", "y[x > 0] = 1", "in place of a mask, use I.select"),
    ("v: I.f64 = x[0]", "v: I.f64 = x[0]", "'v' wants f64, got f32"),
    ("v = k + (1 if k > 0 else 0.5)", "k + (1 if k > 0 else 0.5)", "got i32 and f64"),
    ("v = k + I.select(k > 0, 1, 2**31)", "k + I.select(k > 0, 1, 2**31)", "got i32 and i64"),
    ("v = x[::2] + x[1::2]", "x[::2] + x[1::2]", "[(N + 1) // 2] and [N // 2]"),
    ("y[d] = x[min(N, 3):]", "y[d] = x[min(N, 3):]", "[N - min(N, 3)] to [N]"),
    ("v = x.astype(I.f16)", "x.astype", "write I.cast"),
    ("v = I.arg_reduce.min(x, 0)", "I.arg_reduce.min", "write I.arg_reduce.max(-x, axis)"),
    ("v = math.sqrt(x[0])", "math.sqrt(x[0])", "got f32; write I.sqrt"),
    ("v = I.reduce.sum(x, dim=0)", "I.reduce.sum(x, dim=0)", "for 'dim', write axis="),
    ("v = zip((1, 2), d)", "zip((1, 2), d)", "'zip' wants tuples, got a domain"),
    ("y[0] = x[0, 0]", "x[0, 0]", "at most 1 indices, got 2"),
    ("y[0] = x[0.5]", "x[0.5]", "an index wants integers, got 0.5"),
    ("v = k / k", "k / k", "'/' is not defined for i32"),
    ("v = x[0] % 2", "x[0] % 2", "'%' is not defined for f32"),
    ("v = k + 2**31", "k + 2**31", "2147483648 is not a value of i32"),
    ("v = k * 0.5", "k * 0.5", "0.5 is not a value of i32"),
    ("v = x[0] * 1e39", "x[0] * 1e39", "is not a value of f32"),
    ("v = I.cast(300.0, I.u8)", "I.cast(300.0, I.u8)", "outside the range of u8"),
    ("v = k << 32", "k << 32", "wants 0 to 31"),
    ("v = 1 // 0", "1 // 0", "by zero"),
    ("v = I.exp(k)", "I.exp(k)", "wants floats, got i32"),
    ("v = I.sqr(k)", "I.sqr", "did you mean 'sqrt'"),
    ("v = math.exp(x[0])", "math.exp(x[0])", "wants compile-time values"),
    ("print(k)", "print(k)", "cannot call 'print'"),
    ("v = unknown", "unknown", "'unknown' is not defined"),
    ("v = I.reduce.sum(x, axis=1)", "I.reduce.sum(x, axis=1)", "no axis 1 in a value of rank 1"),
    ("v = I.reduce.sum(x, axis=d)", "I.reduce.sum(x, axis=d)", "got a domain"),
    ("v = I.cumsum(x, 0, keep=1)", "I.cumsum(x, 0, keep=1)", "unexpected keyword argument 'keep'"),
    ("v = I.matmul(m, m)", "I.matmul(m, m)", "their extents are N and M"),
    ("v = I.reshape(x[:6], (4,))", "I.reshape(x[:6], (4,))", "cannot reshape [6] to [4]"),
    ("v = I.bitcast(k, I.f64)", "I.bitcast(k, I.f64)", "i32 has 32 bits and f64 has 64"),
    ("v = I.domain(0, 4)[2:5]", "I.domain(0, 4)[2:5]", "subregion 2:5"),
    ("v = range(N, 0, -1)", "range(N, 0, -1)", "a step must be positive, got -1"),
    ("I.atomic.load(y, 0, 'release')", "I.atomic.load(y, 0, 'release')", "relaxed, acquire"),
    ("if x[d] > 0:\n    pass", "x[d] > 0", "wants a scalar, got bool[N]"),
    ("if k:\n    pass", "k", "wants bool, got i32"),
    ("if k > 0:\n    v = 1\nw = v", "v", "only some of the paths"),
    ("v = k\nif k > 0:\n    v = x[0]\nw = v", "v", "f32 on one path and i32 on the other"),
    ("s = 0.0\nfor i in d:\n    s += x[i]", "s += x[i]", "got f64 and f32"),
    ("s = x[0]\nfor i in d:\n    s = s + x[d]", "s", "the loop carries, wants f32, got f32[N]"),
    ("for i in d:\n    v = i\nw = v", "v", "no value after the loop"),
    ("n = 0\nfor i in I.parallel(d):\n    n += 1", "n", "set in a parallel loop"),
    ("n = 0\nfor i in I.parallel(d):\n    n = 1\nw = n", "n", "set in a parallel loop"),
    ("for i in I.parallel(d):\n    break", "break", "cannot 'break'"),
    ("for i in I.parallel(d):\n    return", "return", "cannot 'return'"),
    ("for v in x:\n    pass", "x", "got a view of f32[N]"),
    ("while True:\n    pass", "while True:", "never ends"),
    ("return k", "return k", "a kernel returns nothing"),
    ("assert k > 0", "assert k > 0", "compile-time condition"),
    ("assert m.ndim == 1, 'flat'", "assert m.ndim == 1, 'flat'", "assertion failed: flat"),
    ("with x:\n    pass", "with x:", "cannot use 'with'"),
    ("a, b = x.shape", "a, b = x.shape", "wanted 2 values to unpack, got (index,)"),
    ("again(k)", "again(v)", "cannot call itself"),
    ("sometimes(k)", "if v > 0:", "only some of its paths"),
    ("I.region_fold(x, 0, writes, I.add, 0, (y,))", "view[0] = 1.0", "cannot write to memory"),
    ("I.region_fold(x, 0, I.abs, I.add, 0)", "I.region_fold(x, 0, I.abs, I.add, 0)", "the slice"),
    (
        "I.reduce(x, 0, 0, lambda a, b: k)",
        "I.reduce(x, 0, 0, lambda a, b: k)",
        "wants f32, got i32",
    ),
]


@pytest.mark.parametrize(("body", "place", "message"), MISTAKES)
def test_a_mistake_is_shown_where_it_is(kir, body, place, message):
    with pytest.raises(SourceError) as caught:
        kir(body)
    assert message in caught.value.message
    assert spelled(caught.value.span).partition("\n")[0] == place


def test_a_mistake_in_a_helper_also_shows_the_call(kir):
    with pytest.raises(SourceError, match=r"(?s)author.py:16:5: error.*author.py:22:5: note: in"):
        kir("writes(x, x)")


@pytest.mark.parametrize("name", ["scaled_matmul", "sparse_contract", "quantized_dot"])
def test_special_products_are_refused_by_name(kir, name):
    with pytest.raises(Unsupported, match=f"author.py:22:9: error: I.{name}"):
        kir(f"v = I.{name}(m, m)")
