"""Which chip, code object version and wave size a file is for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from treadle.amdgpu.assembler.lines import contradiction, range_error, suggestion, unquoted
from treadle.amdgpu.chips import CHIPS, DEFAULT_CHIP, Chip, processor_of
from treadle.amdgpu.objects import abi
from treadle.support.errors import Unsupported
from treadle.support.source import Source, Span

_TARGET = re.compile(r'amd(?:gcn_target\s+"|hsa\.target:\s+[\'"]?)([\w.:+-]+)')
_KERNEL = re.compile(
    r"\.amdhsa_kernel[ \t]+(\S+)|\.amdhsa_wavefront_size32[ \t]+([01])[ \t]*$", re.M
)
_WAVE64 = re.compile(r"\.wavefront_size:\s+64")


class Options(NamedTuple):
    """What flags say. A file that names its chip must agree with `chip`."""

    chip: Chip | None = None
    default_chip: Chip = DEFAULT_CHIP
    wave_size: int | None = None
    version: int = 6
    cu_mode: bool = False
    symbols: Mapping[str, int] = MappingProxyType({})
    include_folders: Sequence[str] = ()


class Target:
    """Found by a look ahead, as descriptors and metadata come after the code that they govern.

    `waves` has the wave size of each kernel that states a plain one, and where it does so.
    """

    def __init__(self, source: Source, options: Options) -> None:
        self.version = options.version
        named = (processor_of(match[1]) for match in _TARGET.finditer(source.text))
        self.chip = options.chip or CHIPS.get(next(named, ""), options.default_chip)
        self.is_fixed = options.chip is not None
        self.waves: dict[str, tuple[int, Span]] = {}
        kernel = ""
        for match in _KERNEL.finditer(source.text):
            kernel = unquoted(match[1] or kernel)
            if match[2]:
                self.waves[kernel] = 32 if match[2] == "1" else 64, Span(source, *match.span())
        sizes = [size for size, _ in self.waves.values()] or [
            64 if _WAVE64.search(source.text) else 32
        ]
        self.wave_size = options.wave_size or sizes[0]

    def name_chip(self, target: str, span: Span) -> None:
        """Takes note of a target id. The first one decides, unless something came before."""
        name = processor_of(target)
        if name not in CHIPS or CHIPS[name].family == "gfx9":
            known = [chip.name for chip in CHIPS.values() if chip.family != "gfx9"]
            hint = suggestion(name, known, f"the chips are {', '.join(known)}")
            raise Unsupported(f"assembling for {name!r} is not supported{hint}", span)
        if self.is_fixed and name != self.chip.name:
            message = f"this names {name}, but the code is being assembled for {self.chip.name}"
            raise contradiction(f"{message}; make them the same", span)
        self.chip, self.is_fixed = CHIPS[name], True

    def set_version(self, version: int, span: Span) -> None:
        if version not in abi.VERSIONS:
            raise range_error(f"found code object version {version}, wanted 4, 5 or 6", span)
        if self.chip.members and version < 6:
            raise contradiction(f"{self.chip.name} needs code object version 6", span)
        self.version = version
