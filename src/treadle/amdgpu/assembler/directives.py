"""The directives for symbols, sections and data. Each takes the program, and its operands."""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Callable
from functools import partial

from treadle.amdgpu.assembler.lines import (
    as_written,
    name_of,
    operands,
    range_error,
    shown,
    string_of,
    suggestion,
    symbol_error,
    syntax_error,
    text_of,
)
from treadle.amdgpu.assembler.program import CODE, MAX_BYTES, Program
from treadle.amdgpu.assembler.values import Address
from treadle.amdgpu.objects import abi
from treadle.amdgpu.objects.abi import BINDINGS, SECTION_FLAGS, SYMBOL_TYPES, VISIBILITIES
from treadle.support import elf
from treadle.support.errors import SourceError, Unsupported
from treadle.support.source import Span

Directive = Callable[[Program, Span], None]

_S_NOP = abi.S_NOP.to_bytes(4, "little")
_MAX_ALIGNMENT = 16  # As a power of two.
_WRITABLE = elf.SHF_ALLOC | elf.SHF_WRITE
_SECTIONS = {".text": CODE, ".rodata": elf.SHF_ALLOC, ".data": _WRITABLE, ".bss": _WRITABLE}
_FLAG_WORDS = {"#alloc": "a", "#write": "w", "#execinstr": "x"}  # As older LLVMs write flags.
_WIDTHS = {
    1: ".byte",
    2: ".short .2byte .hword .value",
    4: ".long .int .4byte",
    8: ".quad .8byte",
}


def _set(program: Program, rest: Span, only_once: bool = False) -> None:
    name, value = operands(rest, 2, 2, "NAME, VALUE")
    if only_once and name_of(name) in program.values:
        raise symbol_error(f"{name_of(name)} already has a value; change it with .set", name)
    program.assign(name_of(name), program.value(value), name)


def _mark(trait: str, value: int, program: Program, rest: Span) -> None:
    for name in operands(rest, 1, None, "a symbol"):
        setattr(program.traits_of(name_of(name)), trait, value)


def _type(program: Program, rest: Span) -> None:
    name, kind = operands(rest, 2, 2, "NAME,@function or NAME,@object")
    word = text_of(kind).strip('@%"').replace("STT_FUNC", "function").replace("STT_", "").lower()
    if word not in SYMBOL_TYPES:
        raise syntax_error(f"found {shown(kind)}, wanted @function, @object or @notype", kind)
    program.traits_of(name_of(name)).type = SYMBOL_TYPES[word]


def _size(program: Program, rest: Span) -> None:
    name, size = operands(rest, 2, 2, "NAME, SIZE")
    program.traits_of(name_of(name)).size = program.value(size), size


def _common(binding: int, program: Program, rest: Span) -> None:
    name, size, *alignment = operands(rest, 2, 3, "NAME, SIZE, ALIGNMENT")
    traits = program.traits_of(name_of(name))
    traits.type, traits.size = elf.STT_OBJECT, (program.number(size, 0, MAX_BYTES), size)
    traits.binding = binding if traits.binding is None else traits.binding
    _push_section(program, rest, ".bss")
    for operand in alignment:
        _align(False, 1, program, operand)
    program.label(name_of(name), name)
    _space(program, size)
    _pop_section(program, rest)


def _section(program: Program, rest: Span, name: str = "") -> None:
    if name:
        details = []
    else:
        first, *details = operands(rest, 1, None, 'NAME,"FLAGS",@TYPE')
        name = text_of(first).strip('"')
    family = "." + name.removeprefix(".").partition(".")[0]
    flags = _SECTIONS.get(family, 0)
    is_zero = family == ".bss" or any("nobits" in text_of(detail) for detail in details[1:2])
    if details:
        words = "".join(_FLAG_WORDS.get(text_of(detail), "") for detail in details)
        letters = f'"{words}"' if words else text_of(details[0])
        if not re.fullmatch(r'"[awxMSGRoe?]*"', letters):
            raise syntax_error(f'found {shown(details[0])}, wanted flags such as "ax"', details[0])
        flags |= sum(flag for letter, flag in SECTION_FLAGS.items() if letter in letters)
    program.enter(name, flags, elf.SHT_NOBITS if is_zero else elf.SHT_PROGBITS, rest)


