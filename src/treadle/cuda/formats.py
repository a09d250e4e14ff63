"""Tells NVIDIA machine code from other files, without importing what reads it."""

from __future__ import annotations

from treadle.support.files import first_bytes

_FATBIN, _EM_CUDA = b"\x50\xed\x55\xba", b"\xbe\x00"


def holds_cubin(path: str) -> bool:
    """Whether it is a cubin or a fatbin. A host library may hold any make's code."""
    head = first_bytes(path, 20)
    is_cubin = (head[:4], head[18:]) == (b"\x7fELF", _EM_CUDA)
    return is_cubin or head.startswith(_FATBIN) or path.lower().endswith((".cubin", ".fatbin"))
