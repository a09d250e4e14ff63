"""Triton functions for what the language defines and Triton does otherwise, or not on every chip.

An 8-bit float is held as its bits in an `int8`, since Triton's own conversions differ by chip.
"""

TEXT = """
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
        return tl.div_rn(tl.where(x < 0.0, small, 1.0), 1.0 + small)


@triton.jit
def _sin_turns(x):
    halves = libdevice.rint(2.0 * x)
    sine = libdevice.sin((x - 0.5 * halves) * 6.283185307179586)
    return tl.where(0.5 * halves == tl.floor(0.5 * halves), sine, -sine)


@triton.jit
def _saturate(x, dtype: tl.constexpr, least: tl.constexpr, end: tl.constexpr):
    # Toward zero, into least..end, with 0 for NaN.
    low, high = tl.full((), least, x.dtype), tl.full((), end, x.dtype)
    inside = tl.where((x > low) & (x < high), x, 0.0).to(dtype)
    most = ~tl.full((), int(least), dtype)
    return tl.where(x >= high, most, tl.where(x <= low, ~most, inside))


@triton.jit
def _odd_f32(x):
    # An f64 rounded to odd, so that narrowing it further rounds only once.
    near = x.to(tl.float32)
    back = near.to(tl.float64)
    bits = near.to(tl.int32, bitcast=True) - (tl.abs(back) > tl.abs(x)).to(tl.int32)
    return (bits | (back != x).to(tl.int32)).to(tl.float32, bitcast=True)


@triton.jit
def _odd_f64(n):
    # The same for a 64-bit integer.
    odd = ((n >> 11) | ((n & 2047) != 0).to(n.dtype)) << 11
    return tl.where(tl.abs(n.to(tl.float64)) < 9007199254740992.0, n, odd).to(tl.float64)


@triton.jit
def _from_e4m3(bits):
    size = (bits & 127).to(tl.int16)
    half = (tl.where(size == 127, 252, size).to(tl.int16) << 7) | (bits.to(tl.int16) & -32768)
    return half.to(tl.float16, bitcast=True) * 256.0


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
def _to_e4m3(x):
    return _to_f8(x, 3, 7, 126)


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
    return tl.where(mask, pointers, spare.to(pointers.dtype))


@triton.jit
def _atomic_extreme(pointers, x, mask, spare, choose, bits: tl.constexpr, sem: tl.constexpr):
    # Triton's atomic_max and atomic_min lose NaN.
    words = pointers.to(tl.pointer_type(bits))
    waiting = tl.full(x.shape, True, tl.int1) & mask
    old = tl.load(words, mask=waiting, other=0, volatile=True)
    while _any(waiting):
        new = choose(old.to(x.dtype, bitcast=True), x).to(x.dtype).to(bits, bitcast=True)
        found = tl.atomic_cas(_or_spare(words, waiting, spare), old, new, sem=sem)
        waiting = waiting & (found != old)
        old = tl.where(waiting, found, old)
    return old.to(x.dtype, bitcast=True)
"""
