"""A module to bytecode. Ops, fields and kinds of item go by name, never by a number of ours.

Of each source it stores only the text of the module's own ops, so what a link has left out, such as
a check, is not in the file.
"""

from __future__ import annotations

import os
from typing import Any

import msgpack

from treadle.ir.core import Block, Module, Op, Type, Value
from treadle.ir.literals import Float, Symbol, Word
from treadle.loom.bytecode.container import seal
from treadle.loom.references import offered_by
from treadle.loom.types import Encoding, Opaque, Predicate, Scalar, Shaped
from treadle.support.source import Source, Span


def to_bytecode(module: Module) -> bytes:
    """The same module always gives the same bytes."""
    sources, places = _excerpts([op.span for op in module.ops if op.span])
    forms: dict[tuple[Any, ...], int] = {}
    header, end, aliases = module.trivia or (None, None, ())
    item = _Writer(forms).item
    body = {
        "sources": sources,
        "symbols": [_Writer(forms).symbol(op, places) for op in module.ops],
        "forms": list(forms),
        "header": header,
        "end": end,
        "aliases": [(trivia, name, item(value)) for trivia, name, value in aliases],
    }
    index = sorted({name for op in module.ops for name in offered_by(op)})
    return seal(msgpack.packb(index), msgpack.packb(body))


def _excerpts(spans: list[Span]) -> tuple[list[tuple[str, str]], dict[Span, tuple[int, int]]]:
    """Sources with all but these spans cut out, and each span's source and start among them.

    Line ends and indents stand in for what is cut, so lines and columns stay as they were.
    """
    grouped: dict[Source, set[Span]] = {}
    for span in spans:
        grouped.setdefault(span.source, set()).add(span)
    sources: list[tuple[str, str]] = []
    places = {}
    for source, kept in grouped.items():
        pieces, read, written = [], 0, 0
        for span in sorted(kept, key=lambda span: span.start):
            cut = source.text[read : span.start]
            gap = "\n" * cut.count("\n") + " " * len(cut.rpartition("\n")[2])
            pieces += [gap, source.text[span.start : span.end]]
            places[span] = len(sources), written + len(gap)
            read, written = span.end, written + len(gap) + span.end - span.start
        sources.append((os.fsencode(source.path).decode(errors="replace"), "".join(pieces)))
    return sources, places


class _Writer:
    """Writes one symbol, and numbers its values and blocks as it meets them."""

    def __init__(self, forms: dict[tuple[Any, ...], int]) -> None:
        self.forms = forms
        self.values: dict[Value, int] = {}
        self.blocks: dict[Block, int] = {}
        self.span: Span | None = None

    def symbol(self, op: Op, places: dict[Span, tuple[int, int]]) -> list[Any]:
        self.span = op.span
        record = self.op(op)
        types: dict[Any, int] = {}
        values: list[Any] = []
        while pending := list(self.values)[len(values) :]:  # A type may name one not yet met.
            for value in pending:
                self.numbers(value.type.values())
                values.append((value.name, types.setdefault(self.item(value.type), len(types))))
        return [op.span and places[op.span], values, list(types), record]

    def numbers(self, values: Any) -> list[int]:
        known = self.values
        return [known.setdefault(value, len(known)) for value in values]

    def op(self, op: Op) -> list[Any]:
        positions = op.kind.positions.items()
        operands = tuple(name + "..." * isinstance(at, slice) for name, at in positions)
        form = self.forms.setdefault((op.name, operands, tuple(op.attrs)), len(self.forms))
        span, whole = op.span, self.span
        start = length = None
        if span and whole and span.source is whole.source and whole.start <= span.start < whole.end:
            start, length = span.start - whole.start, span.end - span.start
        return [
            form,
            start,
            length,
            op.trivia,
            self.numbers(op.results),
            self.numbers(op.operands),
            [self.item(attribute) for attribute in op.attrs.values()],
            [[self.block(block) for block in region.blocks] for region in op.regions],
        ]

    def block(self, block: Block) -> list[Any]:
        before, after, _ = block.trivia or (None, None, ())
        number = self.blocks.setdefault(block, len(self.blocks))
        args = self.numbers(block.args)
        return [number, block.label, before, after, args, [self.op(op) for op in block.ops]]

    def item(self, item: Any) -> Any:
        """An attribute or a type, as plain data or as a tuple that starts with its kind."""
        match item:
            case Value():
                return "value", *self.numbers([item])
            case Type():
                return self.type(item)
            case Float():
                return "float", float(item), item.text
            case Word():
                return "word", str(item)
            case Symbol():
                return "symbol", str(item)
            case None | int() | float() | str() | bytes():
                return item
            case Encoding():
                return "encoding", item.family, self.entries(item.parameters)
            case Predicate():
                return "predicate", item.name, tuple(map(self.item, item.arguments))
            case tuple():
                return "list", tuple(map(self.item, item))
            case dict():
                return "dict", self.entries(item.items())
            case Block():
                return "block", self.blocks.setdefault(item, len(self.blocks))
        raise TypeError(f"bytecode has no form for {item!r}")

    def entries(self, entries: Any) -> tuple[Any, ...]:
        return tuple((key, self.item(value)) for key, value in entries)

    def type(self, type: Type) -> tuple[Any, ...]:
        match type:
            case Scalar():
                return "scalar", type.name
            case Opaque():
                return "opaque", type.text
            case Shaped():
                shape, layout = tuple(map(self.item, type.shape)), self.item(type.layout)
                return "shaped", type.form, shape, type.element.name, layout, type.align
        raise TypeError(f"bytecode has no form for {type!r}")
