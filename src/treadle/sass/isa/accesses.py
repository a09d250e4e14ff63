"""The registers that a word reads and writes."""

from __future__ import annotations

from functools import cache

from treadle.sass.isa.fields import FILES
from treadle.sass.isa.forms import GUARD_SHIFT, Form
from treadle.sass.isa.instruction import CONSTANT_NUMBER, TRUE, Access
from treadle.sass.isa.syntax import HIDDEN

# These move the predicates that a mask selects: the file, and whether it is written.
_MOVES_PREDICATES = {
    "P2R": ("P", False),
    "R2P": ("P", True),
    "UP2UR": ("UP", False),
    "UR2UP": ("UP", True),
}

# A field's index, its file, its zero register, and the rest of an Access.
_Slot = tuple[int, str, int, tuple[int, bool, int, int | None, int | None]]
_new = tuple.__new__  # Twice as fast as calling Access.


def accesses(form: Form, word: int) -> tuple[Access, ...]:
    guard = word >> GUARD_SHIFT & 15 if form.guard else TRUE
    numbers = form.numbers(word)
    found = [
        _new(Access, (file, numbers[field], *rest))
        for field, file, zero, rest in _slots(form, word & form.role_mask, guard != TRUE)
        if numbers[field] != zero
    ]
    if guard & TRUE != TRUE:
        found.insert(0, Access(form.guard, guard & TRUE, 1, False, 0, None))
    if form.mnemonic in _MOVES_PREDICATES:
        found += _moved_predicates(form, numbers)
    return tuple(found)


@cache
def _slots(form: Form, bits: int, guarded: bool) -> list[_Slot]:
    widths = [options.get(bits & mask, usual) for usual, mask, options in form.roles]
    operands: list[int | None] = [at for at, kinds in enumerate(form.layout) for _ in kinds]
    if HIDDEN in form.marks:
        operands[-1] = None
    reuse = {field: bit for bit, field in form.scheduling.reuse}
    registers = [(at, field.kind) for at, field in enumerate(form.fields) if field.kind in FILES]
    return [
        (at, file, CONSTANT_NUMBER[file], (width, written, position, operands[at], reuse.get(at)))
        for position, (at, file) in enumerate(registers, guarded)
        for written, width in zip((False, True), widths[at], strict=True)
        if width
    ]


def _moved_predicates(form: Form, numbers: tuple[int, ...]) -> list[Access]:
    """A mask that is not an immediate may select any, so each may also keep its value."""
    file, written = _MOVES_PREDICATES[form.mnemonic]
    has_mask = len(form.layout) > (2 if written else 3)
    is_known = not has_mask or form.layout[-1] == ("I",)
    mask = numbers[-1] if has_mask and is_known else -1
    operand = 0 if written else 1
    return [
        Access(file, number, 1, side, None, operand)
        for side in sorted({written, written and is_known})
        for number in range(TRUE)
        if mask >> number & 1
    ]
