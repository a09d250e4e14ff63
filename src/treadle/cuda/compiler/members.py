"""The member masks of a warp's collectives.

Loom's active lanes are those that the control flow brings to an op together. NVIDIA's threads
run apart as they please, and `activemask` shows only who happens to be there. So the set is
computed: wherever lanes may part on the way to a collective, all of them vote first. A mask
therefore names exactly the lanes that will execute its instruction, and those that have exited.
"""

from __future__ import annotations

from collections.abc import Callable

from treadle.gpu.ops import INTRINSIC, ITEM
from treadle.ir.core import Block, Op, Value
from treadle.ir.table import OpKind
from treadle.loom.build import Builder
from treadle.loom.types import I32

MEMBERS = OpKind("gpu.members", [], effect="read", doc="A bit for each active lane.")


def resolve_members(body: Block, warp: Value, level: Callable[..., int]) -> None:
    """Replaces each `MEMBERS`, in place. `warp` has the lanes that exist."""
    _Resolver(level).block(body, warp)


class _Resolver:
    def __init__(self, level: Callable[..., int]) -> None:
        self.level = level
        self.masks: dict[Value, Value] = {}

    def block(self, block: Block, mask: Value) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            op.operands = [self.masks.get(value, value) for value in op.operands]
            if op.kind is MEMBERS:
                self.masks[op.result] = mask
                continue
            b = Builder()
            if self._parts(op) and any(inner.kind is MEMBERS for inner in op.walk()):
                {"scf.if": self._if, "scf.for": self._for, "scf.while": self._while}[op.name](
                    b, op, mask
                )
            else:
                for region in op.regions:
                    self.block(region.entry, mask)
            block.ops += [*b.root.block.ops, op]

    def _parts(self, op: Op) -> bool:
        """Whether the lanes may go different ways in the op."""
        if op.name == "scf.while":
            return self.level(op.regions[0].entry.ops[-1].operands[0]) == ITEM
        return bool(op.regions) and self.level(*op.operands[:3]) == ITEM

    def _if(self, b: Builder, op: Op, mask: Value) -> None:
        taken = _vote(b, mask, op.operands[0])
        self.block(op.regions[0].entry, taken)
        self.block(op.regions[1].entry, b.apply("xori", mask, taken))

    def _for(self, b: Builder, op: Op, mask: Value) -> None:
        """Each trip ends with a vote on the next."""
        (first, last, step, *_), body = op.operands, op.regions[0].entry
        op.operands.append(_vote(b, mask, b.compare("slt", first, last)))
        op.results.append(Value(I32, op=op))
        present = self._carrying(body)
        end = Builder()
        again = end.compare("ugt", end.sub(last, body.args[0]), step)
        _hand_on(body, end, _vote(end, present, again))

    def _while(self, b: Builder, op: Op, mask: Value) -> None:
        test, body = (region.entry for region in op.regions)
        op.operands.append(mask)
        op.results.append(Value(I32, op=op))
        present, end = self._carrying(test), Builder()
        _hand_on(test, end, _vote(end, present, test.ops[-1].operands[0]))
        _hand_on(body, Builder(), self._carrying(body))

    def _carrying(self, block: Block) -> Value:
        """Gives the block its mask as a last argument."""
        block.args = [*block.args, mask := Value(I32)]
        self.block(block, mask)
        return mask


def _vote(b: Builder, mask: Value, condition: Value) -> Value:
    return b.emit(
        INTRINSIC, [I32], arguments=[mask, condition], name="nvvm.vote.ballot.sync"
    ).result


def _hand_on(block: Block, b: Builder, mask: Value) -> None:
    block.ops[-1:-1] = b.root.block.ops
    block.ops[-1].operands.append(mask)
