"""A cubin or an HSACO of one kernel: its instructions with their origins, and its resources."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Callable

from elftools.elf.elffile import ELFFile

from treadle.explain.account import Line, Rows
from treadle.explain.listings import SpanOf
from treadle.support.source import Span


def readers(suffix: str) -> tuple[Callable[[bytes, SpanOf], list[Line]], Callable[..., Rows]]:
    return (
        (_cubin_lines, _cubin_resources) if suffix == ".cubin" else (_hsaco_lines, _hsaco_resources)
    )


def _cubin_lines(image: bytes, span_of: SpanOf) -> list[Line]:
    from treadle.sass.containers import Cubin
    from treadle.sass.containers.kernel import WORD
    from treadle.sass.isa import instruction_set

    kernel, span_at = Cubin(image).kernels[0], _line_table(image, span_of)
    text = instruction_set(kernel.chip).listing(kernel.code, False)
    return [Line(line.strip(), span_at(at * WORD)) for at, line in enumerate(text.splitlines())]


def _hsaco_lines(image: bytes, span_of: SpanOf) -> list[Line]:
    from treadle.amdgpu.isa import isa_for
    from treadle.amdgpu.objects import CodeObject

    code_object, span_at = CodeObject(image), _line_table(image, span_of)
    (kernel,) = code_object.kernels.values()
    if code_object.chip.family == "gfx9":
        return [Line(f"Treadle has no instruction tables for {code_object.chip.name}.", None)]
    listing = isa_for(code_object.chip.name, kernel.wave_size).listing(kernel.code)
    return [Line(f"/*{at:04x}*/ {text}", span_at(kernel.entry + at)) for at, text, _ in listing]


def _cubin_resources(image: bytes, threads: int | None = None, shared: int = 0) -> Rows:
    """`shared` is what the launch adds."""
    from treadle.sass.containers import Cubin
    from treadle.sass.containers.inspection import describe

    facts = describe(Cubin(image).kernels[0], threads, shared)
    rows = [("Registers", f"{facts['registers']} a thread"), ("Stack", f"{facts['frame']} bytes")]
    if held := facts["occupancy"]:
        warps = f"{held['warps']} of {held['most']} warps a multiprocessor"
        rows += [
            ("Block", f"{held['block']} threads, {held['shared']:,} bytes of shared memory"),
            ("Occupancy", warps + _limit(held["limited_by"])),
        ]
    return [*rows, ("Code", f"{facts['code']['size']:,} bytes")]


def _hsaco_resources(image: bytes, threads: int | None = None, shared: int = 0) -> Rows:
    from treadle.amdgpu.inspection import describe
    from treadle.amdgpu.objects import CodeObject

    code_object = CodeObject(image)
    (kernel,) = code_object.kernels.values()
    facts = describe(code_object, kernel, threads, shared)
    used, held = facts["registers"], facts["occupancy"]
    waves = f"{held['waves_per_simd']} of {held['most']} waves a SIMD"
    return [
        ("Registers", f"{used['vgprs']} VGPRs and {used['sgprs']} SGPRs"),
        ("Spills", f"{used['vgprs_spilled']} VGPRs and {used['sgprs_spilled']} SGPRs"),
        ("Workgroup", f"{held['block']} work-items, {held['lds']:,} bytes of LDS"),
        ("Occupancy", waves + _limit(held["limited_by"])),
        ("Code", f"{len(kernel.code):,} bytes"),
    ]


def _limit(cause: str | None) -> str:
    return f", limited by {cause}" if cause else ""


def _line_table(image: bytes, span_of: SpanOf) -> Callable[[int], Span | None]:
    """In a cubin, the table has no compilation unit, and counts from the kernel's start."""
    dwarf = ELFFile(io.BytesIO(image)).get_dwarf_info(relocate_dwarf_sections=False)
    starts: dict[int, Span | None] = {-1: None}
    if dwarf.debug_line_sec:
        program = dwarf._parse_line_program_at_offset(0, dwarf.structs)
        files, first = program["file_entry"], int(program["version"] < 5)
        for state in (entry.state for entry in program.get_entries() if entry.state):
            path = files[state.file - first].name.decode(errors="replace")
            span = None if state.end_sequence else span_of(path, state.line)
            # Inlined code has several rows for one address, of which one may be in our file.
            starts[state.address] = span or starts.get(state.address)
    addresses = sorted(starts)
    return lambda address: starts[addresses[bisect_right(addresses, address) - 1]]
