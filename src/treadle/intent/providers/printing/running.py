"""Runs printed source, for a compiler that reads its functions' text back."""

from __future__ import annotations

import linecache
from typing import Any
from zlib import crc32


def defined(text: str, name: str) -> Any:
    """What a module of this text calls `name`."""
    path = f"{name}_{crc32(text.encode()):08x}.py"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    names: dict[str, Any] = {"__name__": name}
    exec(compile(text, path, "exec", dont_inherit=True), names)
    return names[name]
