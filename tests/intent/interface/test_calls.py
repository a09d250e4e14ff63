import array
import copy
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import product as pairs

import ml_dtypes
import numpy as np
import pytest
from call_kernels import copier, moments, no_python, pick, scale, step, variants
from numpy.lib.stride_tricks import as_strided
from probes import in_process

import treadle
import treadle.language as I
from treadle.intent.cpu.entry import Variant
from treadle.support.errors import KernelError

TARGETS = pytest.mark.parametrize("target", ["cpu", "reference"])


def numbers(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def unaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


LAYOUTS = [
    lambda x: x.copy(),
    np.asfortranarray,
    lambda x: np.repeat(x, 2, 1)[:, ::2],
    lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    lambda x: np.rec.fromarrays([np.zeros(x.shape, "u1"), x])["f1"],
    unaligned,
]


def test_layouts_take_turns_without_python():
    x = numbers(5, 37)
    calls = [(first(x), second(x * 0)) for first, second in pairs(LAYOUTS, LAYOUTS[:3])]
    calls += [(x, layout(x * 0)) for layout in LAYOUTS[3:]]
    for source, result in calls:
        scale(source, result, 2.0)
    with no_python():
        for source, result in calls:
            assert (result == x * 2).all()
            scale(source, result, 3)
            assert (result == x * 3).all()


def test_a_new_shape_compiles_nothing_and_needs_no_python():
    kernel = treadle.compile(scale)
    with variants() as compiled:
        kernel.run(numbers(1, 1), 1.0)
        with no_python():
            for shape in pairs([0, 1, 2, 67], repeat=2):
                assert np.array_equal(kernel.run(numbers(*shape), 2.0), numbers(*shape) * 2)
    assert compiled == [Variant((1, 1, None))]


def test_a_contiguous_axis_is_not_left_to_a_variant_that_ignores_it():
    kernel = treadle.compile(scale)
    with variants() as compiled:
        for x in numbers(1, 8)[:, ::2], numbers(1, 8), numbers(3, 4).T, numbers(1, 4).T:
            assert np.array_equal(kernel.run(x, 1.0), x)
    assert [variant.unit[0] for variant in compiled] == [None, 1, 0]


def test_overlaps_choose_variants_and_interleaving_is_none():
    kernel, memory = treadle.compile(scale), numbers(6, 8)
    cases = [
        (memory[:, :4], memory[:, 4:]),
        (memory[::2], memory[1::2]),
        (memory[:3], memory[3:]),
        (memory, memory),
        (memory[:, 1:], memory[:, :-1]),
    ]
    with variants() as compiled:
        for x, y in cases:
            expected = x * 2
            kernel(x, y, 2.0)
            assert np.array_equal(y, expected)
    assert [variant.overlaps for variant in compiled] == [(), ((0, 1, True),), ((0, 1, False),)]


def test_views_that_share_a_byte_are_never_taken_as_disjoint():
    from treadle.cpu.runtime.layout import Mode

    random, memory = np.random.default_rng(0), np.zeros(4096, np.uint8)
    probe = treadle.compile(scale).runner
    probe.ready(treadle.compile(scale).signature.bind([numbers(2, 2), numbers(2, 2), 1.0]))
    ask, verdicts = probe.builtin(Mode.PROBE, None), set()
    for _ in range(3000):
        shape = random.integers(1, 4, 2)
        x, y = (
            np.ndarray(shape, "f4", memory, 2000 + 2 * random.integers(12), strides)
            for strides in random.choice([-32, -16, -4, 0, 4, 6, 8, 16, 32, 48], (2, 2))
        )
        disjoint = len(ask(x, y, 1.0) or b"") <= 3 * 8
        assert not (disjoint and np.shares_memory(x, y))
        verdicts.add((disjoint, np.may_share_memory(x, y)))
    assert len(verdicts) == 3


@TARGETS
def test_broadcast_inputs_and_odd_but_distinct_outputs(target):
    y = as_strided(np.zeros(16, np.float32), (3, 2), (8, 12))
    treadle.compile(scale, target=target)(np.broadcast_to(numbers(2), (3, 2)), y, 2.0)
    assert y.tolist() == [[2, 4]] * 3


X, FROZEN = numbers(2, 3), np.broadcast_to(numbers(2, 3), (2, 3))


@TARGETS
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X.astype("f8")}, r"'x' must have the dtype float32 \(f32\), but got float64"),
        ({"x": X.astype("i4")}, "'x' must have the dtype float32 .* int32"),
        ({"x": X.astype(">f4")}, "'x' must be in this machine's byte order"),
        ({"x": X[0]}, r"'x' must have the shape \(R, C\), but got \(3,\)"),
        ({"x": X.T}, r"'y' must have the shape \(R, C\) with R = 3, as in 'x', but got \(2, 3\)"),
        ({"x": X.tolist()}, r"'x' must be an array, but got .* \(list\)"),
        ({"y": FROZEN}, "'y' is read-only"),
        ({"y": as_strided(X, (2, 3), (0, 4))}, "'y' is broadcast"),
        ({"y": as_strided(X, (2, 3), (8, 4))}, "'y' is written, but its elements overlap"),
        ({"y": as_strided(X, (2, 3), (12, 2))}, "'y' is written, but its elements overlap"),
        ({"by": "2"}, r"'by' must be a number \(f32\), but got '2'"),
        ({"by": X}, r"'by' must be a number \(f32\), but got an array"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_written(target, change, message):
    kernel, good = treadle.compile(scale, target=target), {"x": X, "y": X * 0, "by": 0.0}
    kernel(**good)
    with pytest.raises(treadle.Error, match=message):
        kernel(*{**good, "by": 2.0, **change}.values())
    assert not good["y"].any() and np.array_equal(X, numbers(2, 3))


def test_keywords():
    y = X * 0
    scale(X, by=2.0, y=y)
    assert np.array_equal(y, scale.run(by=2.0, x=X)) and np.array_equal(y, X * 2)
    for call, message in [
        (lambda: scale(X, y), r"scale takes 3 arguments \(x, y, by\), but 'by' is missing"),
        (lambda: scale(X, y, 1.0, 2.0), "but got 4"),
        (lambda: scale(X, y, 1.0, x=X), "but got 'x' twice"),
        (lambda: scale.run(X, 1.0, y=y), r"scale.run takes 2 arguments \(x, by\), but got 'y'"),
        (lambda: moments(X), "moments.run allocates the outputs"),
    ]:
        with pytest.raises(treadle.Error, match=message):
            call()


def test_constexprs_on_a_direct_call():
    @treadle.kernel
    def fill(y: I.Out[I.f32, (2,)], VALUE: I.Constexpr[float] = 1.5):
        y[I.domain(0, 2)] = I.full((2,), VALUE, I.f32)

    for _ in range(2):
        assert fill.run().tolist() == [1.5, 1.5]
        assert not np.signbit(fill.run(VALUE=0.0)).any()
        assert np.signbit(fill.run(VALUE=-0.0)).all()
    assert fill.prepare(VALUE=2.0).result().shape == (2,)


@TARGETS
def test_integer_scalars_keep_to_their_range(target):
    @treadle.kernel
    def echo(a: I.u8, b: I.u64, c: I.bool, small: I.Out[I.u8, (1,)], large: I.Out[I.u64, (1,)]):
        small[0] = I.select(c, a, 0)
        large[0] = b

    run = treadle.compile(echo, target=target).run
    for values in (255, 2**64 - 1, True), (np.uint8(7), np.int64(3), np.True_):
        assert [x.item() for x in run(*values)] == list(values[:2])
    for values in (256, 0, True), (-1, 0, True), (0, -1, True), (0, 2**64, True), (1.0, 0, True):
        with pytest.raises(treadle.Error, match="must be an integer from 0 to"):
            run(*values)
    with pytest.raises(treadle.Error, match="'c' must be a bool"):
        run(0, 0, 2)


@TARGETS
def test_constraints(target):
    kernel = treadle.compile(
        copier(I.f32, I.constraints(strides=(2,), noalias=True)), target=target
    )
    x = numbers(8)
    for _ in range(2):
        assert kernel.run(x).strides == (8,) and np.array_equal(kernel.run(x), x)
    kernel(x[::2], x[1::2])
    assert x.tolist() == [1, 1, 3, 3, 5, 5, 7, 7]
    with pytest.raises(treadle.Error, match="'y' must have the stride 2 along axis 0, but got 1"):
        kernel(x, x.copy())
    with pytest.raises(treadle.Error, match="'x' and 'y' overlap, but 'y' is declared noalias"):
        kernel(x[:4], x[::2])


class Exporter:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


def test_other_arrays_are_used_in_place(tmp_path):
    kernel, x = copier(I.f32), numbers(4)
    mapped, plain, exported = (
        np.memmap(tmp_path / "m", "f4", "w+", shape=4),
        array.array("f", x * 0),
        x * 0,
    )
    for result in mapped, plain, Exporter(exported):
        kernel(pickle.loads(pickle.dumps(x)), result)
    assert list(mapped) == list(plain) == list(exported) == [1, 2, 3, 4]
    assert copier(I.i64).run(np.arange(3, dtype=np.longlong)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(I.bool, "?"), (I.u16, "u2"), (I.index, "i8"), (I.f16, "f2"), (I.bf16, ml_dtypes.bfloat16)],
)
def test_dtypes(dtype, name):
    kernel, x = copier(dtype), np.arange(3).astype(name)
    first = kernel.run(x)
    with no_python():
        second = kernel.run(x)
    assert first.dtype == second.dtype == name and list(first) == list(second) == list(x)


