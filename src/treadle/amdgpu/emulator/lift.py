"""A kernel's blocks as one function, `wave(state, place)`, which gives the wave's next place.

It returns when the wave ends, waits at a barrier, or has used up its fuel in a loop.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from treadle.amdgpu.emulator import tracing
from treadle.amdgpu.emulator.flow import BARRIERS, ENDS, INDIRECT, BasicBlock, Step
from treadle.amdgpu.emulator.instructions import handler_of
from treadle.amdgpu.emulator.layout import ENDED, IMAGE, REGION_BITS, Fault, Wave
from treadle.amdgpu.emulator.numbers import Number
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.unit import Refused, Unit
from treadle.amdgpu.isa.instruction import EXEC, SCC, VCC
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import remove_dead_code
from treadle.loom.build import Builder, Scope
from treadle.loom.dialects import OPS
from treadle.loom.types import BUFFER, I64

# The register that a conditional branch tests, and whether it is taken if that is zero.
_CONDITIONS = {
    "scc0": (SCC, True),
    "scc1": (SCC, False),
    "vccz": (VCC, True),
    "vccnz": (VCC, False),
    "execz": (EXEC, True),
    "execnz": (EXEC, False),
}


def loop_heads(blocks: Sequence[BasicBlock]) -> set[BasicBlock]:
    """At least one block of every cycle."""
    order = {block: at for at, block in enumerate(blocks)}
    return {to for block in blocks for to in block.successors if order[to] <= order[block]}


def lift(unit: Unit, blocks: Sequence[BasicBlock], traced: bool) -> Op:
    return _Lifter(unit, blocks, traced).function()


class _Lifter:
    def __init__(self, unit: Unit, blocks: Sequence[BasicBlock], traced: bool) -> None:
        self.unit, self.blocks, self.traced = unit, blocks, traced
        self.b = Builder([Value(BUFFER), Value(I64)])
        self.state, self.place = self.b.root.block.args
        self.scopes = [self.b.root]
        self.starts = {block.address: self._new_scope() for block in blocks}

    def function(self) -> Op:
        b, heads = self.b, loop_heads(self.blocks)
        waits = [block for block in self.blocks if block.steps[-1].instruction.name in BARRIERS]
        resumed = {*heads, *(block.successors[0] for block in waits)}
        self._switch(self.place, {x.address: x for x in self.blocks[1:] if x in resumed})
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

    def _new_scope(self, parent: Scope | None = None) -> Scope:
        self.scopes.append(Scope(parent or self.b.root))
        return self.scopes[-1]

    def _leave_if(self, condition: Value, target: Block) -> None:
        """The builder goes on in a new block."""
        onward = self._new_scope()
        self.b.emit("cfg.cond_br", condition=condition, true_dest=target, false_dest=onward.block)
        self.b.scope = onward

    def _switch(self, value: Value, targets: Mapping[int, BasicBlock]) -> None:
        for key, block in targets.items():
            self._leave_if(self.b.compare("eq", value, key), self.starts[block.address].block)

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
        r, last = Registers(self.unit, self.b, self.state, block.steps[0]), block.steps[-1]
        following = [(step.active, step.idle) for step in block.steps[1:]]
        target = None
        for step, live in zip(block.steps, [*following, (block.active, block.idle)], strict=True):
            r.begin(step, live)
            if self.traced:
                tracing.before(r)
            if step is last and step.instruction.name in INDIRECT:
                r.close()
                target = r.wide(step.instruction.operands[-1])
            if not self._step(r, step):
                return self._return(ENDED)
            if self.traced:
                tracing.after(r)
        # A branch reads its register before the step, and needs it no longer.
        r.close((block.active | last.active * (last.target is not None), block.idle))
        r.flush(block.active)
        return self._finish(r, block, target)

    def _step(self, r: Registers, step: Step) -> bool:
        try:
            handler = handler_of(step.instruction.name)
            if handler is None:
                raise Refused("the emulator has no semantics for this opcode")
            handler(r, step.instruction)
        except Refused as refusal:
            self.b.scope = r.block
            lane = r.exec.eq(0).pick(-1, r.exec.apply("cttzi")).value
            reason = str(refusal)
            self.unit.fail(self.b, self.state, Fault.REFUSED, step.address, lane, reason=reason)
            return False
        return True

    def _finish(self, r: Registers, block: BasicBlock, target: Number | None) -> None:
        b, last = self.b, block.steps[-1]
        name = last.instruction.name
        if name in ENDS or name in BARRIERS:
            return self._return(ENDED if name in ENDS else last.following + 1)
        if target is not None:
            start = IMAGE << REGION_BITS
            self._switch(target.value, {start + to.address: to for to in block.successors})
            self.unit.fail(b, self.state, Fault.JUMP, last.address, detail=target.value)
            return self._return(ENDED)
        # With no debugger attached, the branches that ask for one are never taken.
        if condition := _CONDITIONS.get(name.removeprefix("s_cbranch_")):
            number, if_zero = condition
            value = r.scalar(SCC) if number == SCC else r.wide(r.mask_register(number))
            taken = value.eq(0) if if_zero else value.ne(0)
            self._leave_if(taken.value, self.starts[block.successors[1].address].block)
        b.emit("cfg.br", dest=self.starts[block.successors[0].address].block)
        return None
