"""What a cubin says of each kernel, and the occupancy that follows from it, as plain data."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.sass.containers.chips import number_of
from treadle.sass.containers.kernel import WORD, Kernel
from treadle.support.elf import aligned

DEFAULT_BLOCK = 256
_WARP, _LARGEST_BLOCK, _RESERVED_SHARED = 32, 1024, 1024
# A multiprocessor's registers are in four equal parts, and a warp takes them 256 at a time.
_PARTS, _REGISTERS_PER_PART, _REGISTER_GRANULE = 4, 16384, 256


class Multiprocessor(NamedTuple):
    """The most that one holds at once, from the CUDA Programming Guide and cuda_occupancy.h."""

    warps: int
    blocks: int
    shared_kib: int


MULTIPROCESSORS = {
    70: Multiprocessor(64, 32, 96),
    75: Multiprocessor(32, 16, 64),
    80: Multiprocessor(64, 32, 164),
    86: Multiprocessor(48, 16, 100),
    87: Multiprocessor(48, 16, 164),
    89: Multiprocessor(48, 24, 100),
    90: Multiprocessor(64, 32, 228),
    100: Multiprocessor(64, 32, 228),
    103: Multiprocessor(64, 32, 228),
    110: Multiprocessor(48, 24, 228),
    120: Multiprocessor(48, 24, 100),
    121: Multiprocessor(48, 24, 100),
}


def describe(kernel: Kernel, block: int | None = None, shared: int = 0) -> dict[str, Any]:
    """`block` and `shared` are the launch that occupancy is worked out for."""
    size = len(kernel.code)
    return {
        "name": kernel.name,
        "is_entry": kernel.is_entry,
        "code": {"size": size, "instructions": size // WORD},
        "registers": kernel.registers,
        "shared": kernel.shared_size,
        "local": kernel.local_size,
        "frame": kernel.frame_size,
        "stack": kernel.stack_size,
        "constant": {str(bank): size for bank, size in kernel.constant_sizes.items()},
        "barriers": kernel.barriers,
        "max_threads": kernel.max_threads,
        "parameters": [parameter._asdict() for parameter in kernel.parameters],
        "subroutines": [subroutine._asdict() for subroutine in kernel.subroutines],
        "occupancy": occupancy(kernel, block or kernel.max_threads or DEFAULT_BLOCK, shared),
    }


def occupancy(kernel: Kernel, block: int, shared: int = 0) -> dict[str, Any] | None:
    """How many blocks a multiprocessor holds at once, and what stops it from holding more.

    None for a device function, and for a chip that is not in the table.
    """
    number = number_of(kernel.chip)
    if number not in MULTIPROCESSORS or not kernel.is_entry:
        return None
    most, warps = MULTIPROCESSORS[number], -(-block // _WARP)
    is_counted = number >= 90 and kernel.shared_size >= _RESERVED_SHARED
    shared += kernel.shared_size - _RESERVED_SHARED * is_counted
    taken = aligned(shared + _RESERVED_SHARED, 128) if number >= 80 else aligned(shared, 256)
    registers = aligned(max(kernel.registers, 1) * _WARP, _REGISTER_GRANULE)
    is_allowed = block <= (kernel.max_threads or _LARGEST_BLOCK)
    limits = {
        "block size": most.warps // warps * is_allowed,
        "registers": _REGISTERS_PER_PART // registers * _PARTS // warps,
        "shared memory": most.shared_kib * 1024 // max(taken, 1),
        "block count": most.blocks,
    }
    cause = min(limits, key=limits.__getitem__)
    return {
        "blocks": limits[cause],
        "warps": limits[cause] * warps,
        "most": most.warps,
        "limited_by": cause if limits[cause] * warps < most.warps else None,
        "block": block,
        "shared": shared,
    }
