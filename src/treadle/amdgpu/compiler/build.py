"""The stages from kernels to a code object. What LLVM would abort on is refused before it runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from treadle.amdgpu.chips import TRIPLE, Chip, chip_named
from treadle.amdgpu.compiler.waves import AmdLowering
from treadle.amdgpu.objects import link
from treadle.codegen.target import Target
from treadle.gpu.access import Addressing
from treadle.gpu.emit import Conventions, KernelEmitter, emit
from treadle.gpu.fitting import is_matrix, laid_out, with_lanes
from treadle.gpu.lower import Entry, lower
from treadle.gpu.worker import worker
from treadle.loom.fragments import family_of
from treadle.loom.kernel import Kernel, by_export_name
from treadle.support.errors import Unsupported
from treadle.support.lazy import lazy

_PRIVATE_LIMIT = 96 << 10  # For each work-item. Every chip has room for this, and for spills.


def compile_kernels(kernels: Sequence[Kernel], chip: Chip | str) -> bytes:
    """One HSACO that holds the kernels, each under its export name."""
    return Compilation(kernels, chip).hsaco


def target_of(chip: Chip) -> Target:
    return Target(f"amdgpu:{chip.name}", TRIPLE, chip.name, frozenset(), 32, 256)


class Compilation:
    """Each stage is made when it is first needed. Unless `aligned`, buffers may start anywhere."""

    def __init__(self, kernels: Sequence[Kernel], chip: Chip | str, aligned: bool = True) -> None:
        self.chip = chip_named(chip) if isinstance(chip, str) else chip
        self.target = target_of(self.chip)
        self.kernels = {name: fitted(k, self.chip) for name, k in by_export_name(kernels).items()}
        self.aligned = aligned

    @lazy
    def entries(self) -> dict[str, Entry]:
        return {name: self._lower(kernel) for name, kernel in self.kernels.items()}

    def stage(self, stage: str) -> bytes:
        """The optimized `llvm` text, the `asm` text, or the relocatable `object`."""
        worker().start()
        emitter = partial(KernelEmitter, conventions=_CONVENTIONS)
        text = emit(list(self.entries.values()), self.target, emitter)
        return worker().run(stage, text, self.target)

    @lazy
    def hsaco(self) -> bytes:
        return link(self.stage("object"))

    def _lower(self, kernel: Kernel) -> Entry:
        addressing = Addressing(1, 4 if self.aligned else 1, wave_bases=True, strict=False)
        entry = lower(kernel, partial(AmdLowering, self.chip), addressing)
        for space, limit in ("workgroup", self.chip.lds), ("private", _PRIVATE_LIMIT):
            laid_out(entry, space, limit, kernel.name, self.chip.name)
        return entry


def fitted(kernel: Kernel, chip: Chip) -> Kernel:
    """The kernel for `chip`. It may name another, so long as it cannot tell the difference."""
    if not kernel.export_name or any(not " " < c <= "~" or c in '"\\' for c in kernel.export_name):
        message = f"the export name {kernel.export_name!r} is not one that a code object can hold"
        raise Unsupported(message, kernel.op.span)
    named = kernel.chip and kernel.chip.startswith("gfx")
    lanes = kernel.subgroup_size if chip.family != "gfx9" else 64
    if lanes not in (32, 64):
        raise Unsupported(f"{chip.name} has no subgroups of {lanes}", kernel.op.span)
    for op in kernel.op.walk():
        if is_matrix(op) and named and family_of(kernel.chip) != chip.family:
            message = f"@{kernel.name} is written for the fragment layout of {kernel.chip}"
            raise Unsupported(f"{message}, and {chip.name} has another", op.span)
    return with_lanes(kernel, chip.name, lanes)._replace(chip=chip.name)


def _attributes(entry: Entry) -> str:
    least = entry.most_items if entry.size else 1
    text = (
        f'convergent nounwind "no-builtins" "target-features"="+wavefrontsize{entry.lanes}" '
        f'"amdgpu-flat-work-group-size"="{least},{entry.most_items}" '
        '"uniform-work-group-size"="true"'
    )
    size = ", ".join(f"i32 {extent}" for extent in entry.size or ())
    return f"{text} !reqd_work_group_size !{{{size}}}" if size else text


_CONVENTIONS = Conventions(
    "amdgpu_kernel",
    {"generic": 0, "global": 1, "workgroup": 3, "constant": 4, "private": 5},
    {
        "thread": "singlethread",
        "subgroup": "wavefront",
        "workgroup": "workgroup",
        "device": "agent",
        "system": "",
    },
    _attributes,
    local_fence=', !mmra !{!"amdgpu-synchronize-as", !"local"}',
    device_atomic=", !amdgpu.no.fine.grained.memory !{}, !amdgpu.no.remote.memory !{}",
)
