"""A form: the words that share an opcode and a layout of operands, and what each bit means.

Every bit below the control codes is fixed, in a `Field`, in a `Choice`, in the guard, or silent:
nvdisasm prints the same whatever it holds. A form never claims a word that it would misprint.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, reduce
from operator import or_
from typing import NamedTuple

from treadle.sass.isa.fields import Field, reader
from treadle.sass.isa.instruction import CONTROL_SHIFT, NO_BARRIER, TRUE, Control, Register
from treadle.sass.isa.tokens import Layout, Tokens
from treadle.support.lazy import lazy

BODY = (1 << CONTROL_SHIFT) - 1
UNUSED = 3 << 126  # No known word has these bits.
OPCODE = 0xFFF
GUARD_SHIFT = 12
GUARD = 15 << GUARD_SHIFT
_placed = lru_cache(1 << 14)(Field.place)


@cache
def guards(file: str) -> list[Register | None]:
    """The guard for each value of a word's four guard bits."""
    return [
        Register(file, code & TRUE, "!" * (code >> 3)) if file and code != TRUE else None
        for code in range(16)
    ]


class Choice(NamedTuple):
    """Bits that together select marks. Two values may have the same marks."""

    slots: tuple[int, ...]  # Places in `Form.marks`.
    mask: int
    options: dict[int, tuple[str, ...]]


class Role(NamedTuple):
    """How many registers a field reads and writes: as usual, unless the bits of `mask` say else."""

    usual: tuple[int, int]
    mask: int
    options: dict[int, tuple[int, int]]


class Scheduling(NamedTuple):
    """The control codes that a form takes. A code is the stall count plus 16 if yield is set."""

    codes: int = 0  # A bit for each code that is legal without reuse flags,
    reuse_codes: int = 0  # and with them.
    flags: int = (
        0  # A bit for each legal value of the first three reuse flags, plus 8 if yield is set.
    )
    reuse: tuple[tuple[int, int], ...] = ()  # Pairs of a reuse bit and the field that it marks.
    write_barrier: bool = False
    read_barrier: bool = False
    legal_barriers: int = 3  # Write (1) and read (2). Most forms that have none ignore them.

    def allows(self, control: Control) -> bool:
        """The fourth reuse flag is never printed or refused. ptxas sets it on sparse products."""
        flags = control.reuse & 7
        barriers = (control.write_barrier != NO_BARRIER) | (control.read_barrier != NO_BARRIER) << 1
        if barriers & ~self.legal_barriers:
            return False
        if flags and not self.flags >> (flags | control.yield_bit << 3) & 1:
            return False
        code = control.stall | control.yield_bit << 4
        return bool((self.reuse_codes if flags else self.codes) >> code & 1)


