"""The cuTile provider: the GPU program as cuTile's Python, and that as a cubin."""

from __future__ import annotations

from treadle.intent.interface.binding import Signature
from treadle.intent.interface.compiled import Runner, Tuning
from treadle.intent.interface.stages import Generated, Translation
from treadle.intent.providers.cutile.backend import CuTile
from treadle.intent.providers.launching.gpus import gpu_for
from treadle.intent.providers.launching.runner import GpuRunner
from treadle.intent.providers.launching.stages import GpuStages

_ANY_NVIDIA = "sm_"  # As `gpu_for` reads a chip's name.


def stages(kernel: Translation, target: str) -> Generated:
    return GpuStages(kernel, CuTile(_chip(target) or gpu_for(_ANY_NVIDIA).chip), forward=True)


def runner(kernel: Translation, signature: Signature, target: str, tuning: Tuning) -> Runner:
    return GpuRunner(kernel, signature, _chip(target), CuTile, tuning)


def _chip(target: str) -> str | None:
    return None if target == "cutile" else CuTile(target.partition(":")[2]).chip
