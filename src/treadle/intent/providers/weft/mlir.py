"""Builds ops of any MLIR dialect, and prints them in the generic syntax."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

from treadle.ir.core import Op, Region, Type, Value
from treadle.ir.table import OpKind
from treadle.loom.build import Scope
from treadle.support.origins import current_origins
from treadle.support.source import Span

Values = Sequence[Value]


class Axis(NamedTuple):
    """Weft lines operands up by the `identity` of their axes, not by position."""

    identity: int
    size: int


Axes = tuple[Axis, ...]


class Form(Type):
    """A type by its `text`: an `element` alone, or a Weft value of them. Made by `form`."""

    __slots__ = ("axes", "element", "text")

    def __init__(self, element: str, axes: Axes) -> None:
        self.element = self.text = element
        self.axes = axes
        if axes:
            shape, identities = [axis.size for axis in axes], [axis.identity for axis in axes]
            self.text = f"!weft_kernel.value<{element}, {shape}, {identities}>"


_interned = cache(Form)


def form(element: str, axes: Axes = ()) -> Form:
    return _interned(element, axes)


def string(text: str) -> str:
    data = text.encode(errors="surrogateescape")  # As a file's name may need.
    escaped = re.sub(rb"[^ !#-\[\]-~]", lambda byte: b"\\%02X" % byte[0][0], data)
    return f'"{escaped.decode()}"'


def strings(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(string, texts))}]"


def array(numbers: Sequence[int], element: str = "i64") -> str:
    return f"array<{element}: {', '.join(map(str, numbers))}>" if numbers else f"array<{element}>"


def literal(number: float, element: str) -> str:
    """A number with its type. Only the widest floats have an exact decimal form here."""
    if element == "i1":
        return "true" if number else "false"
    if not isinstance(number, float):
        return f"{number} : {element}"
    if element in ("f32", "f64") and math.isfinite(number):
        digits, e, exponent = repr(number).partition("e")
        return f"{digits}{'.0' * ('.' not in digits)}{e}{exponent} : {element}"
    return f"0x{bits_of(number, element):X} : {element}"


def bits_of(number: float, element: str) -> int:
    import numpy as np

    from treadle.loom.numbers import narrow
    from treadle.loom.types import SCALARS

    scalar = SCALARS[element.removesuffix("FN")]
    return int(narrow(np.array(number), scalar).view(f"u{scalar.bytes}"))


def identifier(name: str) -> str:
    """A name that MLIR and C both take."""
    return re.sub(r"[^A-Za-z0-9_]", lambda letter: f"_{ord(letter[0]):x}", name)


@cache
def _kind(name: str, effect: str) -> OpKind:
    return OpKind(name, effect=effect)


class Writer:
    """Appends to the block of `scope`. An op's `properties` are the text between `<{` and `}>`."""

    def __init__(self) -> None:
        self.root = self.scope = Scope(None)
        self.span: Span | None = None

    def emit(
        self,
        name: str,
        operands: Values = (),
        types: Sequence[Form] = (),
        properties: str = "",
        regions: Sequence[Region] = (),
        effect: str = "pure",
    ) -> Op:
        op = Op(_kind(name, effect), operands, types, None, regions, self.span)
        op.trivia = properties
        self.scope.block.ops.append(op)
        return op

    def pure(self, name: str, operands: Values, type: Form, properties: str = "") -> Value:
        """The result of an op that is built unless an equal one is in scope."""
        key = (name, type, properties, *operands)
        for scope in self.scope.chain:
            if key in scope.shared:
                return scope.shared[key]
        found = self.scope.shared[key] = self.emit(name, operands, [type], properties).result
        return found

    def early(self, name: str, type: Form, properties: str) -> Value:
        """As `pure`, for an op without operands, which goes in the outermost block."""
        scope, self.scope = self.scope, self.root
        found, self.scope = self.pure(name, (), type, properties), scope
        return found

    def region(
        self, types: Sequence[Form], body: Callable[..., Values | None], end: str = "scf.yield"
    ) -> Region:
        """`body` takes the block's arguments and gives the operands of `end`, if there is one."""
        outer, self.scope = self.scope, Scope(self.scope, [Value(type) for type in types])
        block = self.scope.block
        results = body(*block.args) or ()
        if end:
            self.emit(end, results, effect="terminator")
        self.scope = outer
        return Region(block)

    def branch(
        self,
        condition: Value,
        then: Callable[[], Values | None],
        otherwise: Callable[[], Values | None] = tuple,
    ) -> list[Value]:
        regions = [self.region((), arm) for arm in (then, otherwise)]
        types = [value.type for value in regions[0].entry.ops[-1].operands]
        return self.emit("scf.if", [condition], types, "", regions).results

    def loop(
        self, bounds: Values, body: Callable[..., Values | None], inits: Values = ()
    ) -> list[Value]:
        types = [value.type for value in inits]
        region = self.region([bounds[0].type, *types], body)
        return self.emit("scf.for", [*bounds, *inits], types, "", [region]).results

    def repeat(
        self, inits: Values, before: Callable[..., Values], after: Callable[..., Values]
    ) -> list[Value]:
        """An `scf.while`. `before` gives the condition, then what `after` or the results get."""
        test = self.region([value.type for value in inits], before, "scf.condition")
        types = [value.type for value in test.entry.ops[-1].operands[1:]]
        return self.emit("scf.while", inits, types, "", [test, self.region(types, after)]).results


def text_of(top: Op) -> str:
    """One op to a line. Each op that has a `sym_name` numbers its values afresh."""
    lines: list[str] = []
    names: dict[Value, str] = {}
    numbers, origins = count(), current_origins()

    def define(value: Value) -> str:
        names[value] = f"%{value.name or next(numbers)}"
        return names[value]

    def show(op: Op, indent: str) -> None:
        nonlocal numbers
        results = f"{', '.join(map(define, op.results))} = " if op.results else ""
        operands = ", ".join([names[value] for value in op.operands])
        properties = f" <{{{op.trivia}}}>" if op.trivia else ""
        line = f'{indent}{results}"{op.kind.name}"({operands}){properties}'
        if origins:
            line = origins.mark(op.span) + line
        if op.regions and "sym_name" in properties:
            numbers = count()
        for at, region in enumerate(op.regions):
            lines.append(f"{indent}}}, {{" if at else line + " ({")
            line = indent + "})"
            for block in region.blocks:
                if block.args:
                    args = ", ".join(f"{define(arg)}: {arg.type.text}" for arg in block.args)
                    lines.append(f"{indent}^bb0({args}):")
                for inner in block.ops:
                    show(inner, indent + "  ")
        if op.attrs:
            line += f" {{{', '.join(f'{key} = {text}' for key, text in op.attrs.items())}}}"
        taken = ", ".join([value.type.text for value in op.operands])
        given = ", ".join([value.type.text for value in op.results])
        lines.append(f"{line} : ({taken}) -> {given if len(op.results) == 1 else f'({given})'}")

    show(top, "")
    return "\n".join(lines) + "\n"
