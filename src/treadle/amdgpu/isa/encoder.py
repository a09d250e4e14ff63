"""Text to bytes: the first row of the mnemonic that the operands and modifiers fit is encoded."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from treadle.amdgpu.isa import constants, modifiers, rules
from treadle.amdgpu.isa.decoder import Part, part_of
from treadle.amdgpu.isa.instruction import VCC, Assembled, Fixup, highest_registers
from treadle.amdgpu.isa.layouts import LITERAL, join_pair
from treadle.amdgpu.isa.modifiers import Refusal
from treadle.amdgpu.isa.reader import (
    CONFLICT,
    MNEMONIC,
    MODIFIER,
    OPERAND,
    RANGE,
    Reader,
    suggestion,
)
from treadle.amdgpu.isa.syntax import Argument, Written, read_operands
from treadle.amdgpu.isa.tables import Row, Slot, Table
from treadle.support.errors import SourceError, Unsupported

_SUFFIX = re.compile(r"(.*?)(_e32|_e64)?(_dpp)?")
_GRAPHICS = re.compile(r"image_|exp$|export$|v_interp_|l?ds_(param|direct)_load")
_LONG = ("VOP3", "VOP3P")
_DPP_MODIFIERS = {"dpp_ctrl": "16", "dpp8": "8"}


class _Encoded(NamedTuple):
    row: Row
    word: int
    arguments: list[Argument]
    literals: list[tuple[int | None, Argument]]
    """The value of each operand that needs the literal word; None for one not known yet."""


def assemble(reader: Reader, table: Table) -> Assembled:
    start = reader.at
    halves = [_instruction(reader, table, "VOPDX")]
    if halves[0].row.encoding == "VOPDX":
        if table.wave_size == 64:
            raise reader.error(MNEMONIC, "VOPD pairs need a wave size of 32", start)
        if not reader.take("::"):
            raise reader.unexpected("`::` and the second half of the VOPD pair")
        halves.append(_instruction(reader, table, "VOPDY"))
    if reader.at < reader.end:
        raise reader.error(MNEMONIC, "`::` joins two `v_dual_` instructions", reader.at, reader.end)
    row, word, arguments, _ = halves[0]
    size = row.size
    if len(halves) == 2:
        if (arguments[0].number - (second := halves[1].arguments[0]).number) % 2 == 0:
            message = "a VOPD pair must write one even and one odd register"
            raise reader.error(CONFLICT, message, second.start, second.end)
        word, size = join_pair(word, halves[1].word), 8
    fixups = [
        Fixup("branch", 0, reader.span(*argument.expression))
        for slot, argument in zip(row.slots, arguments, strict=False)
        if slot.style == "branch" and argument.value is None
    ]
    if literals := [literal for half in halves for literal in half.literals]:
        value, argument = literals[0]
        for other, second in literals[1:]:
            if other is None or other != value:
                message = "an instruction has room for one literal; put this one in a register"
                raise reader.error(CONFLICT, message, second.start, second.end)
        if value is None:
            fixups.append(Fixup("literal", size, reader.span(*argument.expression)))
        word |= (value or 0) << 8 * size
        size += 4
    parts: list[Part] = [part for half in halves if (part := part_of(half.row, half.word))]
    assert len(parts) == len(halves)
    if broken := rules.violation(parts, table.generation):
        argument = halves[broken.part].arguments[broken.operand]
        raise reader.error(CONFLICT, broken.message, argument.start, argument.end)
    used = highest_registers([operand for part in parts for operand in part.operands])
    warning = _lost_bits(halves[0]) if literals else ""
    return Assembled(word.to_bytes(size, "little"), tuple(fixups), *used, warning)


def _lost_bits(half: _Encoded) -> str:
    """A literal holds only the top half of an f64."""
    for slot, argument in zip(half.row.slots, half.arguments, strict=True):
        value = argument.value
        if slot.constants == "f64" and isinstance(value, float):
            kept = struct.unpack("<d", bytes(4) + struct.pack("<d", value)[4:])[0]
            if kept != value and any(argument is each for _, each in half.literals):
                advice = "load all 64 bits into a pair of registers"
                return f"a literal has 32 bits, so {value} becomes {kept}; {advice}"
    return ""


def _instruction(reader: Reader, table: Table, half: str) -> _Encoded:
    start = reader.at
    mnemonic = reader.name()
    if mnemonic is None:
        raise reader.unexpected("an instruction")
    end = reader.last
    rows = _rows(reader, table, mnemonic, start)
    if half == "VOPDY" or rows[0].encoding.startswith("VOPD"):
        rows = [row for row in rows if row.encoding == half]
        if not rows:
            side = "first" if half == "VOPDX" else "second"
            message = f"`{mnemonic}` cannot be the {side} half of a VOPD pair"
            raise reader.error(MNEMONIC, message, start)
    written = read_operands(reader, table, rows[0].slots)
    dpp = next((kind for name, kind in _DPP_MODIFIERS.items() if name in written.modifiers), "")
    refusals = []
    for row in rows:
        if row.dpp == dpp:
            try:
                return _encode(reader, row, written)
            except Refusal as refusal:
                refusals.append(refusal)
    if not refusals:
        lacking = (
            "has no DPP form" if dpp else "needs a control such as `row_shr:1` or `dpp8:[...]`"
        )
        raise reader.error(MODIFIER, f"`{mnemonic}` {lacking}", start, end)
    # The wrong number of operands says least; of equals, the later row is the more general.
    best = max(reversed(refusals), key=lambda r: (r.code != MNEMONIC, r.start))
    code = OPERAND if best.code == MNEMONIC else best.code
    raise reader.error(code, best.message, best.start, best.end)


def _rows(reader: Reader, table: Table, mnemonic: str, start: int) -> list[Row]:
    found = _SUFFIX.fullmatch(mnemonic.lower())
    assert found
    name, size, dpp = found.groups()
    rows = table.named(name)
    if not rows:
        raise _unknown(reader, table, name, start)
    if size:
        rows = [row for row in rows if (row.encoding in _LONG) == (size == "_e64")]
    if dpp:
        rows = [row for row in rows if row.dpp]
        rows = [row for row in rows if row.encoding not in _LONG] or rows
    if not rows:
        message = f"`{name}` has no `{mnemonic[len(name) :]}` form; leave the suffix out"
        raise reader.error(MNEMONIC, message, start)
    return rows


def _unknown(reader: Reader, table: Table, name: str, start: int) -> SourceError:
    if _GRAPHICS.match(name):
        message = f"`{name}` is an image or graphics instruction; Treadle has only compute ones"
        return Unsupported(message, reader.span(start))
    message = f"`{name}` is not an instruction of this chip{suggestion(name, table.mnemonics)}"
    return reader.error(MNEMONIC, message, start)


def _encode(reader: Reader, row: Row, written: Written) -> _Encoded:
    arguments, given = written
    if len(arguments) != len(row.slots):
        arguments = _with_omitted(reader, row, arguments)
    word = row.bits
    literals: list[tuple[int | None, Argument]] = []
    for slot, argument in zip(row.slots, arguments, strict=True):
        word |= _operand(slot, argument, literals)
    halves = word
    for name, modifier in given.items():
        if name in row.modifiers:
            word = modifiers.place(row.modifiers[name], modifier, word)
        elif not _changes_nothing(row, modifier.name, modifier.value):
            text = reader.text[modifier.start : modifier.end]
            message = f"`{row.name}` does not take `{text}` with these operands"
            raise Refusal(MODIFIER, message, modifier.start, modifier.end)
    if "op_sel" in given and "op_sel" in row.modifiers:
        word = _with_halves(row, arguments, word, halves)
    if "th" in given:
        modifiers.check_hint(row, given["th"], word)
    if row.modifier_mask & row.fixed:
        _check_pinned(reader, row, written, word)
    return _Encoded(row, word, arguments, literals)


def _changes_nothing(row: Row, name: str, value: object) -> bool:
    if isinstance(value, list):
        return row.encoding == "VOP3" and name == "op_sel" and not any(value)
    return value == 0 and name in ("gds", "tfe", "glc", "slc", "dlc")


def _with_omitted(reader: Reader, row: Row, arguments: list[Argument]) -> list[Argument]:
    """A short encoding's VCC, a scalar load's offset and `s_endpgm`'s code may be left out."""
    optional = [s for s in row.slots if s.style == "vcc"]
    optional += [s for s in row.slots[-1:] if s.style in ("offset", "endpgm")]
    if len(arguments) + len(optional) != len(row.slots):
        wanted = ", ".join(slot.name for slot in row.slots)
        message = f"`{row.name}` takes {len(row.slots)} operands ({wanted}), not {len(arguments)}"
        if len(arguments) < len(row.slots):
            raise Refusal(MNEMONIC, message, reader.last, reader.last + 1)
        extra = arguments[len(row.slots)]
        hint = suggestion(reader.text[extra.start : extra.end], modifiers.NAMES)
        raise Refusal(MNEMONIC, message.replace(" ()", "") + hint, extra.start, extra.end)
    arguments = arguments.copy()
    for index, slot in enumerate(row.slots):
        if slot in optional:
            arguments.insert(index, omitted := Argument(reader.last))
            omitted.value = 0
            if slot.style == "vcc":
                omitted.letter, omitted.number, omitted.count = "w", VCC, slot.count
    return arguments


