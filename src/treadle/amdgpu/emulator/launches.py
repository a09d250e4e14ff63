"""The memory that one launch sees: its regions, its arguments and its dispatch packet."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.amdgpu.emulator.layout import (
    FIRST_BUFFER,
    IMAGE,
    KERNARG,
    MOST_REGIONS,
    REGION_BITS,
    SPANS,
    WINDOW_WORDS,
    Launch,
)
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.amdgpu.runner import Checked, Pointer, Triple, pack_kernarg
from treadle.support import elf
from treadle.support.errors import Error

Bytes = NDArray[np.uint8]

_DYNAMIC_STACK = 8192
_MOST_SCRATCH = 1 << 18  # What the hardware can give a lane.
_DISPATCH = struct.Struct("<HH3H2x3I2I2Q16x")  # HSA's hsa_kernel_dispatch_packet_t.
_KERNEL_DISPATCH = 2


class Region(NamedTuple):
    name: str
    data: Bytes
    writable: range = range(0)


def region_count(kernel: KernelCode) -> int:
    count = FIRST_BUFFER + sum(slot.is_buffer for slot in kernel.arguments)
    if count >= MOST_REGIONS:
        limit = MOST_REGIONS - FIRST_BUFFER - 1
        raise Error(f"error: {kernel.name} has more than {limit} buffers, the emulator's limit")
    return count


def scratch_bytes(kernel: KernelCode) -> int:
    size = kernel.descriptor["private_segment_fixed_size"]
    if size > _MOST_SCRATCH:
        raise Error(f"error: {kernel.name} asks for {size} bytes of scratch, over {_MOST_SCRATCH}")
    return size + _DYNAMIC_STACK * kernel.descriptor["uses_dynamic_stack"]


def lds_bytes(code_object: CodeObject, kernel: KernelCode, shared: int) -> int:
    size, limit = kernel.descriptor["group_segment_fixed_size"] + shared, code_object.chip.lds
    if size > limit:
        raise Error(f"error: {kernel.name} asks for {size} bytes of LDS, over {limit}")
    return size


def load_image(code_object: CodeObject) -> Region:
    data = np.frombuffer(code_object.loaded_at(IMAGE << REGION_BITS), np.uint8)
    spans = [(s.address, s.address + s.size) for s in code_object.segments if s.flags & elf.PF_W]
    writable = range(min(spans)[0], max(spans)[1]) if spans else range(0)
    return Region("the code object", data, writable)


def regions_of(
    image: Region,
    kernel: KernelCode,
    arguments: Sequence[Checked | Pointer],
    shape: tuple[Triple, Triple, int],
    lds: int,
) -> list[Region]:
    """By number. `shape` is the grid, the block and the dynamic LDS."""
    buffers: list[Region] = []
    numbers: dict[tuple[int, int, bool], int] = {}  # One array that is given twice has one address.
    values: list[int | bytes] = []
    for slot, given in zip(kernel.arguments, arguments, strict=True):
        value, offset = (given.array, given.offset) if isinstance(given, Pointer) else (given, 0)
        if isinstance(value, bytes) or not value.size:
            values.append(value if isinstance(value, bytes) else 0)
            continue
        key = value.ctypes.data, value.nbytes, value.flags.writeable
        if key not in numbers:
            numbers[key] = FIRST_BUFFER + len(buffers)
            buffers.append(Region(slot.name, value, range(value.nbytes * value.flags.writeable)))
        values.append((numbers[key] << REGION_BITS) + offset)
    grid, block, _ = shape
    # Compilers load arguments in wider pieces than they need, past the segment's end.
    kernarg = pack_kernarg(kernel, values, *shape)
    kernarg += bytes(-len(kernarg) % 64)
    sizes = [count * size % 2**32 for count, size in zip(grid, block, strict=True)]
    places = (IMAGE << REGION_BITS) + kernel.descriptor_address, KERNARG << REGION_BITS
    packet = _DISPATCH.pack(
        _KERNEL_DISPATCH, 3, *block, *sizes, scratch_bytes(kernel), lds, *places
    )
    return [
        Region("nothing", np.empty(0, np.uint8)),
        image,
        Region("the kernel's arguments", np.frombuffer(kernarg, np.uint8)),
        Region("the dispatch packet", np.frombuffer(packet, np.uint8)),
        *buffers,
    ]


def launch_words(kernel: KernelCode, regions: Sequence[Region]) -> NDArray[np.int64]:
    """A launch's array, with only its table of regions filled in."""
    words = np.zeros(Launch.REGIONS + 2 * WINDOW_WORDS * (region_count(kernel) + 1), np.int64)
    table: list[int] = []
    for number, (_, data, writable) in enumerate(regions):
        host, start = data.ctypes.data, number << REGION_BITS
        for window in range(data.nbytes), writable:
            table += host + window.start, start + window.start, len(window)
            table += (max(len(window) - span + 1, 0) for span in SPANS)
    words[Launch.REGIONS :][: len(table)] = table
    return words


@lru_cache(maxsize=64)
def work_items(block: Triple, dimensions: int) -> NDArray[np.int32]:
    """The first VGPR of each work-item, which packs as many of its ids as the descriptor asks."""
    ids = np.indices(block[::-1], np.int32).reshape(3, -1)[::-1]
    words = np.zeros(-(-prod(block) // 64) * 64, np.int32)
    words[: prod(block)] = sum(ids[axis] << 10 * axis for axis in range(min(dimensions, 3)))
    return words
