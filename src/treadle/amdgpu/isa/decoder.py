"""Bytes to table rows and operands. A word that any check fails is unknown, never guessed at."""

from __future__ import annotations

from typing import NamedTuple

from treadle.amdgpu.isa import constants, registers
from treadle.amdgpu.isa.instruction import EXEC, M0, SCC, VCC, Instruction, Kind, Operand
from treadle.amdgpu.isa.layouts import (
    DPP8,
    DPP8_FI,
    DPP16,
    LAYOUTS,
    LITERAL,
    UNASSIGNED,
    Layout,
    dpp_control_text,
    split_pair,
)
from treadle.amdgpu.isa.tables import Row, Slot, Table

_DPP = {DPP8: "8", DPP8_FI: "8", DPP16: "16"}
_UNSPOKEN = {"vcc": VCC, "exec": EXEC, "m0": M0, "scc": SCC}


class Part(NamedTuple):
    """An instruction, or half of a VOPD pair. `operands` go with `row.slots`."""

    row: Row
    word: int
    operands: list[Operand]


class Decoder:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._layouts: dict[int, Layout] = {}
        self._rows: dict[tuple[str, str, int], list[Row]] = {}

    def parts(self, code: bytes, offset: int) -> tuple[list[Part], int]:
        """The parts of the instruction at `offset` (none if it is unknown), and its size."""
        word = int.from_bytes(code[offset : offset + 16], "little")
        layout = self._layouts.get(word & 0xFFFF0001) or self._layout(word)
        size = layout.size
        if layout.name == "VOPD":
            x, y = split_pair(word)
            found = [
                self._part("VOPDX", "", x >> 25 & 15, x),
                self._part("VOPDY", "", y >> 25 & 31, y),
            ]
        else:
            dpp = "" if layout.dpp_shift is None else _DPP.get(word >> layout.dpp_shift & 511, "")
            size += 4 * bool(dpp)
            opcode = word >> layout.opcode_shift & (1 << layout.opcode_width) - 1
            found = [self._part(layout.name, dpp, opcode, word)]
        parts = []
        has_literal = False
        for part in found:
            if part is None or (layout.name == "VOPD" and self._table.wave_size == 64):
                return [], min(size, len(code) - offset)
            parts.append(part)
            for operand in part.operands:
                has_literal |= operand.kind == "literal"
        size += 4 * has_literal
        return (parts, size) if offset + size <= len(code) else ([], len(code) - offset)

    def _layout(self, word: int) -> Layout:
        layouts = LAYOUTS[self._table.generation]
        layout = next((x for x in layouts if word & x.mask == x.bits), UNASSIGNED)
        self._layouts[word & 0xFFFF0001] = layout
        return layout

    def _part(self, encoding: str, dpp: str, opcode: int, word: int) -> Part | None:
        key = encoding, dpp, opcode
        if (rows := self._rows.get(key)) is None:
            rows = self._rows[key] = self._table.numbered(*key)
        for row in rows:
            if not (word ^ row.bits) & row.deciding:
                return part_of(row, word)
        return None


def part_of(row: Row, word: int) -> Part | None:
    """The operands of a word of this row, if all are valid."""
    operands = []
    for slot in row.slots:
        operand = slot.operands.get(word & slot.mask) or _operand(slot, word, row.size)
        if operand is None:
            return None
        operands.append(operand)
    if row.dpp == "16" and not dpp_control_text(row.modifiers["dpp_ctrl"].value(word)):
        return None
    return Part(row, word, operands)


