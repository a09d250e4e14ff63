"""Statements as loops over blocks of a fixed shape. Weft decides how a block meets the hardware."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import product

from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import is_total
from treadle.intent.cpu.vectorize import most
from treadle.intent.providers.weft.blocks import Blocks
from treadle.intent.providers.weft.mlir import Axis, Values, array, form, strings
from treadle.intent.providers.weft.scalars import BRANCHING
from treadle.intent.providers.weft.values import BITS, element_of
from treadle.ir.core import Block, Op, Region, Value
from treadle.loom import folds

Point = Mapping[int, Value]
Body = Callable[..., Values | None]

_LANES, _ROWS, _DEPTH = 64, 16, 32
_REDUCTIONS = {
    "addf": "add", "addi": "add", "maxsi": "max", "maxnumf": "max", "minsi": "min",
    "minnumf": "min",
}  # fmt: skip


class Statement:
    """`blocked` has the axes that run across a block. The others take one point at a time."""

    def __init__(self, code: Blocks, op: Op) -> None:
        self.code, self.w, self.op = code, code.w, op
        self.starts, self.extents = code.all(op["starts"]), code.all(op["extents"])
        self.rank = len(self.extents)
        self.blocked: dict[int, Axis] = {}
        self.inner = [at for at, role in enumerate(op["roles"]) if role in ("reduce", "scan")]
        self.outer = [at for at in range(self.rank) if at not in self.inner]

    def _block(self, axis: int | None, size: int) -> None:
        if axis is not None and (limit := most(self.op["extents"][axis]) or size) > 1:
            self.blocked[axis] = Axis(axis + 1, min(size, 1 << (limit - 1).bit_length()))

    def _over(
        self, axes: Sequence[int], body: Body, point: Point, inits: Values = ()
    ) -> list[Value]:
        """Loops over more axes. `body` takes the point and the carried values."""
        if not axes:
            return list(body(point, *inits) or ())
        code, w, (axis, *rest) = self.code, self.w, sorted(axes, key=self.blocked.__contains__)
        extent, across = self.extents[axis], self.blocked.get(axis)
        known = folds.elements(self.op["extents"][axis])

        def trip(at: Value, *values: Value) -> list[Value]:
            if across:
                at, exact = (
                    w.binary("add", w.iota(across), at),
                    known and not known[0] % across.size,
                )
                code.tails[across] = None if exact else w.compare("lt", at, extent)
            if self.op.get("reverse") and axis in self.inner:
                at = w.binary("sub", w.binary("sub", extent, 1), at)
            if folds.elements(self.op["starts"][axis]) != (0,):
                at = w.binary("add", at, self.starts[axis])
            found = self._over(rest, body, {**point, axis: at}, values)
            if across:
                del code.tails[across]
            return found

        size = across.size if across else 1
        if known and 0 < known[0] <= size:
            return trip(w.constant(0), *inits)
        return code.count(extent, size, trip, inits)

    def _region(self, at: int, point: Point, *values: Value) -> list[Value]:
        """Runs a region. An axis that the point lacks is one that the region does not use."""
        position = [point.get(axis, start) for axis, start in enumerate(self.starts)]
        return self.code.block(self.op.regions[at].entry, *position, *values)

    def map(self) -> None:
        self._block(self.op.get("lanes"), _LANES)
        if (across := self.op.get("across")) is not None:
            self._block(across, _ROWS)
        self._over(self.outer, partial(self._region, 0), {})

    def holds(self) -> Values:
        w, ends = self.w, zip(self.starts, self.extents, strict=True)
        corners = product(*((at, w.binary("add", at, w.binary("sub", n, 1))) for at, n in ends))
        truths = [self._region(0, dict(enumerate(corner)))[0] for corner in corners]
        return [reduce(partial(w.binary, "and"), truths)]

    # Reductions and scans

    def fold(self) -> None:
        lanes = self.op.get("lanes")
        if lanes in self.inner and not _is_closed(self.op.regions[1].entry):
            lanes = max(self.outer, default=None)
        self._block(lanes, _LANES)
        along = self.blocked.get(lanes) if lanes in self.inner else None
        each = self._scan if self.op.kind is cpu.SCAN else self._reduce
        self._over(self.outer, partial(each, along), {})

    def _combine(self, left: Values, right: Values) -> list[Value]:
        return self.code.block(self.op.regions[1].entry, *left, *right)

    def _combiner(self, end: str) -> Region:
        """Weft's combining regions see nothing outside themselves, not even a constant."""
        inner, block = Blocks(), self.op.regions[1].entry
        args = inner.w.root.block.args = [Value(form(element_of(x.type))) for x in block.args]
        inner.w.emit(f"weft_kernel.{end}", inner.block(block, *args), effect="terminator")
        return Region(inner.w.root.block)

    def _reduce(self, along: Axis | None, point: Point) -> None:
        code, w = self.code, self.w
        axes = (along,) if along else tuple(code.tails)

        def step(at: Point, *totals: Value) -> Values:
            new = self._combine(totals, self._region(0, at))
            if along and (tail := code.tails[along]):
                new = code.chosen(tail, new, totals)
            return code.whole(new)

        inits = [w.fit(value, axes) for value in code.all(self.op["identities"])]
        totals = self._over(self.inner, step, point, inits)
        if along and (kinds := _reductions(self.op.regions[1].entry)):
            totals = [w.reduce(kind, x, along) for kind, x in zip(kinds, totals, strict=True)]
        elif along:
            types, region = [form(x.type.element) for x in totals], self._combiner("reduce_yield")
            name = "weft_kernel.reduce_region"
            totals = w.emit(name, totals, types, "axis = 0 : i64", [region]).results
        self._region(2, point, *totals)

    def _scan(self, along: Axis | None, point: Point) -> None:
        code, w = self.code, self.w

        def step(at: Point, *before: Value) -> Values:
            after = self._combine(before, self._region(0, at))
            self._region(2, at, *(before if self.op.get("exclusive") else after))
            return code.whole(after)

        def pick(values: Values, selector: str, index: Value) -> list[Value]:
            name, properties = "weft_kernel.extract", f"selectors = {strings([selector])}"
            types = [form(x.type.element, index.type.axes) for x in values]
            return [
                w.pure(name, [x, index], type, properties)
                for x, type in zip(values, types, strict=True)
            ]

        def steps(axis: Axis, at: Point, *before: Value) -> Values:
            """Points past the end come last, so that they change no prefix."""
            terms, region = code.whole(self._region(0, at)), self._combiner("scan_yield")
            types, properties = [x.type for x in terms], "axis = 0 : i64, reverse = false"
            prefixes = w.emit("weft_kernel.scan", terms, types, properties, [region]).results
            shown = after = code.whole(self._combine(before, prefixes))
            if self.op.get("exclusive"):
                previous = w.unsigned(w.binary("max", w.binary("sub", w.iota(axis), 1), 0))
                first = w.compare("eq", w.iota(axis), 0)
                shown = code.chosen(first, before, pick(after, "gather", previous))
            self._region(2, at, *shown)
            return pick(after, "index", w.constant(axis.size - 1, "index"))

        inits = code.whole(code.all(self.op["identities"]))
        self._over(self.inner, partial(steps, along) if along else step, point, inits)

    # Products

    def product(self) -> None:
        code, w, roles = self.code, self.w, self.op["roles"]
        last = {role: at for at, role in enumerate(roles)}
        for role, size in (("m", _ROWS), ("n", _LANES), ("reduce", _DEPTH)):
            self._block(last[role], size)
            self.blocked.setdefault(last[role], Axis(last[role] + 1, 2))
        m, n, k = (self.blocked[last[role]] for role in ("m", "n", "reduce"))
        element = element_of(cpu.finish_of(self.op).args[-1].type)

        def factor(side: int, point: Point, other: str) -> Value:
            tails = dict(code.tails)
            del code.tails[self.blocked[last[other]]]
            (value,) = self._region(side, {at: x for at, x in point.items() if at != last[other]})
            code.tails = tails
            return value

        def step(point: Point, total: Value) -> Values:
            sides = _narrowest([factor(0, point, "n"), factor(1, point, "m")])
            if tail := code.tails[k]:
                sides = [w.select(tail, side, 0) for side in sides]
            sides = [w.fit(sides[0], (m, k)), w.fit(sides[1], (k, n))]
            properties = f"over = {array([k.identity])}, acc_type = {element}"
            part = w.pure("weft_kernel.outer_contract", sides, total.type, properties)
            return [w.binary("add", total, part)]

        def tile(point: Point) -> None:
            zeros = w.fit(w.constant(0, element), (m, n))
            self._region(2, point, *self._over(self.inner, step, point, [zeros]))

        self._over(self.outer, tile, {})


