"""Merges statements that run over the same box, so that what one stores the next never loads.

A statement has only effects on memory, so the earlier one sinks to the later past anything that it
does not clash with. Two merge if each element that both touch is touched at one and the same point.
"""

from __future__ import annotations

from collections.abc import Sequence

from treadle.intent.analysis.affine import affine
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import Touch, Views, touches, touches_in
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import replace_uses
from treadle.loom.types import I64

_REACH = 12  # How many statements back to look for a partner.


def fuse(block: Block, views: Views) -> None:
    done: list[Op] = []
    for op in block.ops:
        if op.kind not in cpu.STATEMENTS:
            for region in op.regions:
                fuse(region.entry, views)
        while op.kind in cpu.STATEMENTS and (merged := _merge_back(done, op, views)):
            op = merged
        done.append(op)
    block.ops = done


def _merge_back(done: list[Op], later: Op, views: Views) -> Op | None:
    """Takes an earlier statement out of `done`, and gives the two as one."""
    between: list[Touch] = []
    reach = _REACH
    for earlier in reversed(done):
        own = touches(earlier)
        if earlier.kind in cpu.STATEMENTS:
            movable = not views.clashes(own, between)
            if movable and (merged := _merge(earlier, later, views)):
                done.remove(earlier)
                for block in cpu.indexed(merged):
                    _forward(block, views)
                return merged
            if (reach := reach - 1) == 0:
                break
        between += own
    return None


def _merge(earlier: Op, later: Op, views: Views) -> Op | None:
    if "ordered" in (*earlier["roles"], *later["roles"]):
        return None
    clashes = views.clashes(touches(earlier), touches(later))
    # Unrelated statements gain only if they read the same thing, and would constrain later merges.
    if not clashes and {x.view for x in touches(earlier)}.isdisjoint(
        x.view for x in touches(later)
    ):
        return None
    kept, every = cpu.kept_axes(earlier), range(len(later["extents"]))
    if later.kind is cpu.MAP and tuple(earlier["extents"][at] for at in kept) == later["extents"]:
        host, guest = cpu.finish_of(earlier), cpu.finish_of(later)
        together = cpu.indexed(earlier) if earlier.kind is cpu.SCAN else [host]
        if _meet(clashes, together, kept, [guest], views):
            _splice(host, guest, [host.args[at] for at in kept], first=False)
            return earlier
    elif earlier["extents"] != later["extents"] or later.kind not in (cpu.REDUCE, cpu.SCAN):
        return None
    elif earlier.kind is cpu.MAP:
        host, guest = later.regions[0].entry, cpu.finish_of(earlier)
        together = cpu.indexed(later) if later.kind is cpu.SCAN else [host]
        if _meet(clashes, [guest], every, together, views):
            _splice(host, guest, host.args, first=True)
            return later
    elif earlier.kind is later.kind is cpu.REDUCE and earlier["roles"] == later["roles"]:
        first, second = ([op.regions[0].entry] for op in (earlier, later))
        if _meet(clashes, first, every, second, views):
            return _side_by_side(earlier, later)
    return None


def _meet(
    clashes: Sequence[tuple[Touch, Touch]],
    first: Sequence[Block],
    axes: Sequence[int],
    second: Sequence[Block],
    views: Views,
) -> bool:
    """Whether all clashes are in these blocks and within one point. `axes` are the second's."""
    inside = {touch.op for block in (*first, *second) for touch in touches_in(block)}
    point = [Value(I64) for _ in axes]
    names = dict(zip(axes, point, strict=True))
    for one, other in clashes:
        indices = one.indices([names.get(axis) for axis in range(len(one.point))])
        if not {one.op, other.op} <= inside or not views.same(one.view, other.view):
            return False
        alone = [{x for x in index.terms if x in point} for index in indices]
        outer = all(x in point or not _is_local(x, first) for index in indices for x in index.terms)
        if indices != other.indices(point) or not outer or any({x} not in alone for x in point):
            return False
    return True


def _is_local(value: Value, blocks: Sequence[Block]) -> bool:
    return any(value.op is inner for block in blocks for op in block.ops for inner in op.walk())


def _splice(host: Block, guest: Block, args: Sequence[Value], first: bool) -> None:
    replace_uses(Region(guest), dict(zip(guest.args, args, strict=False)))
    at = 0 if first else len(host.ops) - 1
    host.ops[at:at] = guest.ops[:-1]


def _side_by_side(earlier: Op, later: Op) -> Op:
    """Two reductions as one that combines a tuple."""
    rank, counts = len(later["extents"]), [len(op["identities"]) for op in (earlier, later)]
    for at, (mine, theirs) in enumerate(zip(earlier.regions, later.regions, strict=True)):
        host, guest = mine.entry, theirs.entry
        _splice(host, guest, () if at == 1 else host.args[:rank], first=False)
        host.ops[-1].operands += guest.ops[-1].operands
        if at == 1:
            sides = [block.args[:n] for block, n in zip((host, guest), counts, strict=True)]
            host.args = [*sides[0], *sides[1], *host.args[counts[0] :], *guest.args[counts[1] :]]
        else:
            host.args += guest.args[rank:]
    earlier.attrs["identities"] += later["identities"]
    return earlier


def _forward(block: Block, views: Views) -> None:
    """Replaces each load of an element whose value is already at hand."""
    known: dict[tuple[Value, object], Value] = {}
    replaced: dict[Value, Value] = {}
    for op in block.ops:
        for touch in touches(op):
            if touch.writes:
                known = {
                    key: x for key, x in known.items() if not views.overlap(key[0], touch.view)
                }
        for touch in touches(op):
            key = touch.view, tuple(map(affine, touch.op["indices"]))
            if touch.op.kind is cpu.LOAD and key in known:
                replaced[touch.op.result] = known[key]
            elif touch.op is op and op.kind is not cpu.ATOMIC:
                value = op["value"] if touch.writes else op.result
                known[key] = replaced.get(value, value)
    replace_uses(Region(block), replaced)
    for each in (
        block,
        *(r.entry for op in block.ops for inner in op.walk() for r in inner.regions),
    ):
        each.ops = [op for op in each.ops if not (op.results and op.results[0] in replaced)]
