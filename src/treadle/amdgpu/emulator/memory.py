"""Memory instructions: works out each one's form and addresses, and calls its routine."""

from __future__ import annotations

import re
from functools import cache, partial
from typing import NamedTuple

from treadle.amdgpu.emulator import transfers
from treadle.amdgpu.emulator.atomics import UPDATES
from treadle.amdgpu.emulator.layout import KERNARG, REGION_BITS, TEMPORARIES, Fault, Wave
from treadle.amdgpu.emulator.numbers import Number, Pair, width_of
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.transfers import BUFFER, FLAT, GLOBAL, LDS, OFFSET, SCRATCH, Form
from treadle.amdgpu.emulator.unit import Refused
from treadle.amdgpu.isa import Instruction, Operand
from treadle.amdgpu.isa.instruction import EXEC, M0, NULL
from treadle.loom.types import I32, I64, INTEGERS

_PLACE, _DATA = TEMPORARIES[0], TEMPORARIES[2]  # `_DATA` may take two.
_PLAIN = re.compile(
    r"(?:s|s_buffer|ds|flat|global|scratch|buffer)_(load|store)(?:_addtid|_2addr(?:_stride64)?)?"
    r"(?:_d16(?:_hi)?)?_([biu]\d+)(?:_d16(?:_hi)?)?"
)
_ATOMIC = re.compile(r"(?:ds|\w+_atomic)_(?:pk_)?(\w+?)(?:_rtn)?_([biuf](?:32|64)|b?f16)")
_NOWHERE = 2**32 - 16  # A buffer offset past any descriptor's size.


class _Address(NamedTuple):
    space: str
    register: int
    base: Number


