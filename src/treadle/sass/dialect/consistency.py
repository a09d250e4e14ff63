"""Checks that a function's blocks and values say what its instructions would really do."""

from __future__ import annotations

from itertools import accumulate

from treadle.ir.core import Block, Op, Value
from treadle.sass.dialect.conventions import is_direct_call, usage
from treadle.sass.dialect.flow import Graph
from treadle.sass.dialect.function import Function, edges, last_instruction
from treadle.sass.dialect.registers import Location, registers_in
from treadle.sass.dialect.shapes import JUMPS, WORD
from treadle.support.errors import SourceError

BRANCH_TARGET = "a branch gets its target from a cf.br or cf.cond_br after it"
# For each register, the value that it must hold and the op that needs it.
_Needs = dict[Location, tuple[Value, Op]]


def refusal(function: Function, op: Op, problem: str, other: Op | None = None) -> SourceError:
    """An error at an op's place in the text, or else at its offset."""
    if op.span is None:
        problem = f"{function.name}: {describe(op)}: {problem}"
    notes = [(f"this is {describe(other)}", other.span)] if other and other.span else []
    return SourceError("SASS/002", problem, op.span, notes)


def describe(op: Op) -> str:
    return f"{op.name} at {op['at']:#06x}" if "at" in op.attrs else op.name


def check_control_flow(function: Function) -> None:
    """Each terminator must allow for all that its block's last instruction can do."""
    blocks = function.blocks
    known, ends = set(blocks), list(accumulate(WORD * (len(block.ops) - 1) for block in blocks))
    for block, following, at in zip(blocks, [*blocks[1:], None], ends, strict=True):
        end, last = block.ops[-1], last_instruction(block)
        for op in block.ops[:-1]:
            flow, target = op.trivia.flow, op.attrs.get("target")
            if flow in JUMPS and flow != "exit" and op is not last:
                raise refusal(function, op, "a jump must be the last instruction of its block")
            if isinstance(target, Block) and target not in known:
                raise refusal(function, op, "its target is no block of this function")
        if not known.issuperset(end.attrs.values()):
            raise refusal(function, last or end, "it leads to no block of this function")
        if end.attrs.get("next", following) is not following:
            problem = "with no branch to take it there, control can go only to the next block"
            raise refusal(function, end, problem)
        flow = last.trivia.flow if last else ""
        if "taken" in end.attrs and not (last and flow in ("branch", "call")):
            raise refusal(function, end, "the instruction before this is no branch")
        if last and flow == "branch" and _has_own_target(last, end, at - WORD, ends[-1]):
            raise refusal(function, last, BRANCH_TARGET)
        if "case0" in end.attrs and flow != "indirect":
            raise refusal(function, end, "the instruction before this is no indirect branch")
        if following and "next" not in end.attrs:
            if last and flow in JUMPS and last.trivia.is_conditional:
                goes_on = True
            else:
                goes_on = flow not in JUMPS or (flow == "call" and "taken" not in end.attrs)
            if goes_on and following not in function.subroutines:
                raise refusal(function, end, "control can also run on into the next block")
        if last and is_direct_call(last):
            function.subroutines.setdefault(last["target"], "")


def _has_own_target(branch: Op, end: Op, at: int, size: int) -> bool:
    """Whether a branch leads into the function by a way that the analyses would not see."""
    if "taken" in end.attrs or "relocation" in branch.attrs:
        return False
    return "target" in branch.attrs or at + branch.trivia.distance in range(0, size, WORD)


def check_values(function: Function) -> bool:
    """Each use must find its value in its register, on every path. Says if values are missing.

    The need for a value is carried backwards from its use until it meets the definition.
    """
    graph = Graph(function)
    implied = usage(function, graph).implied
    blocks = graph.blocks
    stale = any(masks != (op.get("reads", 0), op.get("writes", 0)) for op, masks in implied.items())
    incoming: list[_Needs] = [{} for _ in blocks]
    arrivals = [
        [(graph.number[to], dict(zip(to.args, values, strict=False))) for to, values in edges(b)]
        for b in blocks
    ]
    for block in blocks:
        stale |= _check_arguments(function, block)
    roots = set(graph.roots)
    pending, waiting = list(graph.order), set(graph.order)
    while pending:
        at = pending.pop()
        waiting.remove(at)
        needs: _Needs = {}
        for successor, passed in arrivals[at]:
            for location, need in _across(blocks[successor], incoming[successor], passed).items():
                if needs.setdefault(location, need)[0] is not need[0]:
                    raise _two_values(function, need, needs[location])
        _walk_back(function, blocks[at], needs, implied)
        arguments = {value.type: value for value in blocks[at].args}
        for location in needs if at in roots else arguments.keys() & needs.keys():
            value, user = needs[location]
            if arguments.get(location) is not value:
                raise refusal(function, user, _unreached(value, arguments.get(location)))
        if len(needs) > len(incoming[at]):
            incoming[at] = needs
            pending += set(graph.predecessors[at]) - waiting
            waiting.update(graph.predecessors[at])
    return stale


def _check_arguments(function: Function, block: Block) -> bool:
    end = block.ops[-1]
    wanted = [arg for to in end.attrs.values() for arg in to.args]
    if not end.operands:
        return bool(wanted)
    if len(wanted) != len(end.operands):
        raise refusal(function, end, f"found {len(end.operands)} values, wanted {len(wanted)}")
    for value, arg in zip(end.operands, wanted, strict=True):
        if value.type is not arg.type:
            problem = f"{value!r} is in {value.type.name}, but becomes {arg!r} in {arg.type.name}"
            raise refusal(function, end, f"{problem}, and a branch moves nothing")
    return False


def _across(block: Block, needs: _Needs, passed: dict[Value, Value]) -> _Needs:
    """What a block's needs mean for one of its predecessors."""
    if not block.args:
        return needs
    needs = needs.copy()
    for arg in block.args:
        if need := needs.pop(arg.type, None):
            needs.update({arg.type: (passed[arg], need[1])} if arg in passed else {})
    return needs


def _walk_back(
    function: Function, block: Block, needs: _Needs, implied: dict[Op, tuple[int, int]]
) -> None:
    for op in block.ops[-2::-1]:
        if op in implied:
            for location in registers_in(implied[op][1] & ~op.get("writes", 0)):
                if location in needs:
                    raise _overwritten(function, needs[location], op)
        for value in reversed(op.results):
            need = needs.pop(value.type, None)
            if need and need[0] is not value:
                raise _overwritten(function, need, op)
        for value in op.operands:
            if value:
                need = needs.setdefault(value.type, (value, op))
                if need[0] is not value:
                    raise _two_values(function, (value, op), need)


def _overwritten(function: Function, need: tuple[Value, Op], writer: Op) -> SourceError:
    value, user = need
    problem = f"{value!r} is not in {value.type.name} here: {describe(writer)} has overwritten it"
    return refusal(function, user, problem, writer)


def _two_values(function: Function, one: tuple[Value, Op], other: tuple[Value, Op]) -> SourceError:
    problem = f"it reads {one[0]!r} from {one[0].type.name}, where {describe(other[1])} finds"
    return refusal(
        function, one[1], f"{problem} {other[0]!r}: one has overwritten the other", other[1]
    )


def _unreached(value: Value, instead: Value | None) -> str:
    holds = f", which holds {instead!r}" if instead else ""
    return f"{value!r} does not reach this use in {value.type.name}{holds}"
