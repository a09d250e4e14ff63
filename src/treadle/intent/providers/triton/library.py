"""Triton functions for what the language defines and Triton does otherwise, or not on every chip.

An 8-bit float is held as its bits in an `int8`, since Triton's own conversions differ by chip.
"""

from treadle.intent.providers.triton.arithmetic import TL

_OWN = """
@triton.jit
def _maximum(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _minimum(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _floor_div(a, b):
    # Triton's // and % round toward zero.
    return a // b - ((a % b != 0) & ((a ^ b) < 0)).to(a.dtype)


@triton.jit
def _ceil_div(a, b):
    return a // b + ((a % b != 0) & ((a ^ b) >= 0)).to(a.dtype)


@triton.jit
def _sigmoid(x):
    small = libdevice.exp(-tl.abs(x))
    if x.dtype == tl.float64:
        return tl.where(x < 0.0, small, 1.0) / (1.0 + small)
    else:
        return libdevice.fast_dividef(tl.where(x < 0.0, small, 1.0), 1.0 + small)


@triton.jit
def _round_even(x):
    low = tl.floor(x)
    is_odd = tl.floor(0.5 * low) != 0.5 * low
    return tl.where((x - low > 0.5) | ((x - low == 0.5) & is_odd), tl.ceil(x), low)


@triton.jit
def _sin_turns(x):
    halves = _round_even(2.0 * x)
    sine = libdevice.sin((x - 0.5 * halves) * 6.283185307179586)
    return tl.where(0.5 * halves == tl.floor(0.5 * halves), sine, -sine)


@triton.jit
def _from_e5m2(bits):
    return (bits.to(tl.int16) << 8).to(tl.float16, bitcast=True)


@triton.jit
def _to_f8(x, fraction: tl.constexpr, bias: tl.constexpr, largest: tl.constexpr):
    # From f32, to nearest even. An addition rounds the subnormals.
    cut: tl.constexpr = 23 - fraction
    size = tl.abs(x).to(tl.int32, bitcast=True)
    normal = (size - ((127 - bias) << 23) + ((1 << (cut - 1)) - 1) + ((size >> cut) & 1)) >> cut
    anchor = tl.full((), (128 - bias + cut) << 23, tl.int32)
    tiny = (tl.abs(x) + anchor.to(tl.float32, bitcast=True)).to(tl.int32, bitcast=True) - anchor
    code = tl.where(size < ((128 - bias) << 23), tiny, tl.minimum(normal, largest))
    sign = (x.to(tl.int32, bitcast=True) >> 24) & 128
    return (tl.where(x != x, 127, code) | sign).to(tl.int8)


@triton.jit
def _to_e5m2(x):
    return _to_f8(x, 2, 15, 124)


@triton.jit
def _any(flags):
    if len(flags.shape) == 0:
        return flags
    else:
        return tl.max(flags.to(tl.int32)) != 0


@triton.jit
def _or_spare(pointers, mask, spare):
    # Triton's compare-and-swap has no mask.
    return tl.where(mask, pointers.to(tl.int64), spare.to(tl.int64)).to(pointers.dtype)


@triton.jit
def _updated(word, shift, x, expected, combine, bits: tl.constexpr):
    old = (word >> shift).to(bits)
    new = combine(old.to(x.dtype, bitcast=True), x).to(bits, bitcast=True)
    if expected is not None:
        new = tl.where(old == expected.to(bits, bitcast=True), new, old)
    return word ^ ((new ^ old).to(word.dtype) << shift)


@triton.jit
def _atomic_loop(
    pointers, x, expected, mask, spare, combine, bits: tl.constexpr, sem: tl.constexpr
):
    # Any update, by compare-and-swap on the word that holds the element.
    word: tl.constexpr = tl.uint64 if bits == tl.uint64 else tl.uint32
    words = (pointers.to(tl.int64) & -4).to(tl.pointer_type(word))
    shift = (pointers.to(tl.int64) & 3).to(word) * 8
    waiting = tl.full(x.shape, True, tl.int1) & mask
    # Unlike a load, this gives one answer to all the threads that hold an element.
    seen = tl.atomic_or(words, 0, mask=waiting, sem=sem)
    wanted = _updated(seen, shift, x, expected, combine, bits)
    waiting = waiting & (wanted != seen)
    while _any(waiting):
        found = tl.atomic_cas(_or_spare(words, waiting, spare), seen, wanted, sem=sem)
        waiting = waiting & (found != seen)
        seen = tl.where(waiting, found, seen)
        wanted = _updated(seen, shift, x, expected, combine, bits)
        waiting = waiting & (wanted != seen)
    return (seen >> shift).to(bits).to(x.dtype, bitcast=True)
"""
_E4M3_BY_BITS = """
@triton.jit
def _from_e4m3(bits):
    size = (bits & 127).to(tl.int16)
    half = (tl.where(size == 127, 252, size).to(tl.int16) << 7) | (bits.to(tl.int16) & -32768)
    return half.to(tl.float16, bitcast=True) * 256.0


@triton.jit
def _to_e4m3(x):
    return _to_f8(x, 3, 7, 126)
"""
_E4M3_NATIVE = """
@triton.jit
def _from_e4m3(bits):
    return bits.to(tl.float8e4nv, bitcast=True).to(tl.float16)


@triton.jit
def _to_e4m3(x):
    return x.to(tl.float8e4nv).to(tl.int8, bitcast=True)
"""


def library_text(has_e4m3: bool) -> str:
    """From sm_90 on, Triton's f32 to `f8e4m3fn` is one instruction that rounds and saturates."""
    return "\n\n".join([_OWN, _E4M3_NATIVE if has_e4m3 else _E4M3_BY_BITS, TL.functions()])
