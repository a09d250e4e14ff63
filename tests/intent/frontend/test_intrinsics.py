"""The values of the intrinsics, against NumPy, mpmath and published vectors."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle
import treadle.language as I

rng = np.random.default_rng(0)
NUMPY = {
    I.bool: "?", I.i8: "i1", I.u8: "u1", I.i32: "i4", I.u32: "u4", I.index: "i8", I.u64: "u8",
    I.f16: "f2", I.f32: "f4", I.f64: "f8",
}  # fmt: skip


def mapped(function, dtype):
    @treadle.kernel
    def each(x: I.In[dtype, ("N",)], y: I.Out[dtype, ("N",)]):
        y[:] = function(x[:])

    return each.run


@pytest.mark.parametrize("source", NUMPY)
def test_casts_keep_values_and_signs(source):
    targets = tuple(NUMPY)

    @treadle.kernel
    def convert(x: I.In[source, ("N",)], y: I.Out[I.f64, (len(targets), "N")]):
        for at, target in enumerate(targets):
            y[at] = I.cast(I.cast(x, target), I.f64)

    numbers = [0, 1, 2.75, 100] if source.family == "float" else [0, 1, -1, -128, 200, 2**31 + 5]
    x = np.array(numbers).astype(NUMPY[source])
    with np.errstate(over="ignore"):
        assert_array_equal(convert.run(x), [x.astype(NUMPY[t]).astype("f8") for t in targets])


def test_unsigned_operators_and_bitcasts():
    @treadle.kernel
    def mix(x: I.In[I.u32, ("N",)], y: I.Out[I.u32, (8, "N")]):
        v = x[:]
        rows = v // 7, v % 7, v >> 3, I.maximum(v, 5), I.cast(v > 5, I.u32), ~v, v**3
        for at, row in enumerate((*rows, I.bitcast(-I.bitcast(v, I.f32), I.u32))):
            y[at] = row

    v = np.uint32([0, 4, 2**31, 2**31 + 12345])
    wanted = [v // 7, v % 7, v >> 3, np.maximum(v, 5), v > 5, ~v, v**3, v ^ np.uint32(2**31)]
    assert_array_equal(mix.run(v), wanted)


def test_only_the_chosen_operation_flushes():
    @treadle.kernel
    def tiny(x: I.In[I.f32, (2,)], y: I.Out[I.f32, (4, 2)]):
        y[0] = I.exp2(x, approximate=True)
        y[1] = I.exp2(x, approximate=True, flush_to_zero=True)
        y[2] = I.fdiv(y[0], 0.25, approximate=True, flush_to_zero=True)
        y[3] = I.cast(I.select(x > 0, 0.1, -1.0), I.f32)

    wanted = np.float32([[2.0**-127, 8], [0, 8], [0, 32], [-1, 0.1]])
    assert_allclose(tiny.run(np.float32([-127, 3])), wanted, rtol=3e-7)


def ulps(got, x, function, floor=0.0):
    with mpmath.workprec(120):
        exact = [function(mpmath.mpf(float(item))) for item in x]
        units = np.spacing(np.array([max(abs(e), floor) for e in exact], got.dtype))
        triples = zip(got.tolist(), exact, units.tolist(), strict=True)
        return max(float(abs(g - e) / unit) for g, e, unit in triples)


@pytest.mark.parametrize(("dtype", "largest", "bound"), [(I.f32, 91.9, 1), (I.f64, 713.9, 6)])
def test_i0(dtype, largest, bound):
    run = mapped(I.i0, dtype)
    x = np.r_[rng.uniform(-30, 30, 1200), rng.uniform(30, largest, 300), largest, 1e-30, 10, 20]
    x = x.astype(NUMPY[dtype])
    assert ulps(run(x), x, lambda v: mpmath.besseli(0, v)) <= bound
    edges = np.array([0, -0.0, np.inf, -np.inf, 715, 1e30, np.nan], x.dtype)
    assert_array_equal(run(edges), [1, 1, *[np.inf] * 4, np.nan])


@pytest.mark.parametrize(("dtype", "bound"), [(I.f32, 1), (I.f64, 8)])
def test_lgamma(dtype, bound):
    def exact(v):
        return mpmath.loggamma(v).real

    run, kind = mapped(I.lgamma, dtype), NUMPY[dtype]
    near = np.add.outer([1, 2], [1e-6, -1e-6, 1e-3, -1e-3]).ravel()
    x = np.r_[rng.uniform(0, 12, 1200), 10 ** rng.uniform(-44, 35, 300), near].astype(kind)
    assert ulps(run(x), x, exact) <= bound
    x = -np.r_[rng.uniform(0, 30, 500), 10 ** rng.uniform(-44, 0, 100)].astype(kind)
    assert ulps(run(x), x, exact, floor=8.0) <= bound
    edges = run(np.array([1, 2, 0, -0.0, -1, -1e30, np.inf, -np.inf, np.nan], kind))
    assert_array_equal(edges, [0, 0, *[np.inf] * 6, np.nan])
    assert not np.signbit(edges[:2]).any()


def test_philox():
    @treadle.kernel
    def draw(n: I.In[I.u64, (4,)], y: I.Out[I.u32, (4,)], u: I.Out[I.f32, (4,)], seed: I.u64):
        y[:], u[:] = I.random.bits(seed, n), I.random.uniform(seed, n)

    def block(seed, number):
        (k1, k0), (c1, c0), c2, c3 = divmod(seed, 2**32), divmod(number, 2**32), 0, 0
        for _ in range(10):
            (h0, l0), (h1, l1) = divmod(0xD2511F53 * c0, 2**32), divmod(0xCD9E8D57 * c2, 2**32)
            c0, c1, c2, c3 = h1 ^ c1 ^ k0, l1, h0 ^ c3 ^ k1, l0
            k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
        return [c0, c1, c2, c3]

    assert block(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's vector.
    for seed, number in [(0, 0), (2**64 - 3, 2**61 + 5)]:
        bits, uniform = draw.run(np.arange(4, dtype="u8") + 4 * number, seed)
        assert bits.tolist() == block(seed, number)
        assert_array_equal(uniform, (bits >> 8) * 2.0**-24)


def test_arg_max_takes_the_first_nan_or_the_first_greatest():
    @treadle.kernel
    def best(x: I.In[I.f32, ("R", "C")], v: I.Out[I.f32, ("R",)], at: I.Out[I.index, ("R",)]):
        v[:], at[:] = I.arg_reduce.max(x, axis=-1)

    x = np.float32([*itertools.product([np.nan, np.inf, -np.inf, 3], repeat=4)])
    values, positions = best.run(x)
    assert_array_equal(values, x.max(1))
    assert_array_equal(positions, x.argmax(1))


def test_named_reductions_and_scans():
    @treadle.kernel
    def every(x: I.In[I.u8, ("R", "C")], y: I.Out[I.u32, (5, "R")], z: I.Out[I.u32, ("R", "C")]):
        results = (
            I.reduce.sum(x, axis=1),
            I.reduce.min(x, axis=1),
            I.reduce.max(x, axis=1, identity=200),
            I.reduce.all(x > 20, axis=1),
            I.reduce.any(x == 255, axis=(0, 1)),
        )
        for at, result in enumerate(results):
            y[at] = I.cast(result, I.u32)
        z[...] = I.cumsum(x, axis=1, inclusive=False, reverse=True) + I.cummax(
            x, 0, acc_dtype=I.u32
        )

    x = rng.integers(0, 255, (4, 5), np.uint8)
    y, z = every.run(x)
    assert_array_equal(y, [x.sum(1), x.min(1), x.max(1, initial=200), (x > 20).all(1), [0] * 4])
    assert_array_equal(z, x[:, ::-1].cumsum(1)[:, ::-1] - x + np.maximum.accumulate(x))
    assert every.run(x[:, :0])[0][:, 0].tolist() == [0, 255, 200, 1, 0]


@treadle.fn
def compose(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


@treadle.fn
def product(a, b):
    return I.matmul(a, b, acc_dtype=I.i32)


def test_generic_scans_and_reductions_with_any_combine():
    @treadle.kernel
    def chain(
        m: I.In[I.i32, ("N", 2, 2)],
        recurrence: I.Out[I.i32, ("N",)],
        prefixes: I.Out[I.i32, ("N", 2, 2)],
        total: I.Out[I.i32, (2, 2)],
    ):
        recurrence[:] = I.scan((m[:, 0, 0], m[:, 0, 1]), 0, (1, 0), compose)[1]
        at = I.indices(I.domain(0, 2))
        eye = I.cast(at[:, None] == at, I.i32)
        prefixes[...] = I.scan(m, 0, eye, product, inclusive=False, reverse=True)
        total[...] = I.reduce(m, 0, 0, lambda a, b, unit: a + product(b, unit), (eye,))

    m = rng.integers(-3, 4, (5, 2, 2), np.int32)
    recurrence, prefixes, total = chain.run(m)
    steps = itertools.accumulate(m[:, 0], lambda h, step: h * step[0] + step[1], initial=0)
    assert recurrence.tolist() == [*steps][1:]
    products = [*itertools.accumulate(m[::-1], np.matmul, initial=np.eye(2))]
    assert_array_equal(prefixes, products[-2::-1])
    assert_array_equal(total, m.sum(0))


def test_region_fold_and_region_scan():
    @treadle.kernel
    def regions(x: I.In[I.i32, ("N",)], y: I.Out[I.i32, ("N",)], z: I.Out[I.i32, (2,)]):
        at = I.indices(I.domain(0, len(x)))
        z[0] = I.region_fold(
            at, 0, lambda i, v: I.dot(v[i], I.cast(i, I.i32)), I.add, 0, operands=(x[:],)
        )
        y[:], z[1] = I.region_scan(
            x,
            axis=0,
            summarize=lambda part: I.reduce.sum(part, 0),
            combine=I.add,
            identity=0,
            initial_state=10,
            apply=I.add,
            emit=lambda part, state: I.cumsum(part, 0) + state,
        )

    x = rng.integers(-9, 9, 1000, np.int32)
    y, z = regions.run(x)
    assert_array_equal(y, x.cumsum() + 10)
    assert z.tolist() == [x @ np.arange(1000), x.sum() + 10]


def test_named_products_broadcast_and_transpose():
    @treadle.kernel
    def products(
        a: I.In[I.u8, (2, 1, "K", 3)],
        b: I.In[I.u8, (4, 5, "K")],
        both: I.Out[I.u32, (2, 4, 3, 5)],
        left: I.Out[I.f32, (2, 5, 3)],
        right: I.Out[I.u32, (4, 5)],
        square: I.Out[I.u8, ("K", "K")],
    ):
        both[...] = I.matmul(a, b, transpose_lhs=True, transpose_rhs=True)
        left[...] = I.matvec(a, b[0], acc_dtype=I.f32, transpose=True)
        right[...] = I.vecmat(b[1, 1], b, acc_dtype=I.u32, transpose=True)
        square[...] = I.outer(b[0, 0], b[0, 1])

    a, b = rng.integers(0, 256, (2, 1, 7, 3), np.uint8), rng.integers(0, 256, (4, 5, 7), np.uint8)
    both, left, right, square = products.run(a, b)
    assert_array_equal(square, np.outer(b[0, 0], b[0, 1]))
    a, b = a.astype(int), b.astype(int)
    assert_array_equal(both, a.mT @ b.mT)
    assert_array_equal(left, np.einsum("akm,bk->abm", a[:, 0], b[0]))
    assert_array_equal(right, b @ b[1, 1])


def test_indexing_and_rearranging():
    @treadle.kernel
    def views(
        x: I.In[I.i32, (3, "N", 4)],
        at: I.In[I.u8, (2,)],
        paired: I.Out[I.i32, (3, 2, 2)],
        woven: I.Out[I.i32, ("M", 3)],
        shifted: I.Out[I.i32, ("N",)],
    ):
        paired[...] = x[:, at[:, None], 3 - I.indices(I.domain(0, 2))]
        woven[...] = 0
        flat = I.reshape(I.join(x[..., 0], x[..., -1]), (3, -1))
        woven[0 : 2 * x.shape[1]] = I.transpose(flat)
        i = I.indices(I.domain(0, len(shifted))) - 1
        shifted[:] = I.gather(x, (1, i, 2), valid=i >= 0, fill=-1)

    x, at = rng.integers(0, 99, (3, 5, 4), np.int32), np.uint8([4, 1])
    outputs = [np.empty(shape, np.int32) for shape in ((3, 2, 2), (10, 3), 5)]
    views(x, at, *outputs)
    assert_array_equal(outputs[0], x[:, at[:, None], [3, 2]])
    assert_array_equal(outputs[1], x[..., ::3].reshape(3, -1).T)
    assert_array_equal(outputs[2], [-1, *x[1, :-1, 2]])


def test_buffers_scatters_atomics_and_histograms():
    @treadle.kernel
    def count(x: I.In[I.i32, ("N",)], y: I.Out[I.i32, (5, 4)]):
        tally = I.buffer((4,), I.i32, init=0)
        I.scatter_reduce(tally, x, 1, I.add)
        y[...] = 0
        y[0], y[1] = tally, I.histogram(x, 4, valid=x != 2)
        for i in I.parallel(range(len(x))):
            I.assume_in_bounds(x[i], y, axis=1)
            I.atomic.max(y, (2, x[i]), I.cast(i, I.i32))
            if I.atomic.compare_exchange(y, (3, x[i]), 0, 1, order="acq_rel").success:
                I.atomic.add(y, (4, x[i]), 5)

    y = count.run(np.int32([2, 0, 2, 3, 2]))
    assert y.tolist() == [[1, 0, 3, 1], [1, 0, 0, 1], [1, 0, 4, 3], [1, 0, 1, 1], [5, 0, 5, 5]]


def test_ragged_groups_are_checked():
    @treadle.kernel
    def bags(ends: I.In[I.i32, (4,)], ids: I.In[I.i32, ("T",)], y: I.Out[I.i32, (3,)]):
        groups = I.ragged(I.domain(0, 3), I.domain(0, len(ids)), ends, indices=ids)
        for g in I.parallel(groups.outer):
            y[g] = I.reduce.sum(I.members(groups[g]), axis=0)

    ids = np.int32([1, 10, 100])
    assert bags.run(np.int32([0, 2, 2, 3]), ids).tolist() == [11, 0, 100]
    with pytest.raises(treadle.Error, match=r"subregion 2:1 does not lie in order within .* 0:3"):
        bags.run(np.int32([0, 2, 1, 3]), ids)


def test_steps_and_reshapes_are_checked():
    @treadle.kernel
    def sizes(x: I.In[I.i32, ("N",)], y: I.Out[I.i32, (2,)], step: I.index):
        y[:] = I.reduce.sum(I.reshape(x, (-1, 2)), axis=0) + I.reduce.sum(x[::step], axis=0)

    x = np.arange(1, 7, dtype=np.int32)
    assert sizes.run(x, 4).tolist() == [15, 18]
    assert sizes.run(x, 2**63 - 1).tolist() == [10, 13]
    with pytest.raises(treadle.Error, match="step must be positive, got 0"):
        sizes.run(x, 0)
    with pytest.raises(treadle.Error, match="cannot reshape 5 elements"):
        sizes.run(x[:5], 1)
