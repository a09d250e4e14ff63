"""Checks a program against the rules of `ops`, with nothing beside it. It repairs nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from treadle.intent.gpu import ops as gpu
from treadle.ir.core import Op, Type, Value
from treadle.loom.types import F32, F64, I1, I8, I32, I64, Scalar, Shaped, element_of
from treadle.support.errors import SourceError

LARGEST = 1 << 20  # The most elements in a fragment.
_FIELDS = ("symbol", "dimensions", "parameters", "zeroed", "sites", "warps", "stages")
_CONVERSIONS = ("bitcast", "ext", "fptrunc", "trunci", "sitofp", "uitofp", "fptosi", "fptoui")


def verify(program: Op) -> None:
    whole = program.kind is gpu.PROGRAM and len(program.regions) == 2
    _need(program, whole, "to be a gpu.program with two regions")
    _need(program, program.attrs.keys() >= {*_FIELDS, *gpu.Variant._fields}, "all of its fields")
    _visit(program, set())
    host, body = gpu.host_of(program), gpu.body_of(program)
    count, buffers = len(program["dimensions"]) + len(program["parameters"]), len(program["zeroed"])
    _need(
        program, (len(host.args), len(body.args)) == (count, count + 2 * buffers), "its arguments"
    )
    _need(program, _types(host.ops[-1].operands) == [I1] + [I64] * (1 + buffers), "a launch")
    for op in host.ops:
        plain = op.kind in (gpu.REQUIRE, gpu.PARAMETER) or not op.name.startswith("gpu.")
        _need(op, plain and not op.regions and not any(map(_shape, op.results)), "a device")
    for op in program.walk():
        _need(
            op,
            0 <= op.get("site", 0) < max(len(program["sites"]), "site" not in op.attrs),
            "a site",
        )
    for op in (inner for outer in body.ops for inner in outer.walk()):
        _need(op, op.kind is not gpu.REQUIRE, "the host")


def _need(op: Op, condition: object, wanted: str) -> None:
    if not condition:
        raise SourceError("GPU/001", f"invalid GPU program: {op.name} needs {wanted}", op.span)


def _visit(op: Op, defined: set[Value]) -> None:
    own = [value for region in op.regions for value in region.entry.args]
    _need(op, all(x in defined or x in own for x in op.uses()), "values that are defined before it")
    for value in (*op.results, *own):
        if isinstance(value.type, Shaped) and value.type.form != "view":
            sized = all(
                isinstance(n, int) or (n.op and n.op.kind is gpu.PARAMETER) for n in _shape(value)
            )
            _need(op, value.type.form == "tile" and sized, "fragments of compile-time extents")
            shape = gpu.shape_of(value)
            sound = shape and all(n > 0 and n.bit_count() == 1 for n in shape)
            _need(op, sound and prod(shape) <= LARGEST, f"powers of two, {LARGEST} in all at most")
        _need(op, getattr(element_of(value.type), "family", "") in ("int", "float"), "numbers")
    for at, region in enumerate(op.regions):
        wanted = "scf.condition" if (op.name, at) == ("scf.while", 0) else "scf.yield"
        ends = [inner.name for inner in region.entry.ops if inner.kind.effect == "terminator"]
        _need(op, ends == [wanted] == [region.entry.ops[-1].name], f"one {wanted}, at the end")
        closed = op.kind in (gpu.REDUCE, gpu.SCAN)
        visible, local = set() if closed else defined, list(region.entry.args)
        visible.update(local)
        for inner in region.entry.ops:
            _visit(inner, visible)
            local += inner.results
        visible.difference_update(local)
    rule = _lanewise if op.kind.lanewise else _RULES.get(op.name)
    _need(op, rule, "to be an op of the GPU program")
    try:
        rule and rule(op)
    except (KeyError, IndexError, ValueError, AttributeError):
        _need(op, False, "all of its operands, results and fields")
    defined.update(op.results)


def _types(values: Sequence[Value]) -> list[Any]:
    return [value.type for value in values]


def _shape(value: Value) -> tuple[Any, ...]:
    return value.type.shape if isinstance(value.type, Shaped) else ()


def _tile(shape: Sequence[Any], element: Scalar) -> Type:
    return Shaped("tile", shape, element) if shape else element


def _gives(op: Op, types: Sequence[Type]) -> None:
    _need(op, _types(op.results) == list(types), f"results of {list(types)}")


def _region(op: Op, at: int, takes: Sequence[Type], yields: Sequence[Type]) -> None:
    block = op.regions[at].entry
    _need(op, _types(block.args) == list(takes), f"region {at} to take {list(takes)}")
    _need(op, _types(block.ops[-1].operands) == list(yields), f"region {at} to yield {yields}")


def _joint(op: Op, values: Sequence[Value]) -> tuple[Any, ...]:
    """The shape that values broadcast to."""
    shapes = list(filter(None, map(_shape, values)))
    axes = [set(extents) - {1} or {1} for extents in zip(*shapes, strict=True)]
    _need(op, all(len(extents) == 1 for extents in axes), "shapes that broadcast")
    return tuple(extents.pop() for extents in axes)


def _lanewise(op: Op) -> None:
    source, function = element_of(op.operands[0].type), str(op.kind.lanewise)
    _need(op, op.name.startswith("scalar."), "to be a scalar op")
    _need(op, all(element_of(type) is source for type in _types(op.operands)), "one element type")
    result = element_of(op.result.type)
    if not function.startswith(_CONVERSIONS):
        _need(op, function.endswith("f") == (source.family == "float"), "another element type")
        result = I1 if function.startswith(("cmp", "is")) else source
    _gives(op, [_tile(_joint(op, op.operands), result)])


def _select(op: Op) -> None:
    type = element_of(op.result.type)
    _need(
        op, list(map(element_of, _types(op.operands))) == [I1, type, type], "an i1 and two values"
    )
    _gives(op, [_tile(_joint(op, op.operands), type)])


def _constant(op: Op) -> None:
    _need(op, isinstance(op["value"], float) == (op.result.type.family == "float"), "a number")


def _if(op: Op) -> None:
    _need(op, _types(op.operands) == [I1], "an i1")
    for at in range(2):
        _region(op, at, [], _types(op.results))


def _for(op: Op) -> None:
    counter, carried = op.operands[0].type, _types(op["inits"])
    _need(op, counter in (I32, I64) and _types(op.operands[:3]) == [counter] * 3, "integer bounds")
    _region(op, 0, [counter, *carried], carried)
    _gives(op, carried)


def _while(op: Op) -> None:
    _region(op, 0, _types(op.operands), [I1, *_types(op.results)])
    _region(op, 1, _types(op.results), _types(op.operands))


def _expand(op: Op) -> None:
    own = dict(zip(op["axes"], _shape(op["source"]), strict=True))
    _need(op, list(op["axes"]) == sorted(own) and max(own) < len(_shape(op.result)), "axes")
    shape = [own.get(axis, 1) for axis in range(len(_shape(op.result)))]
    _gives(op, [_tile(shape, element_of(op["source"].type))])


def _broadcast(op: Op) -> None:
    _gives(op, [_tile(_joint(op, [op["source"], op.result]), element_of(op["source"].type))])


def _transpose(op: Op) -> None:
    shape = _shape(op["source"])
    _need(op, sorted(op["axes"]) == list(range(len(shape))), "a permutation")
    _gives(op, [_tile([shape[axis] for axis in op["axes"]], op["source"].type.element)])


def _aggregate(op: Op) -> None:
    shape, elements = list(_shape(op.operands[0])), list(map(element_of, _types(op.operands)))
    _need(op, _types(op.operands) == [_tile(shape, x) for x in elements], "fragments of one shape")
    _need(op, 0 <= op["axis"] < len(shape), "an axis")
    _region(op, 0, elements * 2, elements)
    if op.kind is gpu.REDUCE:
        del shape[op["axis"]]
    _gives(op, [_tile(shape, element) for element in elements])


def _dot(op: Op) -> None:
    (m, k), (_, n), source = _shape(op["lhs"]), _shape(op["rhs"]), op["lhs"].type.element
    total = _tile([m, n], I32 if source is I8 else F64 if source is F64 else F32)
    _need(op, _types(op.operands[1:]) == [_tile([k, n], source), total], "matrices that fit")
    deep = gpu.shape_of(op["lhs"])[1] * source.bytes >= 32
    _need(op, deep and min(*gpu.shape_of(op["lhs"]), *gpu.shape_of(op.result)) >= 16, "more room")
    _gives(op, [total])


def _histogram(op: Op) -> None:
    [count], [bins] = _shape(op["values"]), gpu.shape_of(op.result)
    mask = op.get("mask")
    _need(op, mask is None or mask.type == _tile([count], I1), "a mask of its values' shape")
    _need(op, op["values"].type.element is op.result.type.element is I32 and bins >= 64, "i32 bins")


def _access(op: Op) -> None:
    view, data = op["view"].type, op.result if op.kind is gpu.LOAD else op["value"]
    shape, coordinates = _shape(data), op["coordinates"]
    _need(op, view.form == "view" and data.type == _tile(shape, view.element), "a view of its data")
    _need(op, len(coordinates) == len(view.shape), "a coordinate for each axis")
    _need(op, all(element_of(x.type) in (I32, I64) for x in coordinates), "integer coordinates")
    _need(op, not coordinates or _joint(op, coordinates) == shape, "coordinates of its shape")
    for field, type in (("mask", I1), ("fill", view.element), ("expected", view.element)):
        if value := op.get(field):
            fits = element_of(value.type) is type and _joint(op, [value, data]) == shape
            _need(op, fits, f"'{field}' to be {type}, and to fit its shape")
    if "origin" in op.attrs:
        scalars = len(op["origin"]) == len(view.shape) and not any(map(_shape, op["origin"]))
        _need(op, scalars and len(op["axes"]) == len(shape) and "fill" not in op.attrs, "a box")
    _gives(op, [] if op.kind is gpu.STORE else [data.type])


def _condition(op: Op) -> None:
    _need(op, element_of(op.operands[0].type) is I1 and "site" in op.attrs, "an i1 and a site")


_RULES: dict[str, Callable[[Op], None]] = {
    "scalar.constant": _constant,
    "scf.select": _select,
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    **dict.fromkeys(("scf.yield", "scf.condition", "gpu.barrier"), lambda op: _gives(op, [])),
    "gpu.program": lambda op: _gives(op, []),
    "gpu.parameter": lambda op: _gives(op, [I32] * (op["value"] > 0 and bool(op["name"]))),
    **dict.fromkeys(("gpu.instance", "gpu.instances"), lambda op: _gives(op, [I32])),
    "gpu.failed": lambda op: _gives(op, [I1]),
    "gpu.iota": lambda op: _gives(op, [Shaped("tile", _shape(op.result)[:1], I32)]),
    "gpu.expand": _expand,
    "gpu.broadcast": _broadcast,
    "gpu.transpose": _transpose,
    **dict.fromkeys(("gpu.reduce", "gpu.scan"), _aggregate),
    "gpu.dot": _dot,
    "gpu.histogram": _histogram,
    "gpu.flat": lambda op: _gives(
        op, [Shaped("view", _shape(op.result)[:1], op["view"].type.element)]
    ),
    **dict.fromkeys(("gpu.load", "gpu.store", "gpu.atomic"), _access),
    **dict.fromkeys(("gpu.require", "gpu.report"), _condition),
}
