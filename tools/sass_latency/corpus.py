"""Chooses kernels to learn from: those that show most that is new for their size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from random import Random

import numpy as np

from treadle.sass.containers import Kernel, open_code

WORTH = 250  # Instructions that are worth reading for one new pair of neighbours.
RARE_WORTH = 30  # The pairs that a new opcode counts for.
MATRIX_KERNELS = ("*fmha_cutlass*", "*flash_bwd*")
FLASH = ("*flash_fwd*",)


def learnt_from(torch: str) -> Iterator[Kernel]:
    """None of these is among `accepted_on`."""
    yield from chosen([torch], ["*flash*"])
    yield from sampled(torch, MATRIX_KERNELS, 24)


def accepted_on(torch: str, bitsandbytes: str) -> Iterator[Kernel]:
    yield from open_code(bitsandbytes).select().kernels()
    yield from sampled(torch, FLASH, 100)


def sampled(path: str, globs: Sequence[str], count: int, seed: int = 0) -> Iterator[Kernel]:
    """So many for each chip."""
    selection = open_code(path).select(None, globs)
    places = defaultdict(list)
    for place, kernel in enumerate(selection.kernels()):
        places[kernel.chip.rstrip("af")].append(place)
    taken = {p for own in places.values() for p in Random(seed).sample(own, min(count, len(own)))}
    return (kernel for place, kernel in enumerate(selection.kernels()) if place in taken)


def chosen(paths: Iterable[str], held_out: Iterable[str] = ()) -> Iterator[Kernel]:
    """A pair is an opcode with the next one, or with its own stall count."""
    seen: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((4096, 4096 + 16), bool))
    for path in paths:
        for kernel in open_code(path).select().kernels():
            if any(fnmatchcase(kernel.name, glob) for glob in held_out):
                continue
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
