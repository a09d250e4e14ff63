"""Edits an ELF file's sections, and lays it out again with all else as it was."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from struct import pack_into
from typing import NamedTuple

from treadle.support import elf
from treadle.support.elf import Damaged, Elf, aligned

_SEGMENT_TABLE, _SECTION_TABLE = 10, 11  # Their offsets' places in the ELF header.
_SECTION_COUNT = 17
_MOST_ALIGNED = 1 << 16


class _Piece(NamedTuple):
    """Bytes of the old file. With no `data`, it only marks a place that must stay aligned."""

    offset: int
    size: int
    alignment: int
    data: bytes | bytearray | None
    section: int | None = None


class Editor:
    """Sections from `count` on are dropped. `infos` has new values for `sh_info`."""

    def __init__(self, file: Elf) -> None:
        self._file = file
        self._edited: dict[int, bytearray] = {}
        self.count = len(file.sections)
        self.infos: dict[int, int] = {}

    def section(self, index: int) -> bytearray:
        """The contents, to change in place or to resize."""
        if index not in self._edited:
            self._edited[index] = bytearray(self._file.contents(self._file.sections[index]))
        return self._edited[index]

    def put(self, index: int, at: int, size: int, value: int) -> None:
        """Overwrites an integer."""
        data = self.section(index)
        if not 0 <= at <= len(data) - size:
            name = self._file.sections[index].name
            raise Damaged(self._file.path, f"an address lies outside section {name}")
        data[at : at + size] = (value % (1 << 8 * size)).to_bytes(size, "little")

    def finish(self) -> bytes:
        file, header = self._file, list(elf.HEADER.unpack_from(self._file.data))
        sections = bytearray(self._table(header[_SECTION_TABLE], self.count * elf.SECTION.size))
        layout = _Layout(file, self._pieces(header, sections))
        for index, offset in layout.sections.items():
            if index < self.count:
                row = list(elf.SECTION.unpack_from(sections, index * elf.SECTION.size))
                row[4], row[7] = offset, self.infos.get(index, row[7])
                row[5] = len(self._edited[index]) if index in self._edited else row[5]
                elf.SECTION.pack_into(sections, index * elf.SECTION.size, *row)
        if header[_SECTION_COUNT]:
            header[_SECTION_COUNT] = self.count
        else:  # A count too large for the header is the size of section 0.
            pack_into("<Q", sections, 32, self.count)
        for table in (_SEGMENT_TABLE, _SECTION_TABLE):
            header[table] = header[table] and layout.start(header[table])
        out, at = layout.data, header[_SECTION_TABLE]
        elf.HEADER.pack_into(out, 0, *header)
        out[at : at + len(sections)] = sections
        for index, old in enumerate(file.segments):
            start = layout.start(old.offset)
            size = max(layout.end(old.offset + old.file_size) - start, 0) if old.file_size else 0
            new = old._replace(offset=start, file_size=size, size=old.size - old.file_size + size)
            elf.SEGMENT.pack_into(out, header[_SEGMENT_TABLE] + index * elf.SEGMENT.size, *new)
        return bytes(out)

    def _table(self, offset: int, size: int) -> bytes:
        return self._file.read(offset, size, "a table of headers")

    def _pieces(self, header: list[int], sections: bytearray) -> list[_Piece]:
        file = self._file
        for segment in file.segments:
            if (
                max(
                    segment.offset + segment.file_size - len(file.data),
                    segment.file_size - segment.size,
                    segment.size >> 48,
                )
                > 0
            ):
                raise Damaged(file.path, "a segment does not fit the file")
        pieces = [
            _Piece(header[_SECTION_TABLE], len(file.sections) * elf.SECTION.size, 8, sections)
        ]
        if size := len(file.segments) * elf.SEGMENT.size:
            table = self._table(header[_SEGMENT_TABLE], size)
            pieces.append(_Piece(header[_SEGMENT_TABLE], size, 8, table))
        # The second copy of the kernels shares its data sections' bytes with the first.
        kept = {section.offset for section in file.sections[: self.count]}
        for index, section in enumerate(file.sections[1:], 1):
            data: bytes | bytearray | None = self._edited.get(index)
            if index >= self.count and section.offset not in kept:
                data = b"" if section.name.startswith(".nv.capmerc.") else None
            size = 0 if data is None else section.size
            # Some sections that take no room have an offset that ignores their alignment.
            alignment = section.alignment if section.offset % max(section.alignment, 1) == 0 else 1
            pieces.append(_Piece(section.offset, size, alignment, data, index))
        return sorted(pieces, key=lambda piece: (piece.offset, piece.size))


class _Layout:
    """The file with the pieces put in, and where its old offsets have gone."""

    def __init__(self, file: Elf, pieces: list[_Piece]) -> None:
        self.data = bytearray()
        self.sections: dict[int, int] = {}
        self._offsets: list[int] = []
        self._shifts = [0]  # Before the first piece, then at each one's start and past its end.
        copied = 0
        for offset, size, alignment, data, section in pieces:
            if (
                not max(copied, elf.HEADER.size) <= offset <= len(file.data) - size
                or alignment > _MOST_ALIGNED
            ):
                raise Damaged(file.path, f"the section at byte {offset} does not fit the file")
            self.data += file.data[copied:offset]
            self.data += bytes(aligned(len(self.data), alignment) - len(self.data))
            if section is not None:
                self.sections[section] = len(self.data)
            self._offsets.append(offset)
            self._shifts.append(len(self.data) - offset)
            self.data += data or b""
            copied = offset + size
            self._shifts.append(len(self.data) - copied)
        self.data += file.data[copied:]

    def start(self, offset: int) -> int:
        """Where what began at `offset` begins."""
        count = bisect_right(self._offsets, offset)
        is_at_piece = count > 0 and self._offsets[count - 1] == offset
        return offset + self._shifts[2 * count - is_at_piece]

    def end(self, offset: int) -> int:
        """Where what ended at `offset` ends."""
        return offset + self._shifts[2 * bisect_left(self._offsets, offset)]
