"""What an instruction computes, apart from where its operands are, and what declarations change.

A term is a 32-bit value or a truth value, as seen within one block: a register's index for what
it held at the start of the block, a larger number for a result, or a tuple for a constant.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from treadle.sass.check.declarations import Modified, Swapped
from treadle.sass.dialect import Shape
from treadle.sass.isa import (
    RZ,
    Constant,
    Float,
    Immediate,
    Instruction,
    InstructionSet,
    Operand,
    Register,
    registers_of,
)
from treadle.sass.isa.forms import GUARD_SHIFT, Form
from treadle.sass.schedule.code import instruction_of

Term = int | tuple[Any, ...]
NOUGHT, TRUTH = Immediate(0), ("true",)
_FILES = {"R": "word", "UR": "word", "P": "truth", "UP": "truth"}
_LOADS = {(): 1, ("64",): 2, ("128",): 4}
_TWINS = {"S2R": "S2UR", "CS2R": "CS2UR", "P2R": "UP2UR", "R2P": "UR2UP"}
_COMMUTING = {f"{letter}{name}" for letter in "DF" for name in ("ADD", "FMA", "MUL")}
_COMMUTING |= {"FMNMX", "HADD2", "HFMA2", "HMUL2", "IADD", "IMAD", "IMNMX", "VIADD", "VIMNMX"}
_MIRRORED = {f"{a}{u}": f"{b}{u}" for a, b in (("LT", "GT"), ("LE", "GE")) for u in ("", "U")}
_MIRRORED |= {b: a for a, b in _MIRRORED.items()}


class Mismatch(Exception):
    """The message goes on from an instruction's text."""


class Part(NamedTuple):
    """An operand: all of it but its registers, the terms that it reads, and how many it writes."""

    form: object
    sign: str = ""
    terms: tuple[Term, ...] = ()
    written: int = 0


class Meaning(NamedTuple):
    """`rest` has the guard, the hidden registers, and what a guard would leave in the results."""

    mnemonic: str
    modifiers: tuple[str, ...]
    parts: list[Part]
    rest: list[Part]


@lru_cache(maxsize=1 << 16)
def copied(shape: Shape) -> tuple[Term, ...] | None:
    """Where a plain copy takes each of its results from. A NOP copies nothing."""
    mnemonic, modifiers, operands, guard, _, residue = instruction_of(shape)
    if mnemonic == "NOP":
        return ()
    if mnemonic == "IMAD" and modifiers in ((), ("U32",)) and operands[1:-1] == (RZ, RZ):
        modifiers = ()
    elif mnemonic not in ("MOV", "UMOV", "LDC", "ULDC", "LDCU") or len(operands) != 2:
        return None
    width = len(shape.writes)
    if guard or residue or _LOADS.get(modifiers) != width:
        return None
    source = _part(operands[-1], tuple(location.index for location in shape.reads), 0, width > 1)
    terms = widened(source.terms, width)
    return terms if source[:2] == (("word", ""), "") and len(terms) == width else None


def widened(terms: tuple[Term, ...], width: int) -> tuple[Term, ...]:
    """Zero and the words of a constant bank are as wide as their instruction wants."""
    first = terms[0] if len(terms) == 1 else None
    if isinstance(first, tuple) and first[0] == "bank":
        return tuple(("bank", first[1], first[2] + 4 * at) for at in range(width))
    return terms * width if first == NOUGHT else terms


def skeleton(isa: InstructionSet, shape: Shape) -> object:
    """Equal for two shapes that differ in nothing but the numbers of their registers."""
    layout = [(access[0], *access[2:5]) for access in shape.accesses]
    return shape.word & _without_registers(isa.form(shape.word)), layout


@cache
def _without_registers(form: Form) -> int:
    mask = 7 << GUARD_SHIFT if form.guard else 0
    for field in form.fields:
        mask |= field.mask * (field.kind in _FILES)
    for field in form.fields:
        mask &= ~(field.mask * (field.kind not in _FILES))
    return ~mask


