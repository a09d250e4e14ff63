"""Instructions to nvdisasm's text and back. Nothing here depends on a chip.

Complete text adds what nvdisasm leaves out: `hidden(UR4)`, `residue(0x10000)` and a NaN's payload.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from math import isinf

from treadle.sass.isa import floats
from treadle.sass.isa.instruction import (
    CONSTANT_NUMBER,
    PT,
    UPT,
    Address,
    Constant,
    Float,
    Immediate,
    Instruction,
    Name,
    Operand,
    Register,
    Target,
)
from treadle.support.errors import Error
from treadle.support.memo import Memo

REGISTER = r"U?R(?:[0-9]{1,9}|Z)|U?P[0-9T]|S?B[0-9]{1,9}"
HIDDEN = "hidden("
_RESIDUE = "residue("
_SUFFIX = r"(?:\.\w+)*"
_LINE = re.compile(r"\s*(?:@(!?U?P[0-7T])\s+)?([A-Z][A-Z0-9_]*)((?:\.\w+)*)(?:\s+|$)(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|(?:[^\s,\[]+|\[[^\]]*\]|(?<=\]) (?=\[))+|[^\s,]")
_REGISTER = re.compile(rf"([-~!]?\|?)({REGISTER})\|?({_SUFFIX})\|?")
_INTEGER = re.compile(r"-?0x[0-9a-fA-F]+")
_FLOAT = re.compile(floats.PATTERN)
_BRACKETS = re.compile(rf"([-~]?\|?)([a-zA-Z]*)(?:\[(\w+)\])?\[([^\]]+)\]\|?({_SUFFIX})\|?")
_NAME = re.compile(r"[\w.]+|\{[\d,]*\}")
_NO_COMMA = frozenset({"BRX", "BRXU", "JMX", "JMXU", "CALL", "RET"})
_ALIASES = (".MOV", ".SHL", ".IADD")
_KEPT = 1 << 16  # Entries in each memo.


class EncodingError(Error):
    """Text that is no instruction, or an instruction that no word of the chip can hold."""


def format_instruction(instruction: Instruction, address: int = 0, complete: bool = False) -> str:
    """nvdisasm's text for an instruction at `address`, without `.reuse` and the semicolon."""
    mnemonic, modifiers, _, guard, _, residue = instruction
    operands = operand_texts(instruction, address, complete)
    head = "".join("." + modifier for modifier in modifiers)
    if has_aliases(mnemonic, head) and len(operands) == 4:
        head = alias(*operands[1:]) + head
    if complete and residue:
        operands.append(f"{_RESIDUE}{residue:#x})")
    text = joined(mnemonic, head, operands, [text.startswith(("R", "UR")) for text in operands])
    return f"@{_register_text(guard)} {text}" if guard else text


def operand_texts(instruction: Instruction, address: int, complete: bool) -> list[str]:
    mnemonic, modifiers, operands, _, hidden, _ = instruction
    spellings = _SPELLINGS[_reads_halves(mnemonic, modifiers)][complete]
    if operands and type(last := operands[-1]) is Target:
        return [*map(spellings.__getitem__, operands[:-1]), hex(address + last.distance)]
    texts = list(map(spellings.__getitem__, operands))
    if complete and hidden:
        texts += [f"{HIDDEN}{spellings[register]})" for register in hidden]
    return texts


@lru_cache(_KEPT)
def _reads_halves(mnemonic: str, modifiers: tuple[str, ...]) -> bool:
    """These put a space inside a constant, as in `c[0x0] [0x10]`."""
    if mnemonic in ("MUFU", "FRND", "F2I", "F2F"):
        return any(name.endswith("F16") for name in modifiers[mnemonic == "F2F" :])
    return mnemonic.startswith(("H", "VH", "F2IP")) and "MMA" not in modifiers


def joined(
    mnemonic: str, modifiers: str, operands: Sequence[str], registers: Sequence[bool]
) -> str:
    """One instruction's text from its parts. `registers` says which operands are an R or a UR."""
    text, separator = mnemonic + modifiers, " "
    for operand, is_register in zip_longest(operands, registers[: len(operands)]):
        text += (" " if operand.startswith((HIDDEN, _RESIDUE)) else separator) + operand
        separator = " " if mnemonic in _NO_COMMA and is_register else ", "
    return text


def has_aliases(mnemonic: str, modifiers: str) -> bool:
    return mnemonic == "IMAD" and modifiers in ("", ".U32")


def alias(a: str, b: str, c: str) -> str:
    """What nvdisasm calls the IMAD of a * b + c, given as text."""
    if "UR" in b or "UR" in c:
        return ""
    if a == "RZ" or b in ("RZ", "0x0"):
        return ".MOV"
    if b == "0x1":
        return ".MOV" if c.endswith("RZ") else ".IADD"
    if b[0] == "0" and c.endswith("RZ") and b != "0x10000" and int(b, 16).bit_count() == 1:
        return ".SHL"
    return ""


def is_relative(mnemonic: str, modifiers: str) -> bool:
    """Whether a last operand that is a number counts from the instruction's own address."""
    if mnemonic in ("CALL", "RET"):
        return ".REL" in modifiers
    return mnemonic in ("BRA", "BSSY", "LEPC", "ULEPC") or ".COLLECTIVE" in modifiers


def split(text: str) -> tuple[str | None, str, str, list[str]]:
    """The guard, mnemonic, modifiers (without IMAD's alias) and operands of one instruction."""
    match = _LINE.fullmatch(text)
    if not match:
        raise EncodingError(f"'{text.strip()}' is not an instruction")
    guard, mnemonic, modifiers, rest = match.groups()
    if mnemonic == "IMAD" and modifiers.removesuffix(".U32") in _ALIASES:
        modifiers = ".U32" * modifiers.endswith(".U32")
    return guard, mnemonic, modifiers, _OPERAND.findall(rest)


