"""How each block ends, and where divergent threads meet again."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.ir.core import Block, Op
from treadle.sass.dialect import Function, last_instruction
from treadle.sass.dialect.conventions import is_direct_call
from treadle.sass.isa import Register
from treadle.sass.isa.instruction import WORD
from treadle.sass.lowering import Lowered

_LEAVING = ("call", "indirect", "branch")


def barrier_of(op: Op | None, mnemonic: str) -> int | None:
    """The convergence barrier of a BSSY, BSYNC or BREAK, if the op is that."""
    instruction = op and op.attrs["instruction"]
    if instruction and instruction.mnemonic == mnemonic:
        for operand in instruction.operands:
            if isinstance(operand, Register) and operand.file == "B":
                return operand.number
    return None


def ending(block: Block) -> str:
    last, end = last_instruction(block), block.ops[-1]
    flow = last.trivia.flow if last else ""
    if last is None or flow in ("", "address", "unknown"):
        return "fall-through" if end.attrs else "end"
    if flow == "branch" or "taken" in end.attrs:
        return "conditional" if last.trivia.is_conditional else "unconditional"
    name = "indirect" if flow == "indirect" else last["instruction"].mnemonic
    return f"conditional {name}" if last.trivia.is_conditional else name


def _edges(block: Block) -> list[tuple[Block, str]]:
    ways = block.ops[-1].attrs
    names = {"next": "fall-through", "taken": "taken"}
    return [(to, names.get(way, "indirect") * (len(ways) > 1)) for way, to in ways.items()]


def _blocks(function: Function) -> Iterator[tuple[Block, str, str, list[str]]]:
    """Each block with its title, its range of offsets, and remarks on how it ends."""
    layout = Lowered(function)
    before = dict(zip(function.blocks[1:], function.blocks, strict=False))
    for at, block in enumerate(function.blocks):
        role = "" if at else " (entry)"
        if block in function.subroutines:
            role = f" ({f'subroutine {function.subroutines[block]}'.strip()})"
        start, last = layout.starts[block], last_instruction(block)
        extent = f"{start:#06x}\N{EN DASH}{layout.addresses[last]:#06x}" if last else "empty"
        remarks = [ending(block)]
        if last and is_direct_call(last):
            remarks[0] += f" {last['target'].label}"
        elif last and last.trivia.flow in _LEAVING and block.ops[-1].attrs.keys() <= {"next"}:
            remarks[0] += f" {last.get('relocation') or 'to an unknown place'}"
        for op in block.ops[:-1]:
            if op.trivia.flow == "unknown":
                remarks.append(f"unknown word at {layout.addresses[op]:#06x}")
            elif "target" in op.attrs and (barrier := barrier_of(op, "BSSY")) is not None:
                join, place = op["target"], layout.starts[op["target"]]
                paired = join in before and barrier_of(last_instruction(before[join]), "BSYNC")
                far = f"BSYNC at {place - WORD:#06x}" if paired is barrier else join.label
                remarks.append(f"BSSY B{barrier} at {layout.addresses[op]:#06x} joins {far}")
        yield block, f"{block.label}{role}", extent, remarks


def report(function: Function) -> Iterator[str]:
    for block, title, extent, remarks in _blocks(function):
        ways = ", ".join(
            f"{to.label} ({how})" if how else f"{to.label}" for to, how in _edges(block)
        )
        yield f"{title + ':':12} {extent}  → succ: {ways or '(exit)'}  [{'; '.join(remarks)}]"


def dot(function: Function) -> Iterator[str]:
    """Graphviz text. Calls are dashed, and the way from a BSSY to its join is dotted."""

    def escaped(*lines: str) -> str:
        return "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)

    yield f'digraph "{escaped(function.name)}" {{'
    yield "  node [shape=box, fontname=monospace];"
    for block, title, extent, remarks in _blocks(function):
        yield f'  {block.label} [label="{escaped(title, extent, *remarks)}"];'
        for to, how in _edges(block):
            yield f'  {block.label} -> {to.label} [label="{how}"];'
        for op in block.ops[:-1]:
            if is_direct_call(op) or (barrier_of(op, "BSSY") is not None and "target" in op.attrs):
                style = "dashed" if is_direct_call(op) else "dotted"
                yield f"  {block.label} -> {op['target'].label} [style={style}];"
    yield "}"
