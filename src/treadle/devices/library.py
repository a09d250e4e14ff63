"""One module on one device, with each kernel and function compiled on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeVar

from treadle.devices.names import Device
from treadle.ir.core import Module, Op
from treadle.loom.kernel import Kernel
from treadle.loom.schedule import launched_kernels
from treadle.loom.specialize import specialize, specialize_dispatch, specialize_function
from treadle.loom.specialize.symbols import Symbols

if TYPE_CHECKING:
    from treadle.devices.programs import Program
    from treadle.loom.arguments import Parameter

_T = TypeVar("_T")


class Library:
    """Symbols may have their `@`. Every method caches what it gives, and is thread-safe."""

    def __init__(
        self, module: Module, device: Device, config: Mapping[str, object] | None = None
    ) -> None:
        self.module = module
        self.device = device
        self.chip = device.chip_for(module)
        self.config = dict(config or {})
        self._built: dict[Hashable, Any] = {}
        self._locks: dict[int, RLock] = {}  # By process, as a fork copies a held lock.

    def kernel(self, symbol: str) -> Kernel:
        build = partial(specialize, self.module, symbol, self.config, self.chip)
        return self._once("kernel", symbol, build)

    def launcher(self, symbol: str) -> Callable[..., None]:
        """Takes the workload, then the arguments."""
        return self._once("launch", symbol, lambda: self.device.compile(self.kernel(symbol)))

    def dispatcher(
        self, symbol: str, workgroup_size: Sequence[int] | None = None
    ) -> Callable[..., None]:
        """Takes three workgroup counts, then the arguments."""
        size = tuple(workgroup_size) if workgroup_size else None

        def build() -> Callable[..., None]:
            kernel = specialize_dispatch(self.module, symbol, self.config, size, self.chip)
            return self.device.compile(kernel)

        return self._once(("dispatch", size), symbol, build)

    def function(self, symbol: str) -> Callable[..., tuple[Any, ...]]:
        """Takes a `func.def`'s arguments, and gives a tuple of numbers and, for vectors, arrays."""
        return self._once("function", symbol, lambda: self._function(symbol))

    def program(self, symbol: str) -> Program:
        """Takes a command program's specializations, then its buffers."""
        from treadle.devices.programs import Program

        def build() -> Program:
            return Program(self, self._root(symbol, "command.program.def"))

        return self._once("program", symbol, build)

    def parameters(self, symbol: str) -> list[Parameter]:
        """A kernel's launch arguments."""
        from treadle.loom.arguments import parameters_of

        kernel = self.kernel(symbol)
        every = self._once("parameters", symbol, partial(parameters_of, kernel))
        return every[len(kernel.host.args) :]

    def _root(self, symbol: str, kind: str) -> Op:
        return Symbols(self.module, self.config).root(symbol, kind)

    def _function(self, symbol: str) -> Callable[..., tuple[Any, ...]]:
        from treadle.devices.functions import with_results

        if launched_kernels(self.module, op := self._root(symbol, "func.def")):
            from treadle.devices.programs import Program

            return Program(self, op)
        kernel, types = specialize_function(self.module, symbol, self.config)
        parameters = self.module.symbols()[kernel.name].regions[0].entry.args
        return with_results(kernel.name, self.device.compile(kernel), parameters, types)

    def _once(self, kind: Hashable, symbol: str, build: Callable[[], _T]) -> _T:
        key = kind, symbol.removeprefix("@")
        if key not in self._built:
            with self._locks.setdefault(os.getpid(), RLock()):
                if key not in self._built:
                    self._built[key] = build()
        built: _T = self._built[key]
        return built
