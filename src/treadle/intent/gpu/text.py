"""A program as text, which reads back as the same program. Every op has the one generic form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.verifier import verify
from treadle.intent.kir.ops import Parameter
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.parser import UNTYPED
from treadle.loom.dialects import OPS
from treadle.loom.text.syntax import LoomParser, LoomPrinter
from treadle.support.source import Source

_ROWS = {kind.name: kind for kind in gpu.ROWS}


class _Printer(LoomPrinter):
    def attribute(self, value: Any) -> str:
        return "none" if value is None else super().attribute(value)

    def op(self, op: Op) -> str:
        text = f"{', '.join(self.names.choose(op.results))} = " if op.results else ""
        text += f"{op.name}({self.values(op.operands)}){self.remainder(op, OPS['scf.yield'])}"
        self.names.bind(op.results)
        return text


class _Parser(LoomParser):
    def attribute(self, bare: Callable[[str], str] = str) -> Any:
        if self.accept("none"):
            return None
        return self.value() if self.peek()[:1] == "%" else super().attribute(bare)

    def op(self) -> Op:
        self.first = first = self.at
        results: list[Value] = []
        while self.peek()[:1] == "%":
            results.append(Value(UNTYPED, self.value_name()))
            self.expect("," if self.peek() == "," else "=")
        kind = _ROWS.get(self.peek()) or self.kind()
        self.at += 1
        op = Op(kind, self.sequence("(", self.value, ")"))
        op.attrs = self.dictionary() if self.peek() == "{" else {}
        op.results = results
        for at, result in enumerate(results):
            self.expect("," if at else ":")
            result.type, result.op = self.type(), op
        while self.peek() == "(":
            op.regions = [*op.regions, region := Region(Block())]
            self.open_signature(region)
            region.entry.args = self.arguments()
            self.region(op, OPS["scf.yield"])
        self.finish(op, first)
        for at, result in enumerate(results):
            self.define(result, first + 2 * at)
        return op


def program_text(program: Op) -> str:
    return _Printer().outermost(program) + "\n"


def parse_program(text: str) -> Op:
    """The verified program of a text."""
    parser = _Parser(Source("<program>", text))
    program = parser.op()
    if parser.peek():
        raise parser.unexpected("the end of the text")
    for name, row in (("parameters", Parameter), ("sites", gpu.Site)):
        program.attrs[name] = tuple(row(*fields) for fields in program.get(name, ()))
    verify(program)
    return program
