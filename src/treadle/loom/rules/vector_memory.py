"""The rules of the vector ops that read or write a view."""

from __future__ import annotations

from treadle.ir.core import Op, Value
from treadle.ir.verifier import Verifier
from treadle.loom.rules.access import (
    LOADS,
    STORES,
    UPDATES,
    any_origin,
    atomic_kind,
    check_origin,
    exchange_orderings,
    one_element,
)
from treadle.loom.rules.base import (
    COUNTING,
    MASK,
    POSITION,
    ROW,
    STORABLE,
    VECTOR,
    VIEW,
    Check,
    Want,
    declare,
    shaped,
    wrong_type,
)

_DATA = "value expected replacement result passthrough"


def _access(names: str, data: Want, *checks: Check) -> None:
    declare(
        " ".join(f"vector.{name}" for name in names.split()),
        *checks,
        view=VIEW,
        mask=MASK,
        offsets=shaped("vector", COUNTING),
        value=data,
        expected=data,
        replacement=data,
        passthrough=data,
        result=data,
        elements=f"view {_DATA}",
        shapes=f"{_DATA} offsets mask",
    )


def _moved(op: Op) -> Value:
    moved: Value = op.result if op.results else op.operands[0]
    return moved


def _box(op: Op, _: Verifier) -> None:
    """A mask may keep any element from being touched, so a masked box may overhang."""
    shape = _moved(op).type.shape
    if len(shape) > len(op["view"].type.shape):
        raise wrong_type(op, _moved(op), f"no more dimensions than {op['view'].type} has")
    if op.get("mask"):
        any_origin(op, "indices", op["view"])
    else:
        check_origin(op, "indices", op["view"], shape)


def _scattered(op: Op, _: Verifier) -> None:
    if not op["view"].type.shape:
        raise wrong_type(op, op["view"], "a view of at least one dimension")
    check_origin(op, "indices", op["view"])


_ATOMS = shaped("vector", STORABLE)

_access("load load.mask", VECTOR, _box, LOADS)
_access("store store.mask", VECTOR, _box, STORES)
_access("load.expand", ROW, _box, LOADS)
_access("store.compress", ROW, _box, STORES)
_access("gather gather.mask", VECTOR, _scattered, LOADS)
_access("scatter scatter.mask", VECTOR, _scattered, STORES)
_access(
    "atomic.reduce atomic.reduce.mask atomic.rmw atomic.rmw.mask",
    _ATOMS,
    _scattered,
    UPDATES,
    atomic_kind,
)
_access("atomic.cmpxchg", _ATOMS, _scattered, UPDATES, exchange_orderings)

for _name, _hints in (("load", LOADS), ("store", STORES)):
    declare(
        f"vector.fragment.{_name}",
        one_element,
        _hints,
        view=VIEW,
        value=VECTOR,
        result=VECTOR,
        blocks=POSITION,
        rows=POSITION,
        columns=POSITION,
    )
