"""Checks that the code, the descriptors and the metadata tell one story. LLVM does not."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter
from typing import Any

from treadle.amdgpu.assembler.kernels import PREFIX, Kernel
from treadle.amdgpu.assembler.lines import contradiction, metadata_error, suggestion
from treadle.amdgpu.assembler.notes import Metadata
from treadle.amdgpu.assembler.program import Placed, Program
from treadle.amdgpu.assembler.values import Address, settled
from treadle.amdgpu.chips import MAX_WORKGROUP_SIZE
from treadle.amdgpu.objects.metadata import VALUE_KINDS, Path, find_fault
from treadle.amdgpu.objects.writer import Part
from treadle.support import elf

_SHARED = {
    "kernarg_size": ".kernarg_segment_size",
    "group_segment_fixed_size": ".group_segment_fixed_size",
    "private_segment_fixed_size": ".private_segment_fixed_size",
    "uses_dynamic_stack": ".uses_dynamic_stack",
}
Function = tuple[Part, int]


def check_metadata(program: Program, kernels: list[Kernel], metadata: Metadata) -> None:
    document = metadata.document
    if fault := find_fault(document):
        raise metadata_error(fault.message, metadata.span(*fault.path))
    _require(metadata, (), document, {"amdhsa.version": "[1, 2]"})
    if "amdhsa.target" in document:
        program.target.name_chip(document["amdhsa.target"], metadata.span("amdhsa.target"))
    unseen = {f"{kernel.name}.kd": kernel for kernel in kernels}
    names = set()
    for at, fields in enumerate(document["amdhsa.kernels"]):
        path, symbol = ("amdhsa.kernels", at), fields[".symbol"]
        if fields[".name"] in names:
            message = f"a second kernel is named {fields['.name']}; rename one"
            raise metadata_error(message, metadata.span(*path, ".name"))
        if symbol not in unseen:
            hint = suggestion(symbol, unseen, "add its .amdhsa_kernel block")
            message = f"there is no descriptor {symbol} for this kernel{hint}"
            raise contradiction(message, metadata.span(*path, ".symbol"))
        names.add(fields[".name"])
        _check_kernel(unseen.pop(symbol), metadata, path, fields)
        _check_arguments(metadata, (*path, ".args"), fields.get(".args", []))
    for symbol, kernel in unseen.items():
        message = f"the metadata has no kernel with .symbol: {symbol}; add one to amdhsa.kernels"
        raise contradiction(message, kernel.opening)


def _require(metadata: Metadata, path: Path, fields: Any, examples: dict[str, object]) -> None:
    for key, example in examples.items():
        if key not in fields:
            raise metadata_error(f"{key} is missing; add {key}: {example}", metadata.span(*path))


def _check_kernel(kernel: Kernel, metadata: Metadata, path: Path, fields: dict[str, Any]) -> None:
    values = kernel.values
    wave_size = 32 if values["wavefront_size32"] else 64
    required: dict[str, object] = {
        ".group_segment_fixed_size": values["group_segment_fixed_size"],
        ".private_segment_fixed_size": values["private_segment_fixed_size"],
        ".kernarg_segment_align": 8,
        ".wavefront_size": wave_size,
        ".sgpr_count": values["next_free_sgpr"],
        ".vgpr_count": values["next_free_vgpr"],
        ".max_flat_workgroup_size": MAX_WORKGROUP_SIZE,
    }
    _require(metadata, path, fields, required)
    pairs = [(name, values[name], key) for name, key in _SHARED.items()]
    for name, value, key in (*pairs, ("wavefront_size32", wave_size, ".wavefront_size")):
        # A descriptor may leave the size of the arguments unstated.
        if fields.get(key, value) != value and (name != "kernarg_size" or name in kernel.given):
            message = f"{PREFIX}{name} is {values[name]}, but the metadata's {key} is {fields[key]}"
            note = "the metadata says so here", metadata.span(*path, key)
            raise contradiction(f"{message}; make them agree", kernel.span(name), note)
    if fields[".max_flat_workgroup_size"] > MAX_WORKGROUP_SIZE:
        message = f"a workgroup has at most {MAX_WORKGROUP_SIZE} work-items"
        raise metadata_error(message, metadata.span(*path, ".max_flat_workgroup_size"))
    pointer = "user_sgpr_kernarg_segment_ptr"
    if fields.get(".args") and not values[pointer] and not values["user_sgpr_dispatch_ptr"]:
        message = f"the kernel has arguments, but no pointer to them; set {PREFIX}{pointer} 1"
        raise contradiction(message, kernel.span(pointer))


def _check_arguments(metadata: Metadata, path: Path, slots: list[dict[str, Any]]) -> None:
    for at, slot in enumerate(slots):
        if (kind := slot[".value_kind"]) not in VALUE_KINDS:
            message = f"unknown .value_kind {kind}{suggestion(kind, VALUE_KINDS)}"
            raise metadata_error(message, metadata.span(*path, at, ".value_kind"))
    places = sorted((slot[".offset"], slot[".size"], at) for at, slot in enumerate(slots))
    for (start, size, _), (following, _, at) in pairwise(places):
        if start + size > following:
            message = f"this overlaps the argument at {start}; move it to {start + size} or later"
            raise metadata_error(message, metadata.span(*path, at, ".offset"))


def check_code(program: Program, kernels: list[Kernel]) -> None:
    functions = _Functions(program, kernels)
    for kernel in kernels:
        code = list(functions.reached_from(kernel.entry))
        if not code:
            continue
        for letter in "vs":
            field, count_of = f"next_free_{letter}gpr", attrgetter(f"{letter}gprs")
            count = count_of(widest := max(code, key=count_of))
            if count > kernel.values[field]:
                register = f"{letter}{count - 1}"
                message = f"{PREFIX}{field} is {kernel.values[field]}, but the code uses {register}"
                note = f"{register} is used here", widest.span
                raise contradiction(f"{message}; write {count} here", kernel.span(field), note)
        if (code[0].wave_size == 32) != kernel.values["wavefront_size32"]:
            flag = "-mwavefrontsize64" if code[0].wave_size == 32 else "-mno-wavefrontsize64"
            message = f"the code was assembled as wave{code[0].wave_size}, which this denies"
            advice = f"write a plain 0 or 1, or pass {flag}"
            raise contradiction(f"{message}; {advice}", kernel.span("wavefront_size32"))


class _Functions:
    """The code cut at each kernel and `@function`, with the functions that each one names."""

    def __init__(self, program: Program, kernels: list[Kernel]) -> None:
        self.code = program.code
        typed = [name for name, traits in program.traits.items() if traits.type == elf.STT_FUNC]
        entries = [settled(program.values.get(name, 0)) for name in typed]
        starts: dict[Part, set[int]] = {}
        for entry in (*entries, *(kernel.entry for kernel in kernels)):
            if isinstance(entry, Address):
                starts.setdefault(entry.part, {0}).add(entry.position)
        self.starts = {part: sorted(offsets) for part, offsets in starts.items()}
        self.callees: dict[Function, set[Function]] = {}
        for patch in program.patches:
            target = settled(patch.value) if patch.kind != "data" else None
            if isinstance(target, Address) and target.part in self.starts:
                caller = self._around(patch.part, patch.offset)
                self.callees.setdefault(caller, set()).add(self._around(target.part, target.offset))

    def reached_from(self, entry: Address) -> Iterator[Placed]:
        found = [(entry.part, entry.position)]
        for part, start in found:
            found += self.callees.get((part, start), set()).difference(found)
            starts, code = self.starts[part], self.code.get(part, [])
            end = (*starts, len(part.data))[bisect_right(starts, start)]
            yield from code[bisect_left(code, (start,)) : bisect_left(code, (end,))]

    def _around(self, part: Part, offset: int) -> Function:
        starts = self.starts.get(part, [0])
        return part, starts[bisect_right(starts, offset) - 1]