def _narrowest(sides: Values) -> Values:
    """Factors as they were before they widened, since matrix engines take them so."""
    sources = [x.op.operands[0] for x in sides if x.op and x.op.name == "weft_kernel.widen"]
    elements = [source.type.element for source in sources]
    return sources if elements in (["si8"] * 2, ["f16"] * 2) else sides


def _is_closed(combine: Block) -> bool:
    """Whether a region is straight arithmetic on its arguments and on constants."""
    own = {*combine.args, *(result for op in combine.ops for result in op.results)}
    used = (value for op in combine.ops for value in op.operands)
    straight = all(is_total(op) and op.kind.lanewise not in BRANCHING for op in combine.ops[:-1])
    return straight and all(value in own or folds.elements(value) for value in used)


def _reductions(combine: Block) -> list[str] | None:
    """The kinds of Weft's own `reduce` that the members of a tuple take, if each has one."""
    results, kinds = combine.ops[-1].operands, []
    for at, result in enumerate(results):
        op, element = result.op, element_of(result.type)
        if op is None or {*op.operands} != {*combine.args[at :: len(results)]}:
            return None
        if op.kind.lanewise not in _REDUCTIONS or BITS[element] < 32:
            return None
        kinds.append(_REDUCTIONS[op.kind.lanewise])
    return kinds
