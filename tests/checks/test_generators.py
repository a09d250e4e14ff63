from itertools import islice

import numpy as np
import pytest

from treadle import Error
from treadle.checks import generators, tensors
from treadle.checks.xoroshiro import draw
from treadle.loom.numbers import dtype_of
from treadle.loom.types import BF16, F16, F32, F64, I1, I8, I32, I64

MASK = 2**64 - 1


def rotated(word, amount):
    return (word << amount | word >> (64 - amount)) & MASK


def splitmix(seed):
    while True:
        seed = (seed + 0x9E3779B97F4A7C15) & MASK
        word = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9 & MASK
        word = (word ^ word >> 27) * 0x94D049BB133111EB & MASK
        yield word ^ word >> 31


def stream(first, second):
    while True:
        yield rotated(first * 5 & MASK, 7) * 9 & MASK
        second ^= first
        first = rotated(first, 24) ^ second ^ (second << 16 & MASK)
        second = rotated(second, 37)


def draws(seed, count):
    return list(islice(stream(*islice(splitmix(seed), 2)), count))


def made(generator, element, count, *arguments):
    out = tensors.allocate([count], dtype_of(element))
    generator(out, element, *arguments)
    return out


def test_the_plain_generator_gives_the_published_vectors():
    assert next(splitmix(0)) == 0xE220A8397B1DCDAF
    assert list(islice(stream(1, 2), 3)) == [5760, 97769243520, 9706862127477703552]


@pytest.mark.parametrize("count", [0, 1, 2, 31, 127, 129, 1000, 4097, 65536, 700_001])
@pytest.mark.parametrize("seed", [0, -7])
def test_runs_side_by_side_are_one_stream(seed, count):
    out = np.empty(count, np.uint64)
    draw(seed, out, lambda words: words)
    assert out.tolist() == draws(seed, count)


@pytest.mark.parametrize(
    ("element", "lower", "upper"),
    [
        (I8, -128, 127),
        (I8, -3, 3),
        (I32, 5, 5),
        (I1, 0, 1),
        (I64, -(2**63), 2**63 - 1),
        (I64, -9, 2**63 - 1),
    ],
)
def test_uniform_integers_include_both_ends(element, lower, upper):
    wanted = [lower + word % (upper - lower + 1) for word in draws(3, 500)]
    assert made(generators.uniform, element, 500, 3, lower, upper).tolist() == wanted


@pytest.mark.parametrize("element", [F64, F32, F16, BF16])
def test_uniform_floats_are_narrowed_through_f32(element):
    wanted = np.array([-1.5 + (word >> 11) * 2.0**-53 * 3.6 for word in draws(11, 20_000)])
    if element is not F64:
        wanted = wanted.astype(np.float32).astype(dtype_of(element))
    assert made(generators.uniform, element, 20_000, 11, -1.5, 2.1).tobytes() == wanted.tobytes()


@pytest.mark.parametrize("period", [None, 1, 7, 40_000, 10**12])
def test_iota_spans_chunks_and_periods(period):
    counts = np.arange(100_003) % (period or 2**62)
    assert np.array_equal(made(generators.iota, I32, 100_003, 9, -3, period), 9 - 3 * counts)
    wanted = (0.5 + counts * 0.1).astype(np.float32)
    assert np.array_equal(made(generators.iota, F32, 100_003, 0.5, 0.1, period), wanted)


def test_integer_iota_reaches_the_ends_of_its_type_and_does_not_wrap():
    assert made(generators.iota, I8, 256, -128, 1, None)[-1] == 127
    assert made(generators.iota, I64, 3, -(2**63), 2**63 - 1, None).tolist() == [
        -(2**63),
        -1,
        2**63 - 2,
    ]
    with pytest.raises(Error, match="128 does not fit i8"):
        made(generators.iota, I8, 257, -128, 1, None)


def test_tensors_are_aligned_and_their_copies_keep_aliases():
    whole = made(generators.iota, I32, 8, 0, 1, None)
    part = tensors.alias(whole, 8, [2], whole.dtype)
    number, new_whole, new_part = tensors.duplicate([5, whole, part])
    new_part[0] = -1
    assert (number, new_whole[2], whole[2]) == (5, -1, 2)
    assert whole.ctypes.data % 64 == new_whole.ctypes.data % 64 == 0
