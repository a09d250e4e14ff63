"""Checks a launch of machine code against its metadata, and hands it to a `Runner`."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from treadle.amdgpu.chips import Chip
from treadle.amdgpu.objects import Argument, CodeObject, KernelCode
from treadle.amdgpu.runner import Checked, Runner, Triple
from treadle.amdgpu.usage import uses
from treadle.gpu.operands import (
    FLOAT_TYPES,
    INTEGER_TYPES,
    byte_count,
    can_change,
    check_kind,
    extents,
    value_bytes,
)
from treadle.loom.arguments import Parameter, array, bind
from treadle.support.elf import aligned
from treadle.support.errors import Error
from treadle.support.wording import counted

_FLOAT_POINTERS = {"half*": "float16", "float*": "float32", "double*": "float64"}
_DLPACK_ROCM = 10


def launch(
    runner: Runner,
    code_object: CodeObject,
    kernel: KernelCode,
    values: Sequence[Any],
    grid: Any,
    block: Any,
    shared: Any = 0,
    is_card: bool = False,
) -> None:
    """Every check comes before the kernel starts. A grid with no workgroup runs nothing."""
    slots = kernel.arguments
    if len(values) != len(slots):
        wanted = f"{counted(len(slots), 'argument')} ({signature(kernel)})"
        raise Error(f"error: {kernel.name} takes {wanted}, but got {len(values)}")
    grid, block = extents("grid", grid, 0), extents("block", block, 1)
    _check_shape(kernel, grid, block)
    fixed = kernel.descriptor["group_segment_fixed_size"]
    lds = fixed + byte_count("shared", shared)
    checked: list[Checked] = []
    arrays: dict[int, Parameter] = {}
    for at, (slot, value) in enumerate(zip(slots, values, strict=True)):
        if slot.kind == "dynamic_shared_pointer":
            start = aligned(lds, slot.fields.get(".pointee_align", 1))
            lds = start + byte_count(f"argument '{slot.name}', the size of a local array,", value)
            checked.append(_value_bytes(slot, start))
        elif slot.kind == "by_value":
            checked.append(_value_bytes(slot, value))
            _check_kind(code_object.chip, kernel, slot, value)
        elif not slot.is_buffer:
            raise Error(f"error: an argument of kind {slot.kind!r} is not supported")
        elif is_card and _is_on_card(value):
            checked.append(_device_address(slot, value))
        else:
            checked.append(np.empty(0, np.uint8))
            if value is not None:
                _check_elements(slot, value)
                arrays[at] = Parameter(slot.name, None, _may_change(slot, value))
    if lds > code_object.chip.lds:
        raise Error(f"error: the launch needs {lds} bytes of LDS, of {code_object.chip.lds}")
    with bind(kernel.name, list(arrays.values()), [values[at] for at in arrays]) as buffers:
        for (at, parameter), buffer in zip(arrays.items(), buffers, strict=True):
            buffer.flags.writeable = parameter.written
            checked[at] = buffer
        if all(grid):
            runner.launch(code_object, kernel, checked, grid, block, lds - fixed)


def signature(kernel: KernelCode) -> str:
    return ", ".join(
        f"{slot.name}: {'array' if slot.is_buffer else f'{slot.size} bytes'}"
        for slot in kernel.arguments
    )


def _check_shape(kernel: KernelCode, grid: Triple, block: Triple) -> None:
    required = tuple(kernel.metadata.get(".reqd_workgroup_size", ()))
    if any(required) and block != required:
        raise Error(f"error: {kernel.name} requires a block of {required}, but got {block}")
    if prod(block) > kernel.max_workgroup_size:
        raise Error(
            f"error: a block of {block} has {prod(block)} work-items, but {kernel.name} allows "
            f"at most {kernel.max_workgroup_size}"
        )
    if any(count * size >= 2**32 for count, size in zip(grid, block, strict=True)):
        raise Error(f"error: a grid of {grid} has 2**32 or more work-items along one axis")


def _may_change(slot: Argument, value: Any) -> bool:
    return can_change(slot.name, value) or slot.fields.get(".actual_access") == "write_only"


def _check_elements(slot: Argument, value: Any) -> None:
    """NumPy's default is float64, which a `float*` would read as noise."""
    stated, given = slot.fields.get(".type_name"), array(slot.name, value).dtype
    wanted = _FLOAT_POINTERS.get(stated or "")
    if wanted and given.kind == "f" and given.name != wanted:
        raise Error(
            f"error: argument '{slot.name}' is a {stated}, but the array holds {given.name}; "
            f"convert it with .astype('{wanted}')"
        )


def _is_on_card(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_ROCM


def _device_address(slot: Argument, value: Any) -> bytes:
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None or interface.get("strides") is not None:
        raise Error(f"error: argument '{slot.name}' is on the card, so it must be contiguous")
    return struct.pack("<Q", interface["data"][0])


def _check_kind(chip: Chip, kernel: KernelCode, slot: Argument, value: Any) -> None:
    if _stated_type(slot) not in FLOAT_TYPES | INTEGER_TYPES:
        check_kind(
            kernel.name, slot.name, slot.size, value, lambda: uses(chip, kernel, slot.offset)
        )


def _stated_type(slot: Argument) -> str | None:
    return slot.fields.get(".type_name") or slot.fields.get(".value_type")


def _value_bytes(slot: Argument, value: Any) -> bytes:
    return value_bytes(slot.name, slot.size, value, _stated_type(slot))
