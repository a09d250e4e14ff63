"""Finds the address arithmetic whose lanes are evenly spaced, so that it can be done in scalars.

A *row* is 16 lanes or the whole wave, and its *leader* is the first. A register has a `Shape` if,
in every row, lane i is the leader plus i times a constant step. An instruction that keeps a shape
runs for the leaders alone (see `leaders`), and an access through it looks at no other lane.

That is exact in 32 bits and in 64, but widening is not: a row may wrap part way along. So the high
word of a widened value may have a *kink*, which says where lanes drop and by how much. Accesses
test that no row reaches it, and expanding a register to all its lanes applies it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from treadle.amdgpu.emulator.flow import BasicBlock, Step, address_of
from treadle.amdgpu.emulator.layout import VGPR
from treadle.amdgpu.emulator.memory import form_of
from treadle.amdgpu.emulator.semantics import row_of
from treadle.amdgpu.isa import Instruction, Operand

_LARGEST = 1 << 20
_WORDS = {"b32", "u32", "i32", "u24", "i24", "pair"}


class Shape(NamedTuple):
    """The low `zeros` bits of each leader are zero. `known` is a constant operand's value.

    A word that `is_high` belongs to a 64-bit value with this step, whose low word has the
    `identity` that `low` names. With a `kink` (s, n), lane i is less by n * 2**32 if its row's key
    plus i * s passes 32 bits. `last` is the number of a row's last lane, if there is a step.
    """

    step: int
    zeros: int = 0
    known: int | None = None
    identity: Hashable = None
    is_high: bool = False
    low: Hashable = None
    kink: tuple[int, int] | None = None
    last: int = 0

    @property
    def reach(self) -> int:
        return self.last * self.step

    @property
    def never_carries(self) -> bool:
        return self.reach < 1 << self.zeros


class Plan(NamedTuple):
    """The shapes of an operation's result words. A kink's key comes from the source `keyed`."""

    part: Instruction
    shapes: tuple[Shape | None, ...]
    keyed: int = 0


class Shaping(NamedTuple):
    """For blocks, the shapes on entry. For steps, the plans; and for accesses, the address's shape.

    `carried` has the planned steps whose carry some other instruction needs in every lane.
    """

    row: int
    entering: dict[BasicBlock, dict[int, Shape]]
    plans: dict[Step, list[Plan]]
    carried: set[Step]
    accesses: dict[Step, Shape]


def _sum(*terms: Shape) -> Shape | None:
    kinks = [term.kink for term in terms if term.kink]
    total = Shape(sum(term.step for term in terms), min(term.zeros for term in terms))
    return (
        None
        if len(kinks) > 1
        else total._replace(kink=next(iter(kinks), None), last=max(term.last for term in terms))
    )


def _scaled(a: Shape, factor: int) -> Shape:
    zeros = min(a.zeros + (factor & -factor).bit_length() - 1, 32) if factor else 32
    return Shape(
        a.step * factor, zeros, kink=a.kink and (a.kink[0], a.kink[1] * factor), last=a.last
    )


def _product(a: Shape, b: Shape, narrow: bool = False) -> Shape | None:
    """If `narrow`, only 24 bits of each count."""
    a, b = (b, a) if b.step else (a, b)
    if b.known is not None and b.known < _LARGEST and (a.never_carries or not narrow):
        return _scaled(a, b.known)
    return None if a.step else Shape(0)


def _left(a: Shape | None, count: Shape) -> Shape | None:
    if a and count.known is not None and count.known < 32:
        return _scaled(a, 1 << count.known)
    return Shape(0) if a and not a.step and not count.step else None


def _right(a: Shape, count: Shape) -> Shape | None:
    gone = count.known is not None and a.reach < 1 << (count.known & 31)
    return Shape(0) if gone and a.never_carries else None


def _masked(a: Shape, b: Shape) -> Shape | None:
    a, b = (b, a) if b.step else (a, b)
    field = (1 << a.reach.bit_length()) - (a.step & -a.step)
    if b.known is None or not a.never_carries or b.known & field not in (0, field):
        return None
    return Shape(a.step * bool(b.known & field), a.zeros, last=a.last)


def _merged(*terms: Shape | None) -> Shape | None:
    """Bitwise or, which is a sum where the other terms have zeros."""
    total = _plus(*terms)
    return total if total and total.never_carries and _varying(terms) < 2 else None


def _varying(terms: Sequence[Shape | None]) -> int:
    return sum(bool(term and term.step) for term in terms)


def _plus(*terms: Shape | None) -> Shape | None:
    return None if None in terms else _sum(*filter(None, terms))


def _minus(a: Shape, b: Shape) -> Shape | None:
    return Shape(a.step - b.step, last=a.last) if a.step >= b.step else None


_RULES: dict[str, Callable[..., Shape | None]] = {
    "v_mov_b32": _sum,
    **dict.fromkeys(("v_add_nc_u32", "v_add_nc_i32", "v_add3_u32", "v_add_co_u32"), _sum),
    "v_sub_nc_u32": _minus,
    "v_subrev_nc_u32": lambda a, b: _minus(b, a),
    "v_mul_lo_u32": _product,
    "v_mul_u32_u24": lambda a, b: _product(a, b, True),
    "v_mad_u32_u24": lambda a, b, c: _plus(_product(a, b, True), c),
    "v_lshlrev_b32": lambda a, b: _left(b, a),
    "v_lshrrev_b32": lambda a, b: _right(b, a),
    "v_lshl_add_u32": lambda a, b, c: _plus(_left(a, b), c),
    "v_add_lshl_u32": lambda a, b, c: _left(_sum(a, b), c),
    "v_lshl_or_b32": lambda a, b, c: _merged(_left(a, b), c),
    "v_bfe_u32": lambda a, b, c: None if c.step else _right(a, b),
    "v_and_b32": _masked,
    "v_and_or_b32": lambda a, b, c: _merged(_masked(a, b), c),
    **dict.fromkeys(("v_or_b32", "v_or3_b32"), _merged),
}


def _widened(word: Shape) -> Shape:
    return Shape(word.step, kink=None if word.never_carries else (word.step, 1), last=word.last)


def _joined(low: Shape | None, high: Shape | None) -> Shape | None:
    """The shape of a 64-bit value."""
    if low is None or high is None or low.is_high:
        return None
    if high.is_high:
        return (
            Shape(high.step, kink=high.kink, last=high.last)
            if high.low and high.low == low.identity
            else None
        )
    return None if high.step else _widened(low)


class _Walk:
    """Follows shapes through one block. Keys are registers as `facts` numbers them."""

    def __init__(self, found: Shaping, block: BasicBlock) -> None:
        self.found, self.block = found, block
        self.shapes = dict(found.entering[block])
        # For the mask that a planned `v_add_co_u32` left: its step, its sources and its sum.
        self.carries: dict[int, tuple[Step, Sequence[Shape], Shape]] = {}

    def leaving(self) -> dict[int, Shape]:
        """The shapes at the end, in which a word's identity is its register."""
        steps = self.block.steps
        following: list[Step | BasicBlock] = [*steps[1:], self.block]
        for step, after in zip(steps, following, strict=True):
            self._advance(step, after)
        homes = {shape.identity: number for number, shape in self.shapes.items()}
        return {
            number: shape._replace(
                identity=number, low=homes.get(shape.low), last=shape.last * bool(shape.step)
            )
            for number, shape in self.shapes.items()
        }

    def _advance(self, step: Step, after: Step | BasicBlock) -> None:
        instruction, found, shapes = step.instruction, self.found, self.shapes
        found.plans.pop(step, None)
        found.accesses.pop(step, None)
        found.carried.discard(step)
        made, written = {}, step.effects.writes
        if address := address_of(instruction):
            self._access(step, address)
        elif instruction.name == "s_lshl_b32":
            shifted = _left(Shape(0), self._read(instruction.operands[2]) or Shape(0)) or Shape(0)
            made[instruction.operands[0].value] = shifted._replace(identity=step)
        elif written & after.wanted and not written & after.idle:
            parts = instruction.halves or [instruction]
            if plans := [plan for part in parts if (plan := self._plan(step, part, after))]:
                found.plans[step] = plans
            for plan in plans:
                first = VGPR + plan.part.operands[0].value
                made |= {number: shape for number, shape in enumerate(plan.shapes, first) if shape}
        for number in [n for n in shapes if written >> n & 1 or "movrel" in instruction.name]:
            del shapes[number]
        for number, (origin, *_) in list(self.carries.items()):
            if origin is not step and (written | step.effects.reads) >> number & 3:
                del self.carries[number]
        shapes |= made

    def _access(self, step: Step, address: Operand) -> None:
        form, shape = form_of(step.instruction.name), self._read(address)
        shape = _joined(shape, self._read(address, 1) if address.count == 2 else Shape(0))
        if form is None or shape is None or form.action not in ("load", "store"):
            return
        adjacent = shape.step == form.size <= 4
        if adjacent or (shape.step == 0 and form.action == "load"):
            self.found.accesses[step] = shape

    def _read(self, operand: Operand, word: int = 0) -> Shape | None:
        if operand.kind == "vgpr":
            return self.shapes.get(VGPR + operand.value + word)
        if operand.kind == "scalar":
            return self.shapes.get(operand.value + word, Shape(0))
        value = operand.value >> 32 * word & 0xFFFFFFFF
        return _scaled(Shape(0), value)._replace(known=value)

    def _plan(self, step: Step, part: Instruction, after: Step | BasicBlock) -> Plan | None:
        name, row = part.name, row_of(part.name)
        if not row or name[0] != "v" or row.result not in _WORDS or any(part.modifiers.values()):
            return None
        result, *others = part.operands
        sources = [o for o in others if o.role == "read"]
        masks = [o.value for o in others if o.role != "read"]
        if "fi" in part.modifiers or result[1:3] != ("write", "vgpr"):
            return None
        words = [self._read(operand) for operand in sources]
        needs_carry = any(
            after.active >> mask & 3 >> (o.count == 1) for mask in masks for o in others[:1]
        )
        identity = step, result.value
        if name == "v_add_co_ci_u32":
            return None if needs_carry else self._add_high(part, words, identity, after)
        if None in words or any(word and word.is_high for word in words):
            return None
        known = list(filter(None, words))
        if row.result == "pair":
            return None if needs_carry else self._pair(part, sources, known, identity, after)
        if name == "v_ashrrev_i32" and known[0].known == 31 and known[1].step:
            return Plan(part, (_high(_widened(known[1]), identity, known[1].identity),), 1)
        shape = _RULES[name](*known) if name in _RULES else None
        if not shape and not masks and not _varying(known) and _WORDS.issuperset(row.sources):
            shape = Shape(0)
        if shape is None or shape.step >= _LARGEST:
            return None
        shape = shape._replace(identity=identity)
        if needs_carry:
            self.carries[masks[0]] = step, known, shape
            self.found.carried.add(step)
        return Plan(part, (shape,))

    def _add_high(
        self,
        part: Instruction,
        words: list[Shape | None],
        identity: Hashable,
        after: Step | BasicBlock,
    ) -> Plan | None:
        _, out, *_, mask = part.operands
        if mask.kind != "scalar" or mask.value not in self.carries:
            return None
        origin, lows, total = self.carries[mask.value]
        # A compiler may give the high words in the other order.
        for order in (0, 1), (1, 0):
            pairs = [_joined(lows[low], high) for low, high in zip(order, words, strict=False)]
            if line := _plus(*pairs):
                if (
                    out.value == mask.value
                    or not after.active >> mask.value & (1 << mask.count) - 1
                ):
                    self.found.carried.discard(origin)
                at = int(not pairs[0] or not pairs[0].kink)
                is_high = bool((high := words[at]) and high.is_high)
                keyed = at if is_high else -1 - order[at]
                return Plan(part, (_high(line, identity, total.identity),), keyed)
        return None

    def _pair(
        self,
        part: Instruction,
        sources: Sequence[Operand],
        words: Sequence[Shape],
        identity: Hashable,
        after: Step | BasicBlock,
    ) -> Plan | None:
        last, keyed = _joined(words[-1], self._read(sources[-1], 1)), len(words) - 1
        low = line = None
        if part.name == "v_lshlrev_b64" and words[0].known is not None:
            low = line = _left(last, words[0])
        elif part.name.startswith("v_mad"):
            low = _plus(_product(words[0], words[1]), words[2])
            wide = [_widened(word)._replace(known=word.known) for word in words[:2]]
            product = _product(wide[0], wide[1])
            line = _plus(product, last)
            keyed = int(bool(words[1].step)) if product and product.kink else keyed
        if low is None or low.step >= _LARGEST:
            return None
        high = line and _high(line, (identity, 1), identity)
        if high is None and after.active >> VGPR + part.operands[0].value + 1 & 1:
            return None
        return Plan(part, (Shape(low.step, identity=identity, last=low.last), high), keyed)


