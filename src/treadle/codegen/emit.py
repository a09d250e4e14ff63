"""Wave form to LLVM text: functions, control flow, and the table of ops.

Every function is `RESULTS @symbol(ptr noalias %status, ARGUMENTS...)`. `status` points at eight
i64 words that start at zero. A function that fails sets them and returns, and so do its callers;
a first word of -1 says that memory ran out. No result is ever poison, provided that accesses are
in bounds, divisors are not zero, and scratch is written or `zeroed` before it is read.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from treadle.codegen import memory, tasks
from treadle.codegen.builder import ROLLED, Function, Lanes, Unit, literal, quoted, type_text
from treadle.codegen.floats import NARROW, encode
from treadle.codegen.frames import Frame, failing_functions
from treadle.codegen.lanewise import lanewise, storage
from treadle.codegen.riscv import trap_if_too_narrow
from treadle.codegen.shuffles import permute, splat
from treadle.codegen.stopping import leave_if_stopped, watched_loops
from treadle.codegen.target import Target
from treadle.codegen.traits import traits_of
from treadle.ir.core import Block, Module, Op, Type, Value
from treadle.loom.types import BUFFER, element_of, length_of
from treadle.support.errors import Unsupported
from treadle.support.source import Span

_INLINING = {"inline": " alwaysinline", "noinline": " noinline"}
_LOCALITY = {"none": 0, "l3": 1, "l2": 2, "l1": 3}
_MANY_CHECKS = 64  # In one block.
_NO_REMARK = "ptr null, ptr null, i32 0"


def emit(module: Module, target: Target, stoppable: bool = False) -> str:
    """The LLVM IR of a module in wave form. `stoppable` code needs the runtime's stop word."""
    unit = Unit(module, traits_of(target))
    unit.parts.append(f'target triple = "{target.triple}"')
    watched = watched_loops(module.symbols()) if stoppable else set()
    frames = {op["symbol"]: Frame(op, watched) for op in module.ops}
    failing = failing_functions(frames)
    for frame in frames.values():
        Emitter(unit, frames, failing, watched).define(frame)
    return "\n".join(unit.parts) + "\n"


def lowered(type: Type) -> tuple[str, int]:
    """The LLVM element type and the length that hold a value."""
    return ("ptr", 1) if type == BUFFER else (storage(element_of(type)), length_of(type))


def _symbol(definition: Op) -> str:
    """Only public names stay as they are, so that no other can stand in for one of libc's."""
    name = definition["symbol"] + ("" if definition.get("visibility") == "public" else ".local")
    plain = name.isascii() and name.replace(".", "_").isidentifier()
    return "@" + (name if plain else quoted(name.encode()))


def _returned(types: Sequence[Type]) -> str:
    texts = [type_text(*lowered(type)) for type in types]
    return "void" if not texts else texts[0] if len(texts) == 1 else f"{{{', '.join(texts)}}}"


