"""Which registers hold something that will still be read, as masks.

Within a block this follows guards, which SSA does not: writes under P0 and under !P0 together end
a life, and so does a write under P0 of what is read only under P0.
"""

from __future__ import annotations

from collections.abc import Iterator

from treadle.ir.core import Block
from treadle.sass.dialect import REGISTERS, Function, Graph, mask_of, register
from treadle.sass.dialect.registers import spell

_ALL = mask_of(REGISTERS)


class Liveness:
    def __init__(self, function: Function) -> None:
        graph = Graph(function)
        used = [_before(block, 0) for block in graph.blocks]
        ended = [_ALL ^ _before(block, _ALL) for block in graph.blocks]
        live = graph.live_in(used, ended)
        self.live_in = dict(zip(graph.blocks, live, strict=True))
        self.live_out = {block: graph.live_out(at, live) for at, block in enumerate(graph.blocks)}

    def after_each(self, block: Block) -> list[int]:
        """What is live after each of a block's instructions."""
        trace: list[int] = []
        _before(block, self.live_out[block], trace)
        return trace[::-1]


def _before(block: Block, live: int, trace: list[int] | None = None) -> int:
    """What is live into a block, given what is live out of it."""
    # What only those threads need in which a predicate, named by its bit, is false or true.
    partly: dict[int, list[int]] = {}
    for op in block.ops[-2::-1]:
        if trace is not None:
            trace.append(_with(live, partly))
        shape = op.trivia
        used, defined = shape.used, shape.defined
        guard = shape.instruction and shape.instruction.guard
        if shape.flow:
            used, defined = used | op.attrs.get("reads", 0), defined | op.attrs.get("writes", 0)
        if partly:
            for bit in [bit for bit in partly if bit & defined]:
                live = _with(live, {bit: partly.pop(bit)})
        if not guard:
            live = live & ~defined | used
            for masks in partly.values():
                masks[:] = masks[0] & ~defined, masks[1] & ~defined
        elif guard.is_constant or shape.flow:
            live |= mask_of(shape.reads) | op.attrs.get("reads", 0)
        else:
            bit, runs = register(guard.file, guard.number).bit, not guard.sign
            masks = partly.setdefault(bit, [0, 0])
            masks[not runs] |= live & defined
            masks[runs] = masks[runs] & ~defined | mask_of(shape.reads)
            live = live & ~defined | bit
    return _with(live, partly)


def _with(live: int, partly: dict[int, list[int]]) -> int:
    for if_false, if_true in partly.values():
        live |= if_false | if_true
    return live


def report(function: Function) -> Iterator[str]:
    found = Liveness(function)
    for block in function.blocks:
        live_in, live_out = spell(found.live_in[block]), spell(found.live_out[block])
        yield f"{block.label}: live-in {{{live_in}}}  live-out {{{live_out}}}"
