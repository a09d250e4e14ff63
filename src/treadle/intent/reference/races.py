"""Finds races between the iterations of parallel loops.

For each depth of loop and each kind of access, a shadow holds a stamp per cell: the last iteration
to make such an access, its op, and whether another iteration of the same loop had made one too.
The iterations of one run of a loop have consecutive numbers, so stale stamps are told by theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from treadle.intent.kir import ops as kir
from treadle.intent.reference.frames import Frame, counter_of, iteration
from treadle.intent.reference.memory import Memory, sparse_zeros
from treadle.ir.core import Op
from treadle.loom.failures import RACE
from treadle.loom.reference.values import Array
from treadle.support.errors import KernelError

READ, WRITE, UPDATE, WATCH = "reads", "writes", "updates", "atomically reads"
_CONFLICTS = {
    READ: (WRITE, UPDATE),
    WRITE: (WRITE, UPDATE, READ, WATCH),
    UPDATE: (WRITE, READ),
    WATCH: (WRITE,),
}
_SHIFT = 24  # A stamp is the iteration's number, then the op's, then the bit for "several".


def synchronize(frame: Frame, ordering: str) -> None:
    """Notes an atomic's release or acquire, for every iteration that it happens within."""
    machine = frame.machine
    for loop in frame.loops if ordering != "relaxed" else ():
        if loop.kind is kir.PARALLEL:
            numbers = frame[loop, "number"].tolist()
            machine.released.update(numbers if ordering != "acquire" else ())
            machine.acquired.update(numbers if ordering != "release" else ())


def is_shared(frame: Frame, memory: Memory) -> bool:
    depth = sum(loop.kind is kir.PARALLEL for loop in frame.loops)
    return memory.allocation is not None and depth > memory.allocation.depth


def record(
    op: Op,
    frame: Frame,
    kind: str,
    memory: Memory,
    lanes: Array,
    cells: Array,
    name: Callable[[int], str],
    changed: Sequence[Array] = (),
) -> None:
    """Checks and enters accesses to the elements that start at `cells`, one for each of `lanes`.

    Equal stores do not race. So for a store, `changed` says where its bits differ from the
    element's before the op, and where from the element's after it.
    """
    allocation, machine = memory.allocation, frame.machine
    assert allocation
    loops = [loop for loop in frame.loops if loop.kind is kir.PARALLEL]
    width = memory.bits.itemsize // allocation.unit
    cells = cells[:, None] + np.arange(width)
    for depth, loop in list(enumerate(loops))[allocation.depth :]:
        mine, counter, count = (
            np.broadcast_to(frame[key], frame.count)[lanes][:, None]
            for key in ((loop, "number"), counter_of(loop), (loop, "count"))
        )
        if (depth, kind) not in allocation.shadows:
            allocation.shadows[depth, kind] = sparse_zeros([allocation.length], np.int64)
        shadow = allocation.shadows[depth, kind]
        before, stamps = shadow[cells], mine << _SHIFT | machine.numbers[op] << 1
        shadow[cells] = stamps
        found = [(kind, before), (kind, shadow[cells])]
        found += [
            (other, allocation.shadows[depth, other][cells])
            for other in _CONFLICTS[kind]
            if other != kind and (depth, other) in allocation.shadows
        ]
        for turn, (other, seen) in enumerate(found):
            theirs = seen >> _SHIFT
            place = theirs - mine + counter
            rival = (place >= 0) & (place < count) & ((theirs != mine) | (seen & 1 != 0))
            if other == kind:
                shadow[cells[rival]] |= 1
                rival &= changed[turn][:, None] if changed else False
            if machine.acquired and rival.any():
                handed = (theirs == mine) | np.isin(theirs, list(machine.released))
                rival &= ~(handed & np.isin(mine, list(machine.acquired)))
            if rival.any():
                at, cell = np.unravel_index(rival.argmax(), rival.shape)
                who = iteration(loop, int(place[at, cell]))
                who = f"the iteration where {who}" if theirs[at, cell] != mine[at, 0] else "another"
                message = f"a race: this {kind} {name(int(at))}{frame.place(int(lanes[at]))}, "
                message += f"which another parallel iteration {other}"
                rival_op = machine.ops[(int(seen[at, cell]) & (1 << _SHIFT) - 1) >> 1]
                raise KernelError(
                    RACE, message, op.span, [(f"{who} {other} it here", rival_op.span)]
                )