def _with_halves(row: Row, arguments: list[Argument], word: int, halves: int) -> int:
    """`op_sel` may repeat what `.l` and `.h` say. One that is all zero says nothing."""
    if not word & row.modifiers["op_sel"].mask:
        return word | halves & sum(slot.high for slot in row.slots)
    for slot, argument in zip(row.slots, arguments, strict=True):
        if argument.half and (word ^ halves) & slot.high:
            message = f"`op_sel` contradicts this operand's `.{argument.half}`"
            raise Refusal(CONFLICT, message, argument.start, argument.end)
    return word


def _check_pinned(reader: Reader, row: Row, written: Written, word: int) -> None:
    """Modifiers such as `offen` and an atomic's `glc` go with a certain list of operands."""
    for name, modifier in row.modifiers.items():
        pinned = modifier.mask & row.fixed
        given = written.modifiers.get(name)
        if given and (word ^ row.bits) & pinned:
            message = f"`{reader.text[given.start : given.end]}` does not go with these operands"
            raise Refusal(MODIFIER, message, given.start, given.end)
        if not given and row.bits & pinned:
            needed = "th:TH_ATOMIC_RETURN" if name == "th" else name
            message = f"with these operands `{row.name}` needs `{needed}`"
            raise Refusal(MODIFIER, message, reader.last, reader.last + 1)


