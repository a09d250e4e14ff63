"""Puts a barrier between two accesses of one instance that may meet, one of them a write."""

from __future__ import annotations

from math import prod

from treadle.intent.gpu import ops as gpu
from treadle.ir.core import Block, Op

_COMMUTING = ("add", "max", "min", "and", "ori", "xor")


class _Pending:
    """Follows the accesses that no barrier has come after yet."""

    def __init__(self, program: Op) -> None:
        body, count = gpu.body_of(program), len(program["dimensions"])
        views = body.args[count:]
        self.overlaps = {frozenset((views[i], views[j])) for i, j, _ in program["overlaps"]}
        self.buffers = {buffer.view for buffer in gpu.buffers_of(program)}
        self.threads = program["warps"] * 64

    def block(self, block: Block, pending: frozenset[Op]) -> frozenset[Op]:
        ops = []
        for op in block.ops:
            if op.kind in gpu.ACCESSES:
                if any(self.meet(earlier, op) for earlier in pending):
                    ops.append(Op(gpu.BARRIER, span=op.span))
                    pending = frozenset()
                pending |= {op}
            elif op.kind is gpu.BARRIER:
                pending = frozenset()
            elif op.name == "scf.if":
                arms = [self.block(region.entry, pending) for region in op.regions]
                pending = arms[0] | arms[1]
            elif op.name in ("scf.for", "scf.while"):
                inner = [each for each in op.walk() if each.kind in gpu.ACCESSES]
                if any(self.meet(earlier, later) for earlier in pending for later in inner):
                    ops.append(Op(gpu.BARRIER, span=op.span))
                    pending = frozenset()
                pending |= self.loop(op)
            ops.append(op)
        block.ops = ops
        return pending

    def loop(self, op: Op) -> frozenset[Op]:
        """A first trip, and then one that follows another."""
        left: frozenset[Op] = frozenset()
        pending = left
        for _ in range(2):
            for region in op.regions:
                pending = self.block(region.entry, pending)
                left |= pending
            pending = frozenset(_stale(each) for each in pending if not self.is_apart(each, op))
        return left

    def is_apart(self, access: Op, loop: Op) -> bool:
        """Whether later trips of a loop keep away from what an access has touched."""
        if loop.get("independent") and gpu.view_of(access) not in self.buffers:
            return not _is_ordering(access)
        counter = loop.regions[0].entry.args[0] if loop.name == "scf.for" else None
        own = {at for at, x in enumerate(access["coordinates"] or ()) if x is counter}
        for other in loop.walk():
            if other.kind in gpu.ACCESSES and self.meet(_stale(access), other):
                alike = other["view"] is access["view"] and other.kind is not gpu.ATOMIC
                if not alike or not any(other["coordinates"][at] is counter for at in own):
                    return False
        return True

    def meet(self, earlier: Op, later: Op) -> bool:
        a, b = gpu.view_of(earlier), gpu.view_of(later)
        if _is_ordering(earlier) or _is_ordering(later):
            return True  # It orders all of the instance's accesses, not just one thread's.
        if earlier.kind is later.kind is gpu.LOAD:
            return False
        if a is not b and frozenset((a, b)) not in self.overlaps:
            return False
        if earlier.kind is later.kind is gpu.ATOMIC and earlier["kind"] == later["kind"]:
            return not later["kind"].startswith(_COMMUTING)
        return not self.is_update(earlier, later)

    def is_update(self, load: Op, store: Op) -> bool:
        """Whether each element is stored by the one thread that has loaded it, and after that."""
        if (load.kind, store.kind) != (gpu.LOAD, gpu.STORE) or load["view"] is not store["view"]:
            return False
        if load["coordinates"] != store["coordinates"] or "origin" not in load.attrs:
            return False
        pending, seen = [store["value"]], set()
        while pending:
            value = pending.pop()
            if value.op and value not in seen and value.op.kind.lanewise:
                pending += value.op.operands
            seen.add(value)
        return load.result in seen and prod(gpu.shape_of(load.result)) >= self.threads


def _is_ordering(access: Op) -> bool:
    return bool(access.get("ordering", "relaxed") != "relaxed")


def _stale(access: Op) -> Op:
    """The same access in an earlier trip, when its coordinates were others."""
    return Op(access.kind, access.operands, (), access.attrs | {"coordinates": None})


def add_barriers(program: Op) -> None:
    _Pending(program).block(gpu.body_of(program), frozenset())
