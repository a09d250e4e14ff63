"""File names for kernels: safe to create, and different for different kernels."""

from __future__ import annotations

import re
from typing import NamedTuple

# Leaves room in 255 bytes for a hash, a chip, a count and a suffix.
LONGEST = 180


class Label(NamedTuple):
    """Which kernel a result belongs to. `module` is the number of its cubin in the file."""

    name: str
    chip: str
    module: int


class FileNames:
    """Hands out the stems of the files of one folder. The caller appends `.code` or `.mlir`.

    A stem is the kernel's name. One that is too long or has odd characters is cut, cleaned and
    given a hash of the whole name. Then come `.sm_90` if `with_chips`, and `.2`, `.3` for a name
    that was met before, even in another case, since some file systems ignore case.
    """

    def __init__(self, with_chips: bool = False) -> None:
        self._with_chips = with_chips
        self._counts: dict[str, int] = {}

    def stem(self, name: str, chip: str = "") -> str:
        stem = re.sub(r"[^A-Za-z0-9_$]", "_", name[:LONGEST])
        if stem != name or not stem:
            from hashlib import sha256

            stem = f"{stem or '_'}-{sha256(name.encode(errors='replace')).hexdigest()[:12]}"
        stem += f".{chip}" * self._with_chips
        count = self._counts[stem.lower()] = self._counts.get(stem.lower(), 0) + 1
        return stem if count == 1 else f"{stem}.{count}"
