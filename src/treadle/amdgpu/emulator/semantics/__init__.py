"""What each ALU instruction computes, from AMD's RDNA 3 and RDNA 4 instruction set guides."""

from __future__ import annotations

from treadle.amdgpu.emulator.semantics import floats, integers, scalars
from treadle.amdgpu.emulator.semantics.rows import Row

__all__ = ["Row", "row_of"]

_COMMON = integers.ROWS | floats.ROWS


def row_of(mnemonic: str) -> Row | None:
    unit, _, name = mnemonic.replace("_cmpx_", "_cmp_").replace("_cmpk_", "_cmp_").partition("_")
    if unit == "s":
        return scalars.ROWS.get(name) or _COMMON.get(name)
    return _COMMON.get(name.removeprefix("s_").removeprefix("pk_")) if unit == "v" else None
