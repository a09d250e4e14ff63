"""Asks nvdisasm's life ranges which registers words read and write."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from tools.sass_isa.oracle import REFUSED, plain, tool
from treadle.sass.isa.instruction import Control
from treadle.support import elf

Use = tuple[str, int, bool]  # A register's file and number, and whether it is written.

_FILES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
_EMPTY = ".version 9.0\n.target {}\n.address_size 64\n.visible .entry k() {{ ret; }}\n"
_EXIT = plain(0x94D | 7 << 87)
_MARK = re.compile(r"[v^x]")
_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
_BATCH = 3000  # The time grows with the square of a kernel's length.


def uses(chip: str, words: Sequence[int]) -> list[frozenset[Use] | None]:
    """What each word touches, or None if nvdisasm will not say. No word may be a branch."""
    found: list[frozenset[Use] | None] = []
    for start in range(0, len(words), _BATCH):
        batch = words[start : start + _BATCH]
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(_cubin(chip, [*batch, _EXIT]))
            command = [tool("nvdisasm"), "-c", "-plr", "-lrm", "narrow", file.name]
            run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if not run.returncode:
            by_address = dict(read_life_ranges(run.stdout))
            found += [by_address.get(16 * index) for index in range(len(batch))]
        elif refused := {int(at, 16) // 16 for at in REFUSED.findall(run.stderr)}:
            rest = iter(uses(chip, [word for at, word in enumerate(batch) if at not in refused]))
            found += [None if at in refused else next(rest) for at in range(len(batch))]
        elif len(batch) == 1:
            found.append(None)
        else:
            found += uses(chip, batch[: len(batch) // 2]) + uses(chip, batch[len(batch) // 2 :])
    return found


def read_life_ranges(listing: str) -> Iterator[tuple[int, frozenset[Use]]]:
    """Each instruction's address and marks, in one function's listing in narrow mode."""
    header: list[str] = []
    columns: dict[int, tuple[str, int]] = {}
    for line in listing.splitlines():
        code, _, chart = line.rpartition("// ")
        if address := _ADDRESS.match(code or line):
            marks = [
                (*columns[mark.start()], mark[0]) for mark in _MARK.finditer(chart * bool(code))
            ]
            reads = [(file, number, False) for file, number, mark in marks if mark != "^"]
            writes = [(file, number, True) for file, number, mark in marks if mark != "v"]
            yield int(address[1], 16), frozenset(reads + writes)
        elif not columns and chart.startswith("|"):
            header.append(chart)
            columns = _columns(header) if "#" in chart else {}


def _columns(header: list[str]) -> dict[int, tuple[str, int]]:
    """The register of each column. Numbers are written downwards, under their file's name."""
    columns = {}
    for title in re.finditer(r"[^|]+", header[0].rstrip()):
        for column in range(*title.span()):
            digits = "".join(row[column] for row in header[1:]).strip()
            if digits.isdigit():
                columns[column] = _FILES[title[0].strip()], int(digits)
    return columns


def _cubin(chip: str, words: Sequence[int]) -> bytes:
    """An empty kernel's cubin, with these words appended and made its code."""
    file = elf.Elf(_empty_kernel(chip), "the empty kernel")
    data = bytearray(file.data.ljust(elf.aligned(len(file.data), 128), b"\0"))
    code = b"".join(Control().applied(word).to_bytes(16, "little") for word in words)
    for index, section in enumerate(file.sections):
        if section.name == ".text.k":
            at = elf.HEADER.unpack_from(data)[11] + index * elf.SECTION.size
            row = elf.SECTION.unpack_from(data, at)
            elf.SECTION.pack_into(data, at, *row[:4], len(data), len(code), *row[6:])
        elif section.name == ".symtab":
            number = [symbol.name for symbol in file.symbols(section)].index("k")
            at = section.offset + number * elf.SYMBOL.size
            elf.SYMBOL.pack_into(data, at, *elf.SYMBOL.unpack_from(data, at)[:5], len(code))
    return bytes(data) + code


@cache
def _empty_kernel(chip: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "k.ptx"), Path(folder, "k.cubin")
        source.write_text(_EMPTY.format(chip))
        subprocess.run([tool("ptxas"), "-arch", chip, source, "-o", cubin], check=True)
        return cubin.read_bytes()
