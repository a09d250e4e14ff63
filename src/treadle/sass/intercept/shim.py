"""Builds the preloaded library."""

from __future__ import annotations

import platform
import shutil
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

from treadle.support.errors import Error

# The shim's `dlsym` counts on -O2 to turn a call into a jump.
_OPTIONS = ("-O2", "-std=gnu11", "-shared", "-fPIC", "-pthread", "-ftls-model=initial-exec")


def identity() -> str:
    """All that the built library depends on."""
    return repr((_source(), _OPTIONS, platform.machine(), platform.libc_ver()))


def build() -> bytes:
    if platform.machine() not in ("x86_64", "aarch64"):
        raise Error(f"error: intercept needs x86-64 or AArch64, and this is {platform.machine()}")
    if not (compiler := shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")):
        raise Error("error: intercept needs a C compiler once, for its shim: sudo apt install gcc")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "shim.so")
        command = [compiler, *_OPTIONS, "-x", "c", "-", "-ldl", "-o", str(library)]
        done = subprocess.run(command, input=_source(), capture_output=True, text=True)
        if done.returncode:
            raise Error(f"error: {compiler} could not build the shim\n{done.stderr.strip()}")
        return library.read_bytes()


def _source() -> str:
    return files(__package__).joinpath("shim.c").read_text("utf-8")
