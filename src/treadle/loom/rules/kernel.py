"""The rules of the `kernel` dialect."""

from __future__ import annotations

from math import prod

from treadle.ir.core import Op, Value
from treadle.ir.verifier import Verifier, fault
from treadle.loom.dialects.kernel import ROWS
from treadle.loom.rules.access import LOADS, STORES, same_rank
from treadle.loom.rules.base import (
    BOOLEAN,
    CFG,
    POSITION,
    ROW,
    SCALAR,
    VIEW,
    bad,
    check_kind,
    count,
    declare,
    either,
    exactly,
    is_inlined,
    misplaced,
    one_of,
    require,
    rule,
    static,
    within,
    wrong_type,
)
from treadle.loom.rules.calls import (
    KERNELS,
    check_arguments,
    forbid_effects,
    on_the_host,
    signature,
)
from treadle.loom.types import I32, I64, Shaped, vector

_WORD, _LANES = exactly(I32), exactly(I32, I64)
_SHARED = either(SCALAR, ROW)
_TOKEN, _GROUP = exactly("kernel.async.token"), exactly("kernel.async.group")
_PHASE, _DESCRIPTOR = exactly("kernel.barrier.phase"), exactly("kernel.tensor.lds.descriptor")


def _named(*prefixes: str) -> str:
    return " ".join(
        row.name for row in ROWS if row.name.removeprefix("kernel.").startswith(prefixes)
    )


def _on_a_device(op: Op, verifier: Verifier) -> None:
    root = verifier.parents[0]
    if root.name == "kernel.def" and verifier.regions[0] is root.regions[0]:
        raise misplaced(op, "a kernel's host region", "its body")
    if root.name != "kernel.def" and not is_inlined(root):
        raise misplaced(op, root.name, "a kernel's body, an inline function or a template")


# Kernels and launches


@rule("kernel.def", signature, ends=["kernel.launch.config", "kernel.return" + CFG])
def _kernel(op: Op, _: Verifier) -> None:
    forbid_effects(op.regions[0], "STRUCTURE/052", "a kernel's host region")


declare("kernel.decl kernel.entry.decl", signature)
declare("kernel.return kernel.launch.yield")
declare("kernel.assert", _on_a_device, condition=BOOLEAN)
declare(
    "kernel.launch.config",
    operands=POSITION,
    workgroup_cluster_size_x=POSITION,
    workgroup_cluster_size_y=POSITION,
    workgroup_cluster_size_z=POSITION,
)


@rule("kernel.exit", condition=BOOLEAN, ends=["kernel.return"])
def _exit(op: Op, verifier: Verifier) -> None:
    if verifier.parents[-1].name != "kernel.def":
        raise misplaced(op, verifier.parents[-1].name, "the top level of a kernel's body")


@rule("kernel.launch", on_the_host)
def _launch(op: Op, verifier: Verifier) -> None:
    kernel = verifier.resolve(op, op["callee"], *KERNELS)
    host, body = (region.entry.args for region in kernel.regions)
    check_arguments(op, kernel, op.get("workloads", ()), host, "workload value", True)
    check_arguments(op, kernel, op["arguments"], body, launched=True)


@rule("kernel.dispatch", on_the_host, workgroup_size=POSITION)
def _dispatch(op: Op, verifier: Verifier) -> None:
    entry = verifier.resolve(
        op, op["callee"], "a kernel or an entry", "kernel.entry.decl", *KERNELS[1:]
    )
    check_arguments(op, entry, op["arguments"], entry.regions[-1].entry.args, launched=True)
    counts = op["workgroup_counts"]
    if [value.type for value in counts] != [Shaped("view", [3], I32)]:
        count(op, len(counts), min(max(len(counts), 1), 3), "workgroup counts")
        for value in counts:
            require(op, value, POSITION)
    if op.get("workgroup_size"):
        count(op, len(op["workgroup_size"]), 3, "workgroup sizes")


@rule("kernel.launch.serial kernel.launch.concurrent", on_the_host, ends=["kernel.launch.yield"])
def _launch_group(op: Op, _: Verifier) -> None:
    for inner in op.regions[0].entry.ops:
        if not inner.name.startswith(("kernel.launch", "kernel.dispatch")):
            message = f"found {inner.name} in {op.name}, wanted a launch or a group of them"
            raise fault(inner, "STRUCTURE/029", message)


# Coordinates, barriers and collectives

