"""What an expression can be: a 64-bit number, an address, or something that waits for a symbol."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from treadle.amdgpu.assembler.lines import range_error, symbol_error
from treadle.amdgpu.objects.writer import Part
from treadle.support.elf import aligned
from treadle.support.source import Span


class Address(NamedTuple):
    """A label at `offset`, plus `addend`, less `base` if that lies in another section.

    `relocation` is the type that a suffix such as `@rel32@lo` asks for.
    """

    part: Part
    offset: int
    addend: int = 0
    relocation: int = 0
    base: Address | None = None

    @property
    def position(self) -> int:
        return self.offset + self.addend


Known: TypeAlias = int | Address
Value: TypeAlias = "int | Address | Later"


class Later:
    """A symbol that is not defined yet, or a computation on such symbols."""

    __slots__ = ("compute", "inputs", "is_busy", "name", "span", "value")

    def __init__(
        self,
        span: Span,
        name: str = "",
        compute: Callable[..., Known] | None = None,
        inputs: Sequence[Value] = (),
    ) -> None:
        self.span = span
        self.name = name
        self.compute = compute
        self.inputs = inputs
        self.value: Known | None = None
        self.is_busy = False

    def define(self, value: Value) -> None:
        self.compute, self.inputs = lambda known: known, (value,)


def settled(value: Value) -> Value:
    """The value if all its symbols are defined by now, and else the first one that is not."""
    if not isinstance(value, Later):
        return value
    path = [value] if value.value is None else []
    while path:
        node = path[-1]
        if node.compute is None:
            for waiting in path:
                waiting.is_busy = False
            return node
        node.is_busy = True
        inputs = [i.value if isinstance(i, Later) else i for i in node.inputs]
        if None not in inputs:
            node.value, node.is_busy = node.compute(*inputs), False
            path.pop()
            continue
        needed = node.inputs[inputs.index(None)]
        assert isinstance(needed, Later)
        if needed.is_busy:
            name = next(waiting.name for waiting in reversed(path) if waiting.name)
            raise symbol_error(f"{name} is defined in terms of itself", needed.span)
        path.append(needed)
    assert value.value is not None
    return value.value


def apply(compute: Callable[..., Known], inputs: Sequence[Value], span: Span) -> Value:
    if any(isinstance(value, Later) for value in inputs):
        return Later(span, compute=compute, inputs=inputs)
    return compute(*inputs)


def wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# GNU as's precedences, as LLVM has them: a bit operation binds tighter than a sum, a true
# comparison is -1, and >> shifts zeros in.
BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: int(bool(a or b))),
    "&&": (2, lambda a, b: int(bool(a and b))),
    "==": (3, lambda a, b: -(a == b)),
    "!=": (3, lambda a, b: -(a != b)),
    "<>": (3, lambda a, b: -(a != b)),
    "<": (3, lambda a, b: -(a < b)),
    "<=": (3, lambda a, b: -(a <= b)),
    ">": (3, lambda a, b: -(a > b)),
    ">=": (3, lambda a, b: -(a >= b)),
    "+": (4, operator.add),
    "-": (4, operator.sub),
    "|": (5, operator.or_),
    "^": (5, operator.xor),
    "&": (5, operator.and_),
    "!": (5, lambda a, b: a | ~b),
    "*": (6, operator.mul),
    "/": (6, _quotient),
    "%": (6, lambda a, b: a - b * _quotient(a, b)),
    "<<": (6, lambda a, b: a << b % 64),
    ">>": (6, lambda a, b: a % 2**64 >> b % 64),
}
UNARY: dict[str, Callable[[int], int]] = {
    "+": operator.pos,
    "-": operator.neg,
    "~": operator.invert,
    "!": lambda a: int(not a),
}
# What LLVM writes in resource counts, each with its number of arguments (0 for any).
FUNCTIONS: dict[str, tuple[int, Callable[..., int]]] = {
    "max": (0, lambda *values: max(values)),
    "min": (0, lambda *values: min(values)),
    "or": (0, lambda *values: reduce(operator.or_, values)),
    "alignto": (2, aligned),
    "totalnumvgprs": (2, max),
    "extrasgprs": (3, lambda vcc, flat_scratch, xnack: 2 * bool(vcc)),
}


def on_numbers(function: Callable[..., int], span: Span) -> Callable[..., Known]:
    def compute(*values: Known) -> Known:
        if any(isinstance(value, Address) for value in values):
            raise range_error("a label can only have a number added, or another taken away", span)
        try:
            return wrapped(function(*values))
        except ZeroDivisionError:
            raise range_error("division by zero", span) from None

    return compute


def binary(symbol: str, span: Span) -> Callable[[Known, Known], Known]:
    numbers = on_numbers(BINARY[symbol][1], span)

    def compute(a: Known, b: Known) -> Known:
        if symbol == "+" and isinstance(b, Address):
            a, b = b, a
        if isinstance(a, Address) and isinstance(b, int) and symbol in "+-":
            return a._replace(addend=wrapped(a.addend + (b if symbol == "+" else -b)))
        if isinstance(a, Address) and isinstance(b, Address):
            plain = not (a.relocation or b.relocation or a.base or b.base)
            if plain and a.part is b.part and (symbol == "-" or BINARY[symbol][0] == 3):
                return numbers(a.position, b.position)
            if plain and symbol == "-":
                return a._replace(base=b)
        return numbers(a, b)

    return compute