def _operand(slot: Slot, argument: Argument, literals: list[tuple[int | None, Argument]]) -> int:
    """The operand's bits of the word."""
    marks = 0
    value = argument.value
    if argument.neg or argument.abs or argument.sext:
        marks = slot.neg * argument.neg | slot.abs * argument.abs | slot.sext * argument.sext
        if marks.bit_count() != argument.neg + argument.abs + argument.sext:
            marks, value = 0, _folded(slot, argument)
    if slot.style == "register" and argument.letter not in "#o":
        return marks | _register(slot, argument)
    if argument.letter == "#" and slot.constants != "_":
        return marks | _constant(slot, argument, value, literals) << slot.shift
    if slot.style == "vcc":
        if (argument.letter, argument.number, argument.count) == ("w", VCC, slot.count):
            return 0
    elif slot.style == "off":
        if argument.letter == "o":
            return 0
    elif slot.style not in ("register", "literal") and argument.letter == "#":
        return _immediate(slot, argument) << slot.shift & slot.field
    raise _misfit(slot, argument)


def _register(slot: Slot, argument: Argument) -> int:
    if argument.count not in (0, slot.count):
        raise _misfit(slot, argument)
    if argument.letter != "v":
        if argument.letter not in slot.accepts:
            raise _misfit(slot, argument)
        return argument.number >> slot.scale << slot.shift
    if not slot.vector:
        raise _misfit(slot, argument)
    if argument.half and not slot.high:
        message = f"`{slot.name}` is a whole register here; leave out `.{argument.half}`"
        raise Refusal(OPERAND, message, argument.start, argument.end)
    if argument.number << slot.shift & slot.high:
        message = "in a short encoding a 16-bit operand is one of v0 to v127; use `_e64`"
        raise Refusal(RANGE, message, argument.start, argument.end)
    number = argument.number | (slot.width == 9) << 8
    return number << slot.shift | slot.high * (argument.half == "h")


