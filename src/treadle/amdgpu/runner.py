"""The contract between whoever launches a kernel and whatever runs it: a card or the emulator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from treadle.amdgpu.objects import CodeObject, KernelCode

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Triple: TypeAlias = tuple[int, int, int]
Checked: TypeAlias = "NDArray[np.uint8] | bytes"


class Pointer:
    """A place inside a flat array. The emulator takes one in place of the array."""

    def __init__(self, array: NDArray[np.uint8], offset: int = 0) -> None:
        self.array, self.offset = array, offset

    def __add__(self, offset: int) -> Pointer:
        return Pointer(self.array, self.offset + offset)


class Runner(Protocol):
    def launch(
        self,
        code_object: CodeObject,
        kernel: KernelCode,
        arguments: Sequence[Checked],
        grid: Triple,
        block: Triple,
        shared: int = 0,
    ) -> None:
        """Run a kernel to its end, leaving its results in the arrays.

        There is one argument for each of `kernel.arguments`: a flat array for a buffer, else
        bytes of the slot's size. Arrays may overlap, an empty one is a null pointer, and one that
        is not writeable must not change. `grid` counts workgroups and has no 0, `block` suits the
        kernel, and `shared` is LDS beyond the descriptor's fixed size, within the chip's limit.
        """


def pack_kernarg(
    kernel: KernelCode, values: Sequence[int | bytes], grid: Triple, block: Triple, shared: int = 0
) -> bytes:
    """The kernarg segment, from a device address for each buffer and the bytes of each value.

    As in HIP, only the hidden arguments that the metadata lists are filled in. Those for services
    that need a host, such as printf and the heap, are null.
    """
    segment = bytearray(kernel.kernarg_size)
    for slot, value in zip(kernel.arguments, values, strict=True):
        data = value.to_bytes(slot.size, "little") if isinstance(value, int) else value
        segment[slot.offset : slot.offset + slot.size] = data
    if kernel.hidden:
        # HIP dispatches every grid as three-dimensional.
        known = {"hidden_grid_dims": 3, "hidden_dynamic_lds_size": shared}
        for axis, count, size in zip("xyz", grid, block, strict=True):
            known[f"hidden_block_count_{axis}"] = count
            known[f"hidden_group_size_{axis}"] = size
        for slot in kernel.hidden:
            number = known.get(slot.kind, 0) % 256**slot.size
            segment[slot.offset : slot.offset + slot.size] = number.to_bytes(slot.size, "little")
    return bytes(segment)
