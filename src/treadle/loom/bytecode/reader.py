"""Bytecode to a verified module. Fields are matched to today's op table by their names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgpack

from treadle.ir.core import Block, Module, Op, Region, Type, Value
from treadle.ir.lexer import Trivia
from treadle.ir.literals import Float, Symbol, Word
from treadle.ir.parser import UNTYPED, Margins
from treadle.ir.table import OpKind
from treadle.loom.bytecode.container import damaged, section
from treadle.loom.bytecode.soundness import check_op, require
from treadle.loom.dialects import OPS
from treadle.loom.text.syntax import ARITIES
from treadle.loom.types import BUFFER, SCALARS, Encoding, Opaque, Predicate, Shaped
from treadle.loom.verifier import verify
from treadle.support.errors import Error
from treadle.support.source import Source, Span

# An op's row, its attributes' names, and its stored operands' names if the row's are others.
_Form = tuple[OpKind, tuple[str, ...], tuple[str, ...] | None]
_PLAIN = {type(None), bool, int, float, str, bytes}


def offered_names(data: bytes, path: str) -> set[str]:
    """The symbols that a file defines and the families that it provides for, from its index."""
    with _distrusting(path):
        return set(msgpack.unpackb(section(data, path, 0)))


def from_bytecode(data: bytes, path: str) -> Module:
    """`path` names the bytecode in messages. Each op's span is in its author's file."""
    with _distrusting(path):
        body = msgpack.unpackb(section(data, path, 1), use_list=False)
        sources = [Source(*map(_text, source)) for source in body["sources"]]
        reader = _Reader([_form(path, *form) for form in body["forms"]])
        aliases = tuple((_trivia(t), name, reader.item(item)) for t, name, item in body["aliases"])
        module = Module([reader.symbol(sources, *record) for record in body["symbols"]])
        module.source = Source(path, "")
        module.trivia = Margins(_trivia(body["header"]), _trivia(body["end"]), aliases)
        verify(module)
    return module


@contextmanager
def _distrusting(path: str) -> Iterator[None]:
    """A right checksum does not show that Treadle wrote the file."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise damaged(path, "its contents do not follow the format") from error


def _form(path: str, name: str, operands: tuple[str, ...], attributes: tuple[str, ...]) -> _Form:
    kind = OPS.find(name)
    if kind is None or kind.format is None:
        raise Error(f"{path}: error: this Treadle has no op {name!r}; a later one may have it")
    present = tuple(name + "..." * isinstance(at, slice) for name, at in kind.positions.items())
    return kind, attributes, None if operands == present else operands


def _trivia(record: Any) -> Trivia | None:
    if record is None:
        return None
    trivia = Trivia(*record)
    require(type(trivia.blank) is bool and all(line.startswith("//") for line in trivia.comments))
    return trivia


def _text(record: Any) -> str:
    require(type(record) is str)
    return str(record)


class _Reader:
    def __init__(self, forms: list[_Form]) -> None:
        self.forms = forms
        self.values: list[Value] = []
        self.blocks: dict[int, Block] = {}
        self.shapes: set[tuple[Any, ...]] = set()  # Of the ops that were checked.
        self.filled: set[int] = set()
        self.source: Source | None = None
        self.origin = 0

    def symbol(self, sources: list[Source], place: Any, values: Any, types: Any, op: Any) -> Op:
        self.source, self.origin = (sources[place[0]], place[1]) if place else (None, 0)
        self.values = [Value(UNTYPED, name if name is None else _text(name)) for name, _ in values]
        self.blocks, self.filled = {}, set()
        types = [self.item(type) for type in types]
        require(all(isinstance(type, Type) for type in types))
        for value, record in zip(self.values, values, strict=True):
            value.type = types[record[1]]
        return self.ops([op])[0]

    def ops(self, records: Any) -> list[Op]:
        forms, source, origin = self.forms, self.source, self.origin
        value, item, new = self.values.__getitem__, self.item, object.__new__
        ops = []
        for form, start, length, trivia, results, operands, attributes, regions in records:
            op = new(Op)  # This loop is most of the time, and `Op()` would make results to drop.
            op.kind, names, moved = forms[form]
            op.operands = [*map(value, operands)]
            op.results = [*map(value, results)]
            for result in op.results:
                result.op = op
            op.attrs = dict(zip(names, map(item, attributes), strict=True)) if names else {}
            op.regions = [Region(*map(self.block, each)) for each in regions] if regions else ()
            op.trivia = None if trivia is None else _trivia(trivia)
            if start is None or source is None:
                op.span = None
            else:
                start += origin
                end = start + length
                require(type(end) is int and 0 <= start <= end <= len(source.text))
                op.span = tuple.__new__(Span, (source, start, end))
            if moved is not None:
                _rearrange(op, moved)
            shape = form, len(operands), len(results), len(regions), attributes
            if regions or shape not in self.shapes:
                self.shapes.add(shape)
                check_op(op)
            ops.append(op)
        return ops

    def block(self, record: Any) -> Block:
        number, label, before, after, args, ops = record
        block = self.blocks.setdefault(number, Block())
        require(number not in self.filled)
        self.filled.add(number)
        block.label = label if label is None else _text(label)
        block.args = [self.values[arg] for arg in args]
        block.ops = self.ops(ops)
        if before or after:
            block.trivia = Margins(_trivia(before), _trivia(after))
        return block

    def item(self, record: Any) -> Any:
        if type(record) is not tuple:
            require(type(record) in _PLAIN)
            return record
        match record:
            case "value", number:
                return self.values[number]
            case "list", items:
                return tuple(map(self.item, items))
            case "scalar", name:
                return SCALARS[name]
            case "shaped", form, shape, element, layout, align:
                sizes = [*map(self.item, shape)]
                require(all(isinstance(size, int | Value) for size in sizes))
                return Shaped(form, sizes, SCALARS[element], self.item(layout), align)
            case "opaque", text:
                return BUFFER if text == BUFFER.text else Opaque(_text(text))
            case "predicate", name, arguments:
                bounds = tuple(map(self.item, arguments))
                require(all(isinstance(bound, int | float | Value) for bound in bounds))
                require(ARITIES[name] == len(bounds))
                return Predicate(name, bounds)
            case "float", number, text:
                spelled = Float(number)
                spelled.text = _text(text)
                return spelled
            case "dict", entries:
                return {_text(key): self.item(value) for key, value in entries}
            case "encoding", family, entries:
                return Encoding(
                    _text(family), tuple((_text(key), self.item(value)) for key, value in entries)
                )
            case "word", text:
                return Word(_text(text))
            case "symbol", text:
                return Symbol(_text(text))
            case "block", number:
                return self.blocks.setdefault(number, Block())
        raise ValueError(record)


def _rearrange(op: Op, stored: tuple[str, ...]) -> None:
    """Place the fields of an op that was stored with other operands than its row has now."""
    fields = dict(op.attrs)
    for at, name in enumerate(stored):
        rest = name.endswith("...")
        fields[name.removesuffix("...")] = tuple(op.operands[at:]) if rest else op.operands[at]
    placed = op.kind.create(**fields)
    op.operands, op.attrs = placed.operands, placed.attrs
