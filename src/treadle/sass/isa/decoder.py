"""Words to instructions, with the registers that they read and write.

Whole words seldom repeat, but their operands do, so each operand is remembered by its own bits.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, reduce
from operator import or_

from treadle.sass.isa.accesses import MOVES_PREDICATES, blank_accesses, moved_predicates
from treadle.sass.isa.encoder import Encoder
from treadle.sass.isa.fields import Field, reader, speller
from treadle.sass.isa.forms import BODY, GUARD, GUARD_SHIFT, OPCODE, Form, guards
from treadle.sass.isa.instruction import CONSTANT_NUMBER, Access, Instruction, Operand, Target
from treadle.sass.isa.storage import Table
from treadle.sass.isa.syntax import HIDDEN, parse_operand
from treadle.support.memo import Memo

Decoded = tuple[Instruction, tuple[Access, ...]]
_Variant = Callable[[int], Decoded]
# The bits of an operand, and for their values the operand with its accesses.
_Part = tuple[int, Memo[int, tuple[Operand, tuple[Access, ...]]]]
_KEPT = 1 << 12  # Values of each kind of operand.
_new = tuple.__new__  # Twice as fast as calling a NamedTuple.


class Decoder:
    def __init__(self, table: Table, encoder: Encoder) -> None:
        self._table = table
        self._variants = Memo[Form, Memo[int, _Variant | None]](
            lambda form: Memo(partial(_variant, encoder, form))
        )

    def decode(self, word: int) -> Decoded | None:
        """By the first form that holds the word."""
        table, opcode = self._table, word & OPCODE
        for mask, value, index in table.patterns(opcode):
            if word & mask == value:
                form = table.form(opcode, index)
                for bits, excluded in form.exclusions:
                    if word & bits == excluded:
                        break
                else:
                    if variant := self._variants[form][word & form.variant_mask]:
                        return variant(word)
        return None


def _variant(encoder: Encoder, form: Form, chosen: int) -> _Variant | None:
    """Decodes those words of a form whose choices and roles have the bits `chosen`, if any do."""
    if not form.offers(chosen):
        return None
    modifiers, templates = form.templates(chosen)
    mnemonic, names = form.mnemonic, tuple(modifiers.split(".")[1:])
    hides, moves_predicates = HIDDEN in form.marks, mnemonic in MOVES_PREDICATES
    own_guards, guard_reads = guards(form.guard), _guard_reads(form.guard)
    parts = Memo[bool, list[_Part]](partial(_parts, form, chosen, templates))
    marks = form.marks_of(chosen)
    usual = form.value & ~form.choice_mask | (form.select(*marks) or 0)
    unnamed = BODY & ~(form.field_mask | (GUARD if form.guard else 0))
    alike = encoder.candidates(mnemonic, form.layout, *marks) if form.rank else []
    rivals = [(rival, bits) for rival, bits in alike if rival.rank < form.rank]

    def decode(word: int) -> Decoded:
        code = (word & GUARD) >> GUARD_SHIFT
        guard, accesses, operands = own_guards[code], guard_reads[code], []
        for mask, values in parts[guard is not None]:
            operand, own = values[word & mask]
            operands.append(operand)
            accesses += own
        hidden = (operands.pop(),) if hides else ()
        if moves_predicates:
            accesses += tuple(moved_predicates(form, word))
        residue = (word ^ usual) & unnamed
        for rival, bits in rivals:  # Encoding would try these forms first.
            residue += rival.place(bits, form.numbers(word)) is not None
        fields = mnemonic, names, tuple(operands), guard, hidden, residue
        return _new(Instruction, fields), accesses

    return decode


@cache
def _guard_reads(file: str) -> list[tuple[Access, ...]]:
    return [
        (Access(file, guard.number, 1, False, 0, None),) if guard and not guard.is_constant else ()
        for guard in guards(file)
    ]


def _parts(form: Form, chosen: int, templates: list[str], guarded: bool) -> list[_Part]:
    parts, blanks, start = [], tuple(blank_accesses(form, chosen, guarded)), 0
    for kinds, template in zip(form.layout, templates, strict=True):
        own = slice(start, start := start + len(kinds))
        parts.append(_part(template.replace(HIDDEN + "%s)", "%s"), form.fields[own], blanks[own]))
    return parts


@cache
def _part(
    template: str, fields: tuple[Field, ...], blanks: tuple[tuple[Access, ...], ...]
) -> _Part:
    """Forms and chips share these."""
    numbers, spell = reader(fields), speller(fields)
    is_target = [field.kind for field in fields] == ["T"]
    slots = [
        (at, blank.file, CONSTANT_NUMBER[blank.file], blank[2:])
        for at, own in enumerate(blanks)
        for blank in own
    ]

    def operand(bits: int) -> tuple[Operand, tuple[Access, ...]]:
        own = numbers(bits)
        accesses = [
            _new(Access, (file, own[at], *rest))
            for at, file, zero, rest in slots
            if own[at] != zero
        ]
        found = Target(own[0]) if is_target else parse_operand(template % spell(bits))
        return found, tuple(accesses)

    return reduce(or_, (field.mask for field in fields), 0), Memo(operand, _KEPT)
