"""Makes wave form count the floating-point operations that it really runs."""

from __future__ import annotations

import numpy as np

from treadle.ir.core import Block, Module, Op
from treadle.loom.dialects import OPS
from treadle.loom.types import BUFFER, I64, element_of, length_of

_FREE = ("extf", "negf", "absf", "copysignf")


class Counter:
    """An FMA counts twice and a math function once, in every lane, idle or not.

    The code holds this object's address, so it must neither be cached nor outlive it.
    """

    def __init__(self) -> None:
        self._cell = np.zeros(1, np.int64)

    def take(self) -> int:
        total, self._cell[0] = int(self._cell[0]), 0
        return total

    def instrument(self, module: Module) -> None:
        ops = [op for function in module.ops for op in function.walk()]
        for block in (block for op in ops for region in op.regions for block in region.blocks):
            if amount := sum(map(_operations, block.ops)):
                self._add(block, amount)

    def _add(self, block: Block, amount: int) -> None:
        constants = [
            OPS["scalar.constant"].create([I64], value=value)
            for value in (self._cell.ctypes.data, 0, amount)
        ]
        address, offset, value = (op.result for op in constants)
        pointer = OPS["wave.pointer"].create([BUFFER], address=address)
        place = {"buffer": pointer.result, "offset": offset}
        add = OPS["wave.atomic"].create(
            [I64], value=value, kind="addi", ordering="relaxed", **place
        )
        block.ops[:0] = [*constants, pointer, add]


def _operations(op: Op) -> int:
    function = op.kind.lanewise
    if not function or not function.endswith("f") or function in _FREE:
        return 0
    type = op.result.type
    return length_of(type) * (1 + (function == "fmaf")) * (element_of(type).family == "float")
