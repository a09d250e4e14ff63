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
PTX, CUBIN, JOINED = 1, 2, 0x100
LZ4, ZSTD, ACCELERATED, FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
MAX_UNPACKED = 1 << 30
_LZ4_BEST_RATIO = 256


class Entry(NamedTuple):
    """Its header takes the bytes from `start` to `payload`, and what it holds those to `end`.

    `fatbinary --concat` packs several entries as one. Then the payload unpacks to `joined_size`
    bytes, of which this entry has `size` from `offset`, and its header is of the shortest kind.
    """

    kind: int
    chip: str
    flags: int
    start: int
    payload: int
    end: int
    packed_size: int
    size: int
    offset: int = 0
    joined_size: int = 0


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
        size = size if flags & (LZ4 | ZSTD) else padded
        entry = Entry(kind, _chip(number, flags), flags, at, payload, end, packed, size)
        yield from _joined(data, entry, path) if kind == JOINED else [entry]
        at = end


def _joined(data: memoryview, whole: Entry, path: str) -> Iterator[Entry]:
    """The header goes on with a count, a size, and a header for each part."""
    first = whole.start + ENTRY.size + 8
    count = int.from_bytes(data[first - 8 : first - 4], "little")
    for at in range(first, first + count * ENTRY.size, ENTRY.size):
        if at + ENTRY.size > whole.payload:
            raise Damaged(path, f"the fatbin entry at byte {whole.start} is cut short")
        kind, offset, size, _, number, flags, _ = ENTRY.unpack_from(data, at)
        if offset + size > whole.size:
            raise Damaged(path, f"the fatbin entry at byte {at} does not fit its fatbin")
        chip, flags = _chip(number, flags), flags | whole.flags & (LZ4 | ZSTD)
        place = (at, whole.payload, whole.end, whole.packed_size)
        yield Entry(kind, chip, flags, *place, size, offset, whole.size)


def _chip(number: int, flags: int) -> str:
    return f"sm_{number}{'a' if flags & ACCELERATED else 'f' if flags & FAMILY else ''}"


def unpack(data: memoryview, entry: Entry, path: str) -> bytes:
    if not entry.flags & (LZ4 | ZSTD):
        return bytes(data[entry.payload + entry.offset :][: entry.size])
    size = entry.joined_size or entry.size
    if size > MAX_UNPACKED:
        problem = f"a fatbin entry unpacks to {size} bytes, and the limit is 1 GiB"
        raise Error(f"{path}: error: {problem}")
    packed = data[entry.payload : entry.payload + entry.packed_size]
    plain = (_from_zstd if entry.flags & ZSTD else _from_lz4)(packed, size)
    if len(plain) != size:
        raise Damaged(path, f"the fatbin entry at byte {entry.start} does not unpack")
    return plain[entry.offset : entry.offset + entry.size]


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
