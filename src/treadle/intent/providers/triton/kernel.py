"""A GPU program as a Triton module: its arguments, and its accesses to memory."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.intent.providers.launching.backend import VECTOR, Alignment, Slot, scalar_format
from treadle.intent.providers.printing import Code, Library, call, infix
from treadle.intent.providers.printing.fragments import names_in
from treadle.intent.providers.triton.arithmetic import bitcast, dtype_of
from treadle.intent.providers.triton.atomics import Place, atomic
from treadle.intent.providers.triton.caching import choose_evictions, choose_stages
from treadle.intent.providers.triton.descriptors import Descriptor
from treadle.intent.providers.triton.fragments import Fragments
from treadle.intent.providers.triton.library import library_text
from treadle.ir.core import Block, Op, Value
from treadle.loom.types import I32, Scalar, Shaped

_LONGEST = 76  # Of an address on one line.
_POINTEES = {"tl.bfloat16": "bf16", "tl.int1": "u1"}


class Argument(NamedTuple):
    """`type` is as in a signature for Triton's compiler, and `multiple` divides the value."""

    name: str
    type: str
    slot: Slot
    multiple: int = 1


class Module(NamedTuple):
    """`entry` names the kernel in `text`. It takes `arguments`, and then `constants`."""

    text: str
    entry: str
    arguments: list[Argument]
    constants: dict[str, int]


class _View(NamedTuple):
    pointer: Code
    strides: list[Code | None]  # None for 1.


def print_module(
    program: Op, alignment: Alignment, descriptors: Mapping[Op, Descriptor], chip: int | None
) -> Module:
    """`chip` is the number of NVIDIA's, and None for AMD's."""
    printer = _Kernel(program, alignment, descriptors, library_text((chip or 0) >= 90))
    if chip:
        printer.stages, printer.evictions = choose_stages(program), choose_evictions(program)
    else:  # There, `tl.sqrt_rn` of Triton 3.6 flushes subnormal numbers.
        printer.exact_sqrt = "libdevice.sqrt"
    return printer.module()


def _spelled(type: Scalar) -> str:
    dtype = dtype_of(type)
    return _POINTEES.get(dtype) or dtype.replace("tl.int", "i").replace("tl.float", "fp")


