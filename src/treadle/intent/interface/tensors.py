"""What is particular to tensors and GPU arrays. PyTorch is never imported before the user has."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from treadle.loom.arguments import NARROW_FLOATS, is_tensor
from treadle.support.errors import Error

CUDA, ROCM = "CUDA", "ROCm"
_DLPACK_DEVICES = {2: CUDA, 10: ROCM, 13: CUDA}  # The last is managed memory.


class Place(NamedTuple):
    """A GPU, by its number among those of its kind."""

    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind} GPU {self.number}"


def place_of(value: Any) -> Place | None:
    """None for anything but an array on a GPU."""
    if is_tensor(value):
        kind = ROCM if sys.modules["torch"].version.hip else CUDA
        return Place(kind, value.get_device()) if value.is_cuda else None
    if not hasattr(type(value), "__dlpack_device__"):
        return None
    code, number = value.__dlpack_device__()
    return Place(_DLPACK_DEVICES[code], int(number)) if code in _DLPACK_DEVICES else None


def checked_strides(strides: Sequence[int]) -> Sequence[int]:
    if any(stride < 0 for stride in strides):
        raise Error("error: a tensor cannot have the negative strides that the kernel declares")
    return strides


def refuse_gradient(name: str, value: Any) -> None:
    if is_tensor(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise Error(
            f"error: argument '{name}' requires grad, but a plain call records no gradient; "
            "use as_torch_op, or detach the tensor"
        )


def from_array(array: NDArray[Any]) -> Any:
    """A tensor on the same memory."""
    torch = sys.modules["torch"]
    checked_strides(array.strides)
    if array.dtype.name not in NARROW_FLOATS:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))
