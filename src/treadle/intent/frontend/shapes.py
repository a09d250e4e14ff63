"""Domains, and the intrinsics that make and rearrange tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.intent.frontend.arithmetic import cast
from treadle.intent.frontend.bounds import coordinate
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.mistakes import ARGUMENT, NAME, SHAPE, TYPE, mistake
from treadle.intent.frontend.tensors import (
    alike,
    arrange,
    broadcast,
    common_shape,
    iota,
    pointwise,
    typed,
    uniform,
)
from treadle.intent.frontend.values import (
    ELEMENTS,
    Domain,
    Extent,
    Parallel,
    Record,
    Shape,
    Typed,
    as_tuple,
    axes_argument,
    describe,
    dtype_argument,
    known,
    shape_of,
    shape_text,
    static,
    tensor_type,
)
from treadle.intent.kir import ops
from treadle.ir.core import Value
from treadle.language import dtypes
from treadle.loom.failures import ASSERTION, OUT_OF_BOUNDS, STEP


def shape_argument(b: Builder, shape: Any) -> Shape:
    return tuple(_extent(b, item) for item in as_tuple(shape))


def _extent(b: Builder, item: Any) -> Extent:
    """From a domain, a dimension's name or an integer, which counts as 0 if it is negative."""
    if isinstance(item, Domain):
        return item.extent
    if isinstance(item, str):
        if item not in b.dimensions:
            names = ", ".join(b.dimensions) or "none"
            raise mistake(NAME, f"the kernel has no dimension {item!r}; it has {names}")
        return b.dimensions[item]
    if type(item) is int and item < 0:
        raise mistake(SHAPE, f"an extent cannot be negative, got {item}")
    return b.extent(coordinate(b, item, "an extent"))


def domain(b: Builder, start: Any, stop: Any, step: Any = 1) -> Domain:
    first, last, stride = (coordinate(b, item, "a domain") for item in (start, stop, step))
    message = "a step must be positive, got {0}"
    if known(stride) is not None and known(stride) < 1:
        hint = "; loop over reversed(range(...)), or index with n - 1 - I.indices(range(n))"
        raise mistake(ARGUMENT, message.format(known(stride)) + hint)
    b.check(b.at_most(b.index(1), stride), STEP, message, stride)
    return Domain(first, last, stride, b.extent(_count(b, b.sub(last, first), stride)))


def _count(b: Builder, distance: Value, stride: Value) -> Value:
    """How many steps start within a distance. It may be negative where there are none."""
    if b.moderate(distance) and known(stride) and b.moderate(stride):
        # So that `0:2 * n:2` and `1:2 * n:2` both have n, and `1:n:2` has n // 2.
        padded = b.add(distance, b.sub(stride, 1))
        spare = b.polynomial(padded).get((), 0) % known(stride)
        if (exact := b.quotient(b.sub(padded, spare), stride)) is not None:
            return exact
        if b.natural(padded):
            return b.apply("floordivsi", padded, stride)
    length = b.index(b.extent(distance))
    if b.moderate(length) and known(stride) and b.moderate(stride):
        return b.apply("floordivsi", b.add(length, b.sub(stride, 1)), stride)
    return b.add(b.apply("floordivsi", b.sub(length, 1), stride), 1)  # This cannot overflow.


def subregion(b: Builder, parent: Domain, bounds: Any) -> Domain:
    if not isinstance(bounds, slice) or static(bounds.step) not in (None, 1):
        raise mistake(TYPE, "a domain takes only [start:stop]; I.indices gives its coordinates")
    if known(parent.step) != 1:
        raise mistake(TYPE, "only a domain whose step is 1 has subregions")
    start, stop = (
        default if item is None else coordinate(b, item, "a subregion")
        for item, default in ((bounds.start, parent.start), (bounds.stop, parent.stop))
    )
    if (start, stop) != (parent.start, parent.stop):
        inside = b.both(b.at_most(parent.start, start), b.at_most(stop, parent.stop))
        message = "the subregion {0}:{1} does not lie in order within its domain {2}:{3}"
        details = start, stop, parent.start, parent.stop
        b.check(b.both(inside, b.at_most(start, stop)), OUT_OF_BOUNDS, message, *details)
    return Domain(start, stop, parent.step, b.extent(b.sub(stop, start)), parent.mapping)


