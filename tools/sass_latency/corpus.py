"""Chooses kernels to learn from: those that show most that is new for their size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from random import Random

import numpy as np

from treadle.sass.containers import Kernel, open_code
from treadle.sass.isa.chips import has_table

WORTH = 250  # Instructions that are worth reading for one new pair of neighbours.
RARE_WORTH = 30  # The pairs that a new opcode counts for.
MATRIX_KERNELS = ("*fmha_cutlass*", "*flash_bwd*")
FLASH = ("*flash_fwd*",)


def learnt_from(torch: str, chip: str | None = None) -> Iterator[Kernel]:
    """None of these is among `accepted_on`."""
    yield from chosen(kernels_of(torch, chip), ["*flash*"])
    yield from sampled(torch, MATRIX_KERNELS, 24, chip=chip)


def accepted_on(torch: str, bitsandbytes: list[str], chip: str | None = None) -> Iterator[Kernel]:
    for library in bitsandbytes:
        yield from kernels_of(library, chip)
    yield from sampled(torch, FLASH, 100, chip=chip)


def kernels_of(path: str, chip: str | None, globs: Sequence[str] = ("*",)) -> Iterator[Kernel]:
    """There may be none."""
    file = open_code(path)
    for module in file.modules:
        if chip in (None, module.chip.rstrip("af")) and has_table(module.chip):
            yield from (each for each in file.cubin(module).kernels if _matches(each, globs))


def _matches(kernel: Kernel, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(kernel.name, glob) for glob in globs)


def sampled(
    path: str, globs: Sequence[str], count: int, chip: str | None = None
) -> Iterator[Kernel]:
    """So many for each chip."""
    places = defaultdict(list)
    for place, kernel in enumerate(kernels_of(path, chip, globs)):
        places[kernel.chip.rstrip("af")].append(place)
    taken = {p for own in places.values() for p in Random(0).sample(own, min(count, len(own)))}
    return (each for place, each in enumerate(kernels_of(path, chip, globs)) if place in taken)


def chosen(kernels: Iterable[Kernel], held_out: Sequence[str] = ()) -> Iterator[Kernel]:
    """A pair is an opcode with the next one, or with its own stall count."""
    seen: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((4096, 4096 + 16), bool))
    for kernel in kernels:
        if not _matches(kernel, held_out):
            low, high = np.frombuffer(kernel.code, "<i8").reshape(-1, 2).T
            opcodes, known = low & 0xFFF, seen[kernel.chip.rstrip("af")]
            rows = np.concatenate([opcodes[:-1], opcodes])
            columns = np.concatenate([opcodes[1:], 4096 + (high >> 41 & 15)])
            new = ~known[rows, columns]
            pairs = np.unique(rows[new] << 13 | columns[new])
            rare = sum(not known[opcode].any() for opcode in np.unique(pairs >> 13))
            if (len(pairs) + RARE_WORTH * rare) * WORTH >= len(opcodes):
                known[rows, columns] = True
                yield kernel
