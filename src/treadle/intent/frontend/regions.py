"""`I.region_fold` and `I.region_scan`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from treadle.intent.frontend.access import read
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.callbacks import arguments, call_pure, combined, combining_region
from treadle.intent.frontend.mistakes import SHAPE, mistake
from treadle.intent.frontend.reductions import shared_extent, sources
from treadle.intent.frontend.tensors import conform, typed, whole
from treadle.intent.frontend.values import (
    Callback,
    Extent,
    Typed,
    as_tuple,
    axis_argument,
    describe,
    each,
    filled,
    is_literal,
    leaves,
)
from treadle.intent.kir import ops
from treadle.ir.core import Region, Value
from treadle.loom.types import INDEX, Shaped, element_of


def _slices(b: Builder, tree: Any, axis: Any) -> tuple[Value, tuple[Any, ...]]:
    """Gives the current block a start and a count. Returns the count, and that slice of `tree`."""
    start, count = b.argument(INDEX, "start"), b.argument(INDEX, "slice")
    b.sizes.update((start, count))

    def part(x: Typed) -> Typed:
        along = axis_argument(axis, len(x.shape))
        terms = [whole(b, at) for at in range(len(x.shape))]
        terms[along] = terms[along]._replace(start=start)
        return read(b, x, terms, (*x.shape[:along], count, *x.shape[along + 1 :]))

    return count, as_tuple(each(part, tree))


def _call(b: Builder, callback: Callback, items: tuple[Any, ...], operands: Any) -> Any:
    """Calls a helper, with the operands unless it has no parameters for them."""
    extra = () if callback.most == len(items) else as_tuple(operands)
    return call_pure(b, callback, *items, *extra)


def _summaries(
    b: Builder,
    tree: Any,
    axis: Any,
    summarize: Callback,
    combine: Callback,
    identity: Any,
    operands: Any,
) -> tuple[Any, list[Region]]:
    """The typed identity, and the regions that make and combine summaries."""
    with b.inside():
        summary = _call(b, summarize, _slices(b, tree, axis)[1], operands)
        if any(map(is_literal, leaves(summary))):
            summary = each(lambda x, y: typed(b, x, getattr(y, "dtype", None)), summary, identity)
        summary = each(partial(typed, b), summary)
        region = b.close([x.value for x in leaves(summary)])
    if not all(b.visible(extent) for x in leaves(summary) for extent in x.shape):
        raise mistake(
            SHAPE, f"a summary's shape cannot depend on the slice, got {describe(summary)}"
        )
    start = filled(summary, conform(b, identity, summary, "'identity', like a summary,"))
    return start, [region, combining_region(b, combine, start)]


def _fold(b: Builder, source: Any, axis: Any, **helpers: Any) -> Any:
    tree = sources(b, source)
    extent = b.index(shared_extent(tree, axis))
    start, regions = _summaries(b, tree, axis, **helpers)
    values = [x.value for x in leaves(start)]
    types = [value.type for value in values]
    op = b.emit(ops.REGION_FOLD, types, regions, extent=extent, identities=values)
    return filled(start, op.results)


def _scan(
    b: Builder,
    source: Any,
    axis: Any,
    initial_state: Any,
    apply: Callback,
    emit: Callback,
    **helpers: Any,
) -> tuple[Any, Any]:
    tree = sources(b, source)
    extent = shared_extent(tree, axis)
    start, regions = _summaries(b, tree, axis, **helpers)
    model = initial_state
    if any(map(is_literal, leaves(initial_state))):
        with b.inside():  # Only to see which types the literals meet.
            model = call_pure(b, apply, start, initial_state)
    model = each(partial(typed, b), model)
    state = filled(model, conform(b, initial_state, model, "'initial_state'"))
    with b.inside():
        summary = arguments(b, start)
        regions.append(b.close(combined(b, apply, state, summary, arguments(b, state))))
    with b.inside():
        count, slices = _slices(b, tree, axis)
        outputs = _call(b, emit, (*slices, arguments(b, state)), helpers["operands"])
        outputs = each(partial(typed, b), outputs)
        regions.append(b.close([x.value for x in leaves(outputs)]))
    states = tuple(x.value for x in leaves(state))
    types = [_whole_type(b, x, count, extent) for x in leaves(outputs)]
    op = b.emit(
        ops.REGION_SCAN,
        types + [value.type for value in states],
        regions,
        extent=b.index(extent),
        identities=[x.value for x in leaves(start)],
        states=states,
        axes=tuple(x.shape.index(count) for x in leaves(outputs)),
    )
    return filled(outputs, op.results), filled(state, op.results[len(types) :])


def _whole_type(b: Builder, output: Typed, count: Value, extent: Extent) -> Shaped:
    """The type of an output, from that of one slice of it."""
    if [n for n in output.shape if not b.visible(n)] != [count]:
        wanted = "tensors with one axis as long as the slice, and no other that depends on it"
        raise mistake(SHAPE, f"'emit' must give {wanted}, got {describe(output)}")
    shape = [extent if n is count else n for n in output.shape]
    return Shaped("tensor", shape, element_of(output.value.type))


INTRINSICS: dict[str, Callable[..., Any]] = {"region_fold": _fold, "region_scan": _scan}
