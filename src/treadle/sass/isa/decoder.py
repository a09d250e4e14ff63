"""Words to instructions."""

from __future__ import annotations

from collections.abc import Callable

from treadle.sass.isa.encoder import Encoder
from treadle.sass.isa.fields import speller
from treadle.sass.isa.forms import BODY, GUARD, GUARD_SHIFT, Form, guards
from treadle.sass.isa.instruction import Instruction, Target
from treadle.sass.isa.syntax import HIDDEN, parse_operand

_new = tuple.__new__  # Twice as fast as calling Instruction.


def decoder(encoder: Encoder, form: Form, chosen: int) -> Callable[[int], Instruction]:
    """A function that decodes those words of a form whose choices have the bits `chosen`."""
    modifiers, templates = form.templates(chosen)
    template = "\0".join(templates).replace(HIDDEN + "%s)", "%s")
    mnemonic, names, own_guards = form.mnemonic, tuple(modifiers.split(".")[1:]), guards(form.guard)
    hides, is_relative = HIDDEN in form.marks, form.is_relative
    spell = speller(form.fields)
    marks = form.marks_of(chosen)
    usual = form.value & ~form.choice_mask | (form.select(*marks) or 0)
    unnamed = BODY & ~(form.field_mask | (GUARD if form.guard else 0))
    alike = encoder.candidates(mnemonic, form.layout, *marks) if form.rank else []
    rivals = [(rival, bits) for rival, bits in alike if rival.rank < form.rank]

    def decode(word: int) -> Instruction:
        texts = (template % spell(word)).split("\0") if templates else ()
        operands = tuple(map(parse_operand, texts))
        hidden = operands[-1:] if hides else ()
        if hides:
            operands = operands[:-1]
        elif is_relative:
            operands = (*operands[:-1], Target(form.numbers(word)[-1]))
        residue = (word ^ usual) & unnamed
        for rival, bits in rivals:  # Encoding would try these forms first.
            residue += rival.place(bits, form.numbers(word)) is not None
        guard = own_guards[word >> GUARD_SHIFT & 15]
        return _new(Instruction, (mnemonic, names, operands, guard, hidden, residue))

    return decode
