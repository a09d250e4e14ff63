"""The devices by name. Naming one loads nothing; compiling for it loads what it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from treadle.ir.core import Module
from treadle.loom.kernel import Kernel
from treadle.support.errors import Error
from treadle.support.wording import listed

CUDA, HARDWARE, EMULATOR = "cuda", "amdgpu:hardware", "amdgpu:emulator"
AMD_DEVICES = ("amdgpu", HARDWARE, EMULATOR)


class UnknownName(Error, KeyError):
    """No kernel or function has the name."""

    __str__ = Error.__str__  # KeyError would quote the message.


class Device(Protocol):
    name: str

    def describe(self) -> dict[str, Any]:
        """The `device` fields of a report."""

    def chip_for(self, module: Module) -> str | None:
        """Settles the chip that runs a module, and so the target of kernels that name none."""

    def compile(self, kernel: Kernel) -> Callable[..., None]:
        """A function of the workload and then the arguments, which it checks itself."""


@runtime_checkable
class Remote(Protocol):
    """A device with memory of its own, where arrays can stay from one launch to the next."""

    def run_placed(
        self,
        name: str,
        parameters: Sequence[Any],
        values: Sequence[Any],
        scratch: tuple[int, int],
        work: Callable[[list[Any], Any], None],
    ) -> None:
        """Calls `work` with the arrays' bytes there, and with more of this size and alignment."""

    def resident(self, calls: Sequence[tuple[Any, ...]]) -> AbstractContextManager[tuple[Any, Any]]:
        """The calls, each a function and its arguments, on copies there; and what times them."""


class Cpu:
    """Native code for this machine."""

    name = "cpu"

    def chip_for(self, module: Module) -> None:
        return None

    def describe(self) -> dict[str, Any]:
        from treadle.codegen.target import host_target
        from treadle.cpu.runtime.workers import thread_count

        target = host_target()
        return {
            **identity(self.name, "llvm", target.architecture),
            "processor": target.cpu,
            "vector_bits": target.vector_bits,
            "threads": thread_count(),
        }

    def compile(self, kernel: Kernel) -> Callable[..., None]:
        from treadle.cpu.device import compile_kernel

        return compile_kernel(kernel)


class Reference:
    """The checking interpreter."""

    name = "reference"

    def chip_for(self, module: Module) -> None:
        return None

    def describe(self) -> dict[str, Any]:
        return identity(self.name, "interpreter", "reference")

    def compile(self, kernel: Kernel) -> Callable[..., None]:
        from treadle.loom.arguments import bind, parameters_of
        from treadle.loom.reference import run

        parameters, split = parameters_of(kernel), len(kernel.host.args)

        def launch(*values: Any, **keywords: Any) -> None:
            with bind(kernel.name, parameters, values, keywords) as bound:
                run(kernel, bound[:split], bound[split:])

        return launch


_DEVICES: dict[str, Device] = {device.name: device for device in (Cpu(), Reference())}


def device_named(name: str, target: str | None = None) -> Device:
    """`target`, such as `amdgpu:gfx1100`, is the chip that a GPU device runs code for."""
    if name in AMD_DEVICES:
        from treadle.amdgpu.chips import chip_named
        from treadle.devices.amdgpu import Amdgpu

        return Amdgpu(name, chip_named(target) if target else None)
    if name == CUDA:
        from treadle.devices.cuda import Cuda

        return Cuda(target)
    if isinstance(name, str) and name in _DEVICES:
        return _DEVICES[name]
    devices = listed([*_DEVICES, CUDA, *AMD_DEVICES])
    if str(name).partition(":")[0] == "legacy-amdgpu":
        raise Error(f"error: the device '{name}' is not supported yet; the devices are {devices}")
    raise Error(f"error: unknown device '{name}'; the devices are {devices}")


def identity(name: str, provider: str, family: str) -> dict[str, Any]:
    return {
        "device_uri": name,
        "driver": name,
        "provider": provider,
        "target_family": family,
        "device_id": 0,
        "emulated": False,
    }
