"""Mojo source to an object, by the compiler in the `mojo-compiler` wheel."""

from __future__ import annotations

import os
import subprocess
from importlib import metadata
from pathlib import Path

from treadle.codegen.target import Target
from treadle.support.errors import Error
from treadle.support.extras import missing_extra
from treadle.support.files import scratch_folder

SERIES = "1.3."  # The language changes from one minor release to the next.
SOURCE = "kernel.mojo"
_PURPOSE = "the target mojo"


def version() -> str:
    try:
        found = metadata.version("mojo-compiler")
    except metadata.PackageNotFoundError:
        raise missing_extra("mojo", _PURPOSE) from None
    if not found.startswith(SERIES):
        raise missing_extra("mojo", f"{_PURPOSE} cannot use mojo-compiler {found}, and")
    return found


def build(source: str, target: Target, form: str, lines: bool = False) -> bytes:
    """`form` is `object` or `asm`. With `lines`, the code says where in `SOURCE` it comes from."""
    version()
    root = str(metadata.distribution("mojo-compiler").locate_file("modular"))
    options = [
        "--emit",
        form,
        "--fp-mode",
        "contract=off",
        "-D",
        "ASSERT=none",
        "--disable-warnings",
    ]
    options += ["--debug-level", "line-tables"] * lines
    if target.name != "cpu":
        options += ["--target-triple", target.triple, "--target-cpu", target.cpu]
    with scratch_folder("Mojo's compiler") as folder:
        Path(folder, SOURCE).write_text(source, "utf-8")
        settings = {
            "MODULAR_MOJO_MAX_PACKAGE_ROOT": root,
            "MODULAR_MOJO_MAX_IMPORT_PATH": f"{root}/lib/mojo",
            "MODULAR_CACHE_DIR": folder,  # Our own cache keeps the result, within a limit.
            "MODULAR_TELEMETRY_ENABLED": "0",
            "MODULAR_CRASH_REPORTING_ENABLED": "0",
        }
        done = subprocess.run(
            [f"{root}/bin/mojo", "build", *options, SOURCE, "-o", "kernel.out"],
            cwd=folder,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise Error(f"error: Mojo's compiler stopped with status {done.returncode}\n{said}")
        return Path(folder, "kernel.out").read_bytes()
