"""Integer and bitwise operations. `clamp` works them out in 64 bits and saturates the result."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import add, and_, invert, mul, or_, sub, xor

from treadle.amdgpu.emulator.numbers import Number, Pair, packed
from treadle.amdgpu.emulator.semantics.rows import Function, Table
from treadle.loom.types import I32

ROWS = Table()
Fields = Sequence[Number]


def same(a: Number) -> Number:
    return a


def add_carry(a: Number, b: Number, carry: Number | None = None) -> tuple[Number, Number]:
    total = a + b
    if carry is None:
        return total, total < a
    return total + carry.to("u32"), (total < a) | carry & total.eq(-1)


def sub_borrow(a: Number, b: Number, borrow: Number | None = None) -> tuple[Number, Number]:
    if borrow is None:
        return a - b, a < b
    return a - b - borrow.to("u32"), (a < b) | borrow & a.eq(b)


def extract(a: Number, offset: Number, width: Number) -> Number:
    """A bit field, whose width is below the word's."""
    spare = 0 - width
    return width.eq(0).pick(0, a >> offset << spare >> spare)


def _high_product(a: Number, b: Number) -> Number:
    wide = "i64" if a.signed else "u64"
    return (a.to(wide) * b.to(wide) >> 32).to("u32")


def _wide_mad(a: Number, b: Number, c: Pair) -> tuple[Pair, Number]:
    low, carry = add_carry((a * b).bits, c.low)
    upper = _high_product(a, b)
    high, out = add_carry(upper, c.high, carry)
    return Pair(low, high), out ^ ((upper ^ c.high).as_signed < 0) if a.signed else out


def _left64(count: Number, a: Pair) -> Pair:
    if not count.known or not 0 < count.known < 32 or a.low.value.type is I32:
        return Pair.of(a.whole << count.to("u64"))
    return Pair(a.low << count, a.high << count | a.low >> 32 - count)


def _right64(count: Number, a: Pair, signed: bool) -> Pair:
    if not count.known or not 0 < count.known < 64:
        return Pair.of((a.whole.as_signed if signed else a.whole) >> count.to("u64"))
    high = a.high.as_signed if signed else a.high
    if count.known >= 32:
        return Pair(high >> count, high >> 31 if signed else high.like(0))
    return Pair(_funnel(a.high, a.low, count), high >> count)


def _funnel(high: Number, low: Number, count: Number) -> Number:
    return low >> count | high << 1 << ~count


def _reversed(a: Number) -> Number:
    for step in (1 << bit for bit in range(a.width.bit_length() - 1)):
        low = ((1 << a.width) - 1) // ((1 << step) + 1)
        a = (a & low) << step | a >> step & low
    return a


def _first(a: Number, function: str) -> Number:
    return a.eq(0).pick(-1, a.apply(function))


def _below(mask: Number, count: Number, lane: Number, first: int) -> Number:
    """Adds the set bits of those among 32 lanes from `first` that come before this one."""
    before = (lane.as_signed - first).max(0).bits
    if mask.known == -1:
        return before.min(32) + count
    return (before >= 32).pick(mask, mask & (1 << before) - 1).apply("ctpopi") + count


def _permute(high: Number, low: Number, selectors: Fields) -> Number:
    def byte(at: Number) -> Number:
        plain = (at < 4).pick(low, high) >> (at << 3)
        sign = ((at < 10).pick(low, high) << (~at << 4)).as_signed >> 31
        return (at < 8).pick(plain, (at < 12).pick(sign.bits, (at > 12).pick(255, 0)))

    return packed([byte(at) for at in selectors], "u8")


def _dot(a: Fields, b: Fields, total: Number) -> Number:
    products = (x.as_signed * y for x, y in zip(a, b, strict=True))
    return total + sum(products, a[0].as_signed.like(0)).to(f"i{total.width}")


def _distance(a: Fields, b: Fields, total: Number, shift: int = 0, masked: bool = False) -> Number:
    for x, y in zip(a, b, strict=True):
        gap = x.max(y) - x.min(y) << shift
        total += (y.eq(0).pick(0, gap) if masked else gap).to(f"u{total.width}")
    return total


def _relation(name: str, a: Number, b: Number) -> Number:
    return a.test(name if name in ("eq", "ne") else "su"[not a.signed] + name, b)


# These are the same for floats, but for which minimum and maximum they use.
def orderings(least: Function, most: Function) -> dict[str, Function]:
    return {
        "min": least,
        "max": most,
        "min3": lambda a, b, c: least(least(a, b), c),
        "max3": lambda a, b, c: most(most(a, b), c),
        "minmax": lambda a, b, c: most(least(a, b), c),
        "maxmin": lambda a, b, c: least(most(a, b), c),
    }


_KEYWORDS: dict[str, Function] = {"and": and_, "or": or_, "not": invert}

