"""Checks KIR against the rules of `ops`. The front end reports the author's mistakes, so a failure
here is a fault of whatever built the ops.

- Every value is defined before it is used, also inside a type, and a region is one ended block.
- Operands, results, block arguments and yields have the types that their op demands.
- Regions that work on elements hold only scalar ops, and those of folds write nothing.
- Nothing writes to an `in` parameter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle.intent.kir import ops
from treadle.intent.kir.rules import CONVERSIONS, Rules, extents_of, types_of
from treadle.ir.core import Op, Type, Value
from treadle.loom.types import I1, INDEX, Scalar, Shaped, element_of

_WRITES = (ops.STORE, ops.SCATTER, ops.ATOMIC)
_SHARED = Rules("KIR/001", "KIR", (INDEX,))
_need, _gives, _region = _SHARED.need, _SHARED.gives, _SHARED.region


def verify(kernel: Op) -> None:
    _need(kernel, kernel.kind is ops.KERNEL, "to be a kir.kernel")
    _SHARED.visit(kernel, set(), _check_op)
    arguments = kernel.regions[0].entry.args[len(kernel["dimensions"]) :]
    pairs = zip(arguments, kernel["parameters"], strict=True)
    inputs = {value for value, parameter in pairs if parameter.access == "in"}
    for op in kernel.walk():
        _need(op, op.kind not in _WRITES or op["target"] not in inputs, "a writable target")


def _check_op(op: Op) -> None:
    for value in (*op.results, *(arg for region in op.regions for arg in region.entry.args)):
        if isinstance(value.type, Shaped):
            extents = value.type.shape
            sound = all(n.type is INDEX if isinstance(n, Value) else n >= 0 for n in extents)
            _need(op, sound and (extents or value.type.form == "view"), "well-formed shapes")
    rule = _lanewise if op.kind.lanewise else _RULES.get(op.name)
    _need(op, rule, "to be an op of KIR")
    if rule:
        rule(op)


def _tensor(shape: Sequence[Any], element: Scalar) -> Type:
    return Shaped("tensor", shape, element) if shape else element


def _scalar_region(op: Op, takes: Sequence[Type], yields: Sequence[Type]) -> None:
    _region(op, 0, takes, yields)
    for inner in op.regions[0].entry.ops:
        scalars = all(isinstance(type, Scalar) for type in types_of(inner.operands + inner.results))
        plain = not inner.regions and not inner.name.startswith("kir.")
        _need(op, scalars and plain, "a region of scalar ops")


def _inputs(op: Op) -> tuple[tuple[Any, ...], list[Scalar]]:
    """The one shape of an op's input tensors, and their elements."""
    shape = extents_of(op.operands[0]) if op.operands else ()
    elements = [element_of(type) for type in types_of(op.operands)]
    alike = types_of(op.operands) == [_tensor(shape, element) for element in elements]
    _need(op, shape and alike, "tensors of one shape")
    return shape, elements


# Loom's ops


def _lanewise(op: Op) -> None:
    source, function = op.operands[0].type, op.kind.lanewise
    scalars = isinstance(source, Scalar) and isinstance(op.result.type, Scalar)
    _need(op, scalars and set(types_of(op.operands)) == {source}, "scalars of one type")
    if function not in CONVERSIONS:
        floats = str(function).endswith("f")
        _need(op, floats == (source.family == "float"), "floats" if floats else "integers")
        _gives(op, [I1 if op.name.startswith(("scalar.cmp", "scalar.is", "index.cmp")) else source])


def _constant(op: Op) -> None:
    type = op.result.type
    fits = isinstance(type, Scalar) and isinstance(op["value"], float) == (type.family == "float")
    _need(op, fits, "a number of its type")


def _select(op: Op) -> None:
    _need(op, types_of(op.operands) == [I1, op.result.type, op.result.type], "an i1 and two values")


def _if(op: Op) -> None:
    _need(op, op["condition"].type is I1, "an i1")
    for at in range(2 if op.results else len(op.regions)):
        _region(op, at, [], types_of(op.results))


# KIR's ops


def _kernel(op: Op) -> None:
    names, arguments = op["dimensions"], op.regions[0].entry.args
    _need(op, len(arguments) == len(names) + len(op["parameters"]), "its arguments")
    extents = dict(zip(names, arguments, strict=False))
    types: list[Type] = [INDEX] * len(names)
    for parameter, value in zip(op["parameters"], arguments[len(names) :], strict=True):
        element, shape = element_of(value.type), [extents.get(n, n) for n in parameter.shape]
        types.append(Shaped("view", shape, element) if parameter.access else element)
    _region(op, 0, types, [])


def _broadcast(op: Op) -> None:
    source, shape, axes = op["source"], extents_of(op.result), op["axes"]
    kept = [axis for axis in axes if axis is not None]
    _need(op, len(set(kept)) == len(kept) and set(kept) <= set(range(len(shape))), "distinct axes")
    own = [1 if axis is None else shape[axis] for axis in axes]
    _need(
        op, source.type == _tensor(own, element_of(op.result.type)), "a source that fits its axes"
    )
    _gives(op, [Shaped("tensor", shape, element_of(source.type))])


def _reshape(op: Op) -> None:
    _gives(op, [Shaped("tensor", extents_of(op.result), _inputs(op)[1][0])])


def _map(op: Op) -> None:
    shape, elements = _inputs(op)
    results = [element_of(type) for type in types_of(op.results)]
    _scalar_region(op, elements, results)
    _gives(op, [_tensor(shape, element) for element in results])


