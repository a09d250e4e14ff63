"""Finds the fields of a word's numbers from what flipping each bit does to them."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.sass.isa import floats
from treadle.sass.isa.fields import FILES, FLOAT_KINDS, Field


def bits_of(mask: int) -> Iterator[int]:
    """Each set bit, as a mask, from the lowest."""
    while mask:
        yield mask & -mask
        mask &= mask - 1


def ordinary(kind: str, word: int, number: int, flipped: dict[int, int]) -> int:
    """`word` with a value of this number that is more than one flip away from any special one."""
    if kind in FILES:
        return word ^ sum(bit for bit, other in flipped.items() if other < number)
    mask = sum(flipped)
    return word & ~mask | mask & int("01" * 64, 2)


def fit(kind: str, word: int, number: int, flipped: dict[int, int]) -> Field:
    """The field that explains the most flips. `flipped` maps a bit to the number it leads to."""
    if kind != "F":
        return _linear(kind, word, number, flipped)
    fields = []
    for format in FLOAT_KINDS:
        if (bits := floats.narrow(number, format)) is not None:
            others = {bit: floats.narrow(other, format) for bit, other in flipped.items()}
            exact = {bit: other for bit, other in others.items() if other is not None}
            fields.append(_linear(format, word, bits, exact))
    return max(fields, key=lambda field: field.mask.bit_count())


def _linear(kind: str, word: int, number: int, flipped: dict[int, int]) -> Field:
    weights: dict[int, tuple[int, bool]] = {}  # By place in the number: the bit, and if it adds.
    for bit, other in flipped.items():
        weight = number - other if word & bit else other - number
        if weight.bit_count() == 1:
            weights.setdefault(weight.bit_length() - 1, (bit, weight > 0))
    top = max(weights, default=0)
    signed = kind in ("I", "O", "T") and len(weights) > 4 and not weights[top][1]
    runs: list[tuple[int, int, int]] = []
    inverted = 0
    for shift, (bit, adds) in sorted(weights.items()):
        low = bit.bit_length() - 1
        if not adds and not (signed and shift == top):
            inverted |= bit
        if runs and (runs[-1][0] + runs[-1][1], runs[-1][2] + runs[-1][1]) == (low, shift):
            runs[-1] = (runs[-1][0], runs[-1][1] + 1, runs[-1][2])
        else:
            runs.append((low, 1, shift))
    field = Field("I", tuple(runs), inverted, signed << top)
    return field._replace(kind=kind, bias=number - field.read(word))