def _folded(slot: Slot, argument: Argument) -> int | float:
    """Where there are no bits for `neg` and `abs`, they act on a float's number itself."""
    value = argument.value
    if "f" in slot.accepts and not argument.sext:
        if isinstance(value, float):
            value = abs(value) if argument.abs else value
            return -value if argument.neg else value
        width = constants.KINDS[slot.constants].width
        if value is not None and width < 64 and constants.fits(value, width):
            sign = 1 << width - 1
            return value & (sign if argument.abs else 2 * sign) - 1 ^ sign * argument.neg
    mark = "sext" if argument.sext else "abs" if argument.abs and not slot.abs else "neg"
    raise Refusal(OPERAND, f"`{slot.name}` takes no `{mark}` here", argument.start, argument.end)


def _constant(
    slot: Slot,
    argument: Argument,
    value: int | float | None,
    literals: list[tuple[int | None, Argument]],
) -> int:
    """The source field's code for a number."""
    code, literal = (None, None) if value is None else constants.encode(value, slot.constants)
    if slot.style == "register":
        if code is not None and not argument.lit:
            return code
        if "l" not in slot.accepts:
            raise _misfit(slot, argument)
    if value is not None and literal is None:
        wanted = "16 bits" if constants.KINDS[slot.constants].width == 16 else "a 32-bit literal"
        raise Refusal(RANGE, f"{value} does not fit in {wanted}", argument.start, argument.end)
    if slot.style == "literal" and isinstance(value, int):
        literal = value & constants.WORD  # LLVM does not cut this one down to 16 bits.
    literals.append((literal, argument))
    return LITERAL if slot.style == "register" else 0


def _immediate(slot: Slot, argument: Argument) -> int:
    value = argument.value
    if value is None and slot.style == "branch":
        return 0
    if not isinstance(value, int):
        message = f"`{slot.name}` must be an integer that is known here"
        raise Refusal(OPERAND, message, argument.start, argument.end)
    least = -(1 << slot.width - 1) if slot.accepts == "-" else 0
    most = (1 << slot.width) - 1 + (least if slot.style == "offset" else 0)
    if not least <= value <= most:
        message = f"`{slot.name}` must be from {least} to {most}, not {value}"
        raise Refusal(RANGE, message, argument.start, argument.end)
    return value


def _misfit(slot: Slot, argument: Argument) -> Refusal:
    if slot.style == "register":
        one = slot.count == 1
        names = {
            "v": "a VGPR" if one else f"{slot.count} VGPRs",
            "h": "half a VGPR",
            "s": "an SGPR" if one else f"{slot.count} SGPRs",
            "n": "`null`" * ("s" not in slot.accepts),
            "m": "`m0`" * ("s" not in slot.accepts),
            "c": "a number" if "l" in slot.accepts else "an inline constant",
        }
        wanted = " or ".join(filter(None, (names.get(letter) for letter in slot.accepts)))
    else:
        vcc = "`vcc_lo`" if slot.count == 1 else "`vcc`"
        wanted = {"vcc": vcc, "off": "`off`", "branch": "a label"}.get(slot.style, "a number")
    why = f" in a wave of {32 * slot.count}" if slot.type == "mask" else ""
    if slot.style == "register" and argument.letter == "#" and argument.value is None:
        why += "; registers are lower case, and a symbol gives one's number, as in `v[NAME]`"
    return Refusal(OPERAND, f"`{slot.name}` must be {wanted}{why}", argument.start, argument.end)
