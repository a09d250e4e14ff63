"""Floating-point operations. A result may be wider than its type; it is rounded once, on writing.

The hardware's reciprocals, roots, exponentials, logarithms and sines are approximations that AMD
does not publish. Here they come from the host's arithmetic and the math library.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from math import nan
from operator import add, mul, sub
from typing import NamedTuple

from treadle.amdgpu.emulator.numbers import TO_ZERO, Number, Pair, packed
from treadle.amdgpu.emulator.semantics.integers import orderings, same
from treadle.amdgpu.emulator.semantics.rows import Function, Table
from treadle.loom.types import BUFFER

ROWS = Table()
_ALL = "f16 f32 f64"


class _Format(NamedTuple):
    """Division rescales by 2**`scale` if exponents differ by `gap` or a numerator is tiny."""

    fraction: int
    bias: int
    gap: int = 0
    scale: int = 0

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


_FORMATS = {16: _Format(10, 15), 32: _Format(23, 127, 96, 64), 64: _Format(52, 1023, 768, 128)}


def flushed(a: Number, width: int) -> Number:
    """Zero in place of what is denormal in the format of that width."""
    return (abs(a) < _FORMATS[width].least_normal).pick(a.like(0.0).copysign(a), a)


def least(a: Number, b: Number) -> Number:
    return a.nan.pick(b, a).min(b.nan.pick(a, b))


def most(a: Number, b: Number) -> Number:
    return a.nan.pick(b, a).max(b.nan.pick(a, b))


def _median(a: Number, b: Number, c: Number) -> Number:
    middle = a.min(b).max(a.max(b).min(c))
    return middle.nan.pick(least(least(a, b), c), middle)


def _unary(function: str) -> Function:
    return lambda a: a.apply(function)


def _without_denormals(function: Function) -> Function:
    return lambda a: flushed(function(flushed(a, 32)), 32)


def _exact_fma(a: Number, b: Number, c: Number) -> Number:
    return a.to("f64") * b.to("f64") + c.to("f64")


def _exponent(a: Number) -> Number:
    """The field, with its bias."""
    return (abs(a).bits >> _FORMATS[a.width].fraction).as_signed


def _fraction(a: Number, bits: int) -> Number:
    return (a - a.apply("floorf")).min(1 - 2.0 ** -(_FORMATS[bits].fraction + 1))


def _frexp(a: Number) -> tuple[Number, Number]:
    format = _FORMATS[a.width]
    tiny, ordinary = abs(a) < format.least_normal, a.ne(0) & a.apply("isfinitef")
    normal = tiny.pick(a * 2.0**64, a)
    power = _exponent(normal) - (format.bias - 1)
    mantissa = (normal.bits - (power << format.fraction)).as_float
    return ordinary.pick(mantissa, a), ordinary.pick(tiny.pick(power - 64, power), 0)


def _power_of_two(power: Number) -> Number:
    return ((power + 1023).to("i64") << 52).as_float


def _ldexp(a: Number, power: Number) -> Number:
    if a.width == 64:
        # A step down stays 53 bits above the denormals, so only the last one can round.
        for _ in range(2):
            step = (power > 1023).pick(power.like(1023), (power < -1022).pick(-969, 0))
            a, power = a * _power_of_two(step), power - step
    return a.to("f64") * _power_of_two(power.max(-1022).min(1023))


def _class(bits: int, a: Number, wanted: Number) -> Number:
    fraction, bias = _FORMATS[bits][:2]
    size, top = a & (1 << bits - 1) - 1, 2 * bias + 1 << fraction
    rank = sum((size >= edge).to("u32") for edge in (1, 1 << fraction, top))
    position = size.eq(a).pick(6 + rank, 5 - rank)
    position = (size > top).pick((size >> fraction - 1 & 1).to("u32"), position)
    return (wanted >> position & 1).ne(0)


def _div_scale(a: Number, below: Number, above: Number) -> tuple[Number, Number]:
    """`a` is one of the other two. The flag says that only one of them is scaled."""
    format = _FORMATS[a.width]
    up, down, large = a * 2.0**format.scale, a * 2.0**-format.scale, 1 / format.least_normal
    huge = _exponent(above) - _exponent(below) >= format.gap
    denormal, vast = abs(below) < format.least_normal, abs(below) > large
    tiny = abs(above) * large < abs(below)
    result = (_exponent(above) <= format.fraction + (a.width == 64)).pick(up, a)
    result = tiny.pick(a.eq(above).pick(up, a), result)
    result = vast.pick((tiny & a.ne(below)).pick(a, down), result)
    result = huge.pick(a.eq(below).pick(up, a), denormal.pick(up, result))
    zero = above.eq(0) | below.eq(0)
    return zero.pick(nan, result), ~zero & (huge | tiny & ~denormal)


def _div_fmas(a: Number, b: Number, c: Number, scaled: Number) -> Number:
    """Undoes `div_scale`, whose direction the quotient's size shows, and rounds only once."""
    format = _FORMATS[a.width]
    factor, total = 2.0**format.scale, a.fma(b, c)
    result = total * scaled.pick((abs(c) >= 1).pick(a.like(factor), 1 / factor), 1.0)
    # If scaling down broke a tie that the sum's own rounding had made, break it the right way.
    dropped, half = total - result * factor, format.least_normal * factor / (2 << format.fraction)
    beyond = a.fma(b, c - total) * a.like(1.0).copysign(dropped) > 0
    return (scaled & abs(dropped).eq(half) & beyond).pick((total + dropped) / factor, result)


