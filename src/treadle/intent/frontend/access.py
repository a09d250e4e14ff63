"""Indexing: loads, stores, scatters, atomics, buffers and ragged groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from treadle.intent.frontend.arithmetic import binary, bitcast, integers
from treadle.intent.frontend.bounds import coordinate
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.callbacks import scalar_region
from treadle.intent.frontend.mistakes import ARGUMENT, EFFECT, SHAPE, TYPE, mistake
from treadle.intent.frontend.shapes import (
    domain,
    domain_argument,
    indices,
    shape_argument,
    subregion,
)
from treadle.intent.frontend.tensors import (
    affine,
    arrange,
    broadcast,
    common_shape,
    exactly,
    typed,
    uniform,
)
from treadle.intent.frontend.values import (
    ELEMENTS,
    Callback,
    Domain,
    Extent,
    Memory,
    Ragged,
    Record,
    Shape,
    Typed,
    as_tuple,
    axis_argument,
    describe,
    dtype_argument,
    known,
    shape_of,
    tensor_type,
)
from treadle.intent.kir import ops
from treadle.ir.core import Value
from treadle.language import dtypes
from treadle.loom.types import Shaped

Term = Value | ops.Range

# The kind of each atomic update for floats, signed and unsigned integers.
_ATOMICS = {
    "load": ("load", "load", "load"),
    "store": ("xchgf", "xchgi", "xchgi"),
    "exchange": ("xchgf", "xchgi", "xchgi"),
    "add": ("addf", "addi", "addi"),
    "max": ("maximumf", "maxsi", "maxui"),
    "min": ("minimumf", "minsi", "minui"),
    "and_": (None, "andi", "andi"),
    "or_": (None, "ori", "ori"),
    "xor": (None, "xori", "xori"),
    "compare_exchange": ("cmpxchg", "cmpxchg", "cmpxchg"),
}
_ORDERS = {"load": ("relaxed", "acquire"), "store": ("relaxed", "release")}
_ALL_ORDERS = ("relaxed", "acquire", "release", "acq_rel")


def _resolve(b: Builder, source: Typed | Memory, index: Any) -> tuple[tuple[Term, ...], Shape]:
    """The terms of `source[index]`, and the shape that it reads or writes.

    Index tensors broadcast together, and their axes stand where the first of them does.
    """
    items = list(as_tuple(index))
    dots = [at for at, item in enumerate(items) if item is ...]
    named = sum(item is not None for item in items) - len(dots)
    if len(dots) > 1:
        raise mistake(SHAPE, "an index may have only one '...'")
    if named > len(source.shape):
        message = f"{describe(source)} takes at most {len(source.shape)} indices, got {named}"
        raise mistake(SHAPE, message)
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * (len(source.shape) - named)
    extents = iter(source.shape)
    parts = [None if item is None else _part(b, item, next(extents)) for item in items]
    joint = common_shape([shape_of(part) for part in parts if isinstance(part, Value)])
    shape: list[Extent] = []
    terms: list[Term] = []
    end, sliced = None, False
    for item, part in zip(items, parts, strict=True):
        sliced |= end is not None and (item is None or isinstance(item, slice))
        if part is None:
            shape.append(1)
        elif isinstance(part, Domain):
            terms.append(ops.Range(part.start, part.step, len(shape)))
            shape.append(part.extent)
        else:
            terms.append(part)
            if shape_of(part) and end is None:
                shape += joint
                end = len(shape)
            elif shape_of(part) and sliced:  # NumPy would move their axes to the front.
                message = "index tensors cannot have a slice or None between them; use a domain"
                raise mistake(SHAPE, message)
    for at, term in enumerate(terms):
        if isinstance(term, Value) and shape_of(term):
            terms[at] = _term(b, broadcast(b, term, tuple(shape), end))
    return tuple(terms), tuple(shape)


def _part(b: Builder, item: Any, extent: Extent) -> Domain | Value:
    def placed(at: Any, default: Any = None) -> Any:
        if type(at) is int and at < 0:  # Only a literal counts from the end.
            return Typed(b.add(extent, at), dtypes.index)
        return default if at is None else at

    if isinstance(item, slice):
        start, stop = placed(item.start, 0), placed(item.stop, Typed(b.index(extent), dtypes.index))
        return domain(b, start, stop, 1 if item.step is None else item.step)
    if isinstance(item, Domain):
        return item
    if getattr(item, "dtype", None) is dtypes.bool:
        hint = "in place of a mask, use I.select, I.gather(valid=...) or an if"
        raise mistake(TYPE, f"an index wants integers, got {describe(item)}; {hint}")
    return integers(b, placed(item), dtypes.index, "an index").value


def _term(b: Builder, tensor: Value) -> Term:
    """An index tensor, or a simpler term that says the same."""
    if tensor not in b.affine:
        return tensor
    start, steps = b.affine[tensor]
    moving = [ops.Range(start, step, axis) for axis, step in steps.items() if known(step) != 0]
    return tensor if len(moving) > 1 else moving[0] if moving else start


def _array(item: Any) -> Typed | Memory:
    if not isinstance(item, Typed | Memory):
        raise mistake(TYPE, f"wanted a view or a tensor to index, got {describe(item)}")
    return item


def load(b: Builder, source: Any, index: Any, valid: Any = True, fill: Any = 0) -> Typed:
    array = _array(source)
    terms, shape = _resolve(b, array, index)
    mask = exactly(b, valid, dtypes.bool, "'valid'").value
    other = exactly(b, fill, array.dtype, "'fill'").value
    mask, other = (uniform(broadcast(b, value, shape)) for value in (mask, other))
    if known(mask):
        return read(b, array, terms, shape)
    if isinstance(array, Typed) and not array.shape:
        raise mistake(TYPE, f"wanted a view or a tensor to gather from, got {describe(array)}")
    result = tensor_type(shape, ELEMENTS[array.dtype])
    op = b.emit(ops.LOAD, [result], source=array.value, terms=terms, valid=mask, fill=other)
    return Typed(op.result, array.dtype)


def read(b: Builder, array: Typed | Memory, terms: Sequence[Term], shape: Shape) -> Typed:
    """A load with no mask. One that takes all of a tensor is a broadcast."""
    if isinstance(array, Typed):
        axes = [
            term.axis
            for term, extent in zip(terms, array.shape, strict=True)
            if isinstance(term, ops.Range)
            and (known(term.start), known(term.step), shape[term.axis]) == (0, 1, extent)
        ]
        if len(set(axes)) == len(terms):
            return Typed(arrange(b, array.value, axes, shape), array.dtype)
    result = tensor_type(shape, ELEMENTS[array.dtype])
    value = b.emit(ops.LOAD, [result], source=array.value, terms=tuple(terms)).result
    if shape and (form := affine(b, array.value)):
        _follow(b, value, form[0], [(terms[axis], step) for axis, step in form[1].items()])
    return Typed(value, array.dtype)


def _follow(b: Builder, part: Value, start: Value, moves: Sequence[tuple[Term, Value]]) -> None:
    """Records that ranges of an affine tensor are affine."""
    steps: dict[int, Value] = {}
    for term, step in moves:
        if isinstance(term, ops.Range):
            steps[term.axis] = b.add(steps.get(term.axis, 0), b.mul(term.step, step))
        elif shape_of(term):
            return
        start = b.add(start, b.mul(term.start if isinstance(term, ops.Range) else term, step))
    b.affine[part] = start, steps


def _written(b: Builder, target: Any, index: Any, value: Any) -> dict[str, Any]:
    """The fields that every op that writes has."""
    if not isinstance(target, Memory):
        hint = "; tensors never change, so use I.buffer or I.select" * isinstance(target, Typed)
        if isinstance(target, Typed) and target.value.op and target.value.op.kind is ops.LOAD:
            hint += "; to write to the view that this was read from, index it once, as in y[i, j]"
        raise mistake(
            EFFECT, f"wanted a view or a buffer to write to, got {describe(target)}{hint}"
        )
    name = f"'{target.value.name}'" if target.value.name else "the buffer"
    if not target.writable:
        raise mistake(EFFECT, f"cannot write to {name}, which is I.In; declare it I.InOut")
    terms, shape = _resolve(b, target, index)
    stored = broadcast(b, exactly(b, value, target.dtype, name).value, shape)
    return {"value": stored, "target": target.value, "terms": terms}


def store(b: Builder, target: Any, index: Any, value: Any) -> None:
    b.emit(ops.STORE, **_written(b, target, index, value))


def _scatter(b: Builder, destination: Any, index: Any, value: Any, combine: Callback) -> None:
    fields = _written(b, destination, index, value)
    region = scalar_region(b, combine, typed(b, 0, destination.dtype))
    if region is None:
        raise mistake(EFFECT, "the 'combine' of a scatter may use only arithmetic on scalars")
    b.emit(ops.SCATTER, (), [region], **fields)


def _atomic(
    b: Builder, name: str, target: Any, index: Any, order: Any, value: Any = 0, expected: Any = None
) -> Typed | None:
    orders = _ORDERS.get(name, _ALL_ORDERS)
    if order not in orders:
        message = f"I.atomic.{name} wants one of the orders {', '.join(orders)}"
        raise mistake(ARGUMENT, f"{message}, got {describe(order)}")
    if name == "load" and isinstance(target, Memory) and not target.writable:
        return load(b, target, index)  # KIR counts every atomic as a write.
    fields = _written(b, target, index, value)
    families = dict(zip(("float", "signed", "unsigned"), _ATOMICS[name], strict=True))
    kind = families.get(target.dtype.family)
    if kind is None:
        raise mistake(TYPE, f"I.atomic.{name} is not defined for {target.dtype}")
    if expected is not None:
        fields["expected"] = broadcast(b, expected.value, shape_of(fields["value"]))
    op = b.emit(ops.ATOMIC, [fields["value"].type], kind=kind, ordering=order, **fields)
    return None if name == "store" else Typed(op.result, target.dtype)


def _compare_exchange(
    b: Builder, target: Any, index: Any, expected: Any, desired: Any, order: Any
) -> Record:
    wanted = exactly(b, expected, _array(target).dtype, "'expected'")
    old = _atomic(b, "compare_exchange", target, index, order, desired, wanted)
    bits = dtypes.dtype(f"i{wanted.dtype.bits}")
    success = binary(b, bitcast(b, old, bits), bitcast(b, wanted, bits), "==")
    return Record({"old_value": old, "success": success})


def buffer(b: Builder, shape: Shape, dtype: dtypes.DType) -> Memory:
    return Memory(b.emit(ops.BUFFER, [Shaped("view", shape, ELEMENTS[dtype])]).result, dtype)


def _buffer(b: Builder, shape: Any, dtype: Any, init: Any) -> Memory:
    memory = buffer(b, shape_argument(b, shape), dtype_argument(dtype))
    if init is not None:
        store(b, memory, (), init)
    return memory


def _assume_in_bounds(b: Builder, index: Any, view: Any, axis: Any) -> None:
    axis_argument(axis, len(_array(view).shape))
    if not isinstance(index, Domain):
        integers(b, index, dtypes.index, "an index")


def _ragged(b: Builder, outer: Any, members: Any, offsets: Any, indices: Any) -> Ragged:
    for table in (offsets,) if indices is None else (offsets, indices):
        if len(_array(table).shape) != 1 or table.dtype.family not in ("signed", "unsigned"):
            raise mistake(TYPE, f"I.ragged wants integers of rank 1, got {describe(table)}")
    groups, items = domain_argument(outer, "'outer'"), domain_argument(members, "'members'")
    return Ragged(groups, items, offsets, indices)


def group(b: Builder, ragged: Ragged, index: Any) -> Domain:
    first = coordinate(b, index, "a ragged group")
    start, stop = (load(b, ragged.offsets, Typed(b.add(first, n), dtypes.index)) for n in (0, 1))
    return replace(subregion(b, ragged.members, slice(start, stop)), mapping=ragged.mapping)


def _members(b: Builder, region: Any) -> Typed:
    mapping = domain_argument(region, "I.members").mapping
    if mapping is None:
        return indices(b, region)
    return load(b, mapping, region)


INTRINSICS: dict[str, Callable[..., Any]] = {
    **{f"atomic.{name}": partial(_atomic, name=name) for name in _ATOMICS},
    "atomic.compare_exchange": _compare_exchange,
    "gather": load,
    "mutable_load": lambda b, target, index: load(b, target, index),
    "store": store,
    "scatter_unique": lambda b, destination, index, value: store(b, destination, index, value),
    "scatter_reduce": _scatter,
    "buffer": _buffer,
    "assume_in_bounds": _assume_in_bounds,
    "ragged": _ragged,
    "members": _members,
}