class _Kernel(Fragments):
    def __init__(
        self, program: Op, alignment: Alignment, descriptors: Mapping[Op, Descriptor], library: str
    ) -> None:
        self._program, self._alignment, self._descriptors = program, alignment, descriptors
        super().__init__(gpu.body_of(program), Library(library))
        self.stages: Mapping[Op, int] = {}
        self.evictions: Mapping[Op, str] = {}
        self._arguments: list[Argument] = []
        self._views: dict[Value, _View] = {}
        self._made: dict[Descriptor, Code] = {}
        self._hidden: dict[str, Code] = {}

    def nested(self, body: Block) -> Fragments:
        return Fragments(body, self.library)

    def used_by(self, op: Op) -> Iterable[Value]:
        if op in self._descriptors:
            return [op["view"], *op["origin"], *op["view"].type.values()]
        if op.kind not in gpu.ACCESSES:
            return super().used_by(op)
        optional = filter(None, map(op.get, ("mask", "fill", "expected")))
        return [*op.operands, *op["coordinates"], *optional]

    def loop_range(self, op: Op) -> Code:
        code = super().loop_range(op)
        if op not in self.stages:
            return code
        return Code(f"tl.{code.text[:-1]}, num_stages={self.stages[op]})")

    def module(self) -> Module:
        program, body = self._program, gpu.body_of(self._program)
        entry = self.fresh(program["symbol"])
        constants = self.constants(body)
        self._declare(body)
        for descriptor in self._descriptors.values():
            self._make(descriptor)
        self.block(body)
        code = "\n".join(self.lines)
        words = names_in(code)
        arguments = [argument for argument in self._arguments if argument.name in words]
        constants = {name: value for name, value in constants.items() if name in words}
        header = [argument.name for argument in arguments]
        header += [f"{name}: tl.constexpr = {value}" for name, value in constants.items()]
        functions = [*self.library.needed(code), self.function(entry, header, self.DECORATOR)]
        imports = ["import triton", "import triton.language as tl"]
        if any("libdevice." in function for function in functions):
            imports.append("from triton.language.extra import libdevice")
        text = "\n\n\n".join(["\n".join(imports), *functions]) + "\n"
        return Module(text, entry, arguments, constants)

    # Arguments. Those that no line names are left out at the end.

    def _argument(self, hint: str, type: str, slot: Slot, multiple: int = 1) -> Code:
        self._arguments.append(Argument(name := self.fresh(hint), type, slot, multiple))
        return Code(name)

    def _declare(self, body: Block) -> None:
        program, count = self._program, len(self._program["dimensions"])
        type, format = ("i64", "q") if program["wide"] else ("i32", "i")
        for at, (name, value) in enumerate(zip(program["dimensions"], body.args, strict=False)):
            slot = Slot("dimension", format, at)
            self.codes[value] = self._argument(name, type, slot, self._alignment.multiples[at])
        for at, parameter in enumerate(program["parameters"]):
            value, name = body.args[count + at], parameter.name
            if not parameter.access:
                self._declare_scalar(value, at)
                continue
            element = value.type.element
            granule = VECTOR if at in self._alignment.views else element.bytes
            slot = Slot("address", "Q", at)
            pointer = self._argument(f"{name}_ptr", f"*{_spelled(element)}", slot, granule)
            self._views[value] = _View(pointer, strides := [])
            for axis in range(len(parameter.shape)):
                slot, multiple = Slot("stride", format, at, axis), granule // element.bytes
                is_unit = axis == program["unit"][at]
                stride = f"{name}_stride{axis}"
                strides.append(None if is_unit else self._argument(stride, type, slot, multiple))
        for at, (length, view, _) in enumerate(gpu.buffers_of(program)):
            name, pointee = view.name or "buffer", f"*{_spelled(view.type.element)}"
            pointer = self._argument(f"{name}_ptr", pointee, Slot("buffer", "Q", at), VECTOR)
            self._views[view] = _View(pointer, [None])
            self.codes[length] = self._argument(f"{name}_length", "i64", Slot("length", "q", at))

    def _declare_scalar(self, value: Value, at: int) -> None:
        """A narrow one comes as its bits in an `i32`, which every version of Triton can pass."""
        parameter, type = self._program["parameters"][at], value.type
        format = scalar_format(parameter)
        if type.bits >= 32:
            slot = Slot("scalar", format, at)
            self.codes[value] = self._argument(parameter.name, _spelled(type), slot)
        elif self.uses[value]:
            slot = Slot("scalar", f"{format}{4 - struct.calcsize(format)}x", at)
            code = self._argument(f"{parameter.name}_bits", "i32", slot)
            code = code.method("to", f"tl.int{type.bits}")
            code = bitcast(code, dtype_of(type)) if "float" in dtype_of(type) else code
            self.codes[value] = self.temporary(code, parameter.name)

    def hidden(self, kind: str) -> Code:
        if kind not in self._hidden:
            self._hidden[kind] = self._argument(f"{kind}_ptr", "*i32", Slot(kind, "Q"), VECTOR)
        return self._hidden[kind]

    def _make(self, descriptor: Descriptor) -> None:
        view, axes, box = descriptor
        if descriptor not in self._made:
            pointer, strides = self._views[view]
            extents = self.extents(view.type.shape[axis] for axis in axes)
            steps = [strides[axis] or 1 for axis in axes]
            lists = (f"[{', '.join(map(str, x))}]" for x in (extents, steps, self.extents(box)))
            made = call("tl.make_tensor_descriptor", pointer, *lists)
            self._made[descriptor] = self.temporary(made, f"{pointer.text[:-4]}_blocks")

    # Accesses.

    def _pointers(self, op: Op) -> Code:
        """Scalar terms come first, so that they are added once and not for each element."""
        pointer, strides = self._views[op["view"]]
        pairs = zip(op["coordinates"], strides, strict=True)
        total = pointer
        if not strides:  # A view of rank 0 has no coordinate that would give the shape.
            total = self._repeated(pointer, op.get("value") or op.result)
        for coordinate, stride in sorted(pairs, key=lambda x: isinstance(x[0].type, Shaped)):
            number = self.number(coordinate)
            term = self.plain(coordinate) if abs(number or 0) < 2**31 else self.code(coordinate)
            term = infix(term, "*", stride) if stride else term
            if len(total.text) + len(term.text) > _LONGEST:
                total = self.temporary(total, f"{pointer}s")
            total = total if number == 0 else infix(total, "+", term)
        return total

    def _repeated(self, pointer: Code, like: Value) -> Code:
        zeros = call("tl.zeros", self.shape(like), "tl.int32")
        return infix(pointer, "+", zeros) if isinstance(like.type, Shaped) else pointer

    def _mask(self, op: Op) -> Code | None:
        return self.typed(op["mask"]) if op.get("mask") else None

    def gpu_flat(self, op: Op) -> None:
        self._views[op.result] = _View(self._views[op["view"]].pointer, [None])

    def gpu_load(self, op: Op) -> Code:
        if op in self._descriptors:
            return self._load_box(op, self._descriptors[op])
        mask, fill = self._mask(op), op.get("fill")
        other = mask and (self.plain(fill) if fill else 0)
        policy = f'"{self.evictions[op]}"' if op in self.evictions else None
        return call("tl.load", self._pointers(op), mask=mask, other=other, eviction_policy=policy)

    def _load_box(self, op: Op, descriptor: Descriptor) -> Code:
        origin = [op["origin"][axis] for axis in descriptor.axes]
        offsets = [
            code if code.plain or at.type is I32 else code.method("to", "tl.int32")
            for at, code in zip(origin, map(self.plain, origin), strict=True)
        ]
        code = self._made[descriptor].method("load", f"[{', '.join(map(str, offsets))}]")
        kept = [axis for axis in descriptor.axes if axis in op["axes"]]
        if len(kept) < len(origin):
            box = (descriptor.box[descriptor.axes.index(axis)] for axis in kept)
            code = code.method("reshape", *self.extents(box))
        return code if kept == sorted(kept) else call("tl.trans", code)

    def gpu_store(self, op: Op) -> Code:
        return call("tl.store", self._pointers(op), self.plain(op["value"]), mask=self._mask(op))

    def gpu_atomic(self, op: Op) -> Code:
        return atomic(self, op, Place(self._pointers(op), self._mask(op), self.hidden))

    def gpu_report(self, op: Op) -> Code:
        """Each thread stores for its own elements, which needs no barrier."""
        words = self._repeated(self.hidden("status"), op["failed"])
        return call("tl.store", words, op["site"] + 1, mask=self.typed(op["failed"]))

    def gpu_failed(self, op: Op) -> Code:
        """One thread does a scalar atomic, and shares what it found with the others."""
        self.emit(call("tl.debug_barrier"))
        word = call("tl.atomic_or", self.hidden("status"), 0, sem='"relaxed"')
        return infix(word, "!=", Code("0"))
