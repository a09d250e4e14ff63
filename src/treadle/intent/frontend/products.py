"""`I.contract` and its named forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.intent.frontend.arithmetic import binary, cast
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.mistakes import ARGUMENT, SHAPE, TYPE, mistake
from treadle.intent.frontend.reductions import widened
from treadle.intent.frontend.tensors import alike, arrange, broadcast, common_shape, unequal
from treadle.intent.frontend.values import (
    ELEMENTS,
    Typed,
    as_tuple,
    axis_argument,
    describe,
    dtype_argument,
    extent_text,
    flag,
    static,
    tensor_type,
)
from treadle.intent.kir import ops
from treadle.language import dtypes

Pairs = tuple[tuple[int, int], ...]


def _pairs(items: Any, x: Typed, y: Typed, name: str) -> Pairs:
    pairs = []
    for item in as_tuple(items):
        if type(item) is not tuple or len(item) != 2:
            wanted = "pairs of axes, as in ((1, 0),)"
            raise mistake(ARGUMENT, f"'{name}' wants {wanted}, got {describe(static(items))}")
        i, j = axis_argument(item[0], len(x.shape)), axis_argument(item[1], len(y.shape))
        m, n = x.shape[i], y.shape[j]
        if m != n:
            message = (
                f"axis {i} of {describe(x)} and axis {j} of {describe(y)} are paired, but their "
                f"extents are {extent_text(m)} and {extent_text(n)}{unequal(m, n)}"
            )
            raise mistake(SHAPE, message)
        pairs.append((i, j))
    return tuple(pairs)


def _contract(
    b: Builder, lhs: Any, rhs: Any, reduce: Any, acc_dtype: Any, batch: Any = ()
) -> Typed:
    x, y = alike(b, (lhs, rhs), "a product")
    wanted = widened(x.dtype) if acc_dtype is None else dtype_argument(acc_dtype, "acc_dtype")
    if dtypes.bool in (x.dtype, wanted) or (x.dtype.family == "float" != wanted.family):
        raise mistake(TYPE, f"a product of {x.dtype} cannot be summed in {wanted}")
    if wanted.family == "float" != x.dtype.family:
        x, y = cast(b, x, wanted), cast(b, y, wanted)
    summed, kept = _pairs(reduce, x, y, "reduce"), _pairs(batch, x, y, "batch")
    left, right = ({pair[side] for pair in summed + kept} for side in (0, 1))
    if not summed or not len(left) == len(right) == len(summed + kept):
        raise mistake(ARGUMENT, "a product wants a 'reduce' pair or more, and no axis in two pairs")
    shape = [n for axis, n in enumerate(x.shape) if all(axis != pair[0] for pair in summed)]
    shape += [n for axis, n in enumerate(y.shape) if axis not in right]
    # The sum is never kept in a type that cannot hold the operands.
    held = wanted if wanted is x.dtype or wanted.bits > x.dtype.bits else widened(x.dtype)
    op = b.emit(
        ops.CONTRACT,
        [tensor_type(shape, ELEMENTS[held])],
        lhs=x.value,
        rhs=y.value,
        reduce=summed,
        batch=kept,
        signed=x.dtype.family != "unsigned",
    )
    return cast(b, Typed(op.result, held), wanted)


def _batched(
    b: Builder, name: str, lhs: Any, rhs: Any, cores: tuple[int, int], pair: Any, acc_dtype: Any
) -> Typed:
    """A product over `pair` of the operands' last `cores` axes. The axes before those broadcast."""
    x, y = alike(b, (lhs, rhs), f"I.{name}")
    if len(x.shape) < cores[0] or len(y.shape) < cores[1]:
        wanted = f"ranks of at least {cores[0]} and {cores[1]}"
        raise mistake(SHAPE, f"I.{name} wants {wanted}, got {describe(x)} and {describe(y)}")
    batch: Pairs = ()
    if len(y.shape) > cores[1]:
        lead = common_shape([x.shape[: -cores[0]], y.shape[: -cores[1]]])
        x, y = (
            Typed(broadcast(b, z.value, lead + z.shape[-core:]), z.dtype)
            for z, core in zip((x, y), cores, strict=True)
        )
        batch = tuple((axis, axis) for axis in range(len(lead)))
    return _contract(b, x, y, (pair,), acc_dtype, batch)


def _matmul(
    b: Builder, lhs: Any, rhs: Any, acc_dtype: Any, transpose_lhs: Any, transpose_rhs: Any
) -> Typed:
    pair = -1 - flag(transpose_lhs, "transpose_lhs"), -2 + flag(transpose_rhs, "transpose_rhs")
    return _batched(b, "matmul", lhs, rhs, (2, 2), pair, acc_dtype)


def _matvec(b: Builder, matrix: Any, vector: Any, acc_dtype: Any, transpose: Any) -> Typed:
    pair = -1 - flag(transpose, "transpose"), -1
    return _batched(b, "matvec", matrix, vector, (2, 1), pair, acc_dtype)


def _vecmat(b: Builder, vector: Any, matrix: Any, acc_dtype: Any, transpose: Any) -> Typed:
    pair = -1, -2 + flag(transpose, "transpose")
    return _batched(b, "vecmat", vector, matrix, (1, 2), pair, acc_dtype)


def _vectors(b: Builder, name: str, lhs: Any, rhs: Any) -> tuple[Typed, Typed]:
    x, y = alike(b, (lhs, rhs), f"I.{name}")
    if not len(x.shape) == len(y.shape) == 1:
        raise mistake(SHAPE, f"I.{name} wants rank 1, got {describe(x)} and {describe(y)}")
    return x, y


def _dot(b: Builder, lhs: Any, rhs: Any, acc_dtype: Any) -> Typed:
    return _contract(b, *_vectors(b, "dot", lhs, rhs), ((0, 0),), acc_dtype)


def _outer(b: Builder, lhs: Any, rhs: Any) -> Typed:
    x, y = _vectors(b, "outer", lhs, rhs)
    return binary(b, Typed(arrange(b, x.value, [0], x.shape + y.shape), x.dtype), y, "*")


INTRINSICS: dict[str, Callable[..., Any]] = {
    "contract": _contract,
    "matmul": _matmul,
    "matvec": _matvec,
    "vecmat": _vecmat,
    "dot": _dot,
    "outer": _outer,
}
