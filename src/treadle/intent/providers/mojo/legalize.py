"""Makes wave form fit Mojo, or refuses it.

Mojo fuses either every product and sum or none, and the math library counts on each rounding. So
its compiler is told to fuse none, and the pairs that may be fused are fused here.
"""

from __future__ import annotations

from collections import Counter

from treadle.codegen.target import Target
from treadle.ir.core import Block, Module, Op, Value
from treadle.loom.dialects import OPS
from treadle.loom.types import BUFFER, F32, F64, element_of, length_of
from treadle.support.errors import Unsupported

# These leave the spare lanes of a longer vector alone.
_ANY_LENGTH = ("wave.load", "wave.store", "wave.permute", "vector.constant")


def legalize(module: Module, target: Target) -> None:
    """Changes the module in place, and leaves its meaning."""
    ops = [op for function in module.ops for op in function.walk()]
    for op in ops:
        if op.name not in _ANY_LENGTH:
            for type in (value.type for value in (*op.operands, *op.results)):
                if type != BUFFER and length_of(type).bit_count() > 1:
                    message = f"Mojo has no {op.name} on {type}, whose length is no power of two"
                    raise Unsupported(message, op.span)
    if "fma" in target.features or target.architecture == "aarch64":
        uses = Counter(value for op in ops for value in op.operands)
        for op in ops:
            for region in op.regions:
                _fuse(region.entry, uses)


def _may_fuse(op: Op, *names: str) -> bool:
    wanted = op.kind.lanewise in names and "contract" in op.get("flags", ())
    return wanted and element_of(op.result.type) in (F32, F64)


def _fuse(block: Block, uses: Counter[Value]) -> None:
    """a b + c, a b - c and c - a b each become one `fmaf`, if nothing else uses a b."""
    products: dict[Value, list[Value]] = {}
    ops, block.ops = block.ops, []
    for op in ops:
        if _may_fuse(op, "mulf") and uses[op.result] == 1:
            products[op.result] = op.operands
        elif _may_fuse(op, "addf", "subf") and not products.keys().isdisjoint(op.operands):
            dialect, leads = op.name.partition(".")[0], op.operands[0] in products
            product, addend = op.operands if leads else op.operands[::-1]
            operands = [*products[product], addend]
            if op.kind.lanewise == "subf":
                at = 2 if leads else 0
                block.ops.append(Op(OPS[f"{dialect}.negf"], [operands[at]], [op.result.type]))
                operands[at] = block.ops[-1].result
            op.kind, op.operands = OPS[f"{dialect}.fmaf"], operands
        block.ops.append(op)
