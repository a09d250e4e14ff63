"""A Loom kernel as thread form, with the arguments that Loom's own compiler gives it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from treadle.gpu import promises
from treadle.gpu.access import AccessBuilder, Addressing, space_of
from treadle.gpu.threads import ThreadLowering
from treadle.ir.core import Op, Value
from treadle.ir.rewrite import remove_dead_code
from treadle.loom.build import Builder
from treadle.loom.effects import written_buffers
from treadle.loom.failures import LAUNCH
from treadle.loom.integers import Facts
from treadle.loom.kernel import MOST_ITEMS, Kernel
from treadle.loom.lowering import control, matrices, memory, numbers, teams
from treadle.loom.lowering.state import Buffer, KernelLowering, plain, registrar
from treadle.loom.types import BUFFER, I32, I64, Scalar, length_of
from treadle.support.errors import KernelError, Unsupported

LENGTH = ".length"  # After a buffer's name, it names the argument that holds its size in bytes.

_SMALL_LOOP = 24  # In ops. Only such a loop may be unrolled without a hint.
_HOST = {**control.HANDLERS, **memory.HANDLERS, **numbers.HANDLERS, **promises.HANDLERS}
_SHARED = {**_HOST, **teams.HANDLERS, **matrices.HANDLERS}
_BODY = dict(_SHARED)
handles = registrar(_BODY)


class Entry(NamedTuple):
    """A kernel in thread form. `size` is its workgroup's, unless the workload decides that."""

    function: Op
    size: tuple[int, ...] | None
    most_items: int
    lanes: int

    def allocations(self, space: str) -> list[Op]:
        ops = self.function.regions[0].entry.ops
        return [op for op in ops if op.name == "buffer.alloca" and op["memory_space"] == space]


def lower(kernel: Kernel, machine: Callable[..., ThreadLowering], addressing: Addressing) -> Entry:
    counts, size = _geometry(kernel)
    arguments, lengths = _arguments(kernel, kernel.body.args)
    b = AccessBuilder([*arguments, *lengths.values()], addressing)
    for length in lengths.values():
        b.bound(length, Facts(0, 2**60))
    lowering = machine(b, kernel, _BODY, counts, size)
    with b.inside(body := b.nested()):  # What is added to the root meanwhile comes first.
        lowering.block(kernel.body, _lowered(b, arguments, lengths))
    b.adopt(body)
    lowering.finish()
    written = written_buffers(kernel)
    exclusive = promises.exclusive_buffers(kernel, written)
    fixed = [at for at, alone in enumerate(exclusive) if alone and not written[at]]
    acquires = any(map(_acquires, kernel.op.walk()))
    function = b.function(
        kernel.export_name,
        noalias=tuple(fixed if acquires else (at for at, alone in enumerate(exclusive) if alone)),
        acquires=acquires,
        readonly=tuple(at for at, writes in enumerate(written) if not writes),
    )
    remove_dead_code(b.root.block)
    read = {pointer for pointer in b.reads if space_of(pointer) in ("global", "generic")}
    if not read <= {arguments[at] for at in fixed}:
        _finish_reads(function)
    used = {value for op in function.walk() for value in op.uses()}
    b.root.block.args = [*arguments, *(length for length in lengths.values() if length in used)]
    known = tuple(facts.low for facts in size) if all(f.constant for f in size) else None
    most = min(prod(max(facts.high, 1) for facts in size), MOST_ITEMS)
    return Entry(function, known, most, kernel.subgroup_size)


def _acquires(op: Op) -> bool:
    """Whether the op may let a thread see what one on another path has written."""
    ordering = op.get("ordering") or op.get("success_ordering", "relaxed")
    ordered = ordering not in ("relaxed", "release") and not op.name.startswith("kernel.barrier")
    return ordered or "volatile" in op.get("flags", ())


def _finish_reads(function: Op) -> None:
    """Any barrier orders a read before a later write, so it must wait for global loads too."""
    for op in function.walk():
        if op.name == "buffer.fence" and op["ordering"] == "release":
            op.attrs.pop("memory_space", None)


def _arguments(kernel: Kernel, given: Sequence[Value]) -> tuple[list[Value], dict[Value, Value]]:
    """The function's arguments, and one more for the length of each buffer among them."""
    arguments = []
    for at, value in enumerate(given):
        if value.type != BUFFER and not isinstance(value.type, Scalar):
            raise Unsupported(f"a kernel argument of type {value.type}", kernel.op.span)
        type = BUFFER if value.type == BUFFER else plain(value.type)
        arguments.append(Value(type, value.name or str(at)))
    return arguments, {x: Value(I64, f"{x.name}{LENGTH}") for x in arguments if x.type == BUFFER}


