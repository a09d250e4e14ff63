"""Finds the fatbins in host code: executables, shared libraries, objects and static archives."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import cast

from treadle.sass.containers import fatbin
from treadle.support import elf
from treadle.support.elf import Damaged, Elf
from treadle.support.errors import Error

ARCHIVE, THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
LINKED, RELOCATABLE = ".nv_fatbin", "__nv_relfatbin"
_MEMBER_HEADER = 60
_FIRST_FATBIN = re.compile(
    re.escape(fatbin.MAGIC + b"\x01\x00\x10\x00") + rb"....\0{4}[\1\2]\0", re.S
)
_NOT_PADDING = re.compile(rb"[^\0]")


class HostElf(Elf):
    """An ELF file of which only the parts that are read get copied."""

    def __init__(self, data: memoryview, path: str) -> None:
        super().__init__(cast(bytes, data), path)

    def read(self, offset: int, size: int, what: str) -> bytes:
        return bytes(super().read(offset, size, what))


def objects(data: memoryview, path: str) -> Iterator[range]:
    """The members of an archive, or else the whole file."""
    if data[: len(ARCHIVE)] == THIN_ARCHIVE:
        raise Error(f"{path}: error: a thin archive only lists its objects; name one of those")
    if data[: len(ARCHIVE)] != ARCHIVE:
        yield range(len(data))
        return
    at = len(ARCHIVE)
    while at < len(data):
        header, start = bytes(data[at : at + _MEMBER_HEADER]), at + _MEMBER_HEADER
        size = header[48:58].strip()
        if header[58:] != b"`\n" or not size.isdigit() or start + int(size) > len(data):
            raise Damaged(path, f"the archive's member at byte {at} does not fit it")
        yield range(start, start + int(size))
        at = elf.aligned(start + int(size), 2)


def fatbins_in_row(data: memoryview, within: range, path: str) -> Iterator[int]:
    """Where each starts. They follow one another, with zeros between."""
    at = within.start
    while found := _NOT_PADDING.search(data, at, within.stop):
        at = fatbin.fatbin_end(data[: within.stop], found.start(), path)
        yield found.start()


def fatbins_in_host(data: memoryview, within: range, path: str) -> Iterator[int]:
    """Where each starts, in the host ELF file that takes these bytes."""
    file = HostElf(data[within.start : within.stop], path)
    sections = [section for section in file.sections if section.name in (LINKED, RELOCATABLE)]
    # Linking leaves the relocatable code in place. The code that runs comes first.
    sections.sort(key=lambda section: section.name != LINKED)
    for section in sections:
        start = within.start + section.offset
        if start + section.size > within.stop:
            raise Damaged(path, f"section {section.name} would end past the end of the file")
        yield from fatbins_in_row(data, range(start, start + section.size), path)
    if not sections:  # A program for the driver API keeps its fatbins among its other data.
        at = within.start
        while found := _FIRST_FATBIN.search(data, at, within.stop):
            at = fatbin.fatbin_end(data[: within.stop], found.start(), path)
            yield found.start()
