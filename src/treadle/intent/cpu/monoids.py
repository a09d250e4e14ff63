"""The ways of combining values that have a faster form than the one their author wrote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from treadle.intent.cpu.tensors import Body
from treadle.ir.core import Value
from treadle.loom.build import Builder
from treadle.loom.lowering.numbers import convert
from treadle.loom.types import F32, F64, I32, INTEGERS, Scalar

FUSED = ("contract",)


class Monoid(NamedTuple):
    """How values combine. `encode` and `decode` lead to and from the form that they combine in."""

    identities: Sequence[Value]
    combine: Body
    encode: Body = lambda *values: values
    decode: Body = lambda *values: values


def extreme(b: Builder, identity: Value, least: bool) -> Monoid:
    """A float maximum that NaN wins, as three integer ones, which take an instruction each.

    Among the bits, the signed maximum is the answer unless all are negative, when the unsigned
    minimum is. A negative NaN shows in the unsigned maximum.
    """
    real = F64 if identity.type is F64 else F32
    word = INTEGERS[real.bits]
    flip = -(1 << real.bits - 1) * least
    negative_infinity = -(1 << (52 if real is F64 else 23))

    def encode(value: Value) -> list[Value]:
        return [b.apply("xori", b.bitcast(convert(b, value, real), word), flip)] * 3

    def combine(*values: Value) -> list[Value]:
        return [b.apply(f, *values[at::3]) for at, f in enumerate(("maxsi", "minui", "maxui"))]

    def decode(top: Value, nearest: Value, farthest: Value) -> list[Value]:
        bits = b.select(b.compare("slt", top, 0), nearest, top)
        bits = b.select(b.compare("ugt", farthest, negative_infinity), farthest, bits)
        return [b.bitcast(b.apply("xori", bits, flip), real)]

    return Monoid([identity], combine, encode, decode)


def in_words(b: Builder, function: str, identity: Value) -> Monoid:
    """Truth values as words, which vector registers hold as they are."""
    return Monoid(
        [identity],
        lambda x, y: [b.apply("minsi" if function == "ori" else "maxsi", x, y)],
        lambda flag: [b.resize(flag, I32)],
        lambda word: [b.compare("slt", word, 0)],
    )


def adding(b: Builder, type: Scalar) -> Monoid:
    def add(x: Value, y: Value) -> list[Value]:
        return [b.apply("addf", x, y, flags=FUSED) if type.family == "float" else b.add(x, y)]

    return Monoid([b.constant(0, type)], add)
