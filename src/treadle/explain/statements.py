"""What the CPU program of a Python kernel shows of the compiler's decisions."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.explain.account import Note, note
from treadle.explain.reasons import check_note
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import Views, touches, touches_in
from treadle.intent.cpu.vectorize import adjacency
from treadle.ir.core import Block, Op, Value
from treadle.loom import folds
from treadle.loom.lowering.items import CHECK
from treadle.loom.types import I1, I64
from treadle.support.wording import listed

_NOUNS = {cpu.MAP: "loop", cpu.REDUCE: "reduction", cpu.SCAN: "scan", cpu.PRODUCT: "product"}


def program_notes(program: Op) -> Iterator[Note]:
    body, views = program.regions[0].entry, Views(program)
    for op in program.walk():
        if op.kind is cpu.TASKS:
            yield note("parallel", "Its iterations are independent, so threads share them.", op)
        elif op.kind in cpu.STATEMENTS and not op.get("rare"):
            yield from _fusion(op)
            yield from _lanes(op, views)
        elif op.kind is cpu.BUFFER and op.result.type.shape:
            yield _buffer(op, body)
        elif op.kind is CHECK and op.span != program.span:
            yield check_note(op, op["message"], op["condition"], once=op in body.ops)


def _fusion(statement: Op) -> Iterator[Note]:
    ops = [x for block in cpu.indexed(statement) for op in block.ops for x in op.walk()]
    work = [op for op in ops if op.kind.lanewise and op.result.type not in (I1, I64)]
    work = [op for op in work if op.span != statement.span and op.kind.lanewise != "bitcast"]
    if work:
        names = listed(_function(op) for op in work)
        text = (
            f"One {_NOUNS[statement.kind]} also computes {names}. Each element is used at the "
            "point where it is made, so nothing between them goes through memory."
        )
        yield note("fused", text, statement, *work)


def _function(op: Op) -> str:
    """`expf` as `exp`, and `divsi` as `div`."""
    name = op.kind.lanewise or op.name
    for suffix in ("si", "ui", "f", "i"):
        if name.endswith(suffix):
            return name.removesuffix(suffix)
    return name


def _lanes(statement: Op, views: Views) -> Iterator[Note]:
    noun, lanes = _NOUNS[statement.kind], statement.get("lanes")
    if statement.kind is cpu.PRODUCT:
        text = "The product's operands are packed, and each tile of its result stays in registers."
        yield note("vectorised", text, statement)
    elif lanes is not None:
        steps = [
            (adjacency(touch, block, block.args[lanes], views), touch)
            for block in cpu.indexed(statement)
            for touch in touches_in(block, statement)
        ]
        adjacent = listed(_name(touch.view) for step, touch in steps if step > 0)
        text = f"The {noun} has vector lanes along its axis {_axis(statement, lanes)}"
        text += f", where the elements of {adjacent} are adjacent." if adjacent else "."
        yield note("vectorised", text, statement)
        for touch in (touch for step, touch in steps if step < 0):
            if "across" in statement.attrs:
                text = "is adjacent along another axis, so its tiles are transposed in registers."
                yield note("vectorised", f"{_name(touch.view)} {text}", touch.op)
            else:
                text = "is reached one element at a time, since the lanes' indices are far apart."
                yield note("gathered", f"{_name(touch.view)} {text}", touch.op)
    elif "ordered" in statement["roles"]:
        text = f"The {noun} is scalar, since two of its points may update the same element."
        yield note("scalar", text, statement)


def _buffer(op: Op, body: Block) -> Note:
    view = op.result
    statements = [x for top in body.ops for x in top.walk() if x.kind in cpu.STATEMENTS]
    uses = [(x, touch) for x in statements for touch in touches(x) if touch.view is view]
    readers = [statement for statement, touch in uses if not touch.writes]
    stores = [touch.op["value"].op or touch.op for _, touch in uses if touch.writes]
    later = listed(f"a {_NOUNS[statement.kind]}" for statement in readers) or "later code"
    text = (
        f"Values of {view.type.element} wait in scratch memory, to be read by {later} that cannot "
        "be merged with the loop that makes them."
    )
    return note("stored", text, *(stores or [op]))


def _name(view: Value) -> str:
    return f"`{view.name}`" if view.name else "a scratch buffer"


def _axis(statement: Op, axis: int) -> str:
    extent = statement["extents"][axis]
    constant = folds.elements(extent)
    size = constant[0] if constant else extent.name
    return f"{axis}" if size is None else f"{axis} (of {size} elements)"