def parse_instruction(
    text: str, address: int = 0, labels: Mapping[str, int] | None = None
) -> Instruction:
    """The instruction that nvdisasm's text, or complete text, at `address` stands for.

    A semicolon and `.reuse` are passed over. A target is an address, or one of `labels`.
    """
    guard, mnemonic, modifiers, texts = split(text.replace(".reuse", "").strip().removesuffix(";"))
    residue, hidden, target = 0, [], []
    if texts and texts[-1].startswith(_RESIDUE):
        residue = _integer(texts.pop()[len(_RESIDUE) : -1])
    if texts and texts[-1].startswith(HIDDEN):
        hidden.append(_register(texts.pop()[len(HIDDEN) : -1]))
    if texts and is_relative(mnemonic, modifiers):
        label = texts[-1].removeprefix("`(").removesuffix(")")
        if labels and label in labels:
            target.append(Target(labels[label] - address))
        elif _INTEGER.fullmatch(label):
            target.append(Target(int(label, 16) - address))
        elif not _REGISTER.fullmatch(label) and "[" not in label:
            raise EncodingError(f"there is no label '{label}'")
    operands = (*map(parse_operand, texts[: len(texts) - len(target)]), *target)
    predicate = _register(guard) if guard else None
    return Instruction(
        mnemonic,
        tuple(modifiers.split(".")[1:]),
        operands,
        None if predicate in (PT, UPT) else predicate,
        tuple(hidden),
        residue,
    )


@lru_cache(_KEPT)
def parse_operand(text: str) -> Operand:
    """Any operand but a target. A number is an integer if it starts with 0x, else a float."""
    text = text.replace(" ", "")
    if "|" in text and (text.count("|") != 2 or text.lstrip("-~!")[0] != "|"):
        raise EncodingError(f"'{text}' needs a bar on each side, or none")
    if _REGISTER.fullmatch(text):
        return _register(text)
    if _INTEGER.fullmatch(text):
        return Immediate(int(text, 16))
    if _FLOAT.fullmatch(text):
        number = Float(floats.read(text).to_bytes(8))
        if isinf(number.value) and "INF" not in text:
            raise EncodingError(f"{text} is too large for a float; infinity is +INF")
        return number
    if _NAME.fullmatch(text):
        return Name(text)
    if match := _BRACKETS.fullmatch(text):
        sign, space, first, inside, suffix = match.groups()
        terms = re.sub(r"(?<=\w)-", "+-", inside).split("+")
        offset = _integer(terms.pop()) if terms[-1][:1] in "-0123456789" else 0
        registers = [_register(term) for term in terms]
        if space in ("c", "cx") and first and len(registers) < 2:
            bank = _integer(first) if space == "c" else _register(first)
            return Constant(bank, offset, registers[0] if registers else None, sign, suffix)
        base = registers.pop(0) if registers and registers[0].file == "R" else None
        uniform = registers.pop() if registers else None
        if not (registers or sign) and (space == "desc" or not first):
            descriptor = _register(first) if first else None
            return Address(base, uniform, offset, descriptor, "" if first else space, suffix)
    raise EncodingError(f"'{text}' is not an operand")


def _integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise EncodingError(f"'{text}' is not a hexadecimal number such as 0x10")
    return int(text, 16)


@lru_cache(_KEPT)
def _register(text: str) -> Register:
    match = _REGISTER.fullmatch(text)
    if not match:
        raise EncodingError(f"'{text}' is not a register")
    sign, name, suffix = match.groups()
    return Register(*file_and_number(name), sign, suffix)


def file_and_number(name: str) -> tuple[str, int]:
    file = name.rstrip("0123456789ZT")
    return file, int(name[len(file) :]) if name[-1].isdigit() else CONSTANT_NUMBER[file]


def register_name(file: str, number: int) -> str:
    if CONSTANT_NUMBER.get(file) == number:
        return file + ("Z" if file[-1] == "R" else "T")
    return f"{file}{number}"


def _register_text(register: Register) -> str:
    file, number, sign, suffix = register
    bar = "|" * ("|" in sign)
    return sign + register_name(file, number) + (suffix + bar if file == "UR" else bar + suffix)


def _operand_text(half: bool, complete: bool, operand: Operand) -> str:
    match operand:
        case Register():
            return _register_text(operand)
        case Immediate(value):
            return hex(value)
        case Float(double):
            return floats.spell(int.from_bytes(double), complete)
        case Name(text):
            return text
        case Constant(bank, offset, base, sign, suffix):
            name = f"cx[{_register_text(bank)}]" if isinstance(bank, Register) else f"c[{bank:#x}]"
            return f"{sign}{name}{' ' * half}[{_sum(offset, base)}]{suffix}{'|' * ('|' in sign)}"
        case Address(base, uniform, offset, descriptor, space, suffix):
            prefix = f"desc[{_register_text(descriptor)}]" if descriptor else space
            return f"{prefix}[{_sum(offset, base, uniform)}]{suffix}"
    raise EncodingError(f"{operand!r} is not an operand")


_SPELLINGS = [
    [Memo(partial(_operand_text, half, complete), _KEPT) for complete in (False, True)]
    for half in (False, True)
]


def _sum(offset: int, *registers: Register | None) -> str:
    terms = [_register_text(register) for register in registers if register]
    return "+".join([*terms, hex(offset)] if offset or not terms else terms)
