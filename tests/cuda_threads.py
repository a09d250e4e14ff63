"""A stand-in card that runs Loom kernels: the optimized LLVM text behind each cubin, on the host.

So values are checked up to the NVPTX back end; of that and of ptxas, only that they accept the code.
"""

import ctypes
import os
import platform
import re
import tempfile
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from unittest.mock import patch

import pytest
from cuda_stand_in import StandIn, built

from treadle.codegen import jit
from treadle.codegen.target import target_named
from treadle.cuda.compiler import Compilation
from treadle.support.lazy import lazy

_ON_LAUNCH = CFUNCTYPE(c_int, c_void_p, c_size_t, c_char_p, c_void_p, c_void_p)
_KERNEL = re.compile(r'define [^@]*ptx_kernel void @"?([\w$]+)"?\((.*)\) local_unnamed_addr')
_REWRITES = {
    r"atomicrmw fadd ptr addrspace\(1\) (\S+), float (\S+) .*": r"call float @nv_atom_add(ptr \1, float \2)",
    r"external (\w+ )*addrspace\(3\) global \[0 x i8\]": "internal global [232448 x i8] undef",
    r' addrspace\(\d\)| syncscope\("\w+"\)|ptx_kernel |target (triple|datalayout).*': "",
    r"addrspacecast": "bitcast",
    r".*call void asm sideeffect.*": "",
    r"@llvm\.(?:nvvm\.([\w.]+)|(trap))\b": lambda x: "@nv_" + (x[1] or x[2]).replace(".", "_"),
    r"(?m)^  (%\S+ = load|store) .*, ptr (%\S+)[^,\n]*, align (\d+)": r"  call void @nv_aligned(ptr \2, i32 \3)\n\g<0>",
}


@cache
def _harness():
    if platform.machine() != "x86_64":
        pytest.skip("the harness is written for x86-64")
    for name in "libm.so.6", "libgcc_s.so.1":
        ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    harness = ctypes.CDLL(str(built("cuda_threads.c", "libthreads.so")), ctypes.RTLD_GLOBAL)
    harness.nv_launch.argtypes = [c_void_p] * 3
    return harness


def _on_host(text):
    """For each kernel NAME, `run.NAME` takes the table of pointers to its parameters."""
    kernels = _KERNEL.findall(text)
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    lines = [text, "declare void @nv_aligned(ptr, i32)", "declare float @nv_atom_add(ptr, float)"]
    for name, parameters in kernels:
        types = re.findall(r"(?:^|, )(ptr|i32|i64|float|double) ", parameters)
        lines.append(f'define void @"run.{name}"(ptr %table) {{')
        for at, type in enumerate(types):
            lines.append(f"%cell{at} = getelementptr ptr, ptr %table, i64 {at}")
            lines.append(f"%place{at} = load ptr, ptr %cell{at}")
            lines.append(f"%x{at} = load {type}, ptr %place{at}, align 1")
        listed = ", ".join(f"{type} %x{at}" for at, type in enumerate(types))
        lines += [f'call void @"{name}"({listed})', "ret void", "}"]
    entries = [f"run.{name}" for name, _ in kernels]
    code = jit.compile_object("\n".join(lines), target_named("cpu:x86-64-v2"), entries, quick=True)
    return jit.Library(code, entries)


@contextmanager
def running_card(folder=None, chip="sm_90"):
    """A `StandIn` whose launches run, for cubins that are compiled inside the block."""
    harness, libraries, assembled = _harness(), {}, Compilation.cubin

    def cubin(compilation):
        image = assembled.__get__(compilation)
        libraries[image] = _on_host(compilation.stage("llvm").decode())
        return image

    @_ON_LAUNCH
    def on_launch(image, size, name, shape, parameters):
        library = libraries.get(ctypes.string_at(image, size))
        return (
            harness.nv_launch(library[f"run.{name.decode()}"], shape, parameters)
            if library
            else 200
        )

    with (
        StandIn(folder, chip) as driver,
        tempfile.TemporaryDirectory() as empty,
        patch.dict(os.environ, TREADLE_CACHE_DIR=empty),
        patch.object(Compilation, "cubin", lazy(cubin)),
    ):
        driver.on_launch.value = ctypes.cast(on_launch, c_void_p).value
        yield driver
