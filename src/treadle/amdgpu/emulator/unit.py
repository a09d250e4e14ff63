"""One kernel's translation: the size of its waves, and the routines that it calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from treadle.amdgpu.emulator.launches import region_count, scratch_bytes
from treadle.amdgpu.emulator.layout import TEMPORARIES, VGPR, Fault, Wave
from treadle.amdgpu.objects import KernelCode
from treadle.ir.core import Op, Type, Value
from treadle.loom.build import Builder, Values
from treadle.loom.types import I64

Build = Callable[..., Values | None]


class Refused(Exception):
    """An instruction has no semantics here. The wave stops with this reason if it gets there."""


class Unit:
    """`chunk` is how many lanes fill a host vector, and `row` how many have one leader."""

    def __init__(
        self, kernel: KernelCode, generation: int, chunk: int, row: int, vgprs: int
    ) -> None:
        self.generation = generation
        self.lanes = lanes = kernel.wave_size
        self.chunk = chunk
        self.row = row
        self.vgprs = vgprs
        self.scratch = scratch_bytes(kernel)
        self.regions = region_count(kernel)
        self.kernarg = kernel.kernarg_size
        self.clamps_nan = generation >= 12 or bool(kernel.descriptor["dx10_clamp"])
        self.stride = 4 * lanes
        self.everyone = (1 << lanes) - 1
        self.sites: dict[tuple[Fault, str], int] = {}
        self.routines: dict[Hashable, Op] = {}

    def vgpr(self, number: int) -> int:
        """Where a vector register lies in a wave's state."""
        return 4 * VGPR + (number + len(TEMPORARIES)) * self.stride

    def leader(self, number: int, row: int = 0, word: int = 0) -> int:
        """Where one of the three words lies that may stand for a row of a register."""
        return self.vgpr(self.vgprs) + 64 * number + 16 * row + 4 * word

    def call(
        self, b: Builder, build: Build, form: Hashable, *arguments: Value | int
    ) -> list[Value]:
        """Calls the routine whose body is `build(unit, builder, form, *arguments)`."""
        values = _words(b, arguments)
        key = build, form, *(value.type for value in values)
        if key not in self.routines:
            inner = Builder([Value(value.type) for value in values])
            results = build(self, inner, form, *inner.root.block.args) or ()
            symbol = f"{build.__name__}.{len(self.routines)}"
            self.routines[key] = inner.function(symbol, results, inline_policy="noinline")
        routine = self.routines[key]
        types: Sequence[Type] = routine["result_types"]
        return b.emit("func.call", types, callee=routine["symbol"], operands=values).results

    def fail(
        self,
        b: Builder,
        state: Value,
        fault: Fault,
        pc: Value | int,
        lane: Value | int = -1,
        detail: Value | int = 0,
        reason: str = "",
    ) -> None:
        site = self.sites.setdefault((fault, reason), len(self.sites))
        who = [b.load(I64, state, field) for field in (Wave.GROUP, Wave.INDEX)]
        b.emit("wave.fail", details=[*who, *_words(b, (pc, lane, detail))], site=site)


def _words(b: Builder, items: Sequence[Value | int]) -> list[Value]:
    return [item if isinstance(item, Value) else b.constant(item) for item in items]
