"""Wave form as a Mojo module, whose one export is called as `cpu`'s own entry is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle.codegen import emit
from treadle.codegen.builder import Lanes, Unit
from treadle.codegen.emit import lowered
from treadle.codegen.frames import OUT_OF_MEMORY, Frame, alignment_of, failing_functions, size_of
from treadle.codegen.lanewise import lanewise
from treadle.codegen.services import PARALLEL, SCRATCH, SIZE_CLASSES
from treadle.codegen.target import Target
from treadle.codegen.traits import traits_of
from treadle.intent.cpu.entry import Entry
from treadle.intent.providers.mojo import accesses
from treadle.intent.providers.mojo.bodies import Body, bare, heading, identifier
from treadle.intent.providers.mojo.layout import Origin
from treadle.intent.providers.mojo.legalize import legalize
from treadle.intent.providers.mojo.prelude import prelude
from treadle.intent.providers.mojo.values import dtype, number, type_name
from treadle.ir.core import Block, Op, Value
from treadle.support.errors import Unsupported
from treadle.support.origins import current_origins
from treadle.support.source import Span

_NARROWING = ("fptrunc", "trunci")
_NUMBERS = {
    "OUT_OF_MEMORY": OUT_OF_MEMORY,
    "SCRATCH": 8 * SCRATCH,
    "PARALLEL": 8 * PARALLEL,
    "ALL_COSTS": 8 * SIZE_CLASSES,
}


def module_text(entry: Entry, target: Target, title: str, names: Sequence[str], export: str) -> str:
    """`names` are those of the arguments of `main`."""
    legalize(entry.module, target)
    # Without these two, no instruction of one vendor's is asked for by name.
    unit = Unit(entry.module, traits_of(target)._replace(avx2=False, avx512=False))
    frames = {op["symbol"]: Frame(op) for op in entry.module.ops}
    messages = [site.message for site in entry.sites]
    parameters = Printer(unit, frames, messages).define("main", "run", names)
    _unpacker(unit, "run", parameters, export, ranged=False)
    code = "\n\n\n".join(unit.parts)
    return f'"""{title}"""\n\n{prelude(code, _NUMBERS)}\n\n\n{code}\n'


def _unpacker(
    unit: Unit, callee: str, parameters: Sequence[Lanes], name: str, ranged: bool
) -> None:
    """A C function that calls `callee` with the words at an address, and perhaps a range."""
    ends = ["first", "last"] * ranged
    loads = [f"at[{x.type}](words, {8 * at})[]" for at, x in enumerate(parameters)]
    arguments = ["status", *loads[: len(loads) - len(ends)], *ends]
    listed = ", ".join(["status: Bytes, words: Bytes", *(f"{end}: Int64" for end in ends)])
    lines = [f'@export("{name}")'] * (not ranged)
    lines += [f'def {name}({listed}) abi("C") -> Int64:', f"    {callee}("]
    lines += [*(f"        {each}," for each in arguments), "    )", "    return 0"]
    unit.parts.append("\n".join(lines))


class Printer(Body):
    """Writes one `func.def`, after those that it calls."""

    def __init__(self, unit: Unit, frames: dict[str, Frame], messages: Sequence[str]) -> None:
        super().__init__(unit)
        self.frames = frames
        self.messages = messages
        self.values: dict[Value, Lanes] = {}
        self.status = self.named("status", "ptr")
        self.cells: dict[Op, Lanes] = {}  # The blocks of the heap that every exit frees.
        self.is_task = False
        self.quoted = ""
        self.span: Span | None = None

    def define(self, symbol: str, name: str, names: Sequence[str]) -> list[Lanes]:
        frame = self.frames[symbol]
        body, self.is_task = frame.definition.regions[0].entry, symbol != "main"
        parameters = [
            self.named(given or f"arg{at}", *lowered(value.type))
            for at, (given, value) in enumerate(zip(names, body.args, strict=True))
        ]
        for op in frame.reserves + frame.heap:
            self.cells[op] = self.alloca(16, 16)
            self.cells[op].store(self.constant("i64", 2, 0))
        for op in frame.stack:
            self.values[op.result] = self.alloca(size_of(op), alignment_of(op))
        for op in frame.heap:
            self.values[op.result] = _reserve(self, op, self.constant("i64", 1, size_of(op)))
        for op in frame.stack + frame.heap:
            if op.get("zeroed"):
                self.line(f"clear({{}}, {size_of(op)})", self.values[op.result])
        self.run(body, parameters)
        self.release()
        self.finish("@no_inline\n" + heading(name, [self.status, *parameters]))
        return parameters

    def callee(self, op: Op, names: Sequence[str]) -> list[Lanes]:
        printer = Printer(self.unit, self.frames, self.messages)
        return printer.define(op["callee"], identifier(op["callee"]), names)

    def run(self, block: Block, arguments: Sequence[Lanes] = ()) -> list[Lanes]:
        """Writes a block's ops, and gives the operands of its terminator."""
        values, origins, outer = self.values, current_origins(), self.span
        values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            if origins:
                self.span = outer if op.kind.effect == "terminator" else op.span or outer
                self.block.append(Origin(origins.mark(self.span)))
            operands = [values[operand] for operand in op.operands]
            if op.kind.lanewise:
                values[op.result] = lanewise(op, operands)
            elif op.name in ("scf.yield", "scf.condition", "func.return"):
                return operands
            elif op.name not in _HANDLERS:
                raise Unsupported(f"{op.name} cannot be written in Mojo", op.span)
            elif isinstance(results := _HANDLERS[op.name](self, op, *operands), Lanes):
                values[op.result] = results
            elif results:
                values.update(zip(op.results, results, strict=True))
        return []

    def optional(self, op: Op, field: str) -> Lanes | None:
        value = op.get(field)
        return None if value is None else self.values[value]

    def comment(self, text: str) -> None:
        self.line("# " + ascii(text)[1:-1].replace("{", "{{").replace("}", "}}"))

    def quote(self, op: Op) -> None:
        """Shows the author's line that an op comes from, unless that was the last one shown."""
        line = op.span.excerpt().partition("\n")[0].strip() if op.span else ""
        if line and line != self.quoted:
            self.comment(line)
            self.quoted = line

    def release(self) -> None:
        for cell in self.cells.values():
            self.line("release({})", cell)

    def leave(self) -> None:
        self.release()
        self.line("return")

    def leave_if_failed(self) -> None:
        with self.inside(self.open("if failed(status):")):
            self.leave()


