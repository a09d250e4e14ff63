"""Machine code to the `sass` dialect: ops from words, blocks from branches, then SSA."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from treadle.ir.core import Block, Op
from treadle.sass.dialect.conventions import is_direct_call
from treadle.sass.dialect.function import LEPC, Function, terminator
from treadle.sass.dialect.shapes import CONTROLS, JUMPS, WITHOUT_CONTROL
from treadle.sass.dialect.ssa import construct
from treadle.sass.isa import Immediate, words
from treadle.sass.isa.instruction import CONTROL_SHIFT, WORD
from treadle.support.errors import Error

if TYPE_CHECKING:
    from treadle.sass.containers import Kernel


def lift(kernel: Kernel) -> Function:
    function = Function(
        kernel.name, kernel.chip, kernel.registers or None, kernel.parameter_range, kernel.is_entry
    )
    function.shared, function.stack = kernel.shared_size, kernel.stack_size or kernel.frame_size
    function.lifted_from = fingerprint(kernel.code)
    symbols = {subroutine.offset: subroutine.name for subroutine in kernel.subroutines}
    relocations = {
        each.offset - each.offset % WORD: each.symbol.name for each in kernel.relocations
    }
    _Lifter(function, kernel.code, symbols, kernel.branch_targets, relocations).run()
    return function


def fingerprint(code: bytes) -> str:
    return f"{zlib.crc32(code):08x}"


def lift_code(code: bytes, arch: str, name: str = "kernel") -> Function:
    """Bare code. Nothing says where its indirect branches go."""
    function = Function(name, arch)
    if len(code) % WORD:
        raise Error(f"error: {name} has {len(code)} bytes, but an instruction has {WORD}")
    _Lifter(function, code, {}, {}, {}).run()
    return function


class _Lifter:
    def __init__(
        self,
        function: Function,
        code: bytes,
        symbols: Mapping[int, str],
        tables: Mapping[int, Sequence[int]],
        relocations: Mapping[int, str],
    ) -> None:
        self.function = function
        self.size = len(code)
        self.ops = _ops(function, words(code))
        self.special = [op for op in self.ops if op.trivia.flow]
        self.symbols = {at: name for at, name in symbols.items() if at and self._holds(at)}
        self.tables = {at: to for at, to in tables.items() if all(map(self._holds, to))}
        self.blocks: dict[int, Block] = {}
        for at, symbol in relocations.items():
            if self._holds(at):
                self.ops[at // WORD].attrs["relocation"] = symbol

    def _holds(self, at: int) -> bool:
        return 0 <= at < self.size and not at % WORD

    def _target(self, op: Op) -> int | None:
        """The offset that an op names, if that is an instruction of this function."""
        distance = op.trivia.distance
        if distance is None or "relocation" in op.attrs:
            return None
        at: int = op.attrs["at"] + distance
        return at if self._holds(at) else None

    def run(self) -> None:
        function, starts = self.function, {0, *self.symbols}
        for op in self.special:
            if (target := self._target(op)) is not None:
                starts.add(target)
            if op.trivia.flow in JUMPS:
                starts.add(op.attrs["at"] + WORD)
                if op.trivia.flow == "indirect":
                    starts.update(self.tables.get(op.attrs["at"], ()))
        offsets = sorted(starts - {self.size}) or [0]
        ends = [*offsets[1:], self.size]
        for start, end in zip(offsets, ends, strict=True):
            self.blocks[start] = block = Block((), self.ops[start // WORD : end // WORD])
            function.origins[block] = start
        function.blocks.extend(self.blocks.values())
        function.subroutines = {self.blocks[at]: name for at, name in sorted(self.symbols.items())}
        returns = any(op.trivia.flow == "return" for op in self.special)
        for op in self.special:
            if op.trivia.flow != "branch" and (target := self._target(op)) is not None:
                op.attrs["target"] = self.blocks[target]
        for block, end in zip(function.blocks, ends, strict=True):
            if block.ops and block.ops[-1].trivia.flow == "call":
                self._link_call(block, self.blocks.get(end), returns)
        for block, end in zip(function.blocks, ends, strict=True):
            block.ops.append(self._terminator(block, self.blocks.get(end)))
        construct(function)

    def _link_call(self, block: Block, following: Block | None, returns: bool) -> None:
        """Finds the MOV that holds a call's return address, and tells calls from mere jumps."""
        call = block.ops[-1]
        holders = _moves_of(block.ops, call["at"] + WORD)
        if is_direct_call(call) and call["target"] not in self.function.subroutines:
            if not returns or (not holders and call.trivia.is_conditional):
                del call.attrs["target"]
                return
            self.function.subroutines[call["target"]] = ""
        if len(holders) != 1 or not following:
            return
        if "REL" not in call["instruction"].modifiers:
            # Before sm_90 the address is LEPC's result, less LEPC's offset, plus the return's.
            counters = [op for op in block.ops if is_bare_lepc(op)]
            own = _moves_of(block.ops, counters[0]["at"]) if len(counters) == 1 else []
            if len(own) != 1:
                return
            own[0].attrs["target"] = LEPC
        holders[0].attrs["target"] = following

    def _terminator(self, block: Block, following: Block | None) -> Op:
        last = block.ops[-1] if block.ops else None
        flow = last.trivia.flow if last else ""
        if last and flow in JUMPS:
            target = self._target(last)
            jumps = flow == "branch" or (flow == "call" and "target" not in last.attrs)
            taken = self.blocks[target] if jumps and target is not None else None
            if taken or flow != "call":
                table = self.tables.get(last["at"], ()) if flow == "indirect" else ()
                cases = [self.blocks[at] for at in dict.fromkeys(table)]
                return terminator(taken, following if last.trivia.is_conditional else None, cases)
        # Only a trap, or a call that never returns, is followed by a subroutine.
        stops = last and (flow == "call" or (not flow and last["instruction"].mnemonic == "BPT"))
        return terminator(
            None, None if stops and following in self.function.subroutines else following
        )


def _ops(function: Function, code: list[int]) -> list[Op]:
    """Ops without values. Filling their slots here is quicker than the constructor."""
    shapes, new, at = function.shapes, object.__new__, 0
    ops = []
    found = map(shapes.__getitem__, map(WITHOUT_CONTROL.__and__, code))
    controls = map(CONTROLS.__getitem__, map(CONTROL_SHIFT.__rrshift__, code))
    for shape, control in zip(found, controls, strict=True):
        op = new(Op)
        op.trivia, op.kind = shape, shape.kind
        op.regions, op.span = (), None
        op.attrs = {"instruction": shape.instruction, "control": control, "at": at}
        ops.append(op)
        at += WORD
    return ops


def is_bare_lepc(op: Op) -> bool:
    instruction = op.attrs["instruction"]
    return bool(instruction and instruction.mnemonic == "LEPC" and op.trivia.distance is None)


def _moves_of(ops: list[Op], number: int) -> list[Op]:
    return [
        op
        for op in ops
        if (instruction := op.attrs["instruction"])
        and instruction.mnemonic == "MOV"
        and instruction.operands[1:] == (Immediate(number),)
        and "relocation" not in op.attrs
    ]
