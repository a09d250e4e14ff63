"""Integer division. Only RISC-V has it for vectors; others divide as floats where that is exact.

When both operands fit a float's significand, the rounded quotient never reaches the next integer,
so truncating it is exact. Divisors are not zero. MIN / -1 gives MIN, with remainder 0.
"""

from __future__ import annotations

from functools import partial

from treadle.codegen.builder import PURE, Lanes
from treadle.codegen.conversions import small_to_double, small_to_integer
from treadle.codegen.floats import integral
from treadle.codegen.shuffles import looped


def divide(a: Lanes, b: Lanes, signed: bool, remainder: bool = False) -> Lanes:
    """The quotient rounded toward zero, or the remainder that goes with it."""
    opcode = ("s" if signed else "u") + ("rem" if remainder else "div")
    if a.width == 1:
        return a.like(0) if remainder else a
    divisor = 0 if b.known is None else int(b.known) % (1 << a.width)
    plain = 0 < divisor < (1 << a.width) - 1
    if plain and (a.width < 64 or a.length == 1 or divisor.bit_count() == 1):
        return a.binary(opcode, b)  # LLVM multiplies or shifts.
    if a.length == 1 or a.function.traits.gpu or a.function.traits.riscv:
        return _native(opcode, a, b)
    if a.width == 64:
        return _wide(opcode, a, b)
    if a.width < 32:
        x, y = (value.resize(32, signed).cast("sitofp", "float") for value in (a, b))
        quotient = (x / y).cast("fptosi", "i32").resize(a.width)
    else:
        x, y = (value.cast("sitofp" if signed else "uitofp", "double") for value in (a, b))
        quotient = small_to_integer(integral(x / y, "trunc")).resize(32)
    return a - quotient * b if remainder else quotient


def divide_rounding(a: Lanes, b: Lanes, signed: bool, up: bool) -> Lanes:
    """The quotient rounded up or down."""
    quotient = divide(a, b, signed)
    adjust = (quotient * b).ne(a)
    if signed:
        adjust &= (a ^ b) >= 0 if up else (a ^ b) < 0
    return quotient + adjust.resize(a.width, signed=not up)


def _native(opcode: str, a: Lanes, b: Lanes) -> Lanes:
    if opcode[0] == "s":
        b = (a.eq(1 << a.width - 1) & b.eq(-1)).select(1, b)
    return a.binary(opcode, b)


def _wide(opcode: str, a: Lanes, b: Lanes) -> Lanes:
    def as_floats() -> list[Lanes]:
        x, y = small_to_double(a), small_to_double(b)
        quotient = integral(x / y, "trunc")
        return [small_to_integer(x - quotient * y if opcode.endswith("rem") else quotient)]

    def by_lanes() -> list[Lanes]:
        def body(*operands: Lanes) -> Lanes:
            return looped(partial(_native, opcode), operands, 1)

        return [a.function.routine(opcode, body, [a, b], f"noinline {PURE}")]

    offset = 1 << 50 if opcode[0] == "s" else 0
    spread = (a + offset) | (b + offset)
    small = a.function.call("i64", 1, "llvm.vector.reduce.or", spread).compare("ult", 1 << 51)
    return a.function.choose(small, as_floats, by_lanes, likely=True)[0]
