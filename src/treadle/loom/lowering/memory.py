"""Buffers, views and layouts become byte offsets, and accesses become runs of adjacent elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

from treadle.ir.core import Op, Value
from treadle.loom import folds
from treadle.loom.build import shaped
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.integers import Facts, transfer
from treadle.loom.lowering.items import ATOMIC, LOAD, STORE
from treadle.loom.lowering.state import (
    Buffer,
    Handler,
    KernelLowering,
    Strides,
    View,
    plain,
    registrar,
)
from treadle.loom.types import BUFFER, I1, I8, I32, I64, Encoding, Scalar, element_of, length_of
from treadle.support.errors import Unsupported

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)

SCRATCH_LIMIT = 1 << 28

# The offset of a run's first element, and its number of elements.
Run = tuple[Value, int]


def extent_of(lower: KernelLowering, op: Op) -> tuple[Value, int]:
    """The length of a `buffer.alloca`, and the aligned size that always holds it."""
    b, length = lower.b, lower[op["byte_length"]]
    if op["memory_space"] not in ("workgroup", "private"):
        raise Unsupported(f"a kernel cannot allocate {op['memory_space']} memory", op.span)
    size = b.known(length)
    if size is None:
        size = _promised(lower, op["byte_length"]).high
        message = f"buffer.alloca of {{0}} bytes, where at most {size} were promised"
        lower.check(b.compare("ule", length, size), OUT_OF_BOUNDS, message, length)
        length = b.apply("minui", length, size)
    return length, -(-size // op["base_alignment"]) * op["base_alignment"]


@handles("buffer.alloca")
def _alloca(lower: KernelLowering, op: Op) -> Buffer:
    b, (length, size) = lower.b, extent_of(lower, op)
    private, align = op["memory_space"] == "private", op["base_alignment"]
    total = size * lower.items if private else size
    if not 0 <= total <= SCRATCH_LIMIT:
        raise Unsupported(
            f"buffer.alloca needs a size that is known, or bounded by index.assume, to be at most "
            f"{SCRATCH_LIMIT} bytes for a workgroup",
            op.span,
        )
    pointer = b.allocate(max(total, 1), max(align, 64), zeroed=True)
    if private and lower.items > 1 and _is_interleavable(lower, op.result):
        lower.interleaved.add(pointer)
        return Buffer(pointer, b.constant(0), b.mul(length, lower.items))
    return Buffer(pointer, b.mul(lower.item, size if private else 0), length)


def _is_interleavable(lower: KernelLowering, buffer: Value) -> bool:
    """Whether private memory is only ever an array of one size of element.

    Then each element can lie beside the same one of the next item, and lanes share plain accesses.
    """
    users = [op for op in lower.kernel.op.walk() if buffer in op.operands]
    if any(op.name != "buffer.view" or buffer is not op["buffer"] for op in users):
        return False
    sizes = {op.result.type.element.bytes for op in users}
    numbers = [buffer.op and buffer.op["byte_length"], *(op["byte_offset"] for op in users)]
    known = [
        value and value.op and value.op.name == "index.constant" and value.op for value in numbers
    ]
    return len(sizes) == 1 and all(op and op["value"] % min(sizes) == 0 for op in known)


def _promised(lower: KernelLowering, value: Value) -> Facts:
    """The range of a size if the author's assumptions hold, which the caller must check."""
    facts, op = lower.b.facts(lower[value]), value.op
    if op is None or facts.constant is not None:
        return facts
    if op.name.endswith(".assume"):
        source = op.operands[op.results.index(value)]
        low, high, _ = _promised(lower, source)
        for name, (subject, *limits) in op["predicates"]:
            if subject is source and name in ("range", "max", "le", "lt", "eq"):
                limit = limits[-1]
                high = min(high, limit if isinstance(limit, int) else _promised(lower, limit).high)
        return Facts(max(low, 0), max(high, 0))
    types = [item.type for item in (*op.operands, value)]
    if op.kind.lanewise and all(type.family != "float" for type in types):
        known = [_promised(lower, operand) for operand in op.operands]
        return transfer(op.kind.lanewise, known, types[0], types[-1], op.attrs)
    return facts


@handles("wave.data")
def _data(lower: KernelLowering, op: Op) -> Buffer:
    b = lower.b
    with b.inside(b.root):
        pointer = b.pure("wave.data", BUFFER, contents=op["contents"])
    return Buffer(pointer, b.constant(0), b.constant(len(op["contents"])))


@handles(
    *(f"buffer.assume.{name}" for name in ("noalias", "alignment", "memory_space", "same_root")),
    *("encoding.layout.assume.dense", "encoding.layout.assume.strided", "encoding.assume.spec"),
    "view.refine",
)
def _identity(lower: KernelLowering, op: Op) -> list[Any]:
    return lower.all(op.operands[: len(op.results)])


