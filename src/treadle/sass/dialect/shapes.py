"""What all ops with the same word, control code aside, have in common. It is worked out once."""

from __future__ import annotations

from functools import cache
from typing import Any

from treadle.ir.table import OpKind
from treadle.sass.dialect.registers import FILES, Location, mask_of
from treadle.sass.isa import (
    CONTROL_MASK,
    Access,
    Control,
    Immediate,
    Instruction,
    InstructionSet,
    Target,
    instruction_set,
)
from treadle.sass.isa.forms import OPCODE
from treadle.sass.isa.instruction import CONTROL_SHIFT
from treadle.sass.isa.instruction import WORD as WORD
from treadle.support.memo import Memo

WITHOUT_CONTROL = (1 << 128) - 1 ^ CONTROL_MASK
CARRIER = "sass.inst"
_MOST_KEPT = 100_000

# Beside these, a shape's flow is "unknown", "address" (it holds one, and goes on) or "".
_FLOWS = {
    "BRA": "branch",
    "BRX": "indirect",
    "BRXU": "indirect",
    "JMP": "indirect",
    "JMX": "indirect",
    "JMXU": "indirect",
    "CALL": "call",
    "RET": "return",
    "RTT": "return",
    "EXIT": "exit",
    "KILL": "exit",
}
_HOLD_ADDRESSES = {"BSSY": "address", "LEPC": "address", "WARPSYNC": "branch"}
JUMPS = frozenset(_FLOWS.values())


@cache
def kind_named(name: str) -> OpKind:
    return OpKind(name, ("operands...",), effect="write")


@cache
def _kind(mnemonic: str, opcode: int, modifiers: tuple[str, ...]) -> OpKind:
    return kind_named(".".join((f"sass.{mnemonic}_{opcode:#05x}", *modifiers)))


def _span(access: Access) -> tuple[bool, list[Location], int]:
    locations = FILES[access.file][access.number : access.number + access.width]
    return access.written, locations, mask_of(locations)


_SPANS = Memo(_span)


class Shape:
    """`word` has no control code. `reads` and `writes` follow `accesses`, a register at a time.

    `kept` repeats `writes` if there is a guard. `uses` is `reads + kept`. `used` and `defined`
    are `uses` and `writes` as masks. `distance` is that of its `Target`, if it has one. `text`
    belongs to the printer.
    """

    __slots__ = (
        "accesses",
        "defined",
        "distance",
        "flow",
        "instruction",
        "kept",
        "kind",
        "reads",
        "text",
        "used",
        "uses",
        "word",
        "writes",
    )

    def __init__(
        self, word: int, instruction: Instruction | None, accesses: tuple[Access, ...] = ()
    ) -> None:
        self.word = word
        self.instruction = instruction
        self.accesses = accesses
        self.text: Any = None
        self.distance: int | None = None
        reads: list[Location] = []
        writes: list[Location] = []
        used = defined = 0
        for access in accesses:
            written, locations, mask = _SPANS[access]
            if written:
                writes += locations
                defined |= mask
            else:
                reads += locations
                used |= mask
        self.reads, self.writes, self.defined = reads, writes, defined
        if instruction and instruction.guard:
            self.kept, self.uses, self.used = writes, reads + writes, used | defined
        else:
            self.kept, self.uses, self.used = _NONE, reads, used
        if instruction is None:
            self.kind, self.flow = kind_named(CARRIER), "unknown"
            return
        mnemonic, operands = instruction.mnemonic, instruction.operands
        self.kind = _kind(mnemonic, word & OPCODE, instruction.modifiers)
        self.flow = _FLOWS.get(mnemonic, "")
        if operands and type(operands[-1]) is Target:
            self.distance = operands[-1].distance
            self.flow = self.flow or _HOLD_ADDRESSES.get(mnemonic, "address")
        elif self.flow == "branch":
            self.flow = "indirect"
        elif self.flow and mnemonic.startswith("BRX") and isinstance(operands[-1], Immediate):
            self.distance = operands[-1].value + WORD  # The base that the register adds to.

    @property
    def is_conditional(self) -> bool:
        """Whether a jump may go on to the next instruction, by a guard or a test of its own."""
        instruction = self.instruction
        if instruction is None:
            return True
        tested = any(access.file[-1] == "P" for access in self.accesses)
        if self.flow == "branch":
            tested = len(instruction.operands) > 1 or instruction.mnemonic != "BRA"
            tested |= not {"DIV", "CONV"}.isdisjoint(instruction.modifiers)
        return tested or instruction.guard is not None


_NONE: list[Location] = []


class Shapes(dict[int, Shape]):
    """One chip's shapes, by word without control code."""

    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa

    def __missing__(self, word: int) -> Shape:
        if len(self) > _MOST_KEPT:
            self.clear()
        instruction, accesses = self.isa.decode_anew(word) or (None, ())
        shape = self[word] = Shape(word, instruction, accesses)
        return shape

    def of(self, instruction: Instruction) -> Shape:
        """Raises `EncodingError` if the chip has no such instruction."""
        return self[self.isa.encode(instruction, Control()) & WITHOUT_CONTROL]


def shapes_for(arch: str) -> Shapes:
    return _shapes_of(instruction_set(arch))


_shapes_of = cache(Shapes)


CONTROLS = Memo[int, Control](lambda bits: Control.of(bits << CONTROL_SHIFT))  # By a word's top.