ROWS.each(
    "b16 b32 b64",
    **_KEYWORDS,
    xor=xor,
    mov=same,
    nand=lambda a, b: ~(a & b),
    nor=lambda a, b: ~(a | b),
    xnor=lambda a, b: ~(a ^ b),
    and_not1=lambda a, b: a & ~b,
    or_not1=lambda a, b: a | ~b,
    brev=_reversed,
    bfrev=_reversed,
    swap=lambda a, b: (b, a),
)
ROWS.each("b16 b32", "T=T,T,mask", cndmask=lambda a, b, chosen: chosen.pick(b, a))
ROWS.each(
    "b32",
    or3=lambda a, b, c: a | b | c,
    xor3=lambda a, b, c: a ^ b ^ c,
    and_or=lambda a, b, c: a & b | c,
    lshl_or=lambda a, b, c: a << b | c,
    lshlrev=lambda a, b: b << a,
    lshrrev=lambda a, b: b >> a,
    bfi=lambda a, b, c: a & b | ~a & c,
    bcnt_u32=lambda a, b: a.apply("ctpopi") + b,
)
ROWS.each("b32", "T=T,T,u16", alignbit=_funnel, alignbyte=lambda a, b, c: _funnel(a, b, c << 3))
ROWS.each("b32 b64", "T=u32", bfm=lambda a, b: (1 << a.to("u64")) - 1 << b.to("u64"))
ROWS.each("b32", bfm=lambda a, b: (1 << a) - 1 << b)
ROWS.each("b32", "T=T,T,u8x4", perm=_permute)
ROWS.each(
    "b32",
    "T=T,T,lane",
    mbcnt_lo_u32=partial(_below, first=0),
    mbcnt_hi_u32=partial(_below, first=32),
)
ROWS.each("b16", lshlrev=lambda a, b: b << (a & 15), lshrrev=lambda a, b: b >> (a & 15))
ROWS.each("i16", ashrrev=lambda a, b: b >> (a & 15))
ROWS.each("i32", ashrrev=lambda a, b: b >> a)
ROWS.named(
    "pair=u32,pair",
    lshlrev_b64=_left64,
    lshrrev_b64=partial(_right64, signed=False),
    ashrrev_i64=partial(_right64, signed=True),
)
ROWS.each("i32 u32", bfe=lambda a, offset, width: extract(a, offset, width & 31))
ROWS.each("u32 u64", "u32=T", clz_i32=partial(_first, function="ctlzi"))
ROWS.each("b32 b64", "u32=T", ctz_i32=partial(_first, function="cttzi"))
for _name, _type in ("cls_i32", "i32"), ("cls_i32_i64", "i64"):
    ROWS.named(f"u32={_type}", **{_name: lambda a: _first(a ^ a >> a.width - 1, "ctlzi")})

ROWS.each("i16 u16", add=add, sub=sub, mad=lambda a, b, c: a * b + c)
ROWS.each(
    "i16 u16 i32 u32 u64",
    add_nc=add,
    sub_nc=sub,
    subrev_nc=lambda a, b: b - a,
    mul=mul,
    mul_lo=mul,
    med3=lambda a, b, c: a.min(b).max(a.max(b).min(c)),
    **orderings(Number.min, Number.max),
)
ROWS.each("i32 u32", mul_hi=_high_product)
ROWS.each(
    "u32",
    add3=lambda a, b, c: a + b + c,
    add_lshl=lambda a, b, c: a + b << c,
    lshl_add=lambda a, b, c: (a << b) + c,
    xad=lambda a, b, c: (a ^ b) + c,
    sad=lambda a, b, c: a.max(b) - a.min(b) + c,
)
ROWS.each(
    "u32",
    "T=T,T,mask",
    **dict.fromkeys(("add_co", "add_co_ci"), add_carry),
    **dict.fromkeys(("sub_co", "sub_co_ci"), sub_borrow),
    **dict.fromkeys(("subrev_co", "subrev_co_ci"), lambda a, b, *c: sub_borrow(b, a, *c)),
)
for _sign in "iu":
    _word, _narrow = f"{_sign}32", f"{_sign}24 {_sign}16"
    ROWS.each(_narrow, f"{_word}=T", **{f"mul_{_word}": mul, f"mul_hi_{_word}": _high_product})
    ROWS.each(_narrow, f"{_word}=T,T,{_word}", **{f"mad_{_word}": lambda a, b, c: a * b + c})
    ROWS.each(_word, "pair=T,T,pair", **{f"mad{co}_{_sign}64": _wide_mad for co in ("", "_co")})
    ROWS.each(f"{_sign}16", f"{_word}=T", **{f"cvt_{_word}": same})
ROWS.named("u32=i32", cvt_pk_i16_i32=lambda *ab: packed([x.saturated("i16") for x in ab], "i16"))
ROWS.named("u32=u32", cvt_pk_u16_u32=lambda *ab: packed([x.saturated("u16") for x in ab], "u16"))
ROWS.named("u16=i16x2", sat_pk_u8_i16=lambda a: packed([x.saturated("u8") for x in a], "u8"))

ROWS.named("i32=iu8x4,iu8x4,i32", dot4_i32_iu8=_dot)
ROWS.named("i32=iu4x8,iu4x8,i32", dot8_i32_iu4=_dot)
ROWS.named("u32=u4x8,u4x8,u32", dot8_u32_u4=_dot)
ROWS.named("u32=u16x2,u16x2,u32", sad_u16=_distance)
ROWS.named(
    "u32=u8x4,u8x4,u32",
    dot4_u32_u8=_dot,
    sad_u8=_distance,
    sad_hi_u8=partial(_distance, shift=16),
    msad_u8=partial(_distance, masked=True),
)
ROWS.named(
    "u32=u8x4",
    lerp_u8=lambda *abc: packed([a + b + (c & 1) >> 1 for a, b, c in zip(*abc, strict=True)], "u8"),
)
ROWS.each(
    "i16 u16 i32 u32 i64 u64",
    "mask=T",
    **{f"cmp_{name}": partial(_relation, name) for name in ("lt", "eq", "le", "gt", "ne", "ge")},
    cmp_lg=Number.ne,
    cmp_f=lambda a, b: a.ne(a),
    cmp_t=lambda a, b: a.eq(a),
)
