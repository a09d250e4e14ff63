"""Chooses kernels to learn from: those that show most that is new for their size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import numpy as np

from treadle.sass.containers import Kernel, open_code

WORTH = 250  # Instructions that are worth reading for one new pair of neighbours.
RARE_WORTH = 30  # The pairs that a new opcode counts for.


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
