"""An instruction's text as the tables see it: numbers, and the marks that stand around them.

`-|c[0x3][R2+0x10]|` has numbers of the kinds I, R and O, and the marks `-|c[`, `][`, `` and `]|`.
A kind is a register file, I (integer), O (an offset, not printed when zero), T (target) or F.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from treadle.sass.isa import floats
from treadle.sass.isa.syntax import REGISTER, file_and_number, is_relative

Layout = tuple[tuple[str, ...], ...]  # For each operand, the kinds of its numbers.

_NUMBER = re.compile(rf"(?<![\w.])({REGISTER}|-?0x[0-9a-f]+)(?!\w)|(\+-?0x[0-9a-f]+)")
_NO_OFFSET = re.compile(rf"((?:{REGISTER})(?:\.\w+)*)\](?! ?\[)")
_FLOAT = re.compile(floats.PATTERN + " ?")


class Tokens(NamedTuple):
    mnemonic: str
    layout: Layout
    modifiers: str
    marks: tuple[str, ...]  # Each operand has one more mark than numbers.
    numbers: tuple[int, ...]  # A float is a double's bits. A target counts from its instruction.


def tokenize(mnemonic: str, modifiers: str, operands: Sequence[str]) -> Tokens:
    """The tokens of an instruction at address 0."""
    layout = []
    marks: tuple[str, ...] = ()
    numbers: tuple[int, ...] = ()
    for kinds, own_marks, own_numbers in map(_operand, operands):
        layout.append(kinds)
        marks += own_marks
        numbers += own_numbers
    if layout and layout[-1] == ("I",) and is_relative(mnemonic, modifiers):
        layout[-1] = ("T",)
    return Tokens(mnemonic, tuple(layout), modifiers, marks, numbers)


@lru_cache(1 << 16)
def _operand(text: str) -> tuple[tuple[str, ...], tuple[str, ...], tuple[int, ...]]:
    if _FLOAT.fullmatch(text):
        return ("F",), ("", ""), (floats.read(text.rstrip()),)
    parts = _NUMBER.split(_NO_OFFSET.sub(r"\1+0x0]", text))
    kinds, numbers = [], []
    for plain, offset in zip(parts[1::3], parts[2::3], strict=True):
        if offset:
            kind, number = "O", int(offset[1:], 16)
        else:
            kind, number = ("I", int(plain, 16)) if "x" in plain else file_and_number(plain)
        kinds.append(kind)
        numbers.append(number)
    return tuple(kinds), tuple(parts[::3]), tuple(numbers)
