"""Proves a rewrite right from its machine words, or says why it cannot.

    original = snapshot(function)           # before any edit; cheap, so no copy is needed
    ...                                     # edit `function`, and list what was done:
    declared = [Fused(add, multiply), Removed(multiply)]
    lowered = finish(original, function, declared)      # repair, then check; or `Rejected`

    lowered = finish_edited(function)       # edited by hand: repair, then hazards alone

Both leave the new control codes and register count in `function`. `check` and `check_hazards`
change nothing. An op is the same op in both versions if it has the same `op["at"]`, or has none
and is the same object; so change an instruction in its op, and do not make a new one.
"""

from treadle.sass.check.declarations import (
    Added,
    Declaration,
    Fused,
    MadeUniform,
    Modified,
    Removed,
    Replaced,
    Swapped,
)
from treadle.sass.check.divergence import split_regions
from treadle.sass.check.verdict import check, check_hazards, finish, finish_edited
from treadle.sass.schedule.code import Code, Rejected, snapshot

__all__ = [
    "Added",
    "Code",
    "Declaration",
    "Fused",
    "MadeUniform",
    "Modified",
    "Rejected",
    "Removed",
    "Replaced",
    "Swapped",
    "check",
    "check_hazards",
    "finish",
    "finish_edited",
    "snapshot",
    "split_regions",
]
