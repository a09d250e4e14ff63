"""The kernels of a code object or of assembly text, as `treadle.load` gives them."""

from __future__ import annotations

from typing import Any

from treadle.amdgpu.files import CodeFile, open_code
from treadle.amdgpu.launching import launch, signature
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.amdgpu.runner import Runner
from treadle.cuda.formats import holds_cubin
from treadle.devices.amdgpu import Amdgpu
from treadle.devices.launchable import Launchable
from treadle.devices.names import CUDA, UnknownName, device_named
from treadle.support.errors import Error
from treadle.support.lazy import lazy
from treadle.support.wording import no_such_kernel


def load_machine_code(
    path: str, device: str | None, target: str | None = None, **options: Any
) -> dict[str, Any]:
    """With no `device`, the file's own kind decides. `options` are for the emulator."""
    if holds_cubin(path) or device == CUDA:
        if device not in (None, CUDA):
            raise Error(f"{path}: error: NVIDIA machine code runs on cuda, not on {device}")
        from treadle.devices.cubins import CubinKernels
        from treadle.devices.cuda import Cuda

        return CubinKernels(path, Cuda(), target)
    chosen = device_named("amdgpu" if device is None else device, target)
    if not isinstance(chosen, Amdgpu):
        raise Error(f"{path}: error: AMD machine code runs on amdgpu, not on {chosen.name}")
    return MachineKernels(path, chosen, options)


class MachineKernels(dict[str, "MachineKernel"]):
    def __init__(self, path: str, device: Amdgpu, options: dict[str, Any]) -> None:
        self.device = device
        self.file: CodeFile = open_code(path, device.chip)
        self._options = options
        self._objects = self.file.code_for(device.chip)
        for code_object in self._objects:
            for name, code in code_object.kernels.items():
                self.setdefault(name, MachineKernel(self, code_object, code))

    @lazy
    def runner(self) -> Runner:
        return self.device.runner(self._objects[0].chip, spans=self.file.spans, **self._options)

    def __missing__(self, name: str) -> MachineKernel:
        raise UnknownName(no_such_kernel(self.file.path, name, self))


class MachineKernel(Launchable):
    def __init__(self, home: MachineKernels, code_object: CodeObject, code: KernelCode) -> None:
        self._home = home
        self.code_object = code_object
        self.code = code
        self.name, self.signature, self.device = code.name, signature(code), home.device.name
        self.required_block = code.metadata.get(".reqd_workgroup_size")
        self.most_items = code.max_workgroup_size

    def run(self, arguments: tuple[Any, ...], grid: Any, block: Any, shared: int) -> None:
        home, is_card = self._home, self._home.device.card is not None
        launch(home.runner, self.code_object, self.code, arguments, grid, block, shared, is_card)
