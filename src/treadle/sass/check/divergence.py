"""Where a warp may be split, so that its threads take turns with one set of uniform registers.

A warp splits at a branch whose test may differ between threads. It is whole again after the BSYNC
of a BSSY that came before the branch, if no thread can break out or yield, and at a WARPSYNC of
all threads or a block's barrier. A value may differ unless it is plain arithmetic or a load, done
by the whole warp, on values that do not.
"""

from __future__ import annotations

from treadle.ir.core import Op
from treadle.sass.dialect import FILE_MASKS, Function, Shape
from treadle.sass.isa import Immediate, Name, Register
from treadle.sass.schedule.code import Code, instruction_of, snapshot
from treadle.sass.schedule.kinds import is_pure

PER_THREAD = FILE_MASKS["R"] | FILE_MASKS["P"]
_SAME_FOR_ALL = ("SR_CTAID", "SRZ", "PR")


def split_regions(function: Function) -> list[set[Op]]:
    """The ops of a settled function that may run by turns. No op is in two regions."""
    code = snapshot(function)
    code.require_known()
    return [
        {op for start in region for op in code.ops[start : code.ends[start] + 1]}
        for region in split_blocks(code)
    ]


def split_blocks(code: Code) -> list[set[int]]:
    """The same by blocks. One in which the warp becomes whole is included."""
    scopes = sorted(_scopes(code), key=len)
    regions = [set(code.order)] * (not code.is_entry)
    split = set().union(*regions)
    varying = dict.fromkeys(code.order, 0)
    for root in code.exposed:
        varying[root] = PER_THREAD * (root > 0)
    effects = {start: _effects(code, start) for start in code.order}
    pending, branches = set(code.order), set()
    while pending:
        for start in code.order:
            if start not in pending:
                continue
            pending.remove(start)
            end = code.ends[start]
            mask = _after(effects[start], varying[start], start in split)
            is_unseen = code.calls.get(end, 0) is None
            mask = PER_THREAD if is_unseen else mask
            for successor in code.successors[start]:
                if mask & ~varying[successor]:
                    varying[successor] |= mask
                    pending.add(successor)
            if start not in branches and (is_unseen or _splits(code.shapes[end], mask)):
                branches.add(start)
                # What follows a call that never returns cannot run.
                region = {block for block in _region(code, start, scopes) if block in varying}
                pending |= region - split
                split |= region
                joined = region.union(*(other for other in regions if other & region))
                regions = [*(other for other in regions if not other & region), joined]
    return regions


def _effects(code: Code, start: int) -> list[tuple[int, int]]:
    """For each write, the registers that it takes its differences from, and those written."""
    return [
        (shape.used if _keeps_uniform(shape) else -1, written)
        for shape in code.shapes[start : code.ends[start] + 1]
        if (written := shape.defined & PER_THREAD)
    ]


def _keeps_uniform(shape: Shape) -> bool:
    instruction = instruction_of(shape)
    if instruction.mnemonic in ("S2R", "CS2R"):
        source = instruction.operands[-1]
        return isinstance(source, Name) and source.text.startswith(_SAME_FOR_ALL)
    return is_pure(instruction) or instruction.mnemonic in ("LDG", "LDS", "VOTE")


def _after(effects: list[tuple[int, int]], varying: int, is_split: bool) -> int:
    for sources, written in effects:
        if is_split or sources < 0 or varying & sources:
            varying |= written
        else:
            varying &= ~written
    return varying


def _splits(shape: Shape, varying: int) -> bool:
    """A return splits no more than the calls did, and threads that exit leave the rest whole."""
    tested = shape.used & FILE_MASKS["P"] if shape.flow == "return" else shape.used
    return shape.flow in ("branch", "indirect", "call", "return") and bool(tested & varying)


def _scopes(code: Code) -> list[dict[int, bool]]:
    """For each BSSY that gathers all its threads, the blocks from its own to those of its BSYNC.

    A block maps to whether it has the BSYNC.
    """
    uses: dict[Register, dict[int, list[str]]] = {}
    for start, end in code.ends.items():
        for shape in code.shapes[start : end + 1]:
            instruction = instruction_of(shape)
            if instruction.mnemonic[0] == "B":
                for barrier in (r for r in instruction.registers() if r.file == "B"):
                    name = instruction.mnemonic + "?" * bool(instruction.guard)
                    uses.setdefault(barrier, {}).setdefault(start, []).append(name)
    scopes = [
        _scope(code, start, named)
        for named in uses.values()
        for start, names in named.items()
        if names[-1] == "BSSY"
    ]
    # A BSYNC does not wait for a thread that has yielded.
    yielding = {
        code.block_of(at)
        for at, shape in enumerate(code.shapes if scopes else ())
        if instruction_of(shape).mnemonic in ("YIELD", "NANOSLEEP")
    }
    return [scope for scope in scopes if scope and yielding.isdisjoint(scope)]


def _scope(code: Code, first: int, named: dict[int, list[str]]) -> dict[int, bool]:
    scope: dict[int, bool] = {}
    pending = list(code.onward(first))
    while pending:
        if (start := pending.pop()) in scope:
            continue
        scope[start] = start in named
        if start not in named:
            pending += code.onward(start)
        elif named[start][0] != "BSYNC":
            return {}
    return scope | {first: False} if sum(scope.values()) == 1 and first not in scope else {}


def _region(code: Code, branch: int, scopes: list[dict[int, bool]]) -> set[int]:
    scope = next((scope for scope in scopes if scope.get(branch) is False), {})
    # In a subroutine, the threads may go on to return one group at a time.
    home = {start for body in code.bodies.values() if branch in body for start in body}
    region: set[int] = set()
    pending = [*code.successors[branch], *code.local[branch]]
    while pending:
        if (start := pending.pop()) in region:
            continue
        region.add(start)
        if not scope.get(start) and not _gathers(code, start):
            pending += code.onward(start)
            if code.shapes[code.ends[start]].flow == "return" and start in home:
                pending += (sites := code.successors[start])
                home.update(*(body for body in code.bodies.values() if {*sites} & {*body}))
    return region


def _gathers(code: Code, start: int) -> bool:
    return any(map(_is_gathering, code.shapes[start : code.ends[start] + 1]))


def _is_gathering(shape: Shape) -> bool:
    """Whether every thread of the warp must come here before any goes on."""
    mnemonic, modifiers, operands, guard, *_ = instruction_of(shape)
    if mnemonic == "WARPSYNC" and not guard:
        return modifiers == ("ALL",) or operands in ((Immediate(0xFFFFFFFF),), (Immediate(-1),))
    return mnemonic == "BAR" and "SYNC" in modifiers and not guard
