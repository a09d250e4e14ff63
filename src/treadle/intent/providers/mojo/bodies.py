"""The body of one Mojo function in the making: `codegen`'s builder, with structured control."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from treadle.codegen.builder import Function, Lanes, Loop, Unit
from treadle.intent.providers.mojo.layout import (
    ATOM,
    Assign,
    Declare,
    Define,
    Line,
    Statement,
    lay_out,
)
from treadle.intent.providers.mojo.values import Expression, constant_text, dtype, room

_Expressions = Sequence[Expression]


def identifier(symbol: str) -> str:
    return re.sub(r"\W", "_", symbol)


def bare(value: Lanes) -> Lanes:
    return cast(Expression, value).bare()


class Body(Function):
    """`block` is the list that statements go into. `unit.parts` gets each finished function."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.block: list[Statement] = []
        self._outermost = self.block
        self._frame: list[Statement] = []

    def finish(self, header: str) -> None:
        self.unit.parts.append("\n".join([header, *lay_out(self._frame + self._outermost)]))

    def named(self, name: str, element: str, length: int = 1) -> Lanes:
        return Expression(self, name, element, length)

    def constant(self, element: str, length: int, value: int | float) -> Lanes:
        return Expression(self, constant_text(element, length, value), element, length, value)

    def express(
        self,
        element: str,
        length: int,
        template: str,
        *operands: Lanes,
        level: int = ATOM,
        movable: bool = True,
    ) -> Lanes:
        value = Expression(self, "", element, length)
        value.template, value.operands, value.level = template, cast(_Expressions, operands), level
        self.block.append(Define(value, movable))
        return value

    def line(self, template: str, *operands: Lanes) -> None:
        self.block.append(Line(template, cast(_Expressions, operands)))

    def effect(self, element: str, template: str, *operands: Lanes) -> Lanes:
        """A scalar that is computed even if nothing uses it."""
        value = self.named("", element)
        self.line("var {} = " + template, value, *operands)
        return value

    def variable(self, init: Lanes, prefix: str = "c") -> Lanes:
        variable = Expression(self, "", init.element, init.length)
        variable.prefix = prefix
        self.line("var {} = {}", variable, init)
        return variable

    def unset(self, models: Sequence[Lanes]) -> list[Lanes]:
        """Variables of the same types, which have no value yet."""
        variables = [Expression(self, "", model.element, model.length) for model in models]
        self.block += map(Declare, variables)
        return [*variables]

    def assign(
        self, variables: Sequence[Lanes], values: Sequence[Lanes], again: bool = True
    ) -> None:
        """`again` says that a loop may read them on its next trip."""
        self.block.append(Assign(cast(_Expressions, variables), cast(_Expressions, values), again))

    def open(self, template: str, *operands: Lanes) -> list[Statement]:
        """Adds a statement that ends in a colon, and gives its empty body."""
        body: list[Statement] = []
        self.block.append(Line(template, cast(_Expressions, operands), body))
        return body

    @contextmanager
    def inside(self, block: list[Statement]) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer

    def load(self, element: str, length: int, buffer: Lanes, offset: Lanes) -> Lanes:
        template = f"load[{dtype(element)}{f', {length}' * (length > 1)}]({{}}, {{}})"
        return self.express(element, length, template, buffer, bare(offset), movable=False)

    def call(self, element: str, length: int, callee: str, *arguments: Lanes | str) -> Lanes:
        """An intrinsic of LLVM's. An argument that is text is a flag, such as `i1 true`."""
        listed = ", ".join(x[3:].title() if isinstance(x, str) else "{}" for x in arguments)
        type = self.named("", element, length).type
        template = f'llvm_intrinsic["{callee}", {type}, has_side_effect=False]({listed})'
        values = [x for x in arguments if isinstance(x, Lanes)]
        return self.express(element, length, template, *values)

    def routine(
        self, name: str, body: Callable[..., Lanes], arguments: Sequence[Lanes], attributes: str
    ) -> Lanes:
        first, results = arguments[0], self.unit.results
        symbol = f"{identifier(name)}_{dtype(first.element)}" + f"x{first.length}" * (
            first.length > 1
        )
        if symbol not in results:
            inner = Body(self.unit)
            parameters = [
                inner.named(name, x.element, x.length)
                for name, x in zip("xyz", arguments, strict=False)
            ]
            result = results[symbol] = body(*parameters)
            inner.line("return {}", result)
            decorator = "@no_inline" if "noinline" in attributes else "@always_inline"
            inner.finish(f"{decorator}\n{heading(symbol, parameters, f' -> {result.type}')}")
        template = f"{symbol}({', '.join(['{}'] * len(arguments))})"
        return self.express(results[symbol].element, results[symbol].length, template, *arguments)

    def alloca(self, size: int, alignment: int) -> Lanes:
        with self.inside(self._frame):
            template = f"stack_allocation[{size}, UInt8, alignment={alignment}]()"
            return self.express("ptr", 1, template, movable=False)

    def data(self, contents: bytes) -> Lanes:
        """Mojo has no arrays of constants at fixed addresses, so this one is on the stack."""
        size = room(len(contents))
        table, padded = self.alloca(size, 64), contents.ljust(size, b"\0")
        listed = ", ".join(map(hex, memoryview(padded).cast("Q")))
        self.line(f"store(SIMD[DType.uint64, {size // 8}]({listed}), {{}}, 0)", table)
        return table

    def choose(
        self,
        condition: Lanes,
        then: Callable[[], Sequence[Lanes]],
        otherwise: Callable[[], Sequence[Lanes]],
        likely: bool | None = None,
    ) -> list[Lanes]:
        arms: list[list[Statement]] = [[], []]
        ends = []
        for block, arm in zip(arms, (then, otherwise), strict=True):
            with self.inside(block):
                ends.append(arm())
        results = self.unset(ends[0])
        test = "{}" if likely is None else "likely({})" if likely else "unlikely({})"
        bodies = self.open(f"if {test}:", condition), self.open("else:")
        for body, block, values in zip(bodies, arms, ends, strict=True):
            body += block
            with self.inside(body):
                self.assign(results, values, again=False)
        return results

    def loop(self, inits: Sequence[Lanes]) -> Loop:
        return _Loop(self, inits)


class _Loop(Loop):
    """What the last trip hands on lives in the variables, since Mojo's names end with the body."""

    function: Body

    def __init__(self, function: Body, inits: Sequence[Lanes]) -> None:
        self.function = function
        self.values = [function.variable(init) for init in inits]
        self._outer, function.block = function.block, function.open("while True:")

    def repeat_if(self, condition: Lanes, values: Sequence[Lanes], hint: str = "") -> None:
        function = self.function
        again = function.variable(condition, "m")
        function.assign(self.values, values)
        with function.inside(function.open("if not {}:", again)):
            function.line("break")
        function.block = self._outer


def heading(symbol: str, parameters: Sequence[Lanes], ending: str = "") -> str:
    listed = [f"{value.text}: {value.type}" for value in parameters]
    text = f"def {symbol}({', '.join(listed)}){ending}:"
    if len(text) <= 100:
        return text
    return "\n".join([f"def {symbol}(", *(f"    {each}," for each in listed), f"){ending}:"])