@handles("encoding.layout.dense", "encoding.layout.strided")
def _layout(lower: KernelLowering, op: Op) -> Strides:
    return Strides(tuple(lower.all(op["strides"])) if "strided" in op.name else None)


@handles("encoding.define")
def _define(lower: KernelLowering, op: Op) -> Strides:
    return _static_layout(lower, op["spec"], op)


def _static_layout(lower: KernelLowering, layout: Encoding, op: Op) -> Strides:
    parameters = dict(layout.parameters)
    if layout.family == "encoding.layout.dense":
        return Strides(None)
    if layout.family == "encoding.layout.strided":
        strides = parameters.get("strides", (parameters.get("stride"),))
        if None not in strides:
            return Strides(tuple(lower.all(strides)))
    raise Unsupported(f"the encoding #{layout.family} cannot run on this device", op.span)


@handles("buffer.view")
def _view(lower: KernelLowering, op: Op) -> View:
    b, type = lower.b, op.result.type
    layout = Strides(None)
    if type.layout is not None:
        dynamic = isinstance(type.layout, Value)
        layout = lower[type.layout] if dynamic else _static_layout(lower, type.layout, op)
    if layout.strides is None:
        strides = [b.constant(type.element.bytes)]
        for extent in type.shape[:0:-1]:
            strides.insert(0, b.mul(strides[0], lower[extent]))
    elif len(layout.strides) == len(type.shape):
        strides = [b.mul(stride, type.element.bytes) for stride in layout.strides]
    else:
        raise Unsupported(f"{len(layout.strides)} strides for a {type}", op.span)
    buffer, offset = lower[op["buffer"]], lower[op["byte_offset"]]
    if buffer.pointer in lower.interleaved:
        offset = b.add(b.mul(offset, lower.items), b.mul(lower.item, type.element.bytes))
        strides = [b.mul(stride, lower.items) for stride in strides]
    return View(buffer, offset, tuple(strides[: len(type.shape)]))


def offset_of(lower: KernelLowering, view: View, indices: Sequence[Value]) -> Value:
    """The byte offset of an element. `indices` cover the last axes."""
    strides = view.strides[len(view.strides) - len(indices) :]
    return reduce(lower.b.add, map(lower.b.mul, indices, strides), view.offset)


def origin_of(lower: KernelLowering, op: Op) -> View:
    """The view that starts at an access's `indices`."""
    view: View = lower[op["view"]]
    return view._replace(offset=offset_of(lower, view, lower.all(op.get("indices", ()))))


@handles("view.subview")
def _subview(lower: KernelLowering, op: Op) -> View:
    view: View = lower[op["source"]]
    return view._replace(offset=offset_of(lower, view, lower.all(op["offsets"])))


@handles("buffer.length")
def _length(lower: KernelLowering, op: Op) -> Any:
    return lower[op["buffer"]].length


@handles("buffer.pack")
def _pack(lower: KernelLowering, op: Op) -> list[Value]:
    b = lower.b

    def rounded(value: Value, align: int) -> Value:
        return b.apply("andi", b.add(value, align - 1), -align)

    end, starts = b.constant(0), []
    for align, length in zip(op["alignments"], lower.all(op["lengths"]), strict=True):
        starts.append(rounded(end, align))
        end = b.add(starts[-1], length)
    return [rounded(end, max(op["alignments"], default=1)), *starts]


def _place(lower: KernelLowering, buffer: Buffer, offset: Value, op: Op) -> dict[str, Any]:
    pointer, start, length = buffer
    problem = f"{op.name} is out of bounds: it reaches byte {{0}} of a buffer of {{1}} bytes"
    if pointer in lower.interleaved:
        problem = f"{op.name} is out of bounds of the work-item's private memory"
    fields = {"buffer": pointer, "start": start, "length": length, "offset": offset}
    return {**fields, "problem": problem}


def _merged(runs: Sequence[Run], size: int) -> list[Run]:
    merged: list[Run] = []
    for offset, count in runs:
        if merged:
            (base, at), (other, other_at) = _apart(merged[-1][0]), _apart(offset)
            if base is other and other_at == at + merged[-1][1] * size:
                merged[-1] = merged[-1][0], merged[-1][1] + count
                continue
        merged.append((offset, count))
    return merged


def _apart(offset: Value) -> tuple[Value | None, int]:
    constant = folds.elements(offset)
    return (None, constant[0]) if constant else folds.split(offset)


