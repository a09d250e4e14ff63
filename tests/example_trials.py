"""The Python examples on any target. See `targets` for what a target is."""

from functools import cache
from importlib import import_module

import numpy as np
from targets import compiled_for

SMALL_PRIMES = 3, 7, 5, 2, 11, 3
# Past a vector, a register tile and a block of keys, with a tail after each.
PRIMES = {
    1: (100_003,),
    2: (131, 1031),
    3: (67, 521, 131),
    4: (5, 37, 67, 131),
    6: (2, 7, 19, 13, 37, 3),
}
HEADS = 3, 263, 37
# For slow targets: still past a vector and a register tile.
MIDDLING = {1: (1031,), 2: (19, 131), 3: (19, 67, 37), 4: (2, 13, 19, 37), 6: (2, 3, 7, 5, 19, 3)}


def kernel_of_example(example):
    return getattr(import_module(f"examples.{example.module}"), example.name)


@cache
def compiled(example, target):
    return compiled_for(kernel_of_example(example), target)


def small(example):
    rank = len(example.sizes[0])
    return SMALL_PRIMES[:rank] if rank > 1 else (37,)


def middling(example):
    return (2, 71, 19) if "attention" in example.name else MIDDLING[len(example.sizes[0])]


def large(example):
    return HEADS if "attention" in example.name else PRIMES[len(example.sizes[0])]


def edges(example):
    """Each extent, and then all of them, at zero and at one."""
    size = small(example)
    for extent in 0, 1:
        yield from ((*size[:at], extent, *size[at + 1 :]) for at in range(len(size)))
        yield (extent,) * len(size)


def arrays(arguments):
    return {at: value for at, value in enumerate(arguments) if isinstance(value, np.ndarray)}


def verify(example, target, arguments):
    """The call gives NumPy's answer in f64, and changes no input."""
    wanted = [np.array(answer) for answer in example.answer(arguments)]
    written = [arguments[at] for at in example.written]
    untouched = [
        (array, array.copy())
        for array in arrays(arguments).values()
        if not any(np.may_share_memory(array, each) for each in written)
    ]
    compiled(example, target)(*arguments)
    for found, answer in zip(written, wanted, strict=True):
        example.check(found, answer)
    for array, before in untouched:
        np.testing.assert_array_equal(array, before)


def verify_strided(example, target, size):
    """Arrays take turns to be column-major with gaps, and to run backwards."""
    arguments, gaps = example.arguments(size), []
    for turn, (at, array) in enumerate(arrays(arguments).items()):
        if turn % 2:
            arguments[at] = np.flip(np.flip(array).copy())
        else:
            memory = np.full((*array.shape[::-1], 2), 77, array.dtype)
            arguments[at] = memory[..., 0].T
            arguments[at][...] = array
            gaps.append(memory[..., 1])
    verify(example, target, arguments)
    assert all((gap == 77).all() for gap in gaps)


def try_example(example, target, sizes=None):
    """Row-major calls give the answers that `reference` is held to, by default at awkward sizes."""
    for size in sizes or dict.fromkeys([small(example), middling(example), *edges(example)]):
        verify(example, target, example.arguments(size))
