"""A kernel that is ready for a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from treadle.ir.core import Block, Op
from treadle.support.errors import Error, Unsupported

MOST_GROUPS = 2**31 - 1  # Along an axis of a launch.
MOST_ITEMS = 1024  # In a workgroup.


class Kernel(NamedTuple):
    """A `kernel.def` that stands alone.

    It names no symbol: calls and templates are inlined, config and `target.subgroup.size` are
    constants, and read-only data is `wave.data`. Every region has one block, so there are no `cfg`
    ops, and no `kernel.exit` either. Vector types are static. Each op keeps its author's span.
    `chip` is the kind of the kernel's target record, such as `gfx1201`, if it has one.
    """

    name: str
    op: Op
    subgroup_size: int
    chip: str | None

    @property
    def export_name(self) -> str:
        name = str(self.op.get("export_symbol") or self.name)
        if "\0" in name or name.startswith("llvm."):
            raise Unsupported(f"machine code cannot have the name {name!r}", self.op.span)
        return name

    @property
    def host(self) -> Block:
        """Takes the workload and ends in `kernel.launch.config`."""
        return self.op.regions[0].entry

    @property
    def body(self) -> Block:
        """Takes the launch arguments and ends in `kernel.return`."""
        return self.op.regions[1].entry


def by_export_name(kernels: Sequence[Kernel]) -> dict[str, Kernel]:
    found: dict[str, Kernel] = {}
    for kernel in kernels:
        name = kernel.export_name
        if (other := found.setdefault(name, kernel)) is not kernel:
            raise Error(f"error: @{other.name} and @{kernel.name} are both exported as {name}")
    return found
