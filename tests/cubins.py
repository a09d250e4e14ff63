"""Builds cubins, fatbins and host files around given code, with no NVIDIA tool.

    cubin({"add": code}, "sm_90a")
    cubin({"add": Function(code, registers=24, parameters=(8, 8, 4), exits=(0x40,))}, "sm_80", abi=7)
    host([fatbin([entry(cubin(...), "sm_80", "zstd"), ptx("sm_80")])])

It shares no code with the reader, and nvdisasm reads what it builds.
"""

from struct import pack
from typing import NamedTuple

import lz4.block
import zstandard

INFO, COMPAT = 0x70000000, 0x70000086
NOP = pack("<QQ", 0x7918, 0x000FC00000000000)


class Function(NamedTuple):
    """`parameters` are sizes. `subroutines` maps a name to its offset, `branches` an indirect branch's
    offset to its targets, and `relocations` are (offset, type, symbol's name, addend)."""

    code: bytes
    registers: int = 32
    parameters: tuple = (8, 8)
    exits: tuple = ()
    shared: int = 0
    frame: int = 0
    subroutines: dict | None = None
    branches: dict | None = None
    relocations: tuple = ()
    attributes: bytes = b""
    is_entry: bool = True


class Part(NamedTuple):
    """A section. `link` and `info` may be the names of other sections."""

    name: str
    type: int
    data: bytes
    flags: int = 0
    link: int | str = 0
    info: int | str = 0
    alignment: int = 4
    entry_size: int = 0


def sized(code, *words):
    """An attribute record that holds 32-bit words."""
    return pack(f"<BBH{len(words)}I", 4, code, 4 * len(words), *words)


def number(chip):
    return int(chip[3:].rstrip("af"))


def parameter_base(chip):
    return 0x380 if number(chip) >= 100 else 0x210 if number(chip) >= 90 else 0x160


def cubin(kernels, chip="sm_90", abi=8, extra=()):
    """`kernels` maps each name to its code or its `Function`. `extra` has further `Part`s."""
    kernels = {name: k if isinstance(k, Function) else Function(k) for name, k in kernels.items()}
    symbols = [("", 0, 0, "", 0, 0)]  # Name, type and binding, other, section, value, size.
    for name, kernel in kernels.items():
        symbols.append((f".nv.constant0.{name}", 3, 0, f".nv.constant0.{name}", 0, 0))
        ends = [*sorted((kernel.subroutines or {}).values()), len(kernel.code)]
        for routine, start in (kernel.subroutines or {}).items():
            size = ends[ends.index(start) + 1] - start
            symbols.append((routine, 2, 0, f".text.{name}", start, size))
    local_count = len(symbols)
    for name, kernel in kernels.items():
        symbols.append((name, 0x12, 0x10 * kernel.is_entry, f".text.{name}", 0, len(kernel.code)))
    named = {row[2] for kernel in kernels.values() for row in kernel.relocations}
    symbols += [(name, 0x12, 0, "", 0, 0) for name in sorted(named - {s[0] for s in symbols})]
    index = {symbol[0]: at for at, symbol in enumerate(symbols)}

    facts = b"".join(
        sized(code, index[name], value)
        for name, kernel in kernels.items()
        for code, value in ((0x2F, kernel.registers), (0x11, kernel.frame), (0x12, kernel.frame))
    )
    parts = [Part(".nv.info", INFO, facts, link=".symtab"), *(_notes(chip) if abi == 8 else [])]
    owned = [part for name, kernel in kernels.items() for part in _parts(name, kernel, chip, index)]
    parts += [*sorted(owned, key=lambda part: part.flags & 7), *extra]

    at = {part.name: 4 + n for n, part in enumerate(parts)}
    names, starts = _strings(symbol[0] for symbol in symbols)
    table = b"".join(
        pack("<IBBHQQ", starts[name], kind, other, at.get(section, 0), value, size)
        for name, kind, other, section, value, size in symbols
    )
    parts[:0] = [Part(".strtab", 3, names), Part(".symtab", 2, table, 0, 2, local_count, 8, 24)]
    sm = number(chip)
    if abi == 7:
        return elf(parts, 190, 2, 0x33, 7, sm << 16 | 0x500 | 0x800 * chip.endswith("a") | sm)
    return elf(parts, 190, 2, 0x41, 8, 0x06000000 | sm << 8 | (2 if sm >= 100 else 4))


def _notes(chip):
    def note(kind, data):
        return pack("<III", 12, len(data), kind) + b"NVIDIA Corp\0" + data

    tool = note(2000, pack("<6I", 2, 0, 1, 1, 1, 1) + b"\0test\0\0\0")
    yield Part(".note.nv.tkinfo", 7, tool, 0x2000000)
    version = note(1000, pack("<HHI", 2, number(chip), 130))
    yield Part(".note.nv.cuinfo", 7, version, 0x1000000, ".note.nv.tkinfo")
    if number(chip) >= 90:
        yield Part(".nv.compat", COMPAT, pack("<BBH", 2, 9, chip.endswith("a")))


