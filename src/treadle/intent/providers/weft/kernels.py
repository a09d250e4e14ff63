"""A run of the CPU program's ops as one Weft kernel, which reaches all memory through pointers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from treadle.intent.cpu import ops as cpu
from treadle.intent.providers.weft.blocks import Blocks
from treadle.intent.providers.weft.mlir import (
    Form,
    Values,
    Writer,
    array,
    form,
    identifier,
    string,
    strings,
)
from treadle.intent.providers.weft.statements import Statement
from treadle.intent.providers.weft.values import BITS, element_of, is_float, union
from treadle.ir.core import Op, Region, Value
from treadle.ir.rewrite import remove_dead_code
from treadle.loom import folds
from treadle.loom.lowering.items import CHECK
from treadle.loom.types import I64, Scalar, Shaped
from treadle.support.errors import Unsupported

_ROOT = form('!weft_kernel.domain<"root", 0, -1, 0, "root", "exact">')
_ATOMICS = {
    "addi": "add", "addf": "fadd", "andi": "and", "ori": "or", "xori": "xor", "maxsi": "max",
    "minsi": "min", "maxui": "umax", "minui": "umin", "xchgi": "xchg", "xchgf": "xchg",
    "cmpxchg": "cas", "load": "or",
}  # fmt: skip


def passed_as(scalar: Scalar) -> str:
    """The type of a scalar argument. A short float goes as its bits, which any caller can hold."""
    return (
        f"si{scalar.bits}" if scalar.family == "float" and scalar.bits < 32 else element_of(scalar)
    )


class Shared:
    """What the host and all kernels of a program agree on.

    `strides` has values that stand for each parameter's strides, in elements. Views of one of
    `alias_sets` may overlap. Word 0 of `status` gets the number of one of `failures`, counted from
    1, and the words after it that failure's details.
    """

    def __init__(self, strides: Mapping[Value, Values], alias_sets: Mapping[Value, int]) -> None:
        self.strides = strides
        self.alias_sets = alias_sets
        self.status = Value(Shaped("view", (), I64), "status")
        self.words = 1
        self.failures: dict[str, int] = {}

    def failure(self, op: Op, code: str, message: str, details: int = 0) -> int:
        self.words = max(self.words, 1 + details)
        texts = {"code": code, "message": message, "location": str(op.span or "")}
        entry = ", ".join(f"{key} = {string(text)}" for key, text in texts.items())
        return self.failures.setdefault(f"{{{entry}}}", len(self.failures) + 1)


class Kernel(Blocks):
    """`arguments` has what the kernel takes, by the value of the program that each stands for."""

    def __init__(self, shared: Shared) -> None:
        super().__init__()
        self.shared = shared
        self.arguments: dict[Value, Value] = {}
        self.access: dict[Value, set[str]] = {}
        self.handlers |= {
            cpu.TASKS.name: self._tasks,
            cpu.BUFFER.name: lambda op: None,  # The host allocates it.
            cpu.LOAD.name: self._load,
            cpu.STORE.name: self._store,
            cpu.ATOMIC.name: self._atomic,
            CHECK.name: self._check,
            cpu.MAP.name: lambda op: Statement(self, op).map(),
            cpu.REDUCE.name: lambda op: Statement(self, op).fold(),
            cpu.SCAN.name: lambda op: Statement(self, op).fold(),
            cpu.PRODUCT.name: lambda op: Statement(self, op).product(),
            cpu.HOLDS.name: lambda op: Statement(self, op).holds(),
        }

    def define(self, symbol: str, ops: Sequence[Op], slots: Mapping[Value, Value]) -> Op:
        """A kernel gives no results, so it leaves each value of `slots` in the view that it has."""
        w = self.w

        def body() -> None:
            self.run(ops)
            for value, slot in slots.items():
                self._write(slot, w.constant(0), self[value])
            if self.shared.status in self.arguments:
                self._return()

        w.emit("weft_kernel.root_domain", (), [_ROOT], effect="write")
        region = w.region((), body, end="")
        if self.shared.status in self.arguments:  # Only a helper can return early.
            properties = 'name = "checked", noinline = false'
            w.emit("weft_kernel.helper", (), (), properties, [region])
        else:
            w.root.block.ops += region.entry.ops
        w.emit("weft_kernel.return", effect="terminator")
        remove_dead_code(w.root.block, live := set[Value]())
        used = [source for source, arg in self.arguments.items() if arg in live]
        used.sort(key=lambda source: source not in self.access)
        self.arguments = {source: self.arguments[source] for source in used}
        w.root.block.args = list(self.arguments.values())
        properties = self._signature(symbol, ops[0])
        return Writer().emit("weft_kernel.kernel", (), (), properties, [Region(w.root.block)])

    def _signature(self, symbol: str, first: Op) -> str:
        names: list[str] = []
        for at, (source, arg) in enumerate(self.arguments.items()):
            name = identifier(source.name or ("buffer" if source in self.access else "value"))
            while name in names or name in ("buffer", "value"):
                name += f"_{at}"
            names.append(name)
            arg.name = name
        modes = ["".join(sorted(self.access.get(x, ["none"]))) for x in self.arguments]
        own = len(self.shared.alias_sets) + 1
        sets = [
            self.shared.alias_sets.get(source, own + at) if source in self.access else -1
            for at, source in enumerate(self.arguments)
        ]
        return (
            f"sym_name = {string(symbol)}, arg_names = {strings(names)}, "
            f"arg_access = {strings(modes)}, arg_alias_sets = {array(sets)}, "
            f"shape_symbols = [], source = {string(str(first.span or symbol))}"
        )

    def captured(self, source: Value) -> Value:
        arg = self.arguments.setdefault(source, Value(form(passed_as(source.type))))
        return self.w.bitcast(arg, element_of(source.type))

    def _tasks(self, op: Op) -> None:
        self.count(self[op["count"]], 1, partial(self.block, op.regions[0].entry))

    # Memory

    def _pointer(self, view: Value, *access: str) -> Value:
        self.access.setdefault(view, set()).update(access)
        return self.arguments.setdefault(view, Value(_pointer_to(element_of(view.type.element))))

    def _offset(self, op: Op) -> Value:
        w, view, indices = self.w, op["view"], self.all(op["indices"])
        if not indices:
            return w.constant(0)
        if view.op is None:
            pairs = zip(indices, self.all(self.shared.strides[view]), strict=True)
            terms = [w.binary("mul", index, stride) for index, stride in pairs]
            return reduce(partial(w.binary, "add"), sorted(terms, key=lambda x: x.type.axes))
        offset = None
        for index, start, extent in zip(indices, view.op["starts"], view.type.shape, strict=True):
            if folds.elements(start) != (0,):
                index = w.binary("sub", index, self[start])
            if offset is not None:
                index = w.binary("add", w.binary("mul", offset, self[extent]), index)
            offset = index
        assert offset is not None
        return offset

    def _masked(self, offset: Value, value: Value, *more: Value) -> list[Value]:
        """An offset, a mask and a value, all with the same axes."""
        mask = self.mask(union(offset, value), *more)
        return [self.w.fit(x, mask.type.axes) for x in (offset, mask, value)]

    def _load(self, op: Op) -> Values:
        fill = self.w.constant(0, element_of(op.result.type))
        operands = [self._pointer(op["view"], "read"), *self._masked(self._offset(op), fill)]
        name = "weft_kernel.pointer_load"
        return self.w.emit(name, operands, [operands[-1].type], effect="read").results

    def _store(self, op: Op) -> None:
        self._write(op["view"], self._offset(op), self[op["value"]])

    def _write(self, view: Value, offset: Value, value: Value, *more: Value) -> None:
        operands = [self._pointer(view, "write"), *self._masked(offset, value, *more)]
        self.w.emit("weft_kernel.pointer_store", operands, effect="write")

    def _updater(self, view: Value, offset: Value, ordering: str) -> Callable[..., Value]:
        """A function that updates atomically at each active point, and gives the old values."""

        def update(kind: str, value: Value, expected: Value | None = None) -> Value:
            w, pointer = self.w, self._pointer(view, "read", "write")
            if pointer.type is not (type := _pointer_to(value.type.element)):
                pointer = w.pure("weft_kernel.pointer_cast", [pointer], type)
            operands = self.whole([offset, self.mask(tuple(self.tails)), value, expected or value])
            properties = f'kind = "{kind}", ordering = "{ordering}", scope = "sys"'
            name, types = "weft_kernel.pointer_atomic", [operands[-1].type]
            return w.emit(name, [pointer, *operands], types, properties, effect="write").result

        return update

    def _atomic(self, op: Op) -> Values:
        w, kind, value = self.w, op["kind"], self[op["value"]]
        element = value.type.element
        if BITS[element] < 16:
            raise Unsupported("Weft cannot express an atomic operation on a single byte", op.span)
        update = self._updater(op["view"], self._offset(op), op["ordering"])
        zero = w.constant(0, f"si{BITS[element]}")

        def attempt(old: Value) -> Values:
            wide = "f64" if element == "f64" else "f32"
            pair = (w.convert(x, wide) for x in (w.bitcast(old, element), value))
            seen = update("cas", w.signed(w.convert(w.binary(kind[:-1], *pair), element)), old)
            return [w.compare("ne", seen, old), seen]

        if kind not in _ATOMICS:  # The maximum or minimum of floats.
            (old,) = self.repeat([update("or", zero)], attempt, lambda x: [x], [zero.type.element])
        elif kind == "cmpxchg":
            old = update("cas", w.signed(value), w.signed(self[op["expected"]]))
        else:
            value = w.unsigned(value) if kind.endswith("ui") else value
            value = w.signed(value) if is_float(element) and kind != "addf" else value
            old = update(_ATOMICS[kind], zero if kind == "load" else value)
        return [w.bitcast(old, element)]

    # Failures

    def _check(self, op: Op) -> None:
        wrong = self.w.negate(self[op["condition"]])
        self.fail(wrong, op, op["code"], op["message"], self.all(op["details"]))

    def fail(self, wrong: Value, op: Op, code: str, message: str, details: Values = ()) -> None:
        w, status = self.w, self.shared.status
        number = w.constant(self.shared.failure(op, code, message, len(details)))

        def report() -> None:
            """Of all the points and threads that fail, the first to claim the status fills it."""
            with self.where(wrong):
                old = self._updater(status, w.constant(0), "relaxed")("cas", number, w.constant(0))
                first = w.compare("eq", old, 0)
                for at, detail in enumerate(details, 1):
                    self._write(status, w.constant(at), w.convert(detail, "si64"), first)
            self._return()

        w.branch(w.any(self.mask((), wrong)), report)

    def _return(self) -> None:
        self.w.emit("weft_kernel.helper_return", effect="write")


def _pointer_to(element: str) -> Form:
    return form(f"!weft_kernel.pointer<{element}>")
