"""Runs gfx11 and gfx12 machine code on the CPU. See docs/emulator.md."""

from treadle.amdgpu.emulator.runner import MAX_STEPS, Emulator

__all__ = ["MAX_STEPS", "Emulator"]
