"""Which axes a run of ops can be cut along, found by following what each step asks of each recipe.

A label is *separable* if the ops may run for one tile of that axis after another, in any order:
every write has the axis, every result of a step that has it is wanted only at the tile's own
positions, and accesses that could meet all move along it alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from treadle.intent.analysis.affine import Affine, affine, index_form
from treadle.intent.analysis.effects import shape_of as accessed_shape
from treadle.intent.analysis.effects import source_of
from treadle.intent.gpu.structure import (
    WRITES,
    Extent,
    Label,
    Structure,
    is_identity,
    is_view,
    kept_axes,
    labels_of,
    literal,
    scanned_labels,
    shape_of,
    sides_of,
)
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value

Labels = tuple[Label | None, ...]  # None stands for positions that no label gives.
_COMMUTING = ("addf", "addi", "maximumf", "minimumf", "maxsi", "minsi", "maxui", "minui")


class Access(NamedTuple):
    op: Op
    labels: Labels


class Product(NamedTuple):
    """A contraction, and the labels that only its left, or only its right, operand has."""

    op: Op
    rows: Labels
    columns: Labels


class Survey:
    """`ordered` has the labels that are separable only in order, and the scans that make them so.

    A `repeating` label is the axis of a sum that each of its tiles would compute anew. `counters`
    has the labels of the parallel loops, and `shapes` those of the tensors that are made in full.
    """

    def __init__(self, structure: Structure, steps: Sequence[Op]) -> None:
        self.structure = structure
        self.accesses: list[Access] = []
        self.products: list[Product] = []
        self.sums: list[Access] = []
        self.shapes: set[tuple[Extent, ...]] = set()
        self.counters: dict[Value, Label] = {}
        self.ordered: dict[Label, list[Op]] = {}
        self.repeating: set[Label] = set()
        self.sliced = self.loops = False
        self.steps = steps
        self._first = structure.order[self.steps[0]] if self.steps else 0
        self._labels: dict[Label, None] = {}
        self._broken: set[Label] = set()
        self._pinned: set[Value] = set()
        self._looped: set[Op] = set()
        self._merged: dict[tuple[Op, Labels], Labels] = {}
        self._pending: list[tuple[Value, Labels]] = []
        for step in self.steps:
            self._step(step, False)
        seen = set()
        while self._pending:
            if (wish := self._pending.pop()) not in seen:
                seen.add(wish)
                self._follow(*wish)
        self._find_repeating()
        self.separable = self._separable(structure.escaping(steps))

    def is_outer(self, value: Extent) -> bool:
        """Whether a scalar is the same throughout the steps, and can be had before them."""
        if isinstance(value, int):
            return True
        op, order = value.op, self.structure.order
        if op is None:
            return value not in self._pinned
        plain = op.name.startswith(("index.", "scalar."))
        return order[op] < self._first or (plain and all(map(self.is_outer, op.operands)))

    def _find_repeating(self) -> None:
        """Beside a product of matrices, summing its operands again for each tile costs little."""
        matrices = [each for each in self.products if each.rows and each.columns]
        for op, labels in self.sums:
            if all(op is not each.op for each in matrices):
                own = {*labels, *self.loop_labels(op)}
                alike = {label for label in self._labels if label.extent in summed_extents(op)}
                self.repeating.update(alike - own)
        sides = [label for each in matrices for label in (*each.rows, *each.columns)]
        if None not in sides:
            self.repeating.difference_update(sides)

    def loop_labels(self, op: Op) -> dict[Label, Op]:
        """The parallel loops among the steps that an op is in."""
        structure = self.structure
        inner = [x for x in structure.around[op] if structure.order[x] >= self._first]
        return {structure.loops[loop]: loop for loop in inner if loop in structure.loops}

    def _separable(self, escaping: Sequence[Value]) -> list[Label]:
        found = [label for label in self._labels if label not in self._broken]
        if any(step.kind is kir.CHECK for step in self.steps):
            return []  # What follows a check depends on it, also past these ops.
        for op in (access.op for access in self.accesses if access.op.kind in WRITES):
            own = {*labels_of(*self.structure.tensors_of(op)), *self.loop_labels(op)}
            found = [label for label in found if label in own]
        for value in escaping:
            found = [label for label in found if label in labels_of(value)]
        for a, b in combinations_with_replacement(self.accesses, 2):
            if found and self._may_meet(a.op, b.op):
                found = [label for label in found if self._agree(a, b, label)]
        known = all(self.is_outer(n) for value in escaping for n in shape_of(value))
        return [label for label in found if known and self.is_outer(label.extent)]

    def meets(self, other: Survey) -> bool:
        return any(self._may_meet(a.op, b.op) for a in self.accesses for b in other.accesses)

    def _may_meet(self, a: Op, b: Op) -> bool:
        if a.kind is b.kind is kir.LOAD or not self.structure.overlap(source_of(a), source_of(b)):
            return False
        if a is b and (a not in self._looped or a.kind is kir.SCATTER):
            return False
        blind = all(op.results and op.result not in self.structure.last for op in (a, b))
        return not (blind and a.get("kind") == b.get("kind") and a.get("kind") in _COMMUTING)

    def _agree(self, a: Access, b: Access, label: Label) -> bool:
        """Whether two accesses can meet only at one and the same position along the label."""
        loop = self.loop_labels(a.op).get(label)
        if loop and loop not in self._looped and loop is self.loop_labels(b.op).get(label):
            return True  # The language says so.
        if not self.structure.same(source_of(a.op), source_of(b.op)):
            return False
        for x, y in zip(a.op["terms"], b.op["terms"], strict=True):
            if (line := self._line(a, x, label)) and line == self._line(b, y, label):
                return True
        return False

    def _line(
        self, access: Access, term: Value | kir.Range, label: Label
    ) -> tuple[Affine, int] | None:
        """A term as a start plus a step, which is not 0, times the position along the label."""
        if isinstance(term, kir.Range):
            start = affine(term.start)
            step = literal(term.step) if access.labels[term.axis] == label else 0
        elif not shape_of(term) and (loop := self.loop_labels(access.op).get(label)):
            start, counter = affine(term), loop.regions[0].entry.args[0]
            step = start.terms.pop(counter, 0)
        else:
            return None
        return (start, step) if step and all(map(self.is_outer, start.terms)) else None

    def _step(self, op: Op, nested: bool, looped: bool = False) -> None:
        self._looped.update([op] * looped)
        self._pinned.update(op.results, (arg for each in op.regions for arg in each.entry.args))
        self._scalars(op)
        for value in self.structure.tensors_of(op):
            self.shapes.add(shape_of(value))
            self._labels.update(dict.fromkeys(labels_of(value)))
        if reshape := self.structure.reshaped.get(op):
            own = labels_of(reshape["source"])
            kept = {
                at: own[axis]
                for axis, at in kept_axes(
                    *map(shape_of, (reshape["source"], reshape.result))
                ).items()
            }
            merged = tuple(kept.get(at, Label(n, -1)) for at, n in enumerate(shape_of(op["value"])))
            self._merged[reshape, merged] = own
            self._access(op, merged)
        elif op.kind in WRITES:
            self._access(op, labels_of(op["value"]))
        elif op.kind in (kir.LOAD, kir.CONTRACT):
            self._recipe(op, labels_of(op.result))
        elif op.kind is kir.HISTOGRAM:
            self._broken.update(labels_of(op.result))
            self.shapes.add(shape_of(op["values"]))
            self._want_all(op, (None,) * len(shape_of(op["values"])))
        else:
            self._structured(op, nested, looped)

    def _structured(self, op: Op, nested: bool, looped: bool) -> None:
        self.loops |= op.name in ("scf.for", "scf.while")
        if op.kind is kir.PARALLEL:
            self.shapes.add((self.structure.loops.get(op, Label(op["count"])).extent,))
        if label := self.structure.loops.get(op):
            self._labels[label] = None
            self.counters[op.regions[0].entry.args[0]] = label
        self.sliced |= op.kind in (kir.REGION_FOLD, kir.REGION_SCAN)
        scanned = scanned_labels(op)
        for label in dict.fromkeys(scanned):
            self.ordered.setdefault(label, []).append(op)
            self._broken.update([label] * nested)
        for value in op.uses():
            if shape_of(value):
                self._pending.append((value, labels_of(value)))
        for at, region in enumerate(op.regions if op.kind is not kir.SCAN else ()):
            *body, end = region.entry.ops
            for inner in self.structure.steps_of(body):
                self._step(inner, True, looped or op.name not in ("scf.if", "kir.parallel"))
            for place, value in enumerate(end.operands):
                labels: Labels = labels_of(value)
                if op.kind is kir.REGION_SCAN and at == 3:
                    whole = labels_of(op.results[place])
                    labels = tuple(None if each == scanned[place] else each for each in whole)
                self._pending.append((value, labels))
            self._scalars(end)

    def _scalars(self, op: Op) -> None:
        plain = op.kind in (kir.MAP, kir.REDUCE, kir.SCAN, kir.SCATTER) or not op.regions
        used = self.structure.uses[op] if plain else op.uses()
        self._pending += [(value, ()) for value in used if not shape_of(value)]

    def _want_all(self, op: Op, labels: Labels) -> None:
        """Asks for each tensor that an op takes, other than a load's source."""
        used = op.uses()[op.kind is kir.LOAD :]
        self._pending += [(x, labels) for x in used if shape_of(x) and not is_view(x)]

    def _follow(self, value: Value, labels: Labels) -> None:
        op = value.op
        if value in self._pinned:
            pairs = zip(labels_of(value), labels, strict=True)
            self._broken.update(own for own, wanted in pairs if own != wanted)
            if op and op.kind is kir.REGION_SCAN and op.results.index(value) >= len(op["axes"]):
                self._broken.update(label for label, scans in self.ordered.items() if op in scans)
        elif op is not None and op not in self.structure.steps:
            self._scalars(op)
            self._recipe(op, labels)

    def _recipe(self, op: Op, labels: Labels) -> None:
        if op.kind is kir.BROADCAST:
            inner = tuple(None if axis is None else labels[axis] for axis in op["axes"])
        elif op.kind is kir.RESHAPE:
            rank = len(shape_of(op["source"]))
            kept = kept_axes(shape_of(op["source"]), shape_of(op.result))
            inner = tuple(labels[kept[axis]] if axis in kept else None for axis in range(rank))
            inner = self._merged.get((op, labels), inner)
        elif op.kind is kir.REDUCE:
            self.sums.append(Access(op, labels))
            self.shapes.add(shape_of(op.operands[0]))
            rest, rank = iter(labels), len(shape_of(op.operands[0]))
            inner = tuple(None if axis in op["axes"] else next(rest) for axis in range(rank))
        elif op.kind is kir.CONTRACT:
            return self._contract(op, labels)
        elif op.kind is kir.LOAD:
            return self._access(op, labels)
        else:
            inner = labels
        return self._want_all(op, inner)

    def _contract(self, op: Op, labels: Labels) -> None:
        self.sums.append(Access(op, labels))
        self.shapes.add((*shape_of(op.result), *summed_extents(op)))
        self._pending += zip(
            op.operands, sides_of(op, labels, [None] * len(op["reduce"])), strict=True
        )
        lhs, rhs = map(set, sides_of(op, range(len(labels)), [-1] * len(op["reduce"])))
        rows, columns = (tuple(labels[at] for at in sorted(own)) for own in (lhs - rhs, rhs - lhs))
        self.products.append(Product(op, rows, columns))

    def _access(self, op: Op, labels: Labels) -> None:
        self._want_all(op, labels)
        source = source_of(op)
        if is_view(source):
            self.accesses.append(Access(op, labels))
            return
        inner = []
        for term, extent in zip(op["terms"], shape_of(source), strict=True):
            whole = is_identity(term, extent, accessed_shape(op))
            label = labels[term.axis] if whole else self.counters.get(term)
            inner.append(label if label and label.extent == extent else None)
        self._pending.append((source, tuple(inner)))

    # What blocking asks

    def moving(self, access: Access, axes: Sequence[Label]) -> list[list[Label | None]]:
        """For each axis of the view, the labels that move along it one element at a time."""
        found: list[list[Label | None]] = []
        counters = self.counters | {label.counter: label for label in axes if label.counter}
        for term in access.op["terms"]:
            if isinstance(term, kir.Range):
                start, along = affine(term.start), [term.axis] * (literal(term.step) in (1, -1))
            elif form := index_form(term):
                start = form.start
                along = [at for at, step in enumerate(form.steps) if step.number in (1, -1)]
            else:
                start, along = affine(0), []
            steps = [counters.get(x) for x, n in start.terms.items() if n in (1, -1)]
            found.append([*(access.labels[at] for at in along), *filter(None, steps)])
        return found

    def contiguous(self, axes: Sequence[Label]) -> list[Label]:
        """Those of `axes` that run along memory in the largest accesses, a write's first."""
        found: list[tuple[int, bool, list[Label | None]]] = []
        for access in self.accesses:
            view, moving = source_of(access.op), self.moving(access, axes)
            unit = self.structure.unit.get(view, len(moving) - 1)
            rank = len(access.labels) + len(
                {x for each in moving for x in each}.difference(access.labels)
            )
            along = moving[unit] if unit is not None and moving else []
            found.append((rank, access.op.kind is not kir.LOAD, along))
        found.sort(key=lambda each: each[:2], reverse=True)
        largest = [label for rank, _, along in found if rank == found[0][0] for label in along]
        return [label for label in dict.fromkeys(largest) if label and label in axes]

    def is_flat(self, axes: Sequence[Label]) -> bool:
        """Whether every access is to one element, or to all of a dense view by `axes` in order."""
        for access in self.accesses:
            view, moving = source_of(access.op), self.moving(access, axes)
            alike = shape_of(view) == tuple(label.extent for label in axes)
            whole = alike and view in self.structure.dense and moving == [[x] for x in axes]
            if not whole and (access.labels or any(moving)):
                return False
        return not self.sums and not self.ordered and not self.sliced


def survey_of(structure: Structure, ops: Sequence[Op]) -> Survey:
    steps = tuple(structure.steps_of(ops))
    if steps not in structure.surveys:
        structure.surveys[steps] = Survey(structure, steps)
    found: Survey = structure.surveys[steps]
    return found


def summed_extents(op: Op) -> list[Extent]:
    shape = shape_of(op.operands[0])
    if op.kind is kir.HISTOGRAM:
        return list(shape)
    axes = op["axes"] if op.kind is kir.REDUCE else [axis for axis, _ in op["reduce"]]
    return [shape[axis] for axis in axes]
