"""The names of the scalar file, and which runs of it an operand may take."""

from __future__ import annotations

from treadle.amdgpu.isa.instruction import (
    EXEC,
    M0,
    NULL,
    PRIVATE_BASE,
    PRIVATE_LIMIT,
    SCC,
    SGPR_COUNT,
    SHARED_BASE,
    SHARED_LIMIT,
    TTMP,
    VCC,
)

VGPR_COUNT = 256
# The first number and the size of each file that is spelled with an index.
FILES = {"v": (0, VGPR_COUNT), "s": (0, SGPR_COUNT), "ttmp": (TTMP, 16)}
# Number, how many registers (0: any), and the letter of `Slot.accepts`.
SPECIAL = {
    "vcc": (VCC, 2, "w"),
    "vcc_lo": (VCC, 1, "w"),
    "vcc_hi": (VCC + 1, 1, "w"),
    "exec": (EXEC, 2, "e"),
    "exec_lo": (EXEC, 1, "e"),
    "exec_hi": (EXEC + 1, 1, "E"),
    "m0": (M0, 1, "m"),
    "null": (NULL, 0, "n"),
    "src_shared_base": (SHARED_BASE, 0, "a"),
    "src_shared_limit": (SHARED_LIMIT, 0, "a"),
    "src_private_base": (PRIVATE_BASE, 0, "a"),
    "src_private_limit": (PRIVATE_LIMIT, 0, "a"),
    "src_scc": (SCC, 0, "x"),
}
_BY_NUMBER = {(number, count): (name, letter) for name, (number, count, letter) in SPECIAL.items()}
SPECIAL |= {name[4:]: entry for name, entry in SPECIAL.items() if name.startswith("src_")}


def alignment(count: int) -> int:
    return count if count <= 2 else 4


def spell(file: str, first: int, count: int) -> str:
    return f"{file}{first}" if count == 1 else f"{file}[{first}:{first + count - 1}]"


def scalar(number: int, count: int) -> tuple[str, str] | None:
    """The name of a run of scalar registers and its letter, if there is such a run."""
    for file in ("s", "ttmp"):
        first, size = FILES[file]
        if first <= number <= first + size - count and (number - first) % alignment(count) == 0:
            return spell(file, number - first, count), "s"
    return _BY_NUMBER.get((number, count)) or _BY_NUMBER.get((number, 0))
