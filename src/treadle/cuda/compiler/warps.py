"""NVIDIA's instructions for coordinates, lane traffic, barriers and packed dots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.cuda.chips import Chip
from treadle.cuda.compiler.members import MEMBERS, resolve_members
from treadle.cuda.compiler.products import product
from treadle.gpu.ops import ACTION, COPY, GROUP, ITEM, WAVE
from treadle.gpu.threads import ThreadLowering
from treadle.ir.core import Op, Value
from treadle.loom.types import I1, I32, element_of

LANES = 32
_REGISTERS = {
    "workitem.id": "tid",
    "workgroup.size": "ntid",
    "workgroup.id": "ctaid",
    "workgroup.count": "nctaid",
}
_REDUCTIONS = {
    **{f"{name}i": name for name in ("add", "and", "or", "xor")},
    **{"minsi": "min", "maxsi": "max", "minui": "umin", "maxui": "umax"},  # noqa: PIE800
}


class NvidiaLowering(ThreadLowering):
    def __init__(self, chip: Chip, *rest: Any) -> None:
        self.chip = chip
        super().__init__(*rest)
        b = self.b
        self.warp = b.constant(-1, I32)  # The lanes that exist.
        if not self.filled:
            beyond = b.sub(b.mul(b.add(self.subgroup, 1), LANES), self.population)
            self.warp = b.apply("shrui", self.warp, b.apply("maxsi", b.low(beyond), 0))

    def finish(self) -> None:
        resolve_members(self.b.root.block, self.warp, self.b.level)

    @property
    def members(self) -> Value:
        if self.b.divergence <= WAVE:
            return self.warp
        mask = self.b.emit(MEMBERS, [I32]).result
        self.b.levels[mask] = WAVE
        return mask

    def coordinate(self, name: str, axis: int) -> Value:
        register = f"nvvm.read.ptx.sreg.{_REGISTERS[name]}.{'xyz'[axis]}"
        return self.intrinsic(register, I32, level=ITEM if name == "workitem.id" else GROUP)

    def shared_word(self, word: Value) -> Value:
        copy = self.b.emit(COPY, [I32], value=word).result
        self.b.levels[copy] = WAVE
        return copy

    def ballot(self, vote: Value | None = None) -> Value:
        if vote is None:
            return self.members
        return self.intrinsic("nvvm.vote.ballot.sync", I32, self.members, vote, level=WAVE)

    def first_word(self, word: Value) -> Value:
        return self.lane_word(word, self.b.apply("cttzi", self.members))

    def lane_word(self, word: Value, lane: Value) -> Value:
        """A lane that is not a member gives any word."""
        arguments = self.members, word, lane, LANES - 1
        level = max(self.b.level(lane), WAVE)
        return self.intrinsic("nvvm.shfl.sync.idx.i32", I32, *arguments, level=level)

    def partner_word(self, word: Value, distance: int) -> Value:
        return self.intrinsic(
            "nvvm.shfl.sync.bfly.i32", I32, self.members, word, distance, LANES - 1
        )

    def partner_total(
        self, total: Value, distance: int, joined: Sequence[int], filler: Value
    ) -> Value:
        """Idle lanes cannot be enlisted. But any active one of the partner's set has its total."""
        if self.whole:
            return self.partner(total, distance)
        b, pattern = self.b, 1
        for step in joined:
            pattern |= pattern << step
        start = b.apply("andi", b.apply("xori", b.low(self.lane), distance), ~sum(joined))
        active = b.apply("andi", b.apply("shrui", self.members, start), pattern)
        lane = b.add(start, b.sub(b.constant(31, I32), b.apply("ctlzi", active)))
        found = self.wordwise(lambda word: self.lane_word(word, lane), total)
        return b.select(b.compare("ne", active, 0), found, filler)

    def wave_total(self, value: Value, kind: str) -> Value | None:
        if self.chip.number < 80 or element_of(value.type) is not I32 or kind not in _REDUCTIONS:
            return None
        name = f"nvvm.redux.sync.{_REDUCTIONS[kind]}"
        return self.wordwise(
            lambda x: self.intrinsic(name, I32, x, self.members, level=WAVE), value
        )

    def vote(self, predicate: Value, kind: str, scope: str = "subgroup") -> Value:
        if scope == "workgroup":
            return super().vote(predicate, kind, scope)
        name = f"nvvm.vote.{'any' if kind == 'ori' else 'all'}.sync"
        return self.intrinsic(name, I1, self.members, predicate, level=WAVE)

    def meet(self, ordering: str) -> None:
        self.wait("subgroup")

    def barrier(self, scope: str, space: str = "workgroup") -> None:
        """The instruction orders all memory among those who wait."""
        self.wait(scope)

    def wait(self, scope: str) -> None:
        b = self.b
        if scope == "subgroup":
            b.emit(ACTION, arguments=[self.members], name="nvvm.bar.warp.sync")
            return
        aligned = ".aligned" if b.divergence == GROUP else ""  # All threads are at this very one.
        b.emit(ACTION, arguments=[b.constant(0, I32)], name=f"nvvm.barrier.cta.sync{aligned}.all")

    def leave_unless(self, condition: Value) -> None:
        """A barrier counts threads until they exit, and they must not wait at a vote instead."""
        b = self.b
        b.branch(condition, tuple, lambda: b.emit(ACTION, name="nvvm.exit").results)

    def dot(self, kind: str, lhs: Value, rhs: Value, total: Value) -> Value | None:
        b, left, right = self.b, kind[0], kind[2]
        name = f"nvvm.idp4a.{left}.{right}"
        if kind[1] == "8":
            return self.intrinsic(name, I32, lhs, rhs, total)

        def bytes_of(word: Value, sign: str, high: bool) -> Value:
            """Every other nibble. A signed one is the top of its byte, and counts 16-fold."""
            if (sign == "s") != high:
                word = b.apply("shrui" if high else "shli", word, 4)
            return b.apply("andi", word, ~0x0F0F0F0F if sign == "s" else 0x0F0F0F0F)

        scale = 4 * (left + right).count("s")
        found = b.constant(0, I32) if scale else total
        for high in False, True:
            factors = bytes_of(lhs, left, high), bytes_of(rhs, right, high)
            found = self.intrinsic(name, I32, *factors, found)
        return b.add(total, b.apply("shrsi", found, scale)) if scale else found

    def product(self, op: Op) -> Value:
        return product(self, op)
