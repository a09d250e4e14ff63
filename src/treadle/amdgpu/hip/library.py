"""The dozen calls of libamdhip64 that a launch needs, declared as in hip_runtime_api.h."""

from __future__ import annotations

import ctypes
import re
from contextlib import suppress
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

from treadle.gpu.errors import DriverError

NAMES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so")
PCI_DEVICES = Path("/sys/bus/pci/devices")
_AMD = "0x1002"
_GPU_CLASSES = ("0x03", "0x12")  # Display controllers, and processing accelerators.

_ARGUMENTS: dict[str, list[Any]] = {
    "hipInit": [c_uint],
    "hipGetDevice": [c_void_p],
    "hipGetDevicePropertiesR0600": [c_void_p, c_int],
    "hipModuleLoadData": [c_void_p, c_char_p],
    "hipModuleGetFunction": [c_void_p, c_void_p, c_char_p],
    "hipModuleUnload": [c_void_p],
    "hipMalloc": [c_void_p, c_size_t],
    "hipFree": [c_void_p],
    "hipMemcpy": [c_void_p, c_void_p, c_size_t, c_int],
    "hipModuleLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "hipDeviceSynchronize": [],
    "hipGetErrorName": [c_int],
}


class HipError(DriverError):
    """HIP is missing, or one of its calls failed."""


class Hip:
    def __init__(self) -> None:
        self._library = _open()
        for name, arguments in _ARGUMENTS.items():
            if not hasattr(self._library, name):
                raise HipError(f"libamdhip64 has no {name}; ROCm 6 or later is needed")
            getattr(self._library, name).argtypes = arguments
        self._library.hipGetErrorName.restype = c_char_p
        self.call("hipInit", 0)

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            reason = self._library.hipGetErrorName(status) or b"an unknown error"
            raise HipError(f"{name} failed with {reason.decode(errors='replace')} ({status})")

    def handle(self, name: str, *arguments: Any) -> int:
        """What a call gives through its first argument."""
        result = c_void_p()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value or 0

    def release(self, name: str, handle: int) -> None:
        """After a fault every call fails, and the first failure is the one to report."""
        with suppress(HipError):
            self.call(name, handle)


def _open() -> ctypes.CDLL:
    problems = []
    # PyTorch brings a copy of its own, and only that one knows its streams and its memory.
    loaded = re.findall(r"/.*/libamdhip64\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.M)
    for name in (*loaded[:1], *NAMES):
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            problems.append(str(error))
    raise HipError(f"ROCm's HIP library cannot be loaded ({problems[0]})")


def has_card() -> bool:
    """Whether an AMD GPU is on the bus, whatever the state of its driver."""
    for device in PCI_DEVICES.glob("*"):
        with suppress(OSError):
            is_amd = (device / "vendor").read_text().strip() == _AMD
            if is_amd and (device / "class").read_text().startswith(_GPU_CLASSES):
                return True
    return False
