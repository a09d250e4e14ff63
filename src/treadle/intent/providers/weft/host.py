"""The host module, which counts tasks, allocates buffers and calls the kernels.

The host does only integer arithmetic that cannot fail. Every other op waits in `pending`, and each
run of those becomes a kernel. After a failure the host goes on, but turns no loop and calls none.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

from treadle.codegen.frames import OUT_OF_MEMORY
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.footprints import Views, is_total, touches
from treadle.intent.providers.weft.kernels import Kernel, Shared, passed_as
from treadle.intent.providers.weft.mlir import (
    Form,
    Values,
    Writer,
    array,
    bits_of,
    form,
    identifier,
    literal,
    string,
)
from treadle.intent.providers.weft.values import element_of
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import remove_dead_code
from treadle.loom.failures import LAUNCH
from treadle.loom.lowering.items import CHECK
from treadle.loom.types import I64, Shaped

_POINTER, _WORD, _TRUTH = form("!llvm.ptr"), form("i64"), form("i1")
_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_ARITH = {
    "addi", "subi", "muli", "divui", "remui", "divsi", "remsi", "floordivsi", "andi", "ori", "xori",
    "shli", "shrsi", "shrui", "minsi", "maxsi", "minui", "maxui", "extsi", "extui", "trunci",
    "cmpi",
}  # fmt: skip
_RELAXED = "alignment = 8 : i64, ordering = 2 : i64"
_TOO_LARGE = 1 << 62  # Bytes.


def module(program: Op) -> Op:
    """A module of modules: one for each kernel, as Weft's compiler wants, and then the host's."""
    host, w = _Host(program), Writer()
    entry = host.entry()
    parts = [(name, [kernel]) for name, kernel in host.kernels.items()]
    for name, ops in (*parts, ("host", [*host.declarations.values(), entry])):
        w.emit("builtin.module", (), (), f"sym_name = {string(name)}", [Region(Block((), ops))])
    return Writer().emit("builtin.module", (), (), "", [Region(w.root.block)])


def _form(value: Value) -> Form:
    return _POINTER if isinstance(value.type, Shaped) else form(passed_as(value.type).lstrip("s"))


def _function(name: str, args: Sequence[Form], results: Sequence[Form], body: Region) -> Op:
    taken, given = (", ".join(type.text for type in types) for types in (args, results))
    properties = f"sym_name = {string(name)}, function_type = ({taken}) -> ({given})"
    properties += ', sym_visibility = "private"' * (not body.blocks)
    return Writer().emit("func.func", (), (), properties, [body])


class _Host:
    def __init__(self, program: Op) -> None:
        self.program, self.w = program, Writer()
        self.name = identifier(program["symbol"])
        self.values: dict[Value, Value] = {}
        self.pending: list[Op] = []
        self.kernels: dict[str, Op] = {}
        self.declarations: dict[str, Op] = {}
        self.uses = Counter(value for op in program.walk() for value in op.uses())
        self.in_tasks = False
        views = [x for x in program.regions[0].entry.args if isinstance(x.type, Shaped)]
        strides = {
            view: [Value(I64, f"{view.name}_stride{at}") for at in range(len(view.type.shape))]
            for view in views
        }
        self.written = {touch.view for touch in touches(program) if touch.writes}
        apart = set() if program["overlaps"] else self.written
        sets = {view: at * (view in apart) for at, view in enumerate(views, 1)}
        self.shared = Shared(strides, sets)

    def entry(self) -> Op:
        w, shared, body = self.w, self.shared, self.program.regions[0].entry
        sources = [x for arg in body.args for x in (arg, *shared.strides.get(arg, ()))]
        names: list[str] = []
        for source in (*sources, shared.status):
            name = identifier(source.name or "value")
            while name in names:
                name += "_"
            names.append(name)
            self.values[source] = Value(_form(source), name)
        w.root.block.args = list(self.values.values())
        self._report(0)
        self._refuse_overlaps()
        self.block(body, *self.all(body.args))
        w.emit("func.return", effect="terminator")
        remove_dead_code(w.root.block)
        types = [arg.type for arg in w.root.block.args]
        function = _function(f"{self.name}_main", types, (), Region(w.root.block))
        function.attrs = {
            "treadle.status_words": f"{shared.words} : i64",
            "treadle.failures": f"[{', '.join(shared.failures)}]",
        }
        return function

    # Scalars

    def _constant(self, number: float, type: Form = _WORD) -> Value:
        return self.w.early("arith.constant", type, f"value = {literal(number, type.text)}")

    def _arith(self, name: str, *operands: Value | int) -> Value:
        """An op on words, or a comparison by the name of its predicate."""
        values = [x if isinstance(x, Value) else self._constant(x) for x in operands]
        if name in _PREDICATES:
            properties = f"predicate = {_PREDICATES.index(name)} : i64"
            return self.w.pure("arith.cmpi", values, _TRUTH, properties)
        return self.w.pure(f"arith.{name}", values, values[-1].type)

    def _exactly(self, source: Value | int) -> Value | None:
        """A value of the program, if the host has it or can work it out."""
        if not isinstance(source, Value):
            return self._constant(source)
        op, type = source.op, _form(source)
        if source in self.values or op is None:
            return self.values.get(source)
        if op.name == "scalar.constant":
            bits = source.type.family == "float" and type.text[0] == "i"
            number = bits_of(op["value"], element_of(source.type)) if bits else op["value"]
            return self._constant(number, type)
        function = "select" if op.name == "scf.select" else op.kind.lanewise
        if not (function == "select" or function in _ARITH) or not is_total(op):
            return None
        operands = []
        for operand in op.operands:
            if (found := self._exactly(operand)) is None:
                return None
            operands.append(found)
        if function == "cmpi":
            return self._arith(op["predicate"], *operands)
        return self.w.pure(f"arith.{function}", operands, type)

    def _at_most(self, extent: Value) -> Value | None:
        found, op = self._exactly(extent), extent.op
        if found is None and op is not None and op.kind.lanewise in ("minsi", "minui"):
            bound = self._at_most if op.kind.lanewise == "minsi" else self._exactly
            return next(filter(None, map(bound, op.operands[::-1])), None)
        return found

    def all(self, sources: Values) -> list[Value]:
        found = [value for source in sources if (value := self._exactly(source))]
        assert len(found) == len(sources)
        return found

    # Blocks

    def block(self, block: Block, *args: Value) -> list[Value]:
        self.values.update(zip(block.args, args, strict=True))
        buffers = []
        for op in block.ops[:-1]:
            self.w.span = op.span
            if op.kind is cpu.BUFFER:
                if not all(map(self._exactly, op.result.type.shape)):
                    self._flush()
                buffers.append(self._allocate(op.result))
            elif is_total(op) and self._is_ready(op) and (found := self._exactly(op.result)):
                self.values[op.result] = found
            elif op.kind is CHECK and self._checked(op):
                pass
            elif not op.regions or op.kind in cpu.STATEMENTS or self._fits_a_kernel(op):
                self.pending.append(op)
            else:
                self._flush()
                self.values.update(zip(op.results, self._control(op), strict=True))
        self._flush()
        for buffer in buffers:
            self._call("free", [buffer])
        return self.all(block.ops[-1].operands)

    def _is_ready(self, op: Op) -> bool:
        return all(
            x in self.values or (x.op and x.op.name == "scalar.constant") for x in op.operands
        )

    def _fits_a_kernel(self, op: Op) -> bool:
        """A kernel runs on one thread, and gets all its memory before it starts."""
        inner = list(op.walk())
        if not self.in_tasks and any(each.kind is cpu.TASKS for each in inner):
            return False
        extents = [n for each in inner if each.kind is cpu.BUFFER for n in each.result.type.shape]
        if not all(map(self._at_most, extents)):
            self._flush()
        return all(map(self._at_most, extents))

    def _control(self, op: Op) -> Values:
        w, operands = self.w, self.all(op.operands)
        bodies = [partial(self.block, region.entry) for region in op.regions]
        if op.name == "scf.if":
            return w.branch(operands[0], *bodies)
        if op.name == "scf.while":

            def test(*args: Value) -> Values:
                condition, *onward = bodies[0](*args)
                return [self._arith("andi", condition, self._is_well()), *onward]

            return w.repeat(operands, test, bodies[1])
        if op.kind is cpu.TASKS:
            operands = [self._constant(0), *operands, self._constant(1)]
        operands[1] = self._arith("select", self._is_well(), operands[1], operands[0])
        if op.kind is not cpu.TASKS or self.in_tasks:
            return w.loop(operands[:3], bodies[0], operands[3:])
        self.in_tasks = True
        region = w.region(
            [form("index")],
            lambda task: bodies[0](w.pure("arith.index_cast", [task], _WORD)),
            "scf.reduce",
        )
        self.in_tasks = False
        bounds = [w.pure("arith.index_cast", [x], form("index")) for x in operands]
        properties = f"operandSegmentSizes = {array([1, 1, 1, 0], 'i32')}"
        return w.emit("scf.parallel", bounds, (), properties, [region]).results

    def _flush(self) -> None:
        """Makes a kernel of the pending ops, calls it, and fetches what later ops need."""
        w, ops, self.pending = self.w, self.pending, []
        if not ops:
            return
        inner = [each for op in ops for each in op.walk()]
        uses = Counter(value for op in inner for value in op.uses())
        needed = [x for op in ops for x in op.results if self.uses[x] > uses[x]]
        slots = {value: Value(Shaped("view", (), value.type)) for value in needed}
        views = [*(op.result for op in inner if op.kind is cpu.BUFFER), *slots.values()]
        kernel, symbol = Kernel(self.shared), f"{self.name}_task{len(self.kernels)}"
        self.kernels[symbol] = kernel.define(symbol, ops, slots)
        buffers = [self._allocate(view) for view in views]
        arguments, types = self.all(list(kernel.arguments)), [_form(value) for value in slots]

        def loads() -> Values:
            pairs = zip(self.all(list(slots.values())), types, strict=True)
            return [w.emit("llvm.load", [at], [type], effect="read").result for at, type in pairs]

        def blanks() -> Values:
            return [self._constant(0.0 if "f" in type.text else 0, type) for type in types]

        w.branch(self._is_well(), partial(self._call, symbol, arguments))
        # A kernel that failed has left its slots unwritten.
        self.values.update(zip(slots, w.branch(self._is_well(), loads, blanks), strict=True))
        for buffer in buffers:
            self._call("free", [buffer])

    def _call(self, name: str, arguments: Values, results: Sequence[Form] = ()) -> Values:
        types = [value.type for value in arguments]
        self.declarations[name] = _function(name, types, results, Region())
        properties = f"callee = @{name}"
        return self.w.emit("func.call", arguments, results, properties, effect="write").results

    def _allocate(self, view: Value) -> Value:
        size = self._constant(view.type.element.bytes)
        for extent in view.type.shape:  # The product stops short of wrapping around.
            count = self._arith("maxsi", self._at_most(extent) or 0, 1)
            room = self._arith("divui", _TOO_LARGE, count)
            size = self._arith("muli", self._arith("minui", size, room), count)
        size = self._arith("select", self._is_well(), size, 1)
        (self.values[view],) = self._call("malloc", [size], [_POINTER])
        address = self.w.pure("llvm.ptrtoint", [self.values[view]], _WORD)
        self.w.branch(self._arith("eq", address, 0), partial(self._report, OUT_OF_MEMORY))
        return self.values[view]

    # Failures

    def _is_well(self) -> Value:
        status = self.values[self.shared.status]
        number = self.w.emit("llvm.load", [status], [_WORD], _RELAXED, effect="read").result
        return self._arith("eq", number, 0)

    def _report(self, number: int, details: Values = ()) -> None:
        status = self.values[self.shared.status]
        for at, value in enumerate([self._constant(number), *details]):
            properties = f"elem_type = i64, rawConstantIndices = {array([at], 'i32')}"
            word = (
                self.w.pure("llvm.getelementptr", [status], _POINTER, properties) if at else status
            )
            self.w.emit("llvm.store", [value, word], (), _RELAXED, effect="write")

    def _unless(self, holds: Value, report: Callable[[], None]) -> None:
        self.w.branch(holds, tuple, lambda: self.w.branch(self._is_well(), report))

    def _checked(self, op: Op) -> bool:
        """Makes a check on the host, if no kernel should come first and no other thread runs."""
        known = all(map(self._exactly, op.operands))
        if self.pending or self.in_tasks or not known or {x.type for x in op["details"]} - {I64}:
            return False
        holds, *details = self.all(op.operands)
        number = self.shared.failure(op, op["code"], op["message"], len(details))
        self._unless(holds, partial(self._report, number, details))
        return True

    def _refuse_overlaps(self) -> None:
        """Fails if arrays that the program takes to be apart have bytes within each other's."""
        views, used = Views(self.program), [x for x in self.shared.strides if self.uses[x]]
        for one, other in combinations(used, 2):
            if self.written.isdisjoint((one, other)) or views.overlap(one, other):
                continue
            (low, high), (start, end) = self._span(one), self._span(other)
            apart = self._arith(
                "sle", self._arith("minsi", high, end), self._arith("maxsi", low, start)
            )
            message = f"arguments '{one.name}' and '{other.name}' overlap, which this code forbids"
            number = self.shared.failure(self.program, LAUNCH, message)
            self._unless(apart, partial(self._report, number))

    def _span(self, view: Value) -> tuple[Value, Value]:
        """The address of an array's lowest byte and that past its highest; equal if it is empty."""
        f, size = self._arith, view.type.element.bytes
        low = self.w.pure("llvm.ptrtoint", [self.values[view]], _WORD)
        high, least = f("addi", low, size), self._constant(1)
        strides = self.all(self.shared.strides[view])
        for extent, stride in zip(self.all(view.type.shape), strides, strict=True):
            reach = f("muli", f("subi", extent, 1), f("muli", stride, size))
            low, high = f("addi", low, f("minsi", reach, 0)), f("addi", high, f("maxsi", reach, 0))
            least = f("minsi", least, extent)
        return low, f("select", f("eq", least, 0), low, high)
