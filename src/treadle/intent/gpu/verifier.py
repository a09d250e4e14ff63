"""Checks a program against the rules of `ops`, with nothing beside it. It repairs nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from treadle.intent.gpu import ops as gpu
from treadle.intent.kir.rules import CONVERSIONS, Rules, extents_of, types_of
from treadle.ir.core import Op, Type, Value
from treadle.loom.types import F32, F64, I1, I8, I32, I64, Scalar, Shaped, element_of

LARGEST = 1 << 20  # The most elements in a fragment.
_FIELDS = ("symbol", "dimensions", "parameters", "zeroed", "sites", "warps", "stages")
_SHARED = Rules("GPU/001", "GPU program", (I32, I64))
_need, _gives, _region = _SHARED.need, _SHARED.gives, _SHARED.region


def verify(program: Op) -> None:
    whole = program.kind is gpu.PROGRAM and len(program.regions) == 2
    _need(program, whole, "to be a gpu.program with two regions")
    _need(program, program.attrs.keys() >= {*_FIELDS, *gpu.Variant._fields}, "all of its fields")
    _SHARED.visit(program, set(), _check_op, (gpu.REDUCE, gpu.SCAN))
    host, body = gpu.host_of(program), gpu.body_of(program)
    count, buffers = len(program["dimensions"]) + len(program["parameters"]), len(program["zeroed"])
    _need(
        program, (len(host.args), len(body.args)) == (count, count + 2 * buffers), "its arguments"
    )
    _need(program, types_of(host.ops[-1].operands) == [I1] + [I64] * (1 + buffers), "a launch")
    for op in host.ops:
        plain = op.kind in (gpu.REQUIRE, gpu.PARAMETER) or not op.name.startswith("gpu.")
        _need(op, plain and not op.regions and not any(map(extents_of, op.results)), "a device")
    for op in program.walk():
        _need(
            op,
            0 <= op.get("site", 0) < max(len(program["sites"]), "site" not in op.attrs),
            "a site",
        )
    for op in (inner for outer in body.ops for inner in outer.walk()):
        _need(op, op.kind is not gpu.REQUIRE, "the host")


def _check_op(op: Op) -> None:
    for value in (*op.results, *(arg for region in op.regions for arg in region.entry.args)):
        if isinstance(value.type, Shaped) and value.type.form != "view":
            sized = all(
                isinstance(n, int) or (n.op and n.op.kind is gpu.PARAMETER)
                for n in extents_of(value)
            )
            _need(op, value.type.form == "tile" and sized, "fragments of compile-time extents")
            shape = gpu.shape_of(value)
            sound = shape and all(n > 0 and n.bit_count() == 1 for n in shape)
            _need(op, sound and prod(shape) <= LARGEST, f"powers of two, {LARGEST} in all at most")
        _need(op, getattr(element_of(value.type), "family", "") in ("int", "float"), "numbers")
    rule = _lanewise if op.kind.lanewise else _RULES.get(op.name)
    _need(op, rule, "to be an op of the GPU program")
    try:
        rule and rule(op)
    except (KeyError, IndexError, ValueError, AttributeError):
        _need(op, False, "all of its operands, results and fields")


def _tile(shape: Sequence[Any], element: Scalar) -> Type:
    return Shaped("tile", shape, element) if shape else element


def _joint(op: Op, values: Sequence[Value]) -> tuple[Any, ...]:
    """The shape that values broadcast to."""
    shapes = list(filter(None, map(extents_of, values)))
    axes = [set(extents) - {1} or {1} for extents in zip(*shapes, strict=True)]
    _need(op, all(len(extents) == 1 for extents in axes), "shapes that broadcast")
    return tuple(extents.pop() for extents in axes)


def _lanewise(op: Op) -> None:
    source, function = element_of(op.operands[0].type), str(op.kind.lanewise)
    _need(op, op.name.startswith("scalar."), "to be a scalar op")
    _need(op, all(element_of(type) is source for type in types_of(op.operands)), "one element type")
    result = element_of(op.result.type)
    if function not in CONVERSIONS:
        _need(op, function.endswith("f") == (source.family == "float"), "another element type")
        result = I1 if function.startswith(("cmp", "is")) else source
    _gives(op, [_tile(_joint(op, op.operands), result)])


def _select(op: Op) -> None:
    type = element_of(op.result.type)
    _need(
        op, list(map(element_of, types_of(op.operands))) == [I1, type, type], "an i1 and two values"
    )
    _gives(op, [_tile(_joint(op, op.operands), type)])


def _constant(op: Op) -> None:
    _need(op, isinstance(op["value"], float) == (op.result.type.family == "float"), "a number")


def _if(op: Op) -> None:
    _need(op, types_of(op.operands) == [I1], "an i1")
    for at in range(2):
        _region(op, at, [], types_of(op.results))


def _expand(op: Op) -> None:
    own = dict(zip(op["axes"], extents_of(op["source"]), strict=True))
    _need(op, list(op["axes"]) == sorted(own) and max(own) < len(extents_of(op.result)), "axes")
    shape = [own.get(axis, 1) for axis in range(len(extents_of(op.result)))]
    _gives(op, [_tile(shape, element_of(op["source"].type))])


def _broadcast(op: Op) -> None:
    _gives(op, [_tile(_joint(op, [op["source"], op.result]), element_of(op["source"].type))])


def _transpose(op: Op) -> None:
    shape = extents_of(op["source"])
    _need(op, sorted(op["axes"]) == list(range(len(shape))), "a permutation")
    _gives(op, [_tile([shape[axis] for axis in op["axes"]], op["source"].type.element)])


def _aggregate(op: Op) -> None:
    shape, elements = list(extents_of(op.operands[0])), list(map(element_of, types_of(op.operands)))
    _need(
        op, types_of(op.operands) == [_tile(shape, x) for x in elements], "fragments of one shape"
    )
    _need(op, 0 <= op["axis"] < len(shape), "an axis")
    _region(op, 0, elements * 2, elements)
    if op.kind is gpu.REDUCE:
        del shape[op["axis"]]
    _gives(op, [_tile(shape, element) for element in elements])


def _dot(op: Op) -> None:
    (m, k), (_, n), source = extents_of(op["lhs"]), extents_of(op["rhs"]), op["lhs"].type.element
    total = _tile([m, n], I32 if source is I8 else F64 if source is F64 else F32)
    _need(op, types_of(op.operands[1:]) == [_tile([k, n], source), total], "matrices that fit")
    deep = gpu.shape_of(op["lhs"])[1] * source.bytes >= 32
    _need(op, deep and min(*gpu.shape_of(op["lhs"]), *gpu.shape_of(op.result)) >= 16, "more room")
    _gives(op, [total])


def _histogram(op: Op) -> None:
    [count], [bins] = extents_of(op["values"]), gpu.shape_of(op.result)
    mask = op.get("mask")
    _need(op, mask is None or mask.type == _tile([count], I1), "a mask of its values' shape")
    _need(op, op["values"].type.element is op.result.type.element is I32 and bins >= 64, "i32 bins")


def _access(op: Op) -> None:
    view, data = op["view"].type, op.result if op.kind is gpu.LOAD else op["value"]
    shape, coordinates = extents_of(data), op["coordinates"]
    _need(op, view.form == "view" and data.type == _tile(shape, view.element), "a view of its data")
    _need(op, len(coordinates) == len(view.shape), "a coordinate for each axis")
    _need(op, all(element_of(x.type) in (I32, I64) for x in coordinates), "integer coordinates")
    _need(op, not coordinates or _joint(op, coordinates) == shape, "coordinates of its shape")
    for field, type in (("mask", I1), ("fill", view.element), ("expected", view.element)):
        if value := op.get(field):
            fits = element_of(value.type) is type and _joint(op, [value, data]) == shape
            _need(op, fits, f"'{field}' to be {type}, and to fit its shape")
    if "origin" in op.attrs:
        scalars = len(op["origin"]) == len(view.shape) and not any(map(extents_of, op["origin"]))
        _need(op, scalars and len(op["axes"]) == len(shape) and "fill" not in op.attrs, "a box")
    _gives(op, [] if op.kind is gpu.STORE else [data.type])


def _condition(op: Op) -> None:
    _need(op, element_of(op.operands[0].type) is I1 and "site" in op.attrs, "an i1 and a site")


_RULES: dict[str, Callable[[Op], None]] = {
    "scalar.constant": _constant,
    "scf.select": _select,
    "scf.if": _if,
    **_SHARED.control(),
    **dict.fromkeys(("gpu.program", "gpu.barrier"), lambda op: _gives(op, [])),
    "gpu.parameter": lambda op: _gives(op, [I32] * (op["value"] > 0 and bool(op["name"]))),
    **dict.fromkeys(("gpu.instance", "gpu.instances"), lambda op: _gives(op, [I32])),
    "gpu.failed": lambda op: _gives(op, [I1]),
    "gpu.iota": lambda op: _gives(op, [Shaped("tile", extents_of(op.result)[:1], I32)]),
    "gpu.expand": _expand,
    "gpu.broadcast": _broadcast,
    "gpu.transpose": _transpose,
    **dict.fromkeys(("gpu.reduce", "gpu.scan"), _aggregate),
    "gpu.dot": _dot,
    "gpu.histogram": _histogram,
    "gpu.flat": lambda op: _gives(
        op, [Shaped("view", extents_of(op.result)[:1], op["view"].type.element)]
    ),
    **dict.fromkeys(("gpu.load", "gpu.store", "gpu.atomic"), _access),
    **dict.fromkeys(("gpu.require", "gpu.report"), _condition),
}
