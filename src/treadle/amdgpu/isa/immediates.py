"""Immediates with a notation of their own, such as `vmcnt(0)` or `hwreg(...)`: read and printed."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from treadle.amdgpu.isa.reader import CONFLICT, OPERAND, RANGE, Reader
from treadle.amdgpu.isa.tables import Table

# Each counter's shift and largest value, which means "do not wait".
WAITCNT = {"vmcnt": (10, 63), "expcnt": (0, 7), "lgkmcnt": (4, 63)}
_DEPCTR = {
    "depctr_hold_cnt": (7, 1),
    "depctr_sa_sdst": (0, 1),
    "depctr_va_vdst": (12, 15),
    "depctr_va_sdst": (9, 7),
    "depctr_va_ssrc": (8, 1),
    "depctr_va_vcc": (1, 1),
    "depctr_vm_vsrc": (2, 7),
}
_DEPENDENCIES = [
    "NO_DEP",
    *(f"VALU_DEP_{n}" for n in (1, 2, 3, 4)),
    *(f"TRANS32_DEP_{n}" for n in (1, 2, 3)),
    "FMA_ACCUM_CYCLE_1",
    *(f"SALU_CYCLE_{n}" for n in (1, 2, 3)),
]
_SKIPS = ["SAME", "NEXT", *(f"SKIP_{n}" for n in (1, 2, 3, 4))]
_DELAYS = {
    "instid0": (0, 15, _DEPENDENCIES),
    "instskip": (4, 7, _SKIPS),
    "instid1": (7, 15, _DEPENDENCIES),
}
_VERSIONS = {
    "UC_VERSION_GFX7": 0,
    "UC_VERSION_GFX10": 4,
    "UC_VERSION_GFX11": 6,
    "UC_VERSION_GFX12": 9,
}
_VERSION_BITS = {
    f"UC_VERSION_{name}_BIT": 1 << 13 + i for i, name in enumerate(("W64", "W32", "MDP"))
}
_CALL = re.compile(r"(?!(?:max|or)\b)[A-Za-z_]\w*\s*\(")
_SYMBOL = re.compile(r"(?:HW_REG|MSG|UC_VERSION)_")


class Notation(NamedTuple):
    read: Callable[[Reader, Table], int | None]
    """Gives None, and reads nothing, where a plain expression stands."""
    show: Callable[[int, Table], str]


def name_of(value: int, names: dict[str, int]) -> str | None:
    return next((name for name, number in names.items() if number == value), None)


def _sees(reader: Reader, pattern: re.Pattern[str]) -> bool:
    return pattern.match(reader.text, reader.at, reader.end) is not None


def _read_counters(reader: Reader, counters: dict[str, tuple[int, int]], value: int) -> int | None:
    if not _sees(reader, _CALL):
        return None
    names = [*counters, *(f"{name}_sat" for name in counters if name in WAITCNT)]
    seen = set()
    while True:
        start = reader.at
        spelled = reader.choice(names, "a counter of this instruction")
        name = spelled.removesuffix("_sat")
        if name in seen:
            raise reader.error(CONFLICT, f"`{name}` is given twice", start)
        seen.add(name)
        shift, most = counters[name]
        reader.expect("(")
        count = reader.integer(f"`{name}`", 0, most if name == spelled else 1 << 63)
        reader.expect(")")
        value = value & ~(most << shift) | min(count, most) << shift
        if not (reader.take("&") or reader.take(",") or reader.at < reader.end):
            return value


def _all_set(counters: dict[str, tuple[int, int]]) -> int:
    return sum(most << shift for shift, most in counters.values())


def _show_counters(value: int, counters: dict[str, tuple[int, int]]) -> str:
    counts = {name: value >> shift & most for name, (shift, most) in counters.items()}
    waiting = {name: count for name, count in counts.items() if count != counters[name][1]}
    return " ".join(f"{name}({count})" for name, count in (waiting or counts).items())


def _show_depctr(value: int, table: Table) -> str:
    return hex(value) if value & ~_all_set(_DEPCTR) else _show_counters(value, _DEPCTR)


def _read_delay(reader: Reader, table: Table) -> int | None:
    if not _sees(reader, _CALL):
        return None
    value = 0
    while True:
        field = reader.choice(_DELAYS, "a field of s_delay_alu")
        shift, _, names = _DELAYS[field]
        reader.expect("(")
        value |= names.index(reader.choice(names, f"a value of {field}")) << shift
        reader.expect(")")
        if not reader.take("|"):
            return value


def _show_delay(value: int, table: Table) -> str:
    fields = []
    for field, (shift, most, names) in _DELAYS.items():
        if (index := value >> shift & most) >= len(names):
            return hex(value)
        if index:
            fields.append(f"{field}({names[index]})")
    return " | ".join(fields) or "0"


def _read_id(reader: Reader, names: dict[str, int], what: str, most: int) -> int:
    if _sees(reader, _SYMBOL):
        return names[reader.choice(names, f"{what} of this chip")]
    return reader.integer(what, 0, most)


def _read_hwreg(reader: Reader, table: Table) -> int | None:
    start = reader.at
    fields = {"id": -1, "offset": 0, "size": 32}
    readers = {
        "id": lambda: _read_id(reader, table.symbols("HW_REG"), "a hardware register", 63),
        "offset": lambda: reader.integer("the first bit", 0, 31),
        "size": lambda: reader.integer("the number of bits", 1, 32),
    }
    if reader.take("{"):
        while True:
            field = reader.choice(fields, "a field of a hardware register")
            reader.expect(":")
            fields[field] = readers[field]()
            if not reader.take(","):
                break
        reader.expect("}")
        if fields["id"] < 0:
            raise reader.error(OPERAND, "the hardware register's `id` is missing", start)
    elif reader.match(re.compile(r"hwreg\s*\(")):
        fields["id"] = readers["id"]()
        if reader.take(","):
            fields["offset"] = readers["offset"]()
            reader.expect(",")
            fields["size"] = readers["size"]()
        reader.expect(")")
    else:
        return None
    return fields["id"] | fields["offset"] << 6 | fields["size"] - 1 << 11


def _show_hwreg(value: int, table: Table) -> str:
    name = name_of(value & 63, table.symbols("HW_REG")) or value & 63
    offset, size = value >> 6 & 31, (value >> 11) + 1
    return f"hwreg({name})" if (offset, size) == (0, 32) else f"hwreg({name}, {offset}, {size})"


def _read_message(reader: Reader, table: Table) -> int | None:
    if not reader.match(re.compile(r"sendmsg\s*\(")):
        return None
    start, named = reader.at, _sees(reader, _SYMBOL)
    value = _read_id(reader, table.symbols("MSG"), "a message", 255)
    for what, shift, most in (("the operation", 4, 7), ("the stream", 8, 3)):
        if reader.take(","):
            value |= reader.integer(what, 0, most) << shift
            if named:
                raise reader.error(RANGE, "this message takes no operation", start)
    reader.expect(")")
    return value


def _show_message(value: int, table: Table) -> str:
    if name := name_of(value & 255, table.symbols("MSG")):
        return f"sendmsg({name})"
    return f"sendmsg({value}, 0, 0)" if value < 256 else str(value)


def _read_version(reader: Reader, table: Table) -> int | None:
    if "UC_VERSION_" not in reader.text[reader.at : reader.end]:
        return None
    names = _VERSIONS | _VERSION_BITS
    value = depth = 0
    while True:
        while reader.take("("):
            depth += 1
        if _sees(reader, _SYMBOL):
            value |= names[reader.choice(names, "a microcode version")]
        elif isinstance(number := reader.number(alone=True), int):
            value |= number
        else:
            raise reader.unexpected("a microcode version before this")
        while depth and reader.take(")"):
            depth -= 1
        if not reader.take("|"):
            if depth:
                raise reader.unexpected("`)`")
            return value


def _show_version(value: int, table: Table) -> str:
    if value & 0x1F00:
        return hex(value)
    text = name_of(value & 255, _VERSIONS) or str(value & 255)
    for name, bit in _VERSION_BITS.items():
        if value & bit:
            text = f"({text})|{name}" if "|" in text else f"{text}|{name}"
    return text


NOTATIONS = {
    "waitcnt": Notation(
        lambda reader, _: _read_counters(reader, WAITCNT, _all_set(WAITCNT)),
        lambda value, _: _show_counters(value, WAITCNT),
    ),
    "depctr": Notation(
        lambda reader, _: _read_counters(reader, _DEPCTR, _all_set(_DEPCTR)), _show_depctr
    ),
    "delay": Notation(_read_delay, _show_delay),
    "hwreg": Notation(_read_hwreg, _show_hwreg),
    "sendmsg": Notation(_read_message, _show_message),
    "version": Notation(_read_version, _show_version),
}

_SWIZZLES = ("QUAD_PERM", "BITMASK_PERM", "BROADCAST", "SWAP", "REVERSE", "FFT", "ROTATE")
# For one bit of a lane's number: its bits of the and, or and xor masks.
_LANE_BITS = {"0": 0, "1": 1 << 5, "p": 1, "i": 1 | 1 << 10}


def read_swizzle(reader: Reader) -> int:
    """The arguments of `swizzle(`, and its closing parenthesis."""
    mode = reader.choice(_SWIZZLES, "a swizzle mode")

    def argument(what: str, least: int, most: int) -> int:
        reader.expect(",")
        start = reader.at
        value = reader.integer(what, least, most)
        if what == "the group size" and value & value - 1:
            raise reader.error(RANGE, "the group size must be a power of two", start)
        return value

    if mode == "QUAD_PERM":
        value = 0x8000 | sum(argument("a lane", 0, 3) << 2 * lane for lane in range(4))
    elif mode == "BITMASK_PERM":
        reader.expect(",")
        if not (mask := reader.match(re.compile('"([01pi]{5})"'))):
            raise reader.unexpected('five of 0, 1, p and i in quotes, such as "01pip"')
        value = sum(_LANE_BITS[letter] << 4 - i for i, letter in enumerate(mask[1]))
    elif mode == "BROADCAST":
        size = argument("the group size", 2, 32)
        value = 32 - size | argument("the lane", 0, size - 1) << 5
    elif mode == "SWAP":
        value = 31 | argument("the group size", 1, 16) << 10
    elif mode == "REVERSE":
        value = 31 | argument("the group size", 2, 32) - 1 << 10
    elif mode == "FFT":
        value = 0xE000 | argument("the pattern", 0, 31)
    else:
        value = (
            0xC000 | argument("the direction", 0, 1) << 10 | argument("the distance", 0, 31) << 5
        )
    reader.expect(")")
    return value


def show_swizzle(value: int) -> str:
    keep, force, flip = value & 31, value >> 5 & 31, value >> 10 & 31
    if value >= 0xE000:
        return f"swizzle(FFT,{keep})"
    if value >= 0xC000:
        return f"swizzle(ROTATE,{flip & 1},{force})"
    if value >> 8 == 0x80:
        return f"swizzle(QUAD_PERM,{value & 3},{value >> 2 & 3},{value >> 4 & 3},{value >> 6 & 3})"
    if value >= 0x8000:
        return str(value)
    if (keep, force) == (31, 0) and flip.bit_count() == 1:
        return f"swizzle(SWAP,{flip})"
    if (keep, force) == (31, 0) and flip and (flip + 1).bit_count() == 1:
        return f"swizzle(REVERSE,{flip + 1})"
    if (size := 32 - keep) > max(1, force) and size.bit_count() == 1 and not flip:
        return f"swizzle(BROADCAST,{size},{force})"
    of_zero, of_one = force ^ flip, (keep | force) ^ flip
    letters = ("0pi1"[(of_zero >> i & 1) * 2 + (of_one >> i & 1)] for i in range(4, -1, -1))
    return f'swizzle(BITMASK_PERM,"{"".join(letters)}")'
