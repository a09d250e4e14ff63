"""The two proofs that lifting loses nothing: through the text, and through the encoder."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from treadle.ir.core import Op
from treadle.sass.dialect import Function, word_of
from treadle.sass.isa import (
    Control,
    EncodingError,
    Instruction,
    format_instruction,
    instruction_set,
    parse_instruction,
    words,
)
from treadle.sass.isa.instruction import WORD
from treadle.sass.lowering import lower
from treadle.sass.text.printer import print_module
from treadle.sass.text.reader import read_module
from treadle.support.source import Source


class Audit(NamedTuple):
    """`mismatches` has the offset, expected word and actual word of each that differs."""

    total: int
    mismatches: list[tuple[int, int | None, int | None]]
    residues: int = 0
    unknown: int = 0


def roundtrip(function: Function, code: bytes) -> Audit:
    """Prints, reads and lowers a function that was just lifted from `code`."""
    text = Source(f"<{function.name}>", print_module([function], just_lifted=True))
    again = lower(read_module(text).functions[0], settled=True).code
    pairs = () if again == code else zip_longest(words(code), words(again))
    found = [(at * WORD, old, new) for at, (old, new) in enumerate(pairs) if old != new]
    return Audit(len(code) // WORD, found)


def crosscheck(function: Function, raws: Mapping[Op, int] | None = None) -> Audit:
    """Encodes each instruction from its text, and compares that with its `raw`.

    Without `raws` the function must be as lifted. Unknown words and new ops are left out.
    """
    total = residues = unknown = 0
    mismatches: list[tuple[int, int | None, int | None]] = []
    for at, op in enumerate(function.instructions()):
        instruction, raw = op["instruction"], word_of(op) if raws is None else raws.get(op)
        if instruction is None:
            unknown += 1
        elif raw is not None:
            total += 1
            residues += bool(instruction.residue)
            word = _encoded(function.arch, instruction)
            word = word and op["control"].applied(word)
            if word != raw:
                mismatches.append((at * WORD, raw, word))
    return Audit(total, mismatches, residues, unknown)


@lru_cache(1 << 16)
def _encoded(arch: str, instruction: Instruction) -> int | None:
    try:
        named = parse_instruction(format_instruction(instruction, complete=True))
        return instruction_set(arch).encode(named, Control())
    except EncodingError:
        return None
