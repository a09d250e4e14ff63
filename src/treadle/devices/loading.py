"""`treadle.load`: a file's kernels and functions as Python callables."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from types import MethodType
from typing import Any

from treadle.amdgpu.formats import holds_code
from treadle.cuda.formats import holds_cubin
from treadle.devices.library import Library
from treadle.devices.names import UnknownName, device_named
from treadle.ir.core import Op
from treadle.loom.link.running import code_of, read_linked
from treadle.support.errors import Error
from treadle.support.wording import counted


def load(
    path: str | os.PathLike[str],
    device: str | None = None,
    config: Mapping[str, object] | None = None,
    libraries: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
) -> dict[str, Any]:
    """The kernels of a Loom file, each compiled when it is first used, or of machine code.

    `load("saxpy.loom")["saxpy_f32"][n](n, 4.0, x, y)` launches a kernel with the workload `n`, and
    `load("add.s")["add"].launch(a, b, c, n, grid=4, block=256)` one with a shape of your choice.
    The device is `cpu` for Loom and `amdgpu` or `cuda` for machine code, unless one is named.
    `libraries` are Loom files, or folders of them, that define what the file declares.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"error: load takes the path of a file, but got a {type(path).__name__}")
    config = {} if config is None else config
    if not isinstance(config, Mapping) or not all(isinstance(key, str) for key in config):
        raise Error("error: config must map names to values, as in {'tile': 16}")
    if isinstance(libraries, str) or not isinstance(libraries, Iterable):
        libraries = [libraries]
    given = list(libraries)
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise Error("error: libraries must be paths of Loom files or of folders")
    if holds_code(os.fspath(path)) or holds_cubin(os.fspath(path)):
        from treadle.devices.machine_code import load_machine_code

        if config or given:
            what = "config is" if config else "libraries are"
            raise Error(f"{path}: error: {what} for Loom files, and this is machine code")
        return load_machine_code(os.fspath(path), device)
    chosen = device_named("cpu" if device is None else device)
    paths = [os.fspath(each) for each in given]
    module, own = read_linked(os.fspath(path), paths, config, code_of)
    return Entries(Library(module, chosen, config), os.fspath(path), set(own))


class Entry:
    """A kernel, program or function. Brackets take a workload, and a call the arguments."""

    # As a slot, `__call__` can be the compiled code itself, with no Python frame before it.
    __slots__ = ("__call__", "_launch", "_library", "_op", "_single", "_workload")

    __iter__ = None  # Or `list` would try every workload.

    def __init__(self, library: Library, op: Op) -> None:
        self._library = library
        self._op = op
        self._workload = op.regions[0].entry.args if op.name == "kernel.def" else []
        if op.name == "command.program.def":
            self._workload = op.regions[0].entry.args[: op["specialization_count"]]
        self._launch: Callable[..., Any] | None = None
        self._single: Callable[..., Any] | None = None  # `_launch`, if the workload is one number.
        self.__call__: Callable[..., Any] = self._first_call

    def __getitem__(self, workload: Any) -> Callable[..., Any]:
        if type(workload) is int and self._single:
            return MethodType(self._single, workload)  # A cheaper `partial`.
        values = workload if isinstance(workload, tuple) else (workload,)
        if len(values) != len(self._workload):
            count = len(self._workload)
            wanted = counted(count, "workload value") if count else "no workload"
            raise Error(
                f"error: {self._op['symbol']} takes {wanted} in brackets, but got {len(values)}; "
                f"call it as {self._usage()}"
            )
        return partial(self._launch or self._compile(), *values)

    def __repr__(self) -> str:
        return f"<{self._usage()} on {self._library.device.name}>"

    def weights(self, *specializations: Any) -> dict[str, dict[str, slice]]:
        """A command program's named weights by argument, and their bytes in one flat array."""
        program = self._library.program(self._op["symbol"])
        self[specializations]  # Checks how many there are.
        return program.weights(specializations)

    def _usage(self) -> str:
        rest = [arg for arg in self._op.regions[-1].entry.args if arg not in self._workload]
        workload, arguments = (
            ", ".join(str(value.name) for value in values) for values in (self._workload, rest)
        )
        return f"{self._op['symbol']}{f'[{workload}]' if workload else ''}({arguments})"

    def _first_call(self, *arguments: Any, **named: Any) -> Any:
        if named:
            raise Error(f"error: arguments are given by position, as in {self._usage()}")
        return self[()](*arguments)

    def _compile(self) -> Callable[..., Any]:
        symbol = self._op["symbol"]
        launch: Callable[..., Any]
        if self._op.name == "kernel.def":
            launch = self._library.launcher(symbol)
        elif self._op.name == "command.program.def":
            launch = partial(_only_result, self._library.program(symbol))
        else:
            launch = self._library.function(symbol)
            if len(self._op["result_types"]) < 2:
                launch = partial(_only_result, launch)
        self._launch = launch
        if not self._workload:
            self.__call__ = launch
        elif len(self._workload) == 1:
            self._single = launch
        return launch


def _only_result(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    return next(iter(function(*arguments)), None)


class Entries(dict[str, Entry]):
    """Kernels and functions by symbol and by export name. A name may start with `@`."""

    def __init__(self, library: Library, path: str, own: Collection[str]) -> None:
        self._path = path
        self._exports: dict[str, list[str]] = {}
        for op in (op for op in library.module.ops if op["symbol"] in own):
            if op.name in ("kernel.def", "func.def", "command.program.def"):
                self[op["symbol"]] = Entry(library, op)
                if op.get("export_symbol") is not None:
                    self._exports.setdefault(op["export_symbol"], []).append(op["symbol"])
        for name, symbols in self._exports.items():
            if len(symbols) == 1:
                self.setdefault(name, self[symbols[0]])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and super().__contains__(name.removeprefix("@"))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __missing__(self, name: str) -> Entry:
        if name in self:
            return self[name.removeprefix("@")]
        from difflib import get_close_matches

        bare = str(name).removeprefix("@")
        if bare in self._exports:
            both = " and ".join(f"@{symbol}" for symbol in self._exports[bare])
            raise UnknownName(f"{self._path}: error: {both} are each exported as '{bare}'")
        close = get_close_matches(bare, self, 1)
        hint = f"did you mean '{close[0]}'?" if close else f"it has {', '.join(self) or 'none'}"
        raise UnknownName(f"{self._path}: error: no kernel or function is named {name!r}; {hint}")
