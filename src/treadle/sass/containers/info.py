"""The attribute records of `.nv.info` and `.nv.compat`, and where code offsets stand in them.

A record is a format byte, a code byte and 16 bits: the value itself, or the size of what follows.
The names are those that nvdisasm prints, less `EIATTR_`.
"""

from __future__ import annotations

from collections.abc import Iterator
from struct import unpack_from
from typing import NamedTuple

from treadle.support.elf import Damaged

SIZED = 4
MAX_THREADS, PARAM_CBANK, REQNTID, FRAME_SIZE, MIN_STACK_SIZE = 0x05, 0x0A, 0x10, 0x11, 0x12
KPARAM_INFO, MAXREG_COUNT, EXIT_INSTR_OFFSETS, REGCOUNT = 0x17, 0x1B, 0x1C, 0x2F
INDIRECT_BRANCH_TARGETS, KPARAM_INFO_V2, NUM_BARRIERS = 0x34, 0x45, 0x4C
COOP_GROUP_INSTR_OFFSETS, COOP_GROUP_MASK_REGIDS, REG_RECONFIG = 0x28, 0x29, 0x54
ATOM16_EMUL_INSTR_REG_MAP, MBARRIER_INSTR_OFFSETS = 0x2E, 0x39
COMPAT_ACCELERATOR_TARGET, COMPAT_CAN_FASTPATH_FINALIZE = 0x09, 0x0B
# Records that name code in a layout that we have not seen, or that nvdisasm has no name for.
OPAQUE = {0x03, 0x0D, 0x40, 0x43, 0x56, 0x5A, 0x60, 0x63, 0x67, 0x6A, *range(0x6E, 0x100)}


class OffsetList(NamedTuple):
    """Rows of `width` 32-bit words, of which the one at `column` is an instruction's offset.

    They follow `header` words of something else.
    """

    name: str
    width: int = 1
    column: int = 0
    header: int = 0


OFFSET_LISTS = {
    EXIT_INSTR_OFFSETS: OffsetList("EXIT_INSTR_OFFSETS"),
    0x1D: OffsetList("S2RCTAID_INSTR_OFFSETS"),
    0x25: OffsetList("LD_CACHEMOD_INSTR_OFFSETS"),
    0x27: OffsetList("ATOM_SYS_INSTR_OFFSETS"),
    COOP_GROUP_INSTR_OFFSETS: OffsetList("COOP_GROUP_INSTR_OFFSETS"),
    0x2D: OffsetList("ATOMF16_EMUL_INSTR_OFFSETS"),
    ATOM16_EMUL_INSTR_REG_MAP: OffsetList("ATOM16_EMUL_INSTR_REG_MAP", 2),
    0x31: OffsetList("INT_WARP_WIDE_INSTR_OFFSETS"),
    MBARRIER_INSTR_OFFSETS: OffsetList("MBARRIER_INSTR_OFFSETS", 4),
    0x3A: OffsetList("COROUTINE_RESUME_ID_OFFSETS", 2, 1),
    0x44: OffsetList("UNUSED_LOAD_BYTE_OFFSET", 2),
    0x46: OffsetList("SYSCALL_OFFSETS"),
    0x47: OffsetList("SW_WAR_MEMBAR_SYS_INSTR_OFFSETS"),
    0x55: OffsetList("ANNOTATIONS", 2, 1),
    0x57: OffsetList("STACK_CANARY_TRAP_OFFSETS"),
    0x59: OffsetList("LOCAL_CTA_ASYNC_STORE_OFFSETS"),
    0x65: OffsetList("IGNOREOOB_CP_ASYNC_BULK_INSTR_OFFSETS"),
    0x6C: OffsetList("INSTR_OFFSETS", header=1),
}


class Attribute(NamedTuple):
    """`data` is what follows a `SIZED` record, else the record's own 16 bits. It starts `at`."""

    format: int
    code: int
    data: bytes
    at: int

    @property
    def words(self) -> tuple[int, ...]:
        if self.format != SIZED:
            return (int.from_bytes(self.data, "little"),)
        return unpack_from(f"<{len(self.data) // 4}I", self.data)


def read_attributes(data: bytes, path: str) -> Iterator[Attribute]:
    at = 0
    while at + 4 <= len(data):
        format, code, size = unpack_from("<BBH", data, at)
        start, at = (at + 4, at + 4 + size) if format == SIZED else (at + 2, at + 4)
        if format > SIZED or at > len(data):
            raise Damaged(path, f"attribute {code:#x} does not fit its section")
        yield Attribute(format, code, data[start:at], start)
        at += -at % 4


def record(format: int, code: int, data: bytes) -> bytes:
    """The bytes that `read_attributes` reads as this."""
    size = len(data).to_bytes(2, "little") if format == SIZED else b""
    return bytes([format, code]) + size + data + bytes(-(len(size) + len(data) + 2) % 4)


def branch_rows(attribute: Attribute, path: str) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """INDIRECT_BRANCH_TARGETS as rows: a branch's offset, a word of flags, and its targets."""
    words, at = attribute.words, 0
    while at < len(words):
        if at + 3 > len(words) or at + 3 + words[at + 2] > len(words):
            raise Damaged(path, "a list of branch targets is cut short")
        end = at + 3 + words[at + 2]
        yield words[at], words[at + 1], words[at + 3 : end]
        at = end
