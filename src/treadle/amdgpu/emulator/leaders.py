"""Registers that are held as their rows' leaders, while one block is lifted. See `shapes`.

Between blocks the leaders lie in their own part of the state, and the register's home is stale.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from treadle.amdgpu.emulator import transfers
from treadle.amdgpu.emulator.layout import TEMPORARIES, VGPR
from treadle.amdgpu.emulator.numbers import Number, Pair
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.semantics import row_of
from treadle.amdgpu.emulator.shapes import Plan, Shape
from treadle.amdgpu.emulator.transfers import Form
from treadle.amdgpu.emulator.unit import Unit
from treadle.amdgpu.isa import Operand
from treadle.ir.core import Value
from treadle.loom.build import Builder
from treadle.loom.types import I32, vector

_SIGN = 1 << 31
_PLACE = TEMPORARIES[1]  # A pair.


class Leader(NamedTuple):
    """One row of a register. A high word also has its low word, and the key of its kink."""

    word: Number
    low: Number | None = None
    key: Number | None = None


class Held(NamedTuple):
    shape: Shape
    rows: Sequence[Leader]


class Leaders:
    """All that it builds goes ahead of the open run."""

    def __init__(self, r: Registers, entering: Mapping[int, Shape]) -> None:
        self.r = r
        self.rows = range(r.unit.lanes // r.unit.row)
        self.shapes = {n - VGPR: shape for n, shape in entering.items() if n >= VGPR}
        self._known: dict[int, Sequence[Leader]] = {}
        self._changed: set[int] = set()
        self._expanded: set[int] = set()
        # For each row of a mask: the carry, the sum and the two terms.
        self._carries: dict[int, list[Sequence[Number]]] = {}

    def _of(self, number: int) -> Sequence[Leader]:
        r, shape = self.r, self.shapes[number]
        if number not in self._known:
            count = 1 + shape.is_high + bool(shape.kink)
            places = [[r.unit.leader(number, row, at) for at in range(count)] for row in self.rows]
            self._known[number] = [
                Leader(*(Number(r.b, r.b.load(I32, r.state, at)) for at in row)) for row in places
            ]
        return self._known[number]

    def _read(self, operand: Operand, row: int, word: int = 0) -> Leader:
        """A word that has no shape reaches only results that are dead, so anything will do."""
        if operand.kind != "vgpr":
            return Leader(self.r.uniform(operand, word))
        if operand.value + word not in self.shapes:
            return Leader(Number(self.r.b, self.r.b.constant(0, I32)))
        return self._of(operand.value + word)[row]

    def evaluate(self, plan: Plan) -> dict[int, Held]:
        """What `commit` is to write."""
        r, (result, *others) = self.r, plan.part.operands
        for operand in others:
            if operand.type != "mask":
                r.settle(operand)
        with r.b.inside(r.block):
            found = [self._evaluate(plan, row) for row in self.rows]
        if plan.part.name == "v_add_co_u32":
            self._carries[others[0].value] = [carry for _, carry in found]
        return {
            result.value + at: Held(shape, [words[at] for words, _ in found])
            for at, shape in enumerate(plan.shapes)
            if shape
        }

    def _evaluate(self, plan: Plan, row: int) -> tuple[list[Leader], Sequence[Number]]:
        name, meaning = plan.part.name, row_of(plan.part.name)
        assert meaning is not None
        sources = [o for o in plan.part.operands if o.role == "read"]
        carry: Sequence[Number] = ()
        if name == "v_add_co_ci_u32":
            carry = self._carries[sources.pop().value][row]
        words = [self._read(operand, row) for operand in sources]
        values: list[Number | Pair] = []
        for at, (operand, leader) in enumerate(zip(sources, words, strict=True)):
            type = meaning.sources[min(at, len(meaning.sources) - 1)]
            if type == "pair":
                high = self._read(operand, row, 1)
                words[at] = leader._replace(key=high.key)
                values.append(Pair(leader.word, high.word))
            else:
                values.append(leader.word.field(type))
        found = meaning.function(*values, *carry[:1])
        value, *flags = (
            found if isinstance(found, tuple) and not isinstance(found, Pair) else [found]
        )
        results = [Leader(word.bits) for word in (value if isinstance(value, Pair) else [value])]
        if (shape := plan.shapes[-1]) and shape.is_high:
            low = carry[1] if carry else results[0].word if len(results) > 1 else words[1].word
            keyed = words[plan.keyed] if plan.keyed >= 0 else Leader(carry[1 - plan.keyed])
            is_signed = name == "v_ashrrev_i32" or ("_i64_" in name and plan.keyed < 2)
            key = keyed.key or keyed.word ^ _SIGN * is_signed
            results[-1] = Leader(results[-1].word, low, key if shape.kink else None)
        return results, [*flags, results[0].word, *(leader.word for leader in words)]

    def commit(self, written: int, results: Mapping[int, Held]) -> None:
        """`written` has a bit for each VGPR that the instruction wrote, in whatever way."""
        for number in [number for number in self.shapes if written >> number & 1]:
            del self.shapes[number]
        for number, (shape, rows) in results.items():
            self.shapes[number], self._known[number] = shape, rows
            self._changed.add(number)
            self._expanded.discard(number)

    def expand(self, wanted: int) -> None:
        """Puts all the lanes of these VGPRs in their homes."""
        r = self.r
        for number, shape in self.shapes.items():
            if wanted >> number & 1 and number not in self._expanded:
                r.vacate(number)
                with r.b.inside(r.block):
                    words = [word for row in self._of(number) for word in row if word]
                form = shape.step, shape.is_high, shape.kink
                r.inline(_expand, form, r.unit.vgpr(number), *words)
                self._expanded.add(number)

    def leave(self, entering: Mapping[int, Shape], live: int) -> None:
        """Makes the state what a successor expects. It may be called for each, in its own block."""
        r, known, expanded = self.r, dict(self._known), set(self._expanded)
        kept = [number for number in self.shapes if VGPR + number in entering]
        self.expand(live >> VGPR & ~sum(1 << number for number in kept))
        for number in self._changed.intersection(kept):
            for row, leader in enumerate(self._of(number)):
                for at, word in enumerate(filter(None, leader)):
                    r.b.store(word.value, r.state, r.unit.leader(number, row, at))
        self._known, self._expanded = known, expanded

    def transfer(self, shape: Shape, form: Form, register: int, data: int, base: Number) -> None:
        """Loads or stores through an address that has a shape. There must be no open run."""
        r, words = self.r, []
        for row in self.rows:
            low = self._of(register)[row].word
            high = self._of(register + 1)[row] if transfers.is_wide(form) else Leader(low.like(0))
            words += [low, high.word, high.key or low]
        whole = form, shape.step, shape.kink
        r.inline(_by_leaders, whole, r.unit.vgpr(data), base, r.exec, r.step.address, *words)


_Kink = tuple[int, int] | None


def _expand(
    unit: Unit, b: Builder, form: tuple[int, bool, _Kink], state: Value, home: Value, *words: Value
) -> None:
    step, is_high, kink = form
    count = 1 + is_high + bool(kink)

    def ramp(step: int) -> Number:
        return Number(
            b, b.constant([step * lane for lane in range(unit.row)], vector(unit.row, I32))
        )

    for row in range(len(words) // count):
        word, *rest = (Number(b, b.tile(x, unit.row)) for x in words[row * count :][:count])
        word += (rest[0] > ~ramp(step)).to("u32") if is_high else ramp(step)
        if kink:
            word -= (rest[1] > ~ramp(kink[0])).to("u32") * kink[1]
        b.store(word.value, state, b.add(home, 4 * unit.row * row))


def _by_leaders(unit: Unit, b: Builder, whole: tuple[Form, int, _Kink], *arguments: Value) -> None:
    """After the state, data, base, EXEC and pc come each row's low word, high word and key."""
    form, step, kink = whole
    state, data, base, mask, pc, *words = arguments
    lows, highs, keys = ([Number(b, word) for word in words[at::3]] for at in range(3))
    access = transfers.Access(unit, b, form, [state, data, data, base, mask, pc])
    unbroken = [reduce(Number.max, keys) < 2**32 - (unit.row - 1) * kink[0]] if kink else []
    access.by_rows(
        step,
        [access.address_from(low, high) for low, high in zip(lows, highs, strict=True)],
        lows,
        unbroken,
        lambda: unit.call(b, _by_lanes, whole, *arguments),
    )


def _by_lanes(unit: Unit, b: Builder, whole: tuple[Form, int, _Kink], *arguments: Value) -> None:
    form, step, kink = whole
    state, data, base, mask, pc, *words = arguments
    place = unit.vgpr(_PLACE)
    unit.call(b, _expand, (step, False, None), state, place, *words[::3])
    if transfers.is_wide(form):
        rows = zip(words[1::3], words[::3], words[2::3], strict=True)
        highs = [word for row in rows for word in row[: 2 + bool(kink)]]
        unit.call(b, _expand, (step, True, kink), state, place + unit.stride, *highs)
    unit.call(b, transfers.lane_by_lane, form, state, data, place, base, mask, pc)
