"""What an expression in a kernel stands for. Anything else is a Python value, known already.

A Python number is a literal: it has no dtype until it meets one. Tuples and records are trees,
whose leaves KIR sees one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle.intent.frontend.mistakes import ARGUMENT, SHAPE, mistake
from treadle.ir.core import Value
from treadle.language.dtypes import DTYPES, DType
from treadle.loom import types
from treadle.loom.types import Scalar, Shaped
from treadle.support.source import Span

Extent = int | Value
Shape = tuple[Extent, ...]

ELEMENTS: dict[DType, Scalar] = {
    dtype: types.SCALARS.get(name) or types.INTEGERS[dtype.bits] for name, dtype in DTYPES.items()
} | {DTYPES["f8e4m3fn"]: types.F8E4M3, DTYPES["f8e5m2"]: types.F8E5M2}

_SIGNS = {"addi": " + ", "subi": " - ", "muli": " * ", "remsi": " % "}
_SIGNS |= dict.fromkeys(("divsi", "floordivsi"), " // ")


def shape_of(value: Value) -> Shape:
    return value.type.shape if isinstance(value.type, Shaped) else ()


def tensor_type(shape: Sequence[Extent], element: Scalar) -> Scalar | Shaped:
    return Shaped("tensor", shape, element) if shape else element


@dataclass(frozen=True, slots=True)
class Typed:
    """A scalar or a tensor. KIR's integers have no sign, so the dtype goes beside the value.

    One that only chooses among literals has them as its `options`. Like them, it takes the dtype
    that it meets.
    """

    value: Value
    dtype: DType
    options: tuple[float, ...] = field(default=(), compare=False)

    @property
    def shape(self) -> Shape:
        return shape_of(self.value)


@dataclass(frozen=True, slots=True)
class Memory:
    """An array parameter or a buffer."""

    value: Value
    dtype: DType
    writable: bool = True

    @property
    def shape(self) -> Shape:
        return shape_of(self.value)


@dataclass(frozen=True, slots=True)
class Domain:
    """`extent` coordinates. One that is a ragged group may have a `mapping` for `I.members`."""

    start: Value
    stop: Value
    step: Value
    extent: Extent
    mapping: Typed | Memory | None = None


@dataclass(frozen=True, slots=True)
class Parallel:
    domains: Any  # A domain, or a tuple of them.


@dataclass(frozen=True, slots=True)
class Enumerated:
    domain: Domain
    first: Value


@dataclass(frozen=True, slots=True)
class Reversed:
    domain: Domain


@dataclass(frozen=True, slots=True)
class Ragged:
    outer: Domain
    members: Domain
    offsets: Typed | Memory
    mapping: Typed | Memory | None


@dataclass(frozen=True, slots=True)
class Record:
    fields: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Unset:
    """What a name holds where it cannot be used. `reason` follows the name in the message."""

    reason: str
    span: Span | None = None


@dataclass(frozen=True, slots=True)
class Callback:
    """A helper that an intrinsic was given as `role`. `most` is its number of parameters."""

    role: str
    call: Callable[..., Any]
    most: int | None


RUN_TIME = (Typed, Memory, Domain, Parallel, Enumerated, Reversed, Ragged, Record)


def is_literal(item: Any) -> bool:
    return type(item) in (bool, int, float)


def is_number(item: Any) -> bool:
    """Whether it is a literal, a scalar or a tensor. An `I.In` view is good for nothing else."""
    if isinstance(item, Memory):
        return not item.writable
    return isinstance(item, Typed) or is_literal(item)


def options_of(*items: Any) -> tuple[float, ...]:
    """The literals that a choice among these items may be, or none if it may be anything else."""
    found = [(x,) if type(x) in (int, float) else getattr(x, "options", ()) for x in items]
    return tuple(dict.fromkeys(x for options in found for x in options)) if all(found) else ()


def known(value: Value) -> Any:
    """The number that a scalar is, if it is a constant."""
    return value.op.attrs.get("value") if value.op and not value.op.operands else None


def static(item: Any) -> Any:
    """The item, with the integers and bools in it whose values are known as Python's."""
    if type(item) is tuple:
        return tuple(map(static, item))
    if not isinstance(item, Typed) or (number := known(item.value)) is None:
        return item
    if item.dtype.family == "float":
        return item
    if item.dtype.family == "bool":
        return bool(number)
    return number % (1 << item.dtype.bits) if item.dtype.family == "unsigned" else number


def unrolled(item: Any) -> Any:
    """A domain that is known at compile time as its coordinates, and any other item as it is."""
    d = item.domain if isinstance(item, Enumerated | Reversed) else item
    if not isinstance(d, Domain) or None in (bounds := [*map(known, (d.start, d.stop, d.step))]):
        return item
    points = range(*bounds)
    if isinstance(item, Enumerated):
        return item if known(item.first) is None else tuple(enumerate(points, known(item.first)))
    return tuple(points[::-1] if isinstance(item, Reversed) else points)


