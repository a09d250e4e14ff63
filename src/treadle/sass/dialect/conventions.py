"""The registers that calls, returns and unknown words read and write without naming them.

A call to a subroutine reads what is live into it, and writes whatever it or its own callees can.
A return reads those of the latter that some caller goes on to use. Where the other side is out
of sight, every register that the function names anywhere is read, and may be written.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.ir.core import Op
from treadle.sass.dialect.flow import Graph
from treadle.sass.dialect.function import Function
from treadle.sass.dialect.registers import FILE_MASKS, FILES, STACK_POINTER, mask_of

# nvdisasm's life ranges show a call sparing these, and compiled callers keep values in them.
CALLEE_SAVED = mask_of(r for r in FILES["R"][24:] if r.number < 32 or r.number & 4)
_PREDICATES = FILE_MASKS["P"] | FILE_MASKS["UP"]


class Usage(NamedTuple):
    """Masks: for each block what is live into it and what it writes, and for some ops what they
    read and write by convention."""

    live_in: list[int]
    defined: list[int]
    implied: dict[Op, tuple[int, int]]


def is_jump(op: Op, end: Op) -> bool:
    """Whether a CALL is a mere branch, as ptxas makes them to leave long loops."""
    return "taken" in end.attrs and op.trivia.flow == "call"


def usage(function: Function, graph: Graph) -> Usage:
    used: list[int] = []
    defined: list[int] = []
    named = 0
    unknown: list[tuple[int, Op]] = []
    leaving: dict[int, Op] = {}
    for at, block in enumerate(graph.blocks):
        reads = writes = 0
        for op in block.ops[-2::-1]:
            shape = op.trivia
            written = shape.defined
            writes |= written
            reads = (reads | written) ^ written | shape.used
            if shape.flow == "unknown":
                unknown.append((at, op))
        if len(block.ops) > 1 and block.ops[-2].trivia.flow and _leaves(*block.ops[-2:]):
            leaving[at] = block.ops[-2]
        used.append(reads)
        defined.append(writes)
        named |= reads | writes
    if not unknown and not leaving:
        return Usage(graph.live_in(used, defined), defined, {})

    own = list(defined)
    implied: dict[Op, tuple[int, int]] = {}
    if unknown:
        named |= mask_of(FILES["R"][: function.registers or 255] + FILES["UR"][:63]) | _PREDICATES
    for at, op in unknown:
        implied[op] = named, named
        before = graph.blocks[at].ops
        own[at] = named
        used[at] |= named & ~_written_before_unknown(before)
    defined = [mask | written for mask, written in zip(defined, own, strict=True)]
    _Calls(function, graph, leaving, named).solve(used, defined, own, implied)
    return Usage(graph.live_in(used, defined), defined, implied)


def _written_before_unknown(ops: list[Op]) -> int:
    written = 0
    for op in ops:
        if op.trivia.flow == "unknown":
            break
        written |= op.trivia.defined
    return written


def _leaves(op: Op, end: Op) -> bool:
    """Whether control passes to code that the block's successors do not show."""
    flow = op.trivia.flow
    if flow in ("branch", "indirect"):
        return "taken" not in end.attrs and "case0" not in end.attrs
    return flow == "return" or (flow == "call" and not is_jump(op, end))


class _Calls:
    """`leaving` has the calls, returns and jumps to unknown places, by the block that they end."""

    def __init__(
        self, function: Function, graph: Graph, leaving: dict[int, Op], named: int
    ) -> None:
        self.graph = graph
        self.leaving = leaving
        self.named = named
        self.callees = {
            at: graph.number[op["target"]] for at, op in leaving.items() if is_direct_call(op)
        }
        self.bodies = {root: graph.reached([root]) for root in set(self.callees.values())}
        # A return that something else than a direct call leads to goes back to unseen code.
        by_pointer = any(
            op.trivia.flow == "call" and at not in self.callees and "relocation" not in op.attrs
            for at, op in leaving.items()
        )
        unseen = [root for root in graph.roots if by_pointer or root not in self.bodies]
        self.exposed = set(graph.reached(unseen))

    def solve(
        self,
        used: list[int],
        defined: list[int],
        own: list[int],
        implied: dict[Op, tuple[int, int]],
    ) -> None:
        """Adds to the blocks' masks and to `implied`. `own` is what a block writes by itself."""
        graph, reads, writes = self.graph, dict.fromkeys(self.leaving, 0), self._clobbers(own)
        for at, op in self.leaving.items():
            returns = op.trivia.flow == "return"
            if at in self.exposed if returns else at not in self.callees:
                reads[at] = self.named
            used[at] |= reads[at] & ~own[at]
            defined[at] |= writes[at]
        returns_of = {
            root: [at for at in body if at in reads and self.leaving[at].trivia.flow == "return"]
            for root, body in self.bodies.items()
        }
        changed = bool(self.callees)
        while changed:
            changed, live = False, graph.live_in(used, defined)
            for call, callee in self.callees.items():
                results = graph.live_out(call, live) & writes[call]
                skipped = results if self.leaving[call].trivia.is_conditional else 0
                wanted = dict.fromkeys(returns_of[callee], results)
                wanted[call] = live[callee] | skipped
                for at, mask in wanted.items():
                    if mask & ~reads[at]:
                        reads[at] |= mask
                        used[at] |= mask & ~own[at]
                        changed = True
        implied.update((op, (reads[at], writes[at])) for at, op in self.leaving.items())

    def _clobbers(self, own: list[int]) -> dict[int, int]:
        outside = self.named & ~CALLEE_SAVED & ~STACK_POINTER.bit
        writes = {
            at: 0 if op.trivia.flow != "call" or at in self.callees else outside
            for at, op in self.leaving.items()
        }
        clobbers = dict.fromkeys(self.bodies, 0)
        changed = True
        while changed:
            changed = False
            for root, body in self.bodies.items():
                mask = 0
                for at in body:
                    mask |= own[at] | writes.get(at, 0)
                changed |= mask != clobbers[root]
                clobbers[root] = mask
            writes.update((call, clobbers[callee]) for call, callee in self.callees.items())
        return writes


def is_direct_call(op: Op) -> bool:
    """Whether an op calls its `target`. A call through a register has its base there."""
    shape = op.trivia
    return (
        shape.flow == "call"
        and "target" in op.attrs
        and not any(access.file[-1] == "R" for access in shape.accesses)
    )
