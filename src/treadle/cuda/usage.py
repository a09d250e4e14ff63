"""Whether a kernel's code treats a parameter as an integer or as a float."""

from __future__ import annotations

from treadle.sass.containers import Kernel
from treadle.sass.isa import RZ, URZ, Constant, has_table, instruction_set, words

_COPIES = {"MOV", "UMOV", "LDC", "ULDC", "LDCU", "R2UR"}
_KINDS = {
    **dict.fromkeys(("FADD", "FMUL", "FFMA", "FMNMX", "FSETP", "MUFU", "F2I", "F2F"), "float"),
    **dict.fromkeys(("DADD", "DMUL", "DFMA", "DSETP", "UFADD", "UFMUL", "UFFMA"), "float"),
    **dict.fromkeys(
        ("ISETP", "UISETP", "IADD", "IADD3", "UIADD3", "IMAD", "UIMAD", "I2F"), "integer"
    ),
}


def uses(kernel: Kernel, offset: int, size: int) -> dict[str, str]:
    """By `float` and `integer`, an instruction of that kind that reads the parameter's last word.

    It follows copies in the order of the code, so it may miss a use.
    """
    found: dict[str, str] = {}
    if not has_table(kernel.chip):
        return found
    isa, last = instruction_set(kernel.chip), offset + size - 4
    holders: set[tuple[str, int]] = set()
    for word in words(kernel.code):
        if (instruction := isa.decode(word)) is None:
            holders.clear()
            continue
        name = instruction.mnemonic
        read: list[tuple[str, int]] = []
        written: list[tuple[str, int]] = []
        for access in isa.accesses(word):
            registers = [(access.file, access.number + at) for at in range(access.width)]
            if access.file in ("R", "UR"):
                (written if access.written else read).extend(registers)
        span = len(written) if name in _COPIES else 2 if name[0] == "D" else 1
        held = [register in holders for register in read]
        for operand in instruction.operands:
            if (
                isinstance(operand, Constant)
                and operand.bank == 0
                and operand.base in (None, RZ, URZ)
            ):
                held += [operand.offset + 4 * at == last for at in range(span)]
        holders.difference_update(written)
        if name in _COPIES or (name == "IMAD" and instruction.operands[1:3] == (RZ, RZ)):
            holders.update(
                register for register, holds in zip(written, held, strict=False) if holds
            )
        elif any(held) and name in _KINDS:
            found.setdefault(_KINDS[name], name)
    return found
