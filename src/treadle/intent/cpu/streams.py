"""Keeps memory busy when arrays are too large for the caches.

A task that makes several passes over a row fetches the next task's row during its longest later
pass, and writes past the caches an output that nothing reads back, which spares reading it first.
A single pass does not: its loads would collide with such stores, at up to twice the time.
"""

from __future__ import annotations

from functools import reduce

from treadle.intent.analysis.reuse import own_cost
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import (
    Touch,
    Views,
    defined_in,
    inputs_of,
    is_total,
    touches,
    touches_in,
)
from treadle.intent.cpu.vectorize import adjacency
from treadle.ir.core import Block, Op, Value
from treadle.ir.rewrite import clone
from treadle.loom.build import Builder

_ROWS_AHEAD = 16
LARGE = 1 << 24  # Bytes of output. With inputs as large, few last-level caches would hold it.


def add_streams(program: Op, views: Views, large: int) -> None:
    body = program.regions[0].entry
    read = {touch.view for touch in touches(program) if touch.op.kind is not cpu.STORE}
    b, later = Builder(), set[Op]()
    for op in program.walk():
        if op.kind is cpu.TASKS:
            statements = [x for x in op.regions[0].entry.ops if "lanes" in x.attrs]
            _fetch_ahead(statements, views)
            later.update(statements[1:])
        elif op in later and op.kind in (cpu.MAP, cpu.SCAN) and "across" not in op.attrs:
            for touch in _along_lanes(op, cpu.finish_of(op), views):
                if not any(views.overlap(touch.view, view) for view in read):
                    size = b.constant(touch.view.type.element.bytes)
                    bytes = reduce(b.mul, touch.view.type.shape, size)
                    touch.op.attrs["streaming"] = b.compare("uge", bytes, large)
        if op.kind in (cpu.MAP, cpu.REDUCE) and "lanes" in op.attrs:
            _fetch_beyond(op, views)
            _fetch_named_rows(op, views)
    body.ops[:0] = b.root.block.ops


def _along_lanes(statement: Op, block: Block, views: Views) -> list[Touch]:
    """The unconditional accesses to parameters that are adjacent along a statement's lanes."""
    lanes = block.args[statement["lanes"]]
    return [
        touch
        for touch in touches_in(block, statement)
        if touch.op in block.ops and touch.view.op is None
        if adjacency(touch, block, lanes, views) > 0
    ]


def _fetch_beyond(statement: Op, views: Views) -> None:
    """Loaded indices stall the loop often enough that the hardware's prefetcher falls behind."""
    block = statement.regions[0].entry
    loaded = {touch.op.result for touch in touches_in(block) if not touch.writes}
    if any(not loaded.isdisjoint(inputs_of(block, x.op["indices"])) for x in touches_in(block)):
        for touch in _along_lanes(statement, block, views):
            if not touch.writes and loaded.isdisjoint(inputs_of(block, touch.op["indices"])):
                touch.op.attrs["ahead"] = 2048


def _fetch_named_rows(statement: Op, views: Views) -> None:
    """Where loaded indices name rows, fetches those that a little further on in them are named."""
    block = statement.regions[0].entry
    lanes, b = block.args[statement["lanes"]], Builder()
    for touch in _along_lanes(statement, block, views):
        needed = inputs_of(block, touch.op["indices"])
        ops = [op for op in block.ops if not needed.isdisjoint(op.results)]
        loads = [op for op in ops if not is_total(op)]
        if touch.writes or len(loads) != 1 or loads[0].kind is not cpu.LOAD:
            continue
        view, indices = loads[0]["view"], loads[0]["indices"]
        if view.op is not None or not indices or lanes in inputs_of(block, indices):
            continue
        mapping: dict[Value, Value] = {}
        for op in ops:
            copy = clone(op, mapping)
            if op is loads[0]:
                first, *rest = copy["indices"]
                further = b.add(first, 1 if rest else _ROWS_AHEAD)
                last = b.add(b.apply("minsi", b.add(further, 1), view.type.shape[0]), -1)
                copy.attrs["indices"] = (last, *rest)
            b.root.block.ops.append(copy)
        row = tuple(mapping.get(index, index) for index in touch.op["indices"])
        b.emit(cpu.PREFETCH, view=touch.view, indices=row)
    block.ops[-1:-1] = b.root.block.ops


def _fetch_ahead(statements: list[Op], views: Views) -> None:
    if len(statements) < 2 or statements[0].kind is cpu.PRODUCT:
        return
    first, source = statements[0], statements[0].regions[0].entry
    box = first["extents"], first["lanes"]
    passes = [op for op in statements[1:] if (op["extents"], op["lanes"]) == box]
    if not passes:
        return
    host = max(passes, key=lambda op: sum(map(own_cost, op.regions[0].entry.ops))).regions[0].entry
    b, mapping = Builder(), dict(zip(source.args, host.args, strict=False))
    hidden = defined_in(first) - set(source.args)
    for op in source.ops:
        if is_total(op) and all(x in mapping or x not in hidden for x in op.operands):
            b.root.block.ops.append(clone(op, mapping))
    for touch in _along_lanes(first, source, views):
        row = (views.unit(touch.view) or 0) - 1
        indices: list[Value] = [mapping.get(index, index) for index in touch.op["indices"]]
        if row >= 0 and not touch.writes and hidden.isdisjoint(indices):
            tiled = [at for at, axis in enumerate(source.args) if axis is touch.op["indices"][row]]
            indices[row] = b.add(indices[row], first["extents"][tiled[0]] if tiled else 1)
            b.emit(cpu.PREFETCH, view=touch.view, indices=tuple(indices))
    host.ops[:0] = b.root.block.ops