def _parts(name, kernel, chip, index):
    text, base = f".text.{name}", parameter_base(chip)
    info, end = sized(0x37, 130), 0
    for ordinal, size in enumerate(kernel.parameters):
        end += -end % min(size, 8)
        info += sized(0x17, 0, end << 16 | ordinal, size << 18 | 0x1F000)
        end += size
    info += sized(0x0A, index[f".nv.constant0.{name}"], end << 16 | base)
    info += pack("<BBHBBH", 3, 0x19, end, 3, 0x1B, 255)
    info += sized(0x1C, *kernel.exits) if kernel.exits else b""
    if kernel.branches:
        rows = [w for at, to in kernel.branches.items() for w in (at, 0, len(to), *to)]
        info += sized(0x34, *rows)
        tables = b"".join(pack(f"<{len(to)}I", *to) for to in kernel.branches.values())
        yield Part(f".nv.constant2.{name}", 1, tables, 0x42, info=text)
    yield Part(f".nv.info.{name}", INFO, info + kernel.attributes, 0x40, ".symtab", text)
    if kernel.relocations:
        rows = [pack("<QIIq", at, kind, index[to], add) for at, kind, to, add in kernel.relocations]
        yield Part(f".rela{text}", 4, b"".join(rows), 0x40, ".symtab", text, 8, 24)
    yield Part(f".nv.constant0.{name}", 1, bytes(base + end), 0x42, info=text)
    count = kernel.registers << 24 if number(chip) < 90 else 0
    yield Part(text, 1, kernel.code, 6, ".symtab", count | index[name], 128)
    if kernel.shared:
        yield Part(f".nv.shared.{name}", 8, bytes(kernel.shared), 0x43, info=text)


def elf(parts, machine, type, os_abi=0, abi=0, flags=0):
    """An ELF file of these sections, with one segment over its code if it has any."""
    names, starts = _strings(["", ".shstrtab", *(part.name for part in parts)])
    parts = [Part(".shstrtab", 3, names), *parts]
    at = {part.name: 1 + n for n, part in enumerate(parts)}
    body, headers, code = bytearray(64), bytes(64), []
    for name, kind, data, bits, link, info, alignment, entry_size in parts:
        body += bytes(-len(body) % alignment)
        place = (len(body), len(data), at.get(link, link), at.get(info, info))
        headers += pack("<IIQQQQIIQQ", starts[name], kind, bits, 0, *place, alignment, entry_size)
        code += [len(body), len(body) + len(data)] * bool(bits & 4)
        body += data * (kind != 8)
    body += bytes(-len(body) % 8)
    size = code[-1] - code[0] if code else 0
    segment = pack("<IIQQQQQQ", 1, 5, code[0], 0, 0, size, size, 8) if code else b""
    tables = ((len(body) + len(headers)) * bool(code), len(body))
    sizes = (64, 56, bool(code), 64, len(parts) + 1, 1)
    identity = (b"\x7fELF", 2, 1, 1, os_abi, abi)
    body[:64] = pack("<4s5B7xHHI3QI6H", *identity, type, machine, 1, 0, *tables, flags, *sizes)
    return bytes(body) + headers + segment


def _strings(names):
    table, starts = b"", {}
    for name in names:
        starts[name] = len(table)
        table += name.encode() + b"\0"
    return table, starts


def entry(data, chip, packing=None, kind=2):
    """A fatbin's entry. `packing` is None, "lz4" or "zstd"."""
    flags = 0x11 | {"a": 0x100000, "f": 0x200000}.get(chip[-1], 0)
    flags |= {None: 0, "lz4": 0x2000, "zstd": 0x8000}[packing]
    packed = zstandard.compress(data) if packing == "zstd" else data
    packed = lz4.block.compress(data, store_size=False) if packing == "lz4" else packed
    padded = packed + bytes(-len(packed) % 8)
    sizes = (64, len(padded), len(packed) * bool(packing))
    rest = (0, 8, 1, number(chip), 0, 0, flags, 0, len(data) * bool(packing))
    return pack("<HHIQIIHHIIIQQQ", kind, 0x101, *sizes, *rest) + padded


def ptx(chip, text=""):
    return entry(f".version 8.0\n.target {chip}\n.address_size 64\n{text}\0".encode(), chip, kind=1)


def fatbin(entries):
    body = b"".join(entries)
    return pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def host(fatbins, section=".nv_fatbin", type=3):
    """An x86-64 shared library; `type` 1 makes it an object."""
    return elf([Part(section, 1, b"".join(fatbins), 2, alignment=8)], 62, type)


def archive(members):
    """A static library of these files, by name."""
    return b"!<arch>\n" + b"".join(
        f"{name + '/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode()
        + data
        + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )


def mutated(data, generator):
    """The file cut short, or with a few bytes or words overwritten."""
    if generator.random() < 0.1:
        return data[: generator.randrange(len(data))]
    data = bytearray(data)
    for _ in range(generator.randint(1, 4)):
        at = generator.randrange(len(data) - 8)
        patch = generator.choice(
            [generator.randbytes(1), b"\xff" * 4, bytes(4), b"\xff" * 8, b"\1"]
        )
        data[at : at + len(patch)] = patch
    return bytes(data)


def with_nops(kernel, at=16, count=8):
    """The fields of a `Rewrite` that puts NOPs before an instruction, and mends no branch."""
    code = kernel.code[:at] + NOP * count + kernel.code[at:]
    moves = {old: old + 16 * count * (old >= at) for old in range(0, len(kernel.code), 16)}
    return {"code": code, "moves": moves}