def read(
    lower: KernelLowering,
    op: Op,
    buffer: Buffer,
    runs: Sequence[Run],
    element: Scalar,
    mask: Value | None = None,
) -> Value:
    b, parts, done = lower.b, [], 0
    _keep_volatile(lower, op)
    for offset, count in _merged(runs, element.bytes):
        type = shaped(count, I8 if element is I1 else element)
        some = mask and b.slice(mask, done, count)
        parts.append(b.emit(LOAD, [type], **_place(lower, buffer, offset, op), mask=some).result)
        done += count
    return b.compare("ne", b.concat(parts), 0) if element is I1 else b.concat(parts)


def write(
    lower: KernelLowering,
    op: Op,
    buffer: Buffer,
    runs: Sequence[Run],
    value: Value,
    mask: Value | None = None,
) -> None:
    b, done = lower.b, 0
    if element_of(value.type) is I1:
        value = b.resize(value, I8, signed=False)
    for offset, count in _merged(runs, element_of(value.type).bytes):
        part, some = b.slice(value, done, count), mask and b.slice(mask, done, count)
        b.emit(STORE, value=part, **_place(lower, buffer, offset, op), mask=some)
        done += count
    _keep_volatile(lower, op)


def _keep_volatile(lower: KernelLowering, op: Op) -> None:
    if "volatile" in op.get("flags", ()):
        lower.b.emit("buffer.fence", scope="device", ordering="acq_rel")


def _runs(lower: KernelLowering, op: Op, data: Value) -> list[Run]:
    """Where each element of `data`, the value that an access loads or stores, lies."""
    b, view = lower.b, origin_of(lower, op)
    shape: tuple[int, ...] = getattr(data.type, "shape", ())
    if "offsets" in op.kind.positions:
        steps = [b.resize(step, I64) for step in lower.elements(lower[op["offsets"]])]
    elif op.name in ("vector.load.expand", "vector.store.compress"):
        steps = [b.constant(0)]
        for active in lower.elements(lower[op["mask"]])[:-1]:
            steps.append(b.add(steps[-1], b.resize(active, I64, signed=False)))
    else:
        adjacent = shape and b.known(view.strides[-1]) == element_of(data.type).bytes
        count = shape[-1] if adjacent else 1
        grid = product(*map(range, (*shape[:-1], 1) if adjacent else shape))
        return [(offset_of(lower, view, lower.all(at)), count) for at in grid]
    return [(offset_of(lower, view, [step]), 1) for step in steps]


def _mask(lower: KernelLowering, op: Op) -> Value | None:
    return lower[op["mask"]] if "mask" in op.kind.positions else None


def _masked(
    lower: KernelLowering, op: Op, access: Callable[[Value | None], list[Value] | None]
) -> list[Value]:
    """Leaves the mask out wherever a scalar test shows that it is all true."""
    mask = _mask(lower, op)
    full = lower.full.get(mask) if mask else None
    return lower.b.branch(
        full or lower.b.constant(0, I1), lambda: access(None), lambda: access(mask)
    )


@handles(
    "view.load",
    *(f"vector.{name}" for name in ("load", "load.mask", "load.expand", "gather", "gather.mask")),
)
def _load(lower: KernelLowering, op: Op) -> list[Value]:
    element, runs = element_of(plain(op.result.type)), _runs(lower, op, op.result)

    def access(mask: Value | None) -> list[Value]:
        value = read(lower, op, lower[op["view"]].buffer, runs, element, mask)
        return [value if mask is None else lower.b.select(mask, value, lower[op["passthrough"]])]

    return _masked(lower, op, access)


@handles(
    *("view.store", "vector.store", "vector.store.mask", "vector.store.compress"),
    *("vector.scatter", "vector.scatter.mask"),
)
def _store(lower: KernelLowering, op: Op) -> None:
    if (value := lower[op["value"]]) is not None:
        runs = _runs(lower, op, op["value"])
        _masked(lower, op, partial(write, lower, op, lower[op["view"]].buffer, runs, value))


