"""What the GPU program of a Python kernel shows of the compiler's decisions."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.explain.account import Note, note
from treadle.explain.reasons import check_note
from treadle.intent.gpu import ops as gpu
from treadle.ir.core import Op


def program_notes(program: Op) -> Iterator[Note]:
    ops = [op for top in gpu.body_of(program).ops for op in top.walk()]
    if work := [op for op in ops if op.kind.lanewise and gpu.shape_of(op.result)]:
        text = f"All this is one launch, of {program['warps']} warps an instance. The values "
        yield note("fused", text + "between its loads and its stores stay on the chip.", *work)
    for op in program.walk():
        if op.kind in gpu.ACCESSES:
            yield _access(op)
        elif op.kind is gpu.DOT:
            (m, k), (_, n) = (gpu.shape_of(op[side]) for side in ("lhs", "rhs"))
            text = f"The product takes tiles of {m} by {k} and {k} by {n} at each step."
            yield note("vectorised", text, op)
        elif op.kind is gpu.BARRIER:
            yield note("cut", "The threads wait here, since they touch what others wrote.", op)
        elif op.kind in (gpu.REQUIRE, gpu.REPORT) and op.span != program.span:
            message = program["sites"][op["site"]].message
            yield check_note(op, message, op.operands[0], once=op.kind is gpu.REQUIRE)


def _access(op: Op) -> Note:
    shape = gpu.shape_of(op.result if op.kind is gpu.LOAD else op["value"])
    view = f"`{op['view'].name}`" if op["view"].name else "memory"
    if not shape:
        return note("scalar", f"One element of {view}, the same for the whole instance.", op)
    text = f"Blocks of {' by '.join(map(str, shape))} elements of {view}, "
    if op.get("mask") is None:
        return note("vectorised", text + "with no mask, since all of each is in bounds.", op)
    return note("masked", text + "under a mask, since some of a block may be unwanted.", op)
