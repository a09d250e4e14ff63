"""Chip names: `sm_90`, `sm_90a` for code that needs that very chip, `sm_100f` for its family."""

from __future__ import annotations

import re
from collections.abc import Collection

from treadle.support.errors import Error


def chip_named(text: str) -> str:
    """The usual spelling of `sm_90a`, `SM90a`, `90a` or `9.0a`."""
    found = re.fullmatch(r"(?:sm_?)?([1-9][0-9]?)\.?([0-9][af]?)", text.strip().lower())
    if not found:
        raise Error(f"error: {text!r} is not the name of an NVIDIA chip, such as sm_80 or sm_90a")
    return f"sm_{found[1]}{found[2]}"


def number_of(chip: str) -> int:
    return int(chip[3:].rstrip("af"))


def runs_on(chip: str, gpu: str) -> bool:
    """Code runs on later chips of its major version, unless its name ends in `a`."""
    ours, theirs = number_of(chip), number_of(gpu)
    return ours == theirs or (chip[-1] != "a" and ours // 10 == theirs // 10 and ours < theirs)


def chips_meant(wanted: str, present: Collection[str]) -> list[str]:
    """Those of a file's chips that a name selects: the name itself, if it is there.

    Failing that, a bare number stands for its `a` and `f` forms, and an `f` form for the bare
    number, since only a fatbin records the `f`.
    """
    if wanted in present:
        return [wanted]
    others = [wanted[:-1]] if wanted.endswith("f") else [f"{wanted}a", f"{wanted}f"]
    return [chip for chip in others if chip in present]
