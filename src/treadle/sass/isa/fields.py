"""Where a number lies in a word. Reading is generated code, built once for each set of fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from treadle.sass.isa import floats
from treadle.sass.isa.instruction import ZERO
from treadle.sass.isa.syntax import register_name

FILES = ("R", "UR", "P", "UP", "B", "SB")
FLOAT_KINDS = ("e", "f", "d")
_NARROW_URZ = 63


class Field(NamedTuple):
    """A number is the sum of its runs of bits, sign-extended from `sign`, plus `bias`."""

    kind: str  # As in tokens.py, except that a float's is its format.
    runs: tuple[tuple[int, int, int], ...]  # Lowest bit in the word, width, lowest in the number.
    inverted: int = 0  # The bits of the word that hold their complement.
    sign: int = 0
    bias: int = 0

    @property
    def mask(self) -> int:
        return sum((1 << width) - 1 << low for low, width, _ in self.runs)

    def read(self, word: int) -> int:
        return reader((self,))(word)[0]

    def place(self, number: int) -> int | None:
        """The bits that hold `number`, or None if it does not fit."""
        raw: int | None = number
        if self.kind in FLOAT_KINDS:
            raw = floats.narrow(number, self.kind)
        elif self._is_narrow_uniform and number == ZERO:
            raw = _NARROW_URZ
        if raw is None:
            return None
        bits = self.inverted
        for low, width, shift in self.runs:
            bits ^= (raw - self.bias >> shift & (1 << width) - 1) << low
        found = self.read(bits)
        if found != number and self.kind == "I" and (width := self.mask.bit_count()) in (32, 64):
            fits = -1 << width - 1 <= number < 1 << width and abs(found - number) == 1 << width
            return bits if fits else None
        return bits if found == number else None

    @property
    def _is_narrow_uniform(self) -> bool:
        return self.kind == "UR" and 0 < sum(run[1] for run in self.runs) < 8

    def source(self, by_bytes: bool = False) -> str:
        """A Python expression for the number in the word `w`, or, quicker, in its bytes `k`."""
        terms = []
        for low, width, shift in self.runs:
            ones = (1 << width) - 1
            if by_bytes and low % 8 + width <= 8:
                term = f"k[{low // 8}]" + f">>{low % 8}" * bool(low % 8) + f"&{ones}" * (width < 8)
            else:
                term = f"w>>{low}&{ones}"
            if inverted := self.inverted >> low & ones:
                term += f"^{inverted}"
            terms.append(f"({term})" + f"<<{shift}" * bool(shift))
        source = "|".join(terms) or "0"
        if self.sign:
            source = f"({source})^{self.sign}"
        if self.bias - self.sign:
            source = f"({source})+{self.bias - self.sign}"
        if self.kind in FLOAT_KINDS:
            return f"widen({source},{self.kind!r})"
        return f"NARROW[{source}]" if self._is_narrow_uniform else source

    def text_source(self, by_bytes: bool = False, complete: bool = False) -> str:
        """A Python expression for the number's text."""
        source = self.source(by_bytes)
        if self.kind in FILES:
            return f"{self.kind}[{source}]"
        if self.kind in FLOAT_KINDS:
            return f"spell({source},{complete})"
        if self.kind == "O":
            return f"('+'+hex(n) if (n:={source}) else '')"
        return f"hex({source})"


def subsets(mask: int) -> Iterator[int]:
    """Every value of the bits of `mask`, from zero upwards."""
    value = 0
    while True:
        yield value
        if not (value := (value - mask) & mask):
            return


@cache
def reader(fields: tuple[Field, ...]) -> Callable[[int], tuple[int, ...]]:
    """A function from a word to these fields' numbers."""
    sources = "".join(field.source() + "," for field in fields)
    return eval(f"lambda w:({sources})", names())  # type: ignore[no-any-return]


@cache
def speller(fields: tuple[Field, ...]) -> Callable[[int], tuple[str, ...]]:
    """A function from a word to the complete texts of these fields' numbers."""
    sources = "".join(field.text_source(complete=True) + "," for field in fields)
    return eval(f"lambda w:({sources})", names())  # type: ignore[no-any-return]


@cache
def names() -> dict[str, Any]:
    """What the expressions refer to."""
    numbers = range(2 * ZERO + 2)  # A bias can carry a register's number past its field.
    return {
        **{file: [f"{file}{number}" for number in numbers] for file in ("B", "SB")},
        **{file: [register_name(file, number) for number in numbers] for file in ("R", "UR")},
        **{file: [register_name(file, number) for number in range(16)] for file in ("P", "UP")},
        "NARROW": [ZERO if number == _NARROW_URZ else number for number in numbers],
        "widen": floats.widen,
        "spell": floats.spell,
    }
