"""What the launchers of Loom kernels have in common on every GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from treadle.loom.failures import LAUNCH
from treadle.loom.kernel import Kernel
from treadle.loom.numbers import narrow
from treadle.loom.reference import launch_config
from treadle.loom.text import op_to_text
from treadle.loom.types import Scalar
from treadle.support.errors import KernelError


def identity_of(kernel: Kernel) -> str:
    """For the key of a cache."""
    return repr((kernel.subgroup_size, kernel.chip, op_to_text(kernel.op)))


def geometry_of(kernel: Kernel, chip: str, most_groups: Sequence[int]) -> Callable[..., Any]:
    """A function from the workload to the grid and the block. Work-items count in 32 bits."""

    @lru_cache(maxsize=1024)
    def geometry(*workload: Any) -> Any:
        grid, block = launch_config(kernel, workload)
        for axis, count, size, limit in zip("xyz", grid, block, most_groups, strict=True):
            if count > (most := min(limit, (2**32 - 1) // size)) and all(grid):
                message = f"@{kernel.name} asks for {count} workgroups along {axis}"
                span = kernel.host.ops[-1].span
                raise KernelError(LAUNCH, f"{message}; {chip} allows {most}", span)
        return grid, block

    return geometry


def packed(value: Any, type: Scalar) -> bytes:
    """A checked number as an argument, which takes at least a word."""
    size = max(type.bytes, 4)
    if type.family == "float":
        return narrow(np.array(value, np.float64), type).tobytes().ljust(size, b"\0")
    return int(value).to_bytes(size, "little", signed=True)
