"""How many items a piece runs side by side. Kernels cannot tell, so only speed decides.

Several registers per value hide latency and spread the cost of scalar tests over more items. Too
many spill, and take LLVM longer to compile. Code that mostly chases loaded indices is fastest with
one item at a time.
"""

from __future__ import annotations

from collections.abc import Mapping

from treadle.codegen.target import Target
from treadle.cpu.lanes import Shape, Wide
from treadle.ir.core import Block, Value
from treadle.loom.build import size_of
from treadle.loom.types import BUFFER, I1, I64

WIDEST = 32
_LONG_PIECE = 400  # Ops.
_TRIPS = 8  # A guess for any loop.
_SIMPLE = ("add", "sub", "mul", "fma", "min", "max", "cmp", "neg", "abs", "ext", "fpt")


def _words(value: Value) -> int:
    """32-bit words for each lane. Scalar indices are mostly linear, and take no vector register."""
    return 0 if value.type in (I1, I64, BUFFER) else (size_of(value.type) + 3) // 4


def choose_width(body: Block, target: Target) -> int:
    ops = [inner for op in body.ops for inner in op.walk()]
    largest = max((_words(result) for op in ops for result in op.results), default=0)
    loops = [op for op in ops if op.name in ("scf.for", "scf.while")]
    carried = max((sum(map(_words, op["inits"])) for op in loops), default=0)
    native = target.vector_bits // 32
    width = native if len(ops) > _LONG_PIECE else WIDEST
    while width > native and (carried + 2 * largest) * width > target.registers * native:
        width //= 2
    return width


def reconsider(
    body: Block, shapes: Mapping[Value, Shape], width: int, widest: int, target: Target
) -> int:
    """The width for code whose values took these shapes at `width`.

    It is wider if most of them repeat across neighbouring lanes, and so fill only part of a vector.
    """
    found = [shapes.get(result) for op in body.ops for result in op.results]
    makers = [shape.vector.op for shape in found if isinstance(shape, Wide)]
    repeated = [op for op in makers if op and op.name == "wave.permute" and len(op.operands) == 1]
    if 2 * len(repeated) > len(makers) > _TRIPS:
        return max(width, widest)
    scalar, vector = _cycles(body, shapes, width, target)
    return width if vector <= 1.2 * scalar else 1


def _cycles(
    block: Block, shapes: Mapping[Value, Shape], width: int, target: Target
) -> tuple[float, float]:
    """Rough cycles per item, taken singly and `width` at a time."""
    native, scalar, vector = target.vector_bits // 32, 0.0, 0.0

    def wide(*values: Value) -> bool:
        return any(isinstance(shapes.get(value), Wide) for value in values)

    for op in block.ops[:-1]:
        words = max((size_of(value.type) / 4 for value in op.results), default=1)
        if op.regions:
            costs = [_cycles(region.entry, shapes, width, target) for region in op.regions]
            one, many = (sum(side) for side in zip(*costs, strict=True))
            tests = {"scf.if": op.operands, "scf.for": op.operands[:3]}
            apart = wide(*tests.get(op.name, op.regions[0].entry.ops[-1].operands[:1]))
            if op.name == "scf.if":  # Singly, a branch on data is often mispredicted.
                one = one / 2 + 4 if apart else one
            else:  # Together, lanes wait for the slowest.
                one, many = _TRIPS * max(one, 3) + 12 * apart, _TRIPS * many * (1 + apart)
        elif op.name.endswith((".load", ".store")):
            one, address = 0.7, op["indices"] if "indices" in op.attrs else [op["offset"]]
            many = 12 / native if wide(*address) else 0.7 * words / native
        else:
            function = op.kind.lanewise or "add"
            costly = function.endswith("f") and not function.startswith(_SIMPLE)
            one = (6 if costly else 0.3) * max(words / native, 1)
            many = (
                (6 if costly else 0.4) * max(words, 1) / native
                if wide(*op.results)
                else one / width
            )
        scalar, vector = scalar + one, vector + many
    return scalar, vector
