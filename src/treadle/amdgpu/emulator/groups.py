"""The entries of the CPU program, in which a task is a workgroup.

Its waves take turns on one thread. When none is merely paused, all that have not ended are at a
barrier and go on; so a wave that has ended has arrived.
"""

from __future__ import annotations

import re
from functools import partial

from treadle.amdgpu.emulator.layout import (
    ENDED,
    KERNARG,
    PACKET,
    REGION_BITS,
    VGPR,
    WINDOW_WORDS,
    Fault,
    Launch,
    Wave,
)
from treadle.amdgpu.emulator.numbers import Number, Pair
from treadle.amdgpu.emulator.unit import Unit
from treadle.amdgpu.isa.instruction import EXEC, TTMP
from treadle.amdgpu.objects import KernelCode
from treadle.ir.core import Op, Value
from treadle.loom.build import Builder
from treadle.loom.types import BUFFER, I1, I32, I64, vector

_TURN = 1 << 14  # Instructions.
_ARGUMENTS = BUFFER, I64, BUFFER, I64  # The launch's words, and v0 for each work-item.


def plan() -> Op:
    b = Builder([Value(type) for type in _ARGUMENTS])
    x, y, z = (b.load(I64, b.root.block.args[0], 8 * (Launch.GRID + axis)) for axis in range(3))
    return b.function("plan", [b.mul(b.mul(x, y), z)])


def run(unit: Unit, kernel: KernelCode, live: int, take_turns: bool) -> Op:
    """`live` has the registers that may be read before they are written, which start as zero.

    Waves that need not `take_turns` run to their ends one after another, in one state.
    """
    groups = _Groups(unit, kernel, live, take_turns)
    groups.b.loop(0, groups.states.value, 1, groups.prepare, unroll=0)
    first, last = groups.b.root.block.args[-2:]
    groups.b.loop(first, last, 1, groups.group, unroll=0)
    return groups.b.function("run")


