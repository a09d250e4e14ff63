"""What clang and Triton make of the kernels in amd_sources/, kept between runs."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from amd_witnesses import tool
from platformdirs import user_cache_path
from witnesses import require

SOURCES = Path(__file__).with_name("amd_sources")
TRITON = "triton==3.9.0"
_LANGUAGES = {
    "kernels.hip": "-x hip --cuda-device-only -nogpuinc --offload-arch={}",
    "kernels.cl": "-x cl -cl-kernel-arg-info -g -target amdgcn-amd-amdhsa -mcpu={}",
}


def kept(name, make):
    """A cached folder, which `make(folder)` fills once, however many processes ask."""
    folder = user_cache_path("treadle-witnesses", ensure_exists=True) / name
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (made := Path(scratch, name)).mkdir()
                make(made)
                made.rename(folder)
    return folder


def clang_assemble(source, output, chip, *flags):
    target = ["-x", "assembler", "-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}"]
    subprocess.run([tool("clang"), *target, *flags, source, "-o", output], check=True, timeout=30)
    return output


def compiled(source, chip, wave_size=32):
    """A folder of .s files, each with the .hsaco that its own toolchain assembles from it."""
    path = SOURCES / source

    def with_clang(folder):
        wave = ["-mwavefrontsize64"] * (wave_size == 64)
        flags = [*_LANGUAGES[source].format(chip).split(), *wave, f"-DWAVE{wave_size}"]
        assembly = folder / "kernels.s"
        command = [tool("clang"), *flags, "-nogpulib", "-O3", "-w", "-S", path, "-o", assembly]
        subprocess.run(command, check=True)
        clang_assemble(assembly, folder / "kernels.hsaco", chip, *wave)

    def with_triton(folder):
        home = kept(f"{TRITON}-{sys.implementation.cache_tag}", _install_triton)
        settings = {"PYTHONPATH": str(home), "TRITON_CACHE_DIR": str(folder / "cache")}
        settings["TRITON_DEFAULT_FP_FUSION"] = "1"
        subprocess.run([sys.executable, path, chip, folder], check=True, env=os.environ | settings)

    digest = hashlib.sha256(path.read_bytes() + Path(__file__).read_bytes()).hexdigest()[:12]
    name = f"{source}-{chip}-{wave_size}-{digest}"
    return kept(name, with_clang if source in _LANGUAGES else with_triton)


def _install_triton(folder):
    options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", f"--target={folder}"]
    command = [sys.executable, "-m", "pip", "install", *options, TRITON]
    pip = subprocess.run(command, capture_output=True, text=True)
    require(pip.returncode == 0, f"the wheel {TRITON}: {pip.stderr.strip()}")
