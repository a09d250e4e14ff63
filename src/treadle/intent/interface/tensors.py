"""What is particular to PyTorch's tensors. PyTorch is never imported here before the user has."""

from __future__ import annotations

import sys
from typing import Any

from numpy.typing import NDArray

from treadle.loom.arguments import NARROW_FLOATS, is_tensor
from treadle.support.errors import Error


def refuse_gradient(name: str, value: Any) -> None:
    if is_tensor(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise Error(
            f"error: argument '{name}' requires grad, but a plain call records no gradient; "
            "use as_torch_op, or detach the tensor"
        )


def from_array(array: NDArray[Any]) -> Any:
    """A tensor on the same memory."""
    torch = sys.modules["torch"]
    if any(stride < 0 for stride in array.strides):
        raise Error("error: a tensor cannot have the negative strides that the kernel declares")
    if array.dtype.name not in NARROW_FLOATS:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))
