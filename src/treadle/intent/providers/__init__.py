"""What takes a Python kernel to each target, by the first word of the target's name."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from treadle.support.errors import Error

if TYPE_CHECKING:
    from treadle.intent.interface.binding import Signature
    from treadle.intent.interface.compiled import Runner, Tuning
    from treadle.intent.interface.stages import Generated, Translation

DESCRIPTION = ".launch.json"  # What the name of a launch description adds to its artifact's.
_MODULES = {
    "cpu": "treadle.intent.interface.native",
    "triton": "treadle.intent.providers.triton",
    "cutile": "treadle.intent.providers.cutile",
    "mojo": "treadle.intent.providers.mojo",
    "weft": "treadle.intent.providers.weft",
}
_CHIPS = {"amdgpu": "gfx1201", "cuda": "sm_90"}  # One of each make, for a hint.


class Provider(Protocol):
    """A module. Both functions take the target's whole name, and refuse one they do not know."""

    def stages(self, kernel: Translation, target: str) -> Generated: ...

    def runner(
        self, kernel: Translation, signature: Signature, target: str, tuning: Tuning
    ) -> Runner: ...


def provider_of(target: str) -> Provider:
    if not isinstance(target, str):
        raise Error(f"error: a target is a name, such as 'cpu', but got a {type(target).__name__}")
    module = _MODULES.get(target.partition(":")[0])
    if module is None:
        make, chip = target.partition(":")[0], target.rpartition(":")[2]
        chip = chip if chip.startswith(("gfx", "sm_")) else _CHIPS.get(make, "")
        hint = f"; for this GPU, the target is such as triton:{chip}" if chip else ""
        raise Error(
            f"error: unknown target '{target}' for a Python kernel; the targets are cpu, "
            f"cpu:LEVEL, triton:CHIP (such as triton:sm_90), cutile:CHIP, mojo and weft{hint}"
        )
    provider: Provider = import_module(module)
    return provider
