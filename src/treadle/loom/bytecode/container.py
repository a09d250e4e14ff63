"""The header of a `.loombc` file, which is the same in every version, and its two sections."""

from __future__ import annotations

from treadle.support.errors import Error
from treadle.support.files import MAX_SOURCE

MAGIC = b"\x89TLB\r\n\x1a\n"  # As in PNG, this shows a transfer that took the file for text.
VERSION = 1
SUFFIX = ".loombc"
SECTION_LIMIT = MAX_SOURCE

_UPSTREAM = b"LOOM"
_CHECKED = len(MAGIC) + 4  # The checksum covers all that follows it.
_HEADER = _CHECKED + 12


def is_bytecode(data: bytes, path: str) -> bool:
    """Whether a file claims to be bytecode, ours or upstream's, whole or not."""
    return data.startswith((MAGIC[:4], _UPSTREAM)) or path.endswith(SUFFIX)


def damaged(path: str, how: str) -> Error:
    return Error(f"{path}: error: the bytecode is damaged: {how}")


def seal(index: bytes, body: bytes) -> bytes:
    """A whole file of these sections."""
    import zlib

    if len(body) > SECTION_LIMIT:
        raise Error(f"error: the module is larger than bytecode's limit of {SECTION_LIMIT} bytes")
    index, body = zlib.compress(index), zlib.compress(body)
    rest = b"".join([*map(_word, (VERSION, len(index), len(body))), index, body])
    return MAGIC + _word(zlib.crc32(rest)) + rest


def section(data: bytes, path: str, number: int) -> bytes:
    """The index (0) or the body (1) of a file, once all of the file has been checked."""
    import zlib

    if data.startswith(_UPSTREAM):
        raise Error(
            f"{path}: error: this is upstream Loom's bytecode, which changes with each revision "
            "and is not supported; use the .loom text, which upstream's loom-format --to=text gives"
        )
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise Error(f"{path}: error: not Treadle's bytecode, or damaged: its first bytes are wrong")
    if len(data) < _HEADER:
        raise damaged(path, f"it is cut short, at {len(data)} bytes")
    checksum, version, index, body = (
        int.from_bytes(data[at : at + 4], "little") for at in range(len(MAGIC), _HEADER, 4)
    )
    if zlib.crc32(data[_CHECKED:]) != checksum:
        size = _HEADER + index + body
        wrong_size = f"it has {len(data)} bytes, but its header says {size}"
        raise damaged(path, "its checksum is wrong" if size == len(data) else wrong_size)
    if not 1 <= version <= VERSION:
        raise Error(
            f"{path}: error: this is bytecode version {version}, and this Treadle reads up to "
            f"version {VERSION}; upgrade Treadle, or use the .loom text"
        )
    inflater = zlib.decompressobj()
    packed = data[_HEADER + index :] if number else data[_HEADER : _HEADER + index]
    try:
        content = inflater.decompress(packed, SECTION_LIMIT + 1)
    except zlib.error:
        raise damaged(path, "a section does not decompress") from None
    if len(content) > SECTION_LIMIT:
        raise Error(
            f"{path}: error: it unpacks to more than the limit of {SECTION_LIMIT >> 20} MiB"
        )
    if not inflater.eof:
        raise damaged(path, "a section is unfinished")
    return content


def _word(number: int) -> bytes:
    return number.to_bytes(4, "little")
