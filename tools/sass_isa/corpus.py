"""Samples the words of libraries, so that rare kinds of instruction are as sure to be in as any."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from treadle.sass.containers.files import CodeFile

_ROLE_OF_BYTE = np.ones(256, np.uint64)  # Zero, RZ and URZ are what changes an operand's text.
_ROLE_OF_BYTE[[0, 0x3F, 0xFF]] = 0, 2, 3
_MIX = np.uint64(0x9E3779B97F4A7C15)


def code_of(file: CodeFile, chips: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """The chip and all the instructions of each cubin for one of these chips, in any form."""
    for module in file.modules:
        if module.chip.rstrip("af") in chips:
            yield module.chip, b"".join(kernel.code for kernel in file.cubin(module).kernels)


def sample(
    files: Iterable[CodeFile], chips: Collection[str], each: int = 1
) -> dict[str, Counter[int]]:
    """For each chip, up to `each` words of each kind, with how many instructions they stand for.

    Words are of one kind if they differ only in ordinary registers, immediates and control codes.
    """
    words: dict[str, dict[int, int]] = {}
    counts: dict[str, Counter[int]] = {}
    for file in files:
        for chip, code in code_of(file, chips):
            low, high = np.frombuffer(code, "<u8").reshape(-1, 2).T
            operands = np.frombuffer(code, np.uint8).reshape(-1, 16)
            kinds = (high >> 8 & (1 << 33) - 1 | (low & 0xFFF) << 33 | low >> 60 << 45) * _MIX
            for byte in range(2, 9):
                kinds += _ROLE_OF_BYTE[operands[:, byte]] << 2 * byte
            kinds = kinds * _MIX + ((low ^ high) * _MIX >> 40) % each
            found = np.unique(kinds, return_index=True, return_counts=True)
            own, tally = words.setdefault(chip, {}), counts.setdefault(chip, Counter())
            for kind, index, count in zip(*(column.tolist() for column in found), strict=True):
                if kind not in own:
                    own[kind] = int.from_bytes(code[16 * index : 16 * index + 16], "little")
                tally[own[kind]] += count
    return counts