def _operand(slot: Slot, word: int, size: int) -> Operand | None:
    high = bool(word & slot.high)
    field = (word & slot.field & ~slot.high) >> slot.shift << slot.scale
    kind: Kind
    if slot.style == "literal":
        kind, value = "literal", 0
    elif slot.style == "register":
        if slot.width == 9 and field < 256:
            # The bit that picks a VGPR's half in a short encoding is part of any other number.
            field, high = word >> slot.shift & 511, high and not slot.high & slot.field
        if (found := _register(slot, field)) is None:
            return None
        kind, value = found
    elif slot.style == "vcc":
        kind, value = "scalar", VCC
    elif slot.style == "implicit":
        kind, value = "scalar", _UNSPOKEN[slot.name]
    elif slot.style == "off":
        kind, value = "off", 0
    elif slot.style == "branch":
        kind, value = "branch", 4 + 4 * constants.signed(field, 16)
    else:
        negative = slot.style == "offset" and slot.accepts == "-"
        kind, value = "immediate", constants.signed(field, slot.width) if negative else field
    if kind == "literal":
        value = (word >> 8 * size & constants.WORD) << 32 * (slot.constants == "f64")
    if kind in ("literal", "constant") and slot.type in ("i16", "f16", "bf16"):
        value, high = value >> 16 * high & 0xFFFF, False
    neg, absolute = bool(word & slot.neg), bool(word & slot.abs)
    operand = Operand(slot.name, slot.role, kind, value, slot.count, slot.type, high, neg, absolute)
    if kind != "literal" and slot.width <= 16:
        slot.operands[word & slot.mask] = operand
    return operand


def _register(slot: Slot, number: int) -> tuple[Kind, int] | None:
    if number >= 256 or (slot.vector and slot.width < 9):
        valid = slot.vector and number % 256 + slot.count <= registers.VGPR_COUNT
        return ("vgpr", number % 256) if valid else None
    if number == LITERAL:
        return ("literal", 0) if "l" in slot.accepts else None
    if "c" in slot.accepts:
        # LLVM reads some half-precision operands as integers; the hardware does not.
        inline = constants.inline_bits(
            slot.type if slot.type in ("f16", "bf16") else slot.constants
        )
        if number in inline:
            return "constant", inline[number]
    named = registers.scalar(number, slot.count)
    return ("scalar", number) if named and named[1] in slot.accepts else None


def implicit_operands(row: Row) -> tuple[Operand, ...]:
    found = (slot.operands.get(0) or _operand(slot, 0, 0) for slot in row.implicit)
    return tuple(filter(None, found))


def instruction(parts: list[Part], code: bytes) -> Instruction:
    if len(parts) == 2:
        halves = tuple(instruction([part], code) for part in parts)
        return Instruction("v_dual", "VOPD", code, (), {}, (), halves)
    row, word, operands = parts[0]
    modifiers = {name: modifier.value(word) for name, modifier in row.modifiers.items()}
    if row.encoding == "VOP3" and "op_sel" in modifiers:
        modifiers["op_sel"] = word >> 11 & 15  # The text lists the result after the last source.
    elif row.encoding == "SMEM":
        modifiers.update((o.name, o.value) for o in operands if o.name == "offset")
        operands = [o for o in operands if o.name != "offset"]
        if operands and all(o.name != "soffset" for o in operands):
            operands.append(Operand("soffset", "read", "off", 0, 1, "bits"))
    elif row.name.startswith("v_fma_mix"):
        operands = [_mixed(o, modifiers["op_sel_hi"] << 1 >> i & 1) for i, o in enumerate(operands)]
    name, encoding = row.name, row.encoding
    if encoding.startswith("VOPD"):
        name, encoding = name.replace("dual_", ""), "VOPD"
    every = _ZEROS.get(encoding, {}) | modifiers
    return Instruction(name, encoding, code, tuple(operands), every, implicit_operands(row))


_ZEROS = {
    "VOP3": dict.fromkeys(("clamp", "omod", "op_sel"), 0),
    "VOP3P": dict.fromkeys(("clamp", "op_sel", "neg_lo", "neg_hi"), 0) | {"op_sel_hi": 7},
}


def _mixed(operand: Operand, is_half: int) -> Operand:
    """An inline constant of `v_fma_mix*` is an f16 or an f32, as its bit of `op_sel_hi` says."""
    if operand.kind != "constant" or is_half:
        return operand
    code = constants.inline_codes("f16")[operand.value]
    return operand._replace(value=constants.inline_bits("32")[code])
