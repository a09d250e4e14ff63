"""Which values are the same in all the threads of a warp. Whatever is in doubt is not.

A value in a uniform register is. Any other must come from a listed instruction, with uniform
operands, in a block that the warp's threads run together. They part at a branch on a varying
value and at any call, and count as together again only after the BSYNC of an enclosing BSSY.
Threads that exit part nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from treadle.ir.core import Block, Op, Value
from treadle.sass.analysis.cfg import barrier_of
from treadle.sass.analysis.defuse import users
from treadle.sass.dialect import Function, Graph, edges, last_instruction
from treadle.sass.isa import Constant, Name

# Each thread's results depend on nothing but that thread's operands.
_LANEWISE = """
    BMSK BREV DADD DFMA DMUL DSETP F2F F2FP F2I F2IP FADD FCHK FFMA FLO FMNMX FMUL FRND FSEL FSET
    FSETP HADD2 HFMA2 HMNMX2 HMUL2 HSET2 HSETP2 I2F I2FP I2I I2IP IABS IADD IADD3 IDP IMAD IMNMX
    ISETP LDC LEA LOP3 MOV MUFU P2R PLOP3 POPC PRMT R2P SEL SGXT SHF VIADD VIADDMNMX VIMNMX VIMNMX3
"""
_TRUSTED = frozenset([*_LANEWISE.split(), "S2R", "CS2R"])
_UNIFORM_NAMES = ("SR_CTAID", "SR_CgaCtaId", "SRZ", "PR")
_SPECIAL = {"SR_LANEID": "lane id", "SR_TID": "thread id", "SR_CTAID": "blockIdx"}


class Uniformity:
    """`varying` has the reason for each value that may differ between threads, and `divergent`
    the blocks that a part of a warp may run without the rest."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.varying: dict[Value, str] = {}
        self.divergent: set[Block] = set()
        self._graph = graph = Graph(function)
        self._pending: list[Value] = []
        self._parted: dict[int | None, set[int]] = {}
        self._joins = _joins(graph, function.subroutines)
        self._follow(self._start())

    def is_uniform(self, value: Value) -> bool:
        return value not in self.varying

    def reason(self, value: Value) -> str:
        op = value.op
        if op is None or value in self.varying:
            return self.varying.get(value, "block argument")
        return _source(self.function, op)

    def _start(self) -> dict[Op, int]:
        """Marks what varies by itself. Gives the block of each branch that a value could part."""
        graph, branches = self._graph, {}
        self._vary(graph.blocks[0].args, "undefined")
        self._part(graph.roots[self.function.is_entry :], None)
        for at, block in enumerate(graph.blocks):
            for op in block.ops[:-1]:
                flow, end = op.trivia.flow, block.ops[-1]
                strays = flow in ("branch", "indirect") and end.attrs.keys() <= {"next"}
                if flow == "unknown" or strays:
                    self._part(graph.order, None)  # It could lead anywhere.
                elif flow in ("branch", "indirect") or (flow == "call" and "taken" in end.attrs):
                    branches[op] = at
                elif flow == "call":
                    self._branch(at)
                if op.results and not _is_trusted(op):
                    self._vary(op.results, _source(self.function, op))
        return branches

    def _follow(self, branches: dict[Op, int]) -> None:
        readers = users(self.function)
        passed: dict[Value, list[Value]] = {}
        for to, values in (edge for block in self.function.blocks for edge in edges(block)):
            for value, arg in zip(values, to.args, strict=True):
                passed.setdefault(value, []).append(arg)
        while self._pending:
            value = self._pending.pop()
            self._vary(passed.get(value, []), "merges varying values")
            for op in readers.get(value, ()):
                if op in branches:
                    self._branch(branches.pop(op))
                elif op.results:
                    self._vary(op.results, f"{_mnemonic(op)} result")

    def _vary(self, values: list[Value], reason: str) -> None:
        for value in values:
            if value.type.file[0] != "U" and value not in self.varying:
                self.varying[value] = reason
                self._pending.append(value)

    def _branch(self, at: int) -> None:
        self._part(self._graph.successors[at], self._joins.get(at))

    def _part(self, starts: list[int], join: int | None) -> None:
        """The warp may be in parts from these blocks on, up to `join`."""
        seen, pending = self._parted.setdefault(join, set()), list(starts)
        while pending:
            at = pending.pop()
            if at not in seen:
                seen.add(at)
                block = self._graph.blocks[at]
                self._vary(block.args, "divergent join")
                if at != join:
                    self.divergent.add(block)
                    pending += self._graph.successors[at]
                    for op in block.ops[:-1]:
                        self._vary(op.results, "divergent control flow")


