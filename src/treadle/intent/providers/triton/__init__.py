"""The Triton provider: the GPU program as Triton's source, and that as a cubin or an HSACO."""

from __future__ import annotations

from treadle.intent.interface.binding import Signature
from treadle.intent.interface.compiled import Runner, Tuning
from treadle.intent.interface.stages import Generated, Translation
from treadle.intent.providers.launching.gpus import gpu_for
from treadle.intent.providers.launching.runner import GpuRunner
from treadle.intent.providers.launching.stages import GpuStages
from treadle.intent.providers.triton.backend import Triton


def stages(kernel: Translation, target: str) -> Generated:
    return GpuStages(kernel, Triton(_chip(target) or gpu_for(None).chip))


def runner(kernel: Translation, signature: Signature, target: str, tuning: Tuning) -> Runner:
    return GpuRunner(kernel, signature, _chip(target), Triton, tuning)


def _chip(target: str) -> str | None:
    return None if target == "triton" else Triton(target.partition(":")[2]).chip
