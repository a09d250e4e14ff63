"""Whether a kernel computes with an argument as a float or as an integer.

Metadata seldom says, but the instructions do. One pass follows each word of the kernarg segment
through scalar loads and moves. A value that goes through memory or a call is lost sight of.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from treadle.amdgpu.chips import Chip
from treadle.amdgpu.isa import Instruction, Operand, isa_for
from treadle.amdgpu.isa.instruction import NULL
from treadle.amdgpu.objects import KernelCode

# By register, the offset of the word that it holds, or `_POINTER` for the segment's address.
_Held = dict[tuple[str, int], int]
_POINTER = -1
_LOAD = re.compile(r"s_load_b\d+")
_MOVE = re.compile(r"[sv]_mov_b(32|64)")
# Instructions named for bits, as `s_xor_b32` is, serve both kinds of number.
_ARITHMETIC = re.compile(r".*_[fiu](16|24|32|64)")
_LEAVES = ("s_branch", "s_endpgm", "s_setpc_b64", "s_swappc_b64")


def uses(chip: Chip, kernel: KernelCode, offset: int) -> Mapping[str, str]:
    """For `float` and for `integer`, an instruction that reads the word at `offset` as one."""
    pointer = kernel.descriptor.user_sgprs().get("kernarg_segment_ptr")
    if pointer is None or chip.family == "gfx9":
        return {}
    return _uses(chip.name, kernel.wave_size, kernel.code, pointer).get(offset, {})


@lru_cache(maxsize=256)
def _uses(chip: str, wave_size: int, code: bytes, pointer: int) -> dict[int, dict[str, str]]:
    found: dict[int, dict[str, str]] = {}
    held: _Held = {("scalar", pointer): _POINTER}
    after_branch: dict[int, _Held] = {}
    for at, instruction in isa_for(chip, wave_size).decode_all(code):
        held = held or after_branch.get(at, {})
        if not isinstance(instruction, Instruction):
            held = {}
            continue
        parts = instruction.halves or (instruction,)
        copied = dict(copy for part in parts for copy in _copies(part, held))
        operands = [(part.name, operand) for part in parts for operand in part.operands]
        for name, operand in operands:
            offset = held.get((operand.kind, operand.value))
            if offset is not None and operand.role != "write" and _ARITHMETIC.fullmatch(name):
                kind = "float" if "f" in operand.type else "integer"
                found.setdefault(offset, {}).setdefault(kind, name)
        for _, operand in operands:
            if operand.kind == "branch":
                after_branch[at + operand.value] = held.copy()
            elif operand.role != "read":
                for register in _registers(operand):
                    held.pop(register, None)
        held = {} if instruction.name in _LEAVES else held | copied
    return found


def _copies(part: Instruction, held: _Held) -> Iterator[tuple[tuple[str, int], int]]:
    if _MOVE.fullmatch(part.name):
        for to, source in zip(*map(_registers, part.operands), strict=False):
            if source in held:
                yield to, held[source]
    elif _LOAD.fullmatch(part.name):
        result, base, extra = part.operands
        is_fixed = extra.kind == "off" or extra.value == NULL
        if is_fixed and held.get((base.kind, base.value)) == _POINTER:
            for index, register in enumerate(_registers(result)):
                yield register, part.modifiers.get("offset", 0) + 4 * index


def _registers(operand: Operand) -> list[tuple[str, int]]:
    return [(operand.kind, operand.value + index) for index in range(operand.count)]
