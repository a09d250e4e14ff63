"""One inlined copy of a function: what each of its values has become."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.ir.core import Op, Region, Value
from treadle.ir.rewrite import substitute
from treadle.loom.types import Shaped
from treadle.loom.verifier import verify_resolved
from treadle.support.errors import SourceError
from treadle.support.source import Span


class Scope:
    """Maps source values to new ones. A dimension that is one of `numbers` becomes a literal."""

    def __init__(self, owner: Op, numbers: Mapping[Value, int]) -> None:
        self.owner = owner
        self.values: dict[Any, Any] = {}
        self._numbers = numbers
        self._has_dynamic_vectors = False

    def __getitem__(self, attribute: Any) -> Any:
        return substitute(attribute, self.values)

    def bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        self.values.update(zip(old, new, strict=True))
        self._has_dynamic_vectors |= any(map(_is_dynamic_vector, old))

    def define(self, old: Sequence[Value], span: Span | None, op: Op | None = None) -> list[Value]:
        """Copies of values that are defined together."""
        copies = [Value(value.type, value.name, op) for value in old]
        self.bind(old, copies)
        for copy in copies:
            if isinstance(copy.type, Shaped) and copy.type.values():
                copy.type = self._type(copy.type, span)
        return copies

    def copy(self, op: Op, regions: Sequence[Region] = ()) -> Op:
        values = self.values
        new = Op(op.kind, [values[value] for value in op.operands], (), None, regions, op.span)
        new.results = self.define(op.results, op.span, new)
        if op.attrs:
            new.attrs = substitute(op.attrs, values)
        if self._has_dynamic_vectors and any(map(_is_dynamic_vector, (*op.uses(), *op.results))):
            verify_resolved(new)
        return new

    def _type(self, type: Shaped, span: Span | None) -> Shaped:
        shape = [self._numbers.get(size, size) for size in self[type.shape]]
        for written, size in zip(type.shape, shape, strict=True):
            if isinstance(size, Value) and type.form == "vector":
                message = f"the extent {written} of {type} must be a constant by compile time"
                raise SourceError("SHAPE/010", message, span)
            if not isinstance(size, Value) and size < 0:
                raise SourceError("SHAPE/011", f"the extent {written} of {type} is {size}", span)
        return Shaped(type.form, shape, type.element, self[type.layout], type.align)


def _is_dynamic_vector(value: Value) -> bool:
    type = value.type
    return isinstance(type, Shaped) and type.form == "vector" and bool(type.values())
