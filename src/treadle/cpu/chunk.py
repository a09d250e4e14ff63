"""The state of widening: the function being built, and the lanes that its current code runs on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from treadle.codegen.target import Target
from treadle.cpu.lanes import Lanes, Shape, Wide
from treadle.cpu.program import Site
from treadle.cpu.routines import Routine, farthest, room_for
from treadle.ir.core import Op, Type, Value
from treadle.loom.build import Builder, size_of
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.support.source import Span

Shapes = Sequence[Shape]


class Unit:
    """What the functions of one program share."""

    def __init__(self, target: Target, spans: Sequence[Span | None]) -> None:
        self.target = target
        self.origins = {span: at for at, span in enumerate(spans)}
        self.sites: dict[Site, int] = {}
        self.routines: dict[tuple[type, Routine], Op] = {}

    def site(self, code: str, message: str, span: Span | None) -> int:
        return self.sites.setdefault(
            Site(code, message, self.origins.get(span, 0)), len(self.sites)
        )

    def routine(self, routine: Routine) -> Op:
        key = type(routine), routine
        if key not in self.routines:
            symbol = f"{type(routine).__name__.lower()}.{len(self.routines)}"
            self.routines[key] = routine.build(symbol, self.target)
        return self.routines[key]


class Chunk(Lanes):
    """`mask` has the active lanes, or is None when all are. At least one always is."""

    def __init__(self, b: Builder, unit: Unit) -> None:
        super().__init__(b, 1)
        self.unit = unit
        self.mask: Value | None = None
        self.leading: Value | None = None  # A mask whose first lane is known to be active.
        self._scratch: dict[tuple[str, int], Value] = {}

    @contextmanager
    def masked(self, mask: Value | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def active(self, condition: Value) -> Value:
        """The active lanes in which a wide condition holds."""
        return condition if self.mask is None else self.b.both(self.mask, condition)

    def bits(self) -> Value:
        return self.b.bits(self.mask) if self.mask else self.b.constant((1 << self.width) - 1)

    def scratch(self, purpose: str, size: int) -> Value:
        """A buffer whose contents last only until the next op that has the same purpose."""
        if (purpose, size) not in self._scratch:
            self._scratch[purpose, size] = self.b.allocate(size, zeroed=True)
        return self._scratch[purpose, size]

    def spill(self, purpose: str, value: Value) -> Value:
        buffer = self.scratch(purpose, size_of(value.type))
        self.b.store(value, buffer)
        return buffer

    def call(self, routine: Routine, *arguments: Value) -> list[Value]:
        function = self.unit.routine(routine)
        types = function["result_types"]
        return self.b.emit(
            "func.call", types, callee=function["symbol"], operands=arguments
        ).results

    def fail(self, code: str, message: str, *details: Value) -> None:
        self.b.emit("wave.fail", details=details, site=self.unit.site(code, message, self.b.span))

    def require(self, condition: Shape, code: str, message: str, details: Shapes = ()) -> None:
        """Fails, with the details of the first lane at fault, unless all active lanes pass."""
        b, condition = self.b, self.settled(condition)
        if isinstance(condition, Value):
            wrong, failed = self.mask, b.negate(condition)
        else:
            wrong = self.active(b.negate(self.wide(condition)))
            failed = b.any(wrong)

        def report() -> None:
            lane = b.apply("cttzi", b.bits(wrong)) if wrong else b.constant(0)
            self.fail(code, message, *(self.pick(detail, lane) for detail in details))

        b.branch(failed, report)
        if isinstance(condition, Value):
            b.learn(condition)

    def require_inside(self, offset: Value, size: Value | int, length: Value, problem: str) -> None:
        b = self.b
        inside = b.compare("ult", offset, room_for(b, length, size))
        b.branch(
            inside,
            tuple,
            lambda: self.fail(OUT_OF_BOUNDS, problem, farthest(b, offset, size), length),
        )

    def pick(self, shape: Shape, lane: Value) -> Value:
        if isinstance(shape, Value):
            return shape
        vector = self.wide(shape)
        return self.b.pure("wave.pick", vector.type.element, [vector, lane])

    def branch(
        self,
        condition: Value,
        then: Callable[[], Shapes],
        otherwise: Callable[[], Shapes],
        likely: bool | None = None,
    ) -> list[Shape]:
        """A branch on a uniform condition. A result stays uniform if it is in both arms."""
        b = self.b
        if (truth := b.known(condition)) is not None:
            return list(then() if truth else otherwise())
        arms = []
        for body, truth in ((then, True), (otherwise, False)):
            with b.inside(b.nested()):
                b.learn(condition, truth)
                arms.append((b.scope, [self.settled(shape) for shape in body()]))
        pairs = zip(arms[0][1], arms[1][1], strict=True)
        varying = [not all(isinstance(shape, Value) for shape in pair) for pair in pairs]
        yields = []
        for scope, shapes in arms:
            with b.inside(scope):
                yields.append((scope, self.pack(shapes, varying)))
        return self.unpack(b.join(condition, yields, likely=likely), varying)

    def pack(self, shapes: Shapes, varying: Sequence[bool]) -> list[Value]:
        """Shapes as the values that control flow carries."""
        return [
            shape if isinstance(shape, Value) and not wide else self.wide(shape)
            for shape, wide in zip(shapes, varying, strict=True)
        ]

    def unpack(self, values: Sequence[Value], varying: Sequence[bool]) -> list[Shape]:
        return [Wide(x) if wide else x for x, wide in zip(values, varying, strict=True)]

    def zero(self, type: Type) -> Value:
        return self.b.constant(0, type)
