"""Reading sources, and writing files so that they appear whole or not at all."""

from __future__ import annotations

import io
import mmap
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from treadle.support.errors import Error
from treadle.support.source import Source

MAX_SOURCE, MAX_BINARY = 256 << 20, 16 << 30
_PIECE = 1 << 20


def read_source(path: str | os.PathLike[str]) -> Source:
    """The UTF-8 text of a file, or of standard input for `-`, with LF line ends."""
    return decode_source(read_bytes(path), display_name(path))


def display_name(path: str | os.PathLike[str]) -> str:
    return "<stdin>" if path == "-" else os.fspath(path)


def decode_source(data: bytes, name: str) -> Source:
    try:
        return Source(name, io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read())
    except UnicodeDecodeError as error:
        raise Error(f"{name}: error: not UTF-8 text (byte {error.start})") from None


def read_bytes(path: str | os.PathLike[str], limit: int = MAX_SOURCE) -> bytes:
    """The contents of a file, or of standard input for `-`."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            pieces: list[bytes] = []
            size = os.fstat(file.fileno()).st_size
            wanted, total = size + 1, 0  # A pipe tells its size only by ending.
            while max(size, total) <= limit:
                if not (piece := file.read(wanted)):
                    return b"".join(pieces)
                pieces.append(piece)
                wanted, total = _PIECE, total + len(piece)
    except OSError as error:
        raise Error(f"{os.fspath(path)}: error: cannot read the file: {error.strerror}") from None
    raise Error(
        f"{display_name(path)}: error: the file is larger than the limit of {limit >> 20:,} MiB"
    )


def map_bytes(path: str | os.PathLike[str], limit: int = MAX_BINARY) -> bytes | mmap.mmap:
    """The same, but a file is mapped, so that only the parts that are used get read."""
    if path != "-" and os.path.isfile(path) and os.path.getsize(path) <= limit:
        # An empty file cannot be mapped; whatever else goes wrong, reading reports it.
        with suppress(OSError, ValueError), open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return read_bytes(path, limit)


def first_bytes(path: str, count: int) -> bytes:
    """Empty for a file that cannot be read, and for a pipe, which reading would use up."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(count)
    return b""


def make_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise Error(f"{path}: error: cannot make the folder: {error.strerror}") from None


@contextmanager
def scratch_folder(user: str) -> Iterator[str]:
    """A temporary folder for a program that we run, which messages call `user`."""
    from tempfile import TemporaryDirectory

    try:
        with TemporaryDirectory(prefix="treadle-") as folder:
            yield folder
    except OSError as error:
        raise Error(f"error: cannot run {user} in a temporary folder: {error}") from None


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace a file in one step, keeping its mode and writing through a symbolic link."""
    write_pieces(path, [data])


def write_pieces(path: str | os.PathLike[str], pieces: Iterable[bytes]) -> None:
    """The same, for contents that are made as they are written. If that fails, nothing changes."""
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is None or stat.S_ISREG(mode):
            _replace(os.path.realpath(path), pieces, mode)
        else:  # Renaming over a device or a pipe would destroy it.
            with open(path, "wb") as file:
                file.writelines(pieces)
    except OSError as error:
        raise Error(f"{os.fspath(path)}: error: cannot write the file: {error.strerror}") from None


def _replace(path: str, pieces: Iterable[bytes], mode: int | None) -> None:
    temporary = os.path.join(os.path.dirname(path), f".treadle-{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            file.writelines(pieces)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