def _joins(graph: Graph, subroutines: Iterable[Block]) -> dict[int, int]:
    """For a block, the nearest at whose start all the threads that leave it have met again."""
    regions, blocks = [], graph.blocks
    called = graph.reached(graph.number[block] for block in subroutines)
    in_callees = {barrier for at in called for op in blocks[at].ops[:-1] for barrier in _spoilt(op)}
    for at, block in enumerate(blocks):
        for place, op in enumerate(block.ops[:-1]):
            barrier = barrier_of(op, "BSSY") if "target" in op.attrs else None
            if barrier is None or len(op["instruction"].registers()) > 1:
                continue
            join = graph.number[op["target"]]
            region = _region(graph, at, join, barrier)
            inside = [each for to in region for each in blocks[to].ops[:-1]][place + 1 :]
            waits = sum(barrier_of(each, "BSYNC") == barrier for each in inside)
            if waits == 1 and not any(
                barrier in _spoilt(each)
                or each.trivia.flow == "return"
                or (each.trivia.flow == "call" and barrier in in_callees)
                for each in inside
            ):
                regions.append((region, join))
    regions.sort(key=lambda region: -len(region[0]))
    return {at: join for region, join in regions for at in region}


def _spoilt(op: Op) -> list[int]:
    """The convergence barriers that an op sets, clears or leaves."""
    if _mnemonic(op) not in ("BSSY", "BREAK", "BMOV"):
        return []
    return [each.number for each in op["instruction"].registers() if each.file == "B"]


def _region(graph: Graph, start: int, join: int, barrier: int) -> list[int]:
    """The blocks from a BSSY to its BSYNC, or none if a thread can come or go by another way."""
    region, seen = [start], {start}
    for at in region:
        last = last_instruction(graph.blocks[at])
        # A guard or a predicate among its operands lets threads pass a BSYNC.
        waits = last and barrier_of(last, "BSYNC") == barrier
        waits = last and waits and len(last["instruction"].registers()) == 1
        for to in graph.successors[at]:
            if to == start or (to == join and not waits):
                return []
            if to != join and to not in seen:
                seen.add(to)
                region.append(to)
    entered = any(before not in seen for at in region[1:] for before in graph.predecessors[at])
    return [] if entered else region


def _mnemonic(op: Op) -> str:
    return op["instruction"].mnemonic if op["instruction"] else "unknown word's"


def _is_trusted(op: Op) -> bool:
    if _mnemonic(op) not in _TRUSTED:
        return False
    if _mnemonic(op) == "MOV" and len(op["instruction"].operands) > 2:
        return False  # A mask picks the lanes of each quad that get the value.
    names = (each.text for each in op["instruction"].operands if isinstance(each, Name))
    return all(name.startswith(_UNIFORM_NAMES) for name in names)


def _source(function: Function, op: Op) -> str:
    """What an op's results are, in words."""
    mnemonic = _mnemonic(op)
    operand = op["instruction"].operands[-1] if op.results and op["instruction"] else None
    if mnemonic.endswith("ISETP"):
        return "bounds check"
    if isinstance(operand, Name) and operand.text.startswith("SR_"):
        return _SPECIAL.get(operand.text.partition(".")[0], operand.text)
    if isinstance(operand, Constant) and mnemonic in ("MOV", "LDC", "ULDC", "LDCU"):
        if operand.bank != 0 or (operand.base and not operand.base.is_constant):
            return "constant"
        if function.parameters and operand.offset in function.parameters:
            return "param base" if operand.offset == function.parameters.start else "parameter"
        launch = operand.offset - (0x360 if len(function.arch.rstrip("af")) > 5 else 0)
        size = 16 if len(function.arch.rstrip("af")) > 5 else 12
        return {0: "blockDim", 1: "gridDim"}.get(launch // size, "constant")
    return f"{mnemonic} result"


def report(function: Function) -> Iterator[str]:
    """Two lines for each block that defines anything."""
    found = Uniformity(function)
    for block in function.blocks:
        values = [*block.args, *(value for op in block.ops for value in op.results)]
        yield f"{block.label}:{' (divergent)' * (block in found.divergent)}"
        for title, wanted in ("uniform:  ", True), ("non-uniform:", False):
            chosen = [f"{v!r} ({found.reason(v)})" for v in values if found.is_uniform(v) == wanted]
            if chosen:
                yield f"{title} {', '.join(chosen)}"
