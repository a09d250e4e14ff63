"""One instruction with some of its registers made uniform: as a twin, or as a reader of them.

A twin, such as UIADD3 for IADD3, computes once for the warp what the original computes in each
thread. A reader stays what it is, and may trade two operands to get a uniform one where it can be.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from treadle.sass.containers.chips import number_of
from treadle.sass.isa import (
    PT,
    RZ,
    UPT,
    URZ,
    Constant,
    Immediate,
    Instruction,
    Name,
    Operand,
    Register,
)

UNIFORM_FILE = {"R": "UR", "P": "UP"}
Numbers = Mapping[int, int]  # The uniform register of some operands, by their place.

# The modifiers that ptxas gives the twin of each.
_TWINS = {
    "IADD3": "X",
    "IMAD": "U32 WIDE",
    "ISETP": "EQ NE LT LE GT GE U32 AND OR EX",
    "LEA": "HI X SX32",
    "LOP3": "LUT",
    "PRMT": "",
    "SEL": "",
    "SHF": "L R U32 S32 U64 S64 HI",
}
# With doubles the order chooses which NaN comes out, so none is here.
_COMMUTING = {"FADD", "FFMA", "FMUL", "IADD", "IADD3", "IMAD", "ISETP", "LOP3", "SEL", "VIADD"}
_READERS = {*_TWINS, *_COMMUTING, "FMNMX", "FSEL", "FSETP", "I2F", "I2FP", "IABS", "IMNMX", "MOV"}
_READERS |= {"VIMNMX"}
_MIRRORED = {"LT": "GT", "GT": "LT", "LE": "GE", "GE": "LE"}


def is_copy(instruction: Instruction) -> bool:
    mnemonic, modifiers, operands = instruction[:3]
    source = operands[-1] if operands else None
    if isinstance(source, Register | Constant) and (source.sign or source.suffix):
        return False
    if mnemonic == "IMAD":
        return modifiers in ((), ("U32",)) and operands[1:-1] == (RZ, RZ)
    loads = mnemonic == "LDC" and modifiers in ((), ("64",))
    return len(operands) == 2 and (loads or (mnemonic == "MOV" and not modifiers))


def twin_of(instruction: Instruction, numbers: Numbers, arch: str) -> Instruction | None:
    """The chip may still have no form for these operands."""
    mnemonic, modifiers, _, guard, hidden, residue = instruction
    if guard or hidden or residue or not instruction.operands:
        return None
    operands = [_uniform(each, numbers.get(at)) for at, each in enumerate(instruction.operands)]
    result, source, is_new = operands[0], operands[-1], number_of(arch) >= 100
    if is_copy(instruction):
        if not isinstance(source, Constant):
            word = Immediate(source.value % (1 << 32)) if isinstance(source, Immediate) else source
            return Instruction("UMOV", (), (result, word))
        if source.bank != 0 or source.base not in (None, RZ):
            return None
        wide = modifiers if mnemonic == "LDC" else ()
        return Instruction("LDCU" if is_new else "ULDC", wide, (result, Constant(0, source.offset)))
    if mnemonic == "S2R" and isinstance(source, Name) and source.text.startswith("SR_CTAID."):
        return Instruction("S2UR", (), (result, source))
    if mnemonic in ("VIADD", "IADD") and not modifiers and len(operands) == 3:
        if isinstance(source, Immediate):
            source = Immediate((source.value + (1 << 31)) % (1 << 32) - (1 << 31))
        return Instruction("UIADD3", (), (result, *[UPT, UPT] * is_new, operands[1], source, URZ))
    if mnemonic in _TWINS and set(modifiers) <= set(_TWINS[mnemonic].split()):
        return Instruction(f"U{mnemonic}", modifiers, tuple(operands))
    return None


def readers_of(
    instruction: Instruction, numbers: Numbers, first: int
) -> Iterator[tuple[Instruction, bool]]:
    """Forms to try, and whether each trades the sources at `first` and the place after it."""
    mnemonic, modifiers = instruction[:2]
    if mnemonic not in _READERS or instruction.residue:
        return
    operands = list(instruction.operands)
    for at, number in numbers.items():
        operands[at] = _uniform(operands[at], number)
    # Asking the encoder in vain is slow. It has one field for what is no plain register, and
    # that cannot be the first of several sources.
    if (
        sum(not isinstance(each, Register) or each.file == "UR" for each in operands[: first + 2])
        > 1
    ):
        return
    if first not in numbers or first + 1 == len(operands):
        yield instruction._replace(operands=tuple(operands)), False
    if mnemonic not in _COMMUTING or list(numbers) != [first] or "EX" in modifiers:
        return
    has_carry = any(isinstance(each, Register) and each != PT for each in operands[1:first])
    if mnemonic == "IADD3" and has_carry and operands[first + 2] != RZ:
        return  # Each carry of three terms depends on their order.
    operands[first : first + 2] = operands[first + 1], operands[first]
    if mnemonic == "ISETP":  # a < b is b > a.
        modifiers = tuple(_MIRRORED.get(modifier, modifier) for modifier in modifiers)
    elif mnemonic == "SEL" and isinstance(test := operands[-1], Register):
        operands[-1] = test._replace(sign="" if test.sign else "!")
    elif mnemonic == "LOP3" and isinstance(table := operands[first + 3], Immediate):
        # A row's number is 4a + 2b + c, so rows 2 and 3 trade with rows 4 and 5.
        rows = table.value
        operands[first + 3] = Immediate(rows & 0xC3 | (rows & 0x0C) << 2 | (rows & 0x30) >> 2)
    yield instruction._replace(modifiers=modifiers, operands=tuple(operands)), True


def _uniform(operand: Operand, number: int | None) -> Operand:
    if not isinstance(operand, Register) or operand.file not in UNIFORM_FILE:
        return operand
    file = UNIFORM_FILE[operand.file]
    return operand._replace(file=file, number=operand.number if number is None else number)
