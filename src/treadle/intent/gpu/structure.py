"""Which ops of a kernel are *steps*, which run where they stand, and how long each value is wanted.

Every other op is a recipe, which is followed wherever one of its elements is needed. A load is a
snapshot, so it is a step if something may overwrite its elements before its last use.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from treadle.intent.analysis import check
from treadle.intent.analysis.dependence import varying
from treadle.intent.analysis.effects import ACCESSES, effects, parameters_of, source_of
from treadle.intent.analysis.effects import shape_of as accessed_shape
from treadle.intent.gpu.ops import Variant
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op, Value
from treadle.ir.rewrite import captures
from treadle.ir.table import OpKind
from treadle.loom.types import Shaped

Extent = int | Value
WRITES = (kir.STORE, kir.SCATTER, kir.ATOMIC)
_RECIPES = (kir.IOTA, kir.BROADCAST, kir.RESHAPE, kir.MAP, kir.REDUCE, kir.CONTRACT, kir.LOAD)
_DEEPEST = 2  # The most products that one recipe nests; each level repeats those inside it.


class Label(NamedTuple):
    """A tensor's `occurrence`th axis with this extent, or the counter of a parallel `loop`."""

    extent: Extent
    occurrence: int = 0
    loop: Op | None = None

    @property
    def counter(self) -> Value | None:
        return self.loop.regions[0].entry.args[0] if self.loop else None


def shape_of(value: Value) -> tuple[Any, ...]:
    return value.type.shape if isinstance(value.type, Shaped) else ()


def labels_of(value: Value) -> tuple[Label, ...]:
    shape = shape_of(value)
    return tuple(Label(extent, shape[:axis].count(extent)) for axis, extent in enumerate(shape))


def scanned_labels(op: Op) -> list[Label]:
    """For each output of a scan or a region scan, the label that it is made along."""
    if op.kind is kir.SCAN:
        return [labels_of(op.result)[op["axis"]]]
    axes = op["axes"] if op.kind is kir.REGION_SCAN else ()
    return [labels_of(output)[axis] for output, axis in zip(op.results, axes, strict=False)]


def is_view(value: Value) -> bool:
    return isinstance(value.type, Shaped) and value.type.form == "view"


def literal(value: Value) -> Any:
    return value.op["value"] if value.op and value.op.name.endswith(".constant") else None


def is_identity(term: Value | kir.Range, extent: Extent, shape: Sequence[Extent]) -> bool:
    """Whether a term of an access of this shape takes the whole of an axis of that extent."""
    if isinstance(term, Value):
        return False
    return literal(term.start) == 0 and literal(term.step) == 1 and shape[term.axis] == extent


def kept_axes(source: Sequence[Extent], result: Sequence[Extent]) -> dict[int, int]:
    """The result axis of each source axis that a reshape leaves as it is."""
    before, after = ([pair for pair in enumerate(x) if pair[1] != 1] for x in (source, result))
    kept = {}
    for end in (0, -1):
        while before and after and before[end][1] == after[end][1]:
            axis = before.pop(end)[0]
            kept[axis] = after.pop(end)[0]
    return kept


def sides_of(op: Op, outer: Sequence[Any], inner: Sequence[Any]) -> tuple[tuple[Any, ...], ...]:
    """What each operand of a contraction has on its axes, given the result's and the pairs'."""
    rest = iter(outer)
    left = {i: each for (i, _), each in zip(op["reduce"], inner, strict=True)}
    lhs = [left[i] if i in left else next(rest) for i in range(len(shape_of(op["lhs"])))]
    right = {j: lhs[i] for i, j in (*op["reduce"], *op["batch"])}
    rhs = [right[j] if j in right else next(rest) for j in range(len(shape_of(op["rhs"])))]
    return tuple(lhs), tuple(rhs)


def _behind(value: Value, through: Sequence[OpKind]) -> list[Op]:
    """The ops that make a tensor, as far back as ops of these kinds lead."""
    found = [value.op] if value.op and shape_of(value) else []
    for op in found:
        inputs = {x.op: None for x in op.operands if x.op and shape_of(x) and op.kind in through}
        found += [each for each in inputs if each not in found]
    return found