@handles(
    *(f"view.atomic.{name}" for name in ("reduce", "rmw", "cmpxchg", "load", "store")),
    *(f"vector.atomic.{name}" for name in ("reduce", "reduce.mask", "rmw", "rmw.mask", "cmpxchg")),
)
def _atomic(lower: KernelLowering, op: Op) -> Value | None:
    b, name = lower.b, op.name.split(".")[2]
    data = op.get("value") or op.get("replacement") or op.result
    if (length := length_of(data.type)) == 0:
        return None
    zero = b.constant(0, plain(data.type))
    element = element_of(zero.type)
    exchange = "xchgf" if element.family == "float" else "xchgi"
    kind = op.get("kind") or (exchange if name == "store" else name)
    values = zero if name == "load" else lower[data]
    mask = _mask(lower, op) or b.constant(1, shaped(length, I1))
    others = lower[op["passthrough"]] if op.get("passthrough") else zero
    buffer = lower[op["view"]].buffer

    def one(at: int, offset: Value) -> list[Value]:
        def act() -> list[Value]:
            return b.emit(
                ATOMIC,
                [element],
                value=b.slice(values, at),
                **_place(lower, buffer, offset, op),
                kind=kind,
                expected=b.slice(lower[op["expected"]], at) if name == "cmpxchg" else None,
                ordering=op.get("ordering") or op["success_ordering"],
                scope=op["scope"],
            ).results

        return b.branch(b.slice(mask, at), act, lambda: [b.slice(others, at)])

    return b.concat([one(at, offset)[0] for at, (offset, _) in enumerate(_runs(lower, op, data))])


@handles("view.prefetch")
def _prefetch(lower: KernelLowering, op: Op) -> None:
    """A hint that was placed for a GPU's latencies; a CPU's own prefetchers do better."""


@handles("buffer.fence")
def _fence(lower: KernelLowering, op: Op) -> None:
    lower.b.emit("buffer.fence", **op.attrs)


def _byte(lower: KernelLowering, op: Op, side: str, at: Value | int = 0) -> Value:
    offset = lower.b.add(lower[op.get(f"{side}_offset") or op["byte_offset"]], at)
    return read(lower, op, lower[op[side]], [(offset, 1)], I8)


def _put(lower: KernelLowering, op: Op, byte: Value, at: Value | int = 0) -> None:
    offset = lower.b.add(lower[op.get("target_offset") or op["byte_offset"]], at)
    write(lower, op, lower[op["target"]], [(offset, 1)], byte)


@handles("buffer.load.i8.u")
def _load_byte(lower: KernelLowering, op: Op) -> Value:
    return lower.b.resize(_byte(lower, op, "source"), I32, signed=False)


@handles("buffer.store.i8")
def _store_byte(lower: KernelLowering, op: Op) -> None:
    _put(lower, op, lower.b.resize(lower[op["value"]], I8))


def _over_bytes(
    lower: KernelLowering,
    op: Op,
    sides: Sequence[str],
    body: Callable[..., Sequence[Value] | None],
    *inits: Value,
) -> list[Value]:
    """Checks each side's whole range, then runs `body` for each byte's position."""
    b, count = lower.b, lower[op["byte_length"]]
    for side in sides:
        offset, length = lower[op[f"{side}_offset"]], lower[op[side]].length
        fits = b.both(
            b.compare("ule", count, length), b.compare("ule", offset, b.sub(length, count))
        )
        message = f"{op.name} of {{0}} bytes at offset {{1}} is out of bounds: the buffer has {{2}}"
        lower.check(
            b.either(fits, b.compare("eq", count, 0)), OUT_OF_BOUNDS, message, count, offset, length
        )
    return b.loop(0, count, 1, body, inits)


@handles("buffer.copy")
def _copy(lower: KernelLowering, op: Op) -> None:
    b = lower.b
    source, target = (
        reduce(b.add, [*lower.parts(lower[op[side]])[:2], lower[op[f"{side}_offset"]]])
        for side in ("source", "target")
    )
    backwards = b.compare("ult", source, target)  # So that ranges may overlap.

    def move(step: Value) -> None:
        at = b.select(backwards, b.sub(b.sub(lower[op["byte_length"]], 1), step), step)
        _put(lower, op, _byte(lower, op, "source", at), at)

    _over_bytes(lower, op, ("source", "target"), move)


@handles("buffer.fill")
def _fill(lower: KernelLowering, op: Op) -> None:
    b, pattern = lower.b, lower[op["pattern"]]
    size = pattern.type.bytes
    word = b.resize(pattern, I8, signed=False) if pattern.type is I1 else pattern
    word = b.bitcast(b.tile(b.bitcast(word, I8), 8 // size), I64)

    def put(at: Value) -> None:
        _put(lower, op, b.resize(b.apply("shrui", word, b.mul(at, 8)), I8), at)

    _over_bytes(lower, op, ("target",), put)


@handles("buffer.compare")
def _compare(lower: KernelLowering, op: Op) -> list[Value]:
    b = lower.b

    def step(at: Value, order: Value) -> list[Value]:
        lhs, rhs = (b.resize(_byte(lower, op, side, at), I32, False) for side in ("lhs", "rhs"))
        return [b.select(b.compare("eq", order, 0), b.apply("signi", b.sub(lhs, rhs)), order)]

    return _over_bytes(lower, op, ("lhs", "rhs"), step, b.constant(0, I32))