class _Groups:
    def __init__(self, unit: Unit, kernel: KernelCode, live: int, take_turns: bool) -> None:
        self.unit, self.kernel, self.live, self.take_turns = unit, kernel, live, take_turns
        self.b = b = Builder([Value(type) for type in (*_ARGUMENTS, I64, I64)])
        self.launch, _, self.ids = b.root.block.args[:3]
        self.items, self.lds_bytes = self._word(Launch.ITEMS), self._word(Launch.LDS_BYTES)
        self.waves = self.items + (unit.lanes - 1) >> unit.lanes.bit_length() - 1
        self.size = unit.leader(unit.vgprs) + -(-unit.lanes * unit.scratch // 64) * 64
        self.lds_room = self.lds_bytes + 63 & -64
        self.states = self.waves if take_turns else self.waves.like(1)
        total = self.lds_room + self.states * self.size
        self.memory = b.emit("wave.scratch", [BUFFER], bytes=total.value).result
        self.lds = Number(b, b.address(self.memory))

    def _word(self, field: int) -> Number:
        return Number(self.b, self.b.load(I64, self.launch, 8 * field))

    def _state(self, wave: Value) -> Value:
        return self.b.pointer(
            (self.lds + self.lds_room + self.b.mul(wave, self.size * self.take_turns)).value
        )

    def group(self, number: Value) -> None:
        b, zeros = self.b, self.b.constant(0, vector(16, I32))
        rest, ids = Number(b, number), []
        for axis in range(3):
            count = self._word(Launch.GRID + axis).max(1)
            ids.append(rest.apply("remui", count).to("u32"))
            rest = rest.apply("divui", count)
        b.loop(0, self.lds_room.value, 64, lambda at: b.store(zeros, self.memory, at), unroll=0)

        def start(wave: Value) -> None:
            state = self._state(wave)
            self._start(state, number, ids, wave)
            entry = b.constant(self.kernel.entry)
            if self.take_turns:
                b.store(entry, state, Wave.PLACE)
                b.store(b.constant(0), state, Wave.STEPS)
            else:
                b.emit("func.call", [I64], callee="wave", operands=[state, entry])

        b.loop(0, self.waves.value, 1, start, unroll=0)
        if self.take_turns:
            b.repeat([b.constant(0, I1)], self._round, lambda paused: [paused])
        else:
            self._heed_stop(self._state(number), b.constant(self.kernel.entry))

    def prepare(self, wave: Value) -> None:
        """Fills in what is the same for every workgroup."""
        b, unit, state = self.b, self.unit, self._state(wave)
        for field, value in {
            Wave.LAUNCH: b.address(self.launch),
            Wave.KERNARG: self._word(Launch.REGIONS + 2 * WINDOW_WORDS * KERNARG).value,
            Wave.LDS: self.lds.value,
            Wave.LDS_BYTES: self.lds_bytes.value,
            Wave.SCRATCH: b.add(b.address(state), unit.leader(unit.vgprs)),
        }.items():
            b.store(value, state, field)

    def _start(self, state: Value, group: Value, ids: list[Number], wave: Value) -> None:
        b, unit = self.b, self.unit
        b.store(group, state, Wave.GROUP)
        b.store(wave, state, Wave.INDEX)
        scalars, whole = self._scalars(ids, Number(b, wave)), vector(unit.lanes, I32)
        for number in range(VGPR):
            if self.live >> number & 1 and not Wave.PLACE <= 4 * number <= Wave.NOTE + 8:
                b.store(scalars.get(number, ids[0].like(0)).value, state, 4 * number)
        b.store(b.load(whole, self.ids, b.mul(wave, unit.stride)), state, unit.vgpr(0))
        for row in range(unit.lanes // unit.row):
            leader = b.load(I32, self.ids, b.add(b.mul(wave, unit.stride), 4 * unit.row * row))
            b.store(leader, state, unit.leader(0, row))
        unset = (self.live >> VGPR & (1 << unit.vgprs) - 1) | 1
        # One loop for each stretch of registers.
        for stretch in re.finditer("1+", f"{unset - 1:b}"[::-1]):
            zeros, (first, last) = b.constant(0, whole), map(unit.vgpr, stretch.span())
            b.loop(first, last, unit.stride, partial(b.store, zeros, state), unroll=0)

    def _scalars(self, ids: list[Number], wave: Number) -> dict[int, Number]:
        """As "Initial Kernel Execution State" in LLVM's AMDGPUUsage has them."""
        descriptor, unit, found = self.kernel.descriptor, self.unit, dict[int, Number]()
        given = {
            "dispatch_ptr": PACKET << REGION_BITS,
            "kernarg_segment_ptr": KERNARG << REGION_BITS,
            "private_segment_size": unit.scratch,
        }
        for name, first in descriptor.user_sgprs().items():
            found[first], found[first + 1] = Pair.of(wave.like(given.get(name, 0)))
        present = (self.items - wave * unit.lanes).min(unit.lanes)
        found[EXEC], found[EXEC + 1] = Pair.of(wave.like(-1) >> 64 - present)
        enabled = [descriptor[f"system_sgpr_workgroup_id_{axis}"] for axis in "xyz"]
        index, system = wave.to("u32"), []
        if unit.generation >= 12:
            found[TTMP + 9], found[TTMP + 8] = ids[0], index << 25
            found[TTMP + 7] = ids[1] * enabled[1] & 0xFFFF | ids[2] * enabled[2] << 16
        else:
            system = [id for id, wanted in zip(ids, enabled, strict=True) if wanted]
        if descriptor["system_sgpr_workgroup_info"]:
            system.append(index.eq(0).pick(1 << 31, 0) | index << 20 | self.waves.to("u32"))
        return found | dict(enumerate(system, descriptor["user_sgpr_count"]))

    def _round(self, holding: Value) -> tuple[Value, list[Value]]:
        """Gives each wave a turn, except those at a barrier that is `holding`."""
        b, false = self.b, self.b.constant(0, I1)

        def turn(wave: Value, alive: Value, paused: Value) -> list[Value]:
            state = self._state(wave)
            place = Number(b, b.load(I64, state, Wave.PLACE))
            ready = place.ne(ENDED) & ((place & 1).eq(0) | b.negate(holding))
            [now] = b.branch(ready.value, lambda: [self._turn(state, place)], lambda: [place.value])
            place = Number(b, now)
            return [(place.ne(ENDED) | alive).value, ((place & 1).eq(0) | paused).value]

        alive, paused = b.loop(0, self.waves.value, 1, turn, [false, false], unroll=0)
        return alive, [paused]

    def _turn(self, state: Value, place: Number) -> Value:
        b, unit = self.b, self.unit
        steps, pc = Number(b, b.load(I64, state, Wave.STEPS)), (place & -2).value
        fuel = (self._word(Launch.MAX_STEPS) - steps).as_signed.min(_TURN)
        b.branch((fuel <= 0).value, lambda: unit.fail(b, state, Fault.STEPS, pc))
        self._heed_stop(state, pc)
        b.store(fuel.value, state, Wave.FUEL)
        reached = b.emit("func.call", [I64], callee="wave", operands=[state, pc]).result
        b.store((steps + fuel - b.load(I64, state, Wave.FUEL)).value, state, Wave.STEPS)
        b.store(reached, state, Wave.PLACE)
        return reached

    def _heed_stop(self, state: Value, pc: Value) -> None:
        place = {"buffer": self.launch, "offset": self.b.constant(8 * Launch.STOP)}
        how = {"value": self.b.constant(0), "kind": "load", "ordering": "relaxed"}
        asked = self.b.compare("ne", self.b.emit("wave.atomic", [I64], **place, **how).result, 0)
        self.b.branch(asked, lambda: self.unit.fail(self.b, state, Fault.STOPPED, pc))
