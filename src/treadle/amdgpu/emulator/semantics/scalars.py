"""Scalar operations that have no vector twin, or that differ from it."""

from __future__ import annotations

from functools import partial
from operator import lshift, mul, rshift

from treadle.amdgpu.emulator.numbers import Number, packed
from treadle.amdgpu.emulator.semantics import integers
from treadle.amdgpu.emulator.semantics.integers import add_carry, extract, same, sub_borrow
from treadle.amdgpu.emulator.semantics.rows import Function, Table

ROWS = Table()


def _add(a: Number, b: Number) -> tuple[Number, Number]:
    return a + b, (a + b ^ a) & (a + b ^ b) < 0


def _subtract(a: Number, b: Number) -> tuple[Number, Number]:
    return a - b, (a ^ b) & (a - b ^ a) < 0


def _shift_add(count: int, a: Number, b: Number) -> tuple[Number, Number]:
    total = (a.to("u64") << count) + b.to("u64")
    return total, total >= 1 << 32


def _extract(a: Number, control: Number) -> Number:
    offset, width = (x.to(f"u{a.width}") for x in (control, control >> 16 & 127))
    return (width >= a.width).pick(a >> offset, extract(a, offset, width))


def _bit(a: Number, position: Number) -> Number:
    return 1 << position.to(f"u{a.width}")


def _spread(a: Number, taken: int, given: int, count: int) -> Number:
    """For each run of `taken` bits that is not zero, a run of `given` ones."""
    result = a.like(0)
    for at in range(count):
        run = a >> at * taken & (1 << taken) - 1
        result |= run.ne(0).pick(a.like((1 << given) - 1 << at * given), 0)
    return result


def _halves(first: int, second: int) -> Function:
    return lambda a, b: packed([a[first], b[second]], "u16")


def _saving(function: Function) -> Function:
    return lambda a, mask: (mask, function(a, mask))


def _writing(function: Function) -> Function:
    return lambda a, mask: (function(a, mask),) * 2


_LOGIC: dict[str, Function] = {
    name: integers.ROWS[f"{name}_b32"].function
    for name in ("and", "or", "xor", "nand", "nor", "xnor", "and_not1", "or_not1")
} | {"and_not0": lambda a, b: ~a & b, "or_not0": lambda a, b: ~a | b}

ROWS.each(
    "b32 b64",
    **{f"{name}_saveexec": _saving(function) for name, function in _LOGIC.items()},
    **{f"{name}_wrexec": _writing(function) for name, function in _LOGIC.items()},
    quadmask=lambda a: _spread(a, 4, 1, a.width // 4),
    wqm=lambda a: _spread(a, 4, 4, a.width // 4),
)
ROWS.each(
    "b32 b64", "T=T,T,mask", **dict.fromkeys(("cselect", "cmov"), lambda a, b, c: c.pick(a, b))
)
ROWS.each("b32", lshl=lshift, lshr=rshift)
ROWS.each("b64", "T=T,u32", lshl=lambda a, b: a << b.to("u64"), lshr=lambda a, b: a >> b.to("u64"))
ROWS.each("i32 i64", "T=T,u32", ashr=lambda a, b: a >> b.to(f"u{a.width}"))
ROWS.each("i32 u32 i64 u64", "T=T,u32", bfe=_extract)
ROWS.each(
    "b32 b64",
    "u32=T",
    bcnt0_i32=lambda a: (~a).apply("ctpopi"),
    bcnt1_i32=lambda a: a.apply("ctpopi"),
)
ROWS.each(
    "b32 b64",
    "mask=T,u32",
    bitcmp0=lambda a, at: (a & _bit(a, at)).eq(0),
    bitcmp1=lambda a, at: (a & _bit(a, at)).ne(0),
)
ROWS.each(
    "b32 b64",
    "T=u32,T",
    bitset0=lambda at, a: a & ~_bit(a, at),
    bitset1=lambda at, a: a | _bit(a, at),
)
ROWS.named("b64=b32", bitreplicate_b64_b32=lambda a: _spread(a.to("u64"), 1, 2, 32))
ROWS.each(
    "i32",
    **dict.fromkeys(("add", "add_co", "addk", "addk_co"), _add),
    **dict.fromkeys(("sub", "sub_co"), _subtract),
    abs=abs,
    absdiff=lambda a, b: abs(a - b),
    movk=same,
    mulk=mul,
)
ROWS.each("i32", "T=T,T,mask", cmovk=lambda a, old, scc: scc.pick(a, old))
ROWS.each("i32 u32", min=lambda a, b: (a.min(b), a < b), max=lambda a, b: (a.max(b), a >= b))
ROWS.each("u32", "T=T,T,mask", add=add_carry, addc=add_carry, sub=sub_borrow, subb=sub_borrow)
ROWS.each("u32", **{f"lshl{count}_add": partial(_shift_add, count) for count in range(1, 5)})
ROWS.each("i8 i16", "i32=T", sext_i32=same)
ROWS.named(
    "u32=u16x2",
    **{f"pack_{'lh'[x]}{'lh'[y]}_b32_b16": _halves(x, y) for x in (0, 1) for y in (0, 1)},
)
ROWS.named("f32=f16x2", cvt_hi_f32_f16=lambda a: a[1])
