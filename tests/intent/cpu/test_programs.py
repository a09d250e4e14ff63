"""What the compiler makes of a kernel, and the paths that only some sizes or values take."""

import numpy as np
import pytest
from guard_pages import fenced

import treadle
import treadle.language as I
from examples.attention import causal_attention, flash_attention
from examples.pointwise import adamw, swiglu
from examples.products import matmul, matmul_bias_relu, matmul_int8
from examples.rows import layer_norm, softmax
from treadle.codegen.target import target_named
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.compiler import construct
from treadle.intent.cpu.entry import Variant
from treadle.intent.frontend import translate

rng = np.random.default_rng(0)


def program_of(kernel, target="cpu:x86-64-v3", overlaps=()):
    op = translate(kernel.definition, {})
    unit = tuple(len(each.shape) - 1 if each.shape else None for each in op["parameters"])
    return construct(op, Variant(unit, overlaps), target_named(target), {})


def count(program, kind):
    return sum(op.kind is kind for op in program.walk())


def whole(*shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


@treadle.kernel
def step(x: I.InOut[I.f32, ("N",)], y: I.InOut[I.f32, ("N",)]):
    old = x[:]
    x[:] = y[:] * 2.0
    y[:] = old + x[:]


@pytest.mark.parametrize("kernel", [swiglu, adamw, step, matmul_bias_relu])
def test_pointwise_work_needs_no_buffer(kernel):
    assert count(program_of(kernel), cpu.BUFFER) == 0


def test_only_a_true_overlap_costs_a_snapshot():
    assert count(program_of(swiglu, overlaps=((0, 2, True),)), cpu.BUFFER) == 0
    assert count(program_of(swiglu, overlaps=((0, 2, False),)), cpu.BUFFER) == 1


def test_softmax_sums_while_it_exponentiates():
    program = program_of(softmax)
    assert (count(program, cpu.REDUCE), count(program, cpu.MAP)) == (2, 1)


@pytest.mark.parametrize("kernel", [softmax, layer_norm, flash_attention, causal_attention])
def test_one_set_of_tasks_holds_every_buffer(kernel):
    (tasks,) = (op for op in program_of(kernel).walk() if op.kind is cpu.TASKS)
    assert count(tasks, cpu.BUFFER) == count(program_of(kernel), cpu.BUFFER) > 0


def test_a_mask_of_positions_skips_products():
    (test,) = (op for op in program_of(causal_attention).walk() if op.kind is cpu.HOLDS)
    assert len(test["extents"]) == 2


def test_skipped_keys_still_spread_a_nan():
    q, k, v = (rng.random((1, 400, 8), np.float32) for _ in range(3))
    v[0, 399, 3] = np.nan  # Its weight is 0 for the first query, and 0 * NaN is NaN.
    found = causal_attention.run(q, k, v, 1.0)
    assert np.isnan(found[0, 0]).tolist() == [at == 3 for at in range(8)]


@pytest.mark.parametrize("target", ["cpu:x86-64-v2", "cpu:x86-64-v4", "cpu:aarch64"])
def test_other_vector_units_compile(target):
    for kernel in (softmax, matmul_int8):
        assert "ret" in treadle.generate(kernel, target=target).assembly


@pytest.mark.parametrize("size", [(1601, 5, 19), (7, 1100, 35), (13, 3, 1111), (12, 520, 9)])
def test_products_past_each_block(size):
    m, k, n = size
    a, b = whole(m, k), whole(k, n)
    for right in (b, np.asfortranarray(b)):
        np.testing.assert_array_equal(matmul.run(a, right), a @ b)
    np.testing.assert_array_equal(matmul_int8.run(a.astype(np.int8), b.astype(np.int8)), a @ b)


@treadle.kernel
def extremes(x: I.In[I.f32, ("R", "C")], top: I.Out[I.f32, ("R",)], least: I.Out[I.f32, ("R",)]):
    top[:] = I.reduce.max(x[:, :], axis=1)
    least[:] = I.reduce.min(x[:, :], axis=1)


def test_extremes_order_zeros_and_let_any_nan_win():
    pairs = [
        (-0.0, 0.0),
        (-2, -1),
        (-1, 2),
        (np.inf, -np.inf),
        (1, np.nan),
        (1, -np.nan),
        (-1, -np.nan),
    ]
    top, least = extremes.run(np.repeat(np.array(pairs, np.float32), 20, axis=1))
    assert list(map(str, top)) == ["0.0", "-1.0", "2.0", "inf", "nan", "nan", "nan"]
    assert list(map(str, least)) == ["-0.0", "-2.0", "-1.0", "-inf", "nan", "nan", "nan"]


@treadle.kernel
def doubled(x: I.In[I.f32, ("R", "C")], y: I.Out[I.f32, ("R", "C")]):
    y[:, :] = x[:, :] * 2.0


@pytest.mark.parametrize("shift", [0, 1])
def test_an_output_that_bypasses_the_caches_at_any_alignment(shift):
    x = np.broadcast_to(whole(1, 4099), (1100, 4099))
    y = np.zeros(x.size + 1, np.float32)[shift : x.size + shift].reshape(x.shape)
    doubled(x, y)
    np.testing.assert_array_equal(y, 2 * x)


def test_rows_run_as_one_only_where_they_touch():
    x, y = whole(50, 3), np.zeros((50, 4), np.float32)
    doubled(x, y[:, :3])
    np.testing.assert_array_equal(y, np.pad(2 * x, ((0, 0), (0, 1))))
    np.testing.assert_array_equal(doubled.run(x), 2 * x)


@treadle.kernel
def segment_softmax(ends: I.In[I.i64, ("G",)], x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("N",)]):
    for g in I.parallel(I.domain(1, ends.shape[0])):
        part = I.domain(0, x.shape[0])[I.cast(ends[g - 1], I.index) : I.cast(ends[g], I.index)]
        weights = I.exp(x[part])
        y[part] = weights / I.reduce.sum(weights, axis=0)


