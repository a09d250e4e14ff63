"""A whole launch: the host region, the arguments, then the workgroups a batch at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from treadle.loom.effects import written_buffers
from treadle.loom.failures import LAUNCH
from treadle.loom.kernel import MOST_GROUPS, MOST_ITEMS, Kernel
from treadle.loom.reference import atomics, buffers, matrices  # noqa: F401  (They register ops.)
from treadle.loom.reference.control import Body, plan_block
from treadle.loom.reference.frames import Batch
from treadle.loom.reference.grid import Grid, Triple
from treadle.loom.reference.ordering import ITEM_BITS, Ordering
from treadle.loom.reference.races import Shadow
from treadle.loom.reference.storage import Allocation
from treadle.loom.reference.values import Buffer, constant, uniform
from treadle.loom.reference.watch import WATCH
from treadle.loom.types import BUFFER, Scalar, Shaped, element_of, length_of
from treadle.support.errors import KernelError, Unsupported

_BATCH_ITEMS = 2**14  # Enough to hide Python's cost per op, and few enough to stay in cache.
_BATCH_BYTES = 2**27
_SHADOW_COST = 16  # Roughly the bytes of bookkeeping for each byte of workgroup memory.
_UNKNOWN_SCRATCH = {"workgroup": 2**16, "private": 2**10}


class _Plan(NamedTuple):
    """What is worked out once for a kernel. The byte counts bound what a batch holds."""

    host: Body
    body: Body
    stored: list[bool]
    item_bytes: int
    group_bytes: int
    waits: bool


def launch_config(kernel: Kernel, workload: Sequence[int | float]) -> tuple[Triple, Triple]:
    """The workgroup counts and the workgroup size that the host region gives for `workload`."""
    end = kernel.host.ops[-1]
    if "workgroup_cluster_size_x" in end.attrs:
        raise Unsupported("kernel.launch.config with a cluster_size is not supported", end.span)
    ordering = Ordering(Grid((1, 1, 1), (1, 1, 1), 1, host=True))
    pairs = zip(kernel.host.args, workload, strict=True)
    arguments = [constant(number, arg.type) for arg, number in pairs]
    frame = Batch(ordering, range(1), ()).frame()
    with np.errstate(all="ignore"):
        _plan(kernel).host(frame, arguments)
    counts, size = (
        tuple(frame[end[f"workgroup_{what}_{axis}"]].item() for axis in "xyz")
        for what in ("count", "size")
    )
    if not all(0 <= count <= MOST_GROUPS for count in counts):
        message = f"@{kernel.name} asks for {counts} workgroups; each must be 0 to {MOST_GROUPS}"
        raise KernelError(LAUNCH, message, end.span)
    if min(size) < 1 or prod(size) > MOST_ITEMS:
        message = (
            f"@{kernel.name} asks for workgroups of {size}; one holds 1 to {MOST_ITEMS} work-items"
        )
        raise KernelError(LAUNCH, message, end.span)
    return counts, size


def run(kernel: Kernel, workload: Sequence[int | float], arguments: Sequence[Any]) -> None:
    """Runs a kernel. A buffer argument is a flat `uint8` array, which is changed in place."""
    plan = _plan(kernel)
    grid = Grid(*launch_config(kernel, workload), kernel.subgroup_size)
    if grid.groups * grid.stride > 2**ITEM_BITS:
        message = f"the reference device runs at most {2**ITEM_BITS} work-items in one launch"
        raise Unsupported(message, kernel.host.ops[-1].span)
    ordering = Ordering(grid)
    allocations: list[Allocation] = []
    values: list[Any] = []
    for arg, given, stored in zip(kernel.body.args, arguments, plan.stored, strict=True):
        if isinstance(arg.type, Scalar):
            values.append(constant(given, arg.type))
        elif arg.type == BUFFER:
            values.append(Buffer(uniform(len(allocations)), uniform(len(given))))
            allocations.append(Allocation(repr(arg), given, given.ctypes.data))
            allocations[-1].stored = stored
            if watch := WATCH.get():
                watch.adopt(allocations[-1])
        else:
            raise Unsupported(f"a kernel argument of {arg.type} is not supported", kernel.op.span)
    _cast_shadows(ordering, allocations)
    fit = _BATCH_BYTES // (plan.item_bytes * grid.items + plan.group_bytes + 1)
    step = 1 if plan.waits else max(min(_BATCH_ITEMS // grid.items, fit), 1)
    with np.errstate(all="ignore"):
        for first in range(0, grid.groups, step):
            batch = Batch(ordering, range(first, min(first + step, grid.groups)), allocations)
            plan.body(batch.frame(), values)


def _cast_shadows(ordering: Ordering, allocations: Sequence[Allocation]) -> None:
    """Gives each set of overlapping arguments one shadow, if the kernel can write to any."""
    clusters: list[list[Allocation]] = []
    ends = [0]
    for allocation in sorted(allocations, key=lambda each: each.address):
        if allocation.address >= ends[-1]:
            clusters.append([])
            ends.append(0)
        clusters[-1].append(allocation)
        ends[-1] = max(ends[-1], allocation.address + len(allocation.data))
    for cluster, end in zip(clusters, ends[1:], strict=True):
        if any(allocation.stored for allocation in cluster):
            shadow = Shadow(ordering, end - cluster[0].address, "global")
            for allocation in cluster:
                allocation.shadow = shadow
                allocation.origin = allocation.address - cluster[0].address


@lru_cache(maxsize=64)
def _plan(kernel: Kernel) -> _Plan:
    ops = [inner for op in kernel.body.ops for inner in op.walk()]
    item_bytes = sum(_bytes_of(result.type) for op in ops for result in op.results)
    scratch = dict.fromkeys(_UNKNOWN_SCRATCH, 0)
    for op in ops:
        if op.name == "buffer.alloca" and (space := op["memory_space"]) in scratch:
            length = op["byte_length"].op
            known = length is not None and length.name == "index.constant"
            scratch[space] += max(length["value"], 0) if known else _UNKNOWN_SCRATCH[space]
    return _Plan(
        plan_block(kernel.host, kernel),
        plan_block(kernel.body, kernel),
        written_buffers(kernel),
        item_bytes + 2 * scratch["private"],
        _SHADOW_COST * scratch["workgroup"],
        # A loop that polls memory may wait for an earlier workgroup, which must have run by then.
        any(".atomic." in each.name for op in ops if op.name == "scf.while" for each in op.walk()),
    )


def _bytes_of(type: Any) -> int:
    if isinstance(type, Scalar) or (isinstance(type, Shaped) and type.form == "vector"):
        return length_of(type) * element_of(type).bytes
    return 8
