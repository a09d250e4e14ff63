"""Checks a launch of any cubin's kernel against what the file says of it, and runs it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from treadle.cuda.chips import DEEPEST_BLOCK, MOST_BLOCKS
from treadle.cuda.driver import Card, card_index
from treadle.cuda.placing import Queue, placed
from treadle.cuda.usage import uses
from treadle.gpu.operands import byte_count, can_change, check_kind, extents, value_bytes
from treadle.loom.arguments import Parameter, is_tensor
from treadle.sass.containers import Kernel, info
from treadle.support.errors import Error
from treadle.support.wording import counted

_POINTER = 8
_NUMBERS = int, float, bytes, bytearray, np.generic


class CubinKernel:
    """A cubin names no parameter and gives no type, so arguments are known by their position."""

    def __init__(self, code: Kernel, card: Card) -> None:
        self.code, self.card, self.name = code, card, code.name
        self.sizes = [parameter.size for parameter in code.parameters]
        self.signature = ", ".join(f"{size} bytes" for size in self.sizes)
        self.required_block = next(
            (x.words for x in code.attributes if x.code == info.REQNTID), None
        )
        self.most_threads = code.max_threads or 1024
        # A parameter's record has its position, and the logarithm of its pointee's alignment.
        self._alignments = {
            x.words[1] & 0xFFFF: 1 << (x.words[2] & 0xFF)
            for x in code.attributes
            if x.code == info.KPARAM_INFO
        }
        self._uses = cache(lambda at: uses(code, *code.parameters[at]))
        self._function = cache(lambda card: card.function(code.cubin.data, code.name))

    def run(self, values: Sequence[Any], grid: Any, block: Any, shared: Any = 0) -> None:
        """Every check comes before the kernel starts. A grid with no block runs nothing."""
        if len(values) != len(self.sizes):
            wanted = f"{counted(len(self.sizes), 'argument')} ({self.signature})"
            raise Error(f"error: {self.name} takes {wanted}, but got {len(values)}")
        grid, block = extents("grid", grid, 0), extents("block", block, 1)
        shared = byte_count("shared", shared)
        self._check_shape(grid, block)
        packed, arrays = [], {}
        for at, (size, value) in enumerate(zip(self.sizes, values, strict=True)):
            name, is_number = str(at + 1), isinstance(value, _NUMBERS)
            if size == _POINTER and not is_number:
                packed.append(bytes(_POINTER))
                if value is not None:
                    hosted = card_index(value) is None
                    written = can_change(name, value) if hosted else is_tensor(value)
                    arrays[at] = Parameter(name, None, written)
            else:
                packed.append(value_bytes(name, size, value))
                check_kind(self.name, name, size, value, partial(self._uses, at))

        def work(queue: Queue, spans: list[Any]) -> None:
            for at, span in zip(arrays, spans, strict=True):
                if span.address % (alignment := self._alignments.get(at, 1)):
                    wanted = f"must start on a multiple of {alignment} bytes"
                    raise Error(f"error: argument '{at + 1}' of {self.name} {wanted}")
                packed[at] = span.address.to_bytes(_POINTER, "little")
            if all(grid):
                self._function(queue.card).launch(grid, block, packed, shared, queue.stream)

        placed(self.card, self.name, list(arrays.values()), [values[at] for at in arrays], work)

    def _check_shape(self, grid: tuple[int, ...], block: tuple[int, ...]) -> None:
        if self.required_block not in (None, block):
            wanted = f"requires a block of {self.required_block}"
            raise Error(f"error: {self.name} {wanted}, but got {block}")
        if prod(block) > self.most_threads or block[2] > DEEPEST_BLOCK:
            most = f"at most {self.most_threads} threads, and {DEEPEST_BLOCK} along z"
            raise Error(f"error: a block of {block} is too large; {self.name} allows {most}")
        if any(count > most for count, most in zip(grid, MOST_BLOCKS, strict=True)):
            raise Error(f"error: a grid of {grid} is too large; the most is {MOST_BLOCKS}")
