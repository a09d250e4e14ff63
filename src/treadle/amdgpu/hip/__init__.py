"""A real card, through ROCm's libamdhip64."""

from treadle.amdgpu.hip.card import Card
from treadle.amdgpu.hip.library import HipError, has_card

__all__ = ["Card", "HipError", "has_card"]
