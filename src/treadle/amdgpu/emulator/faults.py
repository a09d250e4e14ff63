"""The errors that a kernel can cause, in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from treadle.amdgpu.emulator.launches import Region, scratch_bytes
from treadle.amdgpu.emulator.layout import IMAGE, REGION_BITS, Fault
from treadle.amdgpu.isa import Isa
from treadle.amdgpu.objects import KernelCode
from treadle.loom.failures import CANNOT_RUN, MISALIGNED, MISSING_WAIT, OUT_OF_BOUNDS, TOO_LONG
from treadle.support.errors import KernelError
from treadle.support.source import Span

if TYPE_CHECKING:
    from treadle.amdgpu.emulator.waits import Hazard

DETAILS = "{0} {1} {2} {3} {4}"  # A site's message starts with the numbers that `explain` needs.

_MESSAGES = {
    Fault.REFUSED: (CANNOT_RUN, "cannot run: {reason}"),
    Fault.READ: (OUT_OF_BOUNDS, "reads out of bounds, at {place}"),
    Fault.WRITE: (OUT_OF_BOUNDS, "writes out of bounds, at {place}"),
    Fault.LDS: (OUT_OF_BOUNDS, "is out of bounds, at byte {offset} of {lds} bytes of LDS"),
    Fault.SCRATCH: (OUT_OF_BOUNDS, "is out of bounds, at byte {offset} of {scratch} of scratch"),
    Fault.MISALIGNED: (MISALIGNED, "is an atomic on misaligned memory, at address {detail:#x}"),
    Fault.JUMP: (CANNOT_RUN, "jumps to {place}, where no function starts and no call returns"),
    Fault.INDEX: (OUT_OF_BOUNDS, "reaches past the last register, since m0 is {detail}"),
    Fault.SWIZZLED: (CANNOT_RUN, "cannot run: its buffer is swizzled or adds the lane's number"),
    Fault.STEPS: (
        TOO_LONG,
        "is where the wave was stopped, still running after {max_steps} instructions; "
        "if it should run longer, raise --max-steps",
    ),
}


def explain(
    stop: KernelError,
    kernel: KernelCode,
    isa: Isa,
    spans: Mapping[int, Span],
    regions: Sequence[Region],
    **figures: int,
) -> KernelError:
    """The error to show for what the CPU runtime raised. `figures` are `lds` and `max_steps`."""
    *numbers, reason = stop.message.split(" ", 5)
    group, wave, pc, lane, detail = map(int, numbers)
    fault, image = Fault(stop.code), regions[IMAGE].data.tobytes()
    code, template = _MESSAGES[fault]
    what = template.format(
        reason=reason,
        detail=detail,
        offset=(detail + 2**31) % 2**32 - 2**31,
        place=_place(detail % 2**64, regions, fault is Fault.WRITE),
        scratch=scratch_bytes(kernel),
        **figures,
    )
    decoded = isa.decode(image, pc) if 0 <= pc < len(image) else None
    text = isa.text(decoded) if decoded else "what lies outside the code"
    who = f"workgroup {group}, wave {wave}" + f", lane {lane}" * (lane >= 0)
    if fault is Fault.REFUSED and (text == "s_code_end" or pc == kernel.entry + len(kernel.code)):
        last = max((address for address in spans if address < pc), default=pc)
        what = f"the wave has run past the end of the code, to {_where(kernel, pc)}"
        return KernelError(code, f"{what}; end it with `s_endpgm` ({who})", spans.get(last))
    return KernelError(code, f"`{text}` at {_where(kernel, pc)} {what} ({who})", spans.get(pc))


def missing_wait(
    hazard: Hazard, kernel: KernelCode, isa: Isa, spans: Mapping[int, Span]
) -> KernelError:
    from treadle.amdgpu.emulator.tracing import register_name

    user, load = (
        f"`{isa.text(step.instruction)}` at {_where(kernel, step.address)}" for step in hazard[:2]
    )
    register = register_name(hazard.kind, hazard.number)
    message = (
        f"{user} {'reads' if hazard.reads else 'overwrites'} {register} before it has arrived; "
        f"put `{hazard.wait}` ahead of it"
    )
    note = f"{register} is loaded by {load}", spans.get(hazard.origin.address)
    return KernelError(MISSING_WAIT, message, spans.get(hazard.step.address), [note])


def _where(kernel: KernelCode, pc: int) -> str:
    return f"{pc:#x} ({kernel.name}{pc - kernel.entry:+#x})"


def _place(address: int, regions: Sequence[Region], writes: bool) -> str:
    number = address + (1 << REGION_BITS - 1) >> REGION_BITS
    if not 0 < number < len(regions):
        return f"address {address:#x}, which is in no buffer"
    name, data, writable = regions[number]
    offset = address - (number << REGION_BITS)
    if writes and 0 <= offset < data.nbytes and offset not in writable:
        return f"byte {offset} of {name}, which is read-only"
    return f"byte {offset} of {name}, which has {data.nbytes} bytes"
