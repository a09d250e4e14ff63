"""Python expressions as text, with only the parentheses that a reader needs."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

WIDTH = 100
ATOM, _PREFIX, _PRODUCT, _SUM, _BITWISE, _COMPARISON = 5, 4, 3, 2, 1, 0
_LEVELS = {
    **dict.fromkeys(("*", "/", "//", "%"), _PRODUCT),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), _BITWISE),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARISON),
}


class Code(NamedTuple):
    """`symbol` is the outermost operator. `plain` marks a Python number, which has no dtype."""

    text: str
    level: int = ATOM
    symbol: str = ""
    plain: bool = False

    def __str__(self) -> str:
        return self.text

    def within(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"

    def then(self, suffix: str) -> Code:
        """With an attribute or a subscript, such as `[:, None]`."""
        return Code(self.within(ATOM) + suffix)

    def method(self, name: str, *arguments: object, **keywords: object) -> Code:
        return self.then(f".{call(name, *arguments, **keywords)}")


def infix(lhs: Code, symbol: str, rhs: Code) -> Code:
    """Few remember how bitwise operators bind, so their operands are always in parentheses."""
    level = _LEVELS[symbol]
    left, right = {_BITWISE: (_PREFIX, _PREFIX), _COMPARISON: (_SUM, _SUM)}.get(
        level, (level, level + 1)
    )
    chained = level == _BITWISE and lhs.symbol == symbol
    text = f"{lhs.text if chained else lhs.within(left)} {symbol} {rhs.within(right)}"
    return Code(text, level, symbol, lhs.plain and rhs.plain)


def prefix(symbol: str, operand: Code) -> Code:
    return Code(symbol + operand.within(ATOM), _PREFIX, plain=operand.plain)


def call(function: str, *arguments: object, **keywords: object) -> Code:
    """A keyword whose value is None is left out."""
    named = [f"{name}={value}" for name, value in keywords.items() if value is not None]
    return Code(f"{function}({', '.join([*map(str, arguments), *named])})")


def listed(items: Iterable[object]) -> Code:
    """A tuple."""
    texts = list(map(str, items))
    return Code(f"({', '.join(texts)}{',' * (len(texts) == 1)})")


def wrapped(line: str) -> list[str]:
    """A long line, broken inside its longest pair of parentheses and then at that pair's commas."""
    opened: list[int] = []
    pairs: list[tuple[int, int]] = []
    commas: dict[int, list[int]] = {}
    for at, character in enumerate(line if len(line) > WIDTH else ""):
        if character in "([":
            opened.append(at)
        elif character in ")]":
            pairs.append((opened.pop(), at))
        elif character == "," and opened:
            commas.setdefault(opened[-1], []).append(at + 1)
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0], default=(0, 0))
    if end - start < WIDTH // 4:
        return [line]
    margin = " " * (len(line) - len(line.lstrip()))
    cuts = [start + 1, *commas.get(start, ()), end]
    inner: list[str] = []
    for piece in (line[a:b].strip() for a, b in pairwise(cuts)):
        if inner and len(inner[-1]) + len(piece) < WIDTH:
            inner[-1] += f" {piece}"
        else:
            inner.append(f"{margin}    {piece}")
    broken = [part for each in inner for part in wrapped(each)]
    return [line[: start + 1], *broken, margin + line[end:]]
