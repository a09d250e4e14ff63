"""Which values of item form are the same across a workgroup or a wave, and where the cuts are.

"The same" speaks of the items that are active together. A load from one address counts as the
same, since a kernel in which it was not would have a data race.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from treadle.cpu.group import CUTS, EXCHANGE, GROUP, ITEM, ITEM_ID, PACK, REDUCE, TILE, WAVE
from treadle.ir.core import Block, Op, Value
from treadle.loom import folds
from treadle.loom.lowering.items import ATOMIC


class Levels:
    """`levels[value]` is its level. `cuts` has the widest cut in each op that holds one."""

    def __init__(self, body: Block, lanes: int) -> None:
        self.lanes = lanes
        self.cuts: dict[Op, int] = {}
        self.uses: Counter[Value] = Counter()
        self.blocks: dict[Value | Op, Block] = {}
        self.has_waves = False
        self._levels: dict[Value, int] = {}
        self._counting: set[Value] = set()  # A multiple of `lanes` for the wave, plus the lane.
        self._survey(body)
        self._changed = True
        while self._changed:
            self._changed = False
            self._visit(body)

    def __getitem__(self, value: Value) -> int:
        return self._levels.get(value, GROUP)

    def of(self, values: Sequence[Value]) -> int:
        return max(map(self.__getitem__, values), default=GROUP)

    def _survey(self, block: Block) -> int:
        self.blocks.update(dict.fromkeys(block.args, block))
        widest = ITEM
        for op in block.ops:
            self.uses.update(op.uses())
            self.blocks.update(dict.fromkeys([op, *op.results], block))
            level = min((self._survey(region.entry) for region in op.regions), default=ITEM)
            if op.kind in CUTS:
                level = op["level"]
                self.has_waves |= level == WAVE
            elif _polls(op):
                level = GROUP
            if level < ITEM:
                self.cuts[op] = level
            widest = min(widest, level)
        return widest

    def _raise(self, values: Sequence[Value], level: int, *sources: Sequence[Value]) -> None:
        for at, value in enumerate(values):
            found = max([level, *(self[source[at]] for source in sources)])
            found = ITEM if found == WAVE and not self.has_waves else found
            if found > self[value]:
                self._levels[value] = found
                self._changed = True

    def _visit(self, block: Block) -> list[Value]:
        """Goes over a block once, and gives its terminator's operands."""
        for op in block.ops[:-1]:
            blocks = [region.entry for region in op.regions]
            if op.name == "scf.if":
                self._raise(op.results, self[op["condition"]], *map(self._visit, blocks))
            elif op.name == "scf.for":
                counter, *args = blocks[0].args
                self._raise([counter], self.of([op["lower_bound"], op["step"]]))
                self._raise(args, GROUP, op["inits"])
                self._raise(args, GROUP, self._visit(blocks[0]))
                self._raise(op.results, self.of(op.operands[:3]), args)
            elif op.name == "scf.while":
                self._raise(blocks[0].args, GROUP, op["inits"])
                condition, *forwarded = self._visit(blocks[0])
                self._raise(blocks[1].args, GROUP, forwarded)
                self._raise(blocks[0].args, GROUP, self._visit(blocks[1]))
                self._raise(op.results, self[condition], forwarded)
            else:
                self._raise(op.results, self._level(op))
        return block.ops[-1].operands

    def _level(self, op: Op) -> int:
        if op.kind is ITEM_ID:
            self._counting.add(op.result)
        if op.kind in (TILE, PACK) or (op.kind is REDUCE and not op.get("cluster")):
            level: int = op["level"]
            return level
        if op.kind is EXCHANGE:
            return max(WAVE, self[op["lane"]])
        if op.kind in CUTS or op.kind in (ITEM_ID, ATOMIC):
            return ITEM
        function = op.kind.lanewise
        if function and len(op.operands) == 2:
            x, y = op.operands
            if function == "addi" and y in self._counting:
                x, y = y, x
            if x in self._counting and self[y] <= WAVE:
                step = 1 << (folds.elements(y) or (0,))[0] % 64 if function == "shrui" else 0
                whole = step >= self.lanes if step else self._whole_waves(y)
                if whole and (function == "addi" or (function == "remui" and folds.elements(y))):
                    self._counting.add(op.result)
                elif whole and function in ("divui", "shrui"):
                    return WAVE if folds.elements(y) else ITEM
                elif whole and op.get("predicate", "")[1:] in ("lt", "ge"):
                    return WAVE
            elif op.result in self._counting:  # An operand's level rose in a later round.
                self._counting.remove(op.result)
                self._changed = True
        return self.of(op.uses())

    def _whole_waves(self, value: Value, depth: int = 8) -> bool:
        """Whether a value is a multiple of the number of lanes."""
        if constant := folds.elements(value):
            return bool(constant[0] % self.lanes == 0)
        op = value.op
        if op is None or depth == 0 or op.kind.lanewise not in ("addi", "muli"):
            return False
        found = [self._whole_waves(operand, depth - 1) for operand in op.operands]
        return all(found) if op.kind.lanewise == "addi" else any(found)


def _polls(op: Op) -> bool:
    """Whether this is a loop that may wait for another item, so that all must take turns in it."""
    return op.name == "scf.while" and any(
        inner.kind is ATOMIC and inner["kind"] == "load" for inner in op.walk()
    )