class Structure:
    """`order` numbers the ops as they are written, and `last` is the last step that wants a value.

    That step is in the value's own block. A `late` load is overwritten only by that step itself.

    A parallel loop has a label in `loops` unless a tensor within it has that label, and `around`
    has the parallel loops that each op is in. A store in `reshaped` runs over the source of that
    reshape, so that the sums behind it stay apart from the axes that it merges.
    """

    def __init__(self, kernel: Op, variant: Variant) -> None:
        self.kernel = kernel
        self.wide = variant.wide
        self.bounds = check(kernel)
        self.order = {op: at for at, op in enumerate(kernel.walk())}
        self.steps: set[Op] = set()
        self.late: set[Op] = set()
        self.last: dict[Value, int] = {}
        self.uses: dict[Op, list[Value]] = {}
        self.surveys: dict[tuple[Op, ...], Any] = {}
        self.varying = cache(varying)
        self.written = effects(kernel).writes
        views = list(parameters_of(kernel))
        self.unit = dict(zip(views, variant.unit, strict=True))
        self.dense = {views[at] for at in variant.dense}
        self._overlaps = {frozenset((views[i], views[j])): same for i, j, same in variant.overlaps}
        self._products: dict[Value, int] = {}
        self.loops: dict[Op, Label] = {}
        self.around: dict[Op, tuple[Op, ...]] = {}
        self.reshaped: dict[Op, Op] = {}
        self._block(kernel.regions[0].entry, ())

    def overlap(self, a: Value, b: Value) -> bool:
        return a is b or frozenset((a, b)) in self._overlaps

    def same(self, a: Value, b: Value) -> bool:
        return a is b or self._overlaps.get(frozenset((a, b)), False)

    def among(self, view: Value, others: Iterable[Value]) -> bool:
        return any(self.overlap(view, other) for other in others)

    def is_early(self, value: Extent) -> bool:
        """Whether the host can compute a scalar."""
        if isinstance(value, int) or value.op is None:
            return isinstance(value, int) or value in self.kernel.regions[0].entry.args
        plain = value.op.name.startswith(("scalar.", "index.", "scf.select"))
        return plain and all(map(self.is_early, value.op.operands))

    def limits(self, index: Value) -> Iterator[Extent]:
        """What an index cannot exceed: its loop's end, or an axis that a range this long is on."""
        for op in self.order:
            if op.kind is kir.PARALLEL or op.name == "scf.for":
                if op.regions[0].entry.args[0] is index:
                    yield op.operands[op.name == "scf.for"]
            elif op.kind in ACCESSES and not op.get("valid") and index in accessed_shape(op):
                for term, extent in zip(op["terms"], shape_of(source_of(op)), strict=True):
                    if isinstance(term, kir.Range) and accessed_shape(op)[term.axis] is index:
                        yield from [extent] * (literal(term.step) != 0 and extent is not index)

    def steps_of(self, ops: Sequence[Op]) -> list[Op]:
        return [op for op in ops if op in self.steps]

    def segments(self, ops: Sequence[Op]) -> list[Sequence[Op]]:
        """The ops, cut before each step that no result of an earlier step reaches."""
        starts, reach = [], -1
        for at, op in enumerate(ops):
            if op in self.steps:
                starts += [at] * (reach < self.order[op])
                reach = max([reach, *(self.last.get(result, -1) for result in op.results)])
        return [ops[a:b] for a, b in zip([0, *starts[1:]], [*starts[1:], None], strict=True)]

    def escaping(self, ops: Sequence[Op]) -> list[Value]:
        """The results of the steps among `ops` that are wanted after them."""
        results = [result for op in self.steps_of(ops) for result in op.results]
        return [result for result in results if self.last.get(result, -1) > self.order[ops[-1]]]

    def _block(self, block: Block, around: tuple[Op, ...]) -> None:
        for op in block.ops:
            self.around[op] = around
            used = captures(op)
            self.uses[op] = [*used, *(n for value in used for n in value.type.values())]
            depth = max((self._products.get(value, 0) for value in used), default=0)
            depth += op.kind is kir.CONTRACT
            if op.kind is kir.STORE and (reshape := self._merging(op)):
                self.reshaped[op] = reshape
            if self._is_step(op) or depth > _DEEPEST:
                self.steps.add(op)
            else:
                self._products.update(dict.fromkeys(op.results, depth))
            for region in op.regions if op in self.steps else ():
                self._block(region.entry, (*around, op) if op.kind is kir.PARALLEL else around)
            if op.kind is kir.PARALLEL:
                self._label(op, around)
        own = set(block.ops)
        writes: list[tuple[Op, frozenset[Value]]] = []
        for op in reversed(block.ops):
            last = max((self.last.get(result, -1) for result in op.results), default=-1)
            if op.kind is kir.LOAD and is_view(op["source"]):
                before = [(step, views) for step, views in writes if self.order[step] <= last]
                threats = [step for step, views in before if self.among(op["source"], views)]
                self.steps.update([op] * bool(threats))
                if [(each.kind, self.order[each]) for each in threats] == [(kir.STORE, last)]:
                    self.late.add(op)
            elif op in self.steps and (views := effects(op).writes):
                writes.append((op, views))
            if op in self.steps or op is block.ops[-1]:
                last = self.order[op]
            for value in self.uses[op]:
                if value.op in own:
                    self.last[value] = max(self.last.get(value, -1), last)

    def _label(self, loop: Op, around: Sequence[Op]) -> None:
        extents = [
            n if (n := literal(x["count"])) is not None else x["count"] for x in (*around, loop)
        ]
        label = Label(extents[-1], extents.count(extents[-1]) - 1)
        inner = [op for op in loop.walk() if op in self.steps]
        tensors = [value for op in inner for value in self.tensors_of(op)]
        if not any(label in labels_of(value) for value in tensors):
            self.loops[loop] = label

    def tensors_of(self, step: Op) -> list[Value]:
        """The values whose labels say how a step is cut."""
        if step.kind in WRITES:
            return [self.reshaped[step]["source"] if step in self.reshaped else step["value"]]
        return [*step.results, *(arg for each in step.regions for arg in each.entry.args)]

    def _merging(self, store: Op) -> Op | None:
        """A reshape that makes one axis of a stored value from several, after a sum."""
        for op in _behind(store["value"], (kir.MAP,)):
            if op.kind is kir.RESHAPE:
                before, after = shape_of(op["source"]), shape_of(op.result)
                merges = len(after) == len(kept_axes(before, after)) + 1 < len(before)
                inner = _behind(op["source"], (kir.MAP, kir.BROADCAST))
                if merges and any(each.kind in (kir.REDUCE, kir.CONTRACT) for each in inner):
                    return op
        return None

    def _is_step(self, op: Op) -> bool:
        if op.kind is kir.CHECK:
            return self.bounds.checked(op)[0]
        plain = op.kind in (*_RECIPES, kir.BUFFER) or op.name.startswith(("scalar.", "index."))
        return not plain and op.name not in ("scf.select", "scf.yield", "scf.condition")
