"""For an allocator: the values that an instruction of variable latency may still be using."""

from __future__ import annotations

from treadle.ir.core import Op, Value
from treadle.sass.dialect import Function
from treadle.sass.schedule.code import snapshot
from treadle.sass.schedule.scoreboards import READ, Scoreboards, bits
from treadle.sass.schedule.timing import timings_for


def busy_values(function: Function) -> dict[Op, tuple[Value, ...]]:
    """For each op with results, the values whose registers it could write only after a new wait.

    The function must be settled. Ops with the same answer share one tuple, and those with none
    are left out. A value may be dead by then, or be one of the op's own from the last iteration.
    """
    code = snapshot(function)
    code.require_known()
    boards = Scoreboards(code, timings_for(code.arch))
    held: dict[int, list[Value]] = {}
    for at, shift in boards.shift.items():
        op, timing = code.ops[at], boards.timings[at]
        read = op.operands[: len(code.shapes[at].reads)]
        held[READ << shift] = [value for value in read if value.type.bit & timing.late_reads]
        held[READ << shift + 1] = op.results
    answers: dict[int, tuple[Value, ...]] = {}
    found = {}
    for at, (op, pending) in enumerate(zip(code.ops, boards.pending, strict=True)):
        if op.results and (tokens := pending & ~boards.passed(at)):
            if tokens not in answers:
                answers[tokens] = tuple({v: None for token in bits(tokens) for v in held[token]})
            found[op] = answers[tokens]
    return found
