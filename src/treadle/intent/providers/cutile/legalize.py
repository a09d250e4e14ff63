"""Legalisation: a copy of the GPU program with the forms that cuTile has."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.launch import result_of
from treadle.intent.providers.launching.backend import Alignment
from treadle.ir.core import Block, Op, Value
from treadle.ir.rewrite import clone
from treadle.ir.table import OpKind
from treadle.loom.dialects import OPS
from treadle.loom.types import Scalar, element_of

LOAD = OpKind(
    "cutile.load",
    ["view"],
    effect="read",
    doc="An aligned box, by its `index` on each axis of the view, counted in tiles of `box`. Only "
    "if it is `padded` may it reach past the view. It is skipped, and reads as zero, unless the "
    "first of each pair in `doubts` is less than the second: cuTile leaves a tile undefined that "
    "lies wholly outside.",
)
STORE = OpKind("cutile.store", ["value", "view"], effect="write", doc="As `cutile.load`.")
_TILED = {gpu.LOAD: LOAD, gpu.STORE: STORE}


def legalize(program: Op, alignment: Alignment) -> Op:
    program = clone(program, {})
    _Legalizer(program, alignment).block(gpu.body_of(program))
    return program


def _number(value: Value) -> Any:
    return value.op.attrs.get("value") if value.op else None


class _Legalizer:
    def __init__(self, program: Op, alignment: Alignment) -> None:
        views = gpu.body_of(program).args[len(program["dimensions"]) :]
        self._forward = {views[at] for at in alignment.forward}
        self._filled = {views[at] for at in alignment.views}

    def block(self, block: Block) -> None:
        """Barriers go, since cuTile orders an instance's accesses to arrays that may overlap."""
        ops: list[Op] = []
        indices: dict[tuple[Value, Value | int], Value] = {}
        for op in block.ops:
            for region in op.regions:
                self.block(region.entry)
            if op.kind is gpu.FLAT:
                self._forward.add(op.result)
            elif op.get("aligned") and op["view"] in self._forward:
                self._tile(op, ops, indices)
            elif op.kind in gpu.ACCESSES:
                op.attrs.pop("origin", None)
            elif op.kind.lanewise or op.name == "scf.select":
                _fold(op)
            ops += [op] * (op.kind is not gpu.BARRIER)
        block.ops = ops

    def _tile(self, op: Op, ops: list[Op], indices: dict[tuple[Value, Value | int], Value]) -> None:
        view, origin = op["view"], op["origin"]
        sizes = dict(zip(op["axes"], (op.get("value") or op.result).type.shape, strict=True))
        box = tuple(sizes.get(axis, 1) for axis in range(len(origin)))
        for pair in zip(origin, box, strict=True):
            if pair not in indices:
                indices[pair] = _index(*pair, ops, op)
        doubts = tuple(
            (origin[axis], view.type.shape[axis])
            for axis in op["doubtful"]
            if view not in self._filled or _number(origin[axis]) != 0
        )
        index = tuple(indices[pair] for pair in zip(origin, box, strict=True))
        op.kind = _TILED[op.kind]
        op.attrs = {"index": index, "box": box, "padded": "mask" in op.attrs, "doubts": doubts}


def _index(origin: Value, size: Value | int, ops: list[Op], access: Op) -> Value:
    """origin / size, which is exact."""

    def made(name: str, *operands: Value, **attrs: Any) -> Value:
        ops.append(Op(OPS[f"scalar.{name}"], operands, [origin.type], attrs, (), access.span))
        return ops[-1].result

    count = size if isinstance(size, int) else _number(size)
    if count == 1 or _number(origin) == 0:
        return origin
    if origin.op and origin.op.kind.lanewise == "muli":
        for factor, other in origin.op.operands, origin.op.operands[::-1]:
            if _number(other) == count and _number(factor) is None:
                return factor
    if isinstance(size, int):
        size = made("constant", value=size)
    elif size.type is not origin.type:
        size = made("extsi", size)
    index = made("divsi", origin, size, natural=True)
    _fold(ops[-1])
    return index


def _fold(op: Op) -> None:
    """cuTile would do this in Python's arithmetic, where an overflow is an error.

    Sums and products of parameters stay, for the reader.
    """
    numbers = list(map(_number, op.operands))
    if None in numbers or not isinstance(op.result.type, Scalar):
        return
    is_named = any(value.op and value.op.kind is gpu.PARAMETER for value in op.operands)
    if not is_named or element_of(op.result.type).family == "float":
        with np.errstate(all="ignore"):
            op.attrs = {"value": result_of(op, numbers)}
        op.kind, op.operands = OPS["scalar.constant"], []
