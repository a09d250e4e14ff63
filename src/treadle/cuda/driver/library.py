"""The driver's calls, with their failures as errors. Handles and addresses are plain numbers."""

from __future__ import annotations

from functools import cache
from typing import Any

from treadle.gpu.errors import DriverError
from treadle.support.extras import require

_HINTS = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": "a kernel left its buffers; the reference device shows where",
    "CUDA_ERROR_MISALIGNED_ADDRESS": "a kernel's access was not aligned to its size",
    "CUDA_ERROR_LAUNCH_FAILED": "a kernel trapped; the reference device shows where",
    "CUDA_ERROR_NO_BINARY_FOR_GPU": "the code is for another chip",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not work in a process that was forked after its use",
    "CUDA_ERROR_OUT_OF_MEMORY": "the card's memory is full",
}


class CudaError(DriverError):
    """CUDA is missing, or one of its calls failed."""


@cache
def bindings() -> Any:
    """`cuda.bindings.driver`, initialized."""
    driver = require("cuda.bindings.driver", "cuda", "running on an NVIDIA GPU")
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        raise CudaError("no NVIDIA GPU can be used: the driver, libcuda.so.1, is missing") from None
    if status:
        raise CudaError(f"no NVIDIA GPU can be used: {failure('cuInit', status).problem}")
    return driver


def call(name: str, *arguments: Any) -> Any:
    """What the call gives beside its status: None, one value, or a list of them."""
    try:
        status, *results = getattr(bindings(), name)(*arguments)
    except RuntimeError:
        raise CudaError(f"the NVIDIA driver has no {name}; a newer one is needed") from None
    if status:
        raise failure(name, status)
    return results[0] if len(results) == 1 else results or None


def failure(name: str, status: Any) -> CudaError:
    hint = f": {_HINTS[status.name]}" if status.name in _HINTS else ""
    return CudaError(f"{name} failed with {status.name} ({int(status)}){hint}")
