"""How loops without products should fetch on NVIDIA's chips, where Triton does nothing unasked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from math import prod

from treadle.intent.gpu import ops as gpu
from treadle.ir.core import Op, Value
from treadle.loom.types import element_of

_AHEAD, _MOST_STAGES = 48 << 10, 8  # The bytes of shared memory for loads that are under way.
_WAITING = (gpu.STORE, gpu.REDUCE, gpu.SCAN)
_UNPIPELINED = (gpu.ATOMIC, gpu.BARRIER, gpu.HISTOGRAM, gpu.REPORT)


def _loops(program: Op) -> Iterator[tuple[Op, list[Op]]]:
    """Each innermost loop without a product, and its loads of fragments."""
    for loop in (op for op in program.walk() if op.name == "scf.for"):
        body = loop.regions[0].entry.ops
        if not any(
            op.kind is gpu.DOT or op.name in ("scf.for", "scf.if", "scf.while") for op in body
        ):
            yield loop, [op for op in body if op.kind is gpu.LOAD and gpu.shape_of(op.result)]


def choose_stages(program: Op) -> dict[Op, int]:
    """A recurrence would wait for memory at every trip, so it loads for later trips meanwhile."""
    constant, found = gpu.constant_views(program), {}
    for loop, loads in _loops(program):
        kinds = {op.kind for op in loop.regions[0].entry.ops}
        is_chained = loop.results and not kinds.isdisjoint(_WAITING)
        is_free = kinds.isdisjoint(_UNPIPELINED) and constant.keys() >= {*map(gpu.view_of, loads)}
        size = sum(prod(gpu.shape_of(x.result)) * element_of(x.result.type).bytes for x in loads)
        if is_chained and is_free and 0 < size <= _AHEAD:
            found[loop] = min(_AHEAD // size + 1, _MOST_STAGES)
    return found


def choose_evictions(program: Op) -> dict[Op, str]:
    """What a later loop over the same range reads again stays in the cache until then."""
    passes: defaultdict[tuple[Value, ...], list[list[Op]]] = defaultdict(list)
    for loop, loads in _loops(program):
        for view in dict.fromkeys(op["view"] for op in loads):
            passes[view, *loop.operands[:3]].append([op for op in loads if op["view"] is view])
    return {
        load: "evict_first" if loads is each[-1] else "evict_last"
        for each in passes.values()
        if len(each) > 1
        for loads in each
        for load in loads
    }
