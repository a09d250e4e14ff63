"""Instructions that move values between lanes, or pick a register by M0."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from treadle.amdgpu.emulator.layout import TEMPORARIES, Fault
from treadle.amdgpu.emulator.numbers import Number
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.unit import Refused, Unit
from treadle.amdgpu.isa import Instruction, Operand
from treadle.amdgpu.isa.instruction import EXEC, M0, NULL
from treadle.cpu.routines import each_lane
from treadle.ir.core import Value
from treadle.loom.build import Builder
from treadle.loom.types import BUFFER, I32, vector

_MOVED, _SOURCES, _COPY = TEMPORARIES


def fetch_dpp(r: Registers, instruction: Instruction) -> tuple[Operand, Number | None]:
    """The first source after its move, and the lanes that may write, unless all may."""
    modifiers, lanes = instruction.modifiers, range(r.unit.lanes)
    operand = next(o for o in instruction.operands if o.name == "src0")
    if "dpp8" in modifiers:
        sources = [lane & ~7 | modifiers["dpp8"] >> 3 * (lane & 7) & 7 for lane in lanes]
        allowed, zeros = [True] * len(lanes), True
    else:
        within = [_dpp_source(modifiers["dpp_ctrl"], lane & 15) for lane in lanes]
        sources = [lane & ~15 | at if 0 <= at < 16 else -1 for lane, at in enumerate(within)]
        rows, banks = modifiers["row_mask"], modifiers["bank_mask"]
        allowed = [bool(rows >> lane // 16 & banks >> lane // 4 % 4 & 1) for lane in lanes]
        zeros = bool(modifiers["bound_ctrl"])
    _permute(r, operand.value, sources)
    enabled = None if all(allowed) else _per_lane(r, allowed).ne(0)
    any_lane = bool(modifiers["fi"]) or r.step.full
    if not any_lane or -1 in sources:
        origin = _per_lane(r, sources)
        valid = origin.ne(-1) if any_lane else origin.ne(-1) & _is_on(r, origin)
        if zeros:
            r.set_vector(_MOVED, valid.pick(r.vector(_MOVED), 0))
        else:
            enabled = enabled & valid if enabled else valid
    return operand._replace(value=_MOVED), enabled


def _dpp_source(control: int, lane: int) -> int:
    """The lane of its row that one reads. There may be no such lane."""
    if control < 0x100:
        return lane & 12 | control >> 2 * (lane & 3) & 3
    if control in (0x140, 0x141):
        return lane ^ (15 if control == 0x140 else 7)
    n = control & 15
    moves = {0x10: lane + n, 0x11: lane - n, 0x12: (lane - n) % 16, 0x15: n, 0x16: lane ^ n}
    return moves[control >> 4]


def swizzle(r: Registers, instruction: Instruction) -> None:
    result, data = instruction.operands
    control = instruction.modifiers["offset"]
    sources = [lane & 32 | _swizzle_source(control, lane & 31) for lane in range(r.unit.lanes)]
    _permute(r, data.value, sources)
    moved = r.vector(_MOVED)
    r.set_vector(result.value, _is_on(r, _per_lane(r, sources)).pick(moved, 0))


def _swizzle_source(control: int, lane: int) -> int:
    mask, turn = control & 31, control >> 5 & 31
    if control >= 0xE000:
        return int(f"{lane:05b}"[::-1], 2) >> mask.bit_count() | lane & mask
    if control >= 0xC000:
        return (lane & mask | lane + (-turn if control & 1024 else turn) & ~mask) & 31
    if control >= 0x8000:
        return lane & 28 | control >> 2 * (lane & 3) & 3
    return (lane & mask | turn) ^ control >> 10 & 31


def swap_halves(r: Registers, instruction: Instruction) -> None:
    result, data = instruction.operands
    if r.unit.lanes == 64:
        _permute(r, data.value, [lane ^ 32 for lane in range(64)])
        r.set_vector(result.value, r.vector(_MOVED))


def permute_rows(r: Registers, instruction: Instruction) -> None:
    result, data, *selectors = instruction.operands
    for operand in selectors:
        r.settle(operand)
    other_row = 16 * ("x16" in instruction.name)
    known = None if "_var_" in instruction.name else [r.uniform(o).known for o in selectors]
    if known and None not in known:
        nibbles = [(word or 0) >> 4 * at & 15 for word in known for at in range(8)]
        sources = [lane & ~15 ^ other_row | nibbles[lane & 15] for lane in range(r.unit.lanes)]
        _permute(r, data.value, sources)
        origin = _per_lane(r, sources)
    else:
        lane, words = r.lane_numbers(), [r.lanes(operand) for operand in selectors]
        chosen = (lane & 8).eq(0).pick(*words) >> (lane << 2) if known else words[0]
        origin = _gather(r, data.value, lane & ~15 ^ other_row | chosen & 15)
    moved, flags = r.vector(_MOVED), instruction.modifiers.get("op_sel", 0)
    if not flags & 1:  # The bits are `fi` and `bound_ctrl`.
        moved = _is_on(r, origin).pick(moved, 0 if flags & 2 else r.vector(result.value))
    r.set_vector(result.value, moved)


def permute_by_address(r: Registers, instruction: Instruction) -> None:
    result, address, data = instruction.operands
    # Before gfx12, the halves of a wave64 permute apart.
    reach = r.unit.lanes - 1 if r.unit.generation >= 12 else 31
    named = r.lanes(address) + instruction.modifiers["offset"] >> 2
    partner = named & reach | r.lane_numbers() & ~reach
    if "bpermute" in instruction.name:
        on = _is_on(r, _gather(r, data.value, partner))
        moved = r.vector(_MOVED) if "_fi_" in instruction.name else on.pick(r.vector(_MOVED), 0)
    else:
        r.set_vector(_SOURCES, partner)
        r.close()
        r.call(_send, None, r.unit.vgpr(data.value), r.exec)
        moved = r.vector(_MOVED)
    r.set_vector(result.value, moved)


def read_lane(r: Registers, instruction: Instruction) -> None:
    result, data, *chosen = instruction.operands
    r.close()
    lane = r.wide(chosen[0]) if chosen else r.exec.apply("cttzi")
    word = r.b.load(I32, r.state, _cell(r, data, lane))
    r.set_scalar(result.value, Number(r.b, word))


def write_lane(r: Registers, instruction: Instruction) -> None:
    result, data, chosen = instruction.operands
    r.close()
    r.b.store(r.uniform(data).value, r.state, _cell(r, result, r.wide(chosen)))


def _cell(r: Registers, register: Operand, lane: Number) -> Value:
    return ((lane & r.unit.lanes - 1) * 4 + r.unit.vgpr(register.value)).value


def move_relative(r: Registers, instruction: Instruction) -> None:
    name, (result, source) = instruction.name, instruction.operands
    if "fi" in instruction.modifiers:
        raise Refused("it has both DPP and a register chosen by M0")
    r.close()
    r.flush()
    b, unit, m0, kind = r.b, r.unit, r.scalar(M0), name.split("_")[1].removeprefix("movrel")
    added = (m0 & 1023, m0 >> 16 & 1023) if "_2_" in name else (m0, m0)

    def home(operand: Operand, side: int) -> Value:
        number = added[side].to("u64") * ("sd"[side] in kind) + operand.value
        limit = unit.vgprs if operand.kind == "vgpr" else NULL
        if "sd"[side] in kind:
            r.require(number + operand.count <= limit, Fault.INDEX, m0)
        return (number * unit.stride + unit.vgpr(0) if operand.kind == "vgpr" else number * 4).value

    if name[0] == "s":
        words = [r.uniform(source, word).value for word in range(source.count)]
        value = b.load(b.concat(words).type, r.state, home(source, 0)) if "s" in kind else None
        b.store(value or b.concat(words), r.state, home(result, 1))
        r.forget(0, EXEC + 2)
        return
    if source.kind != "vgpr":
        r.set_vector(_COPY, r.lanes(source))
        r.close()
        source = source._replace(kind="vgpr", value=_COPY)
    start, end = home(source, 0), home(result, 1)
    moved, old = (Number(b, b.load(r.words, r.state, b.add(r.open(), at))) for at in (start, end))
    b.store(r.mask(r.mask_register(EXEC)).pick(moved, old).value, r.state, b.add(r.open(), end))
    r.close()


def _per_lane(r: Registers, words: Sequence[int]) -> Number:
    with r.b.inside(r.block):
        table = r.b.pure("wave.data", BUFFER, contents=struct.pack(f"<{len(words)}i", *words))
    return r.table(table)


def _is_on(r: Registers, lane: Number) -> Number:
    halves = [r.spread(r.scalar(EXEC + word)) for word in range(r.mask_words)]
    return ((lane < 32).pick(halves[0], halves[-1]) >> lane & 1).ne(0) | r.step.full


def _permute(r: Registers, register: int, sources: Sequence[int]) -> None:
    r.close()
    b, unit = r.b, r.unit
    whole = b.load(vector(unit.lanes, I32), r.state, unit.vgpr(register))
    order = [lane if source < 0 else source for lane, source in enumerate(sources)]
    b.store(b.permute([whole], order), r.state, unit.vgpr(_MOVED))


def _gather(r: Registers, register: int, sources: Number) -> Number:
    """Gives `sources` again, as the next run sees it."""
    r.set_vector(_SOURCES, sources)
    r.close()
    r.call(_fetch, None, r.unit.vgpr(register))
    return r.vector(_SOURCES)


def _partner(unit: Unit, b: Builder, state: Value, lane: Value) -> Value:
    named = Number(b, b.load(I32, state, b.add(b.mul(lane, 4), unit.vgpr(_SOURCES))))
    return (named.to("u64") * 4).value


def _fetch(unit: Unit, b: Builder, form: None, state: Value, data: Value) -> None:
    def move(lane: Value) -> None:
        word = b.load(I32, state, b.add(data, _partner(unit, b, state, lane)))
        b.store(word, state, b.add(b.mul(lane, 4), unit.vgpr(_MOVED)))

    each_lane(b, b.constant(unit.everyone), unit.lanes, move)


def _send(unit: Unit, b: Builder, form: None, state: Value, data: Value, mask: Value) -> None:
    def move(lane: Value) -> None:
        word = b.load(I32, state, b.add(data, b.mul(lane, 4)))
        b.store(word, state, b.add(_partner(unit, b, state, lane), unit.vgpr(_MOVED)))

    b.store(b.constant(0, vector(unit.lanes, I32)), state, unit.vgpr(_MOVED))
    each_lane(b, mask, unit.lanes, move)
