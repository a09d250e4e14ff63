"""What is settled once a program's ops all stand: dots' sums, shared loops, and the warps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from math import prod

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.structure import is_view
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import captures, replace_uses, substitute
from treadle.loom.types import element_of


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


def fuse_loops(program: Op) -> None:
    """Sums over one range share a loop, and so their loads, unless one needs the other."""
    constant = gpu.constant_views(program)

    def is_pinned(outer: Op) -> bool:
        return any(
            op.kind is gpu.FAILED or (op.kind in gpu.ACCESSES and gpu.view_of(op) not in constant)
            for op in outer.walk()
        )

    for block in [region.entry for op in program.walk() for region in op.regions]:
        _fuse_in(block, is_pinned)


def _fuse_in(block: Block, is_pinned: Callable[[Op], bool]) -> None:
    """What lies between two loops goes before both, unless it is pinned or needs the first."""
    loops = [op for op in block.ops if op.name == "scf.for" and not is_pinned(op)]
    if len(loops) < 2:
        return
    pinned = set(filter(is_pinned, block.ops))
    needs = {op: set(captures(op)) for op in block.ops}
    for first in loops:
        if first not in needs:
            continue
        start, made = block.ops.index(first), set(first.results)
        free: list[Op] = []
        later: list[Op] = []
        for at, op in enumerate(ops := block.ops[start + 1 :], 1):
            if op in pinned or not made.isdisjoint(needs[op]):
                later.append(op)
            elif (
                op.name == "scf.for"
                and op.operands[:3] == first.operands[:3]
                and _absorb(first, op)
            ):
                needs[first] |= needs.pop(op)
                block.ops[start:] = [*free, first, *later, *ops[at:]]
            else:
                free.append(op)
                continue
            made.update(op.results)


def _absorb(first: Op, second: Op) -> bool:
    """Lets one loop do the work of another too, if they have a load in common."""
    body, other = (op.regions[0].entry for op in (first, second))
    same, own = {other.args[0]: body.args[0]}, []

    def key(op: Op) -> Hashable:
        parts = tuple(op.operands), tuple(sorted(op.attrs.items())), op.result.type
        return op.kind, substitute(parts, same)

    known = {key(op): op for op in body.ops if op.results and not op.regions}
    for op in other.ops:
        if twin := known.get(key(op)) if op.results and not op.regions else None:
            same[op.result] = twin.result
        else:
            own.append(op)
    if not any(value.op and value.op.kind is gpu.LOAD for value in same):
        return False
    replace_uses(Region(Block((), own)), same)
    body.ops[-1].operands += own.pop().operands
    body.ops[-1:-1] = own
    body.args += other.args[1:]
    first.operands += second.operands[3:]
    first.results += second.results
    for result in second.results:
        result.op = first
    return True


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
        # A thread loads at least a word. One with narrow numbers has more, to spread its set-up.
        loads = [op.result for op in ops if op.kind is gpu.LOAD]
        size = max((prod(gpu.shape_of(x)) * element_of(x.type).bytes for x in loads), default=0)
        few = min(max(min(largest, size // 4 or largest) // 32, 1), 4)
        is_small = largest <= 2048 or (largest <= 4096 and 0 < size <= 2 * largest)
        warps = 4 if is_small else 8 if largest <= 8192 else columns.get("warps", 16)
        warps = few if largest <= 256 else warps
    warps = config.get("warps", max(warps * 32 // hardware.warp, min(warps, 4)))
    return {"warps": warps, "stages": config.get("stages", stages)}
