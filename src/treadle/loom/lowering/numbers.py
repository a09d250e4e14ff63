"""Constants, lanewise ops, and the vector ops that are made of those and of permutations."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

from treadle.ir.core import Op, Value
from treadle.loom.build import Builder
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.integers import Facts, cast_function
from treadle.loom.lowering.state import Handler, Lowering, is_empty, plain, registrar
from treadle.loom.shapes import rearrangement
from treadle.loom.types import (
    F8E4M3,
    F8E5M2,
    F32,
    I8,
    I16,
    I32,
    I64,
    Scalar,
    element_of,
    length_of,
    vector,
)

HANDLERS: dict[str, Handler] = {}
handles = registrar(HANDLERS)

_WORD = 0xFFFFFFFF


def convert(b: Builder, value: Value, element: Scalar) -> Value:
    """The same numbers in another type, integers read as signed."""
    source = element_of(value.type)
    if source is element:
        return value
    if source.family != "float":
        floats = element.family == "float"
        return b.apply("sitofp", value, to=element) if floats else b.resize(value, element)
    if element.family != "float":
        return b.apply("fptosi", value, to=element)
    if source.bits == element.bits:
        value, source = b.apply("extf", value, to=F32), F32
    return b.apply("extf" if source.bits < element.bits else "fptrunc", value, to=element)


def _result_element(op: Op) -> Scalar:
    return element_of(plain(op.result.type))


@handles("index.constant", "scalar.constant", "vector.constant", "scalar.poison", "vector.poison")
def _constant(lower: Lowering, op: Op) -> Value:
    return lower.b.constant(op.get("value", 0), plain(op.result.type))


@handles("index.assume", "scalar.assume")
def _assume(lower: Lowering, op: Op) -> list[Any]:
    return lower.all(op.operands)


@handles("lanewise")
def _lanewise(lower: Lowering, op: Op) -> Value:
    b, function, result = lower.b, op.kind.lanewise or "", _result_element(op)
    operands = lower.all(op.operands)
    if function == "select":
        return b.select(*operands)
    if function == "bitcast":
        return b.bitcast(operands[0], result)
    if function == "index_cast":
        cast = cast_function(element_of(op.operands[0].type), element_of(op.result.type))
        return b.resize(operands[0], result, signed=cast == "extsi")
    if function == "bitfield.insert":
        mask = (1 << op["width"]) - 1
        field = b.apply("andi", b.resize(operands[0], result, signed=False), mask)
        rest = b.apply("andi", operands[1], ~(mask << op["offset"]))
        return b.either(rest, b.apply("shli", field, op["offset"]))
    if function.startswith("bitfield"):
        signed = function[-1] == "s"
        return b.resize(_field(b, operands[0], op["offset"], op["width"], signed), result, signed)
    if op.name in ("index.div", "index.rem"):  # `natural`: active work-items promise no sign.
        return b.apply(function.replace("si", "ui"), *operands, natural=True)
    attrs = op.attrs if element_of(operands[0].type).family == "float" else {}
    if function == "cmpi":
        attrs = {"predicate": op["predicate"]}
    return b.apply(function, *operands, to=result, **attrs)


def _field(b: Builder, value: Value, offset: int, width: int, signed: bool) -> Value:
    if not signed:
        return b.apply("andi", b.apply("shrui", value, offset), (1 << width) - 1)
    spare = element_of(value.type).bits - width
    return b.apply("shrsi", b.apply("shli", value, spare - offset), spare)


@handles("vector.bitcast")
def _bitcast(lower: Lowering, op: Op) -> Value:
    return lower.b.bitcast(lower[op["input"]], _result_element(op))


@handles(
    *(f"vector.{name}" for name in ("splat", "from_elements", "broadcast", "empty", "concat")),
    *(f"vector.{name}" for name in ("transpose", "shuffle", "interleave", "deinterleave")),
    *(f"vector.{name}" for name in ("extract", "insert", "slice")),
)
def _rearrange(lower: Lowering, op: Op) -> Any:
    found = rearrangement(op, lower.known)
    if found is None:
        return _insert(lower, op) if op.name == "vector.insert" else _window(lower, op)
    inputs = [lower[value] for value in found[0] if not is_empty(value)]
    return [lower.b.permute(inputs, positions) for positions in found[1]]


def _inside(lower: Lowering, op: Op, position: Value, count: int) -> None:
    message = f"{op.name} at position {{0}} is out of bounds: there are {count} positions"
    lower.check(lower.b.compare("ult", position, count), OUT_OF_BOUNDS, message, position)


def among(b: Builder, choices: Sequence[Value], position: Value) -> Value:
    """`choices[position]` as a tree of selects on the bits of the position."""
    bit = 1
    while len(choices) > 1:
        odd = b.compare("ne", b.apply("andi", position, bit), 0)
        pairs = [choices[at : at + 2] for at in range(0, len(choices), 2)]
        choices, bit = [b.select(odd, pair[-1], pair[0]) for pair in pairs], 2 * bit
    return choices[0]


def _window(lower: Lowering, op: Op) -> Value:
    """An extract or slice at a run-time position, narrowed one axis at a time."""
    b, value, shape = lower.b, lower[op["source"]], list(op["source"].type.shape)
    sliced = op.name == "vector.slice"
    for axis, index in enumerate(op["offsets"] if sliced else op["indices"]):
        extent = op.result.type.shape[axis] if sliced else 1
        count, run = shape[axis] - extent + 1, prod(shape[axis + 1 :])
        _inside(lower, op, lower[index], count)
        if value is None:
            return b.constant(0, plain(op.result.type))
        rows = range(0, prod(shape), shape[axis] * run)
        window = [row + at for row in rows for at in range(extent * run)]
        choices = [b.permute([value], [at + i * run for at in window]) for i in range(count)]
        value, shape[axis] = among(b, choices, lower[index]), extent
    found: Value = value
    return found


def _insert(lower: Lowering, op: Op) -> Value:
    b, shape = lower.b, op.result.type.shape
    position = b.constant(0)
    for index, extent in zip(op["indices"], shape, strict=False):
        _inside(lower, op, lower[index], extent)
        position = b.add(b.mul(position, extent), lower[index])
    total, run = prod(shape), length_of(op["value"].type)
    places = b.constant([at // run for at in range(total)], plain(vector(total, I32)))
    chosen = b.compare("eq", b.tile(b.resize(position, I32), total), places)
    return b.select(chosen, b.tile(lower[op["value"]], total // run), lower[op["dest"]])


def _progression(b: Builder, base: Value, step: Value, length: int) -> Value:
    steps = b.mul(b.tile(step, length), b.constant(range(length), plain(vector(length, base.type))))
    return b.add(b.tile(base, length), steps)


@handles("vector.iota")
def _iota(lower: Lowering, op: Op) -> Value:
    base, step = (lower.b.resize(x, _result_element(op)) for x in lower.all(op.operands))
    return _progression(lower.b, base, step, length_of(op.result.type))


@handles("vector.mask.range")
def _mask_range(lower: Lowering, op: Op) -> Value:
    b, (first, last, step) = lower.b, lower.all(op.operands)
    length = length_of(op.result.type)
    mask = b.compare("slt", _progression(b, first, step, length), b.tile(last, length))
    if length > 1 and 0 < (b.known(step) or 0) * length < 128:
        reach = b.mul(step, length - 1)
        lowest = Facts.unknown(step.type.bits).low
        limit = b.sub(b.apply("maxsi", last, b.add(reach, lowest)), reach)
        lower.full[mask] = b.compare("slt", first, limit)
    return mask


def _fold(b: Builder, op: Op, total: Value, parts: Sequence[Value]) -> Value:
    kind = op["kind"]
    if kind in ("addf", "mulf") and "reassoc" not in op.get("flags", ()):
        for part in parts:
            total = b.apply(kind, total, part)
        return total
    while len(parts) > 1:  # Neighbours first: that order needs the fewest shuffles.
        pairs = [parts[at : at + 2] for at in range(0, len(parts), 2)]
        parts = [b.apply(kind, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return b.apply(kind, total, parts[0]) if parts else total


@handles("vector.reduce", "vector.reduce.axes")
def _reduce(lower: Lowering, op: Op) -> Value:
    b, value, shape = lower.b, lower[op["input"]], op["input"].type.shape
    if value is None:
        return _fold(b, op, lower[op["init"]], [])
    axes = op.get("axes", range(len(shape)))
    groups: dict[tuple[int, ...], list[int]] = {}
    for at, coordinate in enumerate(product(*map(range, shape))):
        groups.setdefault(tuple(coordinate[axis] for axis in sorted(axes)), []).append(at)
    ordered = op["kind"] in ("addf", "mulf") and "reassoc" not in op.get("flags", ())
    if not ordered and len(groups) == prod(shape):
        spare = []
        while half := length_of(value.type) // 2:
            if length_of(value.type) % 2:
                spare.append(b.slice(value, 2 * half))
            value = b.apply(op["kind"], *(b.slice(value, start, half, 2) for start in (0, 1)))
        return _fold(b, op, lower[op["init"]], [value, *spare])
    return _fold(b, op, lower[op["init"]], [b.permute([value], at) for at in groups.values()])


def _fused(b: Builder, total: Value, lhs: Value, rhs: Value) -> Value:
    """Adds each group of products to its element of `total`, one fused step per product."""
    length = length_of(total.type)
    group = length_of(lhs.type) // length
    lhs, rhs = (convert(b, value, element_of(total.type)) for value in (lhs, rhs))
    for at in range(group):
        total = b.apply("fmaf", *(b.slice(x, at, length, group) for x in (lhs, rhs)), total)
    return total


@handles("vector.dotf", "vector.dot2f")
def _float_dot(lower: Lowering, op: Op) -> Any:
    lhs, rhs, total = lower.all(op.operands)
    return total if lhs is None else _fused(lower.b, total, lhs, rhs)


@handles("vector.dot4f8")
def _dot4f8(lower: Lowering, op: Op) -> Value:
    lhs, rhs, total = lower.all(op.operands)
    left, right = (F8E4M3 if op["kind"][at] == "f" else F8E5M2 for at in (0, 3))
    return _fused(lower.b, total, lower.b.bitcast(lhs, left), lower.b.bitcast(rhs, right))


def _possible_bits(b: Builder, words: Value, depth: int = 6) -> int:
    """The bits that may be set in any element of `i32` words, as masks and shifts show."""
    op, known = words.op, b.known(words)
    if known is not None:
        return known & _WORD
    if op is None or depth == 0 or op.kind.lanewise not in ("andi", "ori", "shli", "shrui"):
        return _WORD
    left, right = (_possible_bits(b, value, depth - 1) for value in op.operands)
    if op.kind.lanewise in ("andi", "ori"):
        return left & right if op.kind.lanewise == "andi" else left | right
    if (by := b.known(op.operands[1])) is None:
        return _WORD
    return (left << by % 32 if op.kind.lanewise == "shli" else left >> by % 32) & _WORD


@handles("vector.dot4i", "vector.dot8i4")
def _integer_dot(lower: Lowering, op: Op) -> Value:
    """Fields widen in place to 16 bits, and pairs of products add up: one instruction on x86."""
    b, (lhs, rhs, total) = lower.b, lower.all(op.operands)
    width, length = int(op["kind"][1]), length_of(total.type)
    signs = op["kind"][0] == "s", op["kind"][2] == "s"
    for small, other, signed in ((lhs, rhs, signs[1]), (rhs, lhs, signs[0])):
        words = b.bitcast(small, I32)
        if width == 8 and signed and not _possible_bits(b, words) & 0x80808080:
            return b.apply("wave.byte_dot", total, words, b.bitcast(other, I32), small=True)
    for offset in range(0, 16, width):
        factors = [
            b.resize(_field(b, b.bitcast(value, I16), offset, width, signed), I32)
            for value, signed in zip((lhs, rhs), signs, strict=True)
        ]
        products = b.mul(*factors)
        total = b.add(total, b.add(*(b.slice(products, at, length, 2) for at in (0, 1))))
    found: Value = total
    return found


@handles("vector.bitpack", "vector.bitunpacku", "vector.bitunpacks")
def _bit_stream(lower: Lowering, op: Op) -> Value:
    b, source, result = lower.b, lower[op["source"]], _result_element(op)
    width, length, held = op["width"], length_of(op.result.type), element_of(source.type)
    if op.name == "vector.bitpack":
        return _regroup(b, source, width, result.bits, result, length)
    fields = _regroup(b, source, held.bits, width, result, length)
    return _field(b, fields, 0, width, signed=True) if op.name[-1] == "s" else fields


def _regroup(b: Builder, source: Value, old: int, new: int, result: Scalar, length: int) -> Value:
    """A stream of `old`-bit fields, one an element, cut into `length` fields of `new` bits."""
    wide = max(element_of(source.type), result, I8, key=lambda type: type.bits)
    fields = _field(b, b.resize(source, wide, signed=False), 0, old, signed=False)
    type, last = plain(vector(length, wide)), length_of(source.type) - 1
    total = b.constant(0, type)
    for turn in range(new // old + 2):
        picks = [at * new // old + turn for at in range(length)]
        shifts = [pick * old - at * new for at, pick in enumerate(picks)]
        keep = [-(pick <= last and shift < new) for pick, shift in zip(picks, shifts, strict=True)]
        part = b.both(b.permute([fields], [min(at, last) for at in picks]), b.constant(keep, type))
        part = b.apply("shrui", part, b.constant([max(-shift, 0) for shift in shifts], type))
        part = b.apply("shli", part, b.constant([min(max(s, 0), new - 1) for s in shifts], type))
        total = b.either(total, part)
    return b.resize(_field(b, total, 0, new, signed=False), result)


@handles("vector.table.lookup")
def _table_lookup(lower: Lowering, op: Op) -> Value:
    b, (table, indices) = lower.b, lower.all(op.operands)
    count, length = length_of(op["table"].type), length_of(indices.type)
    bits = element_of(indices.type).bits
    count = min(count, 1 << bits)
    if count < 1 << bits:
        outside = b.compare("uge", indices, count)
        if b.known(outside) != 0:
            worst = b.resize(indices, I64, signed=False)
            while (n := length_of(worst.type)) > 1:
                worst = b.apply("maxui", *(b.slice(worst, at, n - n // 2) for at in (0, n // 2)))
            _inside(lower, op, worst, count)
    if table is None:
        return b.constant(0, plain(op.result.type))
    return among(b, [b.permute([table], [at] * length) for at in range(count)], indices)


@handles("vector.table.quantize")
def _table_quantize(lower: Lowering, op: Op) -> Value:
    b, (value, thresholds) = lower.b, lower.all(op.operands)
    # An unordered predicate counts every threshold for a NaN.
    predicate = ("u" if op["nan"] == "max" else "o") + ("ge" if op["tie"] == "upper" else "gt")
    total = b.constant(0, plain(op.result.type))
    for threshold in lower.elements(thresholds):
        above = b.apply(
            "cmpf", value, b.tile(threshold, length_of(value.type)), predicate=predicate
        )
        total = b.add(total, b.resize(above, _result_element(op), signed=False))
    return total
