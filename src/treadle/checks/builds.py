"""The ahead-of-time compiler for a target. Only the one that is asked for is loaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from treadle.checks.reports import Report
from treadle.loom.kernel import Kernel


class Artifact(Protocol):
    suffix: str

    def stage(self, stage: str) -> bytes: ...

    def report(self, detail: str) -> Report: ...

    def manifest(self, detail: str) -> Report: ...


def is_amd(target: str) -> bool:
    return target.startswith(("amdgpu", "gfx"))


def is_cuda(target: str) -> bool:
    return target.startswith(("cuda", "sm_"))


def chip_of(target: str) -> str | None:
    """The chip that a kernel is specialized for."""
    if is_amd(target):
        from treadle.amdgpu.chips import chip_named

        return chip_named(target).name
    return target.removeprefix("cuda:") if is_cuda(target) else None


def build_for(kernels: Sequence[Kernel], target: str) -> Artifact:
    if is_amd(target):
        from treadle.checks.code_objects import AmdBuild

        return AmdBuild(kernels, target)
    if is_cuda(target):
        from treadle.checks.cubins import CudaBuild

        return CudaBuild(kernels, target)
    from treadle.checks.artifacts import Build

    return Build(kernels, target)