def is_static(item: Any) -> bool:
    return not any(isinstance(leaf, RUN_TIME) for leaf in leaves(item))


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, Record):
        tree = tuple(tree.fields.values())
    return [leaf for item in tree for leaf in leaves(item)] if type(tree) is tuple else [tree]


def each(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """The tree of `function`'s results on the leaves of trees of one form."""
    for other in others:
        if _form(other) != _form(tree):
            raise mistake(SHAPE, f"got {describe(other)}, wanted {describe(tree)}")
    if type(tree) is tuple:
        return tuple(each(function, *items) for items in zip(tree, *others, strict=True))
    if isinstance(tree, Record):
        trees = (tree, *others)
        return Record({key: each(function, *(t.fields[key] for t in trees)) for key in tree.fields})
    return function(tree, *others)


def _form(tree: Any) -> object:
    if isinstance(tree, Record):
        return tree.fields.keys()
    return len(tree) if type(tree) is tuple else None


def filled(tree: Any, values: Iterable[Value]) -> Any:
    """A tree of `Typed` leaves with other values in them, taken from the front of `values`."""
    source = iter(values)
    return each(lambda leaf: Typed(next(source), leaf.dtype), tree)


def describe(item: Any) -> str:
    """An item as a message names it."""
    match item:
        case Typed():
            return f"{item.dtype}{shape_text(item.shape) if item.shape else ''}"
        case Memory():
            return f"a view of {item.dtype}{shape_text(item.shape)}"
        case Record():
            return f"record({', '.join(f'{k}={describe(v)}' for k, v in item.fields.items())})"
        case tuple() if type(item) is tuple:
            return f"({', '.join(map(describe, item))}{',' * (len(item) == 1)})"
        case Domain():
            return "a domain"
        case Parallel() | Enumerated() | Reversed():
            return "the header of a for loop"
        case Ragged():
            return "an I.ragged"
        case DType():
            return f"the dtype {item}"
        case bool() | int() | float() | str() | None:
            return repr(item)
    return f"a Python {type(item).__name__}"


def shape_text(shape: Sequence[Extent]) -> str:
    return f"[{', '.join(map(extent_text, shape))}]"


def extent_text(extent: Extent) -> str:
    if isinstance(extent, int):
        return str(extent)
    if (number := known(extent)) is not None:
        return str(number)
    if extent.op and not extent.name and "terms" in extent.op.attrs:
        array, terms = extent.op.get("source") or extent.op["target"], extent.op["terms"]
        return f"{array.name or '?'}{shape_text(terms)}"
    function = extent.op.kind.lanewise if extent.op else None
    if extent.name or not extent.op or not function:
        return extent.name or "?"
    parts = [extent_text(operand) for operand in extent.op.operands]
    if function == "index_cast" or (function == "maxsi" and parts[1] == "0"):
        return parts[0]
    if function in ("minsi", "maxsi"):
        return f"{function[:3]}({', '.join(parts)})"
    if function not in _SIGNS:
        return "?"
    for at, part in enumerate(parts):
        loose = (" + ", " - ") if at == 0 or function == "subi" else (" ",)
        if function != "addi" and (at or function != "subi") and any(x in part for x in loose):
            parts[at] = f"({part})"
    return _SIGNS[function].join(parts).replace("+ -", "- ")


# Arguments that must be known at compile time


def flag(item: Any, name: str) -> bool:
    item = static(item)
    if not isinstance(item, bool):
        raise mistake(ARGUMENT, f"'{name}' wants a compile-time bool, got {describe(item)}")
    return item


def dtype_argument(item: Any, name: str = "dtype") -> DType:
    if not isinstance(item, DType):
        raise mistake(ARGUMENT, f"'{name}' wants a dtype such as I.f32, got {describe(item)}")
    return item


def axis_argument(item: Any, rank: int) -> int:
    item = static(item)
    if type(item) is not int:
        raise mistake(ARGUMENT, f"an axis is a compile-time integer, got {describe(item)}")
    if not -rank <= item < rank:
        raise mistake(SHAPE, f"there is no axis {item} in a value of rank {rank}")
    return item % rank


def axes_argument(item: Any, rank: int) -> tuple[int, ...]:
    axes = tuple(axis_argument(axis, rank) for axis in as_tuple(item))
    if not axes or len(set(axes)) < len(axes):
        raise mistake(ARGUMENT, f"wanted one or more different axes, got {describe(static(item))}")
    return axes


def as_tuple(item: Any) -> tuple[Any, ...]:
    return item if type(item) is tuple else (item,)
