"""A kernel body's lowering for a GPU, over the few things that differ between makes.

Every reduction and scan in a wave is a butterfly: each lane trades its running total with the lane
whose number differs in one bit. A lane that is idle counts as a neutral value.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

from treadle.gpu.access import AccessBuilder
from treadle.gpu.ops import GROUP, INTRINSIC, ITEM, WAVE
from treadle.ir.core import Op, Type, Value
from treadle.loom.build import size_of
from treadle.loom.integers import Facts
from treadle.loom.kernel import MOST_ITEMS, Kernel
from treadle.loom.lowering.items import LOAD, STORE
from treadle.loom.lowering.state import Handler
from treadle.loom.lowering.teams import TeamLowering, identity
from treadle.loom.types import BUFFER, I1, I8, I32, I64, INTEGERS, element_of, length_of

_WORK_ITEMS = 2**32  # A launch has fewer than this along each axis.


class ThreadLowering(TeamLowering):
    """`counts` and `size` are what the host region shows of the launch."""

    b: AccessBuilder

    def __init__(
        self,
        b: AccessBuilder,
        kernel: Kernel,
        handlers: Mapping[str, Handler],
        counts: Sequence[Facts],
        size: Sequence[Facts],
    ) -> None:
        super().__init__(b, kernel, handlers, b.constant(0), 1)
        size = [_within(facts, MOST_ITEMS) for facts in size]
        counts = [_within(n, (_WORK_ITEMS - 1) // s.low) for n, s in zip(counts, size, strict=True)]
        ranges = {
            "workgroup.size": size,
            "workgroup.count": counts,
            "workgroup.id": [Facts(0, facts.high - 1) for facts in counts],
            "workitem.id": [Facts(0, facts.high - 1) for facts in size],
        }
        self.coordinates = {
            name: [self._coordinate(name, axis, facts) for axis, facts in enumerate(each)]
            for name, each in ranges.items()
        }
        (x, y, z), (width, height, depth) = (
            self.coordinates[name] for name in ("workitem.id", "workgroup.size")
        )
        position = b.add(x, b.mul(width, b.add(y, b.mul(height, z))))
        self.population = total = b.mul(width, b.mul(height, depth))
        b.bound(total, Facts(1, MOST_ITEMS))
        b.bound(position, Facts(0, b.facts(total).high - 1))
        self.lane = b.apply("remui", position, self.lanes)
        self.subgroups = b.apply("divui", b.add(total, self.lanes - 1), self.lanes)
        self.subgroup = wave = b.apply("divui", position, self.lanes)
        if b.known(wave) is None:
            self.subgroup = b.resize(self.shared_word(b.low(wave)), I64, signed=False)
            b.bound(self.subgroup, b.facts(wave))
        self.occupied = min(b.facts(total).high, self.lanes)  # No later lane is ever active.
        self.filled = prod(facts.multiple for facts in size) % self.lanes == 0
        self.storage: dict[Op | None, Value] = {}  # An op that is lowered again keeps its memory.
        self.source: Op | None = None  # The op that is being lowered, if it is a collective.
        self.unroll: int | str | None = None  # The hint of the loop that is being lowered.
        self.repeats = 0  # How many loops are open.

    def _coordinate(self, name: str, axis: int, facts: Facts) -> Value:
        if facts.constant is not None:
            return self.b.constant(facts.constant)
        value = self.b.resize(self.coordinate(name, axis), I64, signed=False)
        self.b.bound(value, facts)
        return value

    # What a make of GPU supplies. A word is an `i32`.

    @abstractmethod
    def coordinate(self, name: str, axis: int) -> Value:
        """One of `coordinates`, as a narrower integer."""

    @abstractmethod
    def first_word(self, word: Value) -> Value:
        """The first active lane's."""

    @abstractmethod
    def lane_word(self, word: Value, lane: Value) -> Value:
        """That of the lane with this number, itself a word."""

    @abstractmethod
    def partner_word(self, word: Value, distance: int) -> Value:
        """That of the lane whose number differs in the bit `distance`."""

    @abstractmethod
    def wait(self, scope: str) -> None:
        """Holds the subgroup or workgroup until all of it is here."""

    @abstractmethod
    def product(self, op: Op) -> Value:
        """The result of a `vector.mma`."""

    def dot(self, kind: str, lhs: Value, rhs: Value, total: Value) -> Value | None:
        """A word of packed products, such as `u8s8`, if one instruction gives it."""
        return None

    # What a make of GPU may refine. These suit one whose waves run in lockstep.

    def finish(self) -> None:
        """The whole body has been lowered."""

    def shared_word(self, word: Value) -> Value:
        """A word that all lanes have, at the level of the wave."""
        return self.first_word(word)

    def enlisted_word(self, word: Value, filler: Value) -> Value:
        """With `filler` in idle lanes, if they can take part in what leads to `dismissed_word`."""
        return word

    def dismissed_word(self, word: Value) -> Value:
        """The same, for the active lanes alone."""
        return word

    def partner_total(
        self, total: Value, distance: int, joined: Sequence[int], filler: Value
    ) -> Value:
        """One step of a butterfly, after those over the distances `joined`."""
        return self.partner(total, distance)

    def wave_total(self, value: Value, kind: str) -> Value | None:
        """The reduction over all active lanes, if one instruction gives it."""
        return None

    def meet(self, ordering: str) -> None:
        """Orders the active lanes' accesses among themselves."""
        self.fence("subgroup", ordering)

    def leave_unless(self, condition: Value) -> None:
        """The threads in which it is false have nothing more to do."""

    # Built on those

    def intrinsic(
        self, name: str, type: Type, *arguments: Value | int, level: int = ITEM, **attrs: Any
    ) -> Value:
        """A Python number stands for an `i32`, and a `bool` for an `i1`."""
        b = self.b
        values = [
            x if isinstance(x, Value) else b.constant(x, I1 if isinstance(x, bool) else I32)
            for x in arguments
        ]
        result = b.emit(INTRINSIC, [type], arguments=values, name=name, **attrs).result
        b.levels[result] = level
        return result

    @property
    def whole(self) -> bool:
        """Whether every lane of the wave is active here."""
        return self.filled and self.b.divergence <= WAVE

    def loop(
        self, first: Value, last: Value, step: Value, body: Callable[..., Any], inits: list[Value]
    ) -> list[Value]:
        """Where threads start within one step and all make as many trips, they share a counter."""
        b, stride, start = self.b, self.b.known(step), self.b.facts(first)
        even = (
            stride and 0 <= start.low <= start.high < stride and not b.facts(last).multiple % stride
        )
        if not even or b.level(first) < ITEM:
            return b.loop(first, last, step, body, inits, unroll=self.unroll)

        def trip(base: Value, *carried: Value) -> Any:
            return body(b.add(base, first), *carried)

        return b.loop(0, last, step, trip, inits, unroll=self.unroll)

    def allocate(self, owner: Op | None, size: int, align: int, space: str) -> Value:
        if owner not in self.storage:
            b, fields = self.b, {"memory_space": space, "base_alignment": max(align, 16)}
            with b.inside(b.root):
                length = b.constant(max(size, 1))
                op = b.emit("buffer.alloca", [BUFFER], byte_length=length, **fields)
                self.storage[owner] = op.result
        return self.storage[owner]

    def fence(self, scope: str, ordering: str, space: str | None = None) -> None:
        self.b.emit("buffer.fence", scope=scope, ordering=ordering, memory_space=space)

    def barrier(self, scope: str, space: str = "workgroup") -> None:
        only = "workgroup" if space in ("workgroup", "private") else None
        self.fence(scope, "release", only)
        self.wait(scope)
        self.fence(scope, "acquire", only)

    def wordwise(self, function: Callable[..., Value], *values: Value) -> Value:
        """Applies a function of words to values of any one type."""
        b, element, length = self.b, element_of(values[0].type), length_of(values[0].type)
        stored = I8 if element is I1 else INTEGERS[element.bits]
        padded = -(-length * stored.bytes // 4) * 4 // stored.bytes

        def words(value: Value) -> list[Value]:
            bits = b.resize(value, I8, signed=False) if element is I1 else b.bitcast(value, stored)
            if length == 1 and stored.bits < 32:
                return [b.resize(bits, I32, signed=False)]
            packed = b.bitcast(b.permute([bits], [at % length for at in range(padded)]), I32)
            return [b.slice(packed, at) for at in range(length_of(packed.type))]

        found = b.concat([function(*each) for each in zip(*map(words, values), strict=True)])
        if length == 1 and stored.bits < 32:
            found = b.resize(found, stored)
        found = b.slice(b.bitcast(found, stored), 0, length)
        return b.resize(found, I1) if element is I1 else b.bitcast(found, element)

    def first(self, value: Value) -> Value:
        return self.wordwise(self.first_word, value)

    def partner(self, value: Value, distance: int) -> Value:
        return self.wordwise(lambda word: self.partner_word(word, distance), value)

    def exchange(self, value: Value, lane: Value) -> Value:
        b, op = self.b, lane.op
        if op is not None and op.kind.lanewise == "xori" and op.operands[0] is self.lane:
            distance = b.known(op.operands[1]) or 0
            if 0 < distance < self.lanes and distance.bit_count() == 1:
                return self.partner(value, distance)
        number = b.apply("andi", b.low(lane), self.lanes - 1)
        return self.wordwise(lambda word: self.lane_word(word, number), value)

    def is_active(self, lane: Value) -> Value:
        b = self.b
        if self.whole:
            return b.constant(1, I1)
        active = self.ballot()
        return b.resize(b.apply("shrui", active, b.resize(lane, active.type)), I1)

    def vote(self, predicate: Value, kind: str, scope: str = "subgroup") -> Value:
        b = self.b
        if scope == "workgroup":
            return self._across_waves(self.vote(predicate, kind), kind, identity(kind, I1))
        if kind == "ori":
            return b.compare("ne", self.ballot(predicate), 0)
        return b.compare("eq", self.ballot(b.negate(predicate)), 0)

    def reduce(self, value: Value, kind: str, scope: str = "subgroup") -> Value:
        return self.combine(value, kind, scope, (self.lanes, 1))

    def combine(
        self,
        value: Value,
        kind: str,
        scope: str,
        cluster: tuple[int, int],
        mode: str | None = None,
        reverse: bool = False,
    ) -> Value:
        """A reduction, or a scan if `mode` is `inclusive` or `exclusive`."""
        b, (size, stride), whole = self.b, cluster, self.whole
        idle = identity(kind, element_of(value.type), visible=mode == "exclusive")
        filler = b.constant(idle, value.type)

        def settled(value: Value) -> Value:
            return value if whole else self.wordwise(self.dismissed_word, value)

        distances = [stride << bit for bit in range(size.bit_length() - 1)]
        total = None if mode or size < self.lanes else self.wave_total(value, kind)
        if total is None:
            total = value if whole else self.wordwise(self.enlisted_word, value, filler)
        else:
            distances, whole = [], True
        prefix = filler if mode == "exclusive" else value
        for step, distance in enumerate(distances):
            if distance >= self.occupied:
                break
            other = self.partner_total(total, distance, distances[:step], filler)
            total = b.apply(kind, other, total)
            if mode:
                side = b.apply("andi", b.low(self.lane), distance)
                follows = b.compare("eq" if reverse else "ne", side, 0)
                prefix = b.select(follows, b.apply(kind, settled(other), prefix), prefix)
        total = settled(total)
        if scope == "subgroup":
            return prefix if mode else total
        if not mode:
            return self._across_waves(total, kind, idle)
        before = self._across_waves(total, kind, idle, "sgt" if reverse else "slt")
        return b.apply(kind, before, prefix)

    def _across_waves(self, total: Value, kind: str, idle: float, order: str = "") -> Value:
        """Combines the totals of all waves, or of those that stand in `order` to this one."""
        b, type = self.b, total.type
        filler = b.constant(idle, type)
        if b.known(self.subgroups) == 1:
            return filler if order else total
        flags = element_of(type) is I1
        size, fresh = size_of(type), self.source not in self.storage
        pointer = self.allocate(self.source, size * b.facts(self.subgroups).high, 16, "workgroup")

        def place(wave: Value) -> dict[str, Any]:
            unchecked = dict.fromkeys(("length", "problem", "mask"))
            return dict(buffer=pointer, start=b.constant(0), offset=b.mul(wave, size), **unchecked)

        def stored(value: Value) -> Value:
            return b.resize(value, I8, signed=False) if flags else value

        def clear() -> None:
            b.emit(STORE, value=stored(filler), **place(self.subgroup))
            self.fence("workgroup", "release", "workgroup")
            self.meet("release")

        if fresh and b.divergence > GROUP:  # A wave may end before it gets here.
            with b.inside(b.root):
                clear()
        cell = stored(total)
        b.emit(STORE, value=cell, **place(self.subgroup))
        self.barrier("workgroup")

        def add(wave: Value, so_far: Value) -> list[Value]:
            part = b.emit(LOAD, [cell.type], **place(wave)).result
            more = b.apply(kind, so_far, b.resize(part, I1) if flags else part)
            return [
                b.select(b.compare(order, wave, self.subgroup), more, so_far) if order else more
            ]

        unroll = "full" if b.known(self.subgroups) else None
        (found,) = b.loop(0, self.subgroups, 1, add, [filler], unroll=unroll)
        b.levels[found] = WAVE if order else GROUP
        if self.repeats:  # The next trip writes the same cells.
            self.barrier("workgroup")
            if b.divergence > GROUP:
                clear()
        return found


def _within(facts: Facts, most: int) -> Facts:
    """What a count or a size can be if any thread runs."""
    low, high = (min(max(end, 1), most) for end in facts[:2])
    return Facts.exactly(low) if low == high else Facts(low, high, max(facts.multiple, 1))
