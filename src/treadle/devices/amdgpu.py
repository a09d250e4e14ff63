"""The AMD devices: a card through HIP, the emulator, and plain `amdgpu`, which picks one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from treadle.amdgpu.chips import CHIPS, DEFAULT_CHIP, Chip, chip_named
from treadle.amdgpu.hip import Card, HipError, has_card
from treadle.amdgpu.runner import Runner
from treadle.devices.names import EMULATOR, HARDWARE, identity
from treadle.ir.core import Module
from treadle.loom.kernel import Kernel
from treadle.support.errors import Error

_EMULATED = {name: chip for name, chip in CHIPS.items() if chip.family != "gfx9"}


class Amdgpu:
    """`name` is what the choice came to. `chip` is the card's, or the target given, or None."""

    def __init__(self, name: str, chip: Chip | None = None) -> None:
        self.card = None if name == EMULATOR else _find_card(required=name == HARDWARE)
        self.name = HARDWARE if self.card else EMULATOR
        self.chip = chip or (chip_named(self.card.processor) if self.card else None)
        self._is_free = self.chip is None  # To be whichever chip a kernel names.
        self._has_announced = False

    def describe(self) -> dict[str, Any]:
        provider = "hip" if self.card else "emulator"
        fields = {**identity(self.name, provider, "amdgpu"), "driver": "amdgpu"}
        if self.card is None:
            return {**fields, "emulated": True, "processor": (self.chip or DEFAULT_CHIP).name}
        card = self.card
        return {
            **fields,
            "device_id": card.index,
            "processor": card.processor,
            "product": card.product,
        }

    def runner(self, chip: Chip, **options: Any) -> Runner:
        """What runs code for `chip`. `options` are for the emulator, which announces itself."""
        if self.card:
            return self.card
        from treadle.amdgpu.emulator import Emulator

        if chip.name in _EMULATED and not self._has_announced:
            self._has_announced = True
            print(f"note: running on the {chip.name} emulator, not on a GPU", file=sys.stderr)
        return Emulator(**options)

    def chip_for(self, module: Module) -> str:
        """With no card and no target given, it is the first that the file names and we know."""
        named = (op["kind"] for op in module.ops if op.name == "amdgpu.target")
        self.chip = self.chip or next(filter(None, map(_EMULATED.get, named)), DEFAULT_CHIP)
        return self.chip.name

    def compile(self, kernel: Kernel) -> Callable[..., None]:
        from treadle.amdgpu.compiler.launcher import launcher

        chip = self.chip or DEFAULT_CHIP
        if self._is_free:
            chip = _EMULATED.get(kernel.chip or "", chip)
        return launcher(kernel, chip, self.runner(chip))


def _find_card(required: bool) -> Card | None:
    try:
        return Card()
    except HipError as error:
        if not required and not has_card():
            return None
        found = "this machine has an AMD GPU, but" if has_card() else "no AMD GPU can be used:"
        raise Error(f"error: {found} {error.problem}; {EMULATOR} needs no card") from None