def _named_section(name: str, program: Program, rest: Span) -> None:
    if text_of(rest) not in ("", "0"):
        raise Unsupported("subsections are not supported; use .section", rest)
    _section(program, rest, name)


def _push_section(program: Program, rest: Span, name: str = "") -> None:
    program.pushed.append((program.part, program.previous))
    _section(program, rest, name)


def _pop_section(program: Program, rest: Span) -> None:
    if not program.pushed:
        raise syntax_error("this has no .pushsection before it", rest)
    program.part, program.previous = program.pushed.pop()


def _previous(program: Program, rest: Span) -> None:
    program.part, program.previous = program.previous, program.part


def _pattern(program: Program, span: Span | None, size: int) -> bytes:
    number = program.number(span) if span and span.start < span.end else 0
    return (number % (1 << 8 * size)).to_bytes(size, "little")


def _align(is_power: bool, size: int, program: Program, rest: Span) -> None:
    first, *others = operands(rest, 1, 3, "ALIGNMENT, FILL, MOST")
    fill, most = (*(span if span.start < span.end else None for span in others), None, None)[:2]
    number = program.number(first, 0, _MAX_ALIGNMENT if is_power else 1 << _MAX_ALIGNMENT)
    alignment = 1 << number if is_power else number or 1
    if alignment & alignment - 1:
        raise range_error(f"found {number}, wanted a power of two; .p2align takes its log", first)
    part = program.part
    part.alignment = max(part.alignment, alignment)
    gap = -len(part.data) % alignment
    if most is None or gap <= program.number(most, 1):
        is_code = fill is None and part.flags & elf.SHF_EXECINSTR
        pattern = _S_NOP if is_code else _pattern(program, fill, size)
        program.emit(b"\0", rest, gap % len(pattern))
        program.emit(pattern, rest, gap // len(pattern))


def _fill(program: Program, rest: Span) -> None:
    count, *others = operands(rest, 1, 3, "COUNT, SIZE, VALUE")
    size = program.number(others[0], 0, 8) if others else 1
    pattern = _pattern(program, others[1] if others[1:] else None, min(size, 4))
    program.emit(pattern.ljust(size, b"\0"), rest, program.number(count, 0))


def _space(program: Program, rest: Span) -> None:
    count, *fill = operands(rest, 1, 2, "COUNT, FILL")
    program.emit(_pattern(program, next(iter(fill), None), 1), rest, program.number(count, 0))


def _origin(program: Program, rest: Span) -> None:
    place, *fill = operands(rest, 1, 2, "OFFSET, FILL")
    known, size = program.known(program.value(place)), len(program.part.data)
    offset = known.position if isinstance(known, Address) and known.part is program.part else known
    gap = program.within(offset, place, size, MAX_BYTES) - size
    program.emit(_pattern(program, next(iter(fill), None), 1), rest, gap)


def _integers(size: int, program: Program, rest: Span) -> None:
    for span in operands(rest):
        program.emit_value(program.value(span), size, span)


def _floats(layout: str, program: Program, rest: Span) -> None:
    for span in operands(rest):
        text = text_of(span)
        try:
            data = struct.pack(layout, float.fromhex(text) if "x" in text.lower() else float(text))
        except (ValueError, OverflowError):
            raise range_error(f"found {shown(span)}, wanted a float in range", span) from None
        program.emit(data, span)


def _strings(end: bytes, program: Program, rest: Span) -> None:
    for span in operands(rest):
        program.emit(string_of(span) + end, span)


def _leb128(is_signed: bool, program: Program, rest: Span) -> None:
    for span in operands(rest):
        number = program.number(span) if is_signed else program.number(span) % 2**64
        bits = (~number if number < 0 else number).bit_length() + is_signed
        groups = [number >> shift & 127 | 128 for shift in range(0, max(bits, 1), 7)]
        program.emit(bytes([*groups[:-1], groups[-1] & 127]), span)


def _message(rest: Span) -> str:
    return elf.printable(string_of(rest).decode(errors="replace")) if text_of(rest) else "stopped"


def _error(program: Program, rest: Span) -> None:
    raise SourceError("ASM/107", _message(rest), rest)


def _say(kind: str, program: Program, rest: Span) -> None:
    print(f"{as_written(rest)}: {kind}: {_message(rest)}", file=sys.stderr)


def _name_chip(program: Program, rest: Span) -> None:
    program.target.name_chip(string_of(rest).decode(errors="replace"), rest)


def _set_version(program: Program, rest: Span) -> None:
    program.target.set_version(program.number(rest), rest)


# In a section that is not loaded, such as debug information, these are skipped unread.
DATA: dict[str, Directive] = {
    **{word: partial(_integers, size) for size, words in _WIDTHS.items() for word in words.split()},
    **dict.fromkeys([".float", ".single"], partial(_floats, "<f")),
    ".double": partial(_floats, "<d"),
    ".ascii": partial(_strings, b""),
    **dict.fromkeys([".asciz", ".string"], partial(_strings, b"\0")),
    ".uleb128": partial(_leb128, False),
    ".sleb128": partial(_leb128, True),
    **dict.fromkeys([".zero", ".space", ".skip"], _space),
    ".fill": _fill,
    ".org": _origin,
    ".align": partial(_align, False, 1),
    **{
        f".{stem}align{suffix}": partial(_align, stem == "p2", size)
        for stem in ("p2", "b")
        for suffix, size in (("", 1), ("w", 2), ("l", 4))
    },
}
DIRECTIVES: dict[str, Directive] = {
    **DATA,
    **dict.fromkeys([".set", ".equ"], _set),
    ".equiv": partial(_set, only_once=True),
    ".global": partial(_mark, "binding", elf.STB_GLOBAL),
    **{word: partial(_mark, "binding", value) for word, value in BINDINGS.items()},
    **{word: partial(_mark, "visibility", value) for word, value in VISIBILITIES.items()},
    ".type": _type,
    ".size": _size,
    ".comm": partial(_common, elf.STB_GLOBAL),
    ".lcomm": partial(_common, elf.STB_LOCAL),
    ".section": _section,
    **{name: partial(_named_section, name) for name in _SECTIONS},
    ".pushsection": _push_section,
    ".popsection": _pop_section,
    ".previous": _previous,
    **dict.fromkeys([".error", ".err", ".abort"], _error),
    ".warning": partial(_say, "warning"),
    ".print": partial(_say, "note"),
    ".amdgcn_target": _name_chip,
    ".amdhsa_code_object_version": _set_version,
}
IGNORED = {".file", ".loc", ".loc_label", ".ident", ".addrsig", ".addrsig_sym", ".cg_profile"}
_REFUSED = {
    ".altmacro": "write a parameter as \\name",
    ".subsection": "use .section",
    ".amdgpu_lds": "set .amdhsa_group_segment_fixed_size, and use offsets from 0",
    ".amd_kernel_code_t": "it belongs to code object version 2; use .amdhsa_kernel",
    ".hsa_code_object_version": "use .amdhsa_code_object_version",
    ".amdgpu_pal_metadata": "only HSA code objects are built",
}
_OPENERS = {
    ".endm": ".macro",
    ".endmacro": ".macro",
    ".endr": ".rept or .irp",
    ".end_amdhsa_kernel": ".amdhsa_kernel",
    ".end_amdgpu_metadata": ".amdgpu_metadata",
}


def unknown(word: str, span: Span, others: list[str]) -> SourceError:
    if word in _REFUSED:
        return Unsupported(f"{word} is not supported; {_REFUSED[word]}", span)
    if word in _OPENERS:
        return syntax_error(f"this has no {_OPENERS[word]} before it", span)
    hint = suggestion(word, [*DIRECTIVES, *IGNORED, *others], "a label would end in a colon")
    return syntax_error(f"unknown directive {word}{hint}", span)
