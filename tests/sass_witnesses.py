"""NVIDIA's tools from their wheels, and real machine code, for conformance tests.

    nvdisasm(compiled("control", "sm_90a"))    # the listing of tests/sass_sources/control.cu
    open_code(bitsandbytes("cuda130"))

What is compiled is kept in the user's cache, by the hash of its source and of the compiler.
"""

import hashlib
import os
import re
import subprocess
import sys
import sysconfig
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from platformdirs import user_cache_path
from witnesses import from_wheel, require

SOURCES = Path(__file__).with_name("sass_sources")
CHIPS = ("sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_120")
BUILDS = tuple(f"cuda{version}" for version in (130, 118, 124, 126, 128, 132, 134, 135))
_LINE = re.compile(r"^\s*/\*([0-9a-f]{4,})\*/\s+([^.\s].*;)", re.M)


def tool(name):
    """The path of nvdisasm, cuobjdump, nvcc, ptxas, nvlink or fatbinary."""
    path = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin", name)
    require(path.exists(), f"{name}, from the `conformance` extra")
    return path


def run_tool(name, *arguments):
    """What a tool prints. It must succeed."""
    done = subprocess.run([tool(name), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, f"{name}: {done.stderr}"
    return done.stdout


def nvdisasm(file, *flags):
    """The listing of a cubin, given as a path or as bytes."""
    return _read_with("nvdisasm", file, flags)


def cuobjdump(file, *flags):
    return _read_with("cuobjdump", file, flags)


def instructions(listing):
    """Each kernel's lines in nvdisasm's listing: {name: {offset: text}}."""
    sections = re.split(r"^\s*\.section\s+([^,\s]+).*$", listing, flags=re.M)
    return {
        name.removeprefix(".text."): {int(at, 16): text for at, text in _LINE.findall(body)}
        for name, body in zip(sections[1::2], sections[2::2], strict=True)
        if name.startswith(".text.")
    }


def bitsandbytes(build="cuda130"):
    """A library of the bitsandbytes wheel. cuda118 to cuda128 have ABI 7 cubins, and LZ4."""
    digest = "9ba3e1fdb5744408447501cdd47f65a348fe32701f4e93dc15e4896bff678fe4"
    folder = from_wheel("bitsandbytes==0.51.0", "manylinux_2_24_x86_64", digest, "bitsandbytes")
    return folder / f"libbitsandbytes_{build}.so"


def compiled(source, chip, *flags, suffix="cubin"):
    """The path of what nvcc makes of a file of tests/sass_sources, named without its `.cu`.

    `suffix` is cubin, fatbin, ptx or o. `flags` go to nvcc.
    """
    path = SOURCES / f"{source}.cu"
    mode = "-c" if suffix == "o" else f"-{suffix}"
    key = (path.read_text(), tool("nvcc").stat().st_size, version("nvidia-cuda-nvcc"), flags)
    target = (
        f"-gencode=arch=compute_{chip[3:]},code={'compute' if suffix == 'ptx' else 'sm'}_{chip[3:]}"
    )
    return _kept(
        f"{source}.{chip}.{suffix}",
        key,
        lambda out: run_tool("nvcc", mode, target, *flags, path, "-o", out),
    )


def triton_compiled(kernel, chip):
    """The path of the cubin of a kernel of tests/sass_sources/triton_kernels.py."""
    require(find_spec("triton"), "triton, from the `conformance` extra")
    path = SOURCES / "triton_kernels.py"

    def build(out):
        environment = os.environ | {"TRITON_HOME": str(out.parent)}
        subprocess.run([sys.executable, path, kernel, chip, out], check=True, env=environment)

    return _kept(f"{kernel}.{chip}.cubin", (path.read_text(), version("triton")), build)


@cache
def _folder():
    folder = user_cache_path("treadle-witnesses") / "sass"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _kept(name, key, build):
    path = _folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}-{name}"
    if not path.exists():
        with TemporaryDirectory(dir=_folder()) as scratch:
            build(Path(scratch, name))
            Path(scratch, name).rename(path)
    return path


def _read_with(name, file, flags):
    if not isinstance(file, bytes):
        return run_tool(name, *flags, file)
    with NamedTemporaryFile(suffix=".cubin") as copy:
        Path(copy.name).write_bytes(file)
        return run_tool(name, *flags, copy.name)
