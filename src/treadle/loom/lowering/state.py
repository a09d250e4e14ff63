"""What the handlers of the lowering share: the builder, and what each source value became."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from treadle.ir.core import Block, Op, Type, Value
from treadle.loom.build import Builder, shaped
from treadle.loom.kernel import Kernel
from treadle.loom.lowering.items import CHECK
from treadle.loom.types import I64, Scalar, Shaped, element_of, length_of
from treadle.support.errors import Unsupported


class Buffer(NamedTuple):
    """The `length` bytes that begin `start` bytes into `pointer`."""

    pointer: Value
    start: Value
    length: Value


class View(NamedTuple):
    """`offset` and `strides` count bytes."""

    buffer: Buffer
    offset: Value
    strides: tuple[Value, ...]


class Strides(NamedTuple):
    """A layout, in elements. Dense has none."""

    strides: tuple[Value, ...] | None


# A handler takes a `Lowering` and an op. It gives what the op's one result becomes, or a list
# for any other number of results.
Handler = Callable[[Any, Op], Any]


def registrar(table: dict[str, Handler]) -> Callable[..., Callable[[Handler], Handler]]:
    """A decorator that enters a handler in `table` under the given op names."""

    def handles(*names: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            table.update(dict.fromkeys(names, handler))
            return handler

        return register

    return handles


def plain(type: Type) -> Scalar | Shaped:
    """A number or vector type as item form has it."""
    element = element_of(type)
    return shaped(length_of(type), I64 if element.family == "address" else element)


def is_empty(value: Value) -> bool:
    return isinstance(value.type, Shaped) and value.type.form == "vector" and 0 in value.type.shape


class Lowering:
    """One region's way into item form.

    A source value becomes a `Value`, a `Buffer`, a `View`, `Strides`, or None if it is a vector of
    no elements. `handlers` are found by op name, or under `lanewise` for all such ops.
    """

    def __init__(self, b: Builder, handlers: Mapping[str, Handler]) -> None:
        self.b = b
        self.handlers = handlers
        self.depth = 0  # How many blocks are open.
        self.values: dict[Value, Any] = {}
        self.full: dict[Value, Value] = {}  # For a mask, a condition under which it is all true.

    def __getitem__(self, source: Value | int) -> Any:
        return self.values[source] if isinstance(source, Value) else self.b.constant(source)

    def all(self, sources: Sequence[Value | int]) -> list[Any]:
        return [self[source] for source in sources]

    def known(self, source: Value | int) -> int | None:
        return self.b.known(self[source])

    def block(self, block: Block, args: Sequence[Any] = ()) -> Op:
        """Lowers a block's ops and gives its terminator."""
        self.values.update(zip(block.args, args, strict=True))
        outer, self.depth = self.b.span, self.depth + 1
        for op in block.ops[:-1]:
            self.b.span = op.span
            handler = self.handlers.get(op.name) or (op.kind.lanewise and self.handlers["lanewise"])
            if not handler:
                raise Unsupported(f"{op.name} cannot run on this device", op.span)
            if op.results and not op.regions and all(map(is_empty, op.results)):
                found = [None] * len(op.results)
            else:
                found = handler(self, op)
            if op.results:
                lowered = found if isinstance(found, list) else [found]
                self.values.update(zip(op.results, lowered, strict=True))
        self.b.span, self.depth = outer, self.depth - 1
        return block.ops[-1]

    def loop(
        self, first: Value, last: Value, step: Value, body: Callable[..., Any], inits: list[Value]
    ) -> list[Value]:
        """An `scf.for`, which a device may arrange differently."""
        return self.b.loop(first, last, step, body, inits)

    def check(self, condition: Value, code: str, message: str, *details: Value) -> None:
        if self.b.known(condition) != 1:
            self.b.emit(CHECK, condition=condition, details=details, code=code, message=message)

    def elements(self, value: Value | None) -> list[Value]:
        return (
            [] if value is None else [self._at(value, i, 8) for i in range(length_of(value.type))]
        )

    def _at(self, value: Value, position: int, depth: int) -> Value:
        """One element. Integer arithmetic is redone on scalars, where addresses stay readable."""
        value = self.b.slice(value, position)
        op = value.op
        if op is None or op.name != "wave.permute" or depth == 0:
            return value
        source = op.operands[0].op
        if source is None or source.kind.lanewise not in _SCALARIZED:
            return value
        operands = [self._at(item, op["indices"][0], depth - 1) for item in source.operands]
        return self.b.apply(source.kind.lanewise, *operands, to=value.type, **source.attrs)

    def parts(self, lowered: Any) -> list[Value]:
        """A lowered value as the numbers that control flow can carry."""
        if isinstance(lowered, Buffer):
            return [self.b.address(lowered.pointer), lowered.start, lowered.length]
        if isinstance(lowered, tuple):
            return [part for item in lowered for part in self.parts(item)]
        return [] if lowered is None else [lowered]

    def assemble(self, model: Any, parts: Iterator[Value]) -> Any:
        """The inverse of `parts`, for a value that is built like `model`."""
        if isinstance(model, Buffer):
            return Buffer(self.b.pointer(next(parts)), next(parts), next(parts))
        if isinstance(model, tuple):
            return tuple.__new__(type(model), [self.assemble(item, parts) for item in model])
        return None if model is None else next(parts)


class KernelLowering(Lowering):
    """`item` is the work-item's position among the `items` that share a workgroup's memory."""

    def __init__(
        self, b: Builder, kernel: Kernel, handlers: Mapping[str, Handler], item: Value, items: int
    ) -> None:
        super().__init__(b, handlers)
        self.kernel = kernel
        self.item = item
        self.items = items
        self.interleaved: set[Value] = set()  # Private memory in which items' elements alternate.


_SCALARIZED = {"addi", "subi", "muli", "shli", "extsi", "extui", "trunci", "cmpi"}
