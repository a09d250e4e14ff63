"""Item form's checked accesses as a GPU's bare ones. A Loom kernel has proven its bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any, NamedTuple

from treadle.gpu.build import ThreadBuilder, is_word
from treadle.gpu.ops import ACTION, ADVANCE, ITEM
from treadle.ir.core import Op, Region, Type, Value
from treadle.ir.table import OpKind
from treadle.loom import folds
from treadle.loom.build import Operand, Values, size_of
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.integers import DIVISIONS
from treadle.loom.lowering.items import ATOMIC, CHECK, LOAD, STORE
from treadle.loom.types import BUFFER, I32, Scalar, element_of, length_of

WIDEST = 16  # The alignment of all that we allocate. No access gains from more.


def space_of(pointer: Value) -> str:
    """The memory space of a buffer."""
    op = pointer.op
    while op and op.kind is ADVANCE:
        op = op.operands[0].op
    if op is None:
        return "global"
    return {"wave.data": "constant", "wave.pointer": "generic"}.get(op.name) or op["memory_space"]


class Addressing(NamedTuple):
    """Each argument starts on a multiple of `least`, and of its elements' size up to `most`.

    With `wave_bases`, a wave has registers of its own for a base address. If `strict`, an access
    that may be misaligned has to be made in pieces.
    """

    least: int
    most: int
    wave_bases: bool
    strict: bool


class AccessBuilder(ThreadBuilder):
    """`reads` gathers the buffers that are loaded from."""

    def __init__(self, args: Values, addressing: Addressing) -> None:
        super().__init__(args)
        self.addressing = addressing
        self.reads: set[Value] = set()

    def emit(
        self,
        name: str | OpKind,
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        /,
        **fields: Any,
    ) -> Op:
        if name is CHECK:
            if fields["code"] != OUT_OF_BOUNDS:
                self.trap_unless(fields["condition"])
            return Op(CHECK)
        if name is not LOAD and name is not STORE and name is not ATOMIC:
            return super().emit(name, types, regions, **fields)
        pointer, offset = fields.pop("buffer"), self.add(fields.pop("start"), fields.pop("offset"))
        del fields["length"], fields["problem"]
        if name is ATOMIC:
            op = super().emit("wave.atomic", types, **self._place(pointer, offset), **fields)
            self.levels[op.result] = ITEM
            return op
        op = Op(name)
        if name is LOAD:
            op.results = [self._load(types[0], pointer, offset, fields["mask"])]
        else:
            self._store(fields["value"], pointer, offset, fields["mask"])
        return op

    def apply(
        self, function: str, *operands: Operand, to: Scalar | None = None, **attrs: Any
    ) -> Value:
        divisor = operands[-1]
        if function in DIVISIONS and isinstance(divisor, Value) and "checked" not in attrs:
            self.trap_unless(self.all(self.compare("ne", divisor, 0)))
            attrs["checked"] = True
        return super().apply(function, *operands, to=to, **attrs)

    def trap_unless(self, condition: Value) -> None:
        """`codegen.jit` makes it a real trap once the optimizer has run."""
        self.branch(
            condition, tuple, lambda: self.emit(ACTION, name="debugtrap").results, likely=True
        )

    def _load(self, type: Type, pointer: Value, offset: Value, mask: Value | None) -> Value:
        element = element_of(type)
        if mask is None or self.known(mask) == 1:
            (value,) = self._access(
                type, pointer, offset, lambda place: self.emit("wave.load", [type], **place).results
            )
            self.reads.add(pointer)
            if space_of(pointer) in ("private", "generic"):
                self.levels[value] = ITEM
            return value

        def one(at: int) -> Value:
            return self.branch(
                self.slice(mask, at),
                lambda: [self._load(element, pointer, self.add(offset, at * element.bytes), None)],
                lambda: [self.constant(0, element)],
            )[0]

        return self.concat([one(at) for at in range(length_of(type))])

    def _store(self, value: Value, pointer: Value, offset: Value, mask: Value | None) -> None:
        element = element_of(value.type)
        if mask is None or self.known(mask) == 1:
            self._access(
                value.type,
                pointer,
                offset,
                lambda at: self.emit("wave.store", value=value, **at).results,
            )
            return

        def one(at: int) -> None:
            part, place = self.slice(value, at), self.add(offset, at * element.bytes)
            self.branch(self.slice(mask, at), lambda: self._store(part, pointer, place, None))

        for at in range(length_of(value.type)):
            one(at)

    def _access(
        self, type: Type, pointer: Value, offset: Value, make: Callable[[dict[str, Any]], Values]
    ) -> Values:
        """Where not even the elements are known to be aligned, the address decides the width."""
        element, size = element_of(type), size_of(type)
        place, position = self._place(pointer, offset, element), offset
        widths = {gcd(size, WIDEST), element.bytes}
        if not self.addressing.strict or place["align"] >= element.bytes:
            return make(place)
        if space_of(pointer) == "generic":
            position = self.add(self.address(pointer), offset)
        else:
            widths = {width for width in widths if width <= self._base(pointer, element)}

        def widest(left: list[int]) -> Values:
            if not left:
                return make(place)
            fits = self.compare("eq", self.apply("andi", self.low(position), left[-1] - 1), 0)
            aligned = {**place, "align": left[-1]}
            return self.branch(fits, lambda: make(aligned), lambda: widest(left[:-1]), likely=True)

        return widest(sorted(widths))

    def _base(self, pointer: Value, element: Scalar) -> int:
        """A buffer's own alignment."""
        space, (least, most, *_) = space_of(pointer), self.addressing
        promised: int = self.recall("alignment", pointer) or 1
        if space == "global":
            return max(promised, least, min(element.bytes, most))
        return promised if space == "generic" else WIDEST

    def _place(self, pointer: Value, offset: Value, element: Scalar = I32) -> dict[str, Any]:
        """An address as the hardware takes it: a wave's base, a lane's word, and a constant."""
        space = space_of(pointer)
        align = gcd(self._base(pointer, element), self.facts(offset).multiple, WIDEST)
        if space in ("workgroup", "private"):
            return {"buffer": pointer, "offset": self.low(offset), "align": align}
        rest, constant = folds.split(offset)
        shared, own = self.constant(0), rest
        if self.addressing.wave_bases and not is_word(self.facts(rest)):
            shared, own = self.apart(rest)
        if not is_word(self.facts(own)):
            shared, own = self.constant(0), rest
            if is_word(self.facts(offset)):
                own, constant = offset, 0
        for step in shared, own:
            if self.known(step) != 0:
                pointer = self.pure(ADVANCE, BUFFER, [pointer, self.tight(step)])
        return {"buffer": pointer, "offset": self.constant(constant), "align": align}
