"""Instructions to words. The form follows from the mnemonic, the modifiers and the operands."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from treadle.sass.isa import floats
from treadle.sass.isa.fields import FILES, FLOAT_KINDS, Field
from treadle.sass.isa.forms import BODY, GUARD, GUARD_SHIFT, OPCODE, Form, guards
from treadle.sass.isa.instruction import TRUE, Instruction, Register
from treadle.sass.isa.storage import Table
from treadle.sass.isa.syntax import (
    HIDDEN,
    EncodingError,
    format_instruction,
    operand_texts,
    register_name,
)
from treadle.sass.isa.tokens import Layout, Tokens, tokenize

Candidates = list[tuple[Form, int]]  # Forms, each with the bits of its choices.


class Encoder:
    def __init__(self, table: Table, chip: str) -> None:
        self._chip = chip
        self._forms: Callable[[str], list[Form]] = cache(table.forms)
        self.candidates: Callable[[str, Layout, str, tuple[str, ...]], Candidates]
        self.candidates = cache(self._candidates)

    def _candidates(
        self, mnemonic: str, layout: Layout, modifiers: str, marks: tuple[str, ...]
    ) -> Candidates:
        """The forms that can print this text, whatever its numbers, the most common first."""
        alike = (form for form in self._forms(mnemonic) if form.layout == layout)
        return [(f, bits) for f in alike if (bits := f.select(modifiers, marks)) is not None]

    def encode(self, instruction: Instruction) -> tuple[Form, int]:
        """The form, and the word without control codes."""
        mnemonic, modifiers, _, guard, _, residue = instruction
        head = "".join("." + modifier for modifier in modifiers)
        tokens = tokenize(mnemonic, head, operand_texts(instruction, 0, True))
        fits = (
            (form, word)
            for form, bits in self.candidates(*tokens[:4])
            if (word := form.place(bits, tokens.numbers)) is not None
        )
        if not (found := next(fits, None)):
            raise self._refusal(instruction, self._why(tokens))
        if residue and not (found := _with_residue([found, *fits], residue)):
            raise self._refusal(instruction, "the residue belongs to another instruction")
        form, word = found
        if guard and guard not in guards(form.guard) and guard != Register(form.guard, TRUE):
            wanted = f"its guard must be a {form.guard}" if form.guard else "it takes no guard"
            raise self._refusal(instruction, wanted)
        if form.guard:
            code = guard.number | bool(guard.sign) << 3 if guard else TRUE
            word = word & ~GUARD | code << GUARD_SHIFT
        return form, word

    def _refusal(self, instruction: Instruction, reason: str) -> EncodingError:
        text = format_instruction(instruction, complete=True)
        return EncodingError(f"{self._chip} has no '{text}': {reason}")

    def _why(self, tokens: Tokens) -> str:
        forms = self._forms(tokens.mnemonic)
        if not forms:
            return f"{tokens.mnemonic} is not one of its instructions"
        alike = [form for form in forms if form.layout == tokens.layout]
        candidates = self.candidates(*tokens[:4])
        hiding = [
            form for form in forms if HIDDEN in form.marks and form.layout[:-1] == tokens.layout
        ]
        if hiding and not candidates:
            return "name its memory descriptor, as in 'hidden(UR4)' after the operands"
        if not alike:
            common = sorted(forms, key=lambda form: abs(len(form.layout) - len(tokens.layout)))
            examples = dict.fromkeys(_example(form) for form in common)
            return f"its operands are such as {' or '.join(list(examples)[:4])}"
        if not candidates:
            known = {name for form in alike for name in _modifiers(form)}
            if strange := [name for name in tokens.modifiers.split(".")[1:] if name not in known]:
                return f"with these operands it takes no .{strange[0]}"
            return "these modifiers, signs and suffixes do not go together, or not in this order"
        for field, number in zip(candidates[0][0].fields, tokens.numbers, strict=True):
            if field.place(number) is None:
                return _misfit(field, number)
        return "these values do not go together, or a default such as PT must be left out"


def _with_residue(fits: Candidates, residue: int) -> tuple[Form, int] | None:
    """A residue's lowest bits, where a word has its opcode, count the forms to pass over."""
    if residue & OPCODE >= len(fits) or residue & ~BODY:
        return None
    form, usual = fits[residue & OPCODE]
    word = usual ^ residue & ~OPCODE
    return (form, word) if form.holds(word) and form.tokens(word) == form.tokens(usual) else None


def _example(form: Form) -> str:
    kinds = iter(kind for own in form.layout for kind in own)
    words = {"I": "0x1", "O": "+0x4", "T": "label", "F": "1.0"}
    text = ", ".join(form.templates(form.value)[1])
    return "'" + text % tuple(words.get(kind, kind + "n") for kind in kinds) + "'"


def _modifiers(form: Form) -> list[str]:
    pieces = [*form.marks[: form.pieces]]
    for slots, _, options in form.choices:
        pieces += [marks[0] for marks in options.values() if slots[0] < form.pieces]
    return "".join(pieces).split(".")


def _misfit(field: Field, number: int) -> str:
    if field.kind in FILES:
        return f"{register_name(field.kind, number)} cannot stand there"
    bits = f"{field.mask.bit_count()} bits"
    if field.kind in FLOAT_KINDS:
        return f"{floats.spell(number).strip()} is not exact in the operand's {bits}"
    step = 1 << min((shift for _, _, shift in field.runs), default=0)
    return f"{number:#x} does not fit {bits}" + f" in steps of {step}" * (step > 1)
