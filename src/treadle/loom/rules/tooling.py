"""The rules of the `pass` and `sanitizer` dialects."""

from __future__ import annotations

from treadle.ir.core import Op
from treadle.ir.verifier import Verifier
from treadle.loom.rules.access import check_origin, one_element, refines
from treadle.loom.rules.base import (
    POSITION,
    VECTOR,
    VIEW,
    bad,
    check_predicates,
    count,
    declare,
    inside,
    one_of,
    passes_through,
    rule,
    within,
)

_IN_A_PIPELINE = inside("pass.pipeline", "pass.pipeline")
_STEPS = ["pass.yield"]

declare("pass.pipeline", ends=_STEPS)
declare("pass.for pass.where pass.repeat pass.if_changed", _IN_A_PIPELINE, ends=_STEPS)
declare("pass.run pass.fail pass.halt pass.yield", _IN_A_PIPELINE)


@rule("pass.call", _IN_A_PIPELINE)
def _call(op: Op, verifier: Verifier) -> None:
    verifier.resolve(op, op["callee"], "a pipeline", "pass.pipeline")


declare("sanitizer.assert.value", passes_through, check_predicates)
declare("sanitizer.assert.op", check_predicates)
declare("sanitizer.assert.layout", refines, view=VIEW, result=VIEW, elements="view result")
declare("sanitizer.race.sync", one_of("ordering", "acquire release acq_rel seq_cst"))
declare(
    "sanitizer.race.fragment_access",
    one_element,
    view=VIEW,
    fragment=VECTOR,
    blocks=POSITION,
    rows=POSITION,
    columns=POSITION,
)


@rule("sanitizer.assert.access sanitizer.assert.accesses", within("static_count", 1), view=VIEW)
def _access(op: Op, _: Verifier) -> None:
    for field, least in (("static_extents", 1), ("static_strides", 0)):
        if field in op.attrs:
            count(op, len(op[field]), len(op["view"].type.shape), field, "SUBRANGE/003")
            if any(size < least for size in op[field]):
                raise bad(op, field, f"numbers of at least {least}")
    if op.get("static_count", 1) > 1 and not any(op["static_strides"]):
        raise bad(op, "static_strides", "a stride that is not 0, since the access repeats")
    check_origin(op, "indices", op["view"], op.get("static_extents", ()))


@rule("sanitizer.race.access", one_element, view=VIEW)
def _race(op: Op, _: Verifier) -> None:
    for field in ("ordering", "scope"):
        if (field in op.attrs) != ("atomic" in op.attrs):
            raise bad(op, field, "one for an atomic access and for no other")
