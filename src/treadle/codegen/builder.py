"""LLVM text, built from strings: a module, its functions, and values with operators.

A value of one lane is an LLVM scalar, so code written on `Lanes` serves every length. Intrinsics
are called by their bare names, which LLVM's parser declares and mangles by itself.
"""

from __future__ import annotations

import struct
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from treadle.codegen.debug import Debug
from treadle.codegen.traits import Traits
from treadle.ir.core import Module
from treadle.support.origins import MARK, current_origins

BITS = {f"i{bits}": bits for bits in (1, 8, 16, 32, 64, 256)}
BITS |= {"half": 16, "float": 32, "double": 64, "ptr": 64}
FLOATS = {32: "float", 64: "double"}
PURE = "nounwind willreturn memory(none)"

Operand: TypeAlias = "Lanes | int | float"


def type_text(element: str, length: int) -> str:
    return element if length == 1 else f"<{length} x {element}>"


def pointer_to(space: int) -> str:
    return f"ptr addrspace({space})" if space else "ptr"


def literal(element: str, value: int | float) -> str:
    """A scalar constant. An integer wraps and a float rounds to the element type."""
    if element[0] == "i":
        return str(int(value) & (1 << BITS[element]) - 1)
    if element == "ptr":
        return "null"
    if element == "float":
        value = array("f", [value])[0]
    return "0x" + struct.pack(">d", value).hex()


def quoted(data: bytes) -> str:
    return '"\\' + data.hex("\\") + '"' if data else '""'


class Unit:
    """One LLVM module in the making."""

    def __init__(self, module: Module, traits: Traits) -> None:
        self.module = module
        self.traits = traits
        self.demand: Counter[str] = Counter()  # The math library's count of its uses.
        self.parts: list[str] = []
        self._names: dict[object, str] = {}
        self.results: dict[str, Lanes] = {}  # What each routine returns, for its type.
        self._nodes = 0
        origins = current_origins()
        self.debug = Debug(origins, self._node) if origins else None

    def declare(self, text: str) -> None:
        if text not in self._names:
            self._names[text] = text
            self.parts.append(text)

    def data(self, contents: bytes) -> str:
        """The name of a read-only array."""
        if contents not in self._names:
            name = self._names[contents] = f"@data.{len(self._names)}"
            text = f"[{len(contents)} x i8] c{quoted(contents)}"
            space = f"addrspace({self.traits.constant_space})"
            self.parts.append(f"{name} = private unnamed_addr {space} constant {text}, align 64")
        return self._names[contents]

    def loop_hint(self, hint: str) -> str:
        """What follows a loop's back edge to give it a metadata entry."""
        node = self._node()
        self.parts.append(f"{node} = distinct !{{{node}, !{{{hint}}}}}")
        return f", !llvm.loop {node}"

    def _node(self) -> str:
        self._nodes += 1
        return f"!{self._nodes}"