def _aggregate(op: Op) -> None:
    shape, elements = _inputs(op)
    axes = op["axes"] if op.kind is ops.REDUCE else (op["axis"],)
    _need(op, axes and len(set(axes) & set(range(len(shape)))) == len(axes), "distinct axes")
    _need(op, types_of(op["identities"]) == elements, "an identity for each input")
    _scalar_region(op, elements * 2, elements)
    if op.kind is ops.REDUCE:
        shape = tuple(n for axis, n in enumerate(shape) if axis not in axes)
    _gives(op, [_tensor(shape, element) for element in elements])


def _contract(op: Op) -> None:
    lhs, rhs, pairs = extents_of(op["lhs"]), extents_of(op["rhs"]), op["reduce"] + op["batch"]
    element = element_of(op["lhs"].type)
    operands = [Shaped("tensor", shape, element) for shape in (lhs, rhs)]
    _need(op, types_of(op.operands) == operands, "tensors of one element type")
    left, right = {i for i, _ in pairs}, {j for _, j in pairs}
    inside = left <= set(range(len(lhs))) and right <= set(range(len(rhs)))
    _need(op, op["reduce"] and inside and len(left) == len(right) == len(pairs), "distinct axes")
    _need(op, all(lhs[i] == rhs[j] for i, j in pairs), "equal extents in each pair")
    shape = [n for axis, n in enumerate(lhs) if all(axis != i for i, _ in op["reduce"])]
    shape += [n for axis, n in enumerate(rhs) if axis not in right]
    _gives(op, [_tensor(shape, element_of(op.result.type))])


def _optional(op: Op, field: str, shape: Sequence[Any], element: Scalar) -> None:
    value = op.get(field)
    fits = value is None or value.type in (element, _tensor(shape, element))
    _need(op, fits, f"'{field}' to be {element}, or a tensor of it of its own shape")


def _histogram(op: Op) -> None:
    shape, elements = _inputs(op)
    _need(op, elements == [INDEX] and len(extents_of(op.result)) == 1, "index values and rank 1")
    _optional(op, "valid", shape, I1)


def _fold(op: Op) -> None:
    summary = types_of(op["identities"])
    _need(op, op["extent"].type is INDEX, "an index extent")
    _need(op, not any(inner.kind in _WRITES for inner in op.walk()), "regions that write nothing")
    _region(op, 0, [INDEX, INDEX], summary)
    _region(op, 1, summary * 2, summary)
    if op.kind is ops.REGION_FOLD:
        _gives(op, summary)
        return
    state = types_of(op["states"])
    _region(op, 2, summary + state, state)
    slices = _region(op, 3, [INDEX, INDEX, *state], None)
    _need(op, len(slices) == len(op["axes"]), "an axis for each output")
    count, outputs = op.regions[3].entry.args[1], []
    for part, axis, result in zip(slices, op["axes"], op.results, strict=False):
        shape = list(extents_of(part))
        _need(op, shape[axis : axis + 1] == [count], "slices as long as the count")
        extent = op["extent"]
        shape[axis] = (
            extent.op["value"] if extent.op and extent.op.name == "index.constant" else extent
        )
        outputs.append(_tensor(shape, element_of(result.type)))
    _gives(op, outputs + state)


def _parallel(op: Op) -> None:
    _need(op, op["count"].type is INDEX, "an index count")
    _region(op, 0, [INDEX], [])


def _access(op: Op) -> None:
    array, data = (op["source"], op.result) if op.kind is ops.LOAD else op.operands[::-1]
    forms = ("view", "tensor") if op.kind is ops.LOAD else ("view",)
    _need(op, getattr(array.type, "form", None) in forms, f"a {' or a '.join(forms)}")
    shape, element = extents_of(data), array.type.element
    _need(op, data.type == _tensor(shape, element), f"data of {element}")
    _need(op, len(op["terms"]) == len(array.type.shape), "a term for each axis")
    for term in op["terms"]:
        if isinstance(term, ops.Range):
            fits = term.start.type is term.step.type is INDEX and 0 <= term.axis < len(shape)
        else:
            fits = term.type in (INDEX, _tensor(shape, INDEX))
        _need(op, fits, "terms that fit its shape")
    for field, type in (("valid", I1), ("fill", element), ("expected", element)):
        _optional(op, field, shape, type)
    if op.kind is ops.SCATTER:
        _scalar_region(op, [element] * 2, [element])
    _gives(op, [data.type] if op.kind in (ops.LOAD, ops.ATOMIC) else [])


def _check(op: Op) -> None:
    _need(
        op, types_of(op.operands) == [I1] + [INDEX] * len(op["details"]), "an i1 and index details"
    )


_RULES: dict[str, Callable[[Op], None]] = {
    "scalar.constant": _constant,
    "index.constant": _constant,
    "scf.select": _select,
    "scf.if": _if,
    **_SHARED.control(),
    "kir.kernel": _kernel,
    "kir.iota": lambda op: _gives(op, [Shaped("tensor", extents_of(op.result)[:1], INDEX)]),
    "kir.broadcast": _broadcast,
    "kir.reshape": _reshape,
    "kir.map": _map,
    "kir.reduce": _aggregate,
    "kir.scan": _aggregate,
    "kir.contract": _contract,
    "kir.histogram": _histogram,
    "kir.region_fold": _fold,
    "kir.region_scan": _fold,
    "kir.parallel": _parallel,
    "kir.buffer": lambda op: _need(op, getattr(op.result.type, "form", "") == "view", "a view"),
    "kir.load": _access,
    "kir.store": _access,
    "kir.scatter": _access,
    "kir.atomic": _access,
    "kir.check": _check,
}