class Emitter(Function):
    """Writes one `func.def`. `values` holds what each value of wave form has become."""

    def __init__(
        self, unit: Unit, frames: dict[str, Frame], failing: set[str], watched: Container[Op] = ()
    ) -> None:
        super().__init__(unit)
        self.handlers = HANDLERS
        self.frames = frames
        self.failing = failing
        self.watched = watched
        self.values: dict[Value, Lanes] = {}
        self.status = Lanes(self, "%status", "ptr", 1)
        self.heap: Lanes | None = None
        self.reserves: dict[Op, Lanes] = {}
        self.labels: dict[Block, str] = {}
        self.returned = "void"
        self.crowded: set[Op] = set()  # The checks of blocks that have many.
        self.span: Span | None = None  # Of the op that is being written, while tracing.

    def define(self, frame: Frame) -> None:
        op = frame.definition
        body, self.returned = op.regions[0].entry, _returned(op["result_types"])
        parameters = ["ptr noalias %status"]
        for position, argument in enumerate(body.args):
            value = self.values[argument] = self.fresh(*lowered(argument.type))
            noalias = " noalias" if position in op.get("noalias", ()) else ""
            parameters.append(f"{value.type}{noalias} {value.text}")
        for reserve in frame.reserves:
            self.reserves[reserve] = self.alloca(16, 16)
            self.reserves[reserve].store(self.constant("i64", 2, 0))
        if op.get("visibility") == "public":
            trap_if_too_narrow(self)
        self.heap = frame.allocate(self, self.status, "%failed", self.values)
        self.labels = {block: self.name() for block in op.regions[0].blocks[1:]}
        self.run(body, [self.values[argument] for argument in body.args])
        self.lines += ["unreachable"] * (not self.labels)
        for block, label in self.labels.items():
            self.start(label)
            self.run(block)
            self.lines += ["unreachable"] * (block.ops[-1].name == "func.return")
        if op["symbol"] in self.failing:
            self.start("%failed")
            self.leave("void" if self.returned == "void" else f"{self.returned} zeroinitializer")
        linkage = "" if op.get("visibility") == "public" else "internal "
        # Otherwise LLVM turns a loop that copies a short row into a call of memcpy.
        attributes = 'nounwind "no-builtins"' + _INLINING.get(op.get("inline_policy"), "")
        attributes += " cold" if op.get("temperature") == "cold" else ""
        signature = f"{self.returned} {_symbol(op)}({', '.join(parameters)})"
        self.finish(f"{linkage}{signature} {attributes}")

    def leave(self, result: str) -> None:
        if self.heap is not None:
            self.call_void("free", self.heap)
        for cell in self.reserves.values():
            self.call_void("free", cell.load("ptr"))
        self.lines.append(f"ret {result}")

    def run(self, block: Block, arguments: Sequence[Lanes] = ()) -> list[Lanes]:
        """Writes a block's ops, and gives the operands of its terminator."""
        values, debug, outer = self.values, self.unit.debug, self.span
        values.update(zip(block.args, arguments, strict=True))
        if len(block.ops) > _MANY_CHECKS and not self.traits.gpu:
            checks = [op for op in block.ops if any(_fails(arm.entry) for arm in op.regions)]
            self.crowded.update(checks if len(checks) > _MANY_CHECKS else ())
        for op in block.ops:
            if debug:
                self.span = outer if op.kind.effect == "terminator" else op.span or outer
                self.lines.append(debug.origins.mark(self.span))
            operands = [values[operand] for operand in op.operands]
            if op.kind.lanewise:
                values[op.results[0]] = lanewise(op, operands)
                continue
            if op.name in ("scf.yield", "scf.condition"):
                return operands
            if op.name not in self.handlers:
                raise Unsupported(f"{op.name} cannot be compiled to machine code", op.span)
            results = self.handlers[op.name](self, op, *operands)
            if isinstance(results, Lanes):
                values[op.results[0]] = results
            elif results:
                values.update(zip(op.results, results, strict=True))
        return []

    def trip(self, loop: Op, arguments: Sequence[Lanes]) -> list[Lanes]:
        """Writes the body of a loop."""
        if loop in self.watched:
            leave_if_stopped(self.status, "%failed")
        return self.run(loop.regions[-1].entry, arguments)

    def optional(self, op: Op, field: str) -> Lanes | None:
        value = op.get(field)
        return None if value is None else self.values[value]


def stored(value: Any, type: Type) -> Any:
    element = element_of(type)
    return encode(value, element) if element in NARROW else value


def _constant(emitter: Emitter, op: Op) -> Lanes:
    return emitter.constant(*lowered(op.result.type), stored(op["value"], op.result.type))


def _poison(emitter: Emitter, op: Op) -> Lanes:
    return emitter.constant(*lowered(op.result.type), 0)


def _constants(emitter: Emitter, op: Op) -> Lanes:
    element, length = lowered(op.result.type)
    values = [stored(value, op.result.type) for value in op["values"]]
    texts = [f"{element} {literal(element, value)}" for value in values]
    if len(set(texts)) == 1:
        return emitter.constant(element, length, values[0])
    return Lanes(emitter, f"<{', '.join(texts)}>", element, length)


def _bitcast(emitter: Emitter, op: Op, value: Lanes) -> Lanes:
    shape = lowered(op.result.type)
    return emitter.value(*shape, f"bitcast {value} to {type_text(*shape)}")


def _permute(emitter: Emitter, op: Op, *inputs: Lanes) -> Lanes:
    sources = [(value, lane) for value in inputs for lane in range(value.length)]
    return permute([sources[index] for index in op["indices"]])


