"""Moves what points into changed code from the rest of a cubin: symbols, relocations, DWARF."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from struct import pack

from treadle.sass.containers.cubin import SHT_REL, Cubin
from treadle.sass.containers.kernel import WORD, Relocation
from treadle.sass.patch.dwarf import Anchor, Splice, frame_splices, line_splices
from treadle.sass.patch.editor import Editor
from treadle.sass.patch.rewrite import Change
from treadle.support import elf

_DATA_SIZES = {1: 4, 2: 8, 3: 4, 4: 8}  # R_CUDA_32, _64, _G32 and _G64.
_TABLES: dict[str, Callable[[bytes, Mapping[int, Anchor], str], Iterator[Splice]]] = {
    ".debug_frame": frame_splices,
    ".debug_line": line_splices,
    ".nv_debug_line_sass": line_splices,
}


def move_symbols(editor: Editor, change: Change) -> None:
    cubin = change.kernel.cubin
    table = cubin.elf.sections.index(cubin.symbol_table)
    for index in cubin.symbols_in.get(change.kernel.index, ()):
        symbol = cubin.symbols[index]
        start, end = change.place(symbol.value), change.place(symbol.value + symbol.size)
        editor.put(table, index * elf.SYMBOL.size + 8, 8, start)
        editor.put(table, index * elf.SYMBOL.size + 16, 8, max(end - start, 0))


def move_relocations(editor: Editor, cubin: Cubin, changes: Mapping[int, Change]) -> None:
    """`changes` has each changed kernel by its section."""
    sections = cubin.elf.sections
    tables = [s for s in sections[: editor.count] if s.type in (SHT_REL, elf.SHT_RELA) and s.size]
    for index in dict.fromkeys(table.info for table in tables):
        relocations = cubin.relocations(index)
        if index in changes or any(each.symbol.section in changes for each in relocations):
            _move(editor, cubin, changes, index, relocations)


def _move(
    editor: Editor,
    cubin: Cubin,
    changes: Mapping[int, Change],
    index: int,
    relocations: list[Relocation],
) -> None:
    """The relocations of one section: first what each points to, then where each applies."""
    section = cubin.elf.section(index)
    data, anchors, addends = cubin.elf.contents(section), {}, {}
    for relocation in relocations:
        offset, type, symbol, addend = relocation[:4]
        if not (change := changes.get(symbol.section)):
            continue
        size = _DATA_SIZES.get(type, 0)
        if addend is None:
            addend = int.from_bytes(data[offset : offset + size], "little")
        old = symbol.value + addend
        anchors[offset] = Anchor(change, old)
        new = change.address(old) if index == symbol.section else change.place(old)
        addends[relocation] = new - change.place(symbol.value)
        if relocation.addend is None and size:
            editor.put(index, offset, size, addends[relocation])
    move: Callable[[int], int | None] = lambda offset: offset  # noqa: E731
    if index in changes:
        move = lambda offset: _in_code(changes[index], offset)  # noqa: E731
    elif section.name in _TABLES:
        splices = list(_TABLES[section.name](data, anchors, cubin.path))
        move = _splice(editor.section(index), splices)
    for table in {relocation.table for relocation in relocations}:
        editor.section(table).clear()
    for relocation in relocations:
        if (at := move(relocation.offset)) is not None:
            addend = addends.get(relocation, relocation.addend or 0) % (1 << 64)
            row = pack("<QIIQ", at % (1 << 64), relocation.type, relocation.symbol_index, addend)
            editor.section(relocation.table).extend(row[: 16 if relocation.addend is None else 24])


def _in_code(change: Change, offset: int) -> int | None:
    new = change.instruction(offset - offset % WORD)
    return None if new is None else new + offset % WORD


def _splice(data: bytearray, splices: list[Splice]) -> Callable[[int], int]:
    """Makes the edits, and gives the map from old offsets to new."""
    for start, end, new in reversed(splices):
        data[start:end] = new
    ends = [splice.end for splice in splices]
    shifts = [0, *accumulate(len(new) - (end - start) for start, end, new in splices)]
    return lambda offset: offset + shifts[bisect_right(ends, offset)]
