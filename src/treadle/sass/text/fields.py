"""The spelling of an op's fields, both ways. A reader raises `ValueError` with what it wanted."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from treadle.sass.dialect.registers import BY_NAME, Location
from treadle.sass.isa import NO_BARRIER, Control, Instruction
from treadle.sass.isa.syntax import operand_texts

_SCHED_FIELD = re.compile(r"\s*(\w+)\s*=\s*(\w+|\[[^\]]*\])\s*(?:,|$)")
_SCHED_LIMITS = {"stall": 15, "yield": 1, "wbar": 5, "rbar": 5, "wait": 5, "reuse": 3}
_RAW = re.compile(r"#sass\.raw<\s*0x([0-9a-fA-F]{1,16})\s*,\s*0x([0-9a-fA-F]{1,16})\s*>")
_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


def operands_of(instruction: Instruction) -> list[str]:
    """With all that nvdisasm leaves out. A target is given as its distance."""
    texts = operand_texts(instruction, 0, True)
    return [*texts, f"residue({instruction.residue:#x})"] if instruction.residue else texts


def guard_of(instruction: Instruction) -> str:
    guard = instruction.guard
    if not guard:
        return ""
    return f"{guard.sign}{guard.file}{'T' if guard.is_constant else guard.number}"


@lru_cache(1 << 14)
def sched_text(control: Control) -> str:
    fields = [f"stall={control.stall}", f"yield={control.yield_bit}"]
    for name, barrier in ("wbar", control.write_barrier), ("rbar", control.read_barrier):
        fields += [f"{name}={barrier}"] * (barrier != NO_BARRIER)
    for name, mask in ("wait", control.wait), ("reuse", control.reuse):
        if mask:
            fields.append(f"{name}={[at for at in range(6) if mask >> at & 1]}")
    return f"#sass.sched<{', '.join(fields)}>"


@cache
def read_sched(text: str) -> Control:
    if not text.startswith("#sass.sched<") or _SCHED_FIELD.sub("", text[12:-1]).strip():
        raise ValueError("a control code such as #sass.sched<stall=4, yield=1, wait=[0, 2]>")
    given: dict[str, int] = {}
    for name, value in _SCHED_FIELD.findall(text[12:-1]):
        if name not in _SCHED_LIMITS or name in given:
            raise ValueError(f"each of {', '.join(_SCHED_LIMITS)} at most once, and no other")
        is_list, limit = name in ("wait", "reuse"), _SCHED_LIMITS[name]
        items = re.findall(r"[^\s,\[\]]+", value)
        # A word may have the unused barrier 6.
        allowed = [str(n) for n in range(limit + 1 + name.endswith("bar"))]
        if is_list != value.startswith("[") or not set(items) <= set(allowed):
            raise ValueError(
                f"for {name} {'a list of numbers' if is_list else 'a number'} from 0 to {limit}"
            )
        given[name] = sum({1 << int(item) for item in items}) if is_list else int(value)
    return Control(*map(given.get, _SCHED_LIMITS, Control()))


def read_raw(text: str) -> int:
    found = _RAW.fullmatch(text)
    if not found:
        raise ValueError("the low and high 64 bits, as in #sass.raw<0x7918, 0xfc00000000000>")
    return int(found[2], 16) << 64 | int(found[1], 16)


def read_number(text: str) -> int:
    digits = text.partition(":")[0].strip()
    if not re.fullmatch(r"0x[0-9a-fA-F]{1,15}|[0-9]{1,18}", digits):
        raise ValueError("a whole number")
    return int(digits, 16 if "x" in digits else 10)


def read_range(text: str) -> range:
    ends = text[1:-1].split(",")
    if text[0] != "[" or len(ends) != 2:
        raise ValueError("a start and an end, as in [0x210, 0x228]")
    return range(*map(read_number, ends))


def read_truth(text: str) -> bool:
    if text not in ("true", "false"):
        raise ValueError("true or false")
    return text == "true"


def quoted(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%02X" % odd[0][0], data).decode() + '"'


def read_string(text: str) -> str:
    if text[0] != '"':
        raise ValueError("a string in double quotes")
    if "\\" not in text:
        return text[1:-1]
    data = re.sub(
        rb'\\([0-9a-fA-F]{2}|[nt"\\])',
        lambda escape: _ESCAPES.get(escape[1]) or bytes([int(escape[1], 16)]),
        text[1:-1].encode(),
    )
    return data.decode(errors="surrogateescape")


@cache
def read_registers(text: str) -> Sequence[Location]:
    names = read_string(text).replace(",", " ").split()
    if not BY_NAME.keys() >= set(names) or len(set(names)) < len(names):
        raise ValueError('different registers, as in "R2, UR4, P0"')
    return [BY_NAME[name] for name in names]
