"""Ops to canonical text. A subclass adds the types.

An op that its row's format cannot show in full prints in the generic form,
`"name"(operands) {attributes} : types` and then its regions, which is not read back. So equal
texts mean equal programs, whoever built them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from treadle.ir.core import Block, Module, Op, Region, Type, Value
from treadle.ir.formats import Notation
from treadle.ir.lexer import Trivia
from treadle.ir.literals import Symbol, Word, float_text, string_text
from treadle.ir.names import Names
from treadle.ir.table import OpKind
from treadle.support.origins import current_origins


class Printer:
    notation: ClassVar[Notation]

    def __init__(self) -> None:
        self.names = Names()
        self.labels: dict[Block, str] = {}
        self.aliases: dict[Any, str] = {}
        self.indent = ""
        self.signature: Region | None = None  # A region whose scope is open before its `{`.
        self.origins = current_origins()

    def type(self, type: Any) -> str:
        return str(type)

    def module(self, module: Module) -> str:
        header, end, aliases = module.trivia or (None, None, ())
        start = []
        for trivia, name, value in aliases:
            known, self.aliases = self.aliases, {}
            start += [*trivia.comments, f"#{name} = {self.attribute(value)}"]
            self.aliases = {value: name} | known
        parts = [self.outermost(op) for op in module.ops]
        if start:
            parts[:1] = ["\n".join(start + parts[:1])]
        if header:
            parts.insert(0, "\n".join(header.comments))
        if end and end.comments:
            parts.append("\n".join(end.comments))
        return "\n\n".join(parts) + "\n" if parts else ""

    def outermost(self, op: Op) -> str:
        """An op and its comments, with names chosen afresh."""
        for unique in (False, True):
            self.names, self.labels = Names(unique), {}
            text = self.op(op)
            if not self.names.ambiguous:
                break
        return "\n".join((*op.trivia.comments, text)) if op.trivia else text

    def op(self, op: Op) -> str:
        kind, results = op.kind, op.results
        format = None if kind.format is None else self.notation[kind]
        if format is not None and (op.attrs or format.required):
            if not format.required <= op.attrs.keys() <= format.fields:
                format = None
            elif "symbol" in op.attrs:
                results = []  # The symbol stands for them.
        start = f"{', '.join(self.names.choose(results))} = " if results else ""
        if format is None:
            text = start + self._generic(op)
        else:
            text = start + kind.name
            for literal, piece in format.pieces:
                text += literal + piece(self, op)
            text += format.ending
        if self.signature is not None:
            self.close_signature()
        if results:
            self.names.bind(results)
        return text

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join([self.names[value] for value in values])

    def types(self, values: Iterable[Value]) -> str:
        return ", ".join([self.type(value.type) for value in values])

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join([f"{self.names[value]}: {self.type(value.type)}" for value in values])

    def arguments(self, values: Sequence[Value]) -> str:
        """Define values in the present scope, and list them with their types."""
        self.names.choose(values)
        self.names.bind(values)
        return f"({self.typed(values)})"

    def open_signature(self, region: Region) -> None:
        self.close_signature()
        self.signature = region
        self.names.open()

    def close_signature(self) -> None:
        if self.signature is not None:
            self.signature = None
            self.names.close()

    def region(
        self, region: Region, terminator: OpKind | None = None, statement: Any = None
    ) -> str:
        """`{ ... }`, leaving out the given terminator where it says nothing."""
        if self.signature is not region:
            self.open_signature(region)
        self.signature = None
        outer = self.indent
        self.indent = indent = outer + "  "
        self._label_blocks(region)
        statement = statement or self.op
        lines = ["{"]
        for block in region.blocks:
            before, after, _ = block.trivia or (None, None, ())
            shown = block is region.entry and all(arg in self.names for arg in block.args)
            arguments = self.arguments(block.args)
            if block.label is not None or not shown:
                lines += _above(before, outer)
                lines.append(
                    f"{outer}{self.label(block)}{'' if shown or not block.args else arguments}:"
                )
            for op in block.ops:
                if op.kind is terminator and op is block.ops[-1] and not (op.operands or op.attrs):
                    if op.trivia and op.trivia.comments:
                        after = op.trivia._replace(
                            comments=op.trivia.comments + (after.comments if after else ())
                        )
                    break
                if op.trivia:
                    lines += _above(op.trivia, indent)
                mark = self.origins.mark(op.span) if self.origins else ""
                lines.append(mark + indent + statement(op))
            if after and after.comments:
                lines += _above(after, indent)
        self.names.close()
        self.indent = outer
        lines.append(outer + "}")
        return "\n".join(lines)

    def label(self, block: Block) -> str:
        return self.labels.setdefault(block, f"^{block.label or f'bb{len(self.labels)}'}")

    def attribute(self, value: Any) -> str:
        match value:
            case Value():
                return self.names[value]
            case bool():
                return "true" if value else "false"
            case float():
                return float_text(value)
            case Word():
                return value
            case Symbol():
                return f"@{value}"
            case str():
                return string_text(value)
            case bytes():
                return f'bytes("{value.hex()}")'
            case tuple() | list():
                return f"[{', '.join([self.attribute(item) for item in value])}]"
            case dict():
                return f"{{{self.entries(sorted(value.items()))}}}"
            case Type():
                return self.type(value)
            case Block():
                return self.label(value)
        return str(value)

    def entries(self, items: Iterable[tuple[str, Any]], equals: str = " = ") -> str:
        return ", ".join([f"{key}{equals}{self.attribute(value)}" for key, value in items])

    def _label_blocks(self, region: Region) -> None:
        taken = set()
        for at, block in enumerate(region.blocks):
            label = block.label or f"bb{at}"
            while label in taken:
                label += f"_{at}"
            taken.add(label)
            self.labels[block] = f"^{label}"

    def _generic(self, op: Op) -> str:
        return f'"{op.name}"({self.values(op.operands)}){self.remainder(op)}'

    def remainder(self, op: Op, implied: OpKind | None = None) -> str:
        """The attributes, result types and regions of an op that has no format."""
        text = ""
        if op.attrs:
            text += f" {self.attribute(op.attrs)}"
        if op.results:
            text += f" : {self.types(op.results)}"
        for region in op.regions:
            self.open_signature(region)
            text += f" {self.arguments(region.entry.args)} {self.region(region, implied)}"
        return text


def _above(trivia: Trivia | None, indent: str) -> list[str]:
    if trivia is None:
        return []
    return [""] * trivia.blank + [indent + comment for comment in trivia.comments]
