"""A Loom kernel as a callable that launches it on a card or on the emulator."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from treadle.amdgpu.chips import Chip
from treadle.amdgpu.compiler.build import Compilation, target_of
from treadle.amdgpu.objects import CodeObject
from treadle.amdgpu.runner import Runner
from treadle.codegen.cache import cached
from treadle.gpu.launcher import geometry_of, identity_of, packed
from treadle.gpu.lower import LENGTH
from treadle.loom.arguments import bind, parameters_of
from treadle.loom.kernel import Kernel


def launcher(kernel: Kernel, chip: Chip, runner: Runner) -> Callable[..., None]:
    """A function of the workload and then the arguments, which it checks."""
    parameters, split = parameters_of(kernel), len(kernel.host.args)
    names = [f"{parameter.name}{LENGTH}" for parameter in parameters[split:]]
    identity = names, identity_of(kernel)
    rest = 2**16 if chip.family == "gfx12" else 2**32  # It packs y and z into one register.
    geometry = geometry_of(kernel, chip.name, (2**32, rest, rest))

    @cache
    def variant(aligned: bool) -> CodeObject:
        key, path = repr((aligned, identity)), f"<@{kernel.name} for {chip.name}>"
        data = cached(key, target_of(chip), lambda: Compilation([kernel], chip, aligned).hsaco)
        return CodeObject(data, path)

    def launch(*values: Any, **keywords: Any) -> None:
        with bind(kernel.name, parameters, values, keywords) as bound:
            grid, block = geometry(*bound[:split])
            if not all(grid):
                return
            given, arguments, aligned = bound[split:], [], True
            for parameter, value in zip(parameters[split:], given, strict=True):
                if parameter.type is None:
                    aligned &= value.ctypes.data % 4 == 0
                    value.flags.writeable = parameter.written
                arguments.append(packed(value, parameter.type) if parameter.type else value)
            code_object = variant(aligned)
            code = code_object.kernels[kernel.export_name]
            for slot in code.arguments[len(given) :]:
                arguments.append(len(given[names.index(slot.name)]).to_bytes(8, "little"))
            runner.launch(code_object, code, arguments, grid, block)

    variant(True)
    return launch
