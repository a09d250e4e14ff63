"""Words to instructions and to text."""

from __future__ import annotations

from collections.abc import Callable

from treadle.sass.isa.encoder import Encoder
from treadle.sass.isa.fields import reader, speller
from treadle.sass.isa.forms import BODY, GUARD, GUARD_SHIFT, OPCODE, Form
from treadle.sass.isa.instruction import (
    REUSE_SHIFT,
    TRUE,
    Instruction,
    Register,
    Target,
)
from treadle.sass.isa.storage import Table
from treadle.sass.isa.syntax import HIDDEN, alias, has_aliases, joined, parse_operand, register_name
from treadle.support.lazy import lazy

REUSE = 15 << REUSE_SHIFT
UNUSED = 3 << 126  # No word that is known has these bits.
GUARDS: dict[str, list[Register | None]] = {
    file: [
        Register(file, code & TRUE, "!" * (code >> 3)) if code != TRUE else None
        for code in range(16)
    ]
    for file in ("P", "UP")
} | {"": [None] * 16}
_GUARD_WIDTH = 19  # nvdisasm's, with the space after it.
_PREFIXES = {
    file: [(f"@{g.sign}{register_name(*g[:2])} " if g else "").rjust(_GUARD_WIDTH) for g in guards]
    for file, guards in GUARDS.items()
}


class Reading:
    """How to read the words of a form that make the same choices and have the same reuse flags."""

    def __init__(self, form: Form, word: int, encoder: Encoder) -> None:
        self.form = form
        self._word = word
        self._encoder = encoder
        self.is_relative = ("T",) in form.layout
        self._hides = HIDDEN in form.marks

    @lazy
    def text(self) -> Callable[[int, int], str]:
        """From a word and its address to nvdisasm's text, with the guard in its column."""
        form = self.form
        modifiers, operands = form.templates(self._word, self._word >> REUSE_SHIFT)
        prefixes, spell = _PREFIXES[form.guard], speller(form.fields, False)
        shown = operands[: len(operands) - self._hides]
        registers = [kinds in (("R",), ("UR",)) for kinds in form.layout]
        rest = joined(form.mnemonic, modifiers, shown, registers) + "%.0s" * self._hides
        if not has_aliases(form.mnemonic, modifiers) or len(operands) != 4:
            return lambda word, at: prefixes[word >> GUARD_SHIFT & 15] + rest % spell(word, at)
        rest, (_, a, b, c) = rest.removeprefix("IMAD"), form.templates(self._word)[1]
        sources = "\0".join(("%.0s" + a, b, c))

        def aliased(word: int, at: int) -> str:
            texts = spell(word, at)
            name = alias(*(sources % texts).split("\0"))
            return f"{prefixes[word >> GUARD_SHIFT & 15]}IMAD{name}{rest % texts}"

        return aliased

    @lazy
    def instruction(self) -> Callable[[int], Instruction]:
        form, hides, is_relative = self.form, self._hides, self.is_relative
        modifiers, templates = form.templates(self._word)
        template = "\0".join(templates).replace(HIDDEN + "%s)", "%s")
        names, guards = tuple(modifiers.split(".")[1:]), GUARDS[form.guard]
        spell, read = speller(form.fields, True), reader(form.fields)
        marks = form.marks_of(self._word)
        usual = form.value & ~form.choice_mask | (form.select(*marks) or 0)
        unnamed = BODY & ~(form.field_mask | (GUARD if form.guard else 0))
        rivals = self._encoder.candidates(form.mnemonic, form.layout, *marks) if form.rank else []
        rivals = [(rival, bits) for rival, bits in rivals if rival.rank < form.rank]

        def instruction(word: int) -> Instruction:
            texts = (template % spell(word, 0)).split("\0") if templates else ()
            operands, hidden = tuple(map(parse_operand, texts)), ()
            if hides:
                operands, hidden = operands[:-1], operands[-1:]  # type: ignore[assignment]
            elif is_relative:
                operands = (*operands[:-1], Target(read(word)[-1]))
            residue = (word ^ usual) & unnamed
            for rival, bits in rivals:
                residue += rival.place(bits, read(word)) is not None
            guard = guards[word >> GUARD_SHIFT & 15]
            return Instruction(form.mnemonic, names, operands, guard, hidden, residue)

        return instruction


class Decoder:
    def __init__(self, table: Table, encoder: Encoder) -> None:
        self._table = table
        self._encoder = encoder
        # By opcode: each form's fixed bits and, once it has been needed, what `_opened` gives.
        self._patterns: dict[int, list[tuple[int, int, list[_Opened | int]]]] = {}

    def reading(self, word: int) -> Reading | None:
        """That of the first form which holds the word. Of the control codes only reuse counts."""
        try:
            patterns = self._patterns[word & OPCODE]
        except KeyError:
            rows = self._table.patterns(word & OPCODE)
            patterns = [(mask | UNUSED, value, [index]) for mask, value, index in rows]
            self._patterns[word & OPCODE] = patterns
        for fixed, value, cell in patterns:
            if word & fixed == value:
                if type(opened := cell[0]) is int:
                    form = self._table.form(word & OPCODE, opened)
                    cell[0] = opened = form, form.exclusions, form.choice_mask | REUSE, {}
                form, exclusions, chosen, readings = opened  # type: ignore[misc]
                for mask, excluded in exclusions:
                    if word & mask == excluded:
                        break
                else:
                    if reading := readings.get(word & chosen):
                        return reading
                    if form.holds(word):
                        reading = readings[word & chosen] = Reading(form, word, self._encoder)
                        return reading
        return None


_Opened = tuple[Form, "list[tuple[int, int]]", int, dict[int, Reading]]
