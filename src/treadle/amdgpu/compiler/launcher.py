"""A Loom kernel as a callable that launches it on a card or on the emulator."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from treadle.amdgpu.chips import Chip
from treadle.amdgpu.compiler.build import Compilation, target_of
from treadle.amdgpu.objects import CodeObject
from treadle.amdgpu.runner import Runner, Triple
from treadle.codegen.cache import cached
from treadle.gpu.lower import LENGTH
from treadle.loom.arguments import bind, parameters_of
from treadle.loom.kernel import Kernel
from treadle.loom.lowering.items import CONFIGURATION
from treadle.loom.numbers import narrow
from treadle.loom.reference import launch_config
from treadle.loom.text import op_to_text
from treadle.loom.types import Scalar
from treadle.support.errors import KernelError


def launcher(kernel: Kernel, chip: Chip, runner: Runner) -> Callable[..., None]:
    """A function of the workload and then the arguments, which it checks."""
    parameters, split = parameters_of(kernel), len(kernel.host.args)
    names = [f"{parameter.name}{LENGTH}" for parameter in parameters[split:]]
    identity = kernel.subgroup_size, kernel.chip, names, op_to_text(kernel.op)

    @cache
    def variant(aligned: bool) -> CodeObject:
        key, path = repr((aligned, identity)), f"<@{kernel.name} for {chip.name}>"
        data = cached(key, target_of(chip), lambda: Compilation([kernel], chip, aligned).hsaco)
        return CodeObject(data, path)

    @lru_cache(maxsize=1024)
    def geometry(*workload: Any) -> tuple[Triple, Triple]:
        grid, block = launch_config(kernel, workload)
        for axis, count, size in zip("xyz", grid, block, strict=True):
            # A dispatch counts work-items in 32 bits, and gfx12 packs y and z into one register.
            most = 2**16 if chip.family == "gfx12" and axis != "x" else (2**32 - 1) // size
            if count > most and all(grid):
                message = f"@{kernel.name} asks for {count} workgroups along {axis}"
                span = kernel.host.ops[-1].span
                raise KernelError(CONFIGURATION, f"{message}; {chip.name} allows {most}", span)
        return grid, block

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
                arguments.append(_packed(value, parameter.type) if parameter.type else value)
            code_object = variant(aligned)
            code = code_object.kernels[kernel.export_name]
            for slot in code.arguments[len(given) :]:
                arguments.append(len(given[names.index(slot.name)]).to_bytes(8, "little"))
            runner.launch(code_object, code, arguments, grid, block)

    variant(True)
    return launch


def _packed(value: Any, type: Scalar) -> bytes:
    size = max(type.bytes, 4)
    if type.family == "float":
        return narrow(np.array(value, np.float64), type).tobytes().ljust(size, b"\0")
    return int(value).to_bytes(size, "little", signed=True)
