"""The devices by name. Naming one loads nothing; compiling for it loads what it needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from treadle.loom.kernel import Kernel
from treadle.loom.types import Scalar
from treadle.support.errors import Error


class Device(Protocol):
    name: str

    def describe(self) -> dict[str, Any]:
        """The `device` fields of a report."""

    def compile(self, kernel: Kernel) -> Callable[..., None]:
        """A function of the workload and then the arguments, which it checks itself."""


class Cpu:
    """Native code for this machine."""

    name = "cpu"

    def describe(self) -> dict[str, Any]:
        from treadle.codegen.target import host_target

        target = host_target()
        return {
            **_identity(self.name, "llvm", target.architecture),
            "processor": target.cpu,
            "vector_bits": target.vector_bits,
        }

    def compile(self, kernel: Kernel) -> Callable[..., None]:
        from treadle.cpu.device import compile_kernel

        return compile_kernel(kernel)


class Reference:
    """The checking interpreter."""

    name = "reference"

    def describe(self) -> dict[str, Any]:
        return _identity(self.name, "interpreter", "reference")

    def compile(self, kernel: Kernel) -> Callable[..., None]:
        from treadle.loom.arguments import Parameter, bind
        from treadle.loom.effects import written_buffers
        from treadle.loom.reference import run

        split = len(kernel.host.args)
        args = [*kernel.host.args, *kernel.body.args]
        parameters = [
            Parameter(str(arg.name), arg.type if isinstance(arg.type, Scalar) else None, written)
            for arg, written in zip(args, [False] * split + written_buffers(kernel), strict=True)
        ]

        def launch(*values: Any) -> None:
            with bind(kernel.name, parameters, values) as bound:
                run(kernel, bound[:split], bound[split:])

        return launch


_DEVICES: dict[str, Device] = {device.name: device for device in (Cpu(), Reference())}


def device_named(name: str) -> Device:
    if isinstance(name, str) and name in _DEVICES:
        return _DEVICES[name]
    devices = " and ".join(_DEVICES)
    if str(name).partition(":")[0] in ("amdgpu", "legacy-amdgpu", "cuda"):
        raise Error(f"error: the device '{name}' is not supported yet; the devices are {devices}")
    raise Error(f"error: unknown device '{name}'; the devices are {devices}")


def _identity(name: str, provider: str, family: str) -> dict[str, Any]:
    return {
        "device_uri": name,
        "driver": name,
        "provider": provider,
        "target_family": family,
        "device_id": 0,
        "emulated": False,
    }
