"""Decoded instructions as the text that LLVM's disassembler gives."""

from __future__ import annotations

from treadle.amdgpu.isa import constants, modifiers, registers
from treadle.amdgpu.isa.decoder import Part
from treadle.amdgpu.isa.immediates import NOTATIONS
from treadle.amdgpu.isa.instruction import Operand
from treadle.amdgpu.isa.tables import Row, Slot, Table


def show(parts: list[Part], table: Table, *, plain: bool = False) -> str:
    """`plain` writes numbers in place of those of LLVM's notations that drop bits."""
    return " :: ".join([_part(part, table, plain) for part in parts])


def show_data(code: bytes) -> str:
    if len(code) % 4:
        return ".byte " + ", ".join(f"{byte:#04x}" for byte in code)
    words = (int.from_bytes(code[at : at + 4], "little") for at in range(0, len(code), 4))
    return ".long " + ", ".join(f"{word:#010x}" for word in words)


def _part(part: Part, table: Table, plain: bool) -> str:
    row, word, operands = part
    texts = []
    for slot, operand in zip(row.slots, operands, strict=True):
        key = word & slot.mask
        if plain or (text := slot.texts.get(key)) is None:
            text = _operand(row, slot, word, operand, table, plain)
            if not plain and key in slot.operands:
                slot.texts[key] = text
        texts.append(text)
    key = word & row.modifier_mask
    if plain:
        tail = modifiers.show(row, word, table, plain=True)
    elif key in row.texts:
        tail = row.texts[key]
    else:
        tail = row.texts[key] = modifiers.show(row, word, table)
    return f"{row.mnemonic} {', '.join(texts)}".rstrip() + tail


def _operand(row: Row, slot: Slot, word: int, operand: Operand, table: Table, plain: bool) -> str:
    kind, value = operand.kind, operand.value
    if kind == "vgpr":
        text = registers.spell("v", value, slot.count)
        if "h" in slot.accepts:
            text += ".h" if operand.high else ".l"
    elif kind == "scalar":
        text, _ = registers.scalar(value, slot.count) or ("", "")
    elif kind == "constant" and plain and slot.constants == "splat":
        text = hex(constants.inline_bits("splat")[word >> slot.shift & 511])
    elif kind == "constant":
        text = constants.inline_text((word & slot.field) >> slot.shift, slot.constants)
    elif kind == "literal":
        text = _literal(row, slot, word >> 8 * row.size & constants.WORD, plain)
    elif kind == "off":
        return "off"
    elif kind == "branch":
        return str(word & 0xFFFF)
    else:
        return hex(value) if plain else _immediate(slot.style, value, table)
    if word & slot.sext:
        return f"sext({text})"
    if operand.abs:
        return f"{'-' * operand.neg}|{text}|"
    if operand.neg:
        return f"-{text}" if kind in ("vgpr", "scalar") else f"neg({text})"
    return text


def _literal(row: Row, slot: Slot, bits: int, plain: bool) -> str:
    kind = constants.KINDS[slot.constants]
    short = bits & 0xFFFF if kind.width == 16 else bits
    if plain:
        number = constants.signed(bits, 32) if kind.width == 16 else bits
        inline = constants.encode(number, slot.constants)[0] is not None
        return f"lit({number:#x})" if inline and slot.style == "register" else hex(number)
    code = constants.inline_codes(slot.constants).get(bits & (1 << kind.compared) - 1)
    if slot.style == "literal":
        if row.encoding == "SOPK" and code is not None:
            return constants.inline_text(code, slot.constants)
        return hex(bits)
    return hex(short) if code is None or slot.constants == "f64" else f"lit({bits:#x})"


def _immediate(style: str, value: int, table: Table) -> str:
    if style in NOTATIONS:
        return NOTATIONS[style].show(value, table)
    if style == "offset" and not value and table.generation == 11:
        return "null"
    if style == "endpgm":
        return str(value or "")
    return str(value) if style == "decimal" or (style == "small" and value <= 64) else hex(value)
