"""One chip's instruction set: everything that can be asked of its table."""

from __future__ import annotations

from functools import cache, lru_cache

from treadle.sass.isa.assembly import assemble
from treadle.sass.isa.decoder import Decoder
from treadle.sass.isa.encoder import Encoder
from treadle.sass.isa.forms import BODY, UNUSED, Form, Scheduling
from treadle.sass.isa.instruction import Access, Control, Instruction
from treadle.sass.isa.listing import Lister, format_control
from treadle.sass.isa.printer import END
from treadle.sass.isa.storage import TABLES, Table
from treadle.sass.isa.syntax import EncodingError, format_instruction
from treadle.support.errors import Error

CHIPS = (
    "sm_75",
    "sm_80",
    "sm_86",
    "sm_87",
    "sm_89",
    "sm_90",
    "sm_100",
    "sm_103",
    "sm_120",
    "sm_121",
)
SHARED = {"sm_121": "sm_120"}  # Chips that use another's table.
_KEPT = 1 << 17  # Entries in each memo.
_MEANT = BODY | UNUSED
_LIMITS = Control(15, 1, 7, 7, 63, 15)


class InstructionSet:
    def __init__(self, chip: str, table: Table) -> None:
        self.chip = chip
        self.table = table
        encoder = Encoder(table, chip)
        # `decode` and `accesses` in one, or None, for callers that keep a memo of their own.
        self.decode_anew = Decoder(table, encoder).decode
        self._lister = Lister(table, chip)
        self._form_of = lru_cache(_KEPT)(table.form_of)
        self._encoded = lru_cache(_KEPT)(encoder.encode)
        self._decoded = lru_cache(_KEPT)(self.decode_anew)

    def decode(self, word: int) -> Instruction | None:
        """None for an unknown word. The control codes play no part: see `Control.of`."""
        decoded = self._decoded(word & _MEANT)
        return decoded[0] if decoded else None

    def accesses(self, word: int) -> tuple[Access, ...]:
        """What a known word reads and writes of R, UR, P and UP, in the order of `registers()`.

        A write under a guard is a plain write here. What a callee does is not included.
        """
        if decoded := self._decoded(word & _MEANT):
            return decoded[1]
        raise self._unknown(word)

    def form(self, word: int) -> Form:
        if form := self._form_of(word & _MEANT):
            return form
        raise self._unknown(word)

    def _unknown(self, word: int) -> EncodingError:
        return EncodingError(f"{word:#034x} is not a known instruction of {self.chip}")

    def scheduling(self, word: int) -> Scheduling:
        """The stall and yield codes, reuse flags and barriers that a known word can have."""
        return self.form(word).scheduling

    def reuse_bits(self, word: int) -> dict[int, int]:
        """The bit of `Control.reuse` for each operand of a known word that has one."""
        form = self.form(word)
        operands = [index for index, kinds in enumerate(form.layout) for _ in kinds]
        return {operands[field]: bit for bit, field in form.scheduling.reuse}

    def allows(self, word: int) -> bool:
        """Whether a known word's control codes are legal for it, and together."""
        return self.scheduling(word).allows(Control.of(word))

    def encode(self, instruction: Instruction, control: Control | None = None) -> int:
        """The word, from the instruction's fields alone. The default control is `Control()`."""
        form, word = self._encoded(instruction)
        control = control or Control()
        if not all(0 <= value <= limit for value, limit in zip(control, _LIMITS, strict=True)):
            raise EncodingError(f"{control} has a field out of range")
        if not form.scheduling.allows(control):
            codes = format_control(control) + f" and reuse flags {control.reuse:#b}" * bool(
                control.reuse
            )
            raise EncodingError(f"'{format_instruction(instruction)}' cannot have {codes}")
        return word | control.bits

    def text(self, word: int, address: int = 0) -> str | None:
        """nvdisasm's text with `.reuse`, without the final " ;". None for an unknown word."""
        text = self._lister.line(word, address).lstrip()
        return text.removesuffix(END) if text else None

    def listing(self, code: bytes, control: bool = False, address: int = 0) -> str:
        """nvdisasm's lines for raw code. An unknown word is `.inst` and its value."""
        return "".join(self._lister.pieces(bytes(code), control, address))

    def assemble(self, text: str, address: int = 0) -> bytes:
        """The code of a listing or of complete text, one instruction to a line.

        A line may start with `label:` and with control codes such as `[B0-2---:R-:W1:Y:S04]`;
        without them it stalls as long as it can and has no barriers. `//` starts a comment.
        """
        return assemble(self, text, address)


def has_table(chip: str) -> bool:
    return chip.rstrip("af") in CHIPS


def instruction_set(chip: str) -> InstructionSet:
    """That of `sm_90`, `sm_90a` or `sm_100f`. The forms of one chip share theirs."""
    if not has_table(chip):
        raise Error(f"error: {chip} is not supported; these are: {', '.join(CHIPS)}")
    return _load(chip.rstrip("af"))


@cache
def _load(chip: str) -> InstructionSet:
    path = TABLES / f"{SHARED.get(chip, chip)}.txt"
    return InstructionSet(chip, Table(path.read_text("ascii")))
