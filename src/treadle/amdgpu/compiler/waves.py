"""AMD's instructions for coordinates, lane traffic, packed dots and matrix products."""

from __future__ import annotations

from typing import Any

from treadle.amdgpu.chips import Chip
from treadle.gpu.ops import ACTION, GROUP, ITEM, WAVE
from treadle.gpu.threads import ThreadLowering
from treadle.ir.core import Op, Value
from treadle.loom.fragments import layout_of
from treadle.loom.lowering.matrices import counted, spread, sum_type
from treadle.loom.lowering.numbers import convert
from treadle.loom.types import BF16, BUFFER, F16, I8, I16, I32, I64, INTEGERS, element_of
from treadle.support.errors import Unsupported

# DPP controls that swap lanes 1 and 2 apart (quad_perm), and on RDNA 4 and 8 apart (row_xmask).
_SWAPS = {1: 0xB1, 2: 0x4E, 4: 0x164, 8: 0x168}
_IN_PLACE = 0xE4
# Where the hidden arguments hold the x of a coordinate, and its type.
_HIDDEN = {"workgroup.count": (0, I32), "workgroup.size": (12, I16)}


class AmdLowering(ThreadLowering):
    def __init__(self, chip: Chip, *rest: Any) -> None:
        self.family = chip.family
        super().__init__(*rest)

    def coordinate(self, name: str, axis: int) -> Value:
        if name not in _HIDDEN:
            level = ITEM if name == "workitem.id" else GROUP
            return self.intrinsic(f"amdgcn.{name}.{'xyz'[axis]}", I32, level=level)
        start, type = _HIDDEN[name]
        hidden = self.intrinsic("amdgcn.implicitarg.ptr", BUFFER, level=GROUP, space="constant")
        return self.b.load(type, hidden, start + axis * type.bytes, align=type.bytes)

    def ballot(self, vote: Value | None = None) -> Value:
        return self.intrinsic("amdgcn.ballot", INTEGERS[self.lanes], vote or True, level=WAVE)

    def first_word(self, word: Value) -> Value:
        return self.intrinsic("amdgcn.readfirstlane", I32, word, level=WAVE)

    def lane_word(self, word: Value, lane: Value) -> Value:
        b = self.b
        if b.level(lane) <= WAVE:
            return self.intrinsic("amdgcn.readlane", I32, word, lane, level=WAVE)
        place = b.mul(lane, 4)
        near = self.intrinsic("amdgcn.ds.bpermute", I32, place, word)
        if self.family != "gfx11" or self.occupied <= 32:
            return near
        # There a permute stays in its half of the wave, so it is repeated with the halves swapped.
        zero, whole = b.constant(0, I32), self.whole
        if not whole:
            place, word = self.enlisted_word(place, zero), self.enlisted_word(word, zero)
        far = self.intrinsic("amdgcn.ds.bpermute", I32, place, self.partner_word(word, 32))
        crosses = b.compare("uge", b.apply("xori", lane, b.low(self.lane)), 32)
        return b.select(crosses, far if whole else self.dismissed_word(far), near)

    def partner_word(self, word: Value, distance: int) -> Value:
        b = self.b
        if distance <= (2 if self.family == "gfx9" else 8):
            return self._dpp(word, _SWAPS[distance])
        if self.family != "gfx9" and distance == 16:
            straight = 0x76543210, 0xFEDCBA98
            return self.intrinsic("amdgcn.permlanex16", I32, word, word, *straight, True, False)
        if self.family != "gfx9":
            return self.intrinsic("amdgcn.permlane64", I32, word)
        if distance < 32:
            return self.intrinsic("amdgcn.ds.swizzle", I32, word, distance << 10 | 31)
        # Counted afresh, since an enlisted lane has no work-item id.
        lane = self.intrinsic("amdgcn.mbcnt.lo", I32, -1, 0)
        lane = self.intrinsic("amdgcn.mbcnt.hi", I32, -1, lane)
        return self.lane_word(word, b.apply("xori", lane, 32))

    def _dpp(self, word: Value, control: int) -> Value:
        return self.intrinsic("amdgcn.update.dpp", I32, 0, word, control, 15, 15, True)

    def enlisted_word(self, word: Value, filler: Value) -> Value:
        """A DPP copy comes first, or LLVM takes the result to be as uniform as `word` is."""
        return self.intrinsic("amdgcn.set.inactive", I32, self._dpp(word, _IN_PLACE), filler)

    def dismissed_word(self, word: Value) -> Value:
        return self.intrinsic("amdgcn.strict.wwm", I32, word)

    def wait(self, scope: str) -> None:
        self.b.emit(ACTION, name=f"amdgcn.{'s' if scope == 'workgroup' else 'wave'}.barrier")

    def dot(self, kind: str, lhs: Value, rhs: Value, total: Value) -> Value | None:
        left, right, count = kind[0], kind[2], 32 // int(kind[1])
        if self.family != "gfx9":
            operands = left == "s", lhs, right == "s", rhs, total, False
            return self.intrinsic(f"amdgcn.sudot{count}", I32, *operands)
        if left == right:
            return self.intrinsic(f"amdgcn.{left}dot{count}", I32, lhs, rhs, total, False)
        return None

    def product(self, op: Op) -> Value:
        b, wide = self.b, sum_type(op)
        layout = layout_of(self.kernel, "result", op.result.type, op)
        factors = []
        for role in ("lhs", "rhs"):
            layout_of(self.kernel, role, op[role].type, op)
            value, element = self[op[role]], op[role].type.element
            exact = element.family == "float" and element.bits == 8
            factors.append(convert(b, value, F16) if exact else value)
        kinds = {element_of(value.type) for value in factors}
        if kinds not in ({F16}, {BF16}, {I8}):
            given = f"{op['lhs'].type.element} by {op['rhs'].type.element}"
            raise Unsupported(
                f"{self.family} has no instruction for vector.mma of {given}", op.span
            )
        init, (kind,) = self[op["init"]], kinds
        if kind is I8:
            return self._integer_product(factors, init, "saturate" in op.get("flags", ()))
        halves: tuple[int, ...] = (0, 1) if kind is F16 else ()
        if self.family != "gfx9" and element_of(init.type) is kind:
            name, halves = f"amdgcn.wmma.{kind}.16x16x16.{kind}", halves and (0, 1, 2, -1)
            total = self.intrinsic(name, init.type, *factors, init, False, halves=halves)
            return spread(self, counted(self, total, layout), layout, op)
        init = convert(b, counted(self, init, layout), wide)
        if self.family == "gfx9":
            name = f"amdgcn.mfma.f32.16x16x16{'f16' if kind is F16 else 'bf16.1k'}"
            total = self.intrinsic(name, init.type, *factors, init, 0, 0, 0, halves=halves)
        else:
            name = f"amdgcn.wmma.f32.16x16x16.{kind}"
            total = self.intrinsic(name, init.type, *factors, init, halves=halves)
        return spread(self, total, layout, op)

    def _integer_product(self, factors: list[Value], init: Value, saturate: bool) -> Value:
        b, type = self.b, init.type
        lhs, rhs = (b.bitcast(value, I32) for value in factors)
        start = b.constant(0, type) if saturate else init
        if self.family == "gfx9":  # Its product is twice as deep, so half of it is zeros.
            deep = [b.resize(value, I64, signed=False) for value in (lhs, rhs)]
            total = self.intrinsic("amdgcn.mfma.i32.16x16x32.i8", type, *deep, start, 0, 0, 0)
        else:
            operands = True, lhs, True, rhs, start, False
            total = self.intrinsic("amdgcn.wmma.i32.16x16x16.iu8", type, *operands)
        return self.intrinsic("sadd.sat", type, total, init) if saturate else total
