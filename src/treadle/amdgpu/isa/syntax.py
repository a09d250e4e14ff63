"""An instruction's text as operands and modifiers, before any encoding is chosen."""

from __future__ import annotations

import re
from typing import NamedTuple

from treadle.amdgpu.isa import modifiers, registers
from treadle.amdgpu.isa.immediates import NOTATIONS
from treadle.amdgpu.isa.modifiers import Given
from treadle.amdgpu.isa.reader import CONFLICT, OPERAND, RANGE, Reader
from treadle.amdgpu.isa.tables import Slot, Table

_SPECIAL = "|".join(sorted(registers.SPECIAL, key=len, reverse=True))
# Registers of older chips, which would otherwise pass for symbols.
_ELSEWHERE = (
    r"(?:src_)?(?:vccz|execz|lds_direct|pops_exiting_wave_id)"
    r"|(?:flat_scratch|xnack_mask|tba|tma)(?:_lo|_hi)?"
)
_REGISTER_TEXT = (
    rf"(v|s|ttmp)(?:(\d{{1,9}})(?:\.([lh]))?(?![\w.$@])|\s*\[)|({_SPECIAL}|{_ELSEWHERE})(?![\w.$@])"
)
_REGISTER = re.compile(_REGISTER_TEXT, re.ASCII)
_NEGATED = re.compile(rf"-\s*(?=[|\[]|abs\s*\(|{_REGISTER_TEXT})", re.ASCII)
_WRAPPER = re.compile(r"(neg|abs|sext|lit)\s*\(")
_HALF = re.compile(r"\.([lh])\b")
_MODIFIER = re.compile(
    rf"([A-Za-z_]\w*)\s*:(?!:)|({'|'.join(sorted(modifiers.BARE))}|off)(?![\w.$@])"
)


class Argument:
    """An operand as written. `letter` is one of `Slot.accepts`, `#` (a number) or `o` (off)."""

    letter = "#"
    number = 0
    count = 0
    """Zero for a register that fits any width, such as `null`."""
    half = ""
    value: int | float | None = None
    neg = abs = sext = lit = False

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.expression = (start, start)


class Written(NamedTuple):
    arguments: list[Argument]
    modifiers: dict[str, Given]


def read_operands(reader: Reader, table: Table, slots: list[Slot]) -> Written:
    """Up to the end or `::`. `slots` tell where an operand has a notation of its own."""
    arguments: list[Argument] = []
    given: dict[str, Given] = {}
    while reader.at < reader.end and not reader.sees("::"):
        argument = Argument(start := reader.at)
        index = len(arguments)
        style = slots[index].style if index < len(slots) else ""
        notation = NOTATIONS.get(style)
        if found := reader.match(_REGISTER):
            _register(reader, found, argument)
        elif notation and (value := notation.read(reader, table)) is not None:
            argument.value = value
        elif style != "branch" and (found := reader.match(_MODIFIER)):  # `clamp` may be a label.
            if found[2] != "off":
                modifier = modifiers.read(reader, table, found[1] or found[2], start)
                if given.setdefault(modifier.name, modifier) is not modifier:
                    raise reader.error(CONFLICT, f"`{modifier.name}` is given twice", start)
                reader.take(",")
                continue
            argument.letter = "o"
        else:
            _marked(reader, argument)
        argument.end = reader.last
        arguments.append(argument)
        reader.take(",")
    return Written(arguments, given)


def _marked(reader: Reader, argument: Argument) -> None:
    """A register or a number, inside any of neg, abs, sext and lit, in this order."""
    closers = []
    argument.neg = bool(reader.match(_NEGATED))
    if reader.sees("--"):
        raise reader.unexpected("`neg(-x)` for a negated negative number")
    for mark in ("sext", "neg", "abs", "lit"):
        wrapper = _WRAPPER.match(reader.text, reader.at, reader.end)
        if wrapper and wrapper[1] == mark and not getattr(argument, mark):
            reader.move(wrapper.end())
            closers.append(")")
        elif mark == "abs" and reader.take("|"):
            closers.append("|")
        else:
            continue
        setattr(argument, mark, True)
    start = reader.at
    if found := reader.match(_REGISTER):
        if argument.lit:
            raise reader.error(OPERAND, "`lit` takes a number, not a register", start)
        _register(reader, found, argument)
    elif not argument.lit and reader.take("["):
        _register_list(reader, argument)
    elif _WRAPPER.match(reader.text, start, reader.end):
        raise reader.unexpected("a register or a number")
    else:
        argument.value = reader.number(alone=closers[-1:] == ["|"])
        argument.expression = start, reader.last
    argument.lit &= "|" not in closers  # As in LLVM.
    for closer in reversed(closers):
        reader.expect(closer)


def _register(reader: Reader, found: re.Match[str], argument: Argument) -> None:
    file, index, half, special = found.groups()
    start = found.start()
    if special:
        if special not in registers.SPECIAL:
            raise reader.error(OPERAND, f"this chip has no `{special}` operand", start)
        argument.number, argument.count, argument.letter = registers.SPECIAL[special]
        return
    if index:
        first = last = int(index)
    else:
        first = reader.integer("a register's number", 0)
        last = reader.integer("the last register's number", first) if reader.take(":") else first
        reader.expect("]")
        if suffix := reader.match(_HALF):
            half = suffix[1]
    base, size = registers.FILES[file]
    if last >= size:
        raise reader.error(RANGE, f"the last of these registers is {file}{size - 1}", start)
    if half and (file != "v" or last != first):
        raise reader.error(OPERAND, f"only a single VGPR has a `.{half}` half", start)
    argument.letter = "v" if file == "v" else "s"
    argument.number, argument.count, argument.half = base + first, last - first + 1, half or ""
    _check_alignment(reader, argument, start)


def _register_list(reader: Reader, argument: Argument) -> None:
    start = reader.last - 1
    while True:
        element = Argument(reader.at)
        if not (found := reader.match(_REGISTER)):
            raise reader.unexpected("a register")
        _register(reader, found, element)
        if not argument.count:
            argument.letter, argument.number = element.letter, element.number
        expected = argument.letter, argument.number + argument.count, 1, ""
        if (element.letter.lower(), element.number, element.count, element.half) != expected:
            message = "a list takes single registers of one kind, one after another"
            raise reader.error(OPERAND, message, element.start)
        argument.count += 1
        if not reader.take(","):
            break
    reader.expect("]")
    _check_alignment(reader, argument, start)


def _check_alignment(reader: Reader, argument: Argument, start: int) -> None:
    if argument.letter != "v" and registers.scalar(argument.number, argument.count) is None:
        step = registers.alignment(argument.count)
        message = f"a run of {argument.count} scalar registers must start at a multiple of {step}"
        raise reader.error(OPERAND, message, start)
