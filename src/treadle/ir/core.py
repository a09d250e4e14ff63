"""Values, ops, blocks and regions: the one data structure of every dialect.

There are no use lists. A pass reads one tree and builds another (see `rewrite`), and an analysis
that needs users collects them with `Op.uses`. A value named in an attribute or inside a type is a
use like any operand.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle.support.source import Source, Span

if TYPE_CHECKING:
    from treadle.ir.table import OpKind

_PLAIN = frozenset({int, float, bool, str, type(None)})  # Attributes that can name no value.


class Type:
    """The base of all types. Dialects own the subclasses; `str` gives the text form."""

    __slots__ = ()

    def values(self) -> Sequence[Value]:
        """The SSA values that this type names."""
        return ()

    def substitute(self, mapping: Mapping[Any, Any]) -> Type:
        """This type with each value that it names replaced by its entry in `mapping`, if any."""
        return self


class Value:
    """An SSA value. `op` defines it, or is None for a block argument. `name` has no `%`."""

    __slots__ = ("name", "op", "type")

    def __init__(self, type: Type, name: str | None = None, op: Op | None = None) -> None:
        self.type: Any = type  # Each dialect's verifier settles which subclass this is.
        self.name = name
        self.op = op

    def __repr__(self) -> str:
        return f"%{self.name or format(id(self), 'x')}"


class Op:
    """One operation. `op[field]` reads an operand or an attribute by the name in its row.

    An attribute is a number, string, bytes, type, value or block, or a tuple or dict of those.
    `trivia` holds what only the text has, such as comments, and belongs to the parser and printer.
    """

    __slots__ = ("attrs", "kind", "operands", "regions", "results", "span", "trivia")

    def __init__(
        self,
        kind: OpKind,
        operands: Sequence[Value] = (),
        types: Sequence[Type] = (),
        attrs: dict[str, Any] | None = None,
        regions: Sequence[Region] = (),
        span: Span | None = None,
    ) -> None:
        self.kind = kind
        self.operands = list(operands)
        self.results = [Value(type, None, self) for type in types]
        self.attrs = {} if attrs is None else attrs
        self.regions = regions
        self.span = span
        self.trivia: Any = None

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def result(self) -> Value:
        return self.results[0]

    def __getitem__(self, field: str) -> Any:
        position = self.kind.positions.get(field)
        return self.attrs[field] if position is None else self.operands[position]

    def get(self, field: str, default: Any = None) -> Any:
        """Like `op[field]`, for a field that may be absent."""
        position = self.kind.positions.get(field)
        return self.attrs.get(field, default) if position is None else self.operands[position]

    def uses(self) -> list[Value]:
        """Every value that this op itself names. Ops in its regions are not searched."""
        found = list(self.operands)
        for attribute in self.attrs.values():
            if attribute.__class__ not in _PLAIN:
                _collect(attribute, found)
        for result in self.results:
            found += result.type.values()
        for region in self.regions:
            for block in region.blocks:
                for arg in block.args:
                    found += arg.type.values()
        return found

    def walk(self) -> Iterator[Op]:
        """This op, then every op nested in it, in source order."""
        pending = [self]
        while pending:
            op = pending.pop()
            yield op
            for region in reversed(op.regions):
                for block in reversed(region.blocks):
                    pending += reversed(block.ops)

    def __repr__(self) -> str:
        return f"<{self.name} at {self.span}>"


class Block:
    """Arguments and a list of ops, the last of which may be a terminator."""

    __slots__ = ("args", "label", "ops", "trivia")

    def __init__(
        self, args: Sequence[Value] = (), ops: Sequence[Op] = (), label: str | None = None
    ) -> None:
        self.args = list(args)
        self.ops = list(ops)
        self.label = label
        self.trivia: Any = None

    def successors(self) -> list[Block]:
        """The blocks that the terminator's attributes name."""
        attributes = self.ops[-1].attrs.values() if self.ops else ()
        return [item for item in attributes if isinstance(item, Block)]


class Region:
    """A control-flow graph. The first block is its entry."""

    __slots__ = ("blocks",)

    def __init__(self, *blocks: Block) -> None:
        self.blocks = list(blocks)

    @property
    def entry(self) -> Block:
        return self.blocks[0]


class Module:
    """A flat list of top-level ops. One that defines a symbol has the attribute `symbol`."""

    __slots__ = ("ops", "source", "trivia")

    def __init__(self, ops: Sequence[Op] = (), source: Source | None = None) -> None:
        self.ops = list(ops)
        self.source = source
        self.trivia: Any = None

    def symbols(self) -> dict[str, Op]:
        return {op.attrs["symbol"]: op for op in self.ops if "symbol" in op.attrs}


def _collect(attribute: Any, found: list[Value]) -> None:
    if isinstance(attribute, Value):
        found.append(attribute)
    elif isinstance(attribute, Type):
        found += attribute.values()
    elif isinstance(attribute, tuple | dict):
        for item in attribute.values() if isinstance(attribute, dict) else attribute:
            if item.__class__ not in _PLAIN:
                _collect(item, found)
