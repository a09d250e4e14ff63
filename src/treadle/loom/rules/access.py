"""What the ops that address a view have in common: origins, cache hints and atomic rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.ir.core import Op, Value
from treadle.ir.verifier import Verifier, fault
from treadle.loom.rules.base import POSITION, Check, bad, check_kind, differ, require, static
from treadle.loom.types import INDEX
from treadle.support.wording import counted

_ONLY_FOR = {
    "last_use": "load",
    "writeback": "store",
    "non_temporal_writeback": "store",
}
_FAILURE_ORDERINGS = {
    "relaxed": ("relaxed",),
    "release": ("relaxed",),
    "acquire": ("relaxed", "acquire"),
    "acq_rel": ("relaxed", "acquire"),
    "seq_cst": ("relaxed", "acquire", "seq_cst"),
}


def any_origin(op: Op, field: str, whole: Value) -> None:
    """There is an index for each axis, in range or not."""
    indices = op[field]
    if len(indices) != len(whole.type.shape):
        found = counted(len(indices), "index", "indices")
        message = f"found {found} for {whole.type}, wanted {len(whole.type.shape)}"
        raise fault(op, "SUBRANGE/001", message, str(whole))
    for index in indices:
        if isinstance(index, Value) and index.type is not INDEX:
            require(op, index, POSITION)


def check_origin(op: Op, field: str, whole: Value, extents: Sequence[Any] = ()) -> None:
    """Also, `extents` fit along the last axes from each index that is a number."""
    any_origin(op, field, whole)
    check_bounds(op, op[field], whole, (1,) * (len(op[field]) - len(extents)) + tuple(extents))


def check_bounds(op: Op, indices: Sequence[Any], whole: Value, extents: Sequence[Any]) -> None:
    for axis, index in enumerate(indices):
        extent, size = extents[axis], whole.type.shape[axis]
        if isinstance(index, int) and (
            index < 0 or (static(extent, size) and index + extent > size)
        ):
            reach = (
                f"index {index} is" if extent in (0, 1) else f"{extent} elements from {index} go"
            )
            message = f"{reach} outside axis {axis} of {whole.type}"
            raise fault(op, "SUBRANGE/004", message, str(index))


def one_element(op: Op, _: Verifier) -> None:
    check_origin(op, "indices", op["view"])


def hints(access: str) -> Check:
    """A check of the cache hints of a `load`, a `store` or an `atomic`."""

    def check(op: Op, _: Verifier) -> None:
        temporal = op.attrs.get("cache_temporal")
        if (temporal is None) != ("cache_scope" not in op.attrs):
            missing = "cache_scope" if temporal else "cache_temporal"
            raise bad(op, missing, "cache_scope and cache_temporal together")
        if temporal and (
            temporal not in ("regular", "non_temporal")
            if access == "atomic"
            else _ONLY_FOR.get(temporal, access) != access
        ):
            raise bad(op, "cache_temporal", f"a hint that suits this {access}")

    return check


LOADS, STORES, UPDATES = hints("load"), hints("store"), hints("atomic")


def atomic_kind(op: Op, _: Verifier) -> None:
    check_kind(op, op["value"])
    if op["kind"].startswith("xchg") and not op.results:
        raise bad(op, "kind", "a kind that combines; an exchange needs the rmw form")
    if op.get("flags") and op["kind"] != "addf":
        raise fault(op, "STRUCTURE/014", f"noftz is for addf, not {op['kind']}", "noftz")


def exchange_orderings(op: Op, _: Verifier) -> None:
    allowed = _FAILURE_ORDERINGS[op["success_ordering"]]
    if op["failure_ordering"] not in allowed:
        raise bad(op, "failure_ordering", f"{' or '.join(allowed)} with {op['success_ordering']}")


def same_rank(op: Op, value: Value, other: Value) -> None:
    if len(value.type.shape) != len(other.type.shape):
        raise differ(op, "SHAPE/001", value, "rank", other)


def refines(op: Op, _: Verifier) -> None:
    """The result has the operand's dimensions, wherever both are numbers."""
    source = op.operands[0]
    same_rank(op, op.result, source)
    for old, new in zip(source.type.shape, op.result.type.shape, strict=True):
        if static(old, new) and old != new:
            raise differ(op, "SHAPE/001", op.result, "dimensions", source)
