"""Opens whatever holds AMD machine code: assembly text, a code object, a bundle or a library."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from treadle.amdgpu.chips import CHIPS, DEFAULT_CHIP, Chip
from treadle.amdgpu.formats import ASSEMBLY_SUFFIXES, MAGICS, size_limit
from treadle.amdgpu.objects import CodeObject
from treadle.amdgpu.objects.bundles import Member, members
from treadle.support.errors import Error
from treadle.support.files import decode_source, read_bytes
from treadle.support.source import Span


class CodeFile(NamedTuple):
    """`spans` has the source of each instruction by address, if the file is assembly."""

    path: str
    members: list[Member]
    spans: Mapping[int, Span]

    @property
    def processors(self) -> list[str]:
        return list(dict.fromkeys(member.processor for member in self.members))

    def code_for(self, chip: Chip | None) -> list[CodeObject]:
        """The code objects for a chip, else generic ones that it runs.

        With no chip, that is gfx1201, or failing that the newest that the file has code for.
        """
        present = [known for known in CHIPS.values() if known.name in self.processors]
        choices = [known for known in present if known.runs_on(chip or DEFAULT_CHIP)]
        choices = choices or (present[-1:] if chip is None else [])
        if self.processors == ["unknown"]:
            return [CodeObject(self.members[0].data, self.path)]
        if not choices:
            wanted = chip.name if chip else "a chip that Treadle knows"
            found = ", ".join(self.processors)
            raise Error(f"{self.path}: error: there is no code for {wanted}, only for {found}")
        chosen = [member for member in self.members if member.processor == choices[0].name]
        return [CodeObject(member.data, self.path) for member in chosen]


def open_code(
    path: str | os.PathLike[str], chip: Chip | None = None, data: bytes | None = None
) -> CodeFile:
    """`chip` is for assembly that names none. `data` is the file, if it has been read."""
    name = os.fspath(path)
    data = read_bytes(name, size_limit(name)) if data is None else data
    if data.startswith(MAGICS) or not name.lower().endswith(ASSEMBLY_SUFFIXES):
        return CodeFile(name, members(data, name), {})
    from treadle.amdgpu.assembler import Options, assemble

    assembly = assemble(decode_source(data, name), Options(default_chip=chip or DEFAULT_CHIP))
    return CodeFile(name, members(assembly.data, name), assembly.spans())
