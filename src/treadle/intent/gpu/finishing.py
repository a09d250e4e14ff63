"""What is settled once a program's ops all stand: which sums a dot makes, and how many warps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from math import prod

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.structure import is_view
from treadle.ir.core import Op, Value


def accumulate_in_dots(program: Op) -> None:
    """x + dot(a, b, 0) = dot(a, b, x), if nothing else wants the product."""
    ops = list(program.walk())
    if not any(op.kind is gpu.DOT for op in ops):
        return
    uses = Counter(value for op in ops for value in op.uses())
    for block in (region.entry for op in ops for region in op.regions):
        for op in [op for op in block.ops if op.kind.lanewise in ("addi", "addf")]:
            for product, other in (op.operands[::-1], op.operands):
                dot = product.op
                alone = dot and dot.kind is gpu.DOT and uses[product] == 1 and dot in block.ops
                if dot and alone and _is_zero(dot["addend"]) and other.type == product.type:
                    op.kind, op.operands, op.attrs = gpu.DOT, [*dot.operands[:2], other], {}
                    block.ops.remove(dot)
                    break


def _is_zero(value: Value) -> bool:
    if value.op and value.op.kind is gpu.BROADCAST:
        return _is_zero(value.op["source"])
    return bool(value.op and value.op.name == "scalar.constant" and value.op["value"] == 0)


def launch_options(
    program: Op, columns: Mapping[str, int], config: Mapping[str, int], hardware: gpu.Capabilities
) -> dict[str, int]:
    """Warps in proportion to the largest fragment. Only loops of dots have more than one stage."""
    ops = list(program.walk())
    dots = [op for op in ops if op.kind is gpu.DOT]
    results = [value for op in dots or ops for value in op.results if not is_view(value)]
    largest = max((prod(gpu.shape_of(value)) for value in results), default=1)
    if dots:
        full = columns["rows"] * columns["slice" if "slice" in columns else "columns"]
        warps = max(columns.get("warps", 4) * min(largest, full) // full, 4)
        stages = columns.get("stages", 1) + (2 * largest <= full and "slice" not in columns)
    else:
        stages = 1
        warps = 16 if largest > 8192 else 8 if largest > 2048 else min(max(largest // 32, 1), 4)
    warps = config.get("warps", max(warps * 32 // hardware.warp, min(warps, 4)))
    return {"warps": warps, "stages": config.get("stages", stages)}
