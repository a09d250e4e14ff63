"""The rules of the `vector` dialect, but for memory accesses."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import treadle.loom.rules.vector_memory  # noqa: F401 - declares the rest of the dialect
from treadle.ir.core import Op, Value
from treadle.ir.verifier import Verifier, fault
from treadle.loom.rules.access import check_bounds, check_origin, same_rank
from treadle.loom.rules.base import (
    COUNTING,
    FLOAT,
    INTEGER,
    MASK,
    POSITION,
    ROW,
    SCALAR,
    VECTOR,
    WHOLE,
    bad,
    check_kind,
    check_predicates,
    count,
    declare,
    differ,
    either,
    exactly,
    literals,
    require,
    rule,
    shape_of,
    shaped,
    static,
    within,
    wrong_type,
)
from treadle.loom.rules.lanewise import (
    BITFIELD,
    check_bitfield,
    crosses_address,
    declare_twins,
    holds_width,
)
from treadle.loom.types import BF16, F16, F32, I8, I32, Shaped, element_of
from treadle.support.wording import counted

_INTEGERS, _FLOATS, _WHOLES = (shaped("vector", want) for want in (INTEGER, FLOAT, WHOLE))
_I8S, _I32S, _F32S = (shaped("vector", exactly(type)) for type in (I8, I32, F32))
_PART = either(SCALAR, VECTOR)
_SCHEMA = exactly("encoding<schema>")
_ALL = "operands result"
_TILE: dict[str, Any] = {"blocks": POSITION, "rows": POSITION, "columns": POSITION}


def _has_shape(op: Op, value: Value, shape: Sequence[Any], code: str = "SHAPE/002") -> None:
    """`value` has this shape, in which None is a size that is not known."""
    found = shape_of(value.type)
    if len(found) == len(shape):
        shape = [old if new is None else new for old, new in zip(found, shape, strict=True)]
    if found != tuple(shape):
        element = element_of(value.type)
        sizes: list[Any] = ["N" if size is None else size for size in shape]
        wanted = Shaped("vector", sizes, element) if shape else element
        code = "SHAPE/001" if found and shape and len(found) != len(shape) else code
        raise wrong_type(op, value, str(wanted), code if found and shape else None)


def _along(op: Op, source: Value, size: Any) -> list[Any]:
    """The shape of `source`, with `size` along the op's axis."""
    return [size if at == op["axis"] else old for at, old in enumerate(source.type.shape)]


def _extent(op: Op, source: Value) -> Any:
    rank = len(source.type.shape)
    if not 0 <= op["axis"] < rank:
        raise bad(op, "axis", f"0 to {rank - 1} for {source.type}", "SUBRANGE/002")
    return source.type.shape[op["axis"]]


def _same_bits(op: Op, source_bits: int, result_bits: int) -> None:
    """The operand and the result hold as many bits, given those of their elements."""

    def measure(value: Value, bits: int) -> tuple[int, list[int]]:
        shape = value.type.shape
        return bits * prod(filter(static, shape)), sorted(map(id, value.type.values()))

    if measure(op.operands[0], source_bits) != measure(op.result, result_bits):
        wanted = f"{result_bits}-bit fields that come to the bits of {op.operands[0]}"
        raise wrong_type(op, op.result, wanted)


declare_twins("vector")
declare("vector.constant", literals("value"), result=VECTOR)
declare("vector.splat", scalar=SCALAR, result=VECTOR, elements=_ALL)
declare("vector.iota", operands=COUNTING, result=VECTOR, same="operands", elements=_ALL)
declare("vector.mask.range", operands=COUNTING, result=MASK, same="operands")
declare("vector.index_cast", crosses_address, input=_WHOLES, result=_WHOLES, shapes=_ALL)
declare(
    "vector.select",
    condition=MASK,
    operands=VECTOR,
    result=VECTOR,
    same="result true_value false_value",
    shapes="result condition",
)
declare(
    "vector.table.lookup",
    table=ROW,
    indices=shaped("vector", COUNTING),
    result=VECTOR,
    elements="table result",
    shapes="indices result",
)
declare(
    "vector.dotf",
    lhs=_FLOATS,
    rhs=_FLOATS,
    init=FLOAT,
    same="result init",
    elements="lhs rhs init",
    shapes="lhs rhs",
)
declare("vector.dot8i4", operands=_I32S, result=_I32S, same="result operands")
declare("vector.dot4f8", lhs=_I32S, rhs=_I32S, acc=_F32S, same="result acc", shapes="operands")
declare(
    "vector.fragment", check_predicates, data=VECTOR, result=VECTOR, same="result data", **_TILE
)
declare("vector.fragment.repack", source=VECTOR, result=VECTOR, **_TILE)
declare("vector.mma", operands=VECTOR, result=VECTOR, same="result init")
declare("vector.decode vector.encode", payload=VECTOR, source=VECTOR, schema=_SCHEMA, result=VECTOR)


