"""Groups statements into tasks that each do one tile, and shrinks the buffers private to a tile.

A group is as long a run as has a class, so that its intermediate results stay in the cache. One
`cpu.tasks` directly inside another merges with it. Only the outermost runs on several threads.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce

from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.classes import Class, Group, aligned, is_position, statements_in
from treadle.intent.cpu.footprints import Views, defined_in, is_total, touches
from treadle.intent.cpu.sizes import Sizer, ceiling, quotient
from treadle.intent.cpu.vectorize import most
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import captures, clone, replace_uses
from treadle.loom.build import Builder
from treadle.loom.lowering.items import CHECK
from treadle.loom.types import I64, Shaped

_LONGEST = 64  # Members of a group.
_PARTIAL = 1 << 14  # Elements for each task of a reduction to one value.


class Tiler:
    def __init__(self, program: Op, views: Views, config: Mapping[str, int]) -> None:
        self.views = views
        self.config = config
        self.capabilities = program["capabilities"]
        self.threads = program.regions[0].entry.args[-1]
        self.uses = Counter(value for op in program.walk() for value in op.uses())

    def block(self, block: Block, outer: Sequence[Value] | None) -> None:
        """`outer` has the counts of the tasks around the block, and is None outside any."""
        pending, done = block.ops[::-1], list[Op]()
        while pending:
            op = pending.pop()
            found = self._group(op, pending, outer)
            if found is not None:
                done += found
            elif op.kind is cpu.TASKS:
                self.block(op.regions[0].entry, [*(outer or ()), op["count"]])
                done += self._merged(op)
            elif op.kind is cpu.REDUCE and outer is None and not cpu.kept_axes(op):
                done += self._split(op)
            else:
                for region in op.regions if op.kind not in cpu.STATEMENTS else ():
                    self.block(region.entry, outer)
                done.append(op)
        block.ops = done

    def _can_join(self, op: Op) -> bool:
        inner = list(op.walk())
        silent = not any(self.uses[result] for result in op.results)
        return silent and bool(statements_in(op)) and all(x.kind is not cpu.TASKS for x in inner)

    def _group(
        self, first: Op, pending: list[Op], outer: Sequence[Value] | None
    ) -> list[Op] | None:
        """Takes the ops of the best group that starts with `first`; gives what replaces them."""
        if not self._can_join(first):
            return None
        extents = statements_in(first)[0]["extents"]
        axes = [axis for axis, extent in enumerate(extents) if (most(extent) or 2) > 1]
        runs = [run for axis in axes if (run := self._longest(first, axis, pending))]
        if not runs:
            return None
        group, picks, ahead = max(runs, key=lambda run: len(run[0].members))
        classes = [picks]
        for axis in axes:
            if more := group.find(axis, classes):
                classes.append(more)
        # Within a task, a lone pass gains nothing from tiles unless they can become tasks too.
        alone = (
            len(group.statements) == 1
            and first.kind is not cpu.PRODUCT
            and "across" not in first.attrs
        )
        if outer is not None and alone and len(extents) == 1:
            return None
        del pending[len(pending) - len(group.members) - len(ahead) + 1 :]
        return [*ahead, *self._tiled(group, classes, outer or ())]

    def _longest(
        self, first: Op, axis: int, pending: Sequence[Op]
    ) -> tuple[Group, Class, list[Op]] | None:
        """The group, its class, and the ops between its members, which move ahead of it."""
        best, members, between = None, list[Op](), list[Op]()
        for op in (first, *reversed(pending)):
            if not self._can_join(op):
                clash = self.views.clashes(
                    touches(op), [x for each in members for x in touches(each)]
                )
                if clash or statements_in(op) or op.kind.effect == "terminator":
                    break
                between.append(op)
                continue
            group = Group([*members, op], self.views)
            picks = group.find(axis) if len(members) < _LONGEST else None
            if picks is None or _spoils(op, picks, members):
                break
            members.append(op)
            best = group, picks, list(between)
        return best

    def _tiled(self, group: Group, classes: list[Class], outer: Sequence[Value]) -> list[Op]:
        head = group.statements[0]
        classes.sort(
            key=lambda picks: (any(picks[x] == x.get("lanes", -1) for x in picks), picks[head])
        )
        extents = [head["extents"][picks[head]] for picks in classes]
        local = self._local_buffers(group)
        lone = group.members == [head] and len(head.get("identities", ())) == 1
        if lone and "lanes" in head.attrs and head["roles"][head["lanes"]] == "reduce":
            head.attrs["together"] = 4
        b = Builder()
        b.span = head.span
        sizes = Sizer(b, group, classes, bool(local), self.config, self.capabilities).sizes(
            extents, outer, self.threads
        )
        counts = [ceiling(b, extent, size) for extent, size in zip(extents, sizes, strict=True)]
        with b.inside(b.nested(I64)) as (task,):
            tiles = []
            for at, extent, size in zip(_digits(b, task, counts), extents, sizes, strict=True):
                start = b.mul(at, size)
                tiles.append((start, b.apply("minui", b.sub(extent, start), size)))
            moved = self._shrink(group, local, classes, tiles)
            for picks, (start, length) in zip(classes, tiles, strict=True):
                for statement, axis in picks.items():
                    if axis is not None:
                        _restrict(statement, axis, start, length)
            b.scope.block.ops += [*moved.values(), *group.members]
            region = b.close(b.scope)
        replace_uses(region, {view: op.result for view, op in moved.items()})
        b.emit(cpu.TASKS, (), [region], count=reduce(b.mul, counts))
        return b.root.block.ops

    def _local_buffers(self, group: Group) -> list[Value]:
        """The buffers that only this group touches."""
        counts = Counter(touch.view for touch in group.touches)
        return [view for view, n in counts.items() if view.op is not None and n == self.uses[view]]

    def _shrink(
        self,
        group: Group,
        local: Sequence[Value],
        classes: Sequence[Class],
        tiles: Sequence[tuple[Value, Value]],
    ) -> dict[Value, Op]:
        """Cuts buffers down to the tile. Gives a new one for each that was outside the group."""
        moved: dict[Value, Op] = {}
        for view in local:
            assert view.op is not None
            shape, starts = list(view.type.shape), list(view.op["starts"])
            own, narrowed = [touch for touch in group.touches if touch.view is view], 0
            for picks, tile in zip(classes, tiles, strict=True):
                common = set.intersection(*(aligned(touch, picks, group.hidden) for touch in own))
                for at in [at for at, form in common if is_position(form)][:1]:
                    (starts[at], shape[at]), narrowed = tile, narrowed + 1
            inside = view in group.hidden
            if inside or narrowed == len(classes):
                op = view.op if inside else moved.setdefault(view, clone(view.op, {}))
                op.result.type, op.attrs["starts"] = (
                    Shaped("view", shape, view.type.element),
                    tuple(starts),
                )
        return moved

    def _merged(self, op: Op) -> list[Op]:
        """Tasks, with what does not depend on the task ahead of them and inner tasks merged in."""
        body, hidden, ahead = op.regions[0].entry, defined_in(op), list[Op]()
        for inner in body.ops:
            if is_total(inner) and hidden.isdisjoint(inner.operands):
                ahead.append(inner)
                hidden -= {inner.result}
        body.ops = [inner for inner in body.ops if inner not in ahead]
        before, last = body.ops[:-2], body.ops[-2:][0]
        if last.kind is not cpu.TASKS or last["count"] in hidden:
            return [*ahead, op]
        acting = [
            x
            for top in before
            for x in top.walk()
            if x.kind.effect == "write" and x.kind is not CHECK
        ]
        read = [touch for inner in before for touch in touches(inner)]
        shared = any(
            inner.kind is cpu.BUFFER and inner.result in captures(last) for inner in before
        )
        if acting or shared or self.views.clashes(read, touches(last)):
            return [*ahead, op]
        b, counts, inner_body = Builder(), [op["count"], last["count"]], last.regions[0].entry
        with b.inside(b.nested(I64)) as (task,):
            digits = _digits(b, task, counts)
            b.scope.block.ops += [*before, *inner_body.ops]
            region = Region(b.scope.block)
        replace_uses(region, dict(zip([*body.args, *inner_body.args], digits, strict=True)))
        b.emit(cpu.TASKS, (), [region], count=b.mul(*counts))
        return [*ahead, *b.root.block.ops]

    def _split(self, op: Op) -> list[Op]:
        """A reduction to one value as tasks that each reduce a block, and a reduction of theirs.

        Blocks do not depend on the number of threads, so neither does the result.
        """
        extents, identities, b = op["extents"], op["identities"], Builder()
        if all((most(extent) or _PARTIAL) < 128 for extent in extents):
            return [op]
        b.span, zero = op.span, b.constant(0)
        row = reduce(b.mul, extents[1:], b.constant(1))
        size = b.apply("maxsi", quotient(b, b.constant(_PARTIAL), row), 1)
        count = ceiling(b, extents[0], size)
        types = [Shaped("view", [count], value.type) for value in identities]
        partials = [b.emit(cpu.BUFFER, [type], starts=(zero,)).result for type in types]
        final = clone(op, {})
        with b.inside(b.nested(I64)) as (task,):
            start = b.mul(task, size)
            _restrict(op, 0, start, b.apply("minui", b.sub(extents[0], start), size))
            with b.inside(b.nested(*(arg.type for arg in cpu.finish_of(op).args))) as args:
                for value, view in zip(args[len(extents) :], partials, strict=True):
                    b.emit(cpu.STORE, value=value, view=view, indices=(task,))
                op.regions = [*op.regions[:2], b.close(b.scope)]
            b.scope.block.ops.append(op)
            region = b.close(b.scope)
        b.emit(cpu.TASKS, (), [region], count=count)
        with b.inside(b.nested(I64)) as (at,):
            loads = [
                b.emit(cpu.LOAD, [x.type.element], view=x, indices=(at,)).result for x in partials
            ]
            final.regions = [b.close(b.scope, loads), *final.regions[1:]]
        del cpu.finish_of(final).args[1 : len(extents)]
        final.attrs |= {"extents": (count,), "starts": (zero,), "roles": ("reduce",), "lanes": 0}
        return [*b.root.block.ops, final]


def _spoils(op: Op, picks: Class, members: Sequence[Op]) -> bool:
    """Whether joining would cut a large statement only along its rows, for a small one's sake."""
    ranks = [len(statement["extents"]) for member in members for statement in statements_in(member)]
    return bool(ranks) and any(
        picks[x] == x.get("lanes", -1) and len(x["extents"]) > max(ranks) for x in statements_in(op)
    )


def _restrict(statement: Op, axis: int, start: Value, extent: Value) -> None:
    for name, value in (("starts", start), ("extents", extent)):
        statement.attrs[name] = (*statement[name][:axis], value, *statement[name][axis + 1 :])


def _digits(b: Builder, number: Value, counts: Sequence[Value]) -> list[Value]:
    """A position among the product of `counts`, the last of which varies fastest."""
    digits = []
    for count in counts[:0:-1]:
        digits.append(quotient(b, number, count, "remui"))
        number = quotient(b, number, count)
    return [number, *digits[::-1]]
