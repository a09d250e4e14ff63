"""Reductions, scans and histograms.

KIR's `reduce` and `scan` combine scalars. A combine that needs more becomes an ordered loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from treadle.intent.frontend.access import buffer, load, store
from treadle.intent.frontend.arithmetic import binary, cast, integers, select
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.callbacks import arguments, combined, combining_region, scalar_region
from treadle.intent.frontend.mistakes import ARGUMENT, SHAPE, TYPE, mistake
from treadle.intent.frontend.shapes import shape_argument
from treadle.intent.frontend.tensors import (
    broadcast,
    conform,
    exactly,
    iota,
    limits,
    typed,
    unequal,
    uniform,
)
from treadle.intent.frontend.values import (
    ELEMENTS,
    Callback,
    Extent,
    Shape,
    Typed,
    as_tuple,
    axes_argument,
    axis_argument,
    describe,
    dtype_argument,
    each,
    filled,
    flag,
    known,
    leaves,
    shape_of,
    tensor_type,
)
from treadle.intent.kir import ops
from treadle.ir.core import Region, Value
from treadle.language import dtypes
from treadle.language.dtypes import DType
from treadle.support.errors import SourceError

_SYMBOLS = {"sum": "+", "max": "I.maximum", "min": "I.minimum", "any": "|", "all": "&"}


def widened(dtype: DType) -> DType:
    """The dtype that sums are kept in by default."""
    wider = {"float": dtypes.f32, "signed": dtypes.i32, "unsigned": dtypes.u32}
    return wider.get(dtype.family, dtype) if dtype.bits < 32 else dtype


def sources(b: Builder, tree: Any, acc_dtype: Any = None) -> Any:
    """A tree of tensors, converted to `acc_dtype` if there is one."""

    def source(leaf: Any) -> Typed:
        x = typed(b, leaf)
        if not x.shape:
            raise mistake(SHAPE, f"wanted a tensor with an axis to go along, got {describe(leaf)}")
        return x if acc_dtype is None else cast(b, x, dtype_argument(acc_dtype, "acc_dtype"))

    if not leaves(tree):
        raise mistake(SHAPE, "wanted at least one tensor, got ()")
    return each(source, tree)


def shared_extent(tree: Any, axis: Any) -> Extent:
    """The extent that all the tensors of a tree have along an axis."""
    first, *rest = (x.shape[axis_argument(axis, len(x.shape))] for x in leaves(tree))
    for extent in rest:
        if extent != first:
            message = f"wanted one extent along axis {axis}, got {describe(tree)}"
            raise mistake(SHAPE, message + unequal(extent, first))
    return first  # type: ignore[no-any-return]


def _without(x: Typed, axis: Any) -> Shape:
    axes = axes_argument(axis, len(x.shape))
    return tuple(extent for at, extent in enumerate(x.shape) if at not in axes)


def _start(b: Builder, tree: Any, axis: Any, identity: Any) -> Any:
    """The identity, typed like the tree without the axes."""

    def blank(x: Typed) -> Typed:
        return Typed(Value(tensor_type(_without(x, axis), ELEMENTS[x.dtype])), x.dtype)

    model = each(blank, tree)
    return filled(model, conform(b, identity, model, "'identity'"))


def _elementwise(
    b: Builder, tree: Any, start: Any, combine: Callback, extra: Sequence[Any]
) -> tuple[Region, dict[str, Any]] | None:
    """The region and the fields of a `kir.reduce` or `kir.scan`, if one can do the job."""
    identities = tuple(uniform(x.value) for x in leaves(start))
    if len({x.shape for x in leaves(tree)}) > 1 or any(map(shape_of, identities)):
        return None
    try:
        region = scalar_region(b, combine, filled(start, identities), extra)
    except SourceError:  # It may work on tensors. If not, the loop will say why.
        return None
    fields = {"inputs": [x.value for x in leaves(tree)], "identities": identities}
    return None if region is None else (region, fields)


def _loop(b: Builder, extent: Extent, start: Any, body: Callable[[Typed, Any], Any]) -> Any:
    """An ordered loop from 0, whose body takes the counter and a tree, and gives the next."""
    with b.inside():
        counter = Typed(b.argument(ELEMENTS[dtypes.index]), dtypes.index)
        region = b.close([x.value for x in leaves(body(counter, arguments(b, start)))])
    inits = [x.value for x in leaves(start)]
    bounds = {"lower_bound": b.index(0), "upper_bound": b.index(extent), "step": b.index(1)}
    op = b.emit("scf.for", [value.type for value in inits], [region], inits=inits, **bounds)
    return filled(start, op.results)


def _at(x: Any, positions: Sequence[tuple[Any, Typed]]) -> tuple[Any, ...]:
    """The index that fixes some axes of `x`."""
    fixed = {axis_argument(axis, len(x.shape)): at for axis, at in positions}
    return tuple(fixed.get(axis, slice(None)) for axis in range(len(x.shape)))


def _reduce(
    b: Builder,
    value: Any,
    axis: Any,
    identity: Any,
    combine: Callback,
    combine_operands: Any = (),
    acc_dtype: Any = None,
) -> Any:
    tree, extra = sources(b, value, acc_dtype), as_tuple(combine_operands)
    start = _start(b, tree, axis, identity)
    if found := _elementwise(b, tree, start, combine, extra):
        axes = tuple(sorted(axes_argument(axis, len(leaves(tree)[0].shape))))
        types = [x.value.type for x in leaves(start)]
        return filled(start, b.emit(ops.REDUCE, types, found[:1], axes=axes, **found[1]).results)

    def fold(positions: list[tuple[Any, Typed]], total: Any) -> Any:
        if len(positions) == len(as_tuple(axis)):
            item = each(lambda x: load(b, x, _at(x, positions)), tree)
            return filled(start, combined(b, combine, start, total, item, *extra))
        along = as_tuple(axis)[len(positions)]
        extent = shared_extent(tree, along)
        return _loop(b, extent, total, lambda at, inner: fold([*positions, (along, at)], inner))

    return fold([], start)


def _scan(
    b: Builder,
    value: Any,
    axis: Any,
    identity: Any,
    combine: Callback,
    inclusive: Any,
    reverse: Any,
    combine_operands: Any = (),
    acc_dtype: Any = None,
) -> Any:
    tree, extra = sources(b, value, acc_dtype), as_tuple(combine_operands)
    inclusive, reverse = flag(inclusive, "inclusive"), flag(reverse, "reverse")
    extent = shared_extent(tree, axis)
    start = _start(b, tree, axis, identity)
    if found := _elementwise(b, tree, start, combine, extra):
        fields = found[1] | {"inclusive": inclusive, "reverse": reverse}
        fields["axis"] = axis_argument(axis, len(leaves(tree)[0].shape))
        types = [x.value.type for x in leaves(tree)]
        return filled(tree, b.emit(ops.SCAN, types, found[:1], **fields).results)
    outputs = each(lambda x: buffer(b, x.shape, x.dtype), tree)

    def step(at: Typed, before: Any) -> Any:
        if reverse:
            at = Typed(b.sub(b.sub(extent, 1), at.value), dtypes.index)
        item = each(lambda x: load(b, x, _at(x, [(axis, at)])), tree)
        after = filled(start, combined(b, combine, start, before, item, *extra))
        prefix = after if inclusive else before
        each(lambda output, x: store(b, output, _at(output, [(axis, at)]), x), outputs, prefix)
        return after

    _loop(b, extent, start, step)
    return each(partial(typed, b), outputs)


def _named(b: Builder, name: str, value: Any, acc_dtype: Any) -> tuple[Typed, Typed, Callback]:
    """The converted source, the identity and the combine of a named reduction."""
    x = sources(b, typed(b, value), acc_dtype)
    if name == "sum" and acc_dtype is None:
        x = cast(b, x, widened(x.dtype))
    if name in ("any", "all"):
        exactly(b, x, dtypes.bool, f"I.reduce.{name}")
    elif name == "sum" and x.dtype is dtypes.bool:
        raise mistake(TYPE, "a sum wants numbers, got bool; pass acc_dtype=I.i32 to count")
    least, greatest = limits(x.dtype)
    neutral = {"max": least, "min": greatest, "all": 1}.get(name, 0)
    combine = Callback("combine", partial(binary, b, symbol=_SYMBOLS[name]), 2)
    return x, typed(b, neutral, x.dtype), combine


def _is_neutral(b: Builder, identity: Any, neutral: Typed) -> bool:
    return identity is None or uniform(cast(b, identity, neutral.dtype).value) is neutral.value


def _named_reduce(
    b: Builder, name: str, value: Any, axis: Any, identity: Any, acc_dtype: Any = None
) -> Any:
    x, neutral, combine = _named(b, name, value, acc_dtype)
    result = _reduce(b, x, axis, neutral, combine)
    return result if _is_neutral(b, identity, neutral) else combine.call(identity, result)


def _named_scan(b: Builder, name: str, value: Any, axis: Any, acc_dtype: Any, **order: Any) -> Any:
    x, neutral, combine = _named(b, name, value, acc_dtype)
    return _scan(b, x, axis, neutral, combine, **order)


def _arg_max(b: Builder, value: Any, axis: Any, acc_dtype: Any, identity: Any) -> Any:
    x, neutral, _ = _named(b, "max", value, acc_dtype)
    if not _is_neutral(b, identity, neutral):
        raise mistake(ARGUMENT, f"the identity of an arg-max is the least {x.dtype}; leave it out")
    along = axis_argument(axis, len(x.shape))
    positions = Typed(broadcast(b, iota(b, x.shape[along]), x.shape, along + 1), dtypes.index)

    def better(left: tuple[Typed, Typed], right: tuple[Typed, Typed]) -> Any:
        (u, i), (v, j) = left, right
        tests = (u, v, ">"), (u, v, "=="), (i, j, "<")
        greater, equal, earlier = (binary(b, *test).value for test in tests)
        wins = b.either(greater, b.both(equal, earlier))
        if x.dtype.family == "float":
            unordered = b.compare("uno", u.value, u.value)
            over = b.either(b.compare("ord", v.value, v.value), earlier)
            wins = b.either(wins, b.both(unordered, over))
        return select(b, Typed(wins, dtypes.bool), left, right)

    start = neutral, typed(b, limits(dtypes.index)[1], dtypes.index)
    region = combining_region(b, Callback("combine", better, 2), start)
    types = [tensor_type(_without(x, along), leaf.value.type) for leaf in start]
    fields = {"inputs": [x.value, positions.value], "identities": tuple(s.value for s in start)}
    op = b.emit(ops.REDUCE, types, [region], axes=(along,), arg_max=x.dtype.family, **fields)
    return filled(start, op.results)


def _histogram(b: Builder, values: Any, bins: Any, valid: Any, count_dtype: Any) -> Typed:
    x = sources(b, integers(b, values, dtypes.index, "I.histogram"))
    dtype = dtype_argument(count_dtype, "count_dtype")
    if dtype.family not in ("signed", "unsigned"):
        raise mistake(TYPE, f"'count_dtype' wants an integer dtype, got {dtype}")
    mask = uniform(broadcast(b, exactly(b, valid, dtypes.bool, "'valid'").value, x.shape))
    result = tensor_type(shape_argument(b, (bins,)), ELEMENTS[dtype])
    op = b.emit(ops.HISTOGRAM, [result], values=x.value, valid=None if known(mask) else mask)
    return Typed(op.result, dtype)


INTRINSICS: dict[str, Callable[..., Any]] = {
    **{f"reduce.{name}": partial(_named_reduce, name=name) for name in _SYMBOLS},
    "reduce": _reduce,
    "scan": _scan,
    "cumsum": partial(_named_scan, name="sum"),
    "cummax": partial(_named_scan, name="max"),
    "arg_reduce.max": _arg_max,
    "histogram": _histogram,
}