@rule("vector.empty vector.poison", result=VECTOR)
def _emptiness(op: Op, _: Verifier) -> None:
    empty = op.name == "vector.empty"
    if (0 in op.result.type.shape) != empty:
        wanted = "no elements" if empty else "some elements; vector.empty makes one with none"
        raise wrong_type(op, op.result, f"a vector with {wanted}")


@rule("vector.from_elements", operands=SCALAR, result=VECTOR, elements="result operands")
def _from_elements(op: Op, _: Verifier) -> None:
    if not static(*op.result.type.shape):
        raise wrong_type(op, op.result, "a vector whose dimensions are numbers")
    count(op, len(op.operands), prod(op.result.type.shape), "elements")


@rule("vector.broadcast", source=VECTOR, result=VECTOR, elements=_ALL)
def _broadcast(op: Op, _: Verifier) -> None:
    old, new = op["source"].type.shape, op.result.type.shape
    if len(old) > len(new):
        raise wrong_type(op, op.result, f"at least {len(old)} dimensions", "SHAPE/001")
    for size, stretched in zip(old[::-1], new[::-1], strict=False):
        if static(size, stretched) and size not in (1, stretched):
            wanted = f"last dimensions like those of {op['source'].type}, but where they are 1"
            raise wrong_type(op, op.result, wanted, "SHAPE/004")


def _part(op: Op, whole: Value, part: Value) -> None:
    indices, shape = op["indices"], whole.type.shape
    if len(indices) > len(shape):
        found = counted(len(indices), "index", "indices")
        message = f"found {found} for {whole.type}, wanted at most {len(shape)}"
        raise fault(op, "STRUCTURE/013", message, str(whole))
    _has_shape(op, part, shape[len(indices) :])
    check_bounds(op, indices, whole, (1,) * len(indices))


@rule("vector.extract", source=VECTOR, indices=POSITION, result=_PART, elements=_ALL)
def _extract(op: Op, _: Verifier) -> None:
    _part(op, op["source"], op.result)


@rule(
    "vector.insert",
    dest=VECTOR,
    indices=POSITION,
    value=_PART,
    same="result dest",
    elements="dest value",
)
def _insert(op: Op, _: Verifier) -> None:
    _part(op, op["dest"], op["value"])


@rule("vector.slice", source=VECTOR, result=VECTOR, elements=_ALL)
def _slice(op: Op, _: Verifier) -> None:
    same_rank(op, op.result, op["source"])
    check_origin(op, "offsets", op["source"], op.result.type.shape)
    for size, room in zip(op.result.type.shape, op["source"].type.shape, strict=True):
        if static(size, room) and size > room:
            raise wrong_type(op, op.result, f"a part of {op['source'].type}", "SUBRANGE/004")


@rule("vector.concat", inputs=VECTOR, result=VECTOR, elements=_ALL)
def _concat(op: Op, _: Verifier) -> None:
    _extent(op, op.result)
    for value in op.operands:
        _has_shape(op, value, _along(op, op.result, None))
    sizes = [_extent(op, value) for value in op.operands]
    if static(*sizes, _extent(op, op.result)):
        _has_shape(op, op.result, _along(op, op.result, sum(sizes)), "TYPE/004")


@rule("vector.transpose", source=VECTOR, result=VECTOR, elements=_ALL)
def _transpose(op: Op, _: Verifier) -> None:
    shape, permutation = op["source"].type.shape, op["permutation"]
    count(op, len(permutation), len(shape), "axes")
    if sorted(permutation) != list(range(len(shape))):
        raise bad(op, "permutation", f"each axis from 0 to {len(shape) - 1} once")
    _has_shape(op, op.result, [shape[axis] for axis in permutation])


@rule("vector.shuffle", source=ROW, result=VECTOR, same="result source")
def _shuffle(op: Op, _: Verifier) -> None:
    (length,) = op.result.type.shape
    if not static(length):
        raise wrong_type(op, op["source"], "a vector whose length is a number")
    count(op, len(op["source_lanes"]), length, "source lanes")
    if not all(0 <= lane < length for lane in op["source_lanes"]):
        raise bad(op, "source_lanes", f"lanes from 0 to {length - 1}", "SUBRANGE/004")