def test_buffers_grow_to_sizes_that_were_loaded():
    ends, x = np.array([0, 1, 1, 40, 43, 5000, 70000]), rng.random(70000, np.float32)
    parts = np.split(np.exp(x, dtype=float), ends[1:-1])
    expected = np.concatenate([part / part.sum() for part in parts])
    np.testing.assert_allclose(segment_softmax.run(ends, x), expected, rtol=1e-5)


@treadle.kernel
def crossed(x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ()]):
    table = I.exp(x[:][:, None] * x[:][None, :])
    y[()] = I.reduce.sum(table * I.transpose(table), axis=(0, 1))


def test_a_buffer_too_large_for_any_memory_is_an_error():
    with pytest.raises(treadle.Error, match="memory"):
        crossed.run(np.broadcast_to(np.float32(0), 2**32))


@treadle.kernel
def distances(a: I.In[I.f32, ("M", "K")], b: I.In[I.f32, ("N", "K")], y: I.Out[I.f32, ("M", "N")]):
    apart = a[:, :][:, None, :] - b[:, :][None, :, :]
    y[:, :] = I.reduce.sum(apart * apart, axis=2)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 40, 5), (40, 3, 5), (37, 71, 19), (9, 17, 300)])
def test_pairwise_distances_with_and_without_a_turned_copy(m, n, k):
    a, b = whole(m, k), whole(n, k)
    assert count(program_of(distances), cpu.REDUCE) == 2
    np.testing.assert_array_equal(distances.run(a, b), ((a[:, None] - b) ** 2).sum(2))


@treadle.kernel
def pull(p: I.In[I.f32, ("N", 2)], y: I.Out[I.f32, ("N", 2)]):
    for i in I.parallel(I.domain(0, p.shape[0])):
        for axis in range(2):
            y[i, axis] = I.reduce.sum(I.abs(p[:, 0] - p[i, 0]) * p[:, axis], axis=0)


@pytest.mark.parametrize("n", [0, 3, 101])
def test_points_stored_by_rows(n):
    p = whole(n, 2)
    np.testing.assert_array_equal(pull.run(p), abs(p[:, None, 0] - p[:, 0]) @ p)


@treadle.kernel
def spelled_out(
    a: I.In[I.f32, ("M", "K")], b: I.In[I.f32, ("K", "N")], y: I.Out[I.f32, ("N", "M")]
):
    terms = I.transpose(a[:, :])[None, :, :] * I.transpose(b[:, :])[:, :, None]
    y[:, :] = I.reduce.sum(terms, axis=1)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (5, 3, 0), (37, 71, 19)])
def test_a_sum_of_broadcast_factors_is_a_product(m, n, k):
    a, b = whole(m, k), whole(k, n)
    assert count(program_of(spelled_out), cpu.PRODUCT) == 1
    np.testing.assert_array_equal(spelled_out.run(a, b), (a @ b).T)


@treadle.kernel
def looked_up(table: I.In[I.f32, ("V", "D")], at: I.In[I.i32, ("N",)], y: I.Out[I.f32, ("N", "D")]):
    y[:, :] = table[I.cast(at[:], I.index), :]


@pytest.mark.parametrize("n", [1, 17, 1024])
def test_fetching_named_rows_early_reads_no_index_past_the_last(n):
    table, at = whole(50, 70), fenced(n, np.int32)
    at[:] = rng.integers(0, 50, n)
    assert count(program_of(looked_up), cpu.PREFETCH) == 1
    np.testing.assert_array_equal(looked_up.run(table, at), table[at])