def _constants(printer: Printer, op: Op) -> Lanes:
    element, length = lowered(op.result.type)
    values = [emit.stored(value, op.result.type) for value in op["values"]]
    texts = [number(element, x) or printer.constant(element, 1, x).text for x in values]
    return printer.express(element, length, f"{type_name(element, length)}({', '.join(texts)})")


def _bitcast(printer: Printer, op: Op, value: Lanes) -> Lanes:
    element, length = lowered(op.result.type)
    if length == value.length:
        return value.cast("bitcast", element)
    if "i1" in (element, value.element):
        raise Unsupported("a bitcast of a mask cannot be written in Mojo", op.span)
    return printer.express(element, length, f"bitcast[{dtype(element)}, {length}]({{}})", value)


def _if(printer: Printer, op: Op, condition: Lanes) -> list[Lanes]:
    then, otherwise = ([region.entry for region in op.regions] + [Block()])[:2]
    return printer.choose(
        condition, lambda: printer.run(then), lambda: printer.run(otherwise), emit.likelihood(op)
    )


def _for(
    printer: Printer, op: Op, lower: Lanes, upper: Lanes, step: Lanes, *inits: Lanes
) -> list[Lanes]:
    printer.quote(op)
    carried = [printer.variable(init) for init in inits]
    counter = printer.variable(lower, "k")
    with printer.inside(printer.open("while {} < {:5}:", counter, bare(upper))):
        printer.assign(carried, printer.run(op.regions[0].entry, [counter, *carried]))
        if op.get("bounded") or step.known == 1:
            printer.line("{} += {}", counter, bare(step))
        else:
            printer.assign([counter], [counter.intrinsic("sadd.sat", step)])
    return carried


