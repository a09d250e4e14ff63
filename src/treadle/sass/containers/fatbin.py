"""A fatbin: one module's code for several chips, as entries of cubin or PTX, each maybe packed."""

from __future__ import annotations

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from treadle.support.elf import Damaged
from treadle.support.errors import Error

MAGIC = b"\x50\xed\x55\xba"
# The magic, a version, the size of this header, and the size of the entries.
HEADER = Struct("<4sHHQ")
# The kind, the sizes of the header, the padded and the packed payload, the SM number, flags, and
# the unpacked size.
ENTRY = Struct("<H2xIQI8xI8xQ8xQ")
PTX, CUBIN = 1, 2
LZ4, ZSTD, ACCELERATED, FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
MAX_UNPACKED = 1 << 30
_LZ4_BEST_RATIO = 256


class Entry(NamedTuple):
    """Its header takes the bytes from `start` to `payload`, and what it holds those to `end`."""

    kind: int
    chip: str
    flags: int
    start: int
    payload: int
    end: int
    packed_size: int
    size: int


def fatbin_end(data: memoryview, start: int, path: str) -> int:
    if start + HEADER.size > len(data) or data[start : start + 4] != MAGIC:
        raise Damaged(path, f"there is no fatbin at byte {start}")
    _, version, header_size, size = HEADER.unpack_from(data, start)
    if version != 1 or header_size != HEADER.size:
        raise Error(f"{path}: error: a fatbin of version {version} is not supported")
    end: int = start + header_size + size
    if end > len(data):
        raise Damaged(path, f"a fatbin would end at byte {end} of {len(data)}")
    return end


def read_entries(data: memoryview, start: int, path: str) -> Iterator[Entry]:
    """The entries of the fatbin at `start`. Only their headers are read."""
    at, last = start + HEADER.size, fatbin_end(data, start, path)
    while at < last:
        if at + ENTRY.size > last:
            raise Damaged(path, f"the fatbin entry at byte {at} is cut short")
        kind, header_size, padded, packed, number, flags, size = ENTRY.unpack_from(data, at)
        payload, end = at + header_size, at + header_size + padded
        if header_size < ENTRY.size or end > last or packed > padded:
            raise Damaged(path, f"the fatbin entry at byte {at} does not fit its fatbin")
        chip = f"sm_{number}{'a' if flags & ACCELERATED else 'f' if flags & FAMILY else ''}"
        size = size if flags & (LZ4 | ZSTD) else padded
        yield Entry(kind, chip, flags, at, payload, end, packed, size)
        at = end


def unpack(data: memoryview, entry: Entry, path: str) -> bytes:
    if not entry.flags & (LZ4 | ZSTD):
        return bytes(data[entry.payload : entry.end])
    if entry.size > MAX_UNPACKED:
        problem = f"a fatbin entry unpacks to {entry.size} bytes, and the limit is 1 GiB"
        raise Error(f"{path}: error: {problem}")
    packed = data[entry.payload : entry.payload + entry.packed_size]
    plain = (_from_zstd if entry.flags & ZSTD else _from_lz4)(packed, entry.size)
    if len(plain) != entry.size:
        raise Damaged(path, f"the fatbin entry at byte {entry.start} does not unpack")
    return plain


def _from_zstd(packed: memoryview, size: int) -> bytes:
    import zstandard

    try:
        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
        return decompressor.stream_reader(packed).read(size + 1)
    except zstandard.ZstdError:
        return b""


def _from_lz4(packed: memoryview, size: int) -> bytes:
    from lz4 import block

    try:
        return bytes(block.decompress(packed, min(size, len(packed) * _LZ4_BEST_RATIO)))
    except (block.LZ4BlockError, ValueError):
        return b""
