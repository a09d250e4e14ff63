"""The sections and symbols of a file as they grow, and the fields that are patched at its end."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from treadle.amdgpu.assembler.expressions import evaluate
from treadle.amdgpu.assembler.lines import (
    as_written,
    limit_error,
    range_error,
    suggestion,
    symbol_error,
    syntax_error,
)
from treadle.amdgpu.assembler.target import Options, Target
from treadle.amdgpu.assembler.values import FUNCTIONS, Address, Known, Later, Value, settled
from treadle.amdgpu.isa import Isa, isa_for
from treadle.amdgpu.objects import abi
from treadle.amdgpu.objects.descriptor import fields_of
from treadle.amdgpu.objects.writer import Part
from treadle.support import elf
from treadle.support.errors import SourceError
from treadle.support.source import Span

MAX_BYTES = 1 << 28
MAX_SECTIONS = 20_000
CODE = elf.SHF_ALLOC | elf.SHF_EXECINSTR
_NEXT_VGPR, _NEXT_SGPR = ".amdgcn.next_free_vgpr", ".amdgcn.next_free_sgpr"


@dataclass
class Traits:
    """What directives have said of a symbol."""

    binding: int | None = None
    visibility: int = elf.STV_DEFAULT
    type: int = elf.STT_NOTYPE
    size: tuple[Value, Span] | None = None


class Placed(NamedTuple):
    """An instruction, with one more than the highest registers that it names."""

    offset: int
    vgprs: int
    sgprs: int
    wave_size: int
    span: Span


class Patch(NamedTuple):
    """`size` bytes at `offset` of a part. A `branch` counts words from the field's instruction."""

    part: Part
    offset: int
    size: int
    value: Value
    span: Span
    kind: str = "data"


