"""Where a word keeps the numbers of its registers, and the writing back of a colouring."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from treadle.sass.allocation.webs import Webs
from treadle.sass.dialect import Location, Shape
from treadle.sass.dialect.ssa import construct
from treadle.sass.isa.fields import FILES, Field
from treadle.sass.isa.forms import GUARD_SHIFT, Form
from treadle.sass.schedule.code import Code

_GUARD = Field("P", ((GUARD_SHIFT, 3, 0),))


class Slots(NamedTuple):
    """By position in `Instruction.registers()`: each field, and the pairs of them that overlap."""

    fields: list[Field]
    shared: list[tuple[int, int]]


@cache
def slots_of(form: Form, is_guarded: bool) -> Slots:
    fields = [_GUARD] * is_guarded + [field for field in form.fields if field.kind in FILES]
    pairs = combinations(enumerate(fields), 2)
    return Slots(fields, [(at, to) for (at, one), (to, other) in pairs if one.mask & other.mask])


@cache
def capacity(field: Field) -> int:
    """How many registers from the first a field can name. One of a rare kind counts as none."""
    (_, width, shift), *rest = field.runs or ((0, 0, 0),)
    return 0 if rest or shift or field.bias or field.sign else (1 << width) - 1


@cache
def _placed(field: Field, number: int) -> tuple[int, int]:
    return ~field.mask, field.place(number) or 0


def write_back(webs: Webs, code: Code, colours: Sequence[Location]) -> None:
    """Makes each word name the registers of its values' webs, and then builds the values anew."""
    function, of = webs.function, webs.of
    shapes: list[Shape] = []
    for at, op in enumerate(webs.ops):
        shape = op.trivia
        if shape.accesses:
            reads = [colours[of[value]] for value in op.operands[: len(shape.reads)]]
            writes = [colours[of[value]] for value in op.results[: len(shape.writes)]]
            fields = slots_of(function.isa.form(shape.word), bool(shape.instruction.guard)).fields
            word, taken = shape.word, [0, 0]
            for _, _, width, written, position, _, _ in shape.accesses:
                if position is not None:
                    first = (writes if written else reads)[taken[written]]
                    kept, bits = _placed(fields[position], first.number)
                    word = word & kept | bits
                taken[written] += width
            shape = function.shapes[word]
            if shape.kind is not op.kind or shape.reads != reads or shape.writes != writes:
                raise code.rejection(at, "has no known encoding with its new registers")
        shapes.append(shape)
    for op, shape in zip(webs.ops, shapes, strict=True):
        op.trivia, op.attrs["instruction"] = shape, shape.instruction
    construct(function)
