"""A `.code` file: one kernel's instructions, with nothing to say whose they are."""

from __future__ import annotations

import os
import re

from treadle.sass.containers.chips import chip_named
from treadle.sass.containers.kernel import WORD
from treadle.support.errors import Error
from treadle.support.files import read_source

SUFFIX = ".code"


def name_and_chip(path: str, size: int, arch: str | None) -> tuple[str, str]:
    """Without `arch` both come from the .mlir beside the file, which has `size` bytes."""
    stem = os.path.splitext(path)[0]
    name, beside = os.path.basename(stem), f"{stem}.mlir"
    if not size:
        raise Error(f"{path}: error: the file is empty")
    if size % WORD:
        raise Error(f"{path}: error: {size} bytes are not a whole number of instructions")
    if not arch and os.path.isfile(beside):
        text = read_source(beside).text
        chips = set(re.findall(r'\barch\s*=\s*"(\w+)"', text))
        names = re.findall(r'\bsym_name\s*=\s*"([^"\\]+)"', text)
        arch = chips.pop() if len(chips) == 1 else None
        name = names[0] if len(names) == 1 else name
    if not arch:
        raise Error(f"{path}: error: bare code needs --arch, or its chip in {beside}")
    return name, chip_named(arch)
