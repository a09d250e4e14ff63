"""Refuses what is wrong for any data: races between parallel iterations, and misuse of an `Out`.

What may or may not be wrong is left for the `reference` target to find.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from treadle.intent.analysis.affine import Affine, affine
from treadle.intent.analysis.effects import (
    ACCESSES,
    effects,
    name_of,
    needs_written,
    parameters_of,
    shape_of,
    source_of,
    writes,
)
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op, Value
from treadle.ir.rewrite import captures
from treadle.loom.failures import RACE, UNWRITTEN
from treadle.support.errors import SourceError

_REMEDY = "use an ordered loop, a reduction, `scatter_reduce` or an atomic"


def refuse_races(kernel: Op) -> None:
    for op in kernel.walk():
        if op.kind is kir.PARALLEL and affine(op["count"]).number not in (0, 1):
            _refuse_sharing(op, kernel)
    _refuse_unwritten(kernel)


def varying(loop: Op) -> set[Value]:
    """The values in a loop that may differ from one of its iterations to the next."""
    found = {arg for region in loop.regions for arg in region.entry.args} | effects(loop).writes
    inner = list(loop.walk())[1:]
    used = {op: captures(op) for op in inner}
    for op in inner:  # An op comes before those in its regions, and after those that it uses.
        if op.kind is kir.BUFFER or not found.isdisjoint(used[op]):
            found.update(op.results)
            carried = op.name == "scf.for" and found.isdisjoint(op.operands[:3])
            if op.kind is not kir.PARALLEL or op["count"] in found:
                found.update(arg for each in op.regions for arg in each.entry.args[carried:])
    return found


def _steady(block: Block, changing: set[Value], branches: bool) -> Iterator[Op]:
    """The accesses that happen, and with one shape, whatever the `changing` values are."""
    for op in block.ops:
        if op.kind in ACCESSES:
            valid = op.get("valid")
            if changing.isdisjoint([valid, *shape_of(op)]) and (branches or valid is None):
                yield op
        entered = _is_loop(op) or (op.name == "scf.if" and branches)
        if entered and changing.isdisjoint(op.operands[:3]):
            for region in op.regions:
                yield from _steady(region.entry, changing, branches)


def _is_loop(op: Op) -> bool:
    return op.kind is kir.PARALLEL or op.name == "scf.for"


def _refuse_sharing(loop: Op, kernel: Op) -> None:
    changing, body = varying(loop), loop.regions[0].entry
    private = {op.result for op in loop.walk() if op.kind is kir.BUFFER}
    accesses = [op for op in _steady(body, changing, True) if source_of(op) not in private]
    stores = [op for op in accesses if op.kind is kir.STORE]
    notes = [("the loop is here", loop.span)]
    for store in stores:
        named = [part for term in store["terms"] for part in _parts(term)]
        if changing.isdisjoint(named) and store["value"] in changing:
            name = name_of(store["target"], kernel)
            message = f"every iteration of a parallel loop writes the same element of {name}"
            raise SourceError(RACE, f"{message}; {_REMEDY}", store.span, notes)
    for store, other in product(stores, accesses):
        same = other.kind is kir.LOAD and other["source"] is store["target"]
        if same and _neighbours(store, other, body.args[0], changing):
            name = name_of(store["target"], kernel)
            message = f"an iteration of a parallel loop writes an element of {name} that the next "
            message += f"or the last one reads; {_REMEDY}"
            raise SourceError(RACE, message, store.span, [("it is read here", other.span), *notes])


def _parts(term: Value | kir.Range) -> tuple[Value, ...]:
    return (term,) if isinstance(term, Value) else term[:2]


def _neighbours(store: Op, load: Op, counter: Value, changing: set[Value]) -> bool:
    """Whether the load's first element is the store's first in the iteration before or after."""
    shifts = {1, -1}
    for pair in zip(store["terms"], load["terms"], strict=True):
        starts = [_parts(term)[0] for term in pair]
        if any(start.type is not counter.type for start in starts):
            return False
        written, read = map(affine, starts)
        if not changing.isdisjoint(written.terms.keys() - {counter}):
            return False
        slope = Affine(written.terms.get(counter, 0))
        shifts = {shift for shift in shifts if written + slope * shift == read}
    return bool(shifts)


def _refuse_unwritten(kernel: Op) -> None:
    body = kernel.regions[0].entry
    outs = {view: each for view, each in parameters_of(kernel).items() if each.access == "out"}
    loops = list(filter(_is_loop, kernel.walk()))
    certain: set[Op] | None = None
    for op in kernel.walk():
        if op.kind not in ACCESSES or source_of(op) not in outs:
            continue
        if needs_written(op):
            if certain is None:
                certain = set(_steady(body, set().union(*map(varying, loops)), False))
            if op in certain:
                message = f"`{outs[source_of(op)].name}` is an `Out`, and is read before it is "
                message += "written; write it first, or make it an `InOut`"
                raise SourceError(UNWRITTEN, message, op.span)
        if writes(op):
            del outs[source_of(op)]
    for parameter in outs.values():
        if 0 not in parameter.shape:
            message = f"`{parameter.name}` is an `Out`, but the kernel never writes it"
            raise SourceError(UNWRITTEN, message, kernel.span)
