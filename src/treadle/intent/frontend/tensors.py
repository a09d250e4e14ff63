"""Broadcasts, maps and conversions, and the rules by which literals and trees take on a type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite
from typing import Any

from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.mistakes import SHAPE, TYPE, mistake
from treadle.intent.frontend.values import (
    ELEMENTS,
    Domain,
    Extent,
    Memory,
    Shape,
    Typed,
    describe,
    each,
    is_literal,
    known,
    leaves,
    options_of,
    shape_of,
    shape_text,
    tensor_type,
)
from treadle.intent.kir import ops
from treadle.ir.core import Value
from treadle.language import dtypes
from treadle.language.dtypes import DType
from treadle.loom.types import F32, I64, INDEX, element_of
from treadle.support.errors import SourceError

_DEFAULTS = {bool: dtypes.bool, int: dtypes.i64, float: dtypes.f64}
# The least magnitude that no longer rounds to a finite number.
_OVERFLOWS = {
    "f8e4m3fn": 464.00000000000006,
    "f8e5m2": 61440.0,
    "f16": 65520.0,
    "bf16": 2.0**128 - 2.0**119,
    "f32": 2.0**128 - 2.0**103,
    "f64": 2**1024 - 2**970,
}


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value."""
    if dtype.family == "float":
        greatest = 448.0 if dtype is dtypes.f8e4m3fn else float("inf")
        return -greatest, greatest
    least = -(1 << dtype.bits - 1) if dtype.family == "signed" else 0
    return least, least + (1 << dtype.bits) - 1


def _fits(number: float, dtype: DType) -> bool:
    if dtype.family == "float":
        special = isinstance(number, float) and not isfinite(number)
        return not isinstance(number, bool) and (special or abs(number) < _OVERFLOWS[dtype.name])
    least, greatest = limits(dtype)
    kinds = (bool, int) if dtype is dtypes.bool else (int,)
    return type(number) in kinds and least <= number <= greatest


def _takes(item: Any, dtype: DType) -> bool:
    """Whether an item is a choice among literals that are all values of a dtype."""
    options = options_of(item)
    return bool(options) and all(_fits(number, dtype) for number in options)


def literal(b: Builder, number: float, dtype: DType) -> Typed:
    """A literal as a dtype that can hold it."""
    if not _fits(number, dtype):
        raise mistake(TYPE, f"{number!r} is not a value of {dtype}; convert with I.cast")
    return Typed(b.constant(number, ELEMENTS[dtype]), dtype)


def typed(b: Builder, item: Any, dtype: DType | None = None) -> Typed:
    """An item as a scalar or tensor. A view is read whole, and a literal takes `dtype`."""
    if isinstance(item, Typed):
        if dtype and dtype is not item.dtype and _takes(item, dtype):
            return converted(b, item, dtype)
        return item
    if is_literal(item):
        return literal(b, item, dtype or _DEFAULTS[type(item)])
    if not isinstance(item, Memory):
        hint = "; I.indices gives its coordinates" * isinstance(item, Domain)
        if hasattr(item, "__array__"):
            hint = "; pass an array as a parameter"
        raise mistake(TYPE, f"wanted a number or a tensor, got {describe(item)}{hint}")
    terms = tuple(whole(b, axis) for axis in range(len(item.shape)))
    result = tensor_type(item.shape, ELEMENTS[item.dtype])
    return Typed(b.emit(ops.LOAD, [result], source=item.value, terms=terms).result, item.dtype)


def whole(b: Builder, axis: int) -> ops.Range:
    return ops.Range(b.index(0), b.index(1), axis)


def exactly(b: Builder, item: Any, dtype: DType, what: str) -> Typed:
    found = typed(b, item, dtype)
    if found.dtype is not dtype:
        raise mistake(TYPE, f"{what} wants {dtype}, got {describe(found)}{cast_hint(found.dtype)}")
    return found


def cast_hint(*found: DType) -> str:
    hint = "; convert with I.cast"
    if dtypes.f64 in found or dtypes.i64 in found:
        hint += " (a literal that meets no dtype is f64 or i64; give it one as in `s: I.f32 = 0`)"
    return hint


