"""The shape of the metadata note, from "Code Object V5 Metadata" in LLVM's AMDGPUUsage.

Keys that are not listed here are kept and never checked.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_KERNARG_SIZE = 1 << 20
MAX_NESTING = 32
# The words that LLVM's YAML takes for booleans.
BOOLEANS = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}

Path = tuple[str | int, ...]


def _keys(**groups: str) -> dict[str, type]:
    types = {"integers": int, "strings": str, "booleans": bool, "lists": list}
    return {key: types[group] for group, keys in groups.items() for key in keys.split()}


ROOT_KEYS = _keys(strings="amdhsa.target", lists="amdhsa.kernels amdhsa.version amdhsa.printf")
KERNEL_KEYS = _keys(
    integers=""".agpr_count .group_segment_fixed_size .kernarg_segment_align .kernarg_segment_size
        .max_flat_workgroup_size .max_num_workgroups_x .max_num_workgroups_y .max_num_workgroups_z
        .private_segment_fixed_size .sgpr_count .sgpr_spill_count .uniform_work_group_size
        .vgpr_count .vgpr_spill_count .wavefront_size .workgroup_processor_mode""",
    strings=".device_enqueue_symbol .kind .language .name .symbol .vec_type_hint",
    booleans=".uses_dynamic_stack",
    lists=".args .cluster_dims .language_version .reqd_workgroup_size .workgroup_size_hint",
)
ARGUMENT_KEYS = _keys(
    integers=".offset .pointee_align .size",
    strings=".access .actual_access .address_space .name .type_name .value_kind .value_type",
    booleans=".is_const .is_pipe .is_restrict .is_volatile",
)
VALUE_KINDS = frozenset(
    """by_value global_buffer dynamic_shared_pointer sampler image pipe queue hidden_none
    hidden_block_count_x hidden_block_count_y hidden_block_count_z hidden_group_size_x
    hidden_group_size_y hidden_group_size_z hidden_remainder_x hidden_remainder_y hidden_remainder_z
    hidden_global_offset_x hidden_global_offset_y hidden_global_offset_z hidden_grid_dims
    hidden_printf_buffer hidden_hostcall_buffer hidden_heap_v1 hidden_default_queue
    hidden_completion_action hidden_multigrid_sync_arg hidden_dynamic_lds_size hidden_private_base
    hidden_shared_base hidden_queue_ptr""".split()  # noqa: SIM905
)
_TYPE_NAMES = {int: "a whole number", str: "text", bool: "true or false", list: "a list"}


class Fault(NamedTuple):
    """What is wrong, and the keys and indices that lead to it."""

    message: str
    path: Path


def find_fault(metadata: Any) -> Fault | None:
    """The first thing in a decoded note that would mislead a launch."""
    return next(_faults(metadata), None)


def _faults(metadata: Any) -> Iterator[Fault]:
    yield from _map_faults(metadata, (), "the metadata", ROOT_KEYS, "amdhsa.kernels")
    for at, kernel in enumerate(metadata["amdhsa.kernels"]):
        path = "amdhsa.kernels", at
        required = ".name .symbol .kernarg_segment_size"
        yield from _map_faults(kernel, path, "a kernel", KERNEL_KEYS, required)
        size = kernel[".kernarg_segment_size"]
        if size > MAX_KERNARG_SIZE:
            message = f".kernarg_segment_size is {size}, and the limit is {MAX_KERNARG_SIZE}"
            yield Fault(message, (*path, ".kernarg_segment_size"))
        block = kernel.get(".reqd_workgroup_size", [0, 0, 0])
        if len(block) != 3 or not all(type(extent) is int for extent in block):
            message = ".reqd_workgroup_size must list three whole numbers"
            yield Fault(message, (*path, ".reqd_workgroup_size"))
        if any(block) and min(block) < 1:
            message = ".reqd_workgroup_size must be at least 1 along each axis, or all 0"
            yield Fault(message, (*path, ".reqd_workgroup_size"))
        for index, slot in enumerate(kernel.get(".args", ())):
            yield from _argument_faults(slot, (*path, ".args", index), size)


def _argument_faults(slot: Any, path: Path, segment_size: int) -> Iterator[Fault]:
    yield from _map_faults(slot, path, "an argument", ARGUMENT_KEYS, ".offset .size .value_kind")
    end = slot[".offset"] + slot[".size"]
    if end > segment_size:
        message = f"an argument ends at byte {end}, but .kernarg_segment_size is {segment_size}"
        yield Fault(message, (*path, ".offset"))
    if slot[".value_kind"] == "global_buffer" and slot[".size"] != 8:
        yield Fault(f"a global_buffer has 8 bytes, not {slot['.size']}", (*path, ".size"))


def _map_faults(
    node: Any, path: Path, what: str, types: dict[str, type], required: str
) -> Iterator[Fault]:
    if not isinstance(node, dict):
        yield Fault(f"{what} must be a map of keys to values", path)
    for key in required.split():
        if key not in node:
            yield Fault(f"{what} has no {key}", path)
    for key, value in node.items():
        wanted = types.get(key)
        if wanted and (not isinstance(value, wanted) or (isinstance(value, int) and value < 0)):
            yield Fault(f"{key} must be {_TYPE_NAMES[wanted]}", (*path, key))
