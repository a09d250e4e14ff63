"""Tells AMD machine code from other files, without importing what reads it."""

from __future__ import annotations

from treadle.support.files import MAX_BINARY, MAX_SOURCE, first_bytes

ASSEMBLY_SUFFIXES = (".s", ".asm", ".amdgcn")
BUNDLE, COMPRESSED_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
MAGICS = (b"\x7fELF", BUNDLE, COMPRESSED_BUNDLE)


def size_limit(path: str) -> int:
    return MAX_SOURCE if path.lower().endswith(ASSEMBLY_SUFFIXES) else MAX_BINARY


def holds_code(path: str) -> bool:
    is_named = path.lower().endswith((*ASSEMBLY_SUFFIXES, ".hsaco", ".co"))
    return is_named or first_bytes(path, len(BUNDLE)).startswith(MAGICS)
