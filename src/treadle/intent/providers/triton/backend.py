"""Triton for one chip: what the chip can do, and the compiler's options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

from treadle.amdgpu.chips import CHIPS as AMD_CHIPS
from treadle.cuda.chips import CHIPS as NVIDIA_CHIPS
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.blocking import product_widths
from treadle.intent.gpu.compiler import candidates
from treadle.intent.providers.launching.backend import Alignment, Binary, Slot, TooLarge
from treadle.intent.providers.triton.descriptors import choose_descriptors
from treadle.intent.providers.triton.kernel import Module, print_module
from treadle.ir.core import Op
from treadle.support.errors import Error
from treadle.support.extras import missing_extra

_VERSIONS = (3, 6), (3, 9)
_DOTS = ("f16", "bf16", "f32", "i8", "f8E4M3", "f8E5M2")
_BEARABLE = 1024  # Bytes that a thread spills.
_TENSOR_MEMORY = 512  # Columns, on chips that have it.
# Of the commonest card with each chip. It only sizes grids.
_PROCESSORS = {"sm_80": 108, "sm_90": 132, "sm_100": 148, "sm_120": 170, "gfx942": 304}
_CHIPS = {
    **{name: (chip.shared, 32) for name, chip in NVIDIA_CHIPS.items() if chip.number >= 80},
    **{name: (chip.lds, chip.wave_size) for name, chip in AMD_CHIPS.items() if not chip.members},
}


class Triton:
    """A `Backend`. The setting `triton.pointers` turns the descriptor form off."""

    name = "triton"

    def __init__(self, chip: str) -> None:
        self.chip = re.sub(r"^(sm_\d+)a$", r"\1", chip)
        if self.chip not in _CHIPS:
            known = ", ".join(_CHIPS)
            raise Error(
                f"error: unknown target 'triton:{chip}'; after triton: comes one of {known}"
            )
        self.is_nvidia = self.chip in NVIDIA_CHIPS
        self._number = NVIDIA_CHIPS[self.chip].number if self.is_nvidia else None
        self.has_descriptors = (self._number or 0) >= 90
        self.capabilities = gpu.Capabilities(
            _PROCESSORS.get(self.chip, 64), *_CHIPS[self.chip], _DOTS, flushes=self.is_nvidia
        )

    def identity(self) -> str:
        return _version()

    def candidates(self, kernel: Op) -> list[dict[str, int]]:
        found = candidates(kernel, self.capabilities)
        narrow = any(bits <= 16 for bits in product_widths(kernel))
        return found + [
            {**each, "triton.pointers": 1} for each in found if narrow and self.has_descriptors
        ]

    def source(self, program: Op, alignment: Alignment, config: Mapping[str, int]) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._options(program).items())
        return f"# Launch with {options}.\n{self._module(program, alignment, config).text}"

    def compile(self, program: Op, alignment: Alignment, config: Mapping[str, int]) -> Binary:
        from treadle.gpu.worker import worker

        version = _version()
        module, options = self._module(program, alignment, config), self._options(program)
        arguments = [(each.name, each.type, each.multiple) for each in module.arguments]
        text = f"\n{module.text}"  # Its lines keep the numbers that they have in `source`.
        failure = f"Triton could not compile {program['symbol']} for {self.chip}"
        request = text, module.entry, arguments, module.constants, self.chip
        answer = worker(f"{__package__}.worker").ask(
            (*request, self.capabilities.warp, options), failure
        )
        if isinstance(answer, str):
            is_known = " 3.6." in version and not self.is_nvidia and "atomic_cas" in module.text
            reason = "for AMD, compare-and-swap needs a Triton after 3.6" if is_known else answer
            raise Error(f"error: {failure}: {reason}")
        image, entry, warps, shared, columns, scratch, spilled = answer
        if shared > self.capabilities.shared_bytes or columns > _TENSOR_MEMORY:
            raise TooLarge(f"error: {failure}: its blocks do not fit the chip's shared memory")
        # Triton adds the addresses of its own scratch and of a profiler's.
        hidden = Slot("scratch" if scratch else "number", "Q"), Slot("number", "Q")
        slots = (*(each.slot for each in module.arguments), *hidden)
        # Hopper's product from descriptors needs registers only for its sums. So a small spill
        # is in the code after the loop, and costs less than a smaller tile would.
        dots = sum(op.kind is gpu.DOT for op in program.walk())
        if self.chip == "sm_90" and scratch and dots == 1 and spilled <= _BEARABLE:
            spilled = 0
        threads = warps * self.capabilities.warp
        return Binary(image, entry, slots, threads, shared, scratch, spilled)

    def _module(self, program: Op, alignment: Alignment, config: Mapping[str, int]) -> Module:
        is_wanted = self.has_descriptors and not config.get("triton.pointers")
        descriptors = choose_descriptors(program, alignment) if is_wanted else {}
        return print_module(program, alignment, descriptors, self._number)

    def _options(self, program: Op) -> dict[str, Any]:
        options = {"num_warps": program["warps"], "num_stages": program["stages"]}
        # By default, NVIDIA's math library flushes subnormal numbers to zero.
        exact = {"enable_reflect_ftz": False} if self.is_nvidia else {}
        return {**options, "enable_fp_fusion": False, **exact}


@cache
def _version() -> str:
    """PyTorch's builds for ROCm bring Triton under another name."""
    for name in ("triton", "triton-rocm", "pytorch-triton-rocm", "pytorch-triton"):
        for found in metadata.distributions(name=name):
            number = tuple(map(int, re.findall(r"\d+", found.version)[:2]))
            if not _VERSIONS[0] <= number <= _VERSIONS[1]:
                raise Error(
                    f"error: Treadle works with Triton 3.6 to 3.9, but this is {found.version}: "
                    "pip install 'treadle[triton]'"
                )
            return f"{name} {found.version}"
    raise missing_extra("triton", "compiling for a GPU")
