"""The xoroshiro128** stream, drawn at many places at once.

The generator's step is linear over GF(2), so a 128 by 128 bit matrix jumps a state ahead by any
power of two. An array is cut into equal runs, each run gets its starting state by such jumps, and
then all the runs step together as NumPy vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

_MASK = (1 << 64) - 1
_RUNS = 8192  # At least this many and under twice as many, so that the states stay in cache.
_STEPS = 16  # Steps between stores: a cache line of each run, for 32-bit elements.


def draw(seed: int, out: NDArray[Any], convert: Callable[[Words], NDArray[Any]]) -> None:
    """Set element i of the flat array `out` to `convert` of draw i, which it may overwrite."""
    state = np.array([_splitmix(seed, 1), _splitmix(seed, 2)], np.uint64)
    while out.size:
        # A jump costs about a thirtieth of a step of all the runs.
        shift = max(out.size // _RUNS, isqrt(out.size // 32), 1).bit_length() - 1
        runs = out[: out.size >> shift << shift].reshape(-1, 1 << shift)
        first, second = _starts(state, len(runs), shift).T.copy()
        block = np.empty((min(_STEPS, 1 << shift), len(runs)), np.uint64)
        spare = np.empty_like(block)
        for at in range(0, 1 << shift, len(block)):
            for row in block:
                row[:] = first
                _step(first, second, spare[0])
            block *= 5
            _rotate(block, 7, spare)
            block *= 9
            runs[:, at : at + len(block)] = convert(block).T
        state = np.array([first[-1], second[-1]])
        out = out[runs.size :]


def _splitmix(seed: int, count: int) -> int:
    word = (seed + count * 0x9E3779B97F4A7C15) & _MASK
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _MASK
    return word ^ word >> 31


def _rotate(words: Words, amount: int, spare: Words) -> None:
    np.right_shift(words, 64 - amount, out=spare)
    words <<= amount
    words |= spare


def _step(first: Words, second: Words, spare: Words) -> None:
    second ^= first
    _rotate(first, 24, spare)
    first ^= second
    first ^= np.left_shift(second, 16, out=spare)
    _rotate(second, 37, spare)


def _starts(state: Words, count: int, shift: int) -> Words:
    """The states after 0, 1, ... `count` - 1 jumps of 2**shift steps, one in each row."""
    bits = np.unpackbits(state.view(np.uint8))[None]
    while len(bits) < count:
        bits = np.concatenate([bits, _times(bits[: count - len(bits)], _jump(shift))])
        shift += 1
    return np.packbits(bits, axis=1).view(np.uint64)


@cache
def _jump(shift: int) -> NDArray[np.uint8]:
    """Row i is what the state with bit i alone becomes in 2**shift steps."""
    if shift:
        return _times(_jump(shift - 1), _jump(shift - 1))
    states = np.packbits(np.eye(128, dtype=np.uint8), axis=1).view(np.uint64)
    _step(states[:, 0], states[:, 1], np.empty(128, np.uint64))
    return np.unpackbits(states.view(np.uint8), axis=1)


def _times(left: NDArray[np.uint8], right: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The product over GF(2). Sums reach 128 at most, so floats hold them and BLAS is fast."""
    sums = (left.astype(np.float32) @ right.astype(np.float32)).astype(np.uint8)
    sums &= 1
    return sums
