"""The built-in oracles of `check.oracle.call`: A times B plus C, plain or in tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.checks.tensors import Tensor
from treadle.ir.core import Op
from treadle.loom.numbers import dtype_of, narrow
from treadle.loom.types import F64, SCALARS, Scalar, element_of
from treadle.support.errors import Error

_RANKS = {"reference.matmul": 2, "reference.tiled_matmul": 4}


def consult(op: Op, inputs: Sequence[Tensor]) -> Tensor:
    provider, contract = op["provider"], op.get("attrs", {})
    if provider not in _RANKS:
        raise Error(f"found the oracle {provider}, wanted {' or '.join(_RANKS)}")
    rank = _RANKS[provider]
    if [tensor.ndim for tensor in inputs] != [rank] * 3 or len(op.results) != 1:
        raise Error(f"{provider} takes three tensors of rank {rank} and gives one")
    if unknown := set(contract) - {"lhs", "rhs", "accumulator", "result"}:
        raise Error(f"{provider} has no attribute '{min(unknown)}'")
    lhs, rhs, start = inputs
    if not (
        lhs.shape[1::2] == rhs.shape[::2]
        and start.shape[::2] == lhs.shape[::2]
        and start.shape[1::2] == rhs.shape[1::2]
    ):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in inputs)
        raise Error(f"{provider} cannot multiply and add tensors of the shapes {shapes}")
    result = element_of(op.result.type)
    if _scalar(contract.get("result", result.name)) is not result:
        raise Error(f"the oracle gives {contract['result']}, but its result is of {result}")
    lhs, rhs = _read_as(lhs, contract.get("lhs")), _read_as(rhs, contract.get("rhs"))
    accumulator = _scalar(contract.get("accumulator", "f64"))
    total = _product(_matrix(lhs), _matrix(rhs), _matrix(start), accumulator)
    if rank == 4:
        down, across, rows, columns = start.shape
        total = total.reshape(down, rows, across, columns).swapaxes(1, 2)
    if result.family == "float":
        return narrow(total.astype(np.float64), result)
    if accumulator.family == "float":
        raise Error(f"a result of {result} needs an integer accumulator attribute")
    return total.astype(dtype_of(result))


def _product(lhs: Tensor, rhs: Tensor, start: Tensor, accumulator: Scalar) -> Tensor:
    wide = np.float64 if accumulator.family == "float" else np.int64
    if wide is np.int64 and any(each.dtype.kind not in "iub" for each in (lhs, rhs, start)):
        raise Error(f"an accumulator of {accumulator} needs integer inputs")
    lhs, rhs, total = lhs.astype(wide), rhs.astype(wide), start.astype(wide)
    if wide is np.int64 or accumulator is F64:
        total += lhs @ rhs
        return total.astype(dtype_of(accumulator))
    for column, row in zip(lhs.T, rhs, strict=True):
        total = narrow(total + np.outer(column, row), accumulator).astype(wide)
    return total


def _matrix(tensor: Tensor) -> Tensor:
    if tensor.ndim == 2:
        return tensor
    down, across, rows, columns = tensor.shape
    return tensor.swapaxes(1, 2).reshape(down * rows, across * columns)


def _scalar(name: Any) -> Scalar:
    signless = f"i{name[1:]}" if str(name).startswith("u") else name
    if not isinstance(name, str) or signless not in SCALARS:
        raise Error(f"found the number format {name!r}, wanted a scalar type or one such as u8")
    return SCALARS[signless]


def _read_as(tensor: Tensor, name: str | None) -> Tensor:
    if name is None:
        return tensor
    scalar = _scalar(name)
    if scalar.bytes != tensor.itemsize:
        raise Error(f"elements of {tensor.itemsize} bytes cannot be read as {name}")
    return tensor.view(f"u{scalar.bytes}" if name.startswith("u") else dtype_of(scalar))
