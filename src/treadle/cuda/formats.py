"""Tells NVIDIA machine code from other files, without importing what reads it."""

from __future__ import annotations

import os
from contextlib import suppress

_FATBIN, _EM_CUDA = b"\x50\xed\x55\xba", b"\xbe\x00"


def holds_cubin(path: str) -> bool:
    """Whether it is a cubin or a fatbin. A host library may hold any make's code."""
    if os.path.isfile(path):  # Reading from a pipe would use it up.
        with suppress(OSError), open(path, "rb") as file:
            head = file.read(20)
            if head.startswith(_FATBIN) or (head[:4], head[18:]) == (b"\x7fELF", _EM_CUDA):
                return True
    return path.lower().endswith((".cubin", ".fatbin"))