def domain_argument(item: Any, what: str) -> Domain:
    if not isinstance(item, Domain):
        raise mistake(TYPE, f"{what} wants a domain such as I.domain(0, n), got {describe(item)}")
    return item


def _parallel(b: Builder, source: Any) -> Parallel:
    for item in as_tuple(source) or [source]:
        domain_argument(item, "I.parallel")
    return Parallel(source)


def indices(b: Builder, region: Any) -> Typed:
    d = domain_argument(region, "I.indices")
    value = pointwise(b, lambda at: b.add(d.start, b.mul(at, d.step)), iota(b, d.extent))
    return Typed(value, dtypes.index)


def full(b: Builder, shape: Any, fill: Any, dtype: Any) -> Typed:
    target = dtype_argument(dtype)
    value = cast(b, typed(b, fill, target), target).value
    return Typed(broadcast(b, value, shape_argument(b, shape)), target)


def _reshape(b: Builder, value: Any, shape: Any) -> Typed:
    x, items = typed(b, value), as_tuple(shape)
    free = [at for at, item in enumerate(items) if item is ... or static(item) == -1]
    if len(free) > 1:
        raise mistake(SHAPE, "only one extent of a reshape may be -1")
    extents = list(shape_argument(b, tuple(1 if at in free else n for at, n in enumerate(items))))
    count = b.product(x.shape)
    if free:
        rest = b.product(extents)
        missing = b.quotient(count, rest) or b.apply("floordivsi", count, b.apply("maxsi", rest, 1))
        extents[free[0]] = b.extent(missing)
    wanted = b.product(extents)
    if count is not wanted:
        if None not in (known(count), known(wanted)):
            raise mistake(SHAPE, f"cannot reshape {shape_text(x.shape)} to {shape_text(extents)}")
        message = "cannot reshape {0} elements to a shape of {1}"
        b.check(b.compare("eq", count, wanted), ASSERTION, message, count, wanted)
    if not shape_of(uniform(x.value)):
        return Typed(broadcast(b, uniform(x.value), tuple(extents)), x.dtype)
    if [n for n in x.shape if n != 1] == [n for n in extents if n != 1]:  # Only unit axes differ.
        places = (at for at, extent in enumerate(extents) if extent != 1)
        axes = [None if extent == 1 else next(places) for extent in x.shape]
        return Typed(arrange(b, x.value, axes, tuple(extents)), x.dtype)
    result = b.pure(ops.RESHAPE, tensor_type(extents or [1], ELEMENTS[x.dtype]), [x.value])
    return Typed(broadcast(b, result, tuple(extents)), x.dtype)


def transpose(b: Builder, value: Any, permutation: Any = None) -> Typed:
    x = typed(b, value)
    rank = len(x.shape)
    order = tuple(reversed(range(rank)))
    if permutation is not None:
        if len(as_tuple(permutation)) != rank:
            found = describe(static(permutation))
            raise mistake(SHAPE, f"a permutation of {describe(x)} wants {rank} axes, got {found}")
        order = axes_argument(permutation, rank) if rank else ()
    shape = tuple(x.shape[axis] for axis in order)
    return Typed(arrange(b, x.value, [order.index(axis) for axis in range(rank)], shape), x.dtype)


def _join(b: Builder, lhs: Any, rhs: Any) -> Typed:
    pair = alike(b, (lhs, rhs), "I.join")
    shape = (*common_shape([x.shape for x in pair]), 2)
    sides = [broadcast(b, x.value, shape, len(shape) - 1) for x in pair]
    value = pointwise(
        b, lambda at, x, y: b.select(b.compare("eq", at, 0), x, y), iota(b, 2), *sides
    )
    return Typed(value, pair[0].dtype)


def _record(b: Builder, fields: dict[str, Any]) -> Record:
    if not fields:
        raise mistake(ARGUMENT, "a record wants at least one field")
    return Record(fields)


INTRINSICS: dict[str, Callable[..., Any]] = {
    "domain": domain,
    "parallel": _parallel,
    "indices": indices,
    "end": lambda b, region: Typed(domain_argument(region, "I.end").stop, dtypes.index),
    "full": full,
    "zeros": lambda b, shape, dtype: full(b, shape, 0, dtype),
    "reshape": _reshape,
    "transpose": transpose,
    "join": _join,
    "record": _record,
}