def meaning(shape: Shape, terms: Sequence[Term]) -> Meaning:
    """`terms` has one for each of `shape.uses`."""
    instruction, rest = instruction_of(shape), iter(terms)
    read: dict[object, tuple[Term, ...]] = {}
    written: dict[object, int] = {}
    for access in shape.accesses:
        is_guard = access.position == 0 and instruction.guard
        place = "guard" if is_guard else access.operand
        if access.written:
            written[place] = written.get(place, 0) + access.width
        else:
            read[place] = (*read.get(place, ()), *(next(rest) for _ in range(access.width)))
    is_wide = any("64" in modifier for modifier in instruction.modifiers)
    parts = [
        _part(operand, read.get(at, ()), written.get(at, 0), is_wide)
        for at, operand in enumerate(instruction.operands)
    ]
    if shape.distance is not None:
        parts[-1] = Part("target")  # The pairing has compared those.
    guard = _part(instruction.guard, read.get("guard", ()), 0) if instruction.guard else Part(None)
    hidden = Part((instruction.residue, _blank(instruction.hidden)), "", read.get(None, ()))
    return Meaning(*instruction[:2], parts, [guard, hidden, Part("kept", "", tuple(rest))])


def _part(operand: Operand, terms: tuple[Term, ...], written: int, is_wide: bool = False) -> Part:
    if isinstance(operand, Register) and operand.file in _FILES:
        kind = _FILES[operand.file]
        if operand.is_constant:
            terms = (NOUGHT if kind == "word" else TRUTH,)
        return Part((kind, operand.suffix), operand.sign, terms, written)
    if isinstance(operand, Immediate) and not is_wide and -(1 << 31) <= operand.value < 1 << 32:
        return Part(("word", ""), "", (Immediate(operand.value % (1 << 32)),))
    if isinstance(operand, Float):
        size = bytes([operand.double[0] & 127]) + operand.double[1:]
        return Part(("float", size), "-" * (operand.double[0] >> 7))
    if isinstance(operand, Constant) and all(r.is_constant for r in registers_of(operand)):
        bank = ("bank", operand.bank, operand.offset)
        return Part(("word", operand.suffix), operand.sign, (bank,))
    blank = Instruction("", (), (operand,))
    return Part(blank.renumbered(r.number for r in _blank(blank.registers())), "", terms, written)


def _blank(registers: Sequence[Register]) -> list[Register]:
    return [
        r._replace(number=0) if r.file in _FILES and not r.is_constant else r for r in registers
    ]


def equations(wanted: Meaning, found: Meaning) -> list[tuple[Term, Term]]:
    """The terms that must be equal for two instructions to do the same."""
    wanted, found = _normal(wanted), _normal(found)
    if wanted.mnemonic != found.mnemonic or sorted(wanted.modifiers) != sorted(found.modifiers):
        raise Mismatch(f"should be {'.'.join((wanted.mnemonic, *wanted.modifiers))}")
    if len(wanted.parts) != len(found.parts):
        raise Mismatch("has other operands")
    pairs: list[tuple[Term, Term]] = []
    for one, other in zip(wanted.parts + wanted.rest, found.parts + found.rest, strict=True):
        width = max(len(one.terms), len(other.terms))
        olds, news = widened(one.terms, width), widened(other.terms, width)
        if (*one[:2], len(olds), one.written) != (*other[:2], len(news), other.written):
            raise Mismatch("has other operands")
        pairs += zip(olds, news, strict=True)
    return pairs


def _normal(of: Meaning) -> Meaning:
    """A product's sign goes to its first factor, and a plain sum is spelt one way."""
    mnemonic, modifiers, parts, _ = of
    if mnemonic in ("FFMA", "DFMA", "UFFMA") and parts[2].sign.startswith("-"):
        return of._replace(parts=[parts[0], negated(parts[1]), negated(parts[2]), *parts[3:]])
    if mnemonic in ("IADD3", "UIADD3") and not modifiers:
        used = [part for part in parts if part.terms != (TRUTH,)]
        if len(used) == 4:
            return of._replace(parts=used)
    return of


def negated(part: Part) -> Part:
    return part._replace(sign=part.sign[1:] if part.sign.startswith("-") else f"-{part.sign}")