@rule("vector.interleave", operands=VECTOR, result=VECTOR, same="operands", elements=_ALL)
def _interleave(op: Op, _: Verifier) -> None:
    half = _extent(op, op["even"])
    same_rank(op, op.result, op["even"])
    size = 2 * half if static(half, _extent(op, op.result)) else None
    _has_shape(op, op.result, _along(op, op["even"], size), "TYPE/004")


@rule("vector.deinterleave", source=VECTOR, result=VECTOR, same="result", elements=_ALL)
def _deinterleave(op: Op, _: Verifier) -> None:
    count(op, len(op.results), 2, "results", "PARSE/009")
    whole = _extent(op, op["source"])
    if static(whole) and whole % 2:
        raise wrong_type(op, op["source"], f"an even extent along axis {op['axis']}")
    same_rank(op, op.result, op["source"])
    size = whole // 2 if static(whole, _extent(op, op.result)) else None
    _has_shape(op, op.result, _along(op, op["source"], size), "TYPE/004")


@rule(
    "vector.table.quantize",
    operands=_FLOATS,
    thresholds=ROW,
    result=_INTEGERS,
    elements="operands",
    shapes="input result",
)
def _quantize(op: Op, _: Verifier) -> None:
    (last,) = op["thresholds"].type.shape
    if static(last) and last >> op.result.type.element.bits:
        raise wrong_type(op, op.result, f"elements that can count to {last}", "TYPE/011")


@rule(
    "vector.bitfield.insert",
    *BITFIELD,
    operands=_INTEGERS,
    result=_INTEGERS,
    same="result base",
    shapes="base field",
)
def _bitfield_insert(op: Op, _: Verifier) -> None:
    check_bitfield(op, op["base"], op["field"])


@rule("vector.bitcast", input=VECTOR, result=VECTOR)
def _bitcast(op: Op, _: Verifier) -> None:
    _same_bits(op, op["input"].type.element.bits, op.result.type.element.bits)


@rule("vector.bitpack", within("width", 1), source=_INTEGERS, result=_INTEGERS)
def _bitpack(op: Op, _: Verifier) -> None:
    holds_width(op, op["source"])
    _same_bits(op, op["width"], op.result.type.element.bits)


@rule("vector.bitunpacku vector.bitunpacks", within("width", 1), source=_INTEGERS, result=_INTEGERS)
def _bitunpack(op: Op, _: Verifier) -> None:
    holds_width(op, op.result)
    _same_bits(op, op["source"].type.element.bits, op["width"])


@rule("vector.reduce", input=VECTOR, init=SCALAR, same="result init", elements="operands")
def _reduce(op: Op, _: Verifier) -> None:
    check_kind(op, op["input"])


@rule("vector.reduce.axes", input=VECTOR, init=_PART, same="result init", elements="operands")
def _reduce_axes(op: Op, _: Verifier) -> None:
    check_kind(op, op["input"])
    shape, axes = op["input"].type.shape, op["axes"]
    if not axes or list(axes) != [axis for axis in range(len(shape)) if axis in axes]:
        raise bad(op, "axes", f"one or more axes of {op['input'].type}, in rising order")
    _has_shape(op, op.result, [size for axis, size in enumerate(shape) if axis not in axes])


def _grouped(op: Op, _: Verifier) -> None:
    """Each result element takes a group of adjacent products along the last axis."""
    group = 2 if op.name == "vector.dot2f" else 4
    *leading, last = op["lhs"].type.shape
    if static(last) and last % group:
        raise wrong_type(op, op["lhs"], f"a last dimension that is a multiple of {group}")
    size = last // group if static(last, op.result.type.shape[-1]) else None
    _has_shape(op, op.result, [*leading, size], "TYPE/004")


for _name, _factors, _sums in (
    ("vector.dot2f", shaped("vector", exactly(F16, BF16)), _F32S),
    ("vector.dot4i", _I8S, _I32S),
):
    declare(
        _name,
        _grouped,
        lhs=_factors,
        rhs=_factors,
        acc=_sums,
        same="result acc",
        elements="lhs rhs",
        shapes="lhs rhs",
    )


@rule("vector.transform", source=_FLOATS, result=_FLOATS)
def _transform(op: Op, _: Verifier) -> None:
    require(op, op["transform"], exactly("encoding<transform>"))
    if op.result.type != op["source"].type:
        raise differ(op, "TYPE/001", op.result, "type", op["source"])
    last = op.result.type.shape[-1]
    if static(last) and (not last or last & (last - 1)):
        raise wrong_type(op, op["source"], "a last dimension that is a power of two")
