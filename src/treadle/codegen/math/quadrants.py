"""An angle as a number of quarter turns and a rest of about pi / 4 at most."""

from __future__ import annotations

import math

from treadle.codegen.builder import PURE, Lanes
from treadle.codegen.math.basics import anchor, exact_sum, pieces
from treadle.codegen.math.coefficients import TWO_OVER_PI
from treadle.codegen.shuffles import looped

# Up to here, three floats hold enough of pi.
_LIMITS = {32: 2.0**20, 64: 2.0**30}


def quadrants(size: Lanes) -> tuple[Lanes, Lanes]:
    """The count, of which only the low two bits mean anything, and the rest. `size` is >= 0."""
    shifted = size.fma(2 / math.pi, anchor(size))
    count, rest, bits = shifted - anchor(size), size, shifted.bits()
    for piece in pieces(size, "pi/2"):
        rest = count.fma(-piece, rest)
    large = size > _LIMITS[size.width]

    def carefully() -> list[Lanes]:
        usable = large & (size < math.inf)
        held = usable.select(size, _LIMITS[size.width])
        inlining = "alwaysinline" if size.function.traits.gpu else "noinline"
        packed = size.function.routine("quadrants", _packed, [held], f"{inlining} {PURE}")
        top = size.width - 3
        found = (packed & ~(3 << top) | 1 << top).as_float()
        return [usable.select(packed.lshr(top), bits), usable.select(found, rest)]

    bits, rest = size.function.choose(large.any(), carefully, lambda: [bits, rest], likely=False)
    return bits, rest


def _packed(size: Lanes) -> Lanes:
    """The rest, with the count in place of the top two bits of its exponent.

    Those bits are always 01, since no float comes within 2^-62 of a multiple of pi / 2.
    """
    if size.width == 32:
        count, rest = quadrants(size.resize(64))
        return _pack(count.resize(32), rest.resize(32))
    return _by_long_product(size) if size.length == 1 else looped(_by_long_product, [size], 1)


def _pack(count: Lanes, rest: Lanes) -> Lanes:
    top = rest.width - 3
    return rest.bits() & ~(3 << top) | (count & 3) << top


def _by_long_product(size: Lanes) -> Lanes:
    """Payne and Hanek's method: multiply by only those bits of 2 / pi that matter modulo 4.

    With `size` = m 2^e, those are the 192 bits that end 190 + e places after the point.
    """
    table = size.function.data(TWO_OVER_PI[::-1] + bytes(32))
    significand = size.bits() & (1 << 52) - 1 | 1 << 52
    skipped = (8 * len(TWO_OVER_PI) - 190 + 1075) - size.bits().lshr(52)
    window = table.at(skipped.lshr(3)).load("i256").lshr((skipped & 7).resize(256, False))
    product = window * significand.resize(256, False) << 64
    count = (product + (1 << 253)).lshr(254).resize(64)
    # The fraction, between -1/2 and 1/2, in three digits of 52 bits.
    digits = [(product << 2 >> 256 - 52 * place).resize(64) for place in (1, 2, 3)]
    first, second, third = (
        (digit if place == 1 else digit & (1 << 52) - 1).cast("sitofp", "double")
        * 2.0 ** (-52 * place)
        for place, digit in enumerate(digits, 1)
    )
    high, low = exact_sum(first, second)
    half_pi, half_pi_low, _ = pieces(size, "pi/2")
    return _pack(count, high.fma(half_pi, high.fma(half_pi_low, (low + third) * half_pi)))
