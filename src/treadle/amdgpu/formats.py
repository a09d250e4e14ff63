"""Tells AMD machine code from other files, without importing what reads it."""

from __future__ import annotations

import os
from contextlib import suppress

from treadle.support.files import MAX_BINARY, MAX_SOURCE

ASSEMBLY_SUFFIXES = (".s", ".asm", ".amdgcn")
BUNDLE, COMPRESSED_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
MAGICS = (b"\x7fELF", BUNDLE, COMPRESSED_BUNDLE)


def size_limit(path: str) -> int:
    return MAX_SOURCE if path.lower().endswith(ASSEMBLY_SUFFIXES) else MAX_BINARY


def holds_code(path: str) -> bool:
    if path.lower().endswith((*ASSEMBLY_SUFFIXES, ".hsaco", ".co")):
        return True
    if os.path.isfile(path):  # Reading from a pipe would use it up.
        with suppress(OSError), open(path, "rb") as file:
            return file.read(len(BUNDLE)).startswith(MAGICS)
    return False