def modified(of: Meaning, change: Modified) -> Meaning:
    kept = [modifier for modifier in of.modifiers if modifier not in change.dropped]
    return of._replace(modifiers=(*kept, *change.added))


def made_uniform(of: Meaning, found: str) -> Meaning:
    """`found` is the new mnemonic, which chooses where there are two twins."""
    if of.mnemonic in ("VIADD", "IADD") and found == "UIADD3" and not of.modifiers:
        parts = [part for part in of.parts if part.terms != (TRUTH,)]
        return of._replace(mnemonic=found, parts=[*parts, Part(("word", ""), "", (NOUGHT,))])
    if (of.mnemonic, found) == ("LDC", "LDCU"):
        return of._replace(mnemonic=found)
    return of._replace(mnemonic=_TWINS.get(of.mnemonic, f"U{of.mnemonic}"))


def fused(add: Meaning, product: Meaning, results: tuple[Term, ...]) -> Meaning:
    """a * b + c, where `results` are the terms that the product made."""
    letter = add.mnemonic[0]
    if (add.mnemonic, product.mnemonic) not in (("FADD", "FMUL"), ("DADD", "DMUL")):
        raise Mismatch(f"cannot stand for {product.mnemonic} and {add.mnemonic}")
    if set(product.modifiers) != set(add.modifiers) - {"SAT"} or product.rest[0].form:
        raise Mismatch("fuses a product that has a guard or other modifiers")
    result, *terms = add.parts
    for one, addend in terms, terms[::-1]:
        if one.terms == results and "|" not in one.sign:
            first, second = product.parts[1:]
            parts = [result, negated(first) if one.sign else first, second, addend]
            return add._replace(mnemonic=f"{letter}FMA", parts=parts)
    raise Mismatch("fuses a product that the sum did not take as it is")


def swapped(of: Meaning, change: Swapped) -> Meaning:
    mnemonic, modifiers, parts = of.mnemonic.removeprefix("U"), of.modifiers, list(of.parts)
    # The sources follow the results, of which LOP3 may have a predicate before its number.
    start = next((at for at in range(1, len(parts)) if _is_number(parts[at])), 1)
    start += mnemonic == "LOP3" and not _is_number(parts[0])
    first, second = sorted((change.first - start, change.second - start))
    if mnemonic == "LOP3" and 0 <= first < second <= 2:
        parts[start + 3] = _permuted(parts[start + 3], 2 - first, 2 - second)
    elif (first, second) == (0, 1) and mnemonic in ("ISETP", "FSETP", "DSETP", "FSET"):
        modifiers = tuple(_MIRRORED.get(modifier, modifier) for modifier in modifiers)
    elif (first, second) == (0, 1) and mnemonic in ("SEL", "FSEL"):
        parts[-1] = parts[-1]._replace(sign="" if parts[-1].sign else "!")
    elif mnemonic == "IADD3" and 0 <= first < second <= 2:
        # With three terms, each carry depends on their order.
        is_of_two = second == 1 and parts[start + 2][1:3] == ("", (NOUGHT,))
        if any(part.written for part in parts[1:start]) and not is_of_two:
            raise Mismatch("has a carry that depends on the order of its operands")
    elif (first, second) != (0, 1) or mnemonic not in _COMMUTING:
        raise Mismatch(f"has operands {change.first} and {change.second}, which do not commute")
    parts[start + first], parts[start + second] = parts[start + second], parts[start + first]
    return of._replace(modifiers=modifiers, parts=parts)


def _is_number(part: Part) -> bool:
    return isinstance(part.form, tuple) and part.form[0] in ("word", "float")


def _permuted(table: Part, one: int, other: int) -> Part:
    """LOP3's table for operands that have changed places, as two bits of a row's number do."""
    assert isinstance(table.terms[0], Immediate)
    old, both = table.terms[0].value, 1 << one | 1 << other
    rows = [row ^ both if (row & both) not in (0, both) else row for row in range(8)]
    return table._replace(
        terms=(Immediate(sum((old >> row & 1) << at for at, row in enumerate(rows))),)
    )
