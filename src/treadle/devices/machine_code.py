"""The kernels of a code object or of assembly text, as `treadle.load` gives them."""

from __future__ import annotations

from typing import Any

from treadle.amdgpu.files import CodeFile, no_such_kernel, open_code
from treadle.amdgpu.launching import launch, signature
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.amdgpu.runner import Runner
from treadle.devices.amdgpu import Amdgpu
from treadle.devices.names import UnknownName, device_named
from treadle.support.errors import Error
from treadle.support.lazy import lazy


def load_machine_code(
    path: str, device: str, target: str | None = None, **options: Any
) -> MachineKernels:
    """`options` are for the emulator."""
    chosen = device_named(device, target)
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


class MachineKernel:
    def __init__(self, home: MachineKernels, code_object: CodeObject, code: KernelCode) -> None:
        self._home = home
        self.code_object = code_object
        self.code = code

    def launch(
        self, *arguments: Any, grid: Any = None, block: Any = None, shared: int = 0, **named: Any
    ) -> None:
        """Run `grid` workgroups of `block` work-items, each with `shared` more bytes of LDS."""
        if named:
            raise Error(
                f"error: {self.code.name} takes its arguments by position, then grid=, block= and "
                f"shared=, but got {min(named)}="
            )
        if block is None:
            block = self.code.metadata.get(".reqd_workgroup_size")
        if grid is None or block is None:
            raise self._usage()
        home, is_card = self._home, self._home.device.card is not None
        launch(home.runner, self.code_object, self.code, arguments, grid, block, shared, is_card)

    def __call__(self, *arguments: Any, **named: Any) -> None:
        raise self._usage()

    def __getitem__(self, workload: Any) -> None:
        raise self._usage()

    def __repr__(self) -> str:
        return f"<{self.code.name}({signature(self.code)}) on {self._home.device.name}>"

    def _usage(self) -> Error:
        return Error(
            f"error: {self.code.name} is machine code, which does not know its launch shape; "
            "call .launch(..., grid=(4, 1, 1), block=(256, 1, 1))"
        )
