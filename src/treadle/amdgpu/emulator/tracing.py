"""Following one wave: the lifted code logs bytes, and Python prints them after the launch.

A record is an instruction's address and EXEC, then the contents of each operand that it wrote.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np

from treadle.amdgpu.emulator.flow import Step, operands_of
from treadle.amdgpu.emulator.layout import Launch, Wave
from treadle.amdgpu.emulator.numbers import Number
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.unit import Unit
from treadle.amdgpu.isa import Instruction, Isa, Operand, registers
from treadle.amdgpu.isa.instruction import NULL, SCC
from treadle.ir.core import Value
from treadle.loom.build import Builder
from treadle.loom.types import I32, I64

LIMIT = 64 << 20
_HEADER = struct.Struct("<QQ")
_FLOATS = {"f16": "<f2", "f32": "<f4", "f64": "<f8"}


def before(r: Registers) -> None:
    r.b.store(r.b.constant(r.step.address), r.state, Wave.NOTE)
    r.b.store(r.exec.value, r.state, Wave.NOTE + 8)
    r.call(_log, None, Wave.NOTE, _HEADER.size)


def after(r: Registers) -> None:
    r.close()
    r.flush()
    for operand in _written(r.step.instruction):
        if operand.kind == "vgpr":
            r.call(_log, None, r.unit.vgpr(operand.value), operand.count * r.unit.stride)
        else:
            r.call(_log, None, 4 * operand.value, 4 * operand.count)


def _log(unit: Unit, b: Builder, form: None, state: Value, start: Value, size: Value) -> None:
    """A log that is full takes nothing more, and its cursor passes its end."""
    launch = b.pointer(b.load(I64, state, Wave.LAUNCH))

    def word(field: Launch) -> Number:
        return Number(b, b.load(I64, launch, 8 * field))

    def append() -> None:
        cursor = word(Launch.TRACE_CURSOR)

        def copy(at: Value) -> None:
            b.store(b.load(I32, state, b.add(start, at)), b.pointer(cursor.value), at)

        fits = cursor + size <= word(Launch.TRACE_END)
        b.loop(0, b.select(fits.value, size, 0), 4, copy, unroll=0)
        b.store((cursor + size).value, launch, 8 * Launch.TRACE_CURSOR)

    chosen = word(Launch.TRACE_GROUP).eq(b.load(I64, state, Wave.GROUP))
    b.branch((chosen & word(Launch.TRACE_WAVE).eq(b.load(I64, state, Wave.INDEX))).value, append)


def _written(instruction: Instruction) -> list[Operand]:
    return [
        operand
        for operand in operands_of(instruction)
        if operand.role != "read" and (operand.kind, operand.value) != ("scalar", NULL)
    ]


def lines(log: bytes, image: bytes, isa: Isa, lane: int | None) -> Iterator[str]:
    """The last instruction has no values if it stopped the wave."""
    at, digits = 0, isa.wave_size // 4
    while at + _HEADER.size <= len(log):
        address, mask = _HEADER.unpack_from(log, at)
        at += _HEADER.size
        decoded = isa.decode(image, address)
        values: list[str] = []
        for operand in _written(Step(address, decoded).instruction):
            lanes = isa.wave_size if operand.kind == "vgpr" else 1
            data, at = log[at : at + 4 * lanes * operand.count], at + 4 * lanes * operand.count
            if at <= len(log):
                words = np.frombuffer(data, "<u4").reshape(operand.count, lanes)
                values += _values(operand, words, mask, lane)
        yield f"{address:#08x}  exec={mask:0{digits}x}  {isa.text(decoded)}"
        yield from (f"    {value}" for value in values)


def register_name(kind: str, number: int, count: int = 1) -> str:
    if kind == "vgpr":
        return registers.spell("v", number, count)
    named = registers.scalar(number, count)
    return "scc" if number == SCC else named[0] if named else registers.spell("s", number, count)


def _values(operand: Operand, words: np.ndarray, mask: int, lane: int | None) -> Iterator[str]:
    """Lanes that are off show as `-`. Lanes that all hold one value show it once."""
    together = operand.count if operand.count == 2 and operand.type != "bits" else 1
    for first in range(0, operand.count, together):
        columns = np.ascontiguousarray(words[first : first + together].T)
        texts = [_text(column.tobytes(), operand) for column in columns]
        if operand.kind == "vgpr":
            texts = [text if mask >> at & 1 else "-" for at, text in enumerate(texts)]
            texts = texts if lane is None else texts[lane : lane + 1]
        shown = f"{texts[0]} in all lanes" if len(texts) > 1 == len(set(texts)) else " ".join(texts)
        yield f"{register_name(operand.kind, operand.value + first, together)} = {shown}"


def _text(data: bytes, operand: Operand) -> str:
    text = f"{int.from_bytes(data, 'little'):#x}"
    if operand.type not in _FLOATS:
        return text
    return f"{text}({np.frombuffer(data, _FLOATS[operand.type])[int(operand.high)]!s})"
