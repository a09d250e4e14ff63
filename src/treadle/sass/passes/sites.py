"""What a pass gives back, and the edits that several passes make."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from treadle.ir.core import Block, Op, Value
from treadle.sass.check import Declaration
from treadle.sass.dialect import Function
from treadle.sass.isa import NO_BARRIER, Control, EncodingError, Instruction, format_instruction
from treadle.sass.lowering import why_fixed


class Site(NamedTuple):
    """A place that a pass changed or points out. `op` is None for the whole kernel."""

    op: Op | None
    text: str
    declared: Sequence[Declaration] = ()


def mnemonic_of(op: Op) -> str:
    """Empty for an unknown word, which only a pass that reports can meet."""
    return op["instruction"].mnemonic if op["instruction"] else ""


def text_of(op: Op) -> str:
    return format_instruction(op["instruction"], op.get("at", 0))


def can_encode(function: Function, instruction: Instruction) -> bool:
    try:
        return function.shapes.of(instruction).instruction is not None
    except EncodingError:
        return False


def restate(function: Function, op: Op, instruction: Instruction) -> None:
    """Gives an op another instruction, whose registers decide what it reads. `rebuild` follows."""
    control, shape = op["control"]._replace(reuse=0), function.shapes.of(instruction)
    allowed = function.isa.scheduling(shape.word)
    if not allowed.write_barrier:
        control = control._replace(write_barrier=NO_BARRIER)
    if not allowed.read_barrier:
        control = control._replace(read_barrier=NO_BARRIER)
    new = function.op(instruction, control)
    op.kind, op.trivia, op.operands = new.kind, new.trivia, new.operands
    op.results = [Value(value.type, None, op) for value in new.results]
    op.attrs.update(new.attrs)


def remove(function: Function, ops: Collection[Op]) -> None:
    """Takes ops out. Where the code cannot move, NOPs keep their places."""
    is_fixed = bool(ops) and why_fixed(function) is not None
    for block in function.blocks if ops else ():
        block.ops[:] = [
            function.op("NOP", Control(stall=1, yield_bit=1)) if op in ops else op
            for op in block.ops
            if is_fixed or op not in ops
        ]


def looping(function: Function) -> set[Block]:
    """The blocks that lie between a backward branch and its target."""
    numbers = {block: at for at, block in enumerate(function.blocks)}
    return {
        inner
        for block, at in numbers.items()
        for successor in block.ops[-1].attrs.values()
        for inner in function.blocks[numbers[successor] : at + 1]
    }


def runs_of(function: Function, mnemonic: str) -> Iterator[tuple[list[Op], str]]:
    """Each block's ops of one mnemonic and the same modifiers, with words that describe them."""
    repeated = looping(function)
    for block in function.blocks:
        runs: dict[str, list[Op]] = {}
        for op in block.ops[:-1]:
            if mnemonic_of(op) == mnemonic and op.results:
                runs.setdefault(".".join((mnemonic, *op["instruction"].modifiers)), []).append(op)
        for name, ops in runs.items():
            yield ops, f"{len(ops)} {name}{' in a loop' * (block in repeated)}"
