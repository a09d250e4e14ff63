"""The rules of the `buffer` and `view` dialects."""

from __future__ import annotations

from treadle.ir.core import Op
from treadle.ir.verifier import Verifier
from treadle.loom.rules.access import (
    LOADS,
    STORES,
    UPDATES,
    any_origin,
    atomic_kind,
    exchange_orderings,
    one_element,
    refines,
    same_rank,
)
from treadle.loom.rules.base import (
    BYTES,
    HANDLE,
    SCALAR,
    STORABLE,
    VIEW,
    declare,
    exactly,
    one_of,
    passes_through,
    power_of_two,
    rule,
)
from treadle.loom.types import I32

declare(
    "buffer.alloca",
    power_of_two("base_alignment"),
    one_of("memory_space", "workgroup private global host generic"),
    byte_length=BYTES,
    result=HANDLE,
)
declare(
    "buffer.assume.alignment buffer.assume.noalias",
    passes_through,
    power_of_two("minimum_alignment"),
    operands=HANDLE,
    result=HANDLE,
)
declare(
    "buffer.assume.memory_space",
    one_of("memory_space", "global workgroup private constant host descriptor generic"),
    operands=HANDLE,
    result=HANDLE,
)
declare("buffer.assume.same_root", operands=HANDLE, result=HANDLE)
declare("buffer.view", buffer=HANDLE, byte_offset=BYTES, result=VIEW)
declare("buffer.pack", power_of_two("alignments"), lengths=BYTES, result=BYTES)
declare("buffer.length", buffer=HANDLE)
declare("buffer.load.i8.u", source=HANDLE, byte_offset=BYTES)
declare("buffer.store.i8", value=exactly(I32), target=HANDLE, byte_offset=BYTES)
declare(
    "buffer.copy",
    source=HANDLE,
    source_offset=BYTES,
    target=HANDLE,
    target_offset=BYTES,
    byte_length=BYTES,
)
declare("buffer.fill", pattern=STORABLE, target=HANDLE, target_offset=BYTES, byte_length=BYTES)
declare(
    "buffer.compare", lhs=HANDLE, lhs_offset=BYTES, rhs=HANDLE, rhs_offset=BYTES, byte_length=BYTES
)
declare("buffer.fence")

declare("view.refine", refines, source=VIEW, result=VIEW, elements="source result")
declare("view.prefetch", lambda op, _: any_origin(op, "indices", op["view"]), view=VIEW)
declare("view.load", one_element, LOADS, view=VIEW, result=SCALAR, elements="view result")
declare("view.store", one_element, STORES, view=VIEW, value=SCALAR, elements="view value")
declare("view.atomic.load", one_element, LOADS, view=VIEW, result=STORABLE, elements="view result")
declare("view.atomic.store", one_element, STORES, view=VIEW, value=STORABLE, elements="view value")
declare(
    "view.atomic.reduce view.atomic.rmw",
    one_element,
    UPDATES,
    atomic_kind,
    view=VIEW,
    value=STORABLE,
    result=SCALAR,
    elements="view value result",
)
declare(
    "view.atomic.cmpxchg",
    one_element,
    UPDATES,
    exchange_orderings,
    view=VIEW,
    expected=STORABLE,
    replacement=SCALAR,
    result=SCALAR,
    elements="view expected replacement result",
)


@rule("view.subview", source=VIEW, result=VIEW, elements="source result")
def _subview(op: Op, _: Verifier) -> None:
    same_rank(op, op.result, op["source"])
    any_origin(op, "offsets", op["source"])