class Function:
    """The body of one LLVM function. `label` names the block that is being written."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.traits = unit.traits
        self.allocas: list[str] = []
        self.lines: list[str] = []
        self.label = "%entry"
        self._count = 0
        self._scratch: dict[tuple[str, int], Lanes] = {}

    def finish(self, header: str) -> None:
        body, debug = ["entry:", *self.allocas, *self.lines], self.unit.debug
        if debug and any(line.startswith(MARK) for line in body):
            self.unit.parts += debug.function(header, body)
        else:  # Where this is inlined, it takes the location of the call.
            self.unit.parts += [f"define {header} {{", *body, "}"]

    def name(self) -> str:
        """A fresh name for a value or a block."""
        self._count += 1
        return f"%v{self._count}"

    def fresh(self, element: str, length: int = 1) -> Lanes:
        """A value that the caller will define."""
        return Lanes(self, self.name(), element, length)

    def value(self, element: str, length: int, instruction: str) -> Lanes:
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"{name} = {instruction}")
        return Lanes(self, name, element, length)

    def constant(self, element: str, length: int, value: int | float) -> Lanes:
        text = literal(element, value)
        text = text if length == 1 else f"splat ({element} {text})"
        return Lanes(self, text, element, length, value)

    def call(self, element: str, length: int, callee: str, *arguments: Lanes | str) -> Lanes:
        listed = ", ".join(map(str, arguments))
        return self.value(element, length, f"call {type_text(element, length)} @{callee}({listed})")

    def call_void(self, callee: str, *arguments: Lanes | str) -> None:
        self.lines.append(f"call void @{callee}({', '.join(map(str, arguments))})")

    def routine(
        self, name: str, body: Callable[..., Lanes], arguments: Sequence[Lanes], attributes: str
    ) -> Lanes:
        """Calls `body` as a function, which is written once for each name and argument types."""
        symbol = ".".join(["treadle", name, *(f"{x.length}x{x.element}" for x in arguments)])
        results = self.unit.results
        if symbol not in results:
            inner = Function(self.unit)
            parameters = [inner.fresh(x.element, x.length) for x in arguments]
            result = results[symbol] = body(*parameters)
            inner.lines.append(f"ret {result}")
            listed = ", ".join(map(str, parameters))
            inner.finish(f"internal {result.type} @{symbol}({listed}) {attributes}")
        return self.call(results[symbol].element, results[symbol].length, symbol, *arguments)

    def alloca(self, size: int, alignment: int) -> Lanes:
        pointer = self.fresh("ptr")
        self.allocas.append(f"{pointer.text} = alloca [{size} x i8], align {alignment}")
        return pointer

    def scratch(self, purpose: str, size: int) -> Lanes:
        """Stack space for use within one op, shared by all that ask for the same."""
        if (purpose, size) not in self._scratch:
            self._scratch[purpose, size] = self.alloca(size, 64)
        return self._scratch[purpose, size]

    def data(self, contents: bytes) -> Lanes:
        return Lanes(self, self.unit.data(contents), pointer_to(self.traits.constant_space), 1)

    def start(self, label: str) -> None:
        self.lines.append(label[1:] + ":")
        self.label = label

    def jump(self, label: str) -> None:
        self.lines.append(f"br label {label}")

    def branch(
        self, condition: Lanes, true: str, false: str, likely: bool | None = None, hint: str = ""
    ) -> None:
        if likely is not None:
            weights = "i32 2000, i32 1" if likely else "i32 1, i32 2000"
            hint += f', !prof !{{!"branch_weights", {weights}}}'
        self.lines.append(f"br {condition}, label {true}, label {false}{hint}")

    def choose(
        self,
        condition: Lanes,
        then: Callable[[], Sequence[Lanes]],
        otherwise: Callable[[], Sequence[Lanes]],
        likely: bool | None = None,
    ) -> list[Lanes]:
        """The values of whichever arm a scalar condition runs."""
        labels, join = (self.name(), self.name()), self.name()
        self.branch(condition, *labels, likely)
        ends = []
        for label, arm in zip(labels, (then, otherwise), strict=True):
            self.start(label)
            ends.append((arm(), self.label))
            self.jump(join)
        self.start(join)
        return self.merge(*ends)

    def merge(self, *ends: tuple[Sequence[Lanes], str]) -> list[Lanes]:
        """One phi for each position in the lists of values that arrive from the labelled blocks."""
        merged = []
        for position, first in enumerate(ends[0][0]):
            edges = ", ".join(f"[{values[position].text}, {label}]" for values, label in ends)
            merged.append(self.value(first.element, first.length, f"phi {first.type} {edges}"))
        return merged

    def loop(self, inits: Sequence[Lanes]) -> Loop:
        return Loop(self, inits)

    def count(self, stop: int, step: int, body: Callable[[Lanes], object]) -> None:
        """Runs `body` on 0, `step` and so on below `stop`, in a loop that stays a loop."""
        loop = self.loop([self.constant("i64", 1, 0)])
        body(loop.values[0])
        following = loop.values[0] + step
        loop.repeat_if(following < stop, [following], ROLLED)


ROLLED = '!"llvm.loop.unroll.disable"'


class Loop:
    """A loop that runs at least once. Its body is what is written until it is closed."""

    def __init__(self, function: Function, inits: Sequence[Lanes]) -> None:
        self.function = function
        self.head = function.name()
        self.values = [function.fresh(x.element, x.length) for x in inits]
        entry = function.label
        function.jump(self.head)
        function.start(self.head)
        self._first = len(function.lines)
        for value, init in zip(self.values, inits, strict=True):
            function.lines.append(f"{value.text} = phi {value.type} [{init.text}, {entry}]")

    def carry(self, values: Sequence[Lanes]) -> None:
        """Says what the current block, which must branch to `head`, hands to the next trip."""
        for position, value in enumerate(values, self._first):
            self.function.lines[position] += f", [{value.text}, {self.function.label}]"

    def repeat_if(self, condition: Lanes, values: Sequence[Lanes], hint: str = "") -> None:
        function, done = self.function, self.function.name()
        self.carry(values)
        function.branch(condition, self.head, done, hint=hint and function.unit.loop_hint(hint))
        function.start(done)


class Lanes:
    """An LLVM scalar or vector. `str` gives it with its type; `known` is its value in all lanes.

    Operators wrap on integers and round once on floats. `>>` and comparisons are signed, and float
    comparisons are false on NaN. A Python number takes the type of the other operand.
    """

    __slots__ = ("element", "function", "known", "length", "text", "type")

    def __init__(
        self, function: Function, text: str, element: str, length: int, known: float | None = None
    ) -> None:
        self.function = function
        self.text = text
        self.element = element
        self.length = length
        self.known = known
        self.type = element if length == 1 else f"<{length} x {element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def width(self) -> int:
        return BITS[self.element]

    @property
    def is_float(self) -> bool:
        return self.element[0] != "i"

    def like(self, other: Operand) -> Lanes:
        """`other` as a value of this type."""
        if isinstance(other, Lanes):
            return other
        return self.function.constant(self.element, self.length, other)

    def derive(self, instruction: str, element: str | None = None) -> Lanes:
        return self.function.value(element or self.element, self.length, instruction)

    def binary(self, opcode: str, other: Operand) -> Lanes:
        return self.derive(f"{opcode} {self.type} {self.text}, {self.like(other).text}")

    def intrinsic(self, name: str, *others: Lanes | str) -> Lanes:
        return self.function.call(self.element, self.length, f"llvm.{name}", self, *others)

    def compare(self, predicate: str, other: Operand) -> Lanes:
        opcode = "fcmp" if self.element in ("float", "double") else "icmp"
        return self.derive(f"{opcode} {predicate} {self}, {self.like(other).text}", "i1")

    def cast(self, opcode: str, element: str) -> Lanes:
        if element == self.element:
            return self
        return self.derive(f"{opcode} {self} to {type_text(element, self.length)}", element)

    def resize(self, width: int, signed: bool = True) -> Lanes:
        """The same number in an integer or float type of another width."""
        if self.is_float:
            return self.cast("fpext" if width > self.width else "fptrunc", FLOATS[width])
        opcode = "trunc" if width < self.width else "sext" if signed else "zext"
        return self.cast(opcode, f"i{width}")

    def bits(self) -> Lanes:
        return self.cast("bitcast", f"i{self.width}")

    def as_float(self) -> Lanes:
        return self.cast("bitcast", FLOATS[self.width])

    def select(self, true: Operand, false: Operand) -> Lanes:
        """Chooses by this mask. At least one of the two must be a value."""
        model = true if isinstance(true, Lanes) else false
        assert isinstance(model, Lanes)
        return model.derive(f"select {self}, {model.like(true)}, {model.like(false)}")

    def packed(self) -> Lanes:
        """This mask as one integer of as many bits."""
        return self.function.value(f"i{self.length}", 1, f"bitcast {self} to i{self.length}")

    def any(self) -> Lanes:
        return self.function.value("i1", 1, f"icmp ne {self.packed()}, 0")

    def all(self) -> Lanes:
        return self.function.value("i1", 1, f"icmp eq {self.packed()}, -1")

    def splat(self, length: int) -> Lanes:
        """This scalar in several lanes. `shuffles` has the general forms of these four."""
        type = type_text(self.element, length)
        first = self.function.value(
            self.element, length, f"insertelement {type} poison, {self}, i32 0"
        )
        return first.derive(
            f"shufflevector {first}, {type} poison, <{length} x i32> zeroinitializer"
        )

    def followed_by(self, others: Sequence[Lanes]) -> Lanes:
        """This scalar and then the others, as a vector."""
        built = Lanes(self.function, "poison", self.element, 1 + len(others))
        for lane, scalar in enumerate([self, *others]):
            built = built.derive(f"insertelement {built}, {scalar}, i32 {lane}")
        return built

    def pick(self, position: Lanes | int) -> Lanes:
        lane = f"i32 {position}" if isinstance(position, int) else position
        return self.function.value(self.element, 1, f"extractelement {self}, {lane}")

    def shuffle(self, lanes: Sequence[int | None], second: Lanes | None = None) -> Lanes:
        """Two or more lanes of this vector and `second`. A lane that is None is never read."""
        mask = ", i32 ".join(map(str, lanes)).replace("None", "poison")
        other = second or f"{self.type} poison"
        instruction = f"shufflevector {self}, {other}, <{len(lanes)} x i32> <i32 {mask}>"
        return self.function.value(self.element, len(lanes), instruction)

    def at(self, offset: Lanes | int) -> Lanes:
        """This pointer plus a byte offset, or plus each of a vector of them."""
        if not isinstance(offset, Lanes):
            offset = self.function.constant("i64", 1, offset)
        instruction = f"getelementptr i8, {self}, {offset}"
        return self.function.value(self.element, offset.length, instruction)

    def load(self, element: str, length: int = 1, align: int = 1) -> Lanes:
        instruction = f"load {type_text(element, length)}, {self}, align {align}"
        return self.function.value(element, length, instruction)

    def store(self, value: Lanes, align: int = 1) -> None:
        self.function.lines.append(f"store {value}, {self}, align {align}")

    def fma(self, factor: Operand, addend: Operand) -> Lanes:
        return self.intrinsic("fma", self.like(factor), self.like(addend))

    def sqrt(self) -> Lanes:
        return self.intrinsic("sqrt")

    def copysign(self, sign: Lanes) -> Lanes:
        """The fence spares a select of the result the slow way out that `jit` would take."""
        result = self.intrinsic("copysign", sign)
        return result.intrinsic("arithmetic.fence") if self.function.traits.avx512 else result

    def is_nan(self) -> Lanes:
        return self.compare("uno", 0.0)

    def eq(self, other: Operand) -> Lanes:
        return self.compare("oeq" if self.is_float else "eq", other)

    def ne(self, other: Operand) -> Lanes:
        return self.compare("une" if self.is_float else "ne", other)

    def at_most(self, limit: Operand) -> Lanes:
        """The lesser of the two; this value itself if they are equal or either is NaN."""
        limit = self.like(limit)
        return (limit < self).select(limit, self)

    def at_least(self, limit: Operand) -> Lanes:
        """The greater of the two; this value itself if they are equal or either is NaN."""
        limit = self.like(limit)
        return (limit > self).select(limit, self)

    def lshr(self, amount: Operand) -> Lanes:
        return self.binary("lshr", amount)

    def __add__(self, other: Operand) -> Lanes:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Lanes:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Lanes:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Lanes:
        return self.binary("fdiv", other)

    def __radd__(self, other: float) -> Lanes:
        return self + other

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Lanes:
        return self * other

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self.derive(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs") if self.is_float else self.intrinsic("abs", "i1 false")

    def __and__(self, other: Operand) -> Lanes:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Lanes:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Lanes:
        return self.binary("xor", other)

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __lshift__(self, amount: Operand) -> Lanes:
        return self.binary("shl", amount)

    def __rshift__(self, amount: Operand) -> Lanes:
        return self.binary("ashr", amount)

    def __lt__(self, other: Operand) -> Lanes:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> Lanes:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Lanes:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Lanes:
        return self.compare("oge" if self.is_float else "sge", other)
