"""Accesses, atomics and permutations."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from guard_pages import fenced
from waveform import DTYPES, HOST, PLAIN, Body, Compiled, assert_same, shaped

from treadle.loom.types import BF16, BUFFER, F16, F32, F64, I1, I8, I16, I32, I64, vector

SHAPES = [(I1, 9), (I8, 1), (I8, 70), (F16, 32), (F32, 1), (F32, 3), (F32, 32), (F64, 13)]


@pytest.mark.parametrize("target", [HOST, PLAIN], ids=["host", "plain"])
@pytest.mark.parametrize(("type", "length"), SHAPES, ids=str)
def test_masked_lanes_touch_no_memory(type, length, target):
    body = Body(*[BUFFER] * 4)
    masks, source, loaded, stored = body.args
    mask = body.load(shaped(length, I1), masks)
    value = body.load(shaped(length, type), source, mask=mask)
    body.store(value, loaded)
    body.store(value, stored, mask=mask)
    program = Compiled(body.function(), target=target)
    for count, step in (length, 1), (length, 3), (length - 1, 1), (0, 1):
        mask = np.zeros(length, bool)
        mask[:count:step] = True
        source, stored = fenced(count, DTYPES[type]), fenced(count, DTYPES[type])
        source[:], stored[:] = np.arange(count) % 5, 7
        loaded, expected = np.ones(length, DTYPES[type]), np.where(mask[:count], source, stored)
        program(mask, source, loaded, stored)
        assert_same(loaded, np.pad(source * mask[:count], (0, length - count)))
        assert_same(stored, expected)


def test_a_load_keeps_its_mask_when_its_user_has_the_same():
    type, body = vector(16, F32), Body(*[BUFFER] * 4)
    masks, source, others, out = body.args
    mask, zero = body.load(vector(16, I1), masks), body.op("vector.constant", [type], value=0.0)
    a, b = (body.load(type, others, 64 * row) for row in (0, 1))
    value = body.apply("vector.fmaf", [type], a, body.load(type, source, mask=mask), b)
    value = body.apply("vector.select", [type], mask, value, zero)
    for divisor in a, b:
        value = body.apply("vector.divf", [type], value, divisor)
    body.store(value, out)
    source, out = fenced(3, np.float32), np.zeros(16, np.float32)
    source[:] = 9
    Compiled(body.function())(np.arange(16) < 3, source, np.full(32, 2, np.float32), out)
    assert out.tolist() == [5] * 3 + [0] * 13


@pytest.mark.parametrize("bits", [0x7FFFFFFF, 0x0F0F0F0F])
@pytest.mark.parametrize("kept", [0, 1])
def test_a_blend_of_loaded_bits_under_a_mask(kept, bits):
    type, body = vector(32, I32), Body(*[BUFFER] * 3)
    masks, words, out = body.args
    sources = [body.load(type, words, 128 * row) for row in (0, 1)]
    fields = [body.op("vector.constant", [type], value=x) for x in (bits, ~bits)]
    parts = [body.apply("vector.andi", [type], *pair) for pair in zip(sources, fields, strict=True)]
    blend, mask = body.apply("vector.ori", [type], *parts), body.load(vector(32, I1), masks)
    body.store(body.apply("vector.select", [type], mask, blend, sources[kept]), out)
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 32), np.int32)
    mask, out = np.arange(32) % 3 > 0, np.zeros(32, np.int32)
    Compiled(body.function())(mask, words, out)
    assert_same(out, np.where(mask, words[0] & bits | words[1] & ~bits, words[kept]))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("type", "length"), SHAPES, ids=str)
def test_gather_and_ordered_scatter(type, length, masked):
    body = Body(*[BUFFER] * 5)
    masks, places, table, gathered, scattered = body.args
    fields = {"offsets": body.load(vector(length, I64), places)}
    fields["mask"] = body.load(vector(length, I1), masks) if masked else None
    value = body.load(vector(length, type), table)
    body.store(body.op("wave.gather", [value.type], buffer=table, **fields), gathered)
    body.op("wave.scatter", value=value, buffer=scattered, **fields)
    random = np.random.default_rng(length)
    mask = random.random(length) < (0.6 if masked else 1)
    indices = random.integers(0, length, length)
    table = random.integers(0, 2 if type is I1 else 99, length).astype(DTYPES[type])
    gathered, scattered, expected = (np.ones_like(table) for _ in range(3))
    places = np.where(mask, indices * type.bytes, 1 << 60)
    Compiled(body.function())(mask, places, table, gathered, scattered)
    assert_same(gathered, table[indices] * mask)
    for lane in np.flatnonzero(mask):
        expected[indices[lane]] = table[lane]
    assert_same(scattered, expected)


def atomic(body, kind, value, buffer, **fields):
    fields |= {"value": value, "buffer": buffer, "offset": body.number(0), "kind": kind}
    return body.op("wave.atomic", [value.type], ordering="acq_rel", **fields)


@pytest.mark.parametrize(
    ("kind", "type", "old", "value", "new"),
    [
        ("addi", I8, 127, 1, -128),
        ("subi", I64, 1, 3, -2),
        ("minui", I16, -1, 3, 3),
        ("minsi", I32, -1, 3, -1),
        ("addi", I1, 1, 1, 0),
        ("minsi", I1, 0, 1, 1),
        ("xchgf", F32, 1.5, 2.5, 2.5),
        ("load", F64, 1.5, 2.5, 1.5),
        ("addf", BF16, 256, 3, 260),
        ("addf", F32, math.nan, 1, math.nan),
        ("minnumf", F16, math.nan, 2, 2),
        ("maxnumf", F32, 2, math.nan, 2),
        ("maximumf", F64, 2, math.nan, math.nan),
        ("minimumf", F32, 0.0, -0.0, -0.0),
        ("cmpxchg", F32, 0.0, 5, 5),
        ("cmpxchg", F32, -0.0, 5, -0.0),
    ],
    ids=str,
)
def test_atomics(kind, type, old, value, new):
    body = Body(BUFFER)
    expected = body.number(0, type) if kind == "cmpxchg" else None
    found = atomic(body, kind, body.number(value, type), body.args[0], expected=expected)
    body.store(found, body.args[0], type.bytes)
    cells = np.array([old, 0], DTYPES[type])
    Compiled(body.function())(cells)
    assert_same(cells, [new, old])


def test_float_additions_from_two_threads_are_all_kept():
    body, trip = Body(BUFFER), Body(I64)
    atomic(trip, "addf", trip.number(1, F32), body.args[0])
    lower, upper, step = (body.number(n) for n in (0, 200_000, 1))
    body.op("scf.for", [], [trip.yields()], lower_bound=lower, upper_bound=upper, step=step)
    total = np.zeros(1, np.float32)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Compiled(body.function()), [total, total]))
    assert total == [400_000]


@pytest.mark.parametrize("seed", range(12))
def test_permutations_of_mixed_inputs(seed):
    random = np.random.default_rng(seed)
    lengths = random.choice([1, 1, 2, 3, 8, 17], seed + 1).tolist()
    total = sum(lengths)
    picks = [range(total), [total - 1], random.integers(0, total, 21).tolist()]
    body = Body(BUFFER, BUFFER)
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    inputs = [
        body.load(shaped(length, I32), body.args[0], 4 * start)
        for length, start in zip(lengths, starts, strict=True)
    ]
    expected = []
    for indices in picks:
        type = shaped(len(indices), I32)
        value = body.op("wave.permute", [type], inputs=inputs, indices=tuple(indices))
        body.store(value, body.args[1], 4 * len(expected))
        expected += indices
    actual = np.zeros(len(expected), np.int32)
    Compiled(body.function())(np.arange(total, dtype=np.int32), actual)
    assert actual.tolist() == expected


def test_constants_picks_and_addresses():
    body = Body(BUFFER, I64)
    output, position = body.args
    mask = body.op("wave.constant", [vector(3, I1)], values=(True, False, True))
    halves = body.op("wave.constant", [vector(4, F16)], values=(1.0, -2.0, 0.1, 1e9))
    table = body.op("wave.data", [BUFFER], contents=bytes([1, 0, 34, 92, 0, 0, 0, 0]))
    output = body.apply("wave.pointer", [BUFFER], body.apply("wave.address", [I64], output))
    body.op("wave.prefetch", buffer=output, offset=body.number(1 << 50), intent="read")
    body.op("buffer.fence", scope="device", ordering="seq_cst")
    body.store(body.apply("wave.bits", [I64], mask), output)
    body.store(body.load(I64, table), output, 8)
    body.store(body.apply("vector.bitcast", [I64], halves), output, 16)
    body.store(body.apply("wave.pick", [I1], mask, position), output, 24)
    actual = np.zeros(4, np.int64)
    Compiled(body.function())(actual, 2)
    assert actual[[0, 1, 3]].tolist() == [5, 0x5C220001, 1]
    assert_same(actual[2:3].view(np.float16), np.float16([1, -2, 0.1, math.inf]))
