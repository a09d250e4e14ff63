"""Replaces cubins in the file that holds them, minding which entry the driver would load."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from struct import pack_into, unpack_from
from typing import NamedTuple

from treadle.sass.containers import fatbin
from treadle.sass.containers.chips import number_of, runs_on
from treadle.sass.containers.cubin import Cubin
from treadle.sass.containers.fatbin import Entry
from treadle.sass.containers.files import CodeFile, Module
from treadle.sass.patch.rewrite import Refused
from treadle.support.elf import aligned


class Replaced(NamedTuple):
    """`rivals` are untouched cubins that some GPU would load in place of a replaced one.

    They stay, since they can hold other code than their siblings. The user should hear of them.
    """

    data: bytes
    rivals: list[Module]


def loaded_on(gpu: str, modules: Iterable[Module]) -> Module | None:
    """Of one fatbin's cubins, the newest and most specific that this GPU can run."""
    return max((each for each in modules if runs_on(each.chip, gpu)), key=_rank, default=None)


def replace_cubins(file: CodeFile, cubins: Mapping[int, bytes]) -> Replaced:
    """The file with new cubins for these module numbers. Unchanged ones change nothing.

    A changed fatbin loses the PTX and other IR that could be compiled for a replaced cubin's chip,
    so the driver runs the patch or fails to load. In host code a fatbin must fit its old room.
    """
    changed: dict[int | None, dict[Module, Cubin]] = defaultdict(dict)
    for number, data in cubins.items():
        module, new = file.modules[number], Cubin(data, file.path)
        if number_of(new.chip) != number_of(module.chip):
            raise Refused(file.path, f"the {module.chip} cubin", f"the new one is for {new.chip}")
        if data != fatbin.unpack(file.data, module.entry, file.path):
            changed[module.fatbin][module] = new
    if file.is_cubin and changed:
        return Replaced(cubins[0], [])
    out, rivals = bytearray(file.data), []
    for start, group in sorted(changed.items(), key=lambda item: -(item[0] or 0)):
        if start is None:
            raise Refused(file.path, "the archive", "a bare cubin inside one cannot be replaced")
        end = fatbin.fatbin_end(file.data, start, file.path)
        room = None if file.data[:4] == fatbin.MAGIC else end - start
        out[start:end] = _rebuilt(file, start, group, room)
        rivals += [
            other
            for other in file.modules
            if other.fatbin == start
            and other not in group
            and any(runs_on(m.chip, other.chip) and _rank(other) >= _rank(m) for m in group)
        ]
    return Replaced(bytes(out), sorted(rivals))


def _rank(module: Module) -> tuple[int, int]:
    return number_of(module.chip), "fa".find(module.chip[-1])


def _rebuilt(file: CodeFile, start: int, group: dict[Module, Cubin], room: int | None) -> bytes:
    new = {module.entry: cubin.data for module, cubin in group.items()}
    newest = max(number_of(entry.chip) for entry in new)
    entries = [
        _entry(file, entry, new.get(entry), room is not None)
        if entry in new or entry.joined_size
        else bytearray(file.data[entry.start : entry.end])
        for entry in fatbin.read_entries(file.data, start, file.path)
        if entry.kind == fatbin.CUBIN or number_of(entry.chip) > newest
    ]
    size = fatbin.HEADER.size + sum(map(len, entries))
    if room is not None and size > room:
        reason = f"the new one needs {size} bytes, and the file has room for {room}"
        raise Refused(file.path, f"the fatbin at byte {start}", reason)
    if room is not None:  # Tools find the next fatbin from this one's size.
        entries[-1] += bytes(room - size)
        pack_into("<Q", entries[-1], 8, unpack_from("<Q", entries[-1], 8)[0] + room - size)
    body = b"".join(entries)
    return fatbin.HEADER.pack(fatbin.MAGIC, 1, fatbin.HEADER.size, len(body)) + body


def _entry(file: CodeFile, entry: Entry, new: bytes | None, is_tight: bool) -> bytearray:
    """Plain, unless room is tight. Then it is packed in a way that the old entry's driver reads."""
    old = fatbin.unpack(file.data, entry, file.path)
    end = entry.start + fatbin.ENTRY.size if entry.joined_size else entry.payload
    header, data, packing = bytearray(file.data[entry.start : end]), new or old, 0
    if is_tight and entry.flags & fatbin.ZSTD:
        import zstandard

        data, packing = zstandard.compress(data, 22), fatbin.ZSTD
    elif is_tight and (entry.flags & fatbin.LZ4 or len(data) > entry.size):
        from lz4 import block

        data = block.compress(data, "high_compression", compression=12, store_size=False)
        packing = fatbin.LZ4
    padded = data.ljust(aligned(len(data), 8), b"\0")
    pack_into("<IQI", header, 4, len(header), len(padded), len(data) if packing else 0)
    pack_into("<Q", header, 40, entry.flags & ~(fatbin.LZ4 | fatbin.ZSTD) | packing)
    pack_into("<Q", header, 56, len(new or old) if packing else 0)
    # From sm_100 the header repeats the cubin's `.nv.compat`.
    before, after = (_compat(Cubin(each, file.path)) if new else b"" for each in (old, new or old))
    if before and len(before) == len(after):
        header[fatbin.ENTRY.size :] = header[fatbin.ENTRY.size :].replace(before, after)
    return header + padded


def _compat(cubin: Cubin) -> bytes:
    section = cubin.section_named(".nv.compat")
    return cubin.elf.contents(section) if section else b""
