"""Which coordinates are proved in range, which are checked at launch, and which where they occur.

A proof rests on the `kir.check`s that come before the access, and on nothing that an author merely
promises.
"""

from __future__ import annotations

from treadle.intent.analysis.effects import ACCESSES, name_of, shape_of, source_of
from treadle.intent.analysis.expressions import Expressions, Node
from treadle.intent.analysis.knowledge import Knowledge
from treadle.intent.analysis.launch import LONGEST, Launch, Path, Sweep
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.types import I1, INDEX

DIMENSION_LIMIT = 1 << 48  # With dimensions below this, sums of them are known not to wrap.


def outside(op: Op, axis: int, kernel: Op) -> str:
    """The message for a bad coordinate, as a template over it and the extent."""
    if op.kind is kir.HISTOGRAM:
        return "the value {} is outside the histogram, which has {} bins"
    name = name_of(source_of(op), kernel)
    return f"index {{}} is out of bounds for axis {axis} of {name}, whose size is {{}}"


class Bounds:
    """`launch` holds scalar ops and `kir.check`s, to run in order before the kernel's own ops.

    They use the kernel's block arguments and each other's results, and no divisor among them is 0.
    """

    def __init__(self, kernel: Op) -> None:
        self._kernel = kernel
        self._nodes = nodes = Expressions(kernel)
        self._launch = Launch(nodes)
        self._checked: dict[Op, tuple[bool, ...]] = {}
        self.launch = self._launch.ops
        body, known = kernel.regions[0].entry, Knowledge()
        dimensions = [nodes.of(arg) for arg in body.args[: len(kernel["dimensions"])]]
        for dimension in dimensions:
            known.intervals[known.residue(dimension).lead] = (0, DIMENSION_LIMIT - 1)
        if dimensions:
            self._launch.limit(dimensions, DIMENSION_LIMIT, kernel.span)
        self._block(body, known, Path())

    def checked(self, op: Op) -> tuple[bool, ...]:
        """For each term of an access, whether it must be checked where it happens.

        A `kir.histogram` has one entry, for its values, and a `kir.check` one, for its condition.
        """
        return self._checked[op]

    def _block(self, block: Block, known: Knowledge, path: Path | None) -> None:
        """`path` is None where a launch cannot tell when the block runs."""
        for op in block.ops:
            known.refuel()
            if op.kind in ACCESSES or op.kind is kir.HISTOGRAM:
                self._access(op, known.fork(), path)
            elif op.kind is kir.CHECK:
                self._check(op, known, path)
            previous = known
            for at, region in enumerate(op.regions if _concerns(op) else ()):
                inner = (previous if op.name == "scf.while" else known).fork()
                inner.refuel()
                self._block(region.entry, inner, self._enter(op, at, inner, path))
                previous = inner

    def _enter(self, op: Op, at: int, known: Knowledge, path: Path | None) -> Path | None:
        """Learns what holds in a region of `op`, and gives the region's path."""
        nodes, args = self._nodes, op.regions[at].entry.args
        zero, one = nodes.constant(0), nodes.constant(1)
        if op.name == "scf.if":
            condition = nodes.of(op["condition"])
            known.learn(condition, at == 0)
            if at:
                condition = nodes.apply("scalar.xori", I1, condition, nodes.constant(1, I1))
            return path and path.given(condition)
        if op.name == "scf.while" and at == 0:
            self._monotone(op, known)
        elif op.name == "scf.while":
            known.learn(nodes.of(op.regions[0].entry.ops[-1].operands[0]))
        elif op.kind is kir.PARALLEL:
            count, counter = nodes.of(op["count"]), nodes.of(args[0])
            self._count(known, counter, zero, count)
            return path and path.over(Sweep(counter, zero, one, count))
        elif op.name == "scf.for" and args[0].type is INDEX:
            start, stop, step = (
                nodes.of(op[end]) for end in ("lower_bound", "upper_bound", "step")
            )
            if known.prove(known.exact(step) - 1):
                sweep = self._loop(known, nodes.of(args[0]), start, stop, step)
                return path and sweep and path.over(sweep)
        elif op.kind in (kir.REGION_FOLD, kir.REGION_SCAN) and at in (0, 3):
            extent, first, length = nodes.of(op["extent"]), nodes.of(args[0]), nodes.of(args[1])
            end = known.exact(extent)
            known.assume(known.exact(first))
            known.assume(known.exact(length) - 1)
            known.assume(end - known.exact(first) - known.exact(length))
            return (
                path.over(Sweep(first, zero, one, extent, length))
                if path and extent.early
                else None
            )
        return None

    def _monotone(self, loop: Op, known: Knowledge) -> None:
        """Learns which of a `while`'s indices never fall below, or rise above, their start."""
        before, after = (region.entry for region in loop.regions)
        carried = zip(loop.operands, before.args, after.ops[-1].operands, strict=True)
        triples = [list(map(self._nodes.of, each)) for each in carried if each[0].type is INDEX]
        claims = [(sign, a, b, c) for a, b, c in triples for sign in (1, -1)]

        def assume(into: Knowledge) -> None:
            for sign, first, current, _ in claims:
                into.assume((into.exact(current) - into.exact(first)) * sign)

        def survives(trip: Knowledge, sign: int, first: Node, _: Node, then: Node) -> bool:
            trip.refuel()
            return trip.prove((trip.exact(then) - trip.exact(first)) * sign)

        for _, first, _, _ in claims:
            known.exact(first)
        while claims:  # Drop claims until one trip keeps all that are left.
            trip = known.fork()
            trip.refuel()
            assume(trip)
            trip.learn(self._nodes.of(before.ops[-1].operands[0]))
            kept = [claim for claim in claims if survives(trip, *claim)]
            if kept == claims:
                break
            claims = kept
        known.refuel()
        assume(known)

    def _count(self, known: Knowledge, counter: Node, start: Node, stop: Node) -> None:
        low, high = known.exact(start), known.exact(stop)
        known.assume(known.exact(counter) - low)
        known.assume(high - 1 - known.exact(counter))

    def _loop(
        self, known: Knowledge, counter: Node, start: Node, stop: Node, step: Node
    ) -> Sweep | None:
        nodes = self._nodes
        distance = known.exact(stop) - known.exact(start)
        short = known.prove(distance + LONGEST) and known.prove(-distance + LONGEST)
        if step.number not in (None, 1):
            trip = known.atom(0, 1 << 64)
            known.equate(known.exact(counter), known.exact(start) + trip * step.number)
        self._count(known, counter, start, stop)
        count = nodes.subtract(stop, start)
        if step.number != 1:
            last = nodes.subtract(count, nodes.constant(1))
            last = nodes.apply("index.max", INDEX, last, nodes.constant(0))
            stride = nodes.apply("index.max", INDEX, step, nodes.constant(1))
            trips = nodes.add(nodes.apply("index.div", INDEX, last, stride), nodes.constant(1))
            count = nodes.apply("index.min", INDEX, count, trips)
        return Sweep(counter, start, step, count) if short or count is stop else None

    def _check(self, op: Op, known: Knowledge, path: Path | None) -> None:
        condition, *details = map(self._nodes.of, op.operands)
        needed = not known.holds(condition)
        if needed and path and all(node.early for node in (condition, *details)):
            self._launch.require(path, condition, details, op["code"], op["message"], op.span)
            needed = False
        self._checked[op] = (needed,)
        known.refuel()
        known.learn(condition)

    def _access(self, op: Op, known: Knowledge, path: Path | None) -> None:
        nodes = self._nodes
        if op.kind is kir.HISTOGRAM:
            terms, extents, shape = [op["values"]], op.result.type.shape, op["values"].type.shape
        else:
            terms, extents, shape = op["terms"], source_of(op).type.shape, shape_of(op)
        position = nodes.positions(shape, op)
        for at in position:
            known.residue(at)
            path = path and path.over(Sweep(at, nodes.constant(0), nodes.constant(1), *at.operands))
        if op.get("valid") is not None:
            valid = nodes.of(op["valid"], position)
            known.learn(valid)
            path = path and path.given(valid)
        checked = []
        for axis, (term, size) in enumerate(zip(terms, extents, strict=True)):
            known.refuel()
            coordinate, extent = nodes.coordinate(term, position), nodes.of(size)
            settled = known.within(coordinate, extent)
            known.refuel()
            short = not settled and extent.early and known.within(extent, nodes.constant(LONGEST))
            if short and path and (worst := self._launch.worst(path, coordinate, extent)):
                inside = nodes.compare("ult", worst, extent)
                message = outside(op, axis, self._kernel)
                self._launch.require(path, inside, [worst, extent], OUT_OF_BOUNDS, message, op.span)
                settled = True
            checked.append(not settled)
        self._checked[op] = tuple(checked)


def _concerns(op: Op) -> bool:
    return any(each.kind in (*ACCESSES, kir.HISTOGRAM, kir.CHECK) for each in op.walk())
