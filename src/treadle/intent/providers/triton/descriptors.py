"""Legalisation: the loads that take Triton's descriptor form, which the copy engine (TMA) runs.

The rules are those of `tl.make_tensor_descriptor`. A descriptor costs each instance a write to
global memory, so only operands of a product in a loop that is not brief get one.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.intent.providers.launching.backend import VECTOR, Alignment
from treadle.ir.core import Op, Value

_MOST_AXES, _LONGEST_BOX = 5, 256


class Descriptor(NamedTuple):
    """`axes` are the view's, with the contiguous one last. `box` has a block's extent on each."""

    view: Value
    axes: tuple[int, ...]
    box: tuple[Value | int, ...]


def choose_descriptors(program: Op, alignment: Alignment) -> dict[Op, Descriptor]:
    # The engine's reads are not ordered with the threads' writes.
    units = {
        view: program["unit"][at]
        for view, at in gpu.constant_views(program).items()
        if at in alignment.views and not program["wide"]
    }
    chosen = {}
    for loop in (op for op in program.walk() if op.name == "scf.for" and not op.get("brief")):
        body = loop.regions[0].entry.ops
        for operand in (x for op in body if op.kind is gpu.DOT for x in op.operands[:2]):
            while operand.op and operand.op.kind is gpu.TRANSPOSE:
                operand = operand.op["source"]
            load = operand.op
            if load is None or load not in body or load.kind is not gpu.LOAD:
                continue
            if load["view"] in units and (descriptor := _descriptor(load, units[load["view"]])):
                chosen[load] = descriptor
    return chosen


def _descriptor(load: Op, unit: int) -> Descriptor | None:
    view = load["view"]
    rank, element = len(view.type.shape), view.type.element
    if not load.get("origin") or not load.get("aligned") or unit not in load["axes"]:
        return None
    extents = gpu.shape_of(load.result)
    row = extents[load["axes"].index(unit)] * element.bytes
    # Triton multiplies f32 without the matrix units, from registers.
    if rank > _MOST_AXES or row < VECTOR or max(extents) > _LONGEST_BOX or element.bits > 16:
        return None
    axes = (*(axis for axis in range(rank) if axis != unit), unit)
    box = dict(zip(load["axes"], load.result.type.shape, strict=True))
    return Descriptor(view, axes, tuple(box.get(axis, 1) for axis in axes))
