"""Moves integer work that is the same in every thread to the uniform datapath.

An instruction moves only if all of these hold:
- no warp can be split where it stands, so the warp does it once and no thread lags behind;
- it has no guard, and each source is a constant, a uniform register or a result that moves too;
- each use of its results moves too, or can take a uniform register in that place;
- uniform registers are free for as long as the results live.

Instructions joined by their values move together, and only if that pays. They must include
arithmetic or free a register beyond their block. Uniform results arrive later, so inside a loop
the stalls that this adds must not outweigh the cycles that the vector pipes are spared.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from treadle.ir.core import Op, Value
from treadle.sass.allocation import Spare
from treadle.sass.analysis.defuse import users
from treadle.sass.analysis.uniform import Uniformity
from treadle.sass.check import Declaration, MadeUniform, Swapped, split_regions
from treadle.sass.dialect import Function, rebuild, shape_of
from treadle.sass.dialect.registers import STACK_POINTER
from treadle.sass.isa import Instruction, Register, format_instruction
from treadle.sass.passes.sites import Site, can_encode, looping, restate, text_of
from treadle.sass.passes.uniform_forms import UNIFORM_FILE, is_copy, readers_of, twin_of

NAME = "scalar-to-uniform"

_PIPE_CYCLES = 2  # For which a warp's integer instruction holds its vector pipe.
_UNIFORM_LATENCY = 12  # Cycles before a vector instruction can read a uniform result.


class _Slot(NamedTuple):
    """A per-thread register or tuple that an op names. `place` is None unless it is an operand."""

    place: int | None
    values: tuple[Value, ...]
    written: bool


def run(function: Function) -> Iterator[Site]:
    # A thread that yields need not be waited for at a BSYNC, so nothing proves the warp whole.
    if any(op["instruction"].mnemonic == "YIELD" for op in function.instructions()):
        return
    plan = _Plan(function)
    if not (groups := list(filter(plan.pays, plan.groups()))):
        return
    spare = Spare(function)
    numbers: dict[Value, int] = {}
    for group in groups:
        numbers |= plan.registers_for(group, spare)
    moved = {value.op for value in numbers}
    readers = {user for value in numbers for user in plan.users[value]} - moved
    for op in function.instructions():
        declared: list[Declaration] = []
        if op in moved:
            new = plan.twin(op, numbers)
            declared += [MadeUniform(op)] * (not is_copy(op["instruction"]))
        elif op in readers:
            new, declared = plan.reader(op, numbers)
        else:
            continue
        assert new
        yield Site(op, f"{text_of(op)} becomes {format_instruction(new)}", declared)
        restate(function, op, new)
    rebuild(function)


class _Plan:
    """`moving` has the ops that can move, if all of them do."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.users = users(function)
        self.blocks = {op: block for block in function.blocks for op in block.ops[:-1]}
        self.moving: set[Op] = set()
        self._slots: dict[Op, list[_Slot]] = {}
        for op in self.blocks:  # A source that comes later in the code is lost, which is safe.
            sources = (value for value in op.operands if value.type.file in UNIFORM_FILE)
            if op.results and all(value.op in self.moving for value in sources) and self._may(op):
                self.moving.add(op)
        self._prune()
        self.looping = looping(function)
        if any(map(self.pays, self.groups())):
            # Two analyses that share nothing must both find the warp whole.
            divergent = (block.ops for block in Uniformity(function).divergent)
            self.moving.difference_update(*divergent, *split_regions(function))
            self._prune()
        else:
            self.moving.clear()

    def _may(self, op: Op) -> bool:
        if op.attrs.keys() & {"target", "relocation"} or shape_of(op).defined & STACK_POINTER.bit:
            return False
        is_used = all(value in self.users for value in op.results)
        return is_used and self.twin(op, _trial(*op.operands, *op.results)) is not None

    def _prune(self) -> None:
        pending = [op for op in reversed(self.blocks) if op in self.moving]
        while pending:
            op = pending.pop()
            if op in self.moving and not self._fits(op):
                self.moving.remove(op)
                pending += self._neighbours(op)

    def _neighbours(self, op: Op) -> list[Op]:
        sources = [value.op for value in op.operands if value.op]
        readers = [user for value in op.results for user in self.users[value]]
        return [other for other in (*sources, *readers) if other in self.moving]

    def _fits(self, op: Op) -> bool:
        sources = (value for value in op.operands if value.type.file in UNIFORM_FILE)
        if any(value.op not in self.moving for value in sources):
            return False
        for user in {user for value in op.results for user in self.users[value]}:
            if user not in self.blocks:
                return False
            # A pair must be one instruction's result, so that its halves stay side by side.
            pairs = (slot.values for slot in self.slots(user) if len(slot.values) > 1)
            if any(op in (v.op for v in pair) and list(pair) != op.results for pair in pairs):
                return False
            if user not in self.moving:
                moved = (value for value in user.operands if value.op in self.moving)
                if self.reader(user, _trial(*moved))[0] is None:
                    return False
        return True

    def slots(self, op: Op) -> list[_Slot]:
        if op not in self._slots:
            shape, rest, found = shape_of(op), (iter(op.operands), iter(op.results)), []
            for access in shape.accesses:
                values = tuple(next(rest[access.written]) for _ in range(access.width))
                place = access.operand
                is_plain = place is not None and type(op["instruction"].operands[place]) is Register
                if access.file in UNIFORM_FILE:
                    found.append(_Slot(place if is_plain else None, values, access.written))
            self._slots[op] = found + [_Slot(None, (value,), False) for value in rest[0]]
        return self._slots[op]

    def _places(self, op: Op, numbers: Mapping[Value, int]) -> dict[int, int] | None:
        named = [slot for slot in self.slots(op) if slot.values[0] in numbers]
        places = {s.place: numbers[s.values[0]] for s in named if s.place is not None}
        return places if len(places) == len(named) else None

    def twin(self, op: Op, numbers: Mapping[Value, int]) -> Instruction | None:
        places = self._places(op, numbers)
        new = twin_of(op["instruction"], places, self.function.arch) if places else None
        return new if new and can_encode(self.function, new) else None

    def reader(
        self, op: Op, numbers: Mapping[Value, int]
    ) -> tuple[Instruction | None, list[Declaration]]:
        places, old = self._places(op, numbers), op["instruction"]
        if places and all(old.operands[at].file == "R" for at in places):
            first = _first_source(old)
            for new, is_swapped in readers_of(old, places, first):
                if can_encode(self.function, new):
                    return new, [Swapped(op, first, first + 1)] if is_swapped else []
        return None, []

    def groups(self) -> Iterator[list[Op]]:
        seen: set[Op] = set()
        for start in self.blocks:
            if start in self.moving and start not in seen:
                group = [start]
                seen.add(start)
                for op in group:
                    new = [each for each in dict.fromkeys(self._neighbours(op)) if each not in seen]
                    group += new
                    seen.update(new)
                yield group

    def pays(self, group: list[Op]) -> bool:
        uses = [(op, user) for op in group for value in op.results for user in self.users[value]]
        computes = any(op.operands and not is_copy(op["instruction"]) for op in group)
        if not computes and all(self.blocks[op] is self.blocks[user] for op, user in uses):
            return False
        late: dict[Op, int] = {}
        for op, user in uses:
            block = self.blocks[op]
            if block in self.looping and block is self.blocks[user] and user not in self.moving:
                between = block.ops[block.ops.index(op) : block.ops.index(user)]
                cycles = sum(each["control"].stall for each in between)
                late[op] = max(late.get(op, 0), _UNIFORM_LATENCY - cycles)
        spared = _PIPE_CYCLES * sum(self.blocks[op] in self.looping for op in group)
        return sum(late.values()) <= spared

    def registers_for(self, group: list[Op], spare: Spare) -> dict[Value, int]:
        """A uniform register for each result, or for none."""
        numbers: dict[Value, int] = {}
        for values in (slot.values for op in group for slot in self.slots(op) if slot.written):
            if not (taken := spare.take(list(values), UNIFORM_FILE[values[0].type.file])):
                return {}
            numbers.update(zip(values, (each.number for each in taken), strict=True))
        return numbers


def _trial(*values: Value) -> dict[Value, int]:
    """Any register will do to ask whether a form exists."""
    return dict.fromkeys(values, 0)


def _first_source(instruction: Instruction) -> int:
    """Results come first: a register with any predicates around it, or two predicates."""
    words = [
        at
        for at, each in enumerate(instruction.operands)
        if not isinstance(each, Register) or each.file[-1] != "P"
    ]
    return words[not instruction.mnemonic.endswith("SETP")]
