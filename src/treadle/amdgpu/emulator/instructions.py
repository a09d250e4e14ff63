"""Which code lifts each mnemonic, and the small instructions that control the wave."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from treadle.amdgpu.emulator import alu, crossing, matrices, memory
from treadle.amdgpu.emulator.facts import MODE_REGISTER, hardware_register
from treadle.amdgpu.emulator.flow import UNKNOWN
from treadle.amdgpu.emulator.layout import IMAGE, REGION_BITS
from treadle.amdgpu.emulator.numbers import Number
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.semantics import row_of
from treadle.amdgpu.emulator.unit import Refused
from treadle.amdgpu.isa import Instruction

Handler = Callable[[Registers, Instruction], None]

_DEALLOCATE_VGPRS = 3
_SCHEDULING_REGISTER = 26
_WORKGROUP_BARRIER = 0xFFFF


def _nothing(r: Registers, instruction: Instruction) -> None:
    """Timing, caches and the modes that `facts` follows; or a branch, which ends its block."""


def _refusal(reason: str) -> Handler:
    def refuse(r: Registers, instruction: Instruction) -> None:
        raise Refused(reason)

    return refuse


def _fence(r: Registers, instruction: Instruction) -> None:
    with r.b.inside(r.block):
        r.b.emit("buffer.fence", scope="device", ordering="acq_rel")


def _link(r: Registers, instruction: Instruction) -> None:
    r.close()
    following = (IMAGE << REGION_BITS) + r.step.following
    r.set_wide(instruction.operands[0], Number(r.b, r.b.constant(following)))


def _message(r: Registers, instruction: Instruction) -> None:
    if instruction.operands[0].value != _DEALLOCATE_VGPRS:
        raise Refused("it sends a message, and there is no host or graphics pipeline to take it")


def _barrier(r: Registers, instruction: Instruction) -> None:
    for operand in instruction.operands:
        if operand.kind == "scalar" or operand.value & 0xFFFF != _WORKGROUP_BARRIER:
            raise Refused("it names a barrier other than the workgroup's")


def _hardware_register(r: Registers, instruction: Instruction) -> None:
    register, first, mask = hardware_register(instruction)
    of_floats = register == MODE_REGISTER and mask < 256
    if instruction.name == "s_getreg_b32" and of_floats and r.step.mode is not None:
        r.close()
        value = r.b.constant((r.step.mode & mask) >> first)
        r.set_wide(instruction.operands[0], Number(r.b, value))
    elif "imm32" not in instruction.name or not (of_floats or register == _SCHEDULING_REGISTER):
        raise Refused("of the hardware registers there is only MODE's low byte, set by constants")


_HANDLERS: dict[str, Handler] = {
    UNKNOWN: _refusal("it is no instruction that Treadle knows"),
    "s_code_end": _refusal("the wave has run past the end of the code"),
    "s_trap": _refusal("the kernel has trapped"),
    "s_waitcnt_vscnt|s_wait_storecnt(_dscnt)?|global_(inv|wb|wbinv)|buffer_gl._inv": _fence,
    r"s_(wait\w+|nop|clause|delay_alu|sleep(_var)?|wakeup|setprio|version|\w+_inv|\w*prefetch\w*"
    r"|(inc|dec)perflevel|ttracedata\w*|atc_probe\w*|(round|denorm)_mode|endpgm\w*|branch"
    r"|cbranch_\w+|setpc_b64)|v_nop|v_pipeflush|ds_nop": _nothing,
    "s_(getpc|swappc|call)_b64": _link,
    "s_sendmsg": _message,
    "s_barrier(_signal|_wait)?": _barrier,
    r"s_[gs]etreg_\w+": _hardware_register,
    r"[sv]_movrel\w+": crossing.move_relative,
    "v_read(first)?lane_b32": crossing.read_lane,
    "v_writelane_b32": crossing.write_lane,
    "v_permlanex?16(_var)?_b32": crossing.permute_rows,
    "v_permlane64_b32": crossing.swap_halves,
    "ds_swizzle_b32": crossing.swizzle,
    "ds_b?permute(_fi)?_b32": crossing.permute_by_address,
    matrices.NAME.pattern: matrices.multiply,
}


@cache
def handler_of(mnemonic: str) -> Handler | None:
    if mnemonic == "v_dual" or row_of(mnemonic):
        return alu.scalar_alu if mnemonic.startswith(("s_", "v_s_")) else alu.vector_alu
    if memory.form_of(mnemonic):
        return memory.scalar_load if mnemonic.startswith("s_") else memory.vector_memory
    return next((h for pattern, h in _HANDLERS.items() if re.fullmatch(pattern, mnemonic)), None)
