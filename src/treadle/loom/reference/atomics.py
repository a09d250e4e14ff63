"""Atomic accesses. Those of one op are applied work-item by work-item, in order."""

from __future__ import annotations

import numpy as np

from treadle.ir.core import Op
from treadle.loom.failures import MISALIGNED
from treadle.loom.kernel import Kernel
from treadle.loom.reference.collisions import chain_of, in_turns
from treadle.loom.reference.frames import Frame, Step, plans
from treadle.loom.reference.lanewise import function_of
from treadle.loom.reference.races import ATOMIC_READ, ATOMIC_WRITE
from treadle.loom.reference.storage import Part, Place, parts
from treadle.loom.reference.values import UNSIGNED, Array, across, bits_of, from_bits
from treadle.loom.reference.views import pass_through, plan_place
from treadle.loom.types import Scalar


@plans("view.atomic.load", "view.atomic.store", "view.atomic.cmpxchg", "vector.atomic.cmpxchg")
@plans("view.atomic.rmw", "vector.atomic.rmw", "vector.atomic.rmw.mask")
@plans("view.atomic.reduce", "vector.atomic.reduce", "vector.atomic.reduce.mask")
def _atomic(op: Op, _: Kernel) -> Step:
    find, scalar = plan_place(op), op["view"].type.element
    action = op.name.split(".")[2]

    def step(frame: Frame) -> Array | None:
        place: Place = find(frame)
        place = place._replace(positions=across(place.positions, frame.count))
        ordering = frame.batch.ordering
        time = ordering.tick(op)
        _check_alignment(op, frame, place)
        found = list(parts(op, frame, place, time))
        old = np.zeros(place.positions.shape, UNSIGNED[place.size])
        for part in found:
            if action != "store" and (op.results or not op.get("kind", "").startswith("xchg")):
                part.check_written(op, frame)
            seen = part.read() if action == "load" else _update(op, frame, part, scalar)
            old[... if part.chosen is None else part.chosen] = seen
        if action == "cmpxchg":
            won = (old == bits_of(frame[op["expected"]])).any(axis=0)
            ordering.atomic(frame.ids[won], time, op["success_ordering"], op["scope"])
            ordering.atomic(frame.ids[~won], time, op["failure_ordering"], op["scope"])
        else:
            ordering.atomic(frame.ids, time, op["ordering"], op["scope"])
        for part in found:
            part.record(ATOMIC_READ if action == "load" else ATOMIC_WRITE)
        return pass_through(op, frame, place, from_bits(old, scalar)) if op.results else None

    return step


def _check_alignment(op: Op, frame: Frame, place: Place) -> None:
    view, size = place.view, place.size
    # Scratch is as well aligned as any scalar needs, whatever it asked for.
    bases = np.array([0 if each.span else each.address for each in frame.batch.allocations])
    wrong = (bases[view.root] + view.offset) % size != 0
    if (wrong := wrong if place.mask is None else wrong & place.mask).any():
        text = f"{op.name} is misaligned: the address of byte {{}} is not a multiple of {size}"
        raise frame.fault(MISALIGNED, op, wrong, text, view.offset + place.positions * size)


def _update(op: Op, frame: Frame, part: Part, scalar: Scalar) -> Array:
    """Applies an op's updates to one allocation, and gives the bits that each one found."""
    part.mark_written(op, frame)
    initial = part.read()
    cells, items = np.broadcast_arrays(part.touch.cells, part.touch.items)
    bytewise = part.touch.unit != part.size
    keys, items = (cells[..., 0], items[..., 0]) if bytewise else (cells, items)
    order = np.lexsort((items.ravel(), keys.ravel()))
    starts = np.flatnonzero(np.diff(keys.ravel()[order], prepend=-1))

    def operand(field: str) -> Array:
        return np.broadcast_to(part.select(frame[op[field]]), keys.shape).ravel()[order]

    current = initial.ravel()[order[starts]]
    if "kind" in op.attrs and not op["kind"].startswith("xchg"):
        seen, final = _combine(op["kind"], scalar, starts, current, operand("value"))
    elif op.name.endswith("cmpxchg"):
        seen, final = _swap(starts, current, operand("expected"), operand("replacement"))
    else:
        values = operand("value")
        seen, final = np.roll(values, 1), values[np.append(starts[1:], 0) - 1]
        seen[starts] = current
    frame.batch.changes += not np.array_equal(current, final)
    targets = cells.reshape(keys.size, -1)[order[starts]].ravel()
    part.allocation.words(part.touch.unit)[targets] = final.view(UNSIGNED[part.touch.unit])
    old = np.empty_like(seen)
    old[order] = seen
    return old.reshape(keys.shape)


def _combine(
    kind: str, scalar: Scalar, starts: Array, current: Array, bits: Array
) -> tuple[Array, Array]:
    """What each update finds and what each address ends with. `starts` begins a run per address."""
    combine = function_of(kind, scalar)
    values, totals = from_bits(bits, scalar), from_bits(current.copy(), scalar)
    order, chain = np.arange(len(values)), chain_of(combine, values)
    seen = in_turns(order, starts, totals, lambda old, at: combine(old, values[at]), chain)
    return bits_of(seen), bits_of(totals)


def _swap(
    starts: Array, current: Array, expected: Array, replacements: Array
) -> tuple[Array, Array]:
    """Like `_combine`, for compare-and-exchange."""
    seen, final = [], []
    attempts = list(zip(expected.tolist(), replacements.tolist(), strict=True))
    bounds = [*starts.tolist(), len(attempts)]
    for held, start, end in zip(current.tolist(), bounds, bounds[1:], strict=False):
        for wanted, replacement in attempts[start:end]:
            seen.append(held)
            held = replacement if held == wanted else held
        final.append(held)
    return np.array(seen, current.dtype), np.array(final, current.dtype)
