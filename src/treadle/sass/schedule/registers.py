"""Which registers a function may name: how many, and where a tuple may start."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.sass.containers.chips import number_of
from treadle.sass.containers.kernel import MOST_REGISTERS
from treadle.sass.dialect import FILE_MASKS, Shape
from treadle.sass.isa import Access, Immediate
from treadle.sass.schedule.code import Code, instruction_of

RESERVED = 2  # The hardware keeps the last two of a thread's registers for itself.
_GENERAL = FILE_MASKS["R"]


def uniform_limit(arch: str) -> int:
    """How many uniform registers there are, without URZ."""
    return 80 if number_of(arch) >= 100 else 63


def alignment(access: Access) -> int:
    """What a tuple's first register must be a multiple of."""
    return min(1 << (access.width - 1).bit_length(), 8 if access.file == "UR" else 4)


def exchanged(shape: Shape) -> list[Access]:
    """What an ATOMS.CAS compares and stores. ptxas always makes one aligned tuple of the two."""
    mnemonic, modifiers, operands = instruction_of(shape)[:3]
    if mnemonic != "ATOMS" or {"CAS", "CAST"}.isdisjoint(modifiers):
        return []
    found = [each for each in shape.accesses if (each.operand or 0) >= len(operands) - 2]
    return found if len(found) == 2 else []


def registers_needed(code: Code) -> int:
    """The least count that the code can be launched with, if it does not set its own."""
    named = 0
    for shape in set(code.shapes):
        named |= shape.used | shape.defined
    return (named & _GENERAL).bit_length() + RESERVED


def resizes(code: Code) -> dict[int, int]:
    """The count that each USETMAXREG sets. The warps of a block then share a fixed pool."""
    sizes = {
        shape: operand.value
        for shape in set(code.shapes)
        if (instruction := instruction_of(shape)).mnemonic == "USETMAXREG"
        for operand in instruction.operands
        if isinstance(operand, Immediate)
    }
    return {
        at: sizes[shape] for at, shape in enumerate(code.shapes if sizes else ()) if shape in sizes
    }


def limits(code: Code) -> list[int]:
    """How many R registers each instruction may name."""
    launched, sizes = code.registers or MOST_REGISTERS, resizes(code)
    found = [launched - RESERVED] * len(code.shapes)
    entries, pending = dict.fromkeys(code.exposed, launched), list(code.exposed) * bool(sizes)
    while pending:
        start = pending.pop()
        count = entries[start]
        for at in range(start, code.ends[start] + 1):
            found[at], count = count - RESERVED, sizes.get(at, count)
        for successor in code.successors[start]:
            if count < entries.get(successor, count + 1):
                entries[successor] = count
                pending.append(successor)
    return found


def misnamed(code: Code) -> Iterator[tuple[int, str]]:
    """Each instruction that names a register which it may not, and what is wrong."""
    uniforms = uniform_limit(code.arch)
    for shape in dict.fromkeys(code.shapes):
        for access in shape.accesses:
            file, number, width = access[:3]
            if width > 1 and number % alignment(access):
                yield code.shapes.index(shape), f"cannot have {width} registers from {file}{number}"
            if file == "UR" and number + width > uniforms:
                yield code.shapes.index(shape), f"names a register beyond UR{uniforms - 1}"
        if pair := exchanged(shape):
            (_, first, width, *_), (_, second, *_) = pair
            if first % (2 * width) or second != first + width:
                yield code.shapes.index(shape), "needs its two values in one aligned tuple"
    most = limits(code)
    if registers_needed(code) - RESERVED > min(most, default=0):
        for at, (shape, limit) in enumerate(zip(code.shapes, most, strict=True)):
            named = ((shape.used | shape.defined) & _GENERAL).bit_length()
            if named > limit:
                count = f"{limit + RESERVED} registers, of which {RESERVED} are reserved"
                yield at, f"names R{named - 1}, but the thread has {count}"