def _pick(emitter: Emitter, op: Op, source: Lanes, position: Lanes) -> Lanes:
    return source if source.length == 1 else source.pick(position)


def _load(emitter: Emitter, op: Op, buffer: Lanes, offset: Lanes) -> Lanes:
    if op.get("again"):
        element, _ = lowered(op.result.type)
        return emitter.value(element, 1, f"load volatile {element}, {buffer.at(offset)}, align 1")
    return memory.load(buffer.at(offset), *lowered(op.result.type), emitter.optional(op, "mask"))


def _store(emitter: Emitter, op: Op, value: Lanes, buffer: Lanes, offset: Lanes) -> None:
    if op.get("streaming"):
        emitter.lines.append(
            f"store {value}, {buffer.at(offset)}, align 16, !nontemporal !{{i32 1}}"
        )
        return
    memory.store(value, buffer.at(offset), emitter.optional(op, "mask"))


def _gather(emitter: Emitter, op: Op, buffer: Lanes, offsets: Lanes) -> Lanes:
    element, _ = lowered(op.result.type)
    return memory.gather(buffer.at(offsets), element, emitter.optional(op, "mask"))


def _scatter(emitter: Emitter, op: Op, value: Lanes, buffer: Lanes, offsets: Lanes) -> None:
    memory.scatter(value, buffer.at(offsets), emitter.optional(op, "mask"))


def _atomic(emitter: Emitter, op: Op, value: Lanes, buffer: Lanes, offset: Lanes) -> list[Lanes]:
    type, expected = element_of(op["value"].type), emitter.optional(op, "expected")
    old = memory.atomic(op["kind"], op["ordering"], type, buffer.at(offset), value, expected)
    return [old] * len(op.results)


def _prefetch(emitter: Emitter, op: Op, buffer: Lanes, offset: Lanes) -> None:
    write, locality = int(op.get("intent") == "write"), _LOCALITY[op.get("locality", "l1")]
    emitter.call_void("llvm.prefetch", buffer.at(offset), f"i32 {write}, i32 {locality}, i32 1")


def _fence(emitter: Emitter, op: Op) -> None:
    if op["ordering"] != "relaxed":
        emitter.lines.append(f"fence {op['ordering']}")


def _fail(emitter: Emitter, op: Op, *details: Lanes) -> None:
    words = [emitter.constant("i64", 1, op["site"] + 1), *details]
    for position, word in enumerate(words[:8]):
        # Volatile, so that LLVM builds no vector of these words ahead of the branch.
        emitter.lines.append(f"store volatile {word}, {emitter.status.at(8 * position)}")
    emitter.jump("%failed")
    emitter.start(emitter.name())


def _fails(block: Block) -> bool:
    return any(op.name == "wave.fail" for op in block.ops)


def likelihood(branch: Op) -> bool | None:
    """Whether the condition of an `scf.if` is usually true, if that is known."""
    likely: bool | None = branch.get("likely")
    for region, other_is_likely in zip(branch.regions, (False, True), strict=False):
        if _fails(region.entry):
            likely = other_is_likely
    return likely


def _if(emitter: Emitter, op: Op, condition: Lanes) -> list[Lanes]:
    then, otherwise = ([region.entry for region in op.regions] + [Block()])[:2]
    if op in emitter.crowded:
        # LLVM's IndVarSimplify takes cubic time in those exits of a loop that it can reason about.
        # An annotation hides the condition from it, and leaves no machine code.
        condition = emitter.call("i1", 1, "llvm.annotation", condition, _NO_REMARK)
    return emitter.choose(
        condition, lambda: emitter.run(then), lambda: emitter.run(otherwise), likelihood(op)
    )


def _unrolling(op: Op) -> str:
    unroll = op.get("unroll")
    if unroll is None:
        return ""
    if unroll == "full":
        return '!"llvm.loop.unroll.full"'
    return f'!"llvm.loop.unroll.count", i32 {unroll}' if unroll > 1 else ROLLED


