"""Which views an op reads and writes. Two parameters may still share memory."""

from __future__ import annotations

from typing import NamedTuple

from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value
from treadle.loom.types import Shaped

ACCESSES = (kir.LOAD, kir.STORE, kir.SCATTER, kir.ATOMIC)


class Effects(NamedTuple):
    reads: frozenset[Value]
    writes: frozenset[Value]


def effects(op: Op) -> Effects:
    """The views that an op or anything nested in it touches, its own buffers among them."""
    accesses = [
        each for each in op.walk() if each.kind in ACCESSES and source_of(each).type.form == "view"
    ]
    return Effects(
        frozenset(source_of(each) for each in accesses if reads(each)),
        frozenset(source_of(each) for each in accesses if writes(each)),
    )


def reads(access: Op) -> bool:
    return access.kind is not kir.STORE


def writes(access: Op) -> bool:
    return access.kind is not kir.LOAD and access.get("kind") != "load"


def needs_written(access: Op) -> bool:
    """Whether the elements must have been written before. An exchange may be the first write."""
    return reads(access) and not access.get("kind", "").startswith("xchg")


def source_of(access: Op) -> Value:
    """The view or tensor whose elements an access picks."""
    return access.operands[0 if access.kind is kir.LOAD else 1]


def shape_of(access: Op) -> tuple[int | Value, ...]:
    """The shape of what is read or written; empty for a scalar."""
    type = (access.result if access.kind is kir.LOAD else access.operands[0]).type
    return type.shape if isinstance(type, Shaped) else ()


def parameters_of(kernel: Op) -> dict[Value, kir.Parameter]:
    args = kernel.regions[0].entry.args[len(kernel["dimensions"]) :]
    return dict(zip(args, kernel["parameters"], strict=True))


def usual_units(kernel: Op) -> tuple[int | None, ...]:
    """Each parameter's axis of stride one, if it is row-major unless declared otherwise."""
    units: list[int | None] = []
    for parameter in kernel["parameters"]:
        strides = parameter.strides or [None] * len(parameter.shape)
        declared = [axis for axis, stride in enumerate(strides) if stride == 1]
        free = [axis for axis, stride in enumerate(strides) if stride is None]
        units.append(max(declared or free, default=None))
    return tuple(units)


def name_of(source: Value, kernel: Op) -> str:
    """What a message calls a view or a tensor."""
    if parameter := parameters_of(kernel).get(source):
        return f"`{parameter.name}`"
    return "the buffer" if source.type.form == "view" else "the tensor"
