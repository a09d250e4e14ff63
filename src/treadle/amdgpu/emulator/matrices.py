"""WMMA: a 16 by 16 product over the whole wave, as a chain of fused multiply-adds in k's order.

Lane l holds row l mod 16 of A, and that column of B and of the accumulator. So 16 lanes of one
register are a row of B or of the accumulator, and nothing has to be transposed.

                    gfx11                           gfx12
    A and B         all of k, read from lanes 0-15  each group of 16 lanes has the next run of k
    accumulator     rows deal round the groups      a group has a run of rows: 0-7 and 8-15, or in
                                                    wave64 0-3, 8-11, 4-7 and 12-15
    16-bit result   one half of each register       packed in pairs
"""

from __future__ import annotations

import re
from typing import NamedTuple

from treadle.amdgpu.emulator.layout import TEMPORARIES
from treadle.amdgpu.emulator.numbers import FLOATS, Number, width_of
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.unit import Refused, Unit
from treadle.amdgpu.isa import Instruction
from treadle.ir.core import Value
from treadle.loom.build import Builder
from treadle.loom.types import F32, I32, vector

NAME = re.compile(r"v_wmma_(\w+)_16x16x(\d+)_([a-z]+\d+)(?:_(\w+))?")
_SIDE = 16
_ROW = 4 * _SIDE


class _Form(NamedTuple):
    """`negated` and `negated_high` are the modifiers `neg_lo` and `neg_hi`."""

    result: str
    depth: int
    types: tuple[str, str]
    negated: int
    negated_high: int
    high: bool
    clamp: bool
    is_constant: bool


def multiply(r: Registers, instruction: Instruction) -> None:
    found, modifiers = NAME.fullmatch(instruction.name), instruction.modifiers
    assert found is not None
    result, left, right, start = instruction.operands
    negated, types = modifiers.get("neg_lo", 0), (found[3], found[4] or found[3])
    if found[1] == "i32":  # There `neg_lo` says which operands are signed.
        first, second = ("ui"[negated >> at & 1] + found[3][2:] for at in (0, 1))
        negated, types = 0, (first, second)
    high = bool(modifiers.get("op_sel", 0) & 4)
    is_constant = start.kind != "vgpr"
    if start.kind == "scalar":
        raise Refused("its accumulator is a scalar register")
    if is_constant:
        word = r.lanes(start)
        r.set_vector(TEMPORARIES[0], (word & 0xFFFF) * 0x10001 if "16" in found[1] else word)
    r.close()
    flags = negated, modifiers.get("neg_hi", 0), high, bool(modifiers.get("clamp")), is_constant
    numbers = result.value, left.value, right.value, TEMPORARIES[0] if is_constant else start.value
    r.call(_product, _Form(found[1], int(found[2]), types, *flags), *map(r.unit.vgpr, numbers))


def _product(unit: Unit, b: Builder, form: _Form, state: Value, *homes: Value) -> None:
    result, left, right, start = homes
    is_float, words = form.result in FLOATS, vector(_SIDE, I32)
    element, groups = F32 if is_float else I32, unit.lanes // _SIDE
    row_type = vector(_SIDE, element)
    tiles, sums = [b.allocate(form.depth * _ROW) for _ in "ab"], b.allocate(_SIDE * _ROW)

    for side, (tile, home, type) in enumerate(zip(tiles, (left, right), form.types, strict=True)):
        fields = 32 // width_of(type)
        runs = 1 if unit.generation < 12 else min(groups, form.depth // fields)
        for k in range(form.depth):
            group, at = divmod(k, form.depth // runs)
            if at % fields == 0:
                word = b.load(words, state, b.add(home, at // fields * unit.stride + group * _ROW))
            value = Number(b, word).field(type, at % fields)
            negated = (form.negated_high if k % 2 else form.negated) >> side & 1
            b.store((-value if negated and is_float else value).value, tile, k * _ROW)

    def cell(row: int) -> tuple[int, int, int]:
        """A row's register, group and half."""
        if unit.generation < 12:
            return row // groups, row % groups, int(form.high and "16" in form.result)
        group, at = (row // 8, row % 8) if groups == 2 else (row // 8 | row // 2 & 2, row % 4)
        return (at // 2, group, at % 2) if "16" in form.result else (at, group, 0)

    def initial(row: int) -> Number:
        register, group, half = cell(row)
        offset = (0 if form.is_constant else register * unit.stride) + group * _ROW
        value = Number(b, b.load(words, state, b.add(start, offset))).field(form.result, half)
        value = abs(value) if form.negated_high & 4 else value
        return -value if form.negated & 4 else value

    initials = [initial(row) for row in range(_SIDE)] if form.clamp else []
    for row in range(_SIDE):
        b.store(b.constant(0, words) if form.clamp else initial(row).value, sums, row * _ROW)
    height = unit.chunk // 2 if unit.chunk > 4 else 4  # Rows whose sums fill half the registers.

    def band(top: Value) -> None:
        def turn(k: Value, *totals: Value) -> list[Value]:
            across, column = b.load(row_type, tiles[1], k), b.add(k, b.mul(top, 4))
            factors = [b.load(element, tiles[0], b.add(column, 4 * n)) for n in range(height)]
            return [
                b.apply("fmaf" if is_float else "fmai", b.tile(factor, _SIDE), across, total)
                for factor, total in zip(factors, totals, strict=True)
            ]

        places = [b.mul(b.add(top, n), _ROW) for n in range(height)]
        totals = [b.load(row_type, sums, place) for place in places]
        totals = b.loop(0, form.depth * _ROW, _ROW, turn, totals, unroll=0)
        for total, place in zip(totals, places, strict=True):
            b.store(total, sums, place)

    b.loop(0, _SIDE, height, band, unroll=0)
    for row in range(_SIDE):
        register, group, half = cell(row)
        place = b.add(result, register * unit.stride + group * _ROW)
        total = Number(b, b.load(row_type, sums, row * _ROW), signed=True)
        if form.clamp:
            total = (total.to("i64") + initials[row].to("i64")).saturated("i32")
        code = total.encoded(form.result)
        if "16" in form.result:
            code = (
                code << 16 * half
                | Number(b, b.load(words, state, place)) & 0xFFFF << 16 - 16 * half
            )
        b.store(code.value, state, place)
