"""The modifiers that follow the operands: read, placed in a word, and printed."""

from __future__ import annotations

import re
from typing import NamedTuple

from treadle.amdgpu.isa.immediates import name_of, read_swizzle, show_swizzle
from treadle.amdgpu.isa.layouts import DPP_MIRRORS, DPP_SHIFTS, dpp_control_text
from treadle.amdgpu.isa.reader import MODIFIER, RANGE, Reader, suggestion
from treadle.amdgpu.isa.tables import Modifier, Row, Table

_FLAGS = ("clamp", "gds", "glc", "slc", "dlc", "offen", "idxen", "tfe")
BARE = {*_FLAGS, *(f"no{flag}" for flag in _FLAGS), *DPP_MIRRORS}
_NUMBERS = (
    "offset",
    "offset0",
    "offset1",
    "row_mask",
    "bank_mask",
    "index_key",
    "byte_sel",
    "bound_ctrl",
    "fi",
)
_LISTS = ("op_sel", "op_sel_hi", "neg_lo", "neg_hi")
_OTHERS = ("mul", "div", "quad_perm", "dpp8", "th", "scope", "format")
NAMES = (*_FLAGS, *DPP_MIRRORS, *DPP_SHIFTS, *_NUMBERS, *_LISTS, *_OTHERS)
_OMOD = {"mul:1": 0, "div:1": 0, "mul:2": 1, "mul:4": 2, "div:2": 3}
_SCOPES = ["SCOPE_CU", "SCOPE_SE", "SCOPE_DEV", "SCOPE_SYS"]
_DEVICE, _SYSTEM = 2, 3
_BYPASS = 3
_SHARED_HINTS = {"RT": 0, "NT": 1, "HT": 2, "NT_RT": 4, "RT_NT": 5, "NT_HT": 6}
_HINTS = {
    style: {f"{style.upper()}_{name}": value for name, value in hints.items()} | {"TH_DEFAULT": 0}
    for style, hints in {
        "th_load": _SHARED_HINTS | {"LU": 3, "BYPASS": _BYPASS},
        "th_store": _SHARED_HINTS | {"WB": 3, "BYPASS": _BYPASS, "NT_WB": 7},
        "th_atomic": {"RT": 0, "RETURN": 1, "RT_RETURN": 1, "NT": 2, "NT_RETURN": 3}
        | {"CASCADE_RT": 4, "CASCADE_NT": 6},
    }.items()
}
_SWIZZLE = re.compile(r"swizzle\s*\(")
_FORMAT_PART = re.compile(r"BUF_(DATA|NUM)_FORMAT_(\w+)")


class Given(NamedTuple):
    """A modifier as written, under the name that the tables have for it."""

    name: str
    value: int | str | list[int]
    start: int
    end: int


class Refusal(Exception):
    """A row does not fit. The error reported is that of the row that got furthest."""

    def __init__(self, code: str, message: str, start: int, end: int) -> None:
        self.code, self.message, self.start, self.end = code, message, start, end


def read(reader: Reader, table: Table, name: str, start: int) -> Given:
    """The modifier whose name, and colon if it has one, were just read."""
    value: int | str | list[int]
    name = "offset" if name == "inst_offset" else name
    if name in DPP_MIRRORS:
        name, value = "dpp_ctrl", DPP_MIRRORS[name]
    elif name in BARE:
        name, value = name.removeprefix("no"), int(name in _FLAGS)
    elif name == "offset" and reader.match(_SWIZZLE):
        value = str(read_swizzle(reader))
    elif name in _NUMBERS:
        value = reader.integer(f"`{name}`")
    elif name in _LISTS:
        value = reader.integers(name, 1)
    elif name in DPP_SHIFTS:
        base, least = DPP_SHIFTS[name]
        name, value = "dpp_ctrl", base + reader.integer(f"`{name}`", least, 15)
    elif name in ("quad_perm", "dpp8"):
        count, width = (4, 2) if name == "quad_perm" else (8, 3)
        lanes = reader.integers(name, count - 1)
        if len(lanes) != count:
            raise reader.error(MODIFIER, f"`{name}` takes {count} lanes, not {len(lanes)}", start)
        value = sum(lane << width * i for i, lane in enumerate(lanes))
        name = "dpp_ctrl" if name == "quad_perm" else name
    elif name in ("mul", "div"):
        factor = f"{name}:{reader.integer(name)}"
        if factor not in _OMOD:
            raise reader.error(RANGE, "the output modifiers are mul:2, mul:4 and div:2", start)
        name, value = "omod", _OMOD[factor]
    elif name == "scope":
        named = reader.sees("SCOPE")
        value = _SCOPES.index(reader.choice(_SCOPES, "a scope")) if named else reader.integer(name)
    elif name == "th":
        value = reader.choice([n for hints in _HINTS.values() for n in hints], "a temporal hint")
    elif name == "format":
        value = _read_format(reader, table)
    else:
        raise reader.error(MODIFIER, f"unknown modifier `{name}`{suggestion(name, NAMES)}", start)
    return Given(name, value, start, reader.last)