def _high(line: Shape, identity: Hashable, low: Hashable) -> Shape:
    if not line.step:
        return Shape(0, identity=identity)
    return Shape(line.step, 0, None, identity, True, low, line.kink, line.last)


def find_shapes(blocks: Sequence[BasicBlock], row: int, in_rows: bool) -> Shaping:
    """`in_rows` says that each row starts with consecutive work-items from a multiple of `row`."""
    start = {VGPR: Shape(1, row.bit_length() - 1, identity=VGPR, last=row - 1)} if in_rows else {}
    found, pending = Shaping(row, {blocks[0]: start}, {}, set(), {}), {blocks[0]}
    while pending:
        for block in (block for block in blocks if block in pending):
            pending.remove(block)
            leaving = _Walk(found, block).leaving()
            for successor in block.successors:
                first, before = successor.steps[0], found.entering.get(successor, leaving)
                kept = first.wanted & first.active | (1 << VGPR) - 1
                joined = {
                    number: shape._replace(zeros=min(shape.zeros, other.zeros))
                    for number, shape in leaving.items()
                    if kept >> number & 1
                    and (other := before.get(number))
                    and other._replace(zeros=0) == shape._replace(zeros=0)
                }
                if found.entering.get(successor) != joined:
                    found.entering[successor] = joined
                    pending.add(successor)
    return found
