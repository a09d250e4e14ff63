"""Loom's types, and the attribute values that are not plain Python data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from treadle.ir.core import Type, Value


class Scalar(Type):
    """A number type. There is one instance of each, so compare with `is`.

    `family` is `int`, `float` or `address` (`index` and `offset`). `bytes` is its size in memory.
    """

    __slots__ = ("bits", "bytes", "family", "name")

    def __init__(self, name: str, family: str, bits: int) -> None:
        self.name = name
        self.family = family
        self.bits = bits
        self.bytes = (bits + 7) // 8

    def __repr__(self) -> str:
        return self.name


INDEX, OFFSET = Scalar("index", "address", 64), Scalar("offset", "address", 64)
I1, I8, I16, I32, I64 = (Scalar(f"i{bits}", "int", bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = (Scalar(f"f{bits}", "float", bits) for bits in (16, 32, 64))
BF16 = Scalar("bf16", "float", 16)
F8E4M3, F8E5M2 = Scalar("f8E4M3", "float", 8), Scalar("f8E5M2", "float", 8)
SCALARS = {
    type.name: type
    for type in (INDEX, OFFSET, I1, I8, I16, I32, I64, F16, BF16, F32, F64, F8E4M3, F8E5M2)
}
INTEGERS = {type.bits: type for type in (I1, I8, I16, I32, I64)}


class Encoding(NamedTuple):
    """`#family<key=value, ...>`, with its parameters sorted by key."""

    family: str
    parameters: tuple[tuple[str, Any], ...] = ()


class Predicate(NamedTuple):
    """One entry of a `where` or `assume` list, such as `range(%n, 1, 512)`."""

    name: str
    arguments: tuple[Value | int, ...]


class Shaped(Type):
    """A `vector`, `view`, `tensor` or `tile`. A dimension is a number or an SSA value."""

    __slots__ = ("align", "element", "form", "layout", "shape")

    def __init__(
        self,
        form: str,
        shape: Sequence[int | Value],
        element: Scalar,
        layout: Value | Encoding | None = None,
        align: int | None = None,
    ) -> None:
        self.form = form
        self.shape: tuple[Any, ...] = tuple(shape)
        self.element = element
        self.layout = layout
        self.align = align

    def values(self) -> Sequence[Value]:
        return [item for item in (*self.shape, self.layout) if isinstance(item, Value)]

    def substitute(self, mapping: Mapping[Any, Any]) -> Type:
        if not self.values():
            return self
        shape = [
            mapping.get(item, item) if isinstance(item, Value) else item for item in self.shape
        ]
        layout = mapping.get(self.layout, self.layout)
        return Shaped(self.form, shape, self.element, layout, self.align)

    def _key(self) -> tuple[Any, ...]:
        return self.form, self.shape, self.element, self.layout, self.align

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Shaped) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash((self.shape, self.element))

    def __repr__(self) -> str:
        sizes = "".join(f"[{n}]x" if isinstance(n, Value) else f"{n}x" for n in self.shape)
        layout = "" if self.layout is None else f", {self.layout}"
        align = "" if self.align is None else f", align({self.align})"
        return f"{self.form}<{sizes}{self.element}{layout}{align}>"


class Opaque(Type):
    """A type that is known by its spelling alone, such as `buffer` or `encoding<layout>`."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


BUFFER = Opaque("buffer")


def vector(length: int, element: Scalar) -> Shaped:
    return Shaped("vector", (length,), element)


def element_of(type: Any) -> Scalar:
    """The element type of a shaped type; a scalar type is its own."""
    element: Scalar = type.element if isinstance(type, Shaped) else type
    return element


def length_of(type: Type) -> int:
    """The number of elements of a static shaped type; 1 for a scalar."""
    length: int = prod(type.shape) if isinstance(type, Shaped) else 1
    return length


def with_element(type: Type, element: Scalar) -> Scalar | Shaped:
    """The scalar or vector type of the same shape with another element type."""
    return Shaped(type.form, type.shape, element) if isinstance(type, Shaped) else element
