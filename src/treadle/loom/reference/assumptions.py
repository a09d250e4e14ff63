"""The promises that a kernel makes, which this device holds it to."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from treadle.ir.core import Op, Value
from treadle.loom.failures import ASSERTION, FALSE_ASSUME
from treadle.loom.reference.floats import Function
from treadle.loom.reference.frames import Frame, runs
from treadle.loom.reference.lanewise import RELATIONS
from treadle.loom.reference.storage import Allocation
from treadle.loom.reference.values import Array, Buffer, bits_of
from treadle.loom.types import Predicate

_PREDICATES: dict[str, Function] = {
    **RELATIONS,
    "min": np.greater_equal,
    "max": np.less_equal,
    "range": lambda value, low, high: (low <= value) & (value <= high),
    "mul": lambda value, factor: (np.fmod(value, factor) == 0) & ((factor != 0) | (value == 0)),
    "pow2": lambda value: (value > 0) & (value & value - 1 == 0),
    "finite": np.isfinite,
    "not_nan": lambda value: ~np.isnan(value),
    "not_inf": lambda value: ~np.isinf(value),
}


def check_predicates(op: Op, frame: Frame, predicates: Iterable[Predicate]) -> None:
    for name, arguments in predicates:
        named = [each for each in arguments if isinstance(each, Value)]
        numbers = [_number(frame, each) for each in arguments]
        if name in ("ult", "ule"):
            mask = np.uint64(2 ** max((each.type.bits for each in named), default=64) - 1)
            holds = RELATIONS[name[1:]](*(bits_of(number) & mask for number in numbers))
        else:
            holds = _PREDICATES[name](*numbers)
        if not holds.all():
            found = " and ".join(f"{each} is {{}}" for each in named)
            text = f"false assume: {name}({', '.join(map(str, arguments))}) fails, as {found}"
            raise frame.fault(FALSE_ASSUME, op, ~holds, text, *(_number(frame, v) for v in named))


def _number(frame: Frame, argument: int | Value) -> Array:
    is_float = isinstance(argument, Value) and argument.type.family == "float"
    return frame.index(argument).astype(np.float64 if is_float else np.int64, copy=False)


@runs("index.assume", "scalar.assume")
def _assume(op: Op, frame: Frame) -> list[Any]:
    values = [frame[value] for value in op.operands]
    frame.update(zip(op.results, values, strict=True))  # Predicates may name either.
    check_predicates(op, frame, op.get("predicates", ()))
    return values


@runs("kernel.assert")
def _assert(op: Op, frame: Frame) -> None:
    condition = frame[op["condition"]]
    if not condition.all():
        text = "kernel.assert failed" + (": {}" if op.get("message") else "")
        raise frame.fault(ASSERTION, op, ~condition, text, np.array(op.get("message", "")))


def _allocations(frame: Frame, buffer: Buffer) -> list[tuple[int, Allocation]]:
    return [(root, frame.batch.allocations[root]) for root in np.unique(buffer.root).tolist()]


@runs("buffer.assume.memory_space")
def _memory_space(op: Op, frame: Frame) -> Buffer:
    buffer: Buffer = frame[op["buffer"]]
    wanted = op["memory_space"]
    for root, allocation in _allocations(frame, buffer):
        scratch = {allocation.space, wanted} & {"workgroup", "private"}
        if scratch and wanted not in (allocation.space, "unknown", "generic"):
            text = f"false assume: {allocation.name} is in {allocation.space} memory, not {wanted}"
            raise frame.fault(FALSE_ASSUME, op, buffer.root == root, text)
    return buffer


@runs("buffer.assume.same_root")
def _same_root(op: Op, frame: Frame) -> Buffer:
    """Not checked: two arguments may be parts of one allocation that only the caller sees."""
    buffer: Buffer = frame[op["buffer"]]
    return buffer


@runs("buffer.assume.alignment")
def _alignment(op: Op, frame: Frame) -> list[Buffer]:
    buffers, wanted = [frame[value] for value in op.operands], op["minimum_alignment"]
    for buffer in buffers:
        for root, allocation in _allocations(frame, buffer):
            if allocation.address % wanted and len(allocation.data):
                found = allocation.address & -allocation.address
                text = f"false assume: {allocation.name} is aligned to {found} bytes, not {wanted}"
                raise frame.fault(FALSE_ASSUME, op, buffer.root == root, text)
    return buffers


@runs("buffer.assume.noalias")
def _noalias(op: Op, frame: Frame) -> list[Buffer]:
    """Two buffers that both make this promise may share bytes only if neither is written."""
    batch, buffers = frame.batch, [frame[value] for value in op.operands]
    for buffer in buffers:
        for (root, a), other in product(_allocations(frame, buffer), batch.unaliased):
            b = batch.allocations[other]
            if a is not b and (a.stored or b.stored) and np.may_share_memory(a.data, b.data):
                text = f"false assume: {b.name} and {a.name} overlap, and the kernel writes to one"
                raise frame.fault(FALSE_ASSUME, op, buffer.root == root, text)
        if buffer.root.size == 1:
            batch.unaliased.add(buffer.root.item())
    return buffers
