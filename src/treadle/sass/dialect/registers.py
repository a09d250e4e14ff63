"""Physical registers as the types of values, and sets of them as the bits of an integer."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from treadle.ir.core import Type

_SIZES = {"R": 255, "UR": 255, "P": 7, "UP": 7}
TYPE_NAMES = {"R": "!sass.reg", "UR": "!sass.ureg", "P": "!sass.pred", "UP": "!sass.upred"}


class Location(Type):
    """One register. There is one object for each, so `is` compares them. `bit` is `1 << index`."""

    __slots__ = ("bit", "file", "index", "name", "number", "text")

    def __init__(self, file: str, number: int, index: int) -> None:
        self.file = file
        self.number = number
        self.index = index
        self.bit = 1 << index
        self.name = f"{file}{number}"
        self.text = TYPE_NAMES[file]

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.name


REGISTERS: list[Location] = []
FILES: dict[str, list[Location]] = {}
for _file, _size in _SIZES.items():
    FILES[_file] = [Location(_file, at, len(REGISTERS) + at) for at in range(_size)]
    REGISTERS += FILES[_file]
BY_NAME = {location.name: location for location in REGISTERS}
STACK_POINTER = FILES["R"][1]


def register(file: str, number: int) -> Location:
    """`file` is R, UR, P or UP. The constants RZ, URZ, PT and UPT are no registers."""
    return FILES[file][number]


def mask_of(locations: Iterable[Location]) -> int:
    mask = 0
    for location in locations:
        mask |= location.bit
    return mask


FILE_MASKS = {file: mask_of(locations) for file, locations in FILES.items()}


@lru_cache(maxsize=4096)
def registers_in(mask: int) -> tuple[Location, ...]:
    """In the order R, UR, P, UP, each by number."""
    return tuple([REGISTERS[one.start()] for one in re.finditer("1", f"{mask:b}"[::-1])])


@lru_cache(maxsize=4096)
def spell(mask: int) -> str:
    """As in `R2, R3, UR4`."""
    return ", ".join([location.name for location in registers_in(mask)])