@pytest.mark.parametrize("rows", [0, 3, 20_000])
def test_run_gives_aligned_outputs_of_its_own(rows):
    x = numbers(rows, 2)
    results = [moments.run(x + turn) for turn in range(12)]
    for turn, (total, top) in enumerate(results):
        assert np.array_equal(top, x[:, 1] + turn) and np.array_equal(total, (x + turn).sum(1))
        assert total.ctypes.data % 64 == 0 and total.flags.writeable and total.flags.c_contiguous
    assert step.run(numbers(2), numbers(2), 1.0) is None


def test_a_large_output_is_used_again_only_after_its_last_view():
    x = numbers(300, 300)
    scale.run(x, 1.0)
    view = scale.run(x, 2.0)[:1]
    address = view.ctypes.data
    assert scale.run(x, 3.0).ctypes.data != address and view[0, 0] == 2
    del view
    assert scale.run(x, 3.0).ctypes.data == address


def test_outputs_that_cannot_be_made():
    @treadle.kernel
    def zero(y: I.Out[I.f32, ("N",)]):
        y[I.domain(0, y.shape[0])] = 0.0

    zero(numbers(2))
    with pytest.raises(treadle.Error, match="cannot allocate 'y', because no input fixes its dim"):
        zero.run()
    for side in 1 << 24, 1 << 30:
        with pytest.raises(treadle.Error, match="no memory for 'y'"):
            scale.run(np.broadcast_to(np.float32(1), (side, side)), 1.0)


