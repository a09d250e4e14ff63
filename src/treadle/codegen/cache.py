"""Compiled code on disk. Whatever goes wrong here costs only time.

An entry is a checksum of its key and contents, then the contents. Entries are spread over 256
folders, each held to its share of the limit, so that a write looks at few files. What is read will
be executed, so files that another user could have written are ignored.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import blake2b

import llvmlite

from treadle.codegen.target import Target
from treadle.support.errors import Error
from treadle.support.files import write_atomically
from treadle.support.version import __version__

LIMIT = 512 << 20
_DIGEST = 20


def cached(key: str, target: Target, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key, target and compiler, calling it if that is not on disk."""
    whole_key = repr((key, target.triple, target.cpu, sorted(target.features), _compiler()))
    name = _digest(whole_key.encode())
    root = directory()
    path = os.path.join(root, name[:1].hex(), name.hex())
    with suppress(OSError), open(path, "rb") as file:
        if is_private(root) and os.fstat(file.fileno()).st_uid == os.geteuid():
            checksum, contents = file.read(_DIGEST), file.read()
            if checksum == _digest(name + contents):
                with suppress(OSError):
                    os.utime(file.fileno())
                return contents
    contents = make()
    with suppress(OSError, Error):
        os.makedirs(root, 0o700, exist_ok=True)
        if is_private(root):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            write_atomically(path, _digest(name + contents) + contents)
            _trim(os.path.dirname(path))
    return contents


def directory() -> str:
    """Our own folder inside the cache, so that trimming never meets a file of the user's."""
    base = os.environ.get("TREADLE_CACHE_DIR")
    if not base:
        from platformdirs import user_cache_dir

        base = user_cache_dir("treadle")
    return os.path.join(os.path.expanduser(base), f"code-{os.geteuid()}")


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=_DIGEST).digest()


def is_private(folder: str) -> bool:
    status = os.lstat(folder)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _trim(folder: str) -> None:
    """Keep the most recently used entries that fit the folder's share, and at least one."""
    with os.scandir(folder) as found:
        entries = [(entry.stat().st_mtime_ns, entry.stat().st_size, entry.path) for entry in found]
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if total and total + size > LIMIT // 256:
            os.unlink(path)
        total += size


@cache
def _compiler() -> str:
    sources = sorted(_sources(os.path.dirname(os.path.dirname(__file__))))
    return repr((__version__, llvmlite.__version__, sys.version, sys.abiflags, sources))


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as found:
        for entry in found:
            if entry.name.endswith(".py") and entry.is_file():
                yield entry.name, entry.stat().st_size, entry.stat().st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)
