"""Matrix fragments: tiles whose elements are spread over the lanes of a subgroup."""

from __future__ import annotations

import numpy as np

from treadle.ir.core import Op, Value
from treadle.loom.fragments import TILE, layout_of
from treadle.loom.kernel import Kernel
from treadle.loom.reference import floats
from treadle.loom.reference.assumptions import check_predicates
from treadle.loom.reference.collectives import Teams
from treadle.loom.reference.frames import Frame, Step, plans
from treadle.loom.reference.lanewise import convert
from treadle.loom.reference.storage import Place, load, store
from treadle.loom.reference.values import Array
from treadle.loom.reference.views import locate
from treadle.loom.shapes import fragment_role
from treadle.loom.types import F32, I8, I32, Scalar
from treadle.support.errors import Unsupported


class _Fragment:
    """The tile's row and column for each element that counts, and each lane."""

    def __init__(self, op: Op, kernel: Kernel, role: str, value: Value) -> None:
        layout = layout_of(kernel, role, value.type, op)
        self.op = op
        self.scalar: Scalar = value.type.element
        self.spread = layout.spread
        self.owners = kernel.subgroup_size if layout.skip else TILE  # The other lanes hold copies.
        lanes, elements = np.arange(kernel.subgroup_size), np.arange(layout.length // layout.spread)
        major, minor = np.broadcast_arrays(
            lanes % TILE, lanes // TILE * layout.skip + elements[:, None] * layout.step
        )
        self.rows, self.columns = (major, minor) if role == "lhs" else (minor, major)

    def pad(self, elements: Array) -> Array:
        """With zeros for the elements that do not count."""
        if self.spread == 1:
            return elements
        padded = np.zeros((len(elements) * self.spread, elements.shape[1]), elements.dtype)
        padded[:: self.spread] = elements
        return padded

    def place(self, frame: Frame, stores: bool) -> Place:
        lanes = Teams.of(frame, "subgroup").lanes
        mask = lanes[None] < self.owners if stores and self.owners == TILE else None
        return locate(self.op, frame, [self.rows[:, lanes], self.columns[:, lanes]], mask)

    def assemble(self, teams: Teams, values: Array) -> Array:
        """The tiles, by row, column and subgroup."""
        seated = teams.spread(values[:: self.spread])[:, :, : self.owners]
        tiles = np.zeros((TILE, TILE, len(teams.units)), values.dtype)
        tiles[self.rows[:, : self.owners], self.columns[:, : self.owners]] = seated.swapaxes(1, 2)
        return tiles

    def distribute(self, teams: Teams, tiles: Array) -> Array:
        return self.pad(teams.collect(tiles[self.rows, self.columns].swapaxes(1, 2)))


def _refuse_encoded(op: Op) -> None:
    if op.get("using"):
        raise Unsupported(f"{op.name} using a schema is not supported", op.span)


def _check_shape(op: Op, frame: Frame) -> None:
    for field, wanted in (("rows", TILE), ("columns", TILE), ("blocks", 1)):
        given = frame.index(op.get(field, wanted))
        if (given != wanted).any():
            raise Unsupported(
                f"{op.name} with {given[given != wanted][0]} {field} is not supported; "
                f"a fragment is one {TILE}x{TILE} tile",
                op.span,
            )


def _plan_memory(op: Op, kernel: Kernel, value: Value) -> _Fragment:
    _refuse_encoded(op)
    if len(op["view"].type.shape) < 2:
        raise Unsupported(f"{op.name} on a view with fewer than two axes is not supported", op.span)
    return _Fragment(op, kernel, op["role"], value)


@plans("vector.fragment")
def _tag(op: Op, _: Kernel) -> Step:
    _refuse_encoded(op)

    def step(frame: Frame) -> Array:
        _check_shape(op, frame)
        check_predicates(op, frame, op.get("predicates", ()))
        data: Array = frame[op["data"]]
        return data

    return step


@plans("vector.fragment.load")
def _load(op: Op, kernel: Kernel) -> Step:
    fragment, stored = _plan_memory(op, kernel, op.result), op["view"].type.element

    def step(frame: Frame) -> Array:
        _check_shape(op, frame)
        elements = load(op, frame, fragment.place(frame, stores=False), stored)
        return fragment.pad(convert(elements, stored, fragment.scalar))

    return step


@plans("vector.fragment.store")
def _store(op: Op, kernel: Kernel) -> Step:
    fragment, stored = _plan_memory(op, kernel, op["value"]), op["view"].type.element

    def step(frame: Frame) -> None:
        _check_shape(op, frame)
        elements = convert(frame[op["value"]][:: fragment.spread], fragment.scalar, stored)
        store(op, frame, fragment.place(frame, stores=True), elements)

    return step


@plans("vector.fragment.repack")
def _repack(op: Op, kernel: Kernel) -> Step:
    source = _Fragment(op, kernel, fragment_role(op, op["source"]), op["source"])
    target = _Fragment(op, kernel, op["role"], op.result)

    def step(frame: Frame) -> Array:
        _check_shape(op, frame)
        teams = Teams.of(frame, "subgroup")
        tiles = source.assemble(teams, frame[op["source"]])
        return target.distribute(teams, convert(tiles, source.scalar, target.scalar))

    return step


@plans("vector.mma")
def _mma(op: Op, kernel: Kernel) -> Step:
    fragments = {role: _Fragment(op, kernel, role, op[role]) for role in ("lhs", "rhs", "init")}
    scalars = lhs, rhs, total = [fragment.scalar for fragment in fragments.values()]
    integral = scalars == [I8, I8, I32]
    if not integral and any(each.family != "float" or each.bits > 32 for each in scalars):
        raise Unsupported(f"{op.name} of {lhs} and {rhs} into {total} is not supported", op.span)

    def step(frame: Frame) -> Array:
        teams = Teams.of(frame, "subgroup")
        a, b, c = (each.assemble(teams, frame[op[role]]) for role, each in fragments.items())
        if integral:
            c = c + np.einsum("iks,kjs->ijs", a.astype(np.int64), b.astype(np.int64))
            if "saturate" in op.get("flags", ()):
                c = np.clip(c, -(2**31), 2**31 - 1)
            return fragments["init"].distribute(teams, c.astype(np.int32))
        exact = a.dtype == b.dtype == np.float16  # Such products fit f32.
        a, b, c = map(floats.widen, (a, b, c))
        for k in range(TILE):
            c = a[:, k, None] * b[k] + c if exact else floats.fma(a[:, k, None], b[k], c, F32)
        return fragments["init"].distribute(teams, convert(c, F32, total))

    return step
