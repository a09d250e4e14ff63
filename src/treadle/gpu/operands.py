"""A launch of machine code as a person writes it: its shape, and values of no stated type."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from treadle.loom.arguments import array, plain_number, wrong_argument
from treadle.support.errors import Error
from treadle.support.wording import counted

FLOATS = {2: "<e", 4: "<f", 8: "<d"}
FLOAT_TYPES = {"half", "float", "double", "f16", "f32", "f64"}
INTEGER_TYPES = {
    *(sign + name for sign in ("", "u") for name in ("char", "short", "int", "long")),
    *(f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)),
}


def byte_count(what: str, value: Any) -> int:
    number = plain_number(value)
    if type(number) is not int or not 0 <= number < 2**32:
        raise Error(f"error: {what} must be a number of bytes, but got {value!r}")
    return number


def extents(what: str, value: Any, least: int) -> tuple[int, int, int]:
    given = value if isinstance(value, tuple | list) or np.ndim(value) == 1 else [value]
    numbers = [plain_number(extent) for extent in given]
    if not 1 <= len(numbers) <= 3 or any(type(n) is not int or n < least for n in numbers):
        wanted = f"one to three whole numbers, each {least} or more"
        raise Error(f"error: {what} must be {wanted}, but got {value!r}")
    x, y, z, *_ = *numbers, 1, 1
    return x, y, z


def can_change(name: str, value: Any) -> bool:
    """Machine code does not say what it writes, so whatever can be written counts."""
    given = array(name, value)
    return given.flags.writeable and not (given.size and 0 in given.squeeze().strides)


def check_kind(
    kernel: str, name: str, size: int, value: Any, uses: Callable[[], Mapping[str, str]]
) -> None:
    """Refuses `2` where the code wants `2.0`, and the reverse. A typed value is taken as meant.

    `uses` gives an instruction that reads the argument, by `integer` and by `float`.
    """
    if type(value) not in (int, float) or not value or value % 1 or size not in FLOATS:
        return
    is_integer = type(value) is int
    if is_integer and abs(value) >> np.finfo(FLOATS[size]).nmant:
        return  # These may well be a float's bits.
    given, other = ("integer", "float") if is_integer else ("float", "integer")
    found = uses()
    if other in found and given not in found:
        meant, bits = float(value) if is_integer else int(value), 8 * size
        short, long = ("i", "int") if is_integer else ("f", "float")
        raise Error(
            f"error: argument '{name}' is the {given} {value}, but {kernel} does "
            f"{other} arithmetic on it ({found[other]}); write {meant}, or to keep the {given}, "
            f"{short}{bits}:{value} (in Python, np.{long}{bits}({value}))"
        )


def value_bytes(name: str, size: int, value: Any, stated: str | None = None) -> bytes:
    """Machine code gives a size but seldom a type. Without one, the value's own kind decides."""
    number = plain_number(value)
    is_integer = isinstance(number, int) and stated not in FLOAT_TYPES
    if isinstance(value, bytes | bytearray | np.generic | np.ndarray):
        data = value if isinstance(value, bytes | bytearray) else value.tobytes()
        is_typed = stated in FLOAT_TYPES | INTEGER_TYPES and isinstance(number, int | float)
        if len(data) == size and not is_typed and not np.asarray(value).dtype.hasobject:
            return bytes(data)
    if is_integer and -(256**size) // 2 <= number < 256**size:
        return int(number % 256**size).to_bytes(size, "little")
    is_float = isinstance(number, int | float) and not is_integer and stated not in INTEGER_TYPES
    if is_float and size in FLOATS:
        with suppress(OverflowError, struct.error):
            return struct.pack(FLOATS[size], number)
    wanted = f"a value that fits {counted(size, 'byte')}"
    raise wrong_argument(name, f"{wanted} ({stated})" if stated else wanted, value)