def _div_fixup(quotient: Number, below: Number, above: Number) -> Number:
    format, direct = _FORMATS[quotient.width], above / below
    ordinary = quotient.apply("isfinitef") & direct.apply("isfinitef")
    ordinary &= above.ne(0) & below.apply("isfinitef")
    ordinary &= _exponent(above) - _exponent(below) >= -(format.bias + format.fraction)
    return ordinary.pick(quotient.copysign(direct), direct)


@cache
def _two_over_pi() -> bytes:
    """The 53 bits that start at each of the first 1,201 of its fraction, by Machin's formula."""
    one = 1 << 1400

    def arccot(x: int) -> int:
        return int(sum((-1) ** k * (one // x ** (2 * k + 1) // (2 * k + 1)) for k in range(310)))

    bits = (2 * one << 1201) // (16 * arccot(5) - 4 * arccot(239))
    windows = (bits << at + 53 >> 1201 & (1 << 53) - 1 for at in range(1202))
    return b"".join(window.to_bytes(8, "little") for window in windows)


def _trig_preop(a: Number, segment: Number) -> Number:
    b, exponent = a.b, _exponent(a).to("i32")
    shift = (exponent - 1077).max(0) + (segment & 31) * 53
    table = b.pure("wave.data", BUFFER, contents=_two_over_pi())
    offsets = (shift.min(1201) * 8).to("i64")
    window = b.emit("wave.gather", [offsets.value.type], buffer=table, offsets=offsets.value)
    return _ldexp(
        offsets.like(window.result).to("f64"), -53 - shift + (exponent >= 1968).pick(128, 0)
    )


def _dot(a: Sequence[Number], b: Sequence[Number], total: Number) -> Number:
    for x, y in zip(a, b, strict=True):
        total = x.fma(y, total)
    return total


def _legacy(function: Function) -> Function:
    """Zero times anything is zero."""
    return lambda a, b, *c: function(*((a.eq(0) | b.eq(0)).pick(0.0, x) for x in (a, b)), *c)


def _whole(a: Number, type: str) -> Number:
    return a.to("i32").saturated(type)


def _normalized(a: Number, type: str) -> Number:
    scale, low = (32767, -1.0) if type == "i16" else (65535, 0.0)
    return (a.max(low).min(1.0).to("f64") * scale).apply("roundevenf").to("i32")


def _byte_float(a: Number, type: str) -> Number:
    """An OCP fp8 has no infinity, so what overflows becomes NaN."""
    return (abs(a) > 464).pick(nan, a) if type == "fp8" else a


def _insert_byte(a: Number, position: Number, word: Number) -> Number:
    byte = _whole(a.apply("roundevenf"), "u8").bits
    return word & ~(255 << (position << 3)) | byte << (position << 3)


def _pack(convert: Function, type: str, a: Number, b: Number) -> Number:
    return packed([convert(a, type), convert(b, type)], type)


_ROUGH: dict[str, Function] = {
    "rcp": lambda a: 1.0 / a,
    "rcp_iflag": lambda a: 1.0 / a,
    "sqrt": _unary("sqrtf"),
    "rsq": lambda a: (1.0 / a.to("f64").apply("sqrtf")).to(f"f{a.width}"),
    "exp": _unary("exp2f"),
    "log": _unary("log2f"),
}
_PREDICATES = {name: f"o{name}" for name in ("lt", "eq", "le", "gt", "ge")} | {
    "lg": "one", "o": "ord", "u": "uno", "neq": "une", "nlg": "ueq",
    "nge": "ult", "ngt": "ule", "nle": "ugt", "nlt": "uge",
}  # fmt: skip
_FUSED = "fma", "fmac", "fmaak", "fmamk"
_BY_NUMBER = {**orderings(least, most), "med3": _median}
_BY_IEEE = orderings(Number.min, Number.max)

ROWS.each(
    _ALL,
    add=add,
    sub=sub,
    subrev=lambda a, b: b - a,
    mul=mul,
    **dict.fromkeys(_FUSED, Number.fma),
    **{name: _unary(f"{name}f") for name in ("floor", "ceil", "trunc")},
    rndne=_unary("roundevenf"),
    sin=_unary("sinturnsf"),
    cos=_unary("costurnsf"),
    frexp_mant=lambda a: _frexp(a)[0],
    div_fixup=_div_fixup,
    div_scale=_div_scale,
    **_ROUGH,
    **_BY_NUMBER,
    **{f"{name}_num": function for name, function in _BY_NUMBER.items()},
    **{name.replace("min", "minimum").replace("max", "maximum"): f for name, f in _BY_IEEE.items()},
)
ROWS.each("f16", **dict.fromkeys(_FUSED, _exact_fma))
ROWS.each(
    "f32",
    **{name: _without_denormals(function) for name, function in _ROUGH.items()},
    mul_dx9_zero=_legacy(mul),
    **dict.fromkeys(("fma_dx9_zero", "fmac_dx9_zero"), _legacy(Number.fma)),
)
ROWS.named("f32=f32", fma_mix_f32=Number.fma)
ROWS.named("f16=f32", fma_mixlo_f16=Number.fma, fma_mixhi_f16=Number.fma)
ROWS.each("f32 f64", "T=T,T,T,mask", div_fmas=_div_fmas)
ROWS.each("f32 f64", "T=T,i32", ldexp=_ldexp)
ROWS.each("f16", "T=T,i16", ldexp=_ldexp)
ROWS.each("f64", "T=T,u32", trig_preop=_trig_preop)
ROWS.each("f32 f64", "i32=T", frexp_exp_i32=lambda a: _frexp(a)[1])
ROWS.each("f16", "i16=T", frexp_exp_i16=lambda a: _frexp(a)[1])
ROWS.each(
    _ALL,
    "mask=T",
    **{f"cmp_{name}": lambda a, b, p=p: a.test(p, b) for name, p in _PREDICATES.items()},
    cmp_f=lambda a, b: a.bits.ne(a.bits),
    cmp_t=lambda a, b: a.bits.eq(a.bits),
)
for _bits in _FORMATS:
    ROWS.each(f"f{_bits}", fract=partial(_fraction, bits=_bits))
    ROWS.each(f"f{_bits}", f"mask=u{_bits},u{min(_bits, 32)}", cmp_class=partial(_class, _bits))
    ROWS.each(_ALL, f"f{_bits}=T", **{f"cvt_f{_bits}": same})

ROWS.each("i32 u32", "f32=T", cvt_f32=lambda a: a.to("f32"))
ROWS.each("i32 u32", "f64=T", cvt_f64=lambda a: a.to("f64"))
ROWS.each("i16 u16", "f16=T", cvt_f16=lambda a: a.to("f32"))
ROWS.each("f32 f64", "i32=T", cvt_i32=lambda a: a.to("i32"), cvt_u32=lambda a: a.to("u32"))
ROWS.each(
    "f32",
    "i32=T",
    cvt_floor_i32=lambda a: a.apply("floorf").to("i32"),
    cvt_nearest_i32=lambda a: (a.to("f64") + 0.5).apply("floorf").to("i32"),
    cvt_pk_rtz_f16=lambda a, b: packed([a, b], "f16", TO_ZERO),
)
ROWS.named(
    "f32=u32",
    **{f"cvt_f32_ubyte{n}": lambda a, n=n: a.field("u8", n).as_signed.to("f32") for n in range(4)},
    cvt_off_f32_i4=lambda a: a.field("i4").to("f32") * 0.0625,
)
ROWS.named("u32=f32,u32", cvt_pk_u8_f32=_insert_byte)
ROWS.named("u32=u16", pack_b32_f16=lambda a, b: a | b << 16)
for _type in "i16", "u16":
    _plain, _scaled = partial(_whole, type=_type), partial(_normalized, type=_type)
    ROWS.each("f16", f"{_type}=T", **{f"cvt_{_type}": _plain, f"cvt_norm_{_type}": _scaled})
    ROWS.each("f32", "u32=T", **{f"cvt_pk_{_type}": partial(_pack, _whole, _type)})
    ROWS.each("f16 f32", "u32=T", **{f"cvt_pk_norm_{_type}": partial(_pack, _normalized, _type)})
for _type in "fp8", "bf8":
    ROWS.each(_type, "f32=T", cvt_f32=same)
    ROWS.each(
        _type, "pair=u16", cvt_pk_f32=lambda a, t=_type: Pair(*(a.field(t, n).bits for n in (0, 1)))
    )
    ROWS.each("f32", "u16=T", **{f"cvt_pk_{_type}": partial(_pack, _byte_float, _type)})
    ROWS.each("fp8 bf8", f"f32={_type}x4,Tx4,f32", **{f"dot4_f32_{_type}": _dot})
ROWS.each("f16 bf16", "f32=Tx2,Tx2,f32", dot2_f32=_dot, dot2acc_f32=_dot)
ROWS.each("f16", "T=Tx2,Tx2,T", dot2_f16=_dot)
ROWS.each("bf16", "T=Tx2,Tx2,T", dot2_bf16=_dot)
ROWS.share("div_", "exp_", "log_", "sin_", "cos_", "trig_", "ldexp_f64")
