"""How many items a piece runs side by side. Kernels cannot tell, so only speed decides.

Several registers per value hide latency and spread the cost of scalar tests over more items. Too
many spill, and take LLVM longer to compile.
"""

from __future__ import annotations

from treadle.codegen.target import Target
from treadle.ir.core import Block, Value
from treadle.loom.build import size_of
from treadle.loom.types import BUFFER, I1, I64

WIDEST = 32
_LONG_PIECE = 400  # Ops.


def _words(value: Value) -> int:
    """32-bit words for each lane. Scalar indices are mostly linear, and take no vector register."""
    return 0 if value.type in (I1, I64, BUFFER) else (size_of(value.type) + 3) // 4


def choose_width(body: Block, count: int, target: Target) -> int:
    ops = [inner for op in body.ops for inner in op.walk()]
    largest = max((_words(result) for op in ops for result in op.results), default=0)
    loops = [op for op in ops if op.name in ("scf.for", "scf.while")]
    carried = max((sum(map(_words, op["inits"])) for op in loops), default=0)
    native = target.vector_bits // 32
    width = native if len(ops) > _LONG_PIECE else WIDEST
    while width > native and (carried + 2 * largest) * width > target.registers * native:
        width //= 2
    return min(width, count & -count)