def _read_format(reader: Reader, table: Table) -> int:
    start = reader.at
    if not reader.take("["):
        return reader.integer("`format`")
    formats = table.symbols("BUF_FMT")
    parts: dict[str, str] = {}
    while (part := reader.match(_FORMAT_PART)) and part[1] not in parts:
        parts[part[1]] = part[2]
        reader.take(",")
    if parts:
        name = f"BUF_FMT_{parts.get('DATA', '8')}_{parts.get('NUM', 'UNORM')}"
        name = name.replace("INVALID_UNORM", "INVALID")
        if part or name not in formats:
            raise reader.error(MODIFIER, "this chip has no such buffer format", start)
    else:
        name = reader.choice(formats, "a buffer format of this chip")
    reader.expect("]")
    return formats[name]


def place(modifier: Modifier, given: Given, word: int) -> int:
    """The word with the modifier's bits set as given."""
    name, value, start, end = given
    if isinstance(value, list):
        if len(value) > 4:
            raise Refusal(MODIFIER, f"`{name}` has too many elements", start, end)
        bits = 0
        for index, element in enumerate(value):
            mask = modifier.elements[index] if index < len(modifier.elements) else 0
            if element and not mask:
                raise Refusal(MODIFIER, f"element {index} of `{name}` must be 0 here", start, end)
            bits |= mask * element
        return word & ~modifier.mask | bits
    if isinstance(value, str):
        if modifier.style == "swizzle":
            value = int(value)
        elif value in _HINTS.get(modifier.style, ()):
            value = _HINTS[modifier.style][value]
        else:
            wanted = f"a {modifier.style.upper()}_ hint" if name == "th" else "a number"
            raise Refusal(MODIFIER, f"`{name}` must be {wanted} here", start, end)
    width = 1 if modifier.style == "fi8" else modifier.width
    least = -(1 << width - 1) if modifier.style.startswith("signed") else 0
    if not least <= value < least + (1 << width):
        limits = f"from {least} to {least + (1 << width) - 1}"
        raise Refusal(RANGE, f"`{name}` must be {limits} here, not {value}", start, end)
    if modifier.elements:
        return word | sum(mask for i, mask in enumerate(modifier.elements) if value >> i & 1)
    value += modifier.style == "fi8"
    return word & ~modifier.mask | value << modifier.shift & modifier.mask


def check_hint(row: Row, given: Given, word: int) -> None:
    """One value of `th` has two names, and the scope tells which it means."""
    modifier = row.modifiers["th"]
    if modifier.style != "th_atomic" and modifier.value(word) == _BYPASS:
        meant = _hint(row, word)
        if meant != given.value:
            message = f"with this scope, the hint `{given.value}` would act as `{meant}`"
            raise Refusal(MODIFIER, message, given.start, given.end)


def _hint(row: Row, word: int) -> str:
    modifier = row.modifiers["th"]
    value, scope = modifier.value(word), row.modifiers["scope"].value(word)
    if modifier.style == "th_atomic":
        if value & 4 and scope < _DEVICE:
            return f"TH_ATOMIC_{value:#x}"
        value &= 6 if value & 4 else 3
    elif value == _BYPASS and scope == _SYSTEM:
        return f"{modifier.style.upper()}_BYPASS"
    return name_of(value, _HINTS[modifier.style]) or hex(value)


def show(row: Row, word: int, table: Table, *, plain: bool = False) -> str:
    """Each modifier that prints, after a space. `plain` prefers numbers to lossy notations."""
    text = ""
    for modifier in row.modifiers.values():
        name, style = modifier.name, modifier.style
        value = modifier.value(word)
        if style == "list":
            if (word ^ row.bits) & modifier.mask:
                text += f" {name}:[{','.join('01'[bool(word & e)] for e in modifier.elements)}]"
        elif style == "dpp":
            text += f" {dpp_control_text(value)}"
        elif style == "dpp8":
            text += f" dpp8:[{','.join(str(value >> 3 * lane & 7) for lane in range(8))}]"
        elif style == "mask" or (style.endswith("hex") and (value or table.generation == 12)):
            text += f" {name}:{value:#x}"
        elif style == "format":
            known = name_of(value, table.symbols("BUF_FMT"))
            text += "" if value == 1 else f" format:[{known}]" if known else f" format:{value}"
        elif not value:
            continue
        elif style == "flag":
            text += f" {name}"
        elif style == "omod":
            text += f" {name_of(value, _OMOD)}"
        elif style == "scope":
            text += f" scope:{_SCOPES[value]}"
        elif name == "th":
            text += f" th:{_hint(row, word)}"
        else:
            text += f" {name}:{show_swizzle(value) if style == 'swizzle' and not plain else value}"
    return text