def _lowered(b: Builder, arguments: Sequence[Value], lengths: dict[Value, Value]) -> list[Any]:
    return [Buffer(x, b.constant(0), lengths[x]) if x in lengths else x for x in arguments]


def _geometry(kernel: Kernel) -> tuple[list[Facts], list[Facts]]:
    """What the host region shows of the workgroup counts and size."""
    b = Builder()
    host = KernelLowering(b, kernel, _HOST, b.constant(0), 1)
    config = host.block(kernel.host, _lowered(b, *_arguments(kernel, kernel.host.args)))
    if any(host.known(config.get(f"workgroup_cluster_size_{axis}", 1)) != 1 for axis in "xyz"):
        raise Unsupported("clusters of workgroups cannot run on this device", config.span)
    facts = [b.facts(value) for value in host.all(config.operands[:6])]
    counts, size = facts[:3], facts[3:]
    if min(each.high for each in size) < 1 or prod(max(each.low, 1) for each in size) > MOST_ITEMS:
        shown = ", ".join(str(each.low) if each.low == each.high else "?" for each in size)
        message = f"the workgroup size is ({shown}), but must be 1 to {MOST_ITEMS} work-items"
        raise KernelError(LAUNCH, message, config.span)
    return counts, size


@handles("buffer.alloca")
def _alloca(lower: ThreadLowering, op: Op) -> Buffer:
    length, size = memory.extent_of(lower, op)
    if not 0 <= size <= memory.SCRATCH_LIMIT:
        message = "buffer.alloca needs a size that is known, or bounded by index.assume, to fit"
        raise Unsupported(f"{message} the chip", op.span)
    pointer = lower.allocate(op, size, op["base_alignment"], op["memory_space"])
    return Buffer(pointer, lower.b.constant(0), length)


@handles("scf.if")
def _if(lower: ThreadLowering, op: Op) -> Any:
    if op.get("exits"):
        lower.leave_unless(lower[op["condition"]])
    return _SHARED[op.name](lower, op)


@handles("scf.for", "scf.while")
def _loop(lower: ThreadLowering, op: Op) -> Any:
    outer, factor = lower.unroll, op.get("unroll_factor")
    small = sum(1 for _ in op.walk()) <= _SMALL_LOOP
    lower.unroll = "full" if op.get("unroll_policy") else None if small else 0
    if factor is not None and 0 < (count := lower.known(factor) or 0) < 2**31:
        lower.unroll = count
    lower.repeats += 1
    results = _SHARED[op.name](lower, op)
    lower.unroll, lower.repeats = outer, lower.repeats - 1
    return results


@handles("kernel.barrier", "kernel.barrier.arrive")
def _barrier(lower: ThreadLowering, op: Op) -> Value:
    """A split barrier waits where it arrives, which satisfies the later wait too."""
    lower.barrier(op["scope"], op["memory_space"])
    return lower.b.constant(0)


def _combine(lower: ThreadLowering, op: Op) -> Value:
    cluster, reverse = teams.cluster_of(op, lower.lanes), op.get("direction") == "reverse"
    value, scope = lower[op["value"]], teams.scope_of(op)
    return lower.combine(value, op["kind"], scope, cluster, op.get("mode"), reverse)


_SHARED |= {
    f"kernel.{scope}.{name}": _combine
    for scope in ("subgroup", "workgroup")
    for name in ("reduce", "scan")
}
_COLLECTIVE = re.compile(r"kernel\.\w+group\.(reduce|scan|vote|shuffle|broadcast|match)")


@handles(*filter(_COLLECTIVE.match, _SHARED))
def _collective(lower: ThreadLowering, op: Op) -> Any:
    """A collective orders a read before a later write."""
    lower.source = op
    lower.meet("release")
    return _SHARED[op.name](lower, op)


@handles("vector.fragment.load", "vector.fragment.store")
def _fragment_access(lower: ThreadLowering, op: Op) -> Any:
    """The subgroup makes it as one, so it keeps its place among the other lanes' accesses."""
    lower.meet("acq_rel")
    result = _SHARED[op.name](lower, op)
    lower.meet("acq_rel")
    return result


@handles("vector.mma")
def _mma(lower: ThreadLowering, op: Op) -> Value:
    return lower.product(op)


@handles("vector.dot4i", "vector.dot8i4")
def _integer_dot(lower: ThreadLowering, op: Op) -> Any:
    b = lower.b
    words = [b.bitcast(value, I32) for value in lower.all(op.operands)]
    sums = [
        lower.dot(op["kind"], *(b.slice(value, at) for value in words))
        for at in range(length_of(op.result.type))
    ]
    return b.concat(list(filter(None, sums))) if all(sums) else _SHARED[op.name](lower, op)