def common_dtype(items: Sequence[Any], what: str) -> DType:
    """The one dtype of some operands, or else the default for their literals."""
    values = [x for x in items if isinstance(x, Typed | Memory)]
    choices = [x for x in values if options_of(x)]
    kinds = {_DEFAULTS.get(type(item)) for item in items} | {x.dtype for x in choices}
    default = next((kind for kind in (dtypes.f64, dtypes.i64) if kind in kinds), dtypes.bool)
    dtype = next((x.dtype for x in values if not options_of(x)), default)
    for x in values:
        if x.dtype is not dtype and not _takes(x, dtype):
            found = list(dict.fromkeys([*(x.dtype for x in values), dtype]))
            message = f"{what} wants one dtype, got {found[0]} and {found[1]}{cast_hint(*found)}"
            raise mistake(TYPE, message)
    return dtype


def alike(b: Builder, items: Sequence[Any], what: str) -> list[Typed]:
    dtype = common_dtype(items, what)
    return [typed(b, item, dtype) for item in items]


def conform(b: Builder, tree: Any, model: Any, what: str) -> list[Value]:
    """The leaves of a tree as those of `model` are typed. They may broadcast."""

    def fit(wanted: Typed, leaf: Any) -> Value:
        return broadcast(b, exactly(b, leaf, wanted.dtype, what).value, wanted.shape)

    try:
        return leaves(each(fit, model, tree))
    except SourceError as error:
        hint = cast_hint(*(leaf.dtype for leaf in leaves(model))) if error.code == TYPE else ""
        message = f"{what} wants {describe(model)}, got {describe(tree)}{hint}"
        raise mistake(error.code, message) from None


# Conversions


def converted(b: Builder, x: Typed, target: DType) -> Typed:
    if x.dtype is dtypes.f64 and target.family == "float" and (choice := _choice(x.value)):
        # A selection between two literals is f64, which its author seldom wants to pay for.
        options = [b.constant(number, ELEMENTS[target]) for number in choice[1]]
        return Typed(pointwise(b, b.select, choice[0], *options), target)
    return Typed(pointwise(b, partial(_convert, b, x.dtype, target), x.value), target)


def _choice(value: Value) -> tuple[Value, list[float]] | None:
    """The condition and the numbers of a map that only selects between two constants."""
    op = value.op
    if op is None or op.kind is not ops.MAP or op.regions[0].entry.ops[0].name != "scf.select":
        return None
    select, *rest = op.regions[0].entry.ops
    numbers = [known(operand) for operand in select.operands[1:]]
    return (op.operands[0], numbers) if len(rest) == 1 and None not in numbers else None


def _convert(b: Builder, source: DType, target: DType, x: Value) -> Value:
    element, signed = ELEMENTS[target], source.family == "signed"
    if x.type is element:
        return x
    if target is dtypes.bool:
        return b.compare("une" if source.family == "float" else "ne", x, 0)
    if source.family == target.family == "float":
        if source.bits == target.bits:
            return b.apply("fptrunc", b.apply("extf", x, to=F32), to=element)
        return b.apply("extf" if target.bits > source.bits else "fptrunc", x, to=element)
    if target is dtypes.index:
        wide = x if signed else _convert(b, source, dtypes.i64, x)
        return b.apply("index_cast", wide, to=INDEX)
    if source is dtypes.index:
        if target.family != "float":
            return b.apply("index_cast", x, to=element)
        x = b.apply("index_cast", x, to=I64)
    if target.family == "float":
        return b.apply("sitofp" if signed else "uitofp", x, to=element)
    if source.family == "float":
        return b.apply("fptosi" if target.family == "signed" else "fptoui", x, to=element)
    widen = "extsi" if signed else "extui"
    return b.apply("trunci" if target.bits < source.bits else widen, x, to=element)


# Shapes


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """What shapes broadcast to, lined up at their last axes."""
    rank = max(map(len, shapes), default=0)
    result: list[Extent] = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                listed = " and ".join(shape_text(s) for s in dict.fromkeys(shapes) if s)
                raise mistake(SHAPE, f"cannot broadcast {listed}{unequal(extent, result[axis])}")
    return tuple(result)


