"""The checks in their order, with and without repair."""

from __future__ import annotations

from collections.abc import Iterable

from treadle.sass.check.declarations import Declaration
from treadle.sass.check.pairing import Pairing
from treadle.sass.check.sharing import check_collectives, check_sharing
from treadle.sass.check.uses import Uses
from treadle.sass.dialect import Function
from treadle.sass.lowering import Lowered, lower
from treadle.sass.schedule.code import Code, Rejected
from treadle.sass.schedule.hazards import Baseline, Hazards
from treadle.sass.schedule.repair import repair


def check(
    original: Code, function: Function, declared: Iterable[Declaration] = (), settled: bool = False
) -> Lowered:
    """The code of a rewrite that does what `original` did, but for what is declared."""
    return _check(Baseline(original), lower(function, settled), declared)


def finish(
    original: Code, function: Function, declared: Iterable[Declaration] = (), settled: bool = False
) -> Lowered:
    """Repairs the function's control codes and register count, then checks it."""
    baseline = Baseline(original)
    repair(function, baseline, settled)
    return _check(baseline, lower(function, settled=True), declared)


def check_hazards(function: Function, settled: bool = False) -> Lowered:
    """The code of a function whose control codes and register count suit its instructions."""
    return _without_hazards(lower(function, settled), None)


def finish_edited(
    function: Function, settled: bool = False, original: Code | None = None
) -> Lowered:
    """Repairs a function that may compute anything, then checks its hazards.

    Only with the code that it was lifted from can the waits that order memory be known.
    """
    baseline = Baseline(original) if original else None
    repair(function, baseline, settled)
    return _without_hazards(lower(function, settled=True), baseline)


def _without_hazards(lowered: Lowered, baseline: Baseline | None) -> Lowered:
    code = Code(lowered)
    code.require_known()
    Hazards(code, baseline).require_none()
    return lowered


def _check(baseline: Baseline, lowered: Lowered, declared: Iterable[Declaration]) -> Lowered:
    old, new = baseline.code, Code(lowered)
    if (old.arch, old.is_entry) != (new.arch, new.is_entry):
        raise Rejected(
            new.name, "it is for another chip or another kind of caller than its original"
        )
    new.require_known()
    pairing = Pairing(old, new, declared)
    check_sharing(Uses(pairing))
    check_collectives(pairing)
    Hazards(new, baseline).require_none()
    return lowered
