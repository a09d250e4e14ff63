"""Thread form to LLVM text: the one emitter, with kernel entries, address spaces and intrinsics."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from treadle.codegen import memory
from treadle.codegen.builder import Lanes, Unit, pointer_to, quoted, type_text
from treadle.codegen.emit import HANDLERS, Emitter, lowered
from treadle.codegen.shuffles import from_scalars
from treadle.codegen.target import Target
from treadle.codegen.traits import traits_of
from treadle.gpu.access import space_of
from treadle.gpu.lower import Entry
from treadle.gpu.ops import ACTION, ADVANCE, COPY, INTRINSIC
from treadle.ir.core import Module, Op, Value
from treadle.loom.types import BUFFER, element_of


class Conventions(NamedTuple):
    """How one of LLVM's GPU back ends spells things.

    `spaces` and `scopes` go by Loom's names. `attributes` gives what follows a kernel's parameters.
    `local_fence` follows a fence on workgroup memory alone, and `device_atomic` an update that the
    host need not see at once.
    """

    calling: str
    spaces: Mapping[str, int]
    scopes: Mapping[str, str]
    attributes: Callable[[Entry], str]
    local_fence: str = ""
    device_atomic: str = ""


def emit(entries: Sequence[Entry], target: Target, emitter: Callable[[Unit], KernelEmitter]) -> str:
    unit = Unit(Module([entry.function for entry in entries]), traits_of(target))
    unit.parts.append(f'target triple = "{target.triple}"')
    for entry in entries:
        emitter(unit).kernel(entry)
    return "\n".join(unit.parts) + "\n"


class KernelEmitter(Emitter):
    """Writes one kernel. `flat` is whether a pointer that is chosen at run time may be scratch."""

    def __init__(self, unit: Unit, conventions: Conventions) -> None:
        super().__init__(unit, {}, set())
        self.handlers = _HANDLERS
        self.conventions = conventions
        self.flat = False

    def pointer(self, space: str) -> str:
        return pointer_to(self.conventions.spaces[space])

    def scope(self, op: Op) -> str:
        return f'syncscope("{self.conventions.scopes[op["scope"]]}")'

    def symbol(self, name: str) -> str:
        return name

    def kernel(self, entry: Entry) -> None:
        op = entry.function
        body = op.regions[0].entry
        self.flat = any(
            inner.name == "wave.address" and space_of(inner["buffer"]) in ("workgroup", "private")
            for inner in op.walk()
        )
        parameters = [self.parameter(op, at, value) for at, value in enumerate(body.args)]
        if op["acquires"]:
            # Where no store of its own comes first, LLVM loads through a cache that fences miss.
            self.lines.append('call void asm sideeffect "", "~{memory}"()')
        self.run(body, [self.values[value] for value in body.args])
        self.lines.append("unreachable")
        names = ", ".join(f"!{quoted(str(value.name).encode())}" for value in body.args)
        signature = f"void @{quoted(self.symbol(op['symbol']).encode())}({', '.join(parameters)})"
        attributes = f"{self.conventions.attributes(entry)} !kernel_arg_name !{{{names}}}"
        self.finish(f"protected {self.conventions.calling} {signature} {attributes}")

    def parameter(self, op: Op, at: int, value: Value) -> str:
        """A number takes whole words, and is aligned only to a word."""
        if value.type == BUFFER:
            pointer = self.values[value] = self.fresh(self.pointer("global"))
            marks = [mark for mark in ("noalias", "readonly") if at in op[mark]]
            return " ".join([pointer.type, *marks, pointer.text])
        element, _ = lowered(value.type)
        if value.type.bits == 64:
            pair = self.fresh("[2 x i32]")
            words = [self.value("i32", 1, f"extractvalue {pair}, {half}") for half in (0, 1)]
            self.values[value] = self.value(
                element, 1, f"bitcast {from_scalars(words)} to {element}"
            )
            return str(pair)
        word = self.fresh("float" if element == "float" else "i32")
        self.values[value] = word.cast("trunc", element)
        return str(word)

    def allocation(self, op: Op, size: Lanes) -> Lanes:
        space, array = op["memory_space"], f"[{size.text} x i8]"
        align, number = f"align {op['base_alignment']}", self.conventions.spaces[space]
        if space == "private":
            pointer = self.fresh(self.pointer(space))
            self.allocas.append(f"{pointer.text} = alloca {array}, {align}, addrspace({number})")
            return pointer
        name = f"@treadle.shared.{len(self.unit.parts)}"
        self.unit.parts.append(
            f"{name} = internal addrspace({number}) global {array} undef, {align}"
        )
        return Lanes(self, name, self.pointer(space), 1)

    def atomic(self, op: Op, value: Lanes, place: Lanes) -> Lanes:
        type, expected = element_of(op["value"].type), self.optional(op, "expected")
        hints = "" if op["scope"] == "system" else self.conventions.device_atomic
        scope = self.scope(op)
        return memory.atomic(op["kind"], op["ordering"], type, place, value, expected, scope, hints)


def _in_words(element: str, length: int) -> tuple[str, int]:
    """The type in which to move a value, so that LLVM does not take its bytes apart."""
    return ("i32", length // 4) if element == "i8" and length % 4 == 0 else (element, length)


def _recast(value: Lanes, element: str, length: int) -> Lanes:
    return value.function.value(element, length, f"bitcast {value} to {type_text(element, length)}")


def _load(emitter: KernelEmitter, op: Op, buffer: Lanes, offset: Lanes) -> Lanes:
    shape = lowered(op.result.type)
    return _recast(buffer.at(offset).load(*_in_words(*shape), op["align"]), *shape)


def _store(emitter: KernelEmitter, op: Op, value: Lanes, buffer: Lanes, offset: Lanes) -> None:
    buffer.at(offset).store(_recast(value, *_in_words(value.element, value.length)), op["align"])


def _fence(emitter: KernelEmitter, op: Op) -> None:
    only = emitter.conventions.local_fence if op.get("memory_space") else ""
    if op["ordering"] != "relaxed":
        emitter.lines.append(f"fence {emitter.scope(op)} {op['ordering']}{only}")


def _intrinsic(emitter: KernelEmitter, op: Op, *arguments: Lanes) -> Lanes:
    halves = op.get("halves", ())
    given = [x.cast("bitcast", "half") if at in halves else x for at, x in enumerate(arguments)]
    element, length = lowered(op.result.type)
    if op.result.type == BUFFER:
        return emitter.call(emitter.pointer(op["space"]), 1, f"llvm.{op['name']}", *given)
    result = emitter.call("half" if -1 in halves else element, length, f"llvm.{op['name']}", *given)
    return result.cast("bitcast", element)


def _address(emitter: KernelEmitter, op: Op, buffer: Lanes) -> Lanes:
    return buffer.cast("addrspacecast", "ptr").cast("ptrtoint", "i64")


def _pointer(emitter: KernelEmitter, op: Op, address: Lanes) -> Lanes:
    return address.cast("inttoptr", emitter.pointer("generic" if emitter.flat else "global"))


_HANDLERS: dict[str, Callable[..., Any]] = {
    **HANDLERS,
    "buffer.alloca": lambda emitter, op, size: emitter.allocation(op, size),
    "buffer.fence": _fence,
    "wave.address": _address,
    "wave.pointer": _pointer,
    "wave.load": _load,
    "wave.store": _store,
    "wave.atomic": lambda emitter, op, value, buffer, at: emitter.atomic(op, value, buffer.at(at)),
    COPY.name: lambda emitter, op, value: value,
    ADVANCE.name: lambda emitter, op, buffer, offset: buffer.at(offset),
    INTRINSIC.name: _intrinsic,
    ACTION.name: lambda emitter, op, *given: emitter.call_void(f"llvm.{op['name']}", *given),
}
