"""Witnesses for AMD code: Debian's LLVM 22, and a library that hipcc built."""

import shutil

from witnesses import from_wheel, require


def tool(name):
    """The path of an LLVM 22 program: `llvm-mc`, `clang`, `ld.lld`, `llvm-readelf` and so on."""
    path = shutil.which(f"{name}-22")
    require(path, f"{name}-22 (Debian's llvm-22, clang-22 and lld-22)")
    return path


def bitsandbytes_library():
    """The path of libbitsandbytes_rocm72.so, which holds three compressed offload bundles."""
    digest = "9ba3e1fdb5744408447501cdd47f65a348fe32701f4e93dc15e4896bff678fe4"
    member = "bitsandbytes/libbitsandbytes_rocm72.so"
    return from_wheel("bitsandbytes==0.51.0", "manylinux_2_24_x86_64", digest, member)
