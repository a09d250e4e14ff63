"""Whether a kernel fits a chip. What does not is refused before LLVM sees it."""

from __future__ import annotations

from treadle.gpu.lower import Entry
from treadle.ir.core import Op
from treadle.loom.kernel import Kernel
from treadle.support.errors import Unsupported


def is_matrix(op: Op) -> bool:
    return op.name.startswith(("vector.fragment", "vector.mma"))


def with_lanes(kernel: Kernel, chip: str, lanes: int) -> Kernel:
    """The kernel in subgroups of `lanes`, so long as it cannot tell the difference."""
    for op in kernel.op.walk() if lanes != kernel.subgroup_size else ():
        if is_matrix(op) or op.name.startswith("kernel.subgroup.") or op.get("scope") == "subgroup":
            message = f"@{kernel.name} is written for subgroups of {kernel.subgroup_size}"
            raise Unsupported(f"{message}, and those of {chip} have {lanes} lanes", op.span)
    return kernel._replace(subgroup_size=lanes)


def laid_out(
    entry: Entry, space: str, limit: int, kernel: str, chip: str
) -> tuple[dict[Op, int], int]:
    """The offset of each allocation in a memory space of `limit` bytes, and the bytes of all."""
    offsets, used = {}, 0
    for op in sorted(entry.allocations(space), key=lambda op: -op["base_alignment"]):
        offsets[op] = used + -used % op["base_alignment"]
        used = offsets[op] + op["byte_length"].op["value"]
        if max(used, op["base_alignment"]) > limit:
            message = f"@{kernel} needs more {space} memory than the {limit} bytes"
            raise Unsupported(f"{message} that {chip} has", op.span)
    return offsets, used
