"""Branches, loops, region folds and checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from treadle.intent.kir import ops as kir
from treadle.intent.reference.frames import Frame, batches, counter_of, runs
from treadle.intent.reference.values import concatenate, data_of, merge, take
from treadle.ir.core import Op
from treadle.loom.failures import STEP
from treadle.loom.numbers import dtype_of
from treadle.loom.reference.values import Array

_LANES = 1 << 16
_MOST_CUTS = 4


@runs(kir.CHECK)
def _check(op: Op, frame: Frame) -> list[Array]:
    if not (holds := frame.sound(op["condition"])).all():
        details = map(data_of, frame.all(op["details"]))
        raise frame.fault(op["code"], op, op["message"], ~holds, *details)
    return []


@runs("scf.if")
def _branch(op: Op, frame: Frame) -> list[Array]:
    condition, pieces = frame.sound(op["condition"]), []
    for region, taken in zip(op.regions, (condition, ~condition), strict=False):
        if taken.all():
            return frame.run(region.entry)
        if len(lanes := np.flatnonzero(taken)):
            pieces.append((lanes, frame.subset(lanes).run(region.entry)))
    return merge(pieces, frame.count)


def _repeat(
    frame: Frame,
    carried: Sequence[Array],
    test: Callable[[Frame, Sequence[Array]], tuple[Array, Sequence[Array]]],
    trip: Callable[[Frame, Sequence[Array]], Sequence[Array]],
) -> list[Array]:
    """Alternates a test and a trip. Lanes leave, with what the test gave them, as it fails."""
    lanes, active = np.arange(frame.count), frame
    left: list[tuple[Array, Sequence[Array]]] = []
    while True:
        going, carried = test(active, carried)
        if not going.any():
            return merge([*left, (lanes, carried)], frame.count) if left else list(carried)
        if not going.all():
            done, staying = np.flatnonzero(~going), np.flatnonzero(going)
            left.append((lanes[done], [take(value, done) for value in carried]))
            lanes, carried = lanes[staying], [take(value, staying) for value in carried]
            active = frame.subset(lanes)
        carried = trip(active, carried)


@runs("scf.while")
def _while(op: Op, frame: Frame) -> list[Array]:
    before, after = (region.entry for region in op.regions)

    def test(active: Frame, carried: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        active[op], *forwarded = active.run(before, carried)
        return active.sound(op), forwarded

    return _repeat(frame, frame.all(op.operands), test, lambda active, x: active.run(after, x))


@runs("scf.for")
def _for(op: Op, frame: Frame) -> list[Array]:
    start, _, step = (frame.sound(bound) for bound in op.operands[:3])
    if (step < 1).any():
        raise frame.fault(STEP, op, "a step must be positive, got {}", step < 1, step)

    def test(active: Frame, carried: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        return carried[0] < data_of(active[op["upper_bound"]]), carried

    def trip(active: Frame, carried: Sequence[Array]) -> Sequence[Array]:
        counter, outer = carried[0], active.loops
        active.loops = (*outer, op)
        results = active.run(op.regions[0].entry, carried)
        active.loops = outer
        after = counter + data_of(active[op["step"]])
        return [np.where(after < counter, np.iinfo(after.dtype).max, after), *results]

    return _repeat(frame, [start, *frame.all(op["inits"])], test, trip)[1:]


@runs(kir.PARALLEL)
def _parallel(op: Op, frame: Frame) -> list[Array]:
    counts = np.broadcast_to(np.maximum(frame.sound(op["count"]), 0), frame.count)
    ends, first = np.cumsum(counts), frame.machine.iterations
    frame.machine.iterations += int(ends[-1])
    for numbers in batches(int(ends[-1]), _LANES):
        lanes = np.searchsorted(ends, numbers, side="right")
        inner = frame.subset(lanes)
        inner.loops += (op,)
        inner[op, "number"], inner[op, "count"] = numbers + first, counts[lanes]
        inner[counter_of(op)] = numbers - (ends - counts)[lanes]
        inner.run(op.regions[0].entry)
    return []


def _slices(op: Op, frame: Frame) -> list[list[Array]]:
    """The start and the count of each slice. An axis that can be cut is."""
    [extent], random = frame.shape([op["extent"]]), frame.machine.random
    if not extent:
        return []
    cuts = random.sample(range(1, extent), min(random.randint(1, _MOST_CUTS), extent - 1))
    ends = pairwise([0, *sorted(cuts), extent])
    return [[np.array([start]), np.array([stop - start])] for start, stop in ends]


@runs(kir.REGION_FOLD)
def _fold(op: Op, frame: Frame) -> list[Array]:
    summarize, combine = (region.entry for region in op.regions)
    summaries = [frame.all(op["identities"])]
    summaries += [frame.run(summarize, part) for part in _slices(op, frame)]
    while len(summaries) > 1:
        at = frame.machine.random.randrange(len(summaries) - 1)
        summaries[at : at + 2] = [frame.run(combine, summaries[at] + summaries[at + 1])]
    return summaries[0]


@runs(kir.REGION_SCAN)
def _scan(op: Op, frame: Frame) -> list[Array]:
    summarize, combine, apply, emit = (region.entry for region in op.regions)
    prefix, initial = frame.all(op["identities"]), frame.all(op["states"])
    state, pieces = initial, []
    for part in _slices(op, frame):
        pieces.append(frame.run(emit, part + state))
        prefix = frame.run(combine, prefix + frame.run(summarize, part))
        state = frame.run(apply, prefix + initial)
    outputs = [
        concatenate([piece[at] for piece in pieces], axis + 1)
        if pieces
        else np.zeros((1, *frame.shape(result.type.shape)), dtype_of(result.type.element))
        for at, (axis, result) in enumerate(zip(op["axes"], op.results, strict=False))
    ]
    return outputs + state