declare(
    _named("workitem.", "cluster.", "workgroup.id", "workgroup.size", "workgroup.count")
    + " kernel.subgroup.id kernel.subgroup.count kernel.subgroup.size kernel.subgroup.lane.id",
    _on_a_device,
    result=POSITION,
)
declare("kernel.barrier.wait", phase=_PHASE)
declare("kernel.subgroup.shuffle", _on_a_device, value=_SHARED, offset=_WORD, width=_WORD)
declare(_named("subgroup.broadcast"), _on_a_device, value=_SHARED, lane=_WORD)
declare(
    _named("subgroup.vote.a", "workgroup.vote.a"), _on_a_device, predicate=BOOLEAN, result=BOOLEAN
)
declare(
    "kernel.subgroup.vote.ballot kernel.workgroup.vote.count kernel.subgroup.active.mask",
    _on_a_device,
    predicate=BOOLEAN,
    result=_LANES,
)
declare("kernel.subgroup.match.any", _on_a_device, value=SCALAR, result=_LANES)


@rule("kernel.subgroup.match.all", _on_a_device, value=SCALAR)
def _match_all(op: Op, _: Verifier) -> None:
    count(op, len(op.results), 2, "results", "PARSE/009")
    require(op, op.results[0], _LANES)
    require(op, op.results[1], BOOLEAN)


@rule(
    "kernel.barrier kernel.barrier.arrive",
    one_of("memory_space", "workgroup global"),
    result=_PHASE,
)
def _barrier(op: Op, verifier: Verifier) -> None:
    orderings = "acq_rel" if op["memory_space"] == "workgroup" else "acquire release acq_rel"
    one_of("ordering", orderings)(op, verifier)


@rule(
    _named("subgroup.reduce", "subgroup.scan", "workgroup.reduce", "workgroup.scan"),
    _on_a_device,
    within("cluster_size", 1, 2**32 - 1),
    within("cluster_stride", 1, 2**32 - 1),
    value=_SHARED,
)
def _collective(op: Op, _: Verifier) -> None:
    check_kind(op, op["value"])
    if "cluster_stride" in op.attrs and "cluster_size" not in op.attrs:
        raise bad(op, "cluster_size", "one, since it has cluster_stride")


# Asynchronous copies

declare("kernel.async.group", tokens=_TOKEN, result=_GROUP)
declare("kernel.async.wait", within("newer_groups", 0, 2**16 - 1), group=_GROUP)


@rule("kernel.tensor.lds.descriptor", result=_DESCRIPTOR)
def _descriptor(op: Op, _: Verifier) -> None:
    count(op, len(op.operands), 2 if len(op.operands) < 3 else 4, "groups")
    for at, value in enumerate(op.operands):
        require(op, value, exactly(vector(8 if at == 1 else 4, I32)))


def _footprint(op: Op, view: Value, skipped: int = 0) -> int:
    """The bytes of a view, without its first `skipped` axes."""
    shape = view.type.shape[skipped:]
    if not static(*shape) or (view.type.element.bits * prod(shape)) % 8:
        raise wrong_type(op, view, "a view of a fixed, whole number of bytes")
    return int(view.type.element.bits * prod(shape) // 8)


@rule(
    _named("async.copy", "async.gather", "async.cluster.", "async.tensor."),
    source=VIEW,
    dest=VIEW,
    predicate=BOOLEAN,
    cluster_mask=_WORD,
    descriptor=_DESCRIPTOR,
    result=_TOKEN,
)
def _transfer(op: Op, verifier: Verifier) -> None:
    source, dest = op["source"], op["dest"]
    outward = "store" in op.name or op.get("direction") == "workgroup_to_global"
    (STORES if outward else LOADS)(op, verifier)
    if ".tensor." in op.name:
        same_rank(op, dest, source)
        if dest.type.element is not source.type.element:
            raise wrong_type(op, dest, f"elements of {source.type.element}")
        if not 1 <= len(source.type.shape) <= 5 or source.type.element.bits < 8:
            raise wrong_type(op, source, "1 to 5 dimensions, and elements of whole bytes")
    elif op.name.startswith("kernel.async.gather"):
        if len(dest.type.shape) != len(source.type.shape) + 1:
            raise wrong_type(op, dest, f"one dimension more than {source.type}, for the lanes")
        if _footprint(op, dest, 1) < _footprint(op, source):
            raise wrong_type(op, dest, f"rows that can hold {source.type}")
    elif _footprint(op, source) != _footprint(op, dest):
        raise wrong_type(op, dest, f"as many bytes as {source.type}")
    elif ".cluster." in op.name and _footprint(op, source) not in (1, 4, 8, 16):
        raise wrong_type(op, source, "1, 4, 8 or 16 bytes")
