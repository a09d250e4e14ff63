"""Instructions and their operands as immutable values. Nothing here depends on a chip.

An `Instruction` has the operands that nvdisasm prints, in its order, so a predicate that the
text leaves out when it is PT is left out here too. Vary one with `_replace`. Scheduling is kept
apart, in `Control`, and that includes `.reuse`.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

ZERO = 255  # The number of RZ, and of URZ on every chip.
TRUE = 7  # The number of PT and UPT.
CONSTANT_NUMBER = {"R": ZERO, "UR": ZERO, "P": TRUE, "UP": TRUE}
NO_BARRIER = 7
WORD = 16  # Bytes.
CONTROL_SHIFT = 105
REUSE_SHIFT = 122
CONTROL_MASK = (1 << 21) - 1 << CONTROL_SHIFT


class Register(NamedTuple):
    """`-|R4|.H0_H0` is `Register("R", 4, "-|", ".H0_H0")`. A tuple is named by its first."""

    file: str  # R, UR, P, UP, B (convergence barrier) or SB (scoreboard)
    number: int
    sign: str = ""  # "", "-", "~", "!", "|" or "-|"
    suffix: str = ""

    @property
    def is_constant(self) -> bool:
        """Whether this is RZ, URZ, PT or UPT."""
        return CONSTANT_NUMBER.get(self.file) == self.number


class Immediate(NamedTuple):
    """An integer, signed where the text is. A 32-bit field takes it either way."""

    value: int


class Float(NamedTuple):
    """A float of any width, as the bytes of the equal double: -0.0 and NaNs stay apart."""

    double: bytes

    @staticmethod
    def of(value: float) -> Float:
        return Float(struct.pack(">d", value))

    @property
    def value(self) -> float:
        return float(struct.unpack(">d", self.double)[0])


class Constant(NamedTuple):
    """`c[bank][base+offset]`, or `cx[UR4][offset]` where the bank is a register."""

    bank: int | Register
    offset: int
    base: Register | None = None
    sign: str = ""
    suffix: str = ""


class Address(NamedTuple):
    """`desc[descriptor][base+uniform+offset]`, or `space[...]` as in `gdesc[UR4].tnspA`."""

    base: Register | None = None
    uniform: Register | None = None
    offset: int = 0
    descriptor: Register | None = None
    space: str = ""
    suffix: str = ""


class Target(NamedTuple):
    """A place in the code, `distance` bytes from the start of this instruction."""

    distance: int
    kind: str = "target"  # Never changes. It keeps a Target unequal to an Immediate.


class Name(NamedTuple):
    """Any other operand: `SR_TID.X`, `SRZ`, `PR`, `gsb0`, `2D`, `{2,1}`."""

    text: str


Operand = Register | Immediate | Float | Constant | Address | Target | Name

RZ = Register("R", ZERO)
URZ = Register("UR", ZERO)
PT = Register("P", TRUE)
UPT = Register("UP", TRUE)


class Instruction(NamedTuple):
    """`@!P0 FADD.FTZ R0, R1, R2` has the mnemonic "FADD" and the modifiers `("FTZ",)`.

    IMAD's `.MOV`, `.SHL` and `.IADD` follow from its operands, and appear only in the text.
    """

    mnemonic: str
    modifiers: tuple[str, ...] = ()
    operands: tuple[Operand, ...] = ()
    guard: Register | None = None  # None where the instruction always runs.
    hidden: tuple[Register, ...] = ()  # What nvdisasm omits: sm_80's memory descriptor.
    residue: int = 0  # The bits in which the word differs from what the fields above give. Rare.

    def registers(self) -> list[Register]:
        """Every register named: the guard, then from left to right, then the hidden ones."""
        found = [self.guard] if self.guard else []
        for operand in self.operands:
            found += registers_of(operand)
        return [*found, *self.hidden]

    def renumbered(self, numbers: Iterable[int]) -> Instruction:
        """This instruction with a new number for each of `registers()`."""
        rest = iter(numbers)
        guard = self.guard and self.guard._replace(number=next(rest))
        operands = tuple(_renumbered(operand, rest) for operand in self.operands)
        hidden = tuple(register._replace(number=next(rest)) for register in self.hidden)
        return Instruction(self.mnemonic, self.modifiers, operands, guard, hidden, self.residue)


_PARTS: dict[type, tuple[str, ...]] = {
    Constant: ("bank", "base"),
    Address: ("descriptor", "base", "uniform"),
}


def registers_of(operand: Operand) -> list[Register]:
    """The registers in one operand, from left to right."""
    if isinstance(operand, Register):
        return [operand]
    parts = (getattr(operand, name) for name in _PARTS.get(type(operand), ()))
    return [part for part in parts if isinstance(part, Register)]


def _renumbered(operand: Operand, numbers: Iterator[int]) -> Operand:
    if isinstance(operand, Register):
        return Register(operand.file, next(numbers), operand.sign, operand.suffix)
    for name in _PARTS.get(type(operand), ()):
        if isinstance(part := getattr(operand, name), Register):
            operand = operand._replace(**{name: _renumbered(part, numbers)})  # type: ignore[arg-type]
    return operand


class Access(NamedTuple):
    """A read or a write of `width` consecutive registers. RZ, URZ, PT and UPT have none.

    A register that is both read and written has two accesses with the same `position`.
    """

    file: str
    number: int
    width: int
    written: bool
    position: int | None  # In `Instruction.registers()`. None if implied, as R2P's predicates are.
    operand: int | None  # In `Instruction.operands`. None for the guard and hidden registers.
    reuse: int | None = None  # The bit of `Control.reuse` that belongs to this operand.


class Control(NamedTuple):
    """The scheduling fields of a word, bits 105 to 125. The default is legal everywhere."""

    stall: int = 15
    yield_bit: int = 0  # As encoded. Set, the warp keeps the scheduler and reuse flags count.
    write_barrier: int = NO_BARRIER
    read_barrier: int = NO_BARRIER
    wait: int = 0  # A mask of the six scoreboards.
    reuse: int = 0  # A mask of the operand slots.

    @staticmethod
    def of(word: int) -> Control:
        bits = word >> CONTROL_SHIFT
        return Control(
            bits & 15, bits >> 4 & 1, bits >> 5 & 7, bits >> 8 & 7, bits >> 11 & 63, bits >> 17 & 15
        )

    @property
    def bits(self) -> int:
        """These fields at their place in a word."""
        stall, yield_bit, write, read, wait, reuse = self
        packed = stall | yield_bit << 4 | write << 5 | read << 8 | wait << 11 | reuse << 17
        return packed << CONTROL_SHIFT

    def applied(self, word: int) -> int:
        """`word` with these fields in place of its own."""
        return word & ~CONTROL_MASK | self.bits
