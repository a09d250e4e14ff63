"""What a combination of operands, each valid alone, may not do."""

from __future__ import annotations

from typing import NamedTuple

from treadle.amdgpu.isa.decoder import Part
from treadle.amdgpu.isa.instruction import M0, NULL, SCC, VCC
from treadle.amdgpu.isa.tables import Row

_ONE_SCALAR_ONLY = ("v_lshlrev_b64", "v_lshrrev_b64", "v_ashrrev_i64")
_ON_THE_BUS = {"vcc": (VCC, 2), "m0": (M0, 1)}


class Violation(NamedTuple):
    message: str
    part: int
    operand: int


def violation(parts: list[Part], generation: int) -> Violation | None:
    row = parts[0].row
    if row.encoding[0] != "V":
        return None
    if len(parts) == 2:
        # gfx12 gives the second of two moves a read port of its own.
        apart = generation == 12 and row.name == parts[1].row.name == "v_dual_mov_b32"
        return _constant_bus(parts, 2) or (
            None if apart else _banks(parts[0], parts[1], generation)
        )
    return _constant_bus(parts, _bus_limit(row))


def cannot_be_broken(parts: list[Part]) -> bool:
    """Whether no rule could object, whatever stood in place of the operands that are not VGPRs."""
    row, _, operands = parts[0]
    others = sum(operand.role == "read" and operand.kind != "vgpr" for operand in operands)
    within = others + len(row.implicit) <= _bus_limit(row)
    return len(parts) == 1 and (row.encoding[0] != "V" or within)


def _bus_limit(row: Row) -> int:
    return 1 if row.name in _ONE_SCALAR_ONLY else 2


def _constant_bus(parts: list[Part], limit: int) -> Violation | None:
    values = set()
    for part in parts:
        for slot in part.row.implicit:
            if slot.name in _ON_THE_BUS:
                values.add(_ON_THE_BUS[slot.name])
    for side, part in enumerate(parts):
        for index, operand in enumerate(part.operands):
            if operand.kind == "literal":
                values.add((-1, operand.count))
            elif operand.kind == "scalar" and operand.role == "read" and operand.value != NULL:
                unspoken = part.row.slots[index].style == "vcc"
                count = 1 if operand.value == SCC else operand.count
                values.add(_ON_THE_BUS["vcc"] if unspoken else (operand.value, count))
            if len(values) > limit:
                most = ("one scalar register or literal", "two scalar registers or literals")
                message = (
                    f"this instruction can read only {most[limit - 1]} (the constant bus limit);"
                    " move one to a VGPR first"
                )
                return Violation(message, side, index)
    return None


def _banks(x: Part, y: Part, generation: int) -> Violation | None:
    """Sources in the same position share a read port. An accumulator is the third source."""
    sides = [(*p.operands[1:], *p.operands[:1] * (p.operands[0].role == "both")) for p in (x, y)]
    for index, (left, right, banks) in enumerate(zip(*sides, (4, 4, 2), strict=False)):
        if generation == 12 and left.value == right.value:
            continue  # One read serves both. LLVM 22 refuses this, but Triton 3.9 emits it.
        if left.kind == right.kind == "vgpr" and (left.value - right.value) % banks == 0:
            message = (
                f"v{left.value} and v{right.value} are in the same bank: in a VOPD pair, their"
                f" numbers must differ modulo {banks}"
            )
            return Violation(message, 1, (index + 1) % len(y.operands))
    return None
