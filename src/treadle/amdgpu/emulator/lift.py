"""A kernel's blocks as one function, `wave(state, place)`, which gives the wave's next place.

It returns when the wave ends, waits at a barrier, or has used up its fuel in a loop.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from treadle.amdgpu.emulator import tracing
from treadle.amdgpu.emulator.facts import effects_of
from treadle.amdgpu.emulator.flow import BARRIERS, ENDS, INDIRECT, BasicBlock, Step, address_of
from treadle.amdgpu.emulator.instructions import handler_of
from treadle.amdgpu.emulator.layout import ENDED, IMAGE, REGION_BITS, VGPR, Fault, Wave
from treadle.amdgpu.emulator.leaders import Held, Leaders
from treadle.amdgpu.emulator.numbers import Number
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.shapes import Shaping
from treadle.amdgpu.emulator.unit import Refused, Unit
from treadle.amdgpu.isa.instruction import EXEC, SCC, VCC
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import remove_dead_code
from treadle.loom.build import Builder, Scope
from treadle.loom.dialects import OPS
from treadle.loom.types import BUFFER, I64

_SHORT = 64  # A loop or a kernel of at most this many instructions is hot.
# The register that a conditional branch tests, and whether it is taken if that is zero.
_CONDITIONS = {
    "scc0": (SCC, True),
    "scc1": (SCC, False),
    "vccz": (VCC, True),
    "vccnz": (VCC, False),
    "execz": (EXEC, True),
    "execnz": (EXEC, False),
}


def _loop_heads(blocks: Sequence[BasicBlock]) -> set[BasicBlock]:
    """At least one block of every cycle."""
    order = {block: at for at, block in enumerate(blocks)}
    return {to for block in blocks for to in block.successors if order[to] <= order[block]}


def may_return_early(blocks: Sequence[BasicBlock]) -> bool:
    return bool(_loop_heads(blocks)) or any(
        x.steps[-1].instruction.name in BARRIERS for x in blocks
    )


def lift(unit: Unit, blocks: Sequence[BasicBlock], shaping: Shaping, traced: bool) -> Op:
    return _Lifter(unit, blocks, shaping, traced).function()


class _Lifter:
    def __init__(
        self, unit: Unit, blocks: Sequence[BasicBlock], shaping: Shaping, traced: bool
    ) -> None:
        self.unit, self.blocks, self.shaping, self.traced = unit, blocks, shaping, traced
        self.b = Builder([Value(BUFFER), Value(I64)])
        self.state, self.place = self.b.root.block.args
        self.is_short = sum(len(block.steps) for block in blocks) <= _SHORT
        self.scopes = [self.b.root]
        self.starts = {block.address: self._new_scope() for block in blocks}

    def function(self) -> Op:
        b, heads = self.b, _loop_heads(self.blocks)
        waits = [block for block in self.blocks if block.steps[-1].instruction.name in BARRIERS]
        resumed = {*heads, *(block.successors[0] for block in waits)}
        places = [block.address for block in self.blocks[1:] if block in resumed]
        self._switch(self.place, {place: self.starts[place].block for place in places})
        b.emit("cfg.br", dest=self.starts[self.blocks[0].address].block)
        for block in self.blocks:
            b.scope = self.starts[block.address]
            self._spend(block, block in heads)
            self._block(block)
        live: set[Value] = set()
        for scope in reversed(self.scopes):
            remove_dead_code(scope.block, live)
        region = Region(*(scope.block for scope in self.scopes))
        attrs = {"symbol": "wave", "result_types": (I64,), "inline_policy": "noinline"}
        return OPS["func.def"].create((), [region], None, **attrs)

    def _new_scope(self) -> Scope:
        self.scopes.append(Scope(self.b.root))
        return self.scopes[-1]

    def _leave_if(self, condition: Value, target: Block) -> None:
        """The builder goes on in a new block."""
        onward = self._new_scope()
        self.b.emit("cfg.cond_br", condition=condition, true_dest=target, false_dest=onward.block)
        self.b.scope = onward

    def _switch(self, value: Value, targets: Mapping[int, Block]) -> None:
        for key, block in targets.items():
            self._leave_if(self.b.compare("eq", value, key), block)

    def _return(self, place: int) -> None:
        self.b.emit("func.return", operands=[self.b.constant(place)])

    def _spend(self, block: BasicBlock, may_pause: bool) -> None:
        b = self.b
        fuel = b.load(I64, self.state, Wave.FUEL)
        if may_pause:
            with b.inside(pause := self._new_scope()):
                self._return(block.address)
            self._leave_if(b.compare("sle", fuel, 0), pause.block)
        b.store(b.sub(fuel, len(block.steps)), self.state, Wave.FUEL)

    def _block(self, block: BasicBlock) -> None:
        is_hot = self.is_short or (block in block.successors and len(block.steps) <= _SHORT)
        r = Registers(self.unit, self.b, self.state, block.steps[0], is_hot and not self.traced)
        last = block.steps[-1]
        leaders = Leaders(r, self.shaping.entering[block])
        following = [(step.active, step.idle) for step in block.steps[1:]]
        target = None
        for step, live in zip(block.steps, [*following, (block.active, block.idle)], strict=True):
            r.begin(step, live)
            if self.traced:
                tracing.before(r)
            if step is last and step.instruction.name in INDIRECT:
                r.close()
                target = r.wide(step.instruction.operands[-1])
            try:
                self._step(r, leaders, step)
            except Refused as refusal:
                return self._refuse(r, str(refusal))
            if self.traced:
                tracing.after(r)
        # A branch's register is live before the step, but need not be after it.
        r.close((block.active | last.active * (last.target is not None), block.idle))
        r.flush(block.active)
        return self._finish(r, leaders, block, target)

    def _step(self, r: Registers, leaders: Leaders, step: Step) -> None:
        """Leaders take the operations that have a plan, and the handler takes what is left."""
        instruction, effects, results = step.instruction, step.effects, dict[int, Held]()
        parts = list(instruction.halves or [instruction])
        for plan in self.shaping.plans.get(step, ()):
            results |= leaders.evaluate(plan)
            if step not in self.shaping.carried:
                parts.remove(plan.part)
        if parts:
            r.shaped_transfer = None
            if shape := self.shaping.accesses.get(step):
                r.shaped_transfer = partial(leaders.transfer, shape)
                others = tuple(o for o in instruction.operands if o is not address_of(instruction))
                effects = effects_of(instruction._replace(operands=others))
            elif results and instruction.halves:
                instruction = instruction._replace(halves=tuple(parts))
                effects = effects_of(instruction)
            leaders.expand((effects.reads | effects.writes & r.following[1]) >> VGPR)
            handler = handler_of(instruction.name)
            if handler is None:
                raise Refused("the emulator has no semantics for this opcode")
            handler(r, instruction)
        leaders.commit(-1 if "movrel" in instruction.name else step.effects.writes >> VGPR, results)

    def _refuse(self, r: Registers, reason: str) -> None:
        self.b.scope = r.block
        lane = r.exec.eq(0).pick(-1, r.exec.apply("cttzi")).value
        self.unit.fail(self.b, self.state, Fault.REFUSED, r.step.address, lane, reason=reason)
        self._return(ENDED)

    def _finish(
        self, r: Registers, leaders: Leaders, block: BasicBlock, target: Number | None
    ) -> None:
        b, last = self.b, block.steps[-1]
        name = last.instruction.name
        if name in ENDS:
            return self._return(ENDED)
        # With no debugger attached, the branches that ask for one are never taken.
        condition, taken = _CONDITIONS.get(name.removeprefix("s_cbranch_")), None
        if condition:
            number, if_zero = condition
            value = r.scalar(SCC) if number == SCC else r.wide(r.mask_register(number))
            taken = value.eq(0) if if_zero else value.ne(0)
        edges = {}
        for to in block.successors:
            with b.inside(edge := self._new_scope()):
                r.block, edges[to] = edge, edge.block
                leaders.leave(self.shaping.entering[to], to.steps[0].active | to.steps[0].idle)
                if name in BARRIERS:
                    self._return(to.address + 1)
                else:
                    b.emit("cfg.br", dest=self.starts[to.address].block)
        if target is not None:
            start = IMAGE << REGION_BITS
            self._switch(target.value, {start + to.address: edge for to, edge in edges.items()})
            self.unit.fail(b, self.state, Fault.JUMP, last.address, detail=target.value)
            return self._return(ENDED)
        if taken is not None:
            self._leave_if(taken.value, edges[block.successors[1]])
        b.emit("cfg.br", dest=edges[block.successors[0]])
        return None
