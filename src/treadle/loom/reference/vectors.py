"""The ops that move or combine the elements of a work-item's own vectors."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from treadle.ir.core import Op, Value
from treadle.loom.failures import OUT_OF_BOUNDS
from treadle.loom.kernel import Kernel
from treadle.loom.reference import floats
from treadle.loom.reference.frames import Frame, Step, plans, runs
from treadle.loom.reference.lanewise import function_of
from treadle.loom.reference.values import Array, across, bits_of, from_bits, stack, wrap
from treadle.loom.shapes import rearrangement
from treadle.loom.types import F8E4M3, F8E5M2, F32, Shaped, element_of, length_of


@plans("vector.splat", "vector.from_elements", "vector.broadcast", "vector.concat")
@plans("vector.transpose", "vector.shuffle", "vector.interleave", "vector.deinterleave")
@plans("vector.extract", "vector.insert", "vector.slice")
def _rearrange(op: Op, _: Kernel) -> Step:
    found = rearrangement(op)
    if found is None:
        return lambda frame: _move_window(op, frame)
    inputs, results = found
    rows = [_selector(positions) for positions in results]

    def step(frame: Frame) -> Array | list[Array]:
        elements = stack([frame[value] for value in inputs])
        return elements[rows[0]] if len(rows) == 1 else [elements[chosen] for chosen in rows]

    return step


def _selector(positions: tuple[int, ...]) -> slice | Array:
    """A slice where one will do, since that copies nothing."""
    start = positions[0] if positions else 0
    if positions == tuple(range(start, start + len(positions))):
        return slice(start, start + len(positions))
    return np.array(positions)


def _shape(value: Value) -> tuple[int, ...]:
    return value.type.shape if isinstance(value.type, Shaped) else ()


def _move_window(op: Op, frame: Frame) -> Array:
    """An extract, insert or slice at a position that is known only now."""
    inserts = op.name == "vector.insert"
    whole, part = (op["dest"], op["value"]) if inserts else (op["source"], op.result)
    shape = _shape(whole)
    extents = (1,) * (len(shape) - len(_shape(part))) + _shape(part)
    rows = np.arange(prod(shape)).reshape(shape)[tuple(map(slice, extents))].reshape(-1, 1)
    for axis, entry in enumerate(op["offsets" if op.name == "vector.slice" else "indices"]):
        index = frame.index(entry)
        wrong = (index < 0) | (index > shape[axis] - extents[axis])
        if wrong.any():
            text = f"{op.name} is out of bounds: index {{}} on axis {axis} of {whole.type}"
            raise frame.fault(OUT_OF_BOUNDS, op, wrong, text, index)
        rows = rows + index * prod(shape[axis + 1 :])
    if not inserts:
        return _pick(frame[whole], rows)
    columns = max(frame[whole].shape[1], frame[part].shape[1], rows.shape[1])
    result = across(frame[whole], columns).copy()
    result[rows, np.arange(columns)] = frame[part]
    return result


def _pick(elements: Array, rows: Array) -> Array:
    """Each work-item's own elements at `rows`."""
    if rows.shape[1] == 1:
        return elements[rows[:, 0]]
    picked: Array = elements[rows, np.arange(elements.shape[1])]
    return picked


def _progression(op: Op, base: Array, step: Array) -> Array:
    steps = np.arange(length_of(op.result.type)).astype(base.dtype)[:, None] * step
    return np.asarray(steps + base)


@runs("vector.iota")
def _iota(op: Op, frame: Frame) -> Array:
    return _progression(op, frame[op["base"]], frame[op["step"]])


@runs("vector.mask.range")
def _mask_range(op: Op, frame: Frame) -> Array:
    end: Array = frame[op["upper_bound"]]
    return _progression(op, frame[op["lower_bound"]], frame[op["step"]]) < end


@runs("vector.table.lookup")
def _lookup(op: Op, frame: Frame) -> Array:
    table, indices = frame[op["table"]], bits_of(frame[op["indices"]])
    wrong = indices >= len(table)
    if wrong.any():
        text = f"{op.name} is out of bounds: index {{}} in a table of {len(table)}"
        raise frame.fault(OUT_OF_BOUNDS, op, wrong, text, indices)
    return _pick(table, indices.astype(np.intp))


@runs("vector.table.quantize")
def _quantize(op: Op, frame: Frame) -> Array:
    values, thresholds = floats.widen(frame[op["input"]]), floats.widen(frame[op["thresholds"]])
    passes = np.greater_equal if op["tie"] == "upper" else np.greater
    codes = np.where(np.isnan(values), len(thresholds) * (op["nan"] == "max"), 0)
    for threshold in thresholds:
        codes = codes + passes(values, threshold)
    return wrap(codes, element_of(op.result.type))


