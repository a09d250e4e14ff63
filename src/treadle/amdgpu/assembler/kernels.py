"""`.amdhsa_kernel` blocks, which become descriptors once every symbol is known."""

from __future__ import annotations

from treadle.amdgpu.assembler.lines import (
    contradiction,
    name_of,
    suggestion,
    symbol_error,
    syntax_error,
)
from treadle.amdgpu.assembler.program import CODE, Patch, Program
from treadle.amdgpu.assembler.values import Address, Value
from treadle.amdgpu.isa.instruction import SGPR_COUNT
from treadle.amdgpu.objects import abi, descriptor
from treadle.amdgpu.objects.descriptor import CODE_ALIGNMENT, ENTRY_OFFSET, USER_SGPRS, fields_of
from treadle.support import elf
from treadle.support.source import Span

PREFIX = ".amdhsa_"
# The most that a directive can say where that is not what its field can hold, or it has none.
_LIMITS = {
    "next_free_vgpr": 256,
    "next_free_sgpr": SGPR_COUNT,
    "system_vgpr_workitem_id": 2,
    "reserve_vcc": 1,
    "reserve_xnack_mask": 0,
}


class Kernel:
    """One block. `finish` sets `entry` and `values`, which has every field."""

    entry: Address

    def __init__(self, program: Program, name: Span) -> None:
        self.name = name_of(name)
        self.opening = name
        self.place = program.here
        self.given: dict[str, tuple[Value, Span]] = {}
        self.values: dict[str, int] = {}
        self._fields = fields_of(program.target.chip.family)
        if self.place.offset % descriptor.SIZE or not program.part.flags & elf.SHF_ALLOC:
            message = "a descriptor must be loaded, at a multiple of 64 bytes"
            raise contradiction(f"{message}; put .rodata and .p2align 6 before it", name)
        program.part.alignment = max(program.part.alignment, descriptor.SIZE)
        program.label(f"{self.name}.kd", name)
        program.emit(b"\1" * descriptor.SIZE, name)

    def span(self, field: str) -> Span:
        return self.given[field][1] if field in self.given else self.opening

    def set(self, program: Program, word: Span, field: str, value: Span) -> None:
        if field not in self._fields and field not in _LIMITS:
            if field in descriptor.FIELD_NAMES:
                message = f"{program.target.chip.name} has no {PREFIX}{field}; delete this line"
                raise syntax_error(message, word)
            known = [PREFIX + name for name in (*self._fields, *_LIMITS)]
            hint = suggestion(PREFIX + field, known)
            raise syntax_error(f"unknown descriptor field {PREFIX}{field}{hint}", word)
        if field in self.given:
            first = "it is first given here", self.span(field)
            raise symbol_error(f"{PREFIX}{field} is given twice; delete one", word, first)
        self.given[field] = program.value(value), value

    def finish(self, program: Program, cu_mode: bool) -> None:
        for field in ("next_free_vgpr", "next_free_sgpr"):
            if field not in self.given:
                message = f"the descriptor needs {PREFIX}{field}, such as .amdgcn.{field}"
                raise syntax_error(message, self.opening)
        limits = _LIMITS | {"group_segment_fixed_size": program.target.chip.lds}
        values = {name: field.default for name, field in self._fields.items()}
        values["wavefront_size32"] = int(program.target.wave_size == 32)
        values["workgroup_processor_mode"] = int(not cu_mode)
        for name, (value, span) in self.given.items():
            most = limits[name] if name in limits else 2 ** self._fields[name].width - 1
            values[name] = program.within(value, span, 0, most)
        self.values = values
        self._count_user_sgprs()
        if values["private_segment_fixed_size"] and not values["enable_private_segment"]:
            message = f"scratch memory is not set up; add {PREFIX}enable_private_segment 1"
            raise contradiction(message, self.span("private_segment_fixed_size"))
        self.entry = self._find_entry(program)
        part, offset = self.place.part, self.place.offset
        part.data[offset : offset + descriptor.SIZE] = self._encoded(program)
        distance = self.entry._replace(base=self.place)
        program.patches.append(Patch(part, offset + ENTRY_OFFSET, 8, distance, self.opening))
        self._export(program)

    def _encoded(self, program: Program) -> bytes:
        bits = int.from_bytes(descriptor.encode(self.values, program.target.chip), "little")
        for at in range(0, descriptor.SIZE, 4):
            spare = program.values.get(f"{abi.SPARE}{at}.{self.name}", 0)
            bits |= program.within(spare, self.opening, 0, 2**32 - 1) << 8 * at
        return bits.to_bytes(descriptor.SIZE, "little")

    def _count_user_sgprs(self) -> None:
        values = self.values
        needed = sum(count * values[f"user_sgpr_{name}"] for name, count in USER_SGPRS.items())
        if "user_sgpr_count" not in self.given:
            values["user_sgpr_count"] = needed
        elif values["user_sgpr_count"] < needed:
            message = f"the enabled user SGPRs take {needed} registers; write {needed} here"
            raise contradiction(message, self.span("user_sgpr_count"))

    def _find_entry(self, program: Program) -> Address:
        value = program.look_up(self.name, self.opening)
        entry = program.known(value, f"put the label {self.name}: before the kernel's code")
        span = program.labels.get(self.name, self.opening)
        if not isinstance(entry, Address) or entry.part.flags & CODE != CODE:
            raise contradiction(f"{self.name} is not in a code section; put .text before it", span)
        if entry.position % CODE_ALIGNMENT:
            message = f"a kernel must start at a multiple of {CODE_ALIGNMENT} bytes"
            raise contradiction(f"{message}; put .p2align 8 before it", span)
        if not 0 <= entry.position < len(entry.part.data):
            raise contradiction(f"{self.name} has no code; it needs at least s_endpgm", span)
        entry.part.alignment = max(entry.part.alignment, CODE_ALIGNMENT)
        return entry

    def _export(self, program: Program) -> None:
        code, data = program.traits_of(self.name), program.traits_of(f"{self.name}.kd")
        if not code.binding or code.visibility == elf.STV_HIDDEN:
            message = f"no loader would find {self.name}, which is local or hidden"
            raise contradiction(f"{message}; add .globl {self.name}", self.opening)
        data.binding, data.visibility = code.binding, code.visibility
        data.type, data.size = elf.STT_OBJECT, (descriptor.SIZE, self.opening)
        code.visibility = code.visibility or elf.STV_PROTECTED
