"""Finds the code objects in a file: an HSACO, an offload bundle, or a host library of bundles.

The formats are those of "Clang Offload Bundler" in clang's documentation.
"""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from treadle.amdgpu.chips import chip_of_flags, processor_of
from treadle.amdgpu.formats import BUNDLE, COMPRESSED_BUNDLE, MAGICS
from treadle.amdgpu.objects import abi
from treadle.support import elf
from treadle.support.elf import Damaged, Elf, printable
from treadle.support.errors import Error

MAX_UNPACKED = 1 << 32
_NOT_ZERO = re.compile(rb"[^\0]")
# After the magic, by version: the method, the whole size (not in 1), the unpacked size, a hash.
_HEADERS = {1: "<6xHI8s", 2: "<6xHII8s", 3: "<6xHQQ8s"}
_ZLIB, _ZSTD = 0, 1


class Member(NamedTuple):
    """A code object, still unread. `processor` may name a chip that Treadle does not know."""

    processor: str
    data: bytes | memoryview


def members(data: bytes, path: str) -> list[Member]:
    if not data.startswith(MAGICS):
        raise Error(f"{path}: error: not a code object, an offload bundle or a host library")
    if data.startswith(elf.MAGIC):
        file = Elf(data, path)
        if file.machine == abi.EM_AMDGPU:
            chip = chip_of_flags(file.flags)
            return [Member(chip.name if chip else "unknown", data)]
        holders = [file.contents(s) for s in file.sections if s.name == ".hip_fatbin"]
    else:
        holders = [data]
    found = [member for holder in holders for member in _bundles(holder, path)]
    if not found:
        raise Error(f"{path}: error: the file holds no AMD GPU code")
    return found


def _bundles(whole: bytes, path: str) -> Iterator[Member]:
    """Bundles follow one another, with zeros between."""
    at = 0
    while start := _NOT_ZERO.search(whole, at):
        data = memoryview(whole)[start.start() :]
        is_packed = data[: len(COMPRESSED_BUNDLE)] == COMPRESSED_BUNDLE
        try:
            plain, end = _unpack(data, path) if is_packed else (data, 0)
            found, plain_end = _entries(plain, path)
        except (struct.error, OverflowError):
            raise Damaged(path, "a bundle's header is cut short") from None
        yield from found
        at = start.start() + (end or plain_end)


def _entries(data: bytes | memoryview, path: str) -> tuple[list[Member], int]:
    if data[: len(BUNDLE)] != BUNDLE:
        raise Damaged(path, "there is something other than a bundle among the bundles")
    (count,) = struct.unpack_from("<Q", data, len(BUNDLE))
    found, at, end = [], len(BUNDLE) + 8, 0
    for _ in range(count):
        offset, size, length = struct.unpack_from("<QQQ", data, at)
        name = bytes(data[at + 24 : at + 24 + length]).decode(errors="replace")
        at, end = at + 24 + length, max(end, offset + size)
        if max(at, end) > len(data):
            raise Damaged(path, f"a bundle would end at byte {max(at, end)} of {len(data)}")
        if "amdhsa" in name and size:
            contents = memoryview(data)[offset : offset + size]
            found.append(Member(printable(processor_of(name)), contents))
    return found, max(at, end)


def _unpack(data: memoryview, path: str) -> tuple[bytes, int]:
    """The plain bundle, and where the compressed one ends."""
    from hashlib import md5

    import zstandard

    (version,) = struct.unpack_from("<H", data, len(COMPRESSED_BUNDLE))
    if version not in _HEADERS:
        raise Error(f"{path}: error: a compressed bundle of version {version} is not supported")
    method, *total, size, digest = struct.unpack_from(_HEADERS[version], data)
    start, end = struct.calcsize(_HEADERS[version]), total[0] if total else len(data)
    if method not in (_ZLIB, _ZSTD) or not start < end <= len(data):
        raise Damaged(path, "a compressed bundle's header does not fit the file")
    if size > MAX_UNPACKED:
        raise Error(f"{path}: error: a bundle unpacks to {size} bytes, and the limit is 4 GiB")
    try:
        if method == _ZLIB:
            stream = zlib.decompressobj()
            plain = stream.decompress(data[start:end], size + 1)
            plain, end = plain if stream.eof else b"", end - len(stream.unused_data)
        elif zstandard.frame_content_size(data[start:end]) not in (size, -1):
            plain = b""  # Reading would first set aside all that the header promises.
        else:
            decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
            plain = decompressor.stream_reader(data[start:end]).read(size)
            end = end if total else start + _frame_size(data[start:])
    except (zlib.error, zstandard.ZstdError):
        plain = b""
    if len(plain) != size or md5(plain, usedforsecurity=False).digest()[:8] != digest:
        raise Damaged(path, "a compressed bundle does not unpack to what its header promises")
    return plain, end


def _frame_size(data: memoryview) -> int:
    """Version 1 does not say where it ends, so only the stream can."""
    import zstandard

    stream = zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj()
    stream.decompress(data)
    return len(data) - len(stream.unused_data)