def unequal(a: Extent, b: Extent) -> str:
    """The end of a message about two extents that differ."""
    if isinstance(a, int) and isinstance(b, int):
        return ""
    return ": run-time extents are equal only if they are the same name or expression"


def broadcast(b: Builder, value: Value, shape: Shape, end: int | None = None) -> Value:
    """A value repeated to fill `shape`, with its last axis just before axis `end` or the end."""
    own = shape_of(value)
    axes: list[int | None] = []
    for axis, extent in enumerate(own, (len(shape) if end is None else end) - len(own)):
        if axis >= 0 and extent == shape[axis]:
            axes.append(axis)
        elif extent == 1:
            axes.append(None)
        else:
            reason = unequal(extent, shape[axis]) if axis >= 0 else ""
            message = f"cannot broadcast {shape_text(own)} to {shape_text(shape)}{reason}"
            raise mistake(SHAPE, message)
    return arrange(b, value, axes, shape)


def arrange(b: Builder, value: Value, axes: Sequence[int | None], shape: Shape) -> Value:
    """`kir.broadcast`, merged with one that made the value."""
    if value.op and value.op.kind is ops.BROADCAST:
        axes = [None if axis is None else axes[axis] for axis in value.op["axes"]]
        value = value.op["source"]
    if shape == shape_of(value) and list(axes) == list(range(len(shape))):
        return value
    result = tensor_type(shape, element_of(value.type))
    if not shape:
        return b.emit(ops.LOAD, [result], source=value, terms=(b.index(0),) * len(axes)).result
    arranged = b.pure(ops.BROADCAST, result, [value], axes=tuple(axes))
    if form := affine(b, value):
        moved = {axes[axis]: step for axis, step in form[1].items()}
        b.affine[arranged] = form[0], {at: step for at, step in moved.items() if at is not None}
    return arranged


def affine(b: Builder, value: Value) -> tuple[Value, dict[int, Value]] | None:
    return (value, {}) if value.type is INDEX else b.affine.get(value)


def uniform(value: Value) -> Value:
    """The scalar that fills a tensor, if one does; otherwise the value itself."""
    op = value.op
    return op.operands[0] if op and op.kind is ops.BROADCAST and not op["axes"] else value


def iota(b: Builder, extent: Extent) -> Value:
    value = b.pure(ops.IOTA, tensor_type([extent], INDEX))
    b.affine[value] = b.index(0), {0: b.index(1)}
    return value


def pointwise(b: Builder, function: Callable[..., Value], *values: Value) -> Value:
    """A function of scalars at each position of values that broadcast together."""
    shape = common_shape([shape_of(value) for value in values])
    values = tuple(map(uniform, values))
    tensors = [value for value in dict.fromkeys(values) if shape_of(value)]
    if not tensors:
        return broadcast(b, function(*values), shape)
    inputs = [broadcast(b, value, shape) for value in tensors]
    with b.inside():
        elements = {value: b.argument(value.type.element) for value in tensors}
        result = function(*(elements.get(value, value) for value in values))
        region = b.close([result])
    if result in region.entry.args:
        return inputs[region.entry.args.index(result)]
    if b.visible(result):
        return broadcast(b, result, shape)
    mapped = b.emit(ops.MAP, [tensor_type(shape, result.type)], [region], inputs=inputs).result
    if result.type is INDEX:
        _follow(b, mapped, result, dict(zip(region.entry.args, inputs, strict=True)))
    return mapped


def _follow(b: Builder, mapped: Value, element: Value, inputs: dict[Value, Value]) -> None:
    """Records that a map's result is affine, if it is linear in affine inputs."""
    start, steps = b.index(0), dict[int, Value]()
    for factors, coefficient in b.polynomial(element).items():
        varying = [factor for factor in factors if not b.visible(factor)]
        scale = b.product([coefficient, *(x for x in factors if x not in varying)])
        if not varying:
            start = b.add(start, scale)
            continue
        if len(varying) > 1 or inputs.get(varying[0]) not in b.affine:
            return
        first, strides = b.affine[inputs[varying[0]]]
        start = b.add(start, b.mul(first, scale))
        for axis, stride in strides.items():
            steps[axis] = b.add(steps.get(axis, 0), b.mul(stride, scale))
    b.affine[mapped] = start, steps
