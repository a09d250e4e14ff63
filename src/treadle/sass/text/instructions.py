"""One written op to an instruction's op."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from treadle.ir.core import Block, Op
from treadle.sass.dialect.editing import named_as
from treadle.sass.dialect.function import Function
from treadle.sass.dialect.registers import Location, mask_of, registers_in
from treadle.sass.dialect.shapes import (
    CARRIER,
    CONTROLS,
    WITHOUT_CONTROL,
    Shape,
    kind_named,
)
from treadle.sass.isa import Control, EncodingError, Instruction, parse_instruction
from treadle.sass.isa.instruction import CONTROL_SHIFT, WORD
from treadle.sass.isa.syntax import HIDDEN, is_relative, split
from treadle.sass.text import fields
from treadle.sass.text.syntax import Statement

_KEYS = ["at", "guard", "operands", "sched", "reads", "writes", "relocation", "raw"]
_CARRIER_KEYS = ["at", "reads", "writes", "relocation", "raw"]
_DISTANCE = re.compile(r"\.([+-]0x[0-9a-fA-F]+)")


def read_instruction(
    function: Function, statement: Statement, labels: Mapping[str, Block | str]
) -> tuple[Op, int | None, Sequence[Location], bool]:
    """An op without values, its `raw`, its results' registers before any edit, and whether it is
    a branch that leaves its target to the terminator."""
    written, name = statement.attrs, statement.name
    raw = statement.read("raw", fields.read_raw)
    control = statement.read("sched", fields.read_sched)
    control = control or (Control() if raw is None else CONTROLS[raw >> CONTROL_SHIFT])
    op = Op(kind_named(name), (), (), {"instruction": None, "control": control}, (), statement.span)
    if "at" in written:
        op.attrs["at"] = statement.read("at", fields.read_number)
    if statement.successors:
        raise statement.fault("only a terminator has successors")
    shape = None if raw is None else function.shapes[raw & WITHOUT_CONTROL]
    statement.allow(_CARRIER_KEYS if name == CARRIER else _KEYS)
    for key in ("reads", "writes"):
        if key in written:
            op.attrs[key] = mask_of(statement.read(key, fields.read_registers) or ())
    if "relocation" in written:
        op.attrs["relocation"] = statement.read("relocation", fields.read_string)
    implied = registers_in(op.attrs.get("writes", 0))
    if name == CARRIER:
        if raw is None:
            raise statement.fault(f"{CARRIER} is nothing without its raw")
        op.trivia = Shape(raw & WITHOUT_CONTROL, None)
        return op, raw, implied, False
    try:
        aimless = _parse(op, statement, shape.instruction if shape else None, labels)
        stated = function.shapes.of(op["instruction"])
    except EncodingError as error:
        raise statement.fault(str(error), "operands") from None
    if not shape or not shape.instruction:
        shape = stated
        opcode = named_as(name, op["instruction"])[1]
        if opcode not in (None, stated.word & 0xFFF):
            raise statement.fault(f"these operands make this {stated.kind.name}", name)
    op.trivia = shape
    is_restated = len(statement.results) - len(implied) == len(stated.writes) != len(shape.writes)
    return op, raw, [*(stated if is_restated else shape).writes, *implied], aimless


def _parse(
    op: Op, statement: Statement, before: Instruction | None, labels: Mapping[str, Block | str]
) -> bool:
    """Sets the op's instruction and target. An address stays as it was until lowering."""
    mnemonic, modifiers = named_as(statement.name, Instruction(""))[0][:2]
    head = ".".join((mnemonic, *modifiers))
    operands = split(f"{head} {statement.read('operands', fields.read_string) or ''}")[3]
    if any(".reuse" in operand for operand in operands):
        raise EncodingError("reuse flags belong in sched, as in reuse=[0]")
    count = sum(not operand.startswith((HIDDEN, "residue(")) for operand in operands)
    last = operands[count - 1] if count else ""
    is_indirect = mnemonic.startswith("BRX")
    relative, aimless = is_indirect or is_relative(mnemonic, head), False
    old = "0x0"
    if before and before.mnemonic == mnemonic and before.operands:
        old = fields.operands_of(before)[len(before.operands) - 1]
        old = old if old.lstrip("-").startswith("0x") else "0x0"
    if last in labels:
        op.attrs["target"], operands[count - 1] = labels[last], old
    elif last.startswith("L_"):
        raise EncodingError(f"there is no sass.label named {last}")
    elif relative and (distance := _DISTANCE.fullmatch(last)):
        operands[count - 1] = hex(int(distance[1], 16) - WORD * is_indirect)
    elif relative and last.lstrip("-")[:1].isdigit():
        raise EncodingError("a target is a label, or for a branch the cf op's block, not a number")
    elif relative and mnemonic in ("BRA", "CALL", "WARPSYNC"):
        operands.insert(count, old)
        aimless = True
    guard = (statement.read("guard", fields.read_string) or "").strip().removeprefix("@")
    line = f"{head} {', '.join(operands)}"
    op.attrs["instruction"] = parse_instruction(f"@{guard} {line}" if guard else line)
    return aimless
