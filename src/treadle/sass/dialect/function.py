"""A lifted function, and the ops that end its blocks.

Blocks are in the order of the code. Each ends in a terminator that is no instruction: the branch,
if there is one, comes just before it. Its attributes are its successors, named `taken`, `case0`,
`case1` ... and `next`; the last is where the code runs on to, and so must be the following block.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import fresh
from treadle.ir.table import OpKind
from treadle.sass.dialect.shapes import Shape, shapes_for
from treadle.sass.isa import Control, Instruction, parse_instruction

BR = OpKind("cf.br", ("args...",), effect="terminator")
COND_BR = OpKind("cf.cond_br", ("args...",), effect="terminator")
SWITCH = OpKind("sass.switch", ("args...",), effect="terminator")
END = OpKind("sass.exit", (), effect="terminator")

# The `target` of a MOV that holds the offset of the LEPC before it, as sm_75 to sm_89 have.
LEPC = "LEPC"


class Function:
    """One kernel or device function with its subroutines, and what its cubin says of it.

    `registers` is the cubin's count, `parameters` their range in constant bank 0, and `shared` and
    `stack` are in bytes; bare code has none of them. `origins` has the offset at which a block
    began in the lifted code. `subroutines` are the blocks that calls or symbols name, with the
    symbol if there is one.
    """

    def __init__(
        self,
        name: str,
        arch: str,
        registers: int | None = None,
        parameters: range | None = None,
        is_entry: bool = True,
    ) -> None:
        self.name = name
        self.arch = arch
        self.registers = registers
        self.parameters = parameters
        self.is_entry = is_entry
        self.shared: int | None = None
        self.stack: int | None = None
        self.lifted_from: str | None = None  # A checksum of the cubin's code, which edits keep.
        self.shapes = shapes_for(arch)
        self.isa = self.shapes.isa
        self.region = Region()
        self.origins: dict[Block, int] = {}
        self.subroutines: dict[Block, str] = {}

    def __repr__(self) -> str:
        return f"<Function {self.name} for {self.arch}>"

    @property
    def blocks(self) -> list[Block]:
        return self.region.blocks

    def instructions(self) -> list[Op]:
        return [op for block in self.blocks for op in block.ops[:-1]]

    def op(self, instruction: Instruction | str, control: Control | None = None) -> Op:
        """A new op with its results. Its operands are None until they are set, or settled."""
        stated = parse_instruction(instruction, 0) if isinstance(instruction, str) else instruction
        return new_op(self.shapes.of(stated), control or Control())

    def copy(self) -> Function:
        """A function that shares no op, value or block with this one."""
        twin = Function(self.name, self.arch, self.registers, self.parameters, self.is_entry)
        twin.shared, twin.stack, twin.lifted_from = self.shared, self.stack, self.lifted_from
        twins: dict[object, object] = {}
        for block in self.blocks:
            twin.blocks.append(Block(fresh(block.args, twins), (), block.label))
            twins[block] = twin.blocks[-1]
            for op in block.ops:
                new = Op(op.kind, op.operands, (), op.attrs.copy(), (), op.span)
                new.results, new.trivia = fresh(op.results, twins, new), op.trivia
                twin.blocks[-1].ops.append(new)
        blocks = dict(zip(self.blocks, twin.blocks, strict=True))
        for op in (op for block in twin.blocks for op in block.ops):
            op.operands = [twins.get(value, value) for value in op.operands]  # type: ignore[misc]
            op.attrs.update({k: blocks[v] for k, v in op.attrs.items() if isinstance(v, Block)})
        twin.origins = {blocks[b]: at for b, at in self.origins.items() if b in blocks}
        twin.subroutines = {blocks[b]: name for b, name in self.subroutines.items() if b in blocks}
        return twin


def new_op(shape: Shape, control: Control) -> Op:
    op = Op(shape.kind, (), shape.writes, {"instruction": shape.instruction, "control": control})
    op.operands = [None] * len(shape.uses)  # type: ignore[list-item]
    op.trivia = shape
    return op


def shape_of(op: Op) -> Shape:
    """As of the last `settle`."""
    shape: Shape = op.trivia
    return shape


def word_of(op: Op) -> int:
    """The encoding as of the last `settle`. `lower` fills in the addresses."""
    word: int = op.trivia.word | op.attrs["control"].bits
    return word


def last_instruction(block: Block) -> Op | None:
    return block.ops[-2] if len(block.ops) > 1 else None


def terminator(
    taken: Block | None = None, next: Block | None = None, cases: Sequence[Block] = ()
) -> Op:
    """A terminator without its arguments, which `settle` supplies."""
    named = {f"case{at}": case for at, case in enumerate(cases)} if cases else {}
    if taken:
        named["taken"] = taken
    if next:
        named["next"] = next
    return Op(SWITCH if cases else (END, BR, COND_BR)[len(named)], (), (), named)


def edges(block: Block) -> Iterator[tuple[Block, list[Value]]]:
    """Each successor, with the values that its arguments get from this block."""
    end, at = block.ops[-1], 0
    for successor in end.attrs.values():
        yield successor, end.operands[at : at + len(successor.args)]
        at += len(successor.args)
