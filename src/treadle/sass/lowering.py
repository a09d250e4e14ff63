"""The `sass` dialect to machine code. Blocks are laid out in order, and addresses follow them."""

from __future__ import annotations

from bisect import bisect_left

from treadle.ir.core import Block, Op
from treadle.sass.dialect.consistency import refusal
from treadle.sass.dialect.conventions import is_direct_call
from treadle.sass.dialect.editing import settle
from treadle.sass.dialect.function import LEPC, Function, last_instruction
from treadle.sass.isa import Control, EncodingError, Immediate, Operand, Target
from treadle.sass.isa.instruction import WORD
from treadle.sass.lifting import is_bare_lepc
from treadle.support.lazy import lazy


class Lowered:
    """A function's code. `addresses` has each op's offset in it, and `starts` each block's.

    `moved` maps the old offset of each instruction that is left to its new one. That suits a list
    of instructions, such as the exits. For somewhere that control goes to, ask `place`.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.code = b""
        self.addresses: dict[Op, int] = {}
        self.starts: dict[Block, int] = {}
        at = 0
        for block in function.blocks:
            self.starts[block] = at
            for op in block.ops[:-1]:
                self.addresses[op] = at
                at += WORD
        self.size = at
        self.moved = {op.attrs["at"]: at for op, at in self.addresses.items() if "at" in op.attrs}
        self.is_in_place = all(old == new for old, new in self.moved.items())

    def place(self, old: int) -> int:
        """Where a symbol, a jump table or a return address that pointed at `old` must point now.

        That is before any op that was put at the start of its block, and after any removed.
        """
        olds = self._olds
        at = bisect_left(olds, old)
        return self._places[olds[at]] if at < len(olds) else self.size

    @lazy
    def _places(self) -> dict[int, int]:
        places = dict(self.moved)
        for block in reversed(self.function.blocks):
            origins = [op.attrs["at"] for op in block.ops[:-1] if "at" in op.attrs]
            if origins:
                places[min(origins)] = self.starts[block]
        for block in reversed(self.function.blocks):
            last = last_instruction(block)
            if last and last.trivia.flow == "call" and "at" in last.attrs:
                places[last["at"] + WORD] = self.addresses[last] + WORD
            if block in self.function.origins:
                places[self.function.origins[block]] = self.starts[block]
        return places

    @lazy
    def _olds(self) -> list[int]:
        return sorted(self._places)


def lower(function: Function, settled: bool = False) -> Lowered:
    """`settled` promises that nothing was edited since lifting, reading or `settle`."""
    if not settled:
        settle(function)
    lowered = Lowered(function)
    bits: dict[Control, int] = {}
    code = []
    for block in function.blocks:
        taken = block.ops[-1].attrs.get("taken")
        last = last_instruction(block)
        for op in block.ops[:-1]:
            attrs = op.attrs
            word, control = op.trivia.word, attrs["control"]
            target = taken if taken and op is last else attrs.get("target")
            if target:
                word = _aimed(lowered, op, block, target)
            elif not lowered.is_in_place and (reason := _why_fixed(op)):
                raise refusal(function, op, f"code cannot move, since {reason}")
            word |= bits.get(control) or bits.setdefault(control, control.bits)
            code.append(word.to_bytes(WORD, "little"))
        if last and not lowered.is_in_place and (reason := _why_fixed_at_end(block, last)):
            raise refusal(function, last, f"code cannot move, since {reason}")
    lowered.code = b"".join(code)
    return lowered


def why_fixed(function: Function) -> str | None:
    """Why `lower` would refuse to move this function's code, if it would."""
    for block in function.blocks:
        last = last_instruction(block)
        for op in block.ops[:-1]:
            aimed = "target" in op.attrs or (op is last and "taken" in block.ops[-1].attrs)
            if not aimed and (reason := _why_fixed(op)):
                return reason
        if last and (reason := _why_fixed_at_end(block, last)):
            return reason
    return None


def _aimed(lowered: Lowered, op: Op, block: Block, target: Block | str) -> int:
    """The op's word, with the address of its target."""
    function, shape = lowered.function, op.trivia
    if isinstance(target, Block):
        address = lowered.starts[target]
    else:
        counters = [other for other in block.ops[:-1] if is_bare_lepc(other)]
        if len(counters) != 1:
            raise refusal(function, op, f"its block must have one {LEPC}")
        address = lowered.addresses[counters[0]]
    operands: tuple[Operand, ...] = shape.instruction.operands if shape.instruction else ()
    operand: Operand
    if shape.distance is not None:
        distance = address - lowered.addresses[op]
        operand = Immediate(distance - WORD) if shape.flow == "indirect" else Target(distance)
    elif operands and isinstance(operands[-1], Immediate):
        operand = Immediate(address)
    else:
        raise refusal(function, op, "it has no operand that can hold an address")
    try:
        if operand != operands[-1]:
            aimed = shape.instruction._replace(operands=(*operands[:-1], operand))
            shape = function.shapes.of(aimed)
    except EncodingError as error:
        raise refusal(function, op, str(error)) from None
    word: int = shape.word
    return word


def _why_fixed(op: Op) -> str | None:
    """For an op without a target."""
    if op.trivia.flow == "unknown":
        return "an unknown word may hold an address"
    if op.trivia.distance is not None and "relocation" not in op.attrs:
        return "an instruction points outside the function"
    return None


def _why_fixed_at_end(block: Block, last: Op) -> str | None:
    flow, end = last.trivia.flow, block.ops[-1]
    is_known = "relocation" in last.attrs or ("case0" in end.attrs and "target" in last.attrs)
    if flow == "indirect" and not is_known:
        return "nothing says where an indirect branch goes"
    if flow != "call" or "taken" in end.attrs:
        return None
    if "target" in last.attrs and not is_direct_call(last):
        return "a call through a pointer finds its subroutine by a fixed offset"
    following = end.attrs.get("next")
    for op in block.ops[:-2]:
        if not following or op.get("target") is following or "relocation" in op.attrs:
            return None
    return "the return address of a call was not found"
