"""Recognises the combining regions that a compiler has a better form for."""

from __future__ import annotations

from treadle.ir.core import Region


def only_function(region: Region) -> str | None:
    """The lanewise function of its two arguments that a region is, if it is no more."""
    *ops, end = region.entry.ops
    plain = len(ops) == 1 and len(region.entry.args) == 2 and ops[0].results == end.operands
    return (
        ops[0].kind.lanewise if plain and set(ops[0].operands) == set(region.entry.args) else None
    )
