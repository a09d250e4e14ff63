"""The encoding families: how a first word tells which one it starts, and where its opcode is."""

from __future__ import annotations

from typing import NamedTuple

# Values of a source field that announce an extra word.
DPP8 = 233
DPP8_FI = 234
DPP16 = 250
LITERAL = 255


class Layout(NamedTuple):
    name: str
    mask: int
    bits: int
    size: int
    """In bytes, without a DPP word or a literal."""
    opcode_shift: int = 0
    opcode_width: int = 0
    dpp_shift: int | None = None
    """Where the 9-bit source is that may announce a DPP word."""


_ALU = (
    Layout("SOP1", 0xFF800000, 0xBE800000, 4, 8, 8),
    Layout("SOPC", 0xFF800000, 0xBF000000, 4, 16, 7),
    Layout("SOPP", 0xFF800000, 0xBF800000, 4, 16, 7),
    Layout("SOPK", 0xF0000000, 0xB0000000, 4, 23, 5),
    Layout("SOP2", 0xC0000000, 0x80000000, 4, 23, 7),
    Layout("VOP1", 0xFE000000, 0x7E000000, 4, 9, 8, 0),
    Layout("VOPC", 0xFE000000, 0x7C000000, 4, 17, 8, 0),
    Layout("VOP2", 0x80000000, 0x00000000, 4, 25, 6, 0),
    Layout("VOP3", 0xFC000000, 0xD4000000, 8, 16, 10, 32),
    Layout("VOP3P", 0xFF000000, 0xCC000000, 8, 16, 7, 32),
    Layout("VOPD", 0xFC000000, 0xC8000000, 8),
    Layout("DS", 0xFC000000, 0xD8000000, 8, 18, 8),
    Layout("graphics", 0xFF000000, 0xCD000000, 8),
    Layout("graphics", 0xFC000000, 0xF8000000, 8),
)

# By generation. The first that matches is the word's family.
LAYOUTS = {
    11: (
        *_ALU,
        Layout("SMEM", 0xFC000000, 0xF4000000, 8, 18, 8),
        Layout("FLAT", 0xFC030000, 0xDC000000, 8, 18, 7),
        Layout("SCRATCH", 0xFC030000, 0xDC010000, 8, 18, 7),
        Layout("GLOBAL", 0xFC030000, 0xDC020000, 8, 18, 7),
        Layout("MUBUF", 0xFC000000, 0xE0000000, 8, 18, 8),
        Layout("MTBUF", 0xFC000000, 0xE8000000, 8, 15, 4),
        Layout("graphics", 0xFC000001, 0xF0000000, 8),
        Layout("graphics", 0xFC000001, 0xF0000001, 12),
    ),
    12: (
        *_ALU,
        Layout("SMEM", 0xFC000000, 0xF4000000, 8, 13, 6),
        Layout("FLAT", 0xFF000000, 0xEC000000, 12, 14, 8),
        Layout("SCRATCH", 0xFF000000, 0xED000000, 12, 14, 8),
        Layout("GLOBAL", 0xFF000000, 0xEE000000, 12, 14, 8),
        Layout("MUBUF", 0xFC200000, 0xC4000000, 12, 14, 7),
        Layout("MTBUF", 0xFC200000, 0xC4200000, 12, 14, 7),
        Layout("graphics", 0xFC000000, 0xD0000000, 12),
        Layout("graphics", 0xFC000000, 0xE4000000, 12),
    ),
}
UNASSIGNED = Layout("unassigned", 0, 0, 4)

# Each half of a VOPD pair is handled as a word with VOP2's fields, followed by the pair's literal.
DUAL_X = Layout("VOPDX", 0, 0, 4, 25, 4)
DUAL_Y = Layout("VOPDY", 0, 0, 4, 25, 5)


def split_pair(word: int) -> tuple[int, int]:
    literal = word >> 64 << 32
    x_result = word >> 56 & 0xFF
    y_result = word >> 48 & 0xFE | ~x_result & 1
    x = word & 0x1FFFF | x_result << 17 | (word >> 22 & 15) << 25
    y = word >> 32 & 0x1FFFF | y_result << 17 | (word >> 17 & 31) << 25
    return x | literal, y | literal


def join_pair(x: int, y: int) -> int:
    """The inverse of `split_pair`, without the literal."""
    first = 0xC8000000 | x & 0x1FFFF | (y >> 25 & 31) << 17 | (x >> 25 & 15) << 22
    return first | (y & 0x1FFFF | (y >> 17 & 0xFE) << 16 | (x >> 17 & 0xFF) << 24) << 32


# DPP16's controls, after `quad_perm`: the number for an amount of 0, and the smallest amount.
DPP_SHIFTS = {
    "row_shl": (0x100, 1),
    "row_shr": (0x110, 1),
    "row_ror": (0x120, 1),
    "row_share": (0x150, 0),
    "row_xmask": (0x160, 0),
}
DPP_MIRRORS = {"row_mirror": 0x140, "row_half_mirror": 0x141}


def dpp_control_text(control: int) -> str | None:
    if control < 0x100:
        return f"quad_perm:[{control & 3},{control >> 2 & 3},{control >> 4 & 3},{control >> 6}]"
    for name, (base, least) in DPP_SHIFTS.items():
        if least <= control - base < 16:
            return f"{name}:{control - base}"
    return next((name for name, value in DPP_MIRRORS.items() if value == control), None)