def regroup(fields: Array, width: int, new_width: int) -> Array:
    """Cuts the stream of the low `width` bits of each row into unsigned rows of `new_width`."""
    count, columns = len(fields) * width // new_width, fields.shape[1]
    if width == 8 * fields.itemsize and new_width in (8, 16, 32, 64):
        words = np.ascontiguousarray(fields.T).reshape(-1).view(f"u{new_width // 8}")
        return np.ascontiguousarray(words.reshape(columns, count).T)
    dtype = np.min_scalar_type(2 ** max(width, new_width) - 1)
    fields = bits_of(fields).astype(dtype) & 2**width - 1
    result = np.zeros((count, columns), dtype)
    for row in range(count):
        start = row * new_width
        for source in range(start // width, (start + new_width - 1) // width + 1):
            shift = source * width - start
            result[row] |= fields[source] << shift if shift >= 0 else fields[source] >> -shift
    result &= 2**new_width - 1
    return result


def _extend(fields: Array, width: int, is_signed: bool) -> Array:
    """Unsigned fields as integers of the same size, sign-extended from `width` bits if asked."""
    if not is_signed:
        return fields
    spare = 8 * fields.itemsize - width
    return np.asarray((fields << spare).view(f"i{fields.itemsize}") >> spare)


@runs("vector.bitcast")
def _bitcast(op: Op, frame: Frame) -> Array:
    source, target = element_of(op["input"].type), element_of(op.result.type)
    bits = bits_of(frame[op["input"]])
    if source.bits != target.bits:
        bits = regroup(bits, source.bits, target.bits)
    return from_bits(bits, target)


@runs("vector.bitpack")
def _pack(op: Op, frame: Frame) -> Array:
    target = element_of(op.result.type)
    return wrap(regroup(frame[op["source"]], op["width"], target.bits), target)


@runs("vector.bitunpacku", "vector.bitunpacks")
def _unpack(op: Op, frame: Frame) -> Array:
    fields = regroup(frame[op["source"]], element_of(op["source"].type).bits, op["width"])
    return wrap(_extend(fields, op["width"], op.name.endswith("s")), element_of(op.result.type))


@plans("vector.reduce", "vector.reduce.axes")
def _reduce(op: Op, _: Kernel) -> Step:
    shape = _shape(op["input"])
    axes = sorted(op.get("axes", range(len(shape))))
    order = np.moveaxis(np.arange(prod(shape)).reshape(shape), axes, range(len(axes)))
    rounds = order.reshape(prod(shape[axis] for axis in axes), length_of(op.result.type))
    selectors = [_selector(tuple(rows)) for rows in rounds.tolist()]
    combine = function_of(op["kind"], element_of(op.result.type))

    def step(frame: Frame) -> Array:
        total: Array = frame[op["init"]]
        elements = frame[op["input"]]
        for rows in selectors:
            total = combine(total, elements[rows])
        return total

    return step


@runs("vector.dotf")
def _dotf(op: Op, frame: Frame) -> Array:
    total: Array = frame[op["init"]]
    for a, b in zip(frame[op["lhs"]], frame[op["rhs"]], strict=True):
        total = floats.fma(a[None], b[None], total, op.result.type)
    return total


def _float_dot(factors: Sequence[Array], group: int, total: Array) -> Array:
    lhs, rhs = factors
    for at in range(group):
        total = floats.fma(lhs[at::group], rhs[at::group], total, F32)
    return total


def _integer_dot(factors: Sequence[Array], group: int, total: Array) -> Array:
    products = factors[0].astype(np.int32) * factors[1].astype(np.int32)
    sums: Array = products.reshape(len(total), group, products.shape[1]).sum(1, dtype=np.int32)
    return sums + total


@runs("vector.dot2f")
def _dot2f(op: Op, frame: Frame) -> Array:
    return _float_dot([frame[op["lhs"]], frame[op["rhs"]]], 2, frame[op["acc"]])


@runs("vector.dot4f8")
def _dot4f8(op: Op, frame: Frame) -> Array:
    factors = [
        from_bits(regroup(frame[op[side]], 32, 8), F8E4M3 if tag == "fp8" else F8E5M2)
        for side, tag in (("lhs", op["kind"][:3]), ("rhs", op["kind"][3:]))
    ]
    return _float_dot(factors, 4, frame[op["acc"]])


@runs("vector.dot4i")
def _dot4i(op: Op, frame: Frame) -> Array:
    factors = [
        frame[op[side]] if tag == "s" else bits_of(frame[op[side]])
        for side, tag in zip(("lhs", "rhs"), op["kind"][::2], strict=True)
    ]
    return _integer_dot(factors, 4, frame[op["acc"]])


@runs("vector.dot8i4")
def _dot8i4(op: Op, frame: Frame) -> Array:
    factors = [
        _extend(regroup(frame[op[side]], 32, 4), 4, tag == "s")
        for side, tag in zip(("lhs", "rhs"), op["kind"][::2], strict=True)
    ]
    return _integer_dot(factors, 8, frame[op["acc"]])
