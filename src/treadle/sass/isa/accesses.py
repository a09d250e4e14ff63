"""The registers that a word reads and writes."""

from __future__ import annotations

from treadle.sass.isa.fields import FILES
from treadle.sass.isa.forms import Form
from treadle.sass.isa.instruction import TRUE, Access
from treadle.sass.isa.syntax import HIDDEN

# These move the predicates that a mask selects: the file, and whether it is written.
MOVES_PREDICATES = {
    "P2R": ("P", False),
    "R2P": ("P", True),
    "UP2UR": ("UP", False),
    "UR2UP": ("UP", True),
}


def blank_accesses(form: Form, word: int, guarded: bool) -> list[tuple[Access, ...]]:
    """For each field, what this word reads and writes through it, but with the number 0."""
    operands: list[int | None] = [at for at, kinds in enumerate(form.layout) for _ in kinds]
    if HIDDEN in form.marks:
        operands[-1] = None
    reuse = {field: bit for bit, field in form.scheduling.reuse}
    found: list[tuple[Access, ...]] = [()] * len(form.fields)
    registers = [(at, field.kind) for at, field in enumerate(form.fields) if field.kind in FILES]
    for position, (at, file) in enumerate(registers, guarded):
        usual, mask, options = form.roles[at]
        found[at] = tuple(
            Access(file, 0, width, written, position, operands[at], reuse.get(at))
            for written, width in zip((False, True), options.get(word & mask, usual), strict=True)
            if width
        )
    return found


def moved_predicates(form: Form, word: int) -> list[Access]:
    """A mask that is not an immediate may select any, so each may also keep its value."""
    file, written = MOVES_PREDICATES[form.mnemonic]
    has_mask = len(form.layout) > (2 if written else 3)
    is_known = not has_mask or form.layout[-1] == ("I",)
    mask = form.numbers(word)[-1] if has_mask and is_known else -1
    operand = 0 if written else 1
    return [
        Access(file, number, 1, side, None, operand)
        for side in sorted({written, written and is_known})
        for number in range(TRUE)
        if mask >> number & 1
    ]