def _for(
    emitter: Emitter, op: Op, lower: Lanes, upper: Lanes, step: Lanes, *inits: Lanes
) -> list[Lanes]:
    def trips() -> list[Lanes]:
        bounded = op.get("bounded") or step.known == 1
        last = upper if bounded else upper.intrinsic("ssub.sat", step)
        loop = emitter.loop([lower, *inits])
        counter = loop.values[0]
        carried = emitter.trip(op, loop.values)
        following = counter.binary("add nsw" if bounded else "add", step)
        again = (following if bounded else counter) < last
        loop.repeat_if(again, [following, *carried], _unrolling(op))
        return carried

    return emitter.choose(lower < upper, trips, lambda: inits)


def _while(emitter: Emitter, op: Op, *inits: Lanes) -> list[Lanes]:
    loop = emitter.loop(inits)
    condition, *forwarded = emitter.run(op.regions[0].entry, loop.values)
    body, done = emitter.name(), emitter.name()
    emitter.branch(condition, body, done)
    emitter.start(body)
    loop.carry(emitter.trip(op, forwarded))
    emitter.jump(loop.head)
    emitter.start(done)
    return forwarded


def _call(emitter: Emitter, op: Op, *arguments: Lanes) -> list[Lanes]:
    callee = emitter.frames[op["callee"]].definition
    types = callee["result_types"]
    returned, listed = _returned(types), ", ".join(map(str, [emitter.status, *arguments]))
    call = f"call {returned} {_symbol(callee)}({listed})"
    if len(types) == 1:
        results = [emitter.value(*lowered(types[0]), call)]
    else:
        name = emitter.name()
        emitter.lines.append(f"{name} = {call}" if types else call)
        results = [
            emitter.value(*lowered(type), f"extractvalue {returned} {name}, {position}")
            for position, type in enumerate(types)
        ]
    if op["callee"] in emitter.failing:
        onward = emitter.name()
        emitter.branch(emitter.status.load("i64").eq(0), onward, "%failed", likely=True)
        emitter.start(onward)
    return results


def _return(emitter: Emitter, op: Op, *results: Lanes) -> None:
    result = str(results[0]) if results else "void"
    if len(results) > 1:
        result = f"{emitter.returned} poison"
        for position, value in enumerate(results):
            name = emitter.name()
            emitter.lines.append(f"{name} = insertvalue {result}, {value}, {position}")
            result = f"{emitter.returned} {name}"
    emitter.leave(result)
    emitter.start(emitter.name())


# A handler takes the emitter, the op and its operands, and gives its result or results, if any.
HANDLERS: dict[str, Callable[..., Lanes | list[Lanes] | None]] = {
    "index.constant": _constant,
    "scalar.constant": _constant,
    "vector.constant": _constant,
    "scalar.poison": _poison,
    "vector.poison": _poison,
    "vector.bitcast": _bitcast,
    "vector.splat": lambda emitter, op, scalar: splat(scalar, length_of(op.result.type)),
    "scf.select": lambda emitter, op, condition, true, false: condition.select(true, false),
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    "cfg.br": lambda emitter, op: emitter.jump(emitter.labels[op["dest"]]),
    "cfg.cond_br": lambda emitter, op, condition: emitter.branch(
        condition, emitter.labels[op["true_dest"]], emitter.labels[op["false_dest"]]
    ),
    "func.call": _call,
    "func.return": _return,
    "buffer.alloca": lambda emitter, op, size: None,  # The frame has made it.
    "buffer.fence": _fence,
    "wave.constant": _constants,
    "wave.data": lambda emitter, op: emitter.data(bytes(op["contents"])),
    "wave.permute": _permute,
    "wave.pick": _pick,
    "wave.bits": lambda emitter, op, mask: memory.pack(mask),
    "wave.address": lambda emitter, op, buffer: buffer.cast("ptrtoint", "i64"),
    "wave.pointer": lambda emitter, op, address: address.cast("inttoptr", "ptr"),
    "wave.load": _load,
    "wave.store": _store,
    "wave.gather": _gather,
    "wave.scatter": _scatter,
    "wave.atomic": _atomic,
    "wave.prefetch": _prefetch,
    "wave.reserve": tasks.reserve,
    "wave.scratch": tasks.scratch,
    "wave.parallel": lambda emitter, op, *operands: tasks.parallel(
        emitter, _symbol(emitter.frames[op["callee"]].definition), *operands
    ),
    "wave.fail": _fail,
}