class Program:
    def __init__(self, target: Target, options: Options) -> None:
        self.target = target
        self.wave_size = target.wave_size
        self.wave_reason: Span | None = None
        self.part = self.previous = Part(".text", CODE, alignment=4)
        self.parts = {".text": self.part}
        self.pushed: list[tuple[Part, Part]] = []
        self.values: dict[str, Value] = {_NEXT_VGPR: 0, _NEXT_SGPR: 0, **options.symbols}
        self.labels: dict[str, Span] = {}
        self.awaited: dict[str, Later] = {}
        self.traits: dict[str, Traits] = {}
        self.patches: list[Patch] = []
        self.code: dict[Part, list[Placed]] = {}
        self.size = 0
        self.functions: Mapping[str, tuple[int, Callable[..., int]]] = {
            **FUNCTIONS,
            "instprefsize": (1, self._prefetch_size),
        }
        self._isa: Isa | None = None

    @property
    def here(self) -> Address:
        return Address(self.part, len(self.part.data))

    def look_up(self, name: str, span: Span) -> Value:
        if name in self.values:
            return self.values[name]
        if name == ".":
            return self.here
        if name.startswith(".amdgcn.gfx_generation_"):
            digits = (self.target.chip.members or [self.target.chip.name])[0]
            numbers = {"number": digits[3:-2], "minor": digits[-2], "stepping": digits[-1]}
            if (part := name.rpartition("_")[2]) in numbers:
                return int(numbers[part])
        if name not in self.awaited:
            self.awaited[name] = Later(span, name)
        return self.awaited[name]

    def value(self, span: Span) -> Value:
        return evaluate(span, self)

    def known(self, value: Value, advice: str = "") -> Known:
        result = settled(value)
        if isinstance(result, Later):
            hint = suggestion(result.name, self.values, advice)
            raise symbol_error(f"{result.name} is not defined{hint}", result.span)
        return result

    def number(self, span: Span, least: int = -(2**63), most: int = 2**63) -> int:
        """The value of an expression that must be known where it stands."""
        known = self.known(self.value(span), "it must be set before this line")
        return self.within(known, span, least, most)

    def within(self, value: Value, span: Span, least: int, most: int) -> int:
        known = self.known(value)
        if isinstance(known, Address):
            raise range_error("found an address, wanted a number; subtract another label", span)
        if not least <= known <= most:
            raise range_error(f"found {known}, wanted {least} to {most}", span)
        return known

    def assign(self, name: str, value: Value, span: Span) -> None:
        if name in self.labels:
            first = "it is first defined here", self.labels[name]
            raise symbol_error(f"{name} is already a label; choose another name", span, first)
        self.values[name] = value
        if name in self.awaited:
            self.awaited.pop(name).define(value)

    def label(self, name: str, span: Span) -> None:
        if name.isdigit():
            self.values[f"{name}b"] = self.here
            if f"{name}f" in self.awaited:
                self.awaited.pop(f"{name}f").define(self.here)
            return
        if name in self.values and name not in self.labels:
            raise symbol_error(f"{name} already has a value; choose another name", span)
        self.assign(name, self.here, span)
        self.labels[name] = span
        if name in self.target.waves:
            self.wave_size, self.wave_reason = self.target.waves[name]
            self._isa = None

    def traits_of(self, name: str) -> Traits:
        return self.traits.setdefault(name, Traits())

    def enter(self, name: str, flags: int, type: int, span: Span) -> None:
        if name not in self.parts:
            if len(self.parts) >= MAX_SECTIONS:
                raise limit_error(f"more sections than the limit of {MAX_SECTIONS}", span)
            self.parts[name] = Part(name, flags, type)
        self.part, self.previous = self.parts[name], self.part

    def emit(self, data: bytes, span: Span, count: int = 1) -> None:
        self.size += len(data) * count
        if self.size > MAX_BYTES:
            raise limit_error(f"the sections outgrow the limit of {MAX_BYTES >> 20} MiB", span)
        if self.part.type == elf.SHT_NOBITS and count and any(data):
            raise range_error(f"{self.part.name} holds only zeros; put this in .data", span)
        self.part.data += data * count

    def emit_value(self, value: Value, size: int, span: Span) -> None:
        if isinstance(value, int):
            self.emit(self._bytes(value, size, span), span)
        else:
            self.patches.append(Patch(self.part, len(self.part.data), size, value, span))
            self.emit(b"\xff" * size, span)

    def instruction(self, span: Span) -> None:
        part, offset = self.part, len(self.part.data)
        if self._isa is None:
            self.target.name_chip(self.target.chip.name, span)
            self._isa = isa_for(self.target.chip.name, self.wave_size)
        try:
            code, fixups, vgprs, sgprs, warning = self._isa.assemble(span, self._operand)
        except SourceError as error:
            raise self._with_wave_size(error) from None
        if warning:
            print(f"{as_written(span)}: warning: {warning}", file=sys.stderr)
        if isinstance(filler := self.values.get(abi.UNUSED_SOURCES), int):
            code = self._isa.with_unused_sources(code, filler)
        if part.flags & CODE != CODE:
            raise syntax_error(f"{part.name} cannot hold code; put .text before this", span)
        if offset % 4:
            raise range_error("an instruction must start on a word; put .p2align 2 before it", span)
        for kind, at, place in fixups:
            size = 2 if kind == "branch" else 4
            self.patches.append(Patch(part, offset + at, size, self.value(place), place, kind))
        self.code.setdefault(part, []).append(Placed(offset, vgprs, sgprs, self.wave_size, span))
        self.emit(code, span)
        if isinstance(highest := self.values[_NEXT_VGPR], int) and vgprs > highest:
            self.values[_NEXT_VGPR] = vgprs
        if isinstance(highest := self.values[_NEXT_SGPR], int) and sgprs > highest:
            self.values[_NEXT_SGPR] = sgprs

    def finish(self) -> tuple[list[Part], list[elf.Symbol]]:
        """Fills in every patch, and gives the sections and symbols to link."""
        numbers = {part: at for at, part in enumerate(self.parts.values(), 1)}
        for patch in self.patches:
            self._fill(patch, numbers)
        symbols = []
        for name, value in self.values.items():
            place = None if name.startswith(".L") or name[:1].isdigit() else settled(value)
            if isinstance(place, Address):
                traits = self.traits.get(name, Traits())
                size = self.within(*traits.size, 0, MAX_BYTES) if traits.size else 0
                kind = traits.type, traits.binding or elf.STB_LOCAL, traits.visibility
                symbols.append(elf.Symbol(name, numbers[place.part], place.position, size, *kind))
        return list(numbers), symbols

    def origins(self) -> dict[str, int]:
        return {
            name.removeprefix(abi.ORIGIN): value
            for name, value in self.values.items()
            if name.startswith(abi.ORIGIN) and isinstance(value, int) and 0 <= value <= MAX_BYTES
        }

    def _operand(self, span: Span) -> int | None:
        value = settled(self.value(span))
        return value if isinstance(value, int) else None

    def _with_wave_size(self, error: SourceError) -> SourceError:
        if self.wave_reason and re.search("wave|vcc|mask", error.message):
            error.notes = [*error.notes, (f"this makes it wave{self.wave_size}", self.wave_reason)]
        return error

    def _prefetch_size(self, code_size: int) -> int:
        width = fields_of(self.target.chip.family)["inst_pref_size"].width
        return min(-(-code_size // 128), 2**width - 1)

    def _bytes(self, number: int, size: int, span: Span) -> bytes:
        self.within(number, span, -(256**size) // 2, 256**size - 1)
        return (number % (1 << 8 * size)).to_bytes(size, "little")

    def _fill(self, patch: Patch, numbers: dict[Part, int]) -> None:
        part, offset, size, value, span, kind = patch
        known = self.known(value, "define it as a label, or with .set")
        if kind == "branch" and isinstance(known, Address):
            known = _distance(patch, known)
        if isinstance(known, Address):
            part.relocations.append(_relocation(patch, known, numbers[known.part]))
            known = 0
        part.data[offset : offset + size] = self._bytes(known, size, span)


def _distance(patch: Patch, target: Address) -> int:
    words, odd = divmod(target.position - patch.offset - 4, 4)
    if target.part is not patch.part or odd:
        raise range_error(f"a branch must go to an instruction in {patch.part.name}", patch.span)
    if not -(2**15) <= words < 2**15:
        message = f"the target is {4 * words} bytes away, but a branch reaches 128 KiB"
        raise range_error(f"{message}; use s_getpc_b64 and s_setpc_b64", patch.span)
    return words


def _relocation(patch: Patch, target: Address, section: int) -> elf.Relocation:
    """As in LLVM, a bare label in an instruction is relative to its own field."""
    type, addend = target.relocation, target.addend
    if not target.part.flags & elf.SHF_ALLOC:
        message = f'{target.part.name} is not loaded; give it the flag "a"'
        raise range_error(message, patch.span)
    if target.base is not None:
        if target.base.part is not patch.part:
            raise range_error("these labels are in different sections", patch.span)
        addend += patch.offset - target.base.position
    if not type and (target.base or patch.kind == "literal"):
        type = abi.REL64 if patch.size == 8 else abi.REL32
    type = type or abi.ABS64
    if len(abi.relocated(type, 0)) != patch.size or type in (abi.ABS32_LO, abi.ABS32_HI):
        message = "an address is known only at load time, and needs a .quad"
        raise range_error(f"{message}; in code, use @rel32@lo and @rel32@hi", patch.span)
    return elf.Relocation(patch.offset, type, elf.Symbol("", section, target.offset), addend)