def _while(printer: Printer, op: Op, *inits: Lanes) -> list[Lanes]:
    carried = [printer.variable(init) for init in inits]
    results = printer.unset([printer.named("", *lowered(each.type)) for each in op.results])
    with printer.inside(printer.open("while True:")):
        condition, *forwarded = printer.run(op.regions[0].entry, carried)
        printer.assign(results, forwarded, again=False)
        with printer.inside(printer.open("if not {:2}:", condition)):
            printer.line("break")
        printer.assign(carried, printer.run(op.regions[1].entry, results))
    return results


def _call(printer: Printer, op: Op, *arguments: Lanes) -> None:
    name = identifier(op["callee"])
    if op.results:
        raise Unsupported("a call with results cannot be written in Mojo", op.span)
    if name not in printer.unit.results:
        args = printer.frames[op["callee"]].definition.regions[0].entry.args
        printer.callee(op, [value.name or "" for value in args])
        printer.unit.results[name] = printer.status
    printer.line(f"{name}(status{', {}' * len(arguments)})", *map(bare, arguments))
    if op["callee"] in failing_functions(printer.frames):
        printer.leave_if_failed()


def _parallel(printer: Printer, op: Op, count: Lanes, *captures: Lanes) -> None:
    name = identifier(op["callee"])
    # A scalar argument keeps its name when it is narrowed to its type.
    sources = [
        x.op.operands[0] if x.op and x.op.kind.lanewise in _NARROWING else x
        for x in op.operands[1:]
    ]
    names = [x.text if x.known is None else "" for x in map(printer.values.__getitem__, sources)]
    names = [text if names.count(text) == 1 else "" for text in names]
    parameters = printer.callee(op, [*names, "first", "last"])
    _unpacker(printer.unit, name, parameters, f"{name}_entry", ranged=True)
    # Workers read these, so they share no pair of cache lines with the rest of the stack.
    words = printer.alloca(len(captures) // 16 * 128 + 128, 128)
    for at, value in enumerate(captures):
        printer.line(f"at[{value.type}]({{}}, {8 * at})[] = {{}}", words, value)
    site = len(printer.unit.parts)
    printer.line(f"parallel[{site}](status, {name}_entry, {{}}, {{}})", words, count)
    printer.leave_if_failed()


def _scratch(printer: Printer, op: Op, size: Lanes) -> Lanes:
    memory = printer.named("own_memory" if printer.is_task else "call_memory", "ptr")
    printer.line(f"var {memory.text} = scratch(status, {int(printer.is_task)}, {{}})", size)
    printer.leave_if_failed()
    return memory


def _reserve(printer: Printer, op: Op, size: Lanes) -> Lanes:
    memory = printer.effect("ptr", "reserve(status, {}, {})", printer.cells[op], size)
    printer.leave_if_failed()
    return memory


def _fail(printer: Printer, op: Op, *details: Lanes) -> None:
    printer.comment(printer.messages[op["site"]])
    for at, word in enumerate([printer.constant("i64", 1, op["site"] + 1), *details][:8]):
        printer.line(f"store({{}}, status, {8 * at})", word)
    printer.leave()


_SHARED = (
    *(f"{dialect}.constant" for dialect in ("index", "scalar", "vector")),
    *("scalar.poison", "vector.poison", "vector.splat", "scf.select", "buffer.alloca"),
    *(f"wave.{name}" for name in ("data", "permute", "pick", "address", "pointer")),
)
_HANDLERS: dict[str, Callable[..., Any]] = {
    **{name: emit.HANDLERS[name] for name in _SHARED},
    "vector.bitcast": _bitcast,
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    "func.call": _call,
    "buffer.fence": accesses.fence,
    "wave.constant": _constants,
    "wave.bits": lambda printer, op, mask: mask.packed(),
    "wave.load": accesses.load,
    "wave.gather": accesses.load,
    "wave.store": accesses.store,
    "wave.scatter": accesses.store,
    "wave.atomic": accesses.atomic,
    "wave.prefetch": accesses.prefetch,
    "wave.reserve": _reserve,
    "wave.scratch": _scratch,
    "wave.parallel": _parallel,
    "wave.fail": _fail,
}