@cache
def form_of(name: str) -> Form | None:
    """Without its space."""
    if plain := _PLAIN.fullmatch(name):
        return Form("", plain[1], width_of(plain[2]) // 8, plain[2][0] == "i")
    if (atomic := _ATOMIC.fullmatch(name)) and atomic[1] in UPDATES:
        return Form("", f"{atomic[1]}_{atomic[2]}", max(width_of(atomic[2]) // 8, 4))
    return None


def scalar_load(r: Registers, instruction: Instruction) -> None:
    form, (result, base, added) = form_of(instruction.name), instruction.operands
    assert form is not None
    for operand in instruction.operands:
        r.settle(operand)
    if result.value == NULL:
        return
    if result.value + result.count > EXEC:
        r.close()
    b, pc = r.b, r.step.address
    with b.inside(r.block):
        offset, start = r.wide(added) + instruction.modifiers.get("offset", 0), r.wide(base)
        whole = -min(form.size, 4)
        if "buffer" not in instruction.name:
            if _load_arguments(r, form, result, (start + offset & whole).known):
                return
            r.forget(result.value, result.count)
            r.call(transfers.load_scalars, form, 4 * result.value, start + offset & whole, pc)
            return
        stride, part = (start >> 48 & 0x3FFF).max(1), form._replace(size=min(form.size, 4))
        size = r.uniform(base, 2).to("u64") * stride
        r.forget(result.value, result.count)
        for word in range(result.count):
            at, home = (offset & whole) + 4 * word, 4 * (result.value + word)
            arguments = r.state, home, ((start & 2**48 - 1) + at).value, pc
            b.store(size.like(0).to("u32").value, r.state, home)
            b.branch(
                (at < size).value, partial(r.unit.call, b, transfers.load_scalars, part, *arguments)
            )


def _load_arguments(r: Registers, form: Form, result: Operand, address: int | None) -> bool:
    """Needs no check, if the address is known to lie among the kernel's arguments."""
    b, offset = r.b, (address or 0) - (KERNARG << REGION_BITS)
    if not 0 <= offset <= r.unit.kernarg - form.size:
        return False
    arguments, element = (
        b.pointer(b.load(I64, r.state, Wave.KERNARG)),
        INTEGERS[8 * min(form.size, 4)],
    )
    for word in range(result.count):
        value = b.resize(b.load(element, arguments, offset + 4 * word), I32, form.signed)
        r.set_scalar(result.value + word, Number(b, value))
    return True


def vector_memory(r: Registers, instruction: Instruction) -> None:
    form, name, modifiers = form_of(instruction.name), instruction.name, instruction.modifiers
    assert form is not None
    for modifier in "gds", "tfe":
        if modifiers.get(modifier):
            raise Refused(f"it has the modifier {modifier}")
    for operand in instruction.operands:
        r.settle(operand)
    operands = {operand.name: operand for operand in instruction.operands}
    data = operands.get("vdata") or operands.get("data0") or operands["vdst"]
    address = _ADDRESSES[instruction.encoding](r, operands, instruction)
    form = form._replace(space=address.space)
    if "_d16" in name and form.action == "store":
        r.set_vector(_DATA, r.lanes(data) >> 16)
    r.close()

    def call(register: int, added: int = 0, *more: int) -> None:
        if r.shaped_transfer:
            return r.shaped_transfer(form, address.register, register, address.base + added)
        routine = transfers.lane_by_lane if more else transfers.transfer
        first, place, *others = map(r.unit.vgpr, (register, address.register, *more))
        r.call(routine, form, first, place, address.base + added, r.exec, r.step.address, *others)
        return None

    words = -(-form.size // 4)
    if form.action not in ("load", "store"):
        second = operands["data1"].value if "data1" in operands else data.value + data.count - words
        results = [operand.value for operand in instruction.operands if operand.role != "read"]
        call(data.value, 0, second, results[0] if results else _DATA)
    elif "_2addr" in name:
        second = operands["data1"].value if "data1" in operands else data.value + words
        scale = form.size * (64 if "stride64" in name else 1)
        parts = [(data.value, modifiers["offset0"]), (second, modifiers["offset1"])]
        # A load that overwrites the address goes last.
        overwrites = form.action == "load" and data.value <= address.register < second
        for register, offset in reversed(parts) if overwrites else parts:
            call(register, offset * scale)
    elif "_d16" in name:
        call(_DATA)
        if form.action == "load":
            new, old = r.vector(_DATA), r.lanes(data)
            merged = old & 0xFFFF | new << 16 if "_hi" in name else old & 0xFFFF0000 | new & 0xFFFF
            r.set_vector(data.value, merged)
    else:
        call(data.value)


def _computed(r: Registers, offsets: Number) -> int:
    r.set_vector(_PLACE, offsets)
    return _PLACE


def _immediate(r: Registers, instruction: Instruction) -> Number:
    return Number(r.b, r.b.constant(instruction.modifiers.get("offset", 0)))


def _local(r: Registers, operands: dict[str, Operand], instruction: Instruction) -> _Address:
    offset = _immediate(r, instruction)
    if "addr" in operands:
        return _Address(LDS, operands["addr"].value, offset)
    places = r.lane_numbers() * 4 + (r.spread(r.scalar(M0)) & 0xFFFF)
    return _Address(LDS, _computed(r, places), offset)


def _flat(r: Registers, operands: dict[str, Operand], instruction: Instruction) -> _Address:
    lanes, scalar, base = operands.get("vaddr"), operands.get("saddr"), _immediate(r, instruction)
    if scalar:
        with r.b.inside(r.block):
            base += r.wide(scalar)
    if lanes is None or lanes.kind == "off":
        register = _computed(r, r.lane_numbers() * 4 * (lanes is None))
    else:
        register = lanes.value
    if instruction.encoding == "SCRATCH":
        return _Address(SCRATCH, register, base)
    has_base = scalar is not None and scalar.kind != "off"
    return _Address(OFFSET if has_base else GLOBAL if scalar else FLAT, register, base)


def _buffer(r: Registers, operands: dict[str, Operand], instruction: Instruction) -> _Address:
    """The descriptor's `OOB_SELECT` says what is checked. `soffset` never is."""
    modifiers, lanes = {"idxen": 0, "offen": 0, **instruction.modifiers}, operands["vaddr"]
    with r.b.inside(r.block):
        low, high, records, flags = (r.uniform(operands["srsrc"], word) for word in range(4))
        r.require((high >> 30 | flags >> 23 & 1).eq(0), Fault.SWIZZLED, flags)
        base = Pair(low, high & 0xFFFF).whole + r.wide(operands["soffset"])
        stride, check = high >> 16 & 0x3FFF, flags >> 28 & 3
        size = check.eq(3).pick(records.min(_NOWHERE), records.eq(0).pick(0, _NOWHERE))
        if not modifiers["idxen"]:
            size = check.eq(0).pick(size.min(stride), size)
        r.b.store(size.to("u64").value, r.state, Wave.RECORDS)
        indices, reach = (check < 2).pick(records, -1), check.eq(0).pick(stride, -1)
    if modifiers["offen"] and not modifiers["idxen"] and not modifiers["offset"]:
        return _Address(BUFFER, lanes.value, base)
    offsets = r.lanes(lanes, lanes.count - 1) if modifiers["offen"] else r.lane_numbers() * 0
    offsets += modifiers["offset"]
    if modifiers["idxen"]:
        index = r.lanes(lanes)
        inside = (index < r.spread(indices)) & (offsets < r.spread(reach))
        offsets = inside.pick(index * r.spread(stride) + offsets, _NOWHERE)
    return _Address(BUFFER, _computed(r, offsets), base)


_ADDRESSES = {"DS": _local, "MUBUF": _buffer} | dict.fromkeys(("FLAT", "GLOBAL", "SCRATCH"), _flat)