class Form:
    """`marks` holds `pieces` runs of modifiers, and then the operands' marks as in `Tokens`."""

    def __init__(
        self,
        mnemonic: str,
        guard: str,
        layout: Layout,
        mask: int,
        value: int,
        pieces: int,
        marks: Sequence[str],
        fields: tuple[Field, ...],
        choices: Sequence[Choice],
        exclusions: Sequence[tuple[int, int]] = (),
        scheduling: Scheduling = Scheduling(),  # noqa: B008 (immutable)
        roles: Sequence[Role] = (),
        rank: int = 0,
    ) -> None:
        self.mnemonic = mnemonic
        self.guard = guard  # The guard's register file, or "" if there can be none.
        self.layout = layout
        self.mask = mask  # The fixed bits.
        self.value = value  # One of the form's words: the fixed bits, and the usual silent ones.
        self.pieces = pieces
        self.marks = marks
        self.fields = fields
        self.choices = choices
        self.exclusions = exclusions  # Pairs of a mask and a value that nvdisasm prints otherwise.
        self.scheduling = scheduling
        self.roles = roles  # One for each field.
        self.rank = rank  # How many more common forms have this mnemonic and layout.
        self.choice_mask = sum(choice.mask for choice in choices)
        self.variant_mask = reduce(or_, (role.mask for role in roles), self.choice_mask)
        self.field_mask = reduce(or_, (field.mask for field in fields), 0)
        self._shares_bits = self.field_mask != sum(field.mask for field in fields)

    @lazy
    def numbers(self) -> Callable[[int], tuple[int, ...]]:
        """A function from a word to its fields' numbers."""
        return reader(self.fields)

    @property
    def is_relative(self) -> bool:
        """Whether the last operand is a target."""
        return ("T",) in self.layout

    @property
    def silent_mask(self) -> int:
        return BODY & ~(self.mask | self.choice_mask | self.field_mask | GUARD)

    def holds(self, word: int) -> bool:
        if (word ^ self.value) & self.mask:
            return False
        for mask, value in self.exclusions:
            if word & mask == value:
                return False
        return self.offers(word)

    def offers(self, word: int) -> bool:
        """Whether each choice has an option for the word's bits."""
        for _, mask, options in self.choices:  # noqa: SIM110 (the loop is quicker)
            if word & mask not in options:
                return False
        return True

    def marks_of(self, word: int) -> tuple[str, tuple[str, ...]]:
        """The modifiers and the operands' marks of a word that this form holds."""
        marks = list(self.marks)
        for slots, mask, options in self.choices:
            for slot, mark in zip(slots, options[word & mask], strict=True):
                marks[slot] = mark
        return "".join(marks[: self.pieces]), tuple(marks[self.pieces :])

    def tokens(self, word: int) -> Tokens:
        return Tokens(self.mnemonic, self.layout, *self.marks_of(word), self.numbers(word))

    def templates(self, word: int, reuse: int = 0) -> tuple[str, list[str]]:
        """The modifiers, and each operand's text with `%s` for its numbers."""
        modifiers, marks = self.marks_of(word)
        flagged = [field for bit, field in self.scheduling.reuse if reuse >> bit & 1]
        rest, operands, field = iter(marks), [], 0
        for kinds in self.layout:
            text = next(rest)
            for _ in kinds:
                mark = next(rest)
                if field in flagged:
                    mark = "|.reuse" + mark[1:] if mark[:1] == "|" else ".reuse" + mark
                text += "%s" + mark
                field += 1
            operands.append(text)
        return modifiers, operands

    def select(self, modifiers: str, marks: tuple[str, ...]) -> int | None:
        """The bits of the choices that give this text, if any do. Those of `value` come first."""
        wanted = dict(enumerate(map(_essence, marks), self.pieces))
        chosen = {slot for choice in self.choices for slot in choice.slots}
        if any(_essence(self.marks[at]) != mark for at, mark in wanted.items() if at not in chosen):
            return None
        pieces = [[(mark, 0)] for mark in self.marks[: self.pieces]]
        for slots, mask, options in self.choices:
            fitting = [
                (own[0] if slots[0] < self.pieces else "", bits)
                for bits, own in options.items()
                if all(
                    at < self.pieces or wanted[at] == _essence(mark)
                    for at, mark in zip(slots, own, strict=True)
                )
            ]
            fitting.sort(key=lambda option: (option[1] != self.value & mask, option[1]))
            if slots[0] < self.pieces:
                pieces[slots[0]] = fitting
            else:
                pieces.append(fitting[:1])
        return next(_spellings(modifiers, pieces), None)

    def place(self, selected: int, numbers: Sequence[int]) -> int | None:
        """The unguarded word with these choices and numbers, if the form has one."""
        word = self.value & ~(self.choice_mask | self.field_mask) | selected
        placed = list(map(_placed, self.fields, numbers))
        for bits in placed:
            if bits is None:
                return None
            word |= bits
        if self._shares_bits and placed != [word & field.mask for field in self.fields]:
            return None
        return word if self.holds(word) else None


def _essence(mark: str) -> str:
    """Forms differ in where they put spaces, and a closing bar among suffixes."""
    return mark.replace(" ", "").replace("|.", ".").rstrip("|") + "|" * ("|" in mark)


def _spellings(text: str, pieces: list[list[tuple[str, int]]]) -> Iterator[int]:
    """Each way to spell `text` with one option from each piece, as the options' bits."""
    if not pieces:
        yield from () if text else (0,)
        return
    for option, bits in pieces[0]:
        if text.startswith(option):
            for rest in _spellings(text[len(option) :], pieces[1:]):
                yield bits | rest
