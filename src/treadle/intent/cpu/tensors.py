"""KIR's tensors on their way into the program: recipes for one element, stored when that pays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle.intent.analysis import Bounds
from treadle.intent.analysis.reuse import Reuse, own_cost
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import inputs_of
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import captures
from treadle.ir.table import OpKind
from treadle.loom.build import Builder
from treadle.loom.integers import Facts
from treadle.loom.lowering.state import Handler, Lowering, plain
from treadle.loom.types import I64, Scalar, Shaped, element_of

Point = Sequence[Value]
Body = Callable[..., Sequence[Value] | None]

_CHEAP = 6  # Up to this many additions an element, computing it again beats storing it.
_DEEPEST = 24  # Recipes within recipes.


class Tensor:
    """`make` builds the element at a point, at the builder's position."""

    def __init__(
        self, shape: Point, element: Scalar, make: Callable[[Point], Value], depth: int = 0
    ) -> None:
        self.shape = tuple(shape)
        self.element = element
        self.make = make
        self.depth = depth


class Construction(Lowering):
    """KIR's way into the program. `written` has the views whose elements may change."""

    def __init__(
        self,
        b: Builder,
        handlers: Mapping[str, Handler],
        kernel: Op,
        capabilities: cpu.Capabilities,
        config: Mapping[str, int],
    ) -> None:
        super().__init__(b, handlers)
        self.kernel = kernel
        self.capabilities = capabilities
        self.config = config
        self.bounds = Bounds(kernel)
        self.reuse = Reuse(kernel)
        self.threads = b.root.block.args[-1]
        self.written: set[Value] = set()
        self.forced: dict[Value, int] = {}  # Masks to take as all true or all false.
        self.in_tasks = self.in_statement = False

    def shape(self, value: Value) -> list[Value]:
        return self.all(value.type.shape) if isinstance(value.type, Shaped) else []

    def at(self, item: Tensor | Value, point: Point) -> Value:
        """An element of a tensor; a scalar stands for all of them."""
        if isinstance(item, Value):
            return item
        key = (item, *point)
        for scope in self.b.scope.chain:
            if key in scope.shared:
                return scope.shared[key]
        found = self.b.scope.shared[key] = item.make(point)
        return found

    def tensor(self, value: Value, make: Callable[[Point], Value], *inputs: object) -> Any:
        """What a result of KIR becomes: a scalar, a recipe, or a recipe's stored elements."""
        if not isinstance(value.type, Shaped):
            return make(())
        span, b = self.b.span, self.b

        def located(point: Point) -> Value:
            outer, b.span = b.span, span
            found, b.span = make(point), outer
            return found

        depth = 1 + max((x.depth for x in inputs if isinstance(x, Tensor)), default=0)
        tensor = Tensor(self.shape(value), element_of(plain(value.type.element)), located, depth)
        if depth > _DEEPEST:
            return self.stored(tensor)
        return tensor if self.reuse.once(value) else self.kept(tensor)

    def kept(self, tensor: Tensor) -> Any:
        """A tensor that is fit to be read several times."""
        return tensor if self._cost(tensor) <= _CHEAP else self.stored(tensor)

    def closure(self, op: Op, region: int = 0) -> Callable[..., list[Value]]:
        """A region of scalar ops as a function, with the outer values as they are now."""
        block, outer = op.regions[region].entry, {x: self[x] for x in captures(op)}

        def call(*args: Value) -> list[Value]:
            values, self.values = self.values, dict(outer)
            found, self.values = self.all(self.block(block, args).operands), values
            return found

        return call

    # Looking at a recipe

    def trial(self, shape: Point, body: Body) -> tuple[Block, Sequence[Value]]:
        """What `body` would build at a point, and what it would give. Nothing is kept."""
        with self.b.inside(scope := self.b.nested(*[I64] * len(shape))) as point:
            return scope.block, body(*point) or ()

    def _cost(self, tensor: Tensor) -> int:
        block, _ = self.trial(tensor.shape, lambda *point: [self.at(tensor, point)])
        ops = [op for top in block.ops for op in top.walk() if not op.regions]
        costs = (own_cost(op) for op in ops if op.results and op.result.type is not I64)
        return sum(costs) + sum(
            8 if op.kind.effect == "write" else op.kind is cpu.LOAD for op in ops
        )

    def varying(self, shape: Point, body: Body) -> list[bool]:
        """For each axis, whether what `body` gives depends on it."""
        block, values = self.trial(shape, body)
        used = inputs_of(block, values)
        return [axis in used for axis in block.args]

    def narrowed(self, shape: Point, varying: Sequence[bool]) -> list[Value]:
        """Along an axis that changes nothing, one point is enough."""
        return [
            n if on else self.b.apply("minsi", n, 1) for n, on in zip(shape, varying, strict=True)
        ]

    # Buffers and statements

    def buffer(self, shape: Point, element: Scalar) -> Value:
        type = Shaped("view", shape, element)
        return self.b.emit(cpu.BUFFER, [type], starts=(self.b.constant(0),) * len(shape)).result

    def load(self, view: Value, indices: Point) -> Value:
        return self.b.emit(cpu.LOAD, [view.type.element], view=view, indices=tuple(indices)).result

    def store(self, value: Value, view: Value, indices: Point) -> None:
        self.b.emit(cpu.STORE, value=value, view=view, indices=tuple(indices))

    def contents(
        self, view: Value, shape: Point | None = None, varying: Sequence[bool] = ()
    ) -> Any:
        """A buffer as a tensor, stretched along the axes that are not `varying`."""
        zero, shape = self.b.constant(0), view.type.shape if shape is None else shape

        def make(point: Point) -> Value:
            flags = varying or [True] * len(point)
            return self.load(view, [x if on else zero for x, on in zip(point, flags, strict=True)])

        return Tensor(shape, view.type.element, make) if shape else make(())

    def copy(self, tensor: Tensor | Value, view: Value) -> None:
        self.map(view.type.shape, lambda *at: self.store(self.at(tensor, at), view, at))

    def stored(self, tensor: Tensor) -> Any:
        varying = self.varying(tensor.shape, lambda *point: [self.at(tensor, point)])
        view = self.buffer(self.narrowed(tensor.shape, varying), tensor.element)
        self.copy(tensor, view)
        return self.contents(view, tensor.shape, varying)

    def region(self, shape: Point, body: Body, *types: Scalar) -> Region:
        b, outer, self.in_statement = self.b, self.in_statement, True
        with b.inside(b.nested(*[I64] * len(shape), *types)) as args:
            for axis, extent in zip(args, shape, strict=False):
                b.bound(axis, Facts(0, max(b.facts(extent).high - 1, 0)))
            region = b.close(b.scope, body(*args) or ())
        self.in_statement = outer
        return region

    def statement(
        self,
        kind: OpKind,
        shape: Point,
        roles: Sequence[str],
        regions: Sequence[Region],
        **attrs: Any,
    ) -> Op:
        starts, types = (self.b.constant(0),) * len(shape), attrs.pop("types", ())
        fields = {"extents": tuple(shape), "starts": starts, "roles": tuple(roles), **attrs}
        return self.b.emit(kind, types, regions, **fields)

    def map(self, shape: Point, body: Body, roles: Sequence[str] = ()) -> None:
        if shape:
            regions = [self.region(shape, body)]
            self.statement(cpu.MAP, shape, roles or ["parallel"] * len(shape), regions)
        else:
            body()

    def tasks(self, count: Value, body: Callable[[Value], object]) -> None:
        b, outer, self.in_tasks = self.b, self.in_tasks, True
        with b.inside(b.nested(I64)) as (task,):
            b.bound(task, Facts(0, max(b.facts(count).high - 1, 0)))
            body(task)
            region = b.close(b.scope)
        self.in_tasks = outer
        b.emit(cpu.TASKS, (), [region], count=count)
