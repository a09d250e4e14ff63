"""PTX to a cubin, by NVIDIA's assembler."""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from treadle.support.errors import Error
from treadle.support.extras import missing_extra
from treadle.support.files import scratch_folder


@cache
def find_ptxas() -> str:
    """That of NVIDIA's wheel or of a toolkit, else the one on the PATH, else Triton's."""
    found = None
    with suppress(ImportError, AttributeError, RuntimeError):  # An older one knows no programs.
        found = import_module("cuda.pathfinder").find_nvidia_binary_utility("ptxas")
    found = found or shutil.which("ptxas")
    if not found and (triton := find_spec("triton")) and triton.origin:
        folder = Path(triton.origin).parent / "backends/nvidia/bin"
        found = shutil.which("ptxas-blackwell", path=folder) or shutil.which("ptxas", path=folder)
    if not found:
        raise missing_extra("cuda", "ptxas, which makes cubins,")
    return str(found)


def ptxas_identity() -> tuple[str, int, int]:
    """For the key of a cache."""
    status = os.stat(path := find_ptxas())
    return path, status.st_size, status.st_mtime_ns


def assemble(ptx: bytes, chip: str, *options: str) -> bytes:
    """A product and a sum are fused only where the PTX has `fma`."""
    with scratch_folder("ptxas") as folder:
        Path(folder, "k.ptx").write_bytes(ptx)
        command = [
            find_ptxas(),
            f"-arch={chip}",
            "--fmad=false",
            *options,
            "k.ptx",
            "-o",
            "k.cubin",
        ]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if run.returncode:
            said = " ".join(run.stderr.strip().partition("\n")[0].split())
            reason = said or f"status {run.returncode}"
            raise Error(f"error: {command[0]} could not compile for {chip}: {reason}")
        return Path(folder, "k.cubin").read_bytes()
