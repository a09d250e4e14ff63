"""The stages from kernels to a cubin."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from treadle.codegen.builder import Unit
from treadle.codegen.target import Target
from treadle.cuda.chips import DEEPEST_BLOCK, Chip, chip_named
from treadle.cuda.compiler.emit import PtxEmitter
from treadle.cuda.compiler.warps import LANES, NvidiaLowering
from treadle.cuda.ptxas import assemble
from treadle.gpu.access import WIDEST, Addressing
from treadle.gpu.emit import emit
from treadle.gpu.fitting import laid_out, with_lanes
from treadle.gpu.lower import Entry, lower
from treadle.gpu.worker import worker
from treadle.ir.core import Op
from treadle.loom.kernel import Kernel, by_export_name
from treadle.support.errors import Unsupported
from treadle.support.lazy import lazy

_STATIC_LIMIT = 48 << 10  # More shared memory than this must be asked for at the launch.
_PRIVATE_LIMIT = 256 << 10  # Half of a thread's local memory, which leaves room for spills.


def target_of(chip: Chip) -> Target:
    features = frozenset({f"ptx{chip.ptx}"})
    return Target(f"cuda:{chip.name}", "nvptx64-nvidia-cuda", chip.name, features, 32, 255)


class Compilation:
    """Each stage is made when it is first needed. Buffers start on a multiple of `alignment`."""

    def __init__(
        self, kernels: Sequence[Kernel], chip: Chip | str, alignment: int = WIDEST
    ) -> None:
        self.chip = chip_named(chip) if isinstance(chip, str) else chip
        self.target = target_of(self.chip)
        self.alignment = alignment
        self.kernels = {
            name: with_lanes(kernel, self.chip.name, LANES)
            for name, kernel in by_export_name(kernels).items()
        }

    @lazy
    def entries(self) -> dict[str, Entry]:
        return {name: self._lower(kernel) for name, kernel in self.kernels.items()}

    def dynamic_shared(self, name: str) -> tuple[dict[Op, int], int]:
        """The offsets and the size of a kernel's workgroup memory, if its launch must supply it."""
        names = self.kernels[name].name, self.chip.name
        offsets, size = laid_out(self.entries[name], "workgroup", self.chip.shared, *names)
        return (offsets, size) if size > _STATIC_LIMIT else ({}, 0)

    def stage(self, stage: str) -> bytes:
        """The optimized `llvm` text, or the PTX as `asm`."""
        worker().start()
        dynamic = {
            op: at for name in self.entries for op, at in self.dynamic_shared(name)[0].items()
        }

        def emitter(unit: Unit) -> PtxEmitter:
            return PtxEmitter(unit, self.alignment, dynamic)

        entries = list(self.entries.values())
        text = worker().run(stage, emit(entries, self.target, emitter), self.target)
        atomics = (
            op for each in entries for op in each.function.walk() if op.name == "wave.atomic"
        )
        if any(op["scope"] == "system" for op in atomics):  # LLVM drops the scope of an update.
            return re.sub(rb"\tatom\.(?!relaxed|shared)", rb"\tatom.sys.", text)
        return text

    @lazy
    def cubin(self) -> bytes:
        return assemble(self.stage("asm"), self.chip.name)

    def _lower(self, kernel: Kernel) -> Entry:
        addressing = Addressing(self.alignment, self.alignment, wave_bases=False, strict=True)
        entry = lower(kernel, partial(NvidiaLowering, self.chip), addressing)
        laid_out(entry, "private", _PRIVATE_LIMIT, kernel.name, self.chip.name)
        if entry.size and entry.size[2] > DEEPEST_BLOCK:
            message = (
                f"a workgroup of {entry.size[2]} along z; {self.chip.name} allows {DEEPEST_BLOCK}"
            )
            raise Unsupported(f"@{kernel.name} has {message}", kernel.host.ops[-1].span)
        return entry
