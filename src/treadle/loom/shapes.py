"""The ops that only move vector elements between positions known before the kernel runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod

from treadle.ir.core import Op, Value
from treadle.loom.types import Shaped, length_of
from treadle.support.errors import Unsupported

Positions = tuple[int, ...]


def rearrangement(
    op: Op, known: Callable[[Value], int | None] | None = None
) -> tuple[list[Value], list[Positions]] | None:
    """The inputs of `op` and, for each element of each result, its place in them laid end to end.

    Elements count in row-major order. `known` gives the constant that an SSA index holds, if any.
    The answer is None for any other op, and where an index is unknown or out of range.
    """
    match op.name:
        case "vector.empty":
            return [], [()]
        case "vector.splat":
            return [op["scalar"]], [(0,) * length_of(op.result.type)]
        case "vector.from_elements":
            return list(op["elements"]), [tuple(range(length_of(op.result.type)))]
        case "vector.fragment":
            return [op["data"]], [tuple(range(length_of(op.result.type)))]
        case "vector.shuffle":
            return [op["source"]], [tuple(op["source_lanes"])]
        case "vector.broadcast":
            source, shape = _shape(op["source"]), _shape(op.result)
            steps = [step * (n != 1) for n, step in zip(source, _strides(source), strict=True)]
            return [op["source"]], [_grid(0, shape, [0] * (len(shape) - len(source)) + steps)]
        case "vector.transpose":
            strides = _strides(_shape(op["source"]))
            steps = [strides[axis] for axis in op["permutation"]]
            return [op["source"]], [_grid(0, _shape(op.result), steps)]
        case "vector.extract" | "vector.slice":
            origin = op["offsets"] if op.name == "vector.slice" else op.get("indices", ())
            window = _window(op["source"], origin, op.result, known)
            return None if window is None else ([op["source"]], [window])
        case "vector.insert":
            window = _window(op["dest"], op.get("indices", ()), op["value"], known)
            if window is None:
                return None
            positions = list(range(length_of(op.result.type)))
            for at, position in enumerate(window, len(positions)):
                positions[position] = at
            return [op["dest"], op["value"]], [tuple(positions)]
        case "vector.concat":
            inputs, axis = list(op["inputs"]), op["axis"]
            runs = [prod(_shape(value)[axis:]) for value in inputs]
            starts = [0, *accumulate(length_of(value.type) for value in inputs)]
            joined = [
                start + outer * run + inner
                for outer in range(prod(_shape(op.result)[:axis]))
                for start, run in zip(starts, runs, strict=False)
                for inner in range(run)
            ]
            return inputs, [tuple(joined)]
        case "vector.interleave":
            shape, cut = _shape(op["even"]), op["axis"] + 1
            run = prod(shape[cut:])
            woven = _grid(0, (prod(shape[:cut]), 2, run), (run, prod(shape), 1))
            return [op["even"], op["odd"]], [woven]
        case "vector.deinterleave":
            shape, cut = _shape(op.result), op["axis"] + 1
            run = prod(shape[cut:])
            halves = [_grid(start, (prod(shape[:cut]), run), (2 * run, 1)) for start in (0, run)]
            return [op["source"]], halves
    return None


def fragment_role(op: Op, fragment: Value) -> str:
    """The role of a fragment that `op` takes, which its type alone may not tell."""
    if fragment.type.element.bits == 32 and length_of(fragment.type) < 16:
        return "result"
    pending, seen = [fragment], set()
    while pending:
        value = pending.pop()
        maker = value.op
        if maker is None or value in seen or not isinstance(value.type, Shaped):
            continue
        seen.add(value)
        if maker.name == "vector.mma" or "role" in maker.attrs:
            return str(maker.get("role", "result"))
        if maker.kind.lanewise or maker.name == "scf.select":
            pending += maker.operands
        elif maker.regions:
            at = maker.results.index(value) - len(maker.results)
            pending.append(maker.regions[0].entry.ops[-1].operands[at])
    raise Unsupported(
        f"{op.name} cannot tell the role of {fragment}; give it one with vector.fragment", op.span
    )


def _shape(value: Value) -> tuple[int, ...]:
    return value.type.shape if isinstance(value.type, Shaped) else ()


def _strides(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _grid(start: int, shape: Sequence[int], steps: Sequence[int]) -> Positions:
    """`start` plus the dot product of `steps` with each coordinate of `shape`."""
    positions = [start]
    for extent, step in zip(shape, steps, strict=True):
        positions = [position + at * step for position in positions for at in range(extent)]
    return tuple(positions)


def _window(
    whole: Value,
    origin: Sequence[int | Value],
    part: Value,
    known: Callable[[Value], int | None] | None,
) -> Positions | None:
    """Where `part` lies in `whole`. `origin` covers the leading axes, `part` the trailing ones."""
    shape = _shape(whole)
    extents = (1,) * (len(shape) - len(_shape(part))) + _shape(part)
    strides = _strides(shape)
    start = 0
    for axis, index in enumerate(origin):
        at = (known(index) if known else None) if isinstance(index, Value) else index
        if at is None or not 0 <= at <= shape[axis] - extents[axis]:
            return None
        start += at * strides[axis]
    return _grid(start, extents, strides)
