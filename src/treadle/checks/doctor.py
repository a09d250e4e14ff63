"""Finds out which devices and extras work here, by giving each a small kernel."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import numpy as np

import treadle.language as I
from treadle.checks.builds import build_for
from treadle.codegen.cache import directory, is_private
from treadle.devices import Library, device_named
from treadle.intent.interface import compile, generate, kernel
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text
from treadle.support.errors import Error
from treadle.support.extras import require

_LOOM = """
kernel.def @twice() {
  %one = index.constant 1 : index
  %size = index.constant 32 : index
  kernel.launch.config workgroups(%one, %one, %one) workgroup_size(%size, %one, %one) : index
} launch(%data: buffer) {
  %at = kernel.workitem.id<x> : index
  %start = index.constant 0 : offset
  %items = buffer.view %data[%start] : buffer -> view<32xf32>
  %item = view.load %items[%at] : view<32xf32> -> f32
  %twice = scalar.addf %item, %item : f32
  view.store %twice, %items[%at] : f32, view<32xf32>
  kernel.return
}
"""
_Vector: Any = I.InOut[I.f32, ("N",)]  # type: ignore[misc]


def _twice(data: _Vector) -> None:
    data[:] = data[:] + data[:]


class Finding(NamedTuple):
    """`detail` says what was found or, unless it `works`, what is wrong and how to mend it."""

    group: str
    name: str
    works: bool
    detail: str
    essential: bool


def findings() -> Iterator[Finding]:
    for group, name, probe, remedy in _PROBES:
        try:
            works, detail = True, probe()
        except Exception as error:  # A broken installation may raise anything.
            detail = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            works, detail = False, " ".join(detail.removeprefix("error: ").split())
            detail += f"; {remedy}" if remedy and "install" not in detail else ""
        yield Finding(group, name, works, detail, name in ("cpu", "reference"))


def _doubles(launch: Callable[[Any], object], wrap: Callable[[Any], Any] = lambda x: x) -> None:
    data = np.arange(32, dtype=np.float32)
    launch(wrap(data))
    if data.tolist() != list(range(0, 64, 2)):
        raise Error("a test kernel gave a wrong answer")


def _device(name: str) -> str:
    device = device_named(name)
    _doubles(Library(parse_text(_LOOM), device).launcher("twice"))
    facts = device.describe()
    words = [facts[key] for key in ("product", "processor") if key in facts]
    words += [f"{facts[key]} {key.replace('_', ' ')}" for key in _COUNTS if key in facts]
    return ", ".join(words) or "the checking interpreters"


def _source_provider(target: str, package: str) -> str:
    generate(kernel(_twice), target=target).object  # noqa: B018
    return f"{_version(package)} compiles for {target}"


def _mojo() -> str:
    _doubles(compile(kernel(_twice), target="mojo"))
    return f"{_version('mojo-compiler')} builds and runs kernels"


def _cuda() -> str:
    require("cuda.bindings", "cuda", "running on NVIDIA's cards")
    build_for([specialize(parse_text(_LOOM), "twice", {}, "sm_90")], "cuda:sm_90").stage("object")
    return f"{_version('cuda-bindings')}, and ptxas compiles for cuda:sm_90"


def _torch() -> str:
    torch = require("torch", "torch", "passing PyTorch's tensors")
    _doubles(kernel(_twice), torch.from_numpy)
    return f"torch {torch.__version__}"


def _version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:  # Another distribution may provide the module.
        return package


def _cache() -> str:
    os.makedirs(folder := directory(), 0o700, exist_ok=True)
    if not is_private(folder):
        raise Error(f"others can reach {folder}, so it is not used")
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(bytes(4096))
    return folder


def _c_compiler() -> str:
    if path := shutil.which("cc"):
        return f"{path}, for `sass2mlir intercept`"
    raise Error("there is no cc, which only `sass2mlir intercept` needs")


_COUNTS = ("vector_bits", "threads")
_ROCM = "with a card, add ROCm's runtime: sudo apt install libamdhip64-dev"
_NVIDIA = "with a card, add NVIDIA's driver: sudo apt install nvidia-driver"
_PROBES: list[tuple[str, str, Callable[[], str], str]] = [
    ("devices", "cpu", partial(_device, "cpu"), ""),
    ("devices", "reference", partial(_device, "reference"), ""),
    ("devices", "amdgpu:emulator", partial(_device, "amdgpu:emulator"), ""),
    ("devices", "amdgpu:hardware", partial(_device, "amdgpu:hardware"), _ROCM),
    ("devices", "cuda", partial(_device, "cuda"), _NVIDIA),
    ("extras", "triton", partial(_source_provider, "triton:sm_90", "triton"), ""),
    ("extras", "cutile", partial(_source_provider, "cutile:sm_90", "cuda-tile"), ""),
    ("extras", "mojo", _mojo, ""),
    ("extras", "cuda", _cuda, ""),
    ("extras", "torch", _torch, ""),
    ("system", "cache", _cache, "set TREADLE_CACHE_DIR to a folder of your own"),
    ("system", "C compiler", _c_compiler, "sudo apt install gcc"),
]
