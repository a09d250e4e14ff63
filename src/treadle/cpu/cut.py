"""Removes barriers and collectives by running every item up to a cut before any goes past it.

Control flow around a cut runs once for all the items that it spans. Where they might disagree on a
condition, it becomes a guard on the pieces inside, and the branch or loop runs while any item is
active. An item that has left the kernel is simply inactive, so it never holds up a barrier.
Whatever such control flow carries or yields lives in a slot.
"""

from __future__ import annotations

from collections.abc import Sequence

from treadle.cpu import combining, tiles
from treadle.cpu.group import (
    BARRIER,
    EXCHANGE,
    ITEM,
    MMA,
    PACK,
    REDUCE,
    SCAN,
    TILE,
    WAVE,
    Geometry,
    Slot,
)
from treadle.cpu.levels import Levels
from treadle.cpu.pieces import Guard, Pieces, Place
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import clone, fresh
from treadle.loom import folds
from treadle.loom.build import Builder
from treadle.loom.dialects import OPS
from treadle.loom.types import I1, I64


def cut(body: Block, present: Value, geometry: Geometry) -> Block:
    """A block with the same arguments and no cuts, which runs the items for which `present` is."""
    return _Cutter(body, present, geometry).output


class _Cutter:
    def __init__(self, body: Block, present: Value, geometry: Geometry) -> None:
        _count_from_zero(body, Levels(body, geometry.lanes))
        self.levels = Levels(body, geometry.lanes)
        mapping: dict[Value, Value] = {}
        self.b = Builder(fresh(body.args, mapping))
        self.pieces = pieces = Pieces(self.b, self.levels, geometry)
        self.true = self.b.constant(1, I1)
        mapping[self.true] = self.true
        ops = []
        for op in body.ops:
            if op.name in ("buffer.alloca", "wave.data") or op.name.endswith(".constant"):
                self.b.root.block.ops.append(clone(op, mapping))
            else:
                ops.append(op)
        pieces.outer.values.update(mapping)
        pieces.guards = self.always = () if folds.elements(present) else (Guard(present),)
        pieces.enter_wave = self._skip_idle_wave
        self._run(Block((), ops))
        pieces.finish()
        self.output = self.b.root.block
        self.b.close(self.b.root)

    def _run(self, block: Block) -> list[Value]:
        """Places a block's ops, and gives its terminator's operands."""
        for op in block.ops[:-1]:
            self.b.span = op.span
            if op not in self.levels.cuts:
                self.pieces.put(op)
            elif op.regions:
                {"scf.if": self._if, "scf.for": self._for, "scf.while": self._while}[op.name](op)
            else:
                self._collective(op)
        return block.ops[-1].operands

    def _any_active(self, level: int) -> tuple[Place, Value]:
        slot = self.pieces.gather(self.true, 0)
        place = self.pieces.at(level)
        return place, combining.total(self.pieces, place, slot, I1, "ori")

    def _skip_idle_wave(self) -> None:
        if self.pieces.guards != self.always:
            self.pieces.outer = self.pieces.branch(*self._any_active(WAVE))

    def _site(self, op: Op) -> Place:
        return self.pieces.at(self.levels.cuts[op])

    def _start(self, variables: Sequence[Value], inits: Sequence[Value], op: Op) -> None:
        """Gives variables slots and first values. One whose value dies here takes over its slot."""
        pieces, levels = self.pieces, self.levels
        for variable, init in zip(variables, inits, strict=True):
            dying = levels.uses[init] == 1 and levels.blocks[init] is levels.blocks[op]
            slot = pieces.slots.get(init) if dying else None
            if slot is not None and slot.level == levels[variable] == ITEM:
                pieces.slots[variable] = slot
            else:
                pieces.variable(variable)
        pieces.assign(variables, inits, levels.cuts[op])

    def _declare(self, values: Sequence[Value]) -> None:
        for value in values:
            if self.levels.uses[value]:
                self.pieces.variable(value)

    def _if(self, op: Op) -> None:
        pieces, level, condition = self.pieces, self.levels.cuts[op], op["condition"]
        self._declare(op.results)
        if self.levels[condition] <= level:
            place = self._site(op)
            arms = [pieces.region(place) for _ in op.regions]
            regions = [region for region, _ in arms]
            pieces.emit(place, "scf.if", (), regions, condition=pieces.fetch(condition, place))
            for source, (_, inner) in zip(op.regions, arms, strict=True):
                with pieces.within(inner):
                    pieces.assign(op.results, self._run(source.entry))
            return
        self._site(op)
        for source, truth in zip(op.regions, (True, False), strict=True):
            if op.results or len(source.entry.ops) > 1:
                with (
                    pieces.guarded(Guard(condition, truth)),
                    pieces.within(pieces.branch(*self._any_active(level))),
                ):
                    pieces.assign(op.results, self._run(source.entry))

    def _for(self, op: Op) -> None:
        pieces, body = self.pieces, op.regions[0].entry
        counter, *args = body.args
        self._start(args, op["inits"], op)
        place = self._site(op)
        names = ("lower_bound", "upper_bound", "step")
        bounds = {name: pieces.fetch(op[name], place) for name in names}
        region, inner = pieces.region(place, I64)
        pieces.emit(place, "scf.for", (), [region], **bounds)
        pieces.define(counter, region.entry.args[0], inner)
        with pieces.within(inner):
            pieces.assign(args, self._run(body))
        moved = []
        for result, arg in zip(op.results, args, strict=True):
            if self.levels[result] == self.levels[arg]:
                pieces.slots[result] = pieces.slots[arg]
            else:
                moved.append((result, arg))
        self._declare([result for result, _ in moved])
        pieces.assign([result for result, _ in moved], [arg for _, arg in moved], place.level)

    def _while(self, op: Op) -> None:
        pieces, level = self.pieces, self.levels.cuts[op]
        before, after = (region.entry for region in op.regions)
        self._start(before.args, op["inits"], op)
        self._declare([*after.args, *op.results])
        condition = before.ops[-1]["condition"]
        active = Value(I1)
        divergent = self.levels[condition] > level
        if divergent:
            pieces.variable(active, ITEM)
            pieces.assign([active], [self.true])
        place = self._site(op)
        (test, testing), (body, running) = pieces.region(place), pieces.region(place)
        pieces.emit(place, "scf.while", (), [test, body])
        guards = pieces.guards
        pieces.guards += (Guard(active),) * divergent
        with pieces.within(testing):
            _, *forwarded = self._run(before)
            pieces.assign([*after.args, *op.results], [*forwarded, *forwarded])
            if divergent:
                pieces.assign([active], [condition])
                pieces.at(level)
                pieces.end_with(testing, self._any_active(level)[1])
            else:
                pieces.end_with(testing, pieces.fetch(condition, pieces.at(level)))
        with pieces.within(running):
            pieces.assign(before.args, self._run(after))
        pieces.guards = guards

    def _collective(self, op: Op) -> None:
        pieces = self.pieces
        if op.kind is BARRIER:
            if op["level"] < WAVE or pieces.outer.level == WAVE:
                self._site(op)
        elif op.kind in (REDUCE, SCAN):
            combining.combine(pieces, op)
        elif op.kind is EXCHANGE:
            self._exchange(op)
        elif op.kind in (TILE, PACK):
            tiles.pack(pieces, op)
        elif op.kind is MMA:
            if pieces.guards:
                pieces.slots[op.result] = pieces.gather(op["init"], 0)
            else:
                self._start(op.results, [op["init"]], op)
            tiles.multiply(pieces, op)

    def _exchange(self, op: Op) -> None:
        b, pieces, value = self.b, self.pieces, op["value"]
        if not pieces.guards and self.levels[value] <= WAVE:
            place = pieces.nearest(self.levels[op.result])
            pieces.define(op.result, pieces.fetch(value, place), place)
            return
        slot: Slot = pieces.gather(value, 0)
        self._site(op)
        place, lanes = pieces.at(self.levels[op.result]), pieces.geometry.lanes
        with b.inside(place.scope):
            lane = b.apply("andi", pieces.fetch(op["lane"], place), lanes - 1)
            item = b.add(pieces.outer.item, lane)
        pieces.define(op.result, pieces.restore(slot, value.type, place, item), place)


