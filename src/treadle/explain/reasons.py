"""Why a check is still there at run time."""

from __future__ import annotations

import re

from treadle.explain.account import Note, note
from treadle.ir.core import Op, Value


def check_note(op: Op, message: str, condition: Value | None, once: bool = False) -> Note:
    """`message` is the check's template. `once` says that it runs ahead of all the work."""
    fault = re.sub(r"\{[^}]*\}", "…", message)
    if once:
        reason = "Checked once for each launch, since it depends only on sizes and scalars"
    elif condition is not None and _is_loaded(condition):
        reason = "Checked where it happens, since it depends on a value from memory"
    else:
        reason = "Checked where it happens, since no range known to the compiler rules it out"
    return note("checked", f"{reason}: “{fault}”.", op)


def _is_loaded(value: Value) -> bool:
    pending, seen = [value], {value}
    while pending:
        if (op := pending.pop().op) is not None:
            if op.name.endswith((".load", ".gather", ".atomic")):
                return True
            fresh = {x for inner in op.walk() for x in inner.uses()} - seen
            seen |= fresh
            pending += fresh
    return False