@TARGETS
def test_prepare(target):
    kernel, x, y = treadle.compile(scale, target=target), numbers(2, 3), X * 0
    own, given = kernel.prepare(x, 2.0), kernel.prepare(x, 3.0, outputs=(y,))
    assert given.result() is y and not y.any()
    x += 1
    own.launch(), given.launch()
    assert np.array_equal(own.result(), x * 2) and np.array_equal(y, x * 3)
    with pytest.raises(treadle.Error, match="the outputs of scale are y, but got 2"):
        kernel.prepare(x, 1.0, outputs=(y, y))


def test_a_fault_names_the_line_and_no_reference_leaks():
    table, good, bad = numbers(3), np.array([2], "i4"), np.array([3], "i4")
    pick.run(table, good)
    gc.collect()
    before = sys.getrefcount(table), sys.getrefcount(table.dtype)
    for _ in range(300):
        pick.run(table, good), moments.run(X)
        with pytest.raises(KernelError, match=r"found\[i\] = table"):
            pick.run(table, bad)
    gc.collect()
    after = sys.getrefcount(table), sys.getrefcount(table.dtype)
    assert after[0] == before[0] and after[1] - before[1] < 100


def test_a_compiled_kernel_can_be_collected():
    kernel = treadle.compile(scale)
    result, reference = kernel.run(X, 1.0), weakref.ref(kernel.runner)
    del kernel
    gc.collect()
    assert reference() is None and np.array_equal(result, X)


def test_first_calls_from_several_threads():
    kernel = treadle.compile(scale)

    def call(number):
        x = LAYOUTS[number % 3](numbers(number + 1, 300))
        return np.array_equal(kernel.run(x, number), x * number)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(call, range(200)))


def test_text_and_targets():
    assert "kir.kernel" in scale.ir and scale.ir == treadle.compile(scale, target="reference").ir
    assert "define" in scale.source and scale.__name__ == "scale"
    assert "aarch64" in treadle.generate(scale, target="cpu:aarch64").source
    assert pickle.loads(pickle.dumps(scale)) is scale
    for make, target in pairs([treadle.compile, treadle.generate], ["cuda", "amdgpu:gfx1201"]):
        with pytest.raises(treadle.Error, match=f"unknown target '{target}' for a Python kernel"):
            make(scale, target=target)
    with pytest.raises(treadle.Error, match=r"decorated with @treadle\.kernel, but got a function"):
        treadle.compile(numbers)


def test_a_first_call_may_have_no_input_array(monkeypatch):
    script = "from call_kernels import seven\nprint(seven.run(), seven.run())"
    assert in_process(script, 1, monkeypatch) == "[7] [7]"


def test_a_cache_hit_imports_no_compiler_and_a_fork_goes_on(monkeypatch):
    scale.run(X, 1.0)
    script = """
import os
for name in [name for name in sys.modules if name.startswith("treadle")]:
    del sys.modules[name]
from call_kernels import scale
x = np.ones((512, 512), "f4")
scale.run(x, 1.0)
if os.fork() == 0:
    print(scale.run(x, 2.0).mean(), {"treadle.intent.cpu.compiler", "treadle.codegen.emit"} & {*sys.modules})
else:
    print(os.wait()[1])
"""
    assert in_process(script, 2, monkeypatch) == "2.0 set()\n0"


def test_a_compiled_kernel_is_copied_and_pickled():
    compiled, x = treadle.compile(scale), np.ones((3, 2), np.float32)
    for other in copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled)):
        call = other.prepare(x.T, 2.0)
        call.launch()
        assert (call.result() == 2).all()