def _count_from_zero(block: Block, levels: Levels) -> None:
    """Rewrites each `for` around a cut whose items may differ in bounds as a `while`, in place.

    It carries the counter's distance from its start, which the items usually do share.
    """
    for at, op in reversed(list(enumerate(block.ops))):
        if op not in levels.cuts:
            continue
        for region in op.regions:
            _count_from_zero(region.entry, levels)
        if op.name != "scf.for" or levels.of(op.operands[:3]) <= levels.cuts[op]:
            continue
        first, last, step, *inits = op.operands
        body = op.regions[0].entry
        counter, gone, ending = body.args[0], Value(I64), body.ops.pop()
        start = Op(OPS["scalar.subi"], [step, step], [I64])
        args = fresh(body.args, {})
        position = Op(OPS["scalar.addi"], [first, args[0]], [I64])
        more = Op(OPS["scalar.cmpi"], [position.result, last], [I1], {"predicate": "slt"})
        unwrapped = Op(OPS["scalar.cmpi"], [position.result, first], [I1], {"predicate": "sge"})
        both = Op(OPS["scalar.andi"], [more.result, unwrapped.result], [I1])
        condition = Op(OPS["scf.condition"], [both.result, *args])
        test = Block(args, [position, more, unwrapped, both, condition])
        counter.op = Op(OPS["scalar.addi"], [first, gone])
        counter.op.results = [counter]
        further = Op(OPS["scalar.addi"], [gone, step], [I64])
        ending.operands.insert(0, further.result)
        body.args[0], body.ops = gone, [counter.op, *body.ops, further, ending]
        loop = Op(OPS["scf.while"], [start.result, *inits], [I64], {}, [Region(test), Region(body)])
        loop.results += op.results
        for result in op.results:
            result.op = loop
        block.ops[at : at + 1] = [start, loop]
