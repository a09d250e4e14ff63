"""Functions that Loom's scalar dialect lacks, as scalar ops."""

from __future__ import annotations

from treadle.intent.frontend.builder import Builder
from treadle.ir.core import Value
from treadle.loom.types import I32, I64
from treadle.support.errors import Unsupported

# Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def philox(b: Builder, seed: Value, counter: Value) -> Value:
    """Word `counter % 4` of block `counter // 4` of Philox4x32-10, from two `i64` values."""

    def halves(wide: Value) -> list[Value]:
        return [b.apply("trunci", x, to=I32) for x in (wide, b.apply("shrui", wide, 32))]

    key = halves(seed)
    words = [*halves(b.apply("shrui", counter, 2)), *[b.constant(0, I32)] * 2]
    for _ in range(_ROUNDS):
        (low0, high0), (low1, high1) = (
            halves(b.mul(b.apply("extui", word, to=I64), multiplier))
            for word, multiplier in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        first = b.apply("xori", b.apply("xori", high1, words[1]), key[0])
        words = [first, low1, b.apply("xori", b.apply("xori", high0, words[3]), key[1]), low0]
        key = [b.add(half, step) for half, step in zip(key, _KEY_STEPS, strict=True)]
    low = b.apply("trunci", counter, to=I32)
    odd, upper = (b.compare("ne", b.apply("andi", low, bit), 0) for bit in (1, 2))
    return b.select(upper, b.select(odd, words[3], words[2]), b.select(odd, words[1], words[0]))


def lgamma(b: Builder, x: Value) -> Value:
    raise Unsupported("I.lgamma is not supported", None)


def i0(b: Builder, x: Value) -> Value:
    raise Unsupported("I.i0 is not supported", None)
