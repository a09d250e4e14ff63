"""A legalised GPU program as a cuTile module: its arguments, and its accesses to memory."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.intent.providers.cutile import arguments
from treadle.intent.providers.cutile.arguments import Argument, Layout
from treadle.intent.providers.cutile.legalize import LOAD, STORE
from treadle.intent.providers.cutile.library import library_text
from treadle.intent.providers.cutile.tiles import CT, Tiles
from treadle.intent.providers.launching.backend import Alignment, Slot, scalar_format
from treadle.intent.providers.printing import Code, Library, call, infix, listed
from treadle.intent.providers.printing.fragments import names_in
from treadle.ir.core import Block, Op, Value
from treadle.loom.types import I1, I32, I64, Scalar, Shaped, element_of

_ATOMICS = {
    "addi": "add", "addf": "add", "andi": "and", "ori": "or", "xori": "xor", "xchgi": "xchg",
    "xchgf": "xchg", "maxsi": "max", "maxui": "max", "minsi": "min", "minui": "min",
    "cmpxchg": "cas", "load": "cas",
}  # fmt: skip
_LOADS = gpu.LOAD, LOAD


class Module(NamedTuple):
    """`entry` names the kernel in `text`."""

    text: str
    entry: str
    arguments: list[Argument]

    def slots(self) -> tuple[Slot, ...]:
        return tuple(slot for argument in self.arguments for slot in argument.slots)


class _View(NamedTuple):
    """One that `is_raw` is only an address. A stride of None is 1."""

    array: Code
    strides: list[Code | None]
    is_raw: bool = False
    is_unsigned: bool = False


def print_module(program: Op, alignment: Alignment) -> Module:
    return _Kernel(program, alignment).module()


class _Kernel(Tiles):
    def __init__(self, program: Op, alignment: Alignment) -> None:
        self._program, self._alignment = program, alignment
        self._body = gpu.body_of(program)
        super().__init__(self._body, Library(f"{CT.functions()}\n\n{library_text()}"))
        self._arguments: list[Argument] = []
        self._views: dict[Value, _View] = {}
        self._accessed: dict[Value, set[str]] = {}  # The kinds of each view's atomics.
        self._hints: dict[Value, str] = {}
        for op in program.walk():
            if op.kind in (*gpu.ACCESSES, LOAD, STORE):
                self._accessed.setdefault(op["view"], set()).add(op.get("kind", ""))
                for index, n in zip(op.get("index", ()), op["view"].type.shape, strict=False):
                    self._hints[index] = f"{(getattr(n, 'name', None) or 'at').lower()}_block"

    def nested(self, body: Block) -> Tiles:
        return Tiles(body, self.library)

    def used_by(self, op: Op) -> Iterable[Value]:
        return () if op.kind is gpu.FLAT else super().used_by(op)

    def hint(self, value: Value) -> str:
        hint = value.name or self._hints.get(value) or super().hint(value)
        view = self._views.get(value.op["view"]) if value.op and value.op.kind in _LOADS else None
        if view and hint == view.array.text:
            return f"{hint}_{'tile' if gpu.shape_of(value) else 'item'}"
        return hint

    def module(self) -> Module:
        entry, constants = self.fresh(self._program["symbol"]), self.constants(self._body)
        self._declare()
        self.block(self._body)
        names = names_in(code := "\n".join(self.lines))
        given = [argument for argument in self._arguments if argument.name in names]
        has_dots = any(op.kind is gpu.DOT for op in self._program.walk())
        # With cuTile's own count of warps, the accumulators of large tiles spill.
        hints = "(num_worker_warps=8)" * (has_dots and self._program["warps"] >= 8)
        kernel = self.function(entry, map(Argument.declaration, given), f"@ct.kernel{hints}")
        functions = self.library.needed(code)
        imports = "import struct\n\n" * any("struct." in each for each in functions)
        head = [f"{imports}import cuda.tile as ct"]
        head += ["\n".join(f"{name} = {n}" for name, n in constants.items() if name in names)]
        notes = "".join(f"# {name}: {dtype}{array or ''}\n" for name, dtype, _, array in given)
        parts = ["\n\n".join(filter(None, head)), *functions, notes + kernel]
        return Module("\n\n\n".join(parts) + "\n", entry, given)

    # Arguments. Those that no line names are left out at the end.

    def _scalar(self, hint: str, type: Scalar, slot: Slot) -> Code:
        self._arguments.append(Argument(name := self.fresh(hint), CT.dtype_of(type)[3:], (slot,)))
        return Code(name)

    def _array(self, hint: str, dtype: str, layout: Layout) -> Code:
        self._arguments.append(Argument(name := self.fresh(hint), dtype[3:], *layout))
        return Code(name)

    def _declare(self) -> None:
        program, args = self._program, self._body.args
        dimensions = dict(zip(args, program["dimensions"], strict=False))
        for at, (value, name) in enumerate(dimensions.items()):
            slot = Slot("dimension", arguments.index_format(program), at)
            self.codes[value] = self._scalar(name, value.type, slot)
        self._unknown = {value for value in dimensions if self.uses[value]}
        flats = {op["view"]: op.result for op in self._body.ops if op.kind is gpu.FLAT}
        for at, parameter in enumerate(program["parameters"]):
            value = args[len(dimensions) + at]
            if not parameter.access:
                slot = Slot("scalar", scalar_format(parameter), at)
                self.codes[value] = self._scalar(parameter.name, value.type, slot)
            forms = [view for view in (value, flats.get(value)) if view in self._accessed]
            for view in filter(None, forms):
                self._declare_view(view, at, is_twice=len(forms) > 1)
        for at, (_, view, _) in enumerate(gpu.buffers_of(program)):
            is_unsigned = self._is_unsigned(view)
            dtype = CT.dtype_of(view.type, is_unsigned)
            array = self._array(view.name or "buffer", dtype, arguments.buffer(at))
            self._views[view] = _View(array, [None], is_unsigned=is_unsigned)
        self._status = self._array("status", "ct.int32", arguments.word(Slot("status", "Q")))

    def _is_unsigned(self, view: Value) -> bool:
        """An atomic takes its sign from the array."""
        return not self._accessed.get(view, set()).isdisjoint(("maxui", "minui"))

    def _declare_view(self, view: Value, at: int, is_twice: bool) -> None:
        program, is_flat, is_unsigned = self._program, bool(view.op), self._is_unsigned(view)
        slots, facts = arguments.parameter(program, self._alignment, at, is_flat)
        facts = facts._replace(groups=facts.groups + (str(at),) * is_twice)
        hint = program["parameters"][at].name + "_flat" * (is_flat and is_twice)
        array = self._array(hint, CT.dtype_of(view.type, is_unsigned), (slots, facts))
        is_raw = bool(view.type.shape) and not is_flat and at not in self._alignment.forward
        strides: list[Code | None] = []
        self._views[view] = _View(array, strides, is_raw, is_unsigned)
        for axis in range(len(view.type.shape)):
            if is_flat or axis == program["unit"][at]:
                strides.append(None)
            elif is_raw:
                slot = Slot("stride", arguments.index_format(program), at, axis)
                strides.append(
                    self._scalar(f"{hint}_stride{axis}", I64 if program["wide"] else I32, slot)
                )
            else:
                strides.append(array.then(f".strides[{axis}]"))
        if not is_raw and not is_flat:
            self._read_dimensions(view, array)

    def _read_dimensions(self, view: Value, array: Code) -> None:
        """A dimension that an array has needs no argument of its own."""
        axes = {n: axis for axis, n in enumerate(view.type.shape) if n in self._unknown}
        self._unknown -= axes.keys()
        names = [self.codes[n].text for n in axes]
        self._arguments = [each for each in self._arguments if each.name not in names]
        if len(names) == len(view.type.shape) > 1:
            self.emit(f"{', '.join(names)} = {array}.shape")
        elif names:
            extents = (f"{array}.shape[{axis}]" for axis in axes.values())
            self.emit(f"{', '.join(names)} = {', '.join(extents)}")

    def gpu_flat(self, op: Op) -> None:
        """It is an argument."""

    # What goes to an array, and what comes from one.

    def _given(self, op: Op, value: Value) -> Code:
        if self._views[op["view"]].is_unsigned:
            return CT.cast(self.typed(value), value.type, unsigned=True)
        return self.typed(value) if op.kind is gpu.ATOMIC else self.plain(value)

    def _received(self, op: Op, code: Code) -> Code:
        is_cast = self._views[op["view"]].is_unsigned and self.uses[op.result]
        return CT.cast(code, op.result.type) if is_cast else code

    # Whole tiles.

    def _inside(self, op: Op) -> str:
        pairs = ((self.plain(at), *self.extents([end])) for at, end in op["doubts"])
        return " and ".join(infix(at, "<", end).text for at, end in pairs)

    def _box(self, op: Op, tile: Value) -> tuple[Code, Code, Code | None]:
        """The index, the shape with every axis of the view, and that again if it is new."""
        box = listed(self.extents(op["box"]))
        is_same = len(op["box"]) == len(tile.type.shape)
        return listed(map(self.plain, op["index"])), box, None if is_same else box

    def cutile_load(self, op: Op) -> Code | None:
        index, box, other = self._box(op, op.result)
        ends = "padding_mode=ct.PaddingMode.ZERO" if op["padded"] else "check_bounds=False"
        code = call("ct.load", self._views[op["view"]].array, index, box, ends)
        code = self._received(op, code.method("reshape", self.shape(op.result)) if other else code)
        if not op["doubts"]:
            return code
        zeros = call("ct.zeros", self.shape(op.result), CT.dtype_of(op.result.type))
        name = self.declare(op.result, self.hint(op.result))
        self.emit(f"{name} = {zeros}")
        with self.indented(f"if {self._inside(op)}"):
            self.emit(f"{name} = {code}")
        return None

    def cutile_store(self, op: Op) -> Code | None:
        index, _, other = self._box(op, op["value"])
        tile = self._given(op, op["value"])
        tile = tile.method("reshape", other) if other else tile
        ends = None if op["padded"] else False
        code = call("ct.store", self._views[op["view"]].array, index, tile, check_bounds=ends)
        if not op["doubts"]:
            return code
        with self.indented(f"if {self._inside(op)}"):
            self.emit(code)
        return None

    # Elements. The program's masks keep them within their views.

    def _zeros(self, like: Value) -> Code:
        is_tile = isinstance(like.type, Shaped)
        return call("ct.zeros", self.shape(like), "ct.int32") if is_tile else Code("0")

    def _indices(self, op: Op) -> Code:
        indices = list(map(self.plain, op["coordinates"]))
        indices = indices or [self._zeros(op.get("value") or op.result)]
        return listed(indices) if indices[1:] else indices[0]

    def _offsets(self, op: Op) -> Code:
        pairs = zip(op["coordinates"], self._views[op["view"]].strides, strict=True)
        terms = [
            infix(self.plain(at), "*", stride) if stride else self.plain(at)
            for at, stride in pairs
            if self.number(at) != 0
        ]
        terms = terms or [self._zeros(op.get("value") or op.result)]
        return reduce(lambda total, term: infix(total, "+", term), terms)

    def _mask(self, op: Op) -> Code | None:
        return self.typed(op["mask"]) if op.get("mask") else None

    def _elements(self, op: Op, names: tuple[str, str], *data: Code, **keywords: object) -> Code:
        view, mask = self._views[op["view"]], self._mask(op)
        if view.is_raw:
            memory = view.array.method("get_raw_memory")
            return memory.method(names[1], self._offsets(op), *data, mask=mask, **keywords)
        indices = self._indices(op)
        return call(names[0], view.array, indices, *data, mask=mask, **keywords, check_bounds=False)

    def gpu_load(self, op: Op) -> Code:
        nothing = False if element_of(op.result.type) is I1 else None
        fill = self._given(op, op["fill"]) if op.get("fill") else nothing
        return self._received(
            op, self._elements(op, ("ct.gather", "load_offset"), padding_value=fill)
        )

    def gpu_store(self, op: Op) -> Code:
        return self._elements(op, ("ct.scatter", "store_offset"), self._given(op, op["value"]))

    def gpu_atomic(self, op: Op) -> Code:
        """By offsets, since only that form takes a mask."""
        kind, type, view = op["kind"], element_of(op["value"].type), self._views[op["view"]]
        if type.bits < (16 if kind == "addf" else 32):
            raise self.refuse(f"this atomic operation on {type}: it wants 32 or 64 bits", op)
        if view.is_unsigned and kind in ("maxsi", "minsi"):
            raise self.refuse("signed and unsigned atomic comparisons on one array", op)
        memory, offsets = view.array.method("get_raw_memory"), self._offsets(op)
        data, mask = [self._given(op, op["value"])], self._mask(op)
        order = f"ct.MemoryOrder.{op['ordering'].upper()}"
        if kind in ("maximumf", "minimumf"):
            choose = f"ct.{kind[:-1]}"
            return call("_atomic_extreme", memory, offsets, *data, mask or True, choose, order)
        if kind == "cmpxchg":
            data.insert(0, self._given(op, op["expected"]))
        elif kind == "load":
            data = [call(CT.dtype_of(type, view.is_unsigned), 0)] * 2
        name = f"atomic_{_ATOMICS[kind]}_offset"
        return self._received(
            op, memory.method(name, offsets, *data, mask=mask, memory_order=order)
        )

    def gpu_report(self, op: Op) -> Code:
        failed = op["failed"]
        place = self._status, self._zeros(failed)
        return call("ct.scatter", *place, op["site"] + 1, mask=self.typed(failed))

    def gpu_failed(self, op: Op) -> Code:
        word = call("ct.atomic_or", self._status, 0, 0, memory_order="ct.MemoryOrder.RELAXED")
        return infix(word, "!=", Code("0"))
