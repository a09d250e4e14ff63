"""What the ops of a program read and write, and which may be moved."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from treadle.intent.analysis.affine import Affine, affine
from treadle.intent.cpu import ops as cpu
from treadle.ir.core import Block, Op, Value
from treadle.ir.rewrite import captures, remove_dead_code
from treadle.loom import folds
from treadle.loom.integers import DIVISIONS


class Touch(NamedTuple):
    """One access. `point` has the arguments of the statement's region that it is in, if any."""

    op: Op
    statement: Op | None
    point: Sequence[Value]

    @property
    def view(self) -> Value:
        view: Value = self.op["view"]
        return view

    @property
    def writes(self) -> bool:
        return self.op.kind is not cpu.LOAD

    def indices(self, axes: Sequence[Value | None]) -> list[Affine]:
        """The linear form of each index, with these values in place of the point's."""
        names = {arg: axis for arg, axis in zip(self.point, axes, strict=False) if axis}
        forms = map(affine, self.op["indices"])
        return [Affine(x.constant, {names.get(v, v): k for v, k in x.terms.items()}) for x in forms]


def touches_in(block: Block, statement: Op | None = None) -> list[Touch]:
    point = block.args[: len(statement["extents"])] if statement else ()
    ops = (inner for op in block.ops for inner in op.walk())
    return [Touch(op, statement, point) for op in ops if op.kind in cpu.ACCESSES]


def touches(op: Op) -> list[Touch]:
    if op.kind in cpu.ACCESSES:
        return [Touch(op, None, ())]
    if op.kind in cpu.STATEMENTS:
        return [touch for block in cpu.indexed(op) for touch in touches_in(block, op)]
    return [
        touch for region in op.regions for inner in region.entry.ops for touch in touches(inner)
    ]


class Views:
    """What is known of a program's views: which share bytes, and which axis has stride one."""

    def __init__(self, program: Op) -> None:
        parameters = program.regions[0].entry.args[program["dimensions"] : -1]
        self._units = dict(zip(parameters, program["unit"], strict=True))
        self._same = {
            frozenset((parameters[one], parameters[other])): same
            for one, other, same in program["overlaps"]
        }

    def unit(self, view: Value) -> int | None:
        axis: int | None = self._units.get(view, len(view.type.shape) - 1)
        return axis if view.type.shape else None

    def overlap(self, one: Value, other: Value) -> bool:
        return one is other or frozenset((one, other)) in self._same

    def same(self, one: Value, other: Value) -> bool:
        """Whether equal indices, and only those, mean the same element in both."""
        return one is other or self._same.get(frozenset((one, other)), False)

    def clashes(self, first: Iterable[Touch], second: Sequence[Touch]) -> list[tuple[Touch, Touch]]:
        """The pairs whose order may matter."""
        viewed, near, found = [(y.view, y) for y in second], dict[Value, list[Touch]](), []
        for x in first:
            view, writes = x.view, x.writes
            if view not in near:
                near[view] = [
                    y for at, y in viewed if at is view or (self._same and self.overlap(view, at))
                ]
            found += [(x, y) for y in near[view] if writes or y.writes]
        return found


def defined_in(op: Op) -> set[Value]:
    inner = list(op.walk())
    args = (arg for each in inner for region in each.regions for arg in region.entry.args)
    return {*args, *(result for each in inner for result in each.results)}


def inputs_of(block: Block, values: Iterable[Value]) -> set[Value]:
    """Everything that the values are computed from, in and around a block."""
    needed = set(values)
    for op in reversed(block.ops):
        if not needed.isdisjoint(op.results):
            needed.update(captures(op))
    return needed


def is_total(op: Op) -> bool:
    """Whether an op is arithmetic that may run anywhere, since it cannot fail."""
    if op.kind.lanewise in DIVISIONS and not op.get("safe"):
        return bool((folds.elements(op.operands[1]) or (0,))[0] > 0)
    return bool(op.kind.lanewise) or op.name == "scf.select" or op.name.endswith(".constant")


def remove_unread(block: Block) -> None:
    """Removes the block's buffers that nothing reads, and all that only served to fill them."""
    while True:
        remove_dead_code(block)
        ops = [inner for op in block.ops for inner in op.walk()]
        read = {op["view"] for op in ops if op.kind in (cpu.LOAD, cpu.ATOMIC)}
        unread = {op.result for op in ops if op.kind is cpu.BUFFER} - read
        if not unread:
            return
        for each in (block, *(region.entry for op in ops for region in op.regions)):
            each.ops = [x for x in each.ops if x.kind is not cpu.STORE or x["view"] not in unread]
