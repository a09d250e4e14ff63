"""Where a word keeps the numbers of its registers, and the writing back of a colouring."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from treadle.sass.allocation.webs import Webs
from treadle.sass.dialect import Location, Shape
from treadle.sass.dialect.registers import FILES
from treadle.sass.dialect.ssa import construct
from treadle.sass.isa import InstructionSet, fields
from treadle.sass.isa.fields import Field
from treadle.sass.isa.forms import GUARD_SHIFT, Form
from treadle.sass.schedule.code import Code, instruction_of
from treadle.sass.schedule.registers import uniform_limit

_GUARD = Field("P", ((GUARD_SHIFT, 3, 0),))


class _Spellings(dict[int, int]):
    """The bits that put each number into a field. `rest` has the word's other bits."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self.rest = ~field.mask

    def __missing__(self, number: int) -> int:
        bits = self[number] = self._field.place(number) or 0
        return bits


_spellings = cache(_Spellings)


class Slots(NamedTuple):
    """A form's register fields, by position in `Instruction.registers()`.

    `shared` has the positions that must keep their distance: two whose bits overlap, or one that
    is both read and written. `narrow` has those that cannot name every register of their file.
    """

    spellings: list[_Spellings]
    shared: list[tuple[int, ...]]
    narrow: list[int]


def slots_of(isa: InstructionSet, shape: Shape) -> Slots:
    return _slots(isa.form(shape.word), bool(instruction_of(shape).guard), isa.chip)


@cache
def _slots(form: Form, is_guarded: bool, chip: str) -> Slots:
    named = [
        pair for pair in zip(form.fields, form.roles, strict=True) if pair[0].kind in fields.FILES
    ]
    own = [_GUARD] * is_guarded + [field for field, _ in named]
    shared: list[tuple[int, ...]] = [
        (at,)
        for at, (_, role) in enumerate(named, is_guarded)
        if any(map(all, (role.usual, *role.options.values())))
    ]
    pairs = combinations(enumerate(own), 2)
    shared += [(at, to) for (at, one), (to, other) in pairs if one.mask & other.mask]
    narrow = [at for at, field in enumerate(own) if field.kind in FILES and _is_narrow(field, chip)]
    return Slots([_spellings(field) for field in own], shared, narrow)


def _is_narrow(field: Field, chip: str) -> bool:
    count = uniform_limit(chip) if field.kind == "UR" else len(FILES[field.kind])
    return any(field.place(number) is None for number in (0, 1, count - 1))


def write_back(webs: Webs, code: Code, colours: Sequence[Location]) -> None:
    """Makes each word name the registers of its values' webs, and then builds the values anew."""
    function, of = webs.function, webs.of
    shapes: list[Shape] = []
    for at, op in enumerate(webs.ops):
        shape = op.trivia
        if shape.accesses:
            reads = [colours[of[value]] for value in op.operands[: len(shape.reads)]]
            writes = [colours[of[value]] for value in op.results[: len(shape.writes)]]
            spellings = slots_of(function.isa, shape).spellings
            word, sides, taken = shape.word, (reads, writes), [0, 0]
            for _, _, width, written, position, _, _ in shape.accesses:
                if position is not None:
                    field = spellings[position]
                    word = word & field.rest | field[sides[written][taken[written]].number]
                taken[written] += width
            shape = function.shapes[word]
            if shape.kind is not op.kind or shape.reads != reads or shape.writes != writes:
                raise code.rejection(at, "has no known encoding with its new registers")
        shapes.append(shape)
    for op, shape in zip(webs.ops, shapes, strict=True):
        op.trivia, op.attrs["instruction"] = shape, shape.instruction
    construct(function)
